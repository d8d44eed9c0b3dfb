--- A kernel that lays blocks of values, which a cipher makes several at a time, over a flat tensor. It is for streams
--- with a layout of their own, such as another system's; to draw from Tombola's, `random.elements` is simpler.
---
--- Whole blocks of dense tensors are stored as runs. Partial blocks at either end, and strided views, take one narrow
--- path. A `Place` hides the difference, so that an operator says once what to do with its values.
local lists = require "tombola.lists"
local tuning = require "tombola.internal.tuning"

local fill = {}

--- Some elements of the fill, one for each value in hand.
---@class Place
---@field index Value of the first
---@field load fun(view: Tensor): Value[] their values in a tensor
---@field store fun(view: Tensor, values: Value[]) writes them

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

--- How many blocks a group of a fill should take, out of so many in all.
---@param blocks Value
---@return Value|integer
function fill.share(blocks)
  return tuning.fills().share(blocks)
end

--- Hints for a sweep that is bound by arithmetic. A body is light with about one cipher call in it, such as a normal
--- fill's, medium with more state than that, and heavy with loops or several such calls.
---@param weight "light"|"medium"|"heavy"
---@return table
function fill.hints(weight)
  return tuning.fills().hints[weight]
end

--- Gives the values from a block on, and for how many steps if that is limited.
---@alias OpenBlocks fun(block: Value): Steps, Value?

--- Gives the values of the block that lies `step` past the one that was opened.
---@alias Steps fun(step: Value): Value[]

---@class FillPlan
---@field n Value how many elements to write
---@field first? Value which element of the whole sequence the tensor starts with
---@field size integer values in a block
---@field dense Value whether every tensor that `emit` touches has stride 1
---@field open OpenBlocks called in the kernel
---@field emit fun(place: Place, values: Value[]) does what the operator is for, such as `place.store(a.out, values)`
---@field hints? table for the sweep over whole blocks
---@field name? string of the kernel, for profilers

--- In host code: launches the fill.
---@param plan FillPlan
function fill.blocks(plan)
  local size, first = plan.size, i64(plan.first or 0)
  local last = first + plan.n
  local first_block, end_block = first // size, ceil_div(last, size)
  local first_whole = where(plan.dense, ceil_div(first, size), end_block)
  local end_whole = max(last // size, first_whole)
  local share = fill.share(end_block - first_block)

  local shares = where(plan.n > 0, ceil_div(end_block - first_block, share), 0)
  for group in groups(shares, { name = plan.name or "blocks", blocks = 1 }) do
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

return strict(fill, "fill")
