-- The kernel behind every fill: it lays blocks of values, which a cipher makes several at a time, over a flat tensor.
-- Whole blocks of dense tensors are stored as runs. Partial blocks at either end, and strided views, take one narrow
-- path. A `Place` hides the difference, so that an operator says once what to do with its values.
local lists = require "tombola.lists"

local fill = {}

---@class Place Some elements of the fill, one for each value in hand
---@field index Value of the first
---@field load fun(view: Tensor): Value[]
---@field store fun(view: Tensor, values: Value[])

--- The place of `size` consecutive elements, in dense views.
---@param index Value
---@param size integer
---@return Place
function fill.run_at(index, size)
  return {
    index = index,
    load = function(view)
      return view:dense():load(index, size)
    end,
    store = function(view, values)
      view:dense():store(index, values)
    end,
  }
end

--- The place of a single element, in views of any stride.
---@param index Value
---@return Place
function fill.element_at(index)
  return {
    index = index,
    load = function(view)
      return { view[index] }
    end,
    store = function(view, values)
      view[index] = values[1]
    end,
  }
end

--- How many blocks a group takes: enough to pay for its start, but on a GPU few enough to occupy the chip.
---@param blocks Value
---@return Value|integer
function fill.share(blocks)
  if target.gpu then
    return min(max(blocks >> 20, 1), 8) * 512
  end
  return 4096
end

--- Hints for a sweep that is bound by arithmetic: a CPU interleaves several registers, and a GPU thread takes one step.
---@param registers integer
---@return table
function fill.hints(registers)
  return target.gpu and { width = 1 } or { unroll = registers }
end

--- Gives the values from a block on, and for how many steps if that is limited.
---@alias OpenBlocks fun(block: Value): Steps, Value?
---@alias Steps fun(step: Value): Value[]

---@class FillPlan
---@field n Value how many elements to write
---@field first? Value which element of the whole sequence the tensor starts with
---@field size integer values in a block
---@field dense Value whether every tensor that `emit` touches has stride 1
---@field open OpenBlocks
---@field emit fun(place: Place, values: Value[])
---@field hints? table for the sweep over whole blocks

--- In host code: launches the fill.
---@param plan FillPlan
function fill.blocks(plan)
  local size, first = plan.size, plan.first or i64(0)
  local last = first + plan.n
  local first_block, end_block = first // size, ceil_div(last, size)
  local first_whole = where(plan.dense, ceil_div(first, size), end_block)
  local end_whole = max(last // size, first_whole)
  local share = fill.share(end_block - first_block)

  for group in groups(where(plan.n > 0, ceil_div(end_block - first_block, share), 0)) do
    local start = first_block + group * share
    local stop = min(start + share, end_block)
    local whole_start = min(max(start, first_whole), stop)
    local whole_stop = max(min(stop, end_whole), whole_start)

    local block = whole_start
    while block < whole_stop do
      local draw, room = plan.open(block)
      local count = room ~= nil and min(room, whole_stop - block) or whole_stop - block
      local index = block * size - first
      for step in sweep(count, plan.hints) do
        plan.emit(fill.run_at(index + step * size, size), draw(step))
      end
      block = block + count
    end

    local before = whole_start - start
    for k in sweep(before + stop - whole_stop, { width = 1 }) do
      local partial = where(k < before, start + k, whole_stop + k - before)
      local values = plan.open(partial)(i64(0))
      for i in range(max(partial * size, first), min(partial * size + size, last)) do
        plan.emit(fill.element_at(i - first), { lists.pick(values, i32(i - partial * size)) })
      end
    end
  end
end

return fill
