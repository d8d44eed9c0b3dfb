-- The entries among which `by_histogram` selects: those of a window's shortlists, or else the whole window.
local keys = require "tombola.keys"
local lists = require "tombola.lists"
local runs = require "tombola.internal.select.runs"
local score_bins = require "tombola.internal.select.score_bins"
local shortlists = require "tombola.internal.select.shortlists"

local entries = {}

local RUN, LAST_BIN = 8, score_bins.COUNT - 1

--- What a thread has read. Its places count from 0, and a mask has a bit for each.
---@class Handful
---@field scores Value[]
---@field spots? Value[] if they are slots'
---@field spot fun(place: Value): Value which may be outside the window if its score is -inf
---@field key fun(place: Value): Value
---@field mark fun(masks: Tensor, bits: Value, start: Value|integer) sets their spots' bits, counted from `start`

---@alias VisitHandful fun(handful: Handful, step?: Value)

---@class ScoreEntries
---@field window Runs
---@field are_listed Value|boolean whether they are the shortlists'
---@field each fun(visit: VisitHandful, start?: Value, stop?: Value) of at least that range of spots
---@field each_slot? fun(visit: VisitHandful) the same if they are listed

--- The bin of the last winner.
---@class Boundary
---@field wanted Value how many of its entries win
---@field size Value how many it has, or 2^31 - 1 if spots outside the window may count
---@field classify fun(scores: Value[]): Value, Value the bits of sure winners, and of its own entries

--- In a group. A thread takes `count` runs, one from each of that many pieces of the range.
---@param window Runs
---@param count integer
---@param start Value a multiple of 32, in the type of the spots
---@param stop Value
---@param visit VisitHandful
---@param is_backwards? boolean
local function each_of_window(window, count, start, stop, visit, is_backwards)
  local Spot, steps = start.type, (stop - start + (RUN * count - 1)) // (RUN * count)
  for step in sweep(steps, { width = 1 }) do
    local spots = { start + (is_backwards and steps - 1 - Spot(step) or Spot(step)) * RUN }
    for i = 2, count do
      spots[i] = spots[i - 1] + steps * RUN
    end
    local handful = { scores = window.reader.read(spots, RUN) }
    function handful.spot(place)
      return spots[1] + Spot(place) + (count > 1 and Spot(place >> 3) * (steps * RUN - RUN) or 0)
    end
    function handful.key(place)
      return window.key(handful.spot(place))
    end
    function handful.mark(masks, bits, from)
      for i, spot in ipairs(spots) do
        masks:union(runs.widen(spot - from >> 5), i32(bits >> (i - 1) * RUN & 0xff) << i32(spot))
      end
    end
    visit(handful)
  end
end

--- The slots' scores lie close together. Their distances from this spread over many more bins.
---@param floors Tensor
---@return Value
local function reference_of(floors)
  return where(floors[0] == floors[0], floors[0], 0)
end

---@param scores Value[]
---@param reference Value
---@return Value[]
local function less(scores, reference)
  return lists.map(scores, function(score)
    return score - reference
  end)
end

--- In a group. A thread takes a slot from each quarter. Neighbouring threads thus have different parts', whose bits in
--- a mask lie in different banks of scratch.
---@param job Selection
---@param window Runs
---@param slots Tensor
---@param count Value
---@param floors Tensor
---@param visit VisitHandful
local function each_of_slots(job, window, slots, count, floors, visit)
  for step in sweep(count >> 2, { width = 1 }) do
    local function slot_at(place)
      return shortlists.unpack(slots[runs.widen(i32(step) + (count >> 2) * place)])
    end
    local handful = { scores = {}, spots = {} }
    for i = 1, 4 do
      handful.scores[i], handful.spots[i] = slot_at(i - 1)
    end
    handful.scores = less(handful.scores, reference_of(floors))
    function handful.spot(place)
      return (select(2, slot_at(place)))
    end
    function handful.key(place)
      local score, spot = slot_at(place)
      return job.has_one_type and keys.of_float(score) or window.key(spot)
    end
    function handful.mark(masks, bits, from)
      for i, spot in ipairs(handful.spots) do
        local bit = where(u32(spot - i32(from)) < 32 * score_bins.COUNT, bits >> i - 1 & 1, 0)
        masks:union(runs.widen(spot >> 5 & LAST_BIN), i32(bit) << spot)
      end
    end
    visit(handful, step)
  end
