-- A window of a row as *runs* of 8 entries, each of which a GPU thread reads at once. Runs start at multiples of 8 in
-- the row, where loads are likely to be aligned. What is left at either end is read an entry to a thread:
--
--     row      . . . . . . . .|. . x x x x x x|x x x x x x x x|x x x x x x x x|x x x . . . . .|. .
--                             |    head       |     run 0     |     run 1     |tail           |
--
-- What is read are *scores*: f32 that rank as the keys do, though several keys may share one.
local lists = require "tombola.lists"
local order = require "tombola.internal.select.order"

local runs = { LENGTH = 8 }

local RUN = runs.LENGTH

---@class Runs
---@field count Value an i32
---@field origin Value the index of the first run's first entry
---@field head Value how many entries come before it, as an i32
---@field tail Value how many come after the last run
---@field read fun(index: Value, count: integer): Value[]

---@param key Value a u32 or u64
---@return Value
local function score_of_key(key)
  return order.from_bits(f32, min(max(u32(key >> (key.type.bits - 32)), 0x00800000), 0xff800000))
end

--- In a group.
---@param job Selection
---@param row Value
---@param window RowWindow
---@return Runs
function runs.of(job, row, window)
  local head = min(-window.start & (RUN - 1), window.length)
  local rest = window.length - head
  local own = { count = i32(rest >> 3), origin = window.start + head, head = i32(head), tail = i32(rest) & (RUN - 1) }

  function own.read(index, count)
    local cells = {}
    for i = 1, count do
      cells[i] = variable(f32(0))
    end
    local function from_keys()
      for i, cell in ipairs(cells) do
        cell:set(score_of_key(job.keys(row)(index + (i - 1))))
      end
    end
    if job.by_float_type then
      job.by_float_type(row, function(view)
        for i, value in ipairs(view:load(index, count)) do
          cells[i]:set(f32(value))
        end
      end, from_keys)
    else
      from_keys()
    end
    return lists.values(cells)
  end

  return own
end

return runs
