-- A window of a row, read in *runs* of neighbouring entries, which a GPU thread loads at once. An entry's *spot* is its
-- distance from the multiple of 32 at or before the window's start, so that runs are likely to be aligned:
--
--     row      . . . . . . . .|. . x x x x x x|x x x x x x x x|x x x . . . . .|. .
--     spot                     0   first                             stop
--
-- What are read are *scores*: f32 that rank as the keys do, though several keys may share one. Spots outside the window
-- have the score -inf.
local lists = require "tombola.lists"
local order = require "tombola.internal.select.order"

--- Windows that stop below `MOST_NARROW` can count spots in i32, with room for some beyond their end.
local runs = { MOST_NARROW = (1 << 31) - (1 << 20) }

---@class Runs
---@field origin Value the index of spot 0
---@field first Value an i64, as `stop` is
---@field stop Value
---@field holds fun(spot: Value): Value whether that is in the window
---@field key fun(spot: Value): Value
---@field by_type fun(use: fun(reader: ScoreReader)) stages `use` for each type that the entries may have
---@field reader ScoreReader asks for the type at each reading instead

---@class ScoreReader
---@field wide_run integer how many entries make a load of 16 bytes or more
---@field score fun(spot: Value): Value of one that is in the window
---@field read fun(spots: Value[], length: integer): Value[] the scores of some runs, which must be in ascending order

---@param key Value a u32 or u64
---@return Value
local function score_of_key(key)
  return order.from_bits(f32, min(max(u32(key >> (key.type.bits - 32)), 0x00800000), 0xff800000))
end

---@param spot Value an i32 or i64 that is not negative
---@return Value
function runs.widen(spot)
  return spot.type == i32 and i64(u32(spot)) or spot
end

--- Takes the next place in a list, in any order. ptxas makes a warp agree before it adds to one counter, which takes
--- longer than its few threads would queue. So the counter's index is a 0 that it cannot see.
---@param counter Tensor
---@param spot Value an i32 that is not negative
---@return Value
function runs.take_place(counter, spot)
  return counter:rank(i64(u32(spot) >> 31), { ordered = false })
end

---@generic T
---@param spots Value[] where some runs start
---@param length integer
---@param make fun(start: Value, step: integer): T
---@return T[]
local function for_each_spot(spots, length, make)
  local made = {}
  for i = 0, #spots * length - 1 do
    made[i + 1] = make(spots[i // length + 1], i % length)
  end
  return made
end

--- Hands on `count` scores from whichever branch makes them.
---@param count integer
---@param make fun(give: fun(scores: Value[]))
---@return Value[]
local function from_branches(count, make)
  local cells = {}
  for i = 1, count do
    cells[i] = variable(f32(0))
  end
  make(function(scores)
    for i, score in ipairs(scores) do
      cells[i]:set(score)
    end
  end)
  return lists.values(cells)
end

---@param job Selection
---@param row Value
---@param own Runs
---@return ScoreReader
local function key_reader(job, row, own)
  local reader = { wide_run = 4 }
  function reader.score(spot)
    return score_of_key(own.key(spot))
  end
  function reader.read(spots, length)
    return from_branches(#spots * length, function(give)
      local function read_by(key_at)
        give(for_each_spot(spots, length, function(start, step)
          local Spot, spot = start.type, start + step
          local nearest = min(max(spot, Spot(own.first)), Spot(own.stop) - 1)
          return where(nearest == spot, score_of_key(key_at(own.origin + runs.widen(nearest))), -math.huge)
        end))
      end
      if job.by_width then -- one branch for all the loads, which can then be in flight together
        job.by_width(row, read_by)
      else
        read_by(job.keys(row))
      end
    end)
  end
  return reader
end

---@param own Runs
---@param view Tensor from spot 0
---@return ScoreReader
local function float_reader(own, view)
  local reader = { wide_run = view.type.bits == 16 and 8 or 4 }
  function reader.score(spot)
    return f32(view[runs.widen(spot)])
  end
  function reader.read(spots, length)
    return from_branches(#spots * length, function(give)
      local Spot = spots[1].type
      if rarely((spots[1] < Spot(own.first)) | (spots[#spots] > Spot(own.stop) - length)) then
        give(for_each_spot(spots, length, function(start, step)
          return own.holds(start + step) and f32(view[runs.widen(start) + step]) or -math.huge
        end))
      else
        local scores = {}
        for _, start in ipairs(spots) do
          for _, element in ipairs(view:load(runs.widen(start), length)) do
            scores[#scores + 1] = f32(element)
          end
        end
        give(scores)
      end
    end)
  end
  return reader
end

---@param own Runs
---@return ScoreReader
local function any_reader(own)
  local reader = { wide_run = 4 }
  function reader.score(spot)
    return from_branches(1, function(give)
      own.by_type(function(typed)
        give { typed.score(spot) }
      end)
    end)[1]
  end
  function reader.read(spots, length)
    return from_branches(#spots * length, function(give)
      own.by_type(function(typed)
        give(typed.read(spots, length))
      end)
    end)
  end
  return reader
end

--- In a group.
---@param job Selection
---@param row Value
---@param window RowWindow
---@return Runs
function runs.of(job, row, window)
  local first = window.start & 31
  local own = { origin = window.start - first, first = first, stop = first + window.length }

  function own.holds(spot)
    local Unsigned = spot.type.unsigned
    return Unsigned(spot) - Unsigned(first) < Unsigned(window.length)
  end

  function own.key(spot)
    return job.keys(row)(own.origin + runs.widen(spot))
  end

  function own.by_type(use)
    if job.by_float_type then
      job.by_float_type(row, function(view)
        use(float_reader(own, view:from(own.origin)))
      end, function()
        use(key_reader(job, row, own))
      end)
    else
      use(key_reader(job, row, own))
    end
  end

  own.reader = any_reader(own)
  return own
end

return runs