end

---@param job Selection
---@param bin Value -1 takes all entries as one bin
---@param before Value
---@param size Value
---@return Boundary
local function boundary_at(job, bin, before, size)
  local ahead, within = score_bins.reaching(bin - 1), score_bins.at_least(score_bins.floor(bin & LAST_BIN), true)
  return {
    wanted = job.k - i64(before),
    size = where(bin < LAST_BIN, size, i32.highest),
    classify = function(scores)
      local sure = ahead(scores)
      return sure, within(scores) & ~sure
    end,
  }
end

--- In a group: chooses the entries, and finds their boundary. `go_on` is staged for each kind of entries, so that it
--- follows with no jump. It does not run for a window that stops beyond `runs.MOST_NARROW`.
---@param job Selection
---@param row Value
---@param row_window RowWindow
---@param counts Tensor an empty histogram
---@param made? Shortlists
---@param go_on fun(entries: ScoreEntries, boundary: Boundary)
---@return ScoreEntries
---@return Boundary
function entries.of(job, row, row_window, counts, made, go_on)
  local window, at_once = runs.of(job, row, row_window), job.by_float_type and job.key_type == u32 and 2 or 1
  local whole = { window = window, are_listed = false }
  function whole.each(visit) -- from the end, since the caches still have what was counted last
    each_of_window(window, at_once, i32(0), i32(window.stop), visit, true)
  end
  local function listed(slots)
    ---@cast made Shortlists
    return { window = window, are_listed = true, each = function(visit)
      each_of_slots(job, window, made.slots[row], slots, made.floors[row], visit)
    end }
  end
  local function count(handful)
    for _, score in ipairs(handful.scores) do
      counts:add(i64(score_bins.of(score)), 1)
    end
  end

  local bin, before, size, slots, unchecked = i32(-1), i32(0), i32(i32.highest), i32(0), i32(0)
  local parts ---@type Parts
  if made then
    parts = shortlists.parts_of(job, row_window.length, made.most_bits)
    slots = where(shortlists.are_worthwhile(job, row_window.length), parts.piece_slots << parts.piece_bits, 0)
    unchecked = i32(1) << parts.bits
  end
  while made == nil or boolean(true) do -- only shortlists that fall short take it round again
    if made and slots > 0 then
      local floors, first_unlisted = made.floors[row], scratch(i32, 1)
      first_unlisted[0] = LAST_BIN
      listed(slots).each(function(handful, step)
        count(handful)
        if i32(step) < unchecked then
          first_unlisted:min(0, score_bins.of(shortlists.best_left(floors[step]) - reference_of(floors)))
        end
      end)
      bin, before, size = score_bins.find(counts, i32(job.k))
      if rarely(bin >= first_unlisted[0]) then
        local within, reference = score_bins.reaching(bin), reference_of(floors)
        slots, unchecked = shortlists.complete(made, row, window, parts, function(scores)
          return within(less(scores, reference))
        end), i32(0)
        score_bins.clear(counts, score_bins.COUNT)
      else
        go_on(listed(slots), boundary_at(job, bin, before, size))
        break
      end
    else
      if window.stop < runs.MOST_NARROW then -- or 32 bits could not count it
        each_of_window(window, at_once, i32(0), i32(window.stop), count)
        bin, before, size = score_bins.find(counts, i32(job.k))
        go_on(whole, boundary_at(job, bin, before, size))
      end
      break
    end
  end

  local chosen = { window = window, are_listed = made ~= nil and slots > 0 }
  function chosen.each(visit, start, stop)
    if chosen.are_listed then
      chosen.each_slot(visit)
    else
      each_of_window(window, 1, start, stop, visit)
    end
  end
  chosen.each_slot = listed(slots).each
  return chosen, boundary_at(job, bin, before, size)
end

return entries
