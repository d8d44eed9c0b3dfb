-- A GPU's way to any number of winners, in index order. One group reads a row twice, or only its live runs:
--
--  1. A histogram of the scores shows which bin holds the last winner.
--  2. Entries of earlier bins win for *sure*, and get a bit in a mask. Those of that bin are listed, and ranked by key.
--  3. A prefix sum over the masks gives each winner its place.
--
-- A *spot* numbers the entries that are read, in index order: 0 to 7 for the head, then the runs, then the tail.
local bitmasks = require "tombola.internal.select.bitmasks"
local order = require "tombola.internal.select.order"
local radix_select = require "tombola.internal.select.radix_select"
local run_maxima = require "tombola.internal.select.run_maxima"
local runs = require "tombola.internal.select.runs"
local score_bins = require "tombola.internal.select.score_bins"
local tuning = require "tombola.internal.tuning"

local RUN = runs.LENGTH
local MOST_SPOTS = 32 * score_bins.COUNT -- whose masks take the histogram's place
local LISTED = 2048

---@alias VisitScores fun(spot: Value, scores: Value[])

--- The entries that a group reads.
---@class ScoreEntries
---@field runs Value an i32
---@field index fun(spot: Value): Value
---@field key KeyAt
---@field each fun(Spot: Type, unroll: integer, visit: VisitScores, first?: Value, stop?: Value) of the spots in a range

--- The bin of the last winner.
---@class Boundary
---@field wanted Value how many of its entries win
---@field size Value how many it has
---@field classify fun(scores: Value[]): Value, Value the bits of sure winners, and of its own entries

---@param bits Value
---@param visit fun(bit: Value)
local function each_bit(bits, visit)
  while bits ~= 0 do
    visit(i32(bitmasks.lowest(bits)))
    bits = bits & (bits - 1)
  end
end

--- A bit for each value that is not below `least`, as NaN is not.
---@param values Value[]
---@param least Value
---@return Value
local function reaching(values, least)
  local bits = u32(0)
  for place, value in ipairs(values) do
    bits = where(value < least, bits, bits | 1 << (place - 1))
  end
  return bits
end

---@param job Selection
---@param row Value
---@param window RowWindow
---@param counts Tensor
---@param maxima? Maxima
---@return ScoreEntries
local function entries_of(job, row, window, counts, maxima)
  local own, live_count = runs.of(job, row, window), i32(0)
  if maxima and run_maxima.are_worthwhile(job, window.length) then
    live_count = run_maxima.list_live(maxima.bins[row], own.count, i32(job.k), counts, maxima.live[row])
  end
  local entries = { runs = where(live_count > 0, live_count, own.count), key = job.keys(row) }
  local function run_at(slot)
    return maxima and live_count > 0 and maxima.live[row][i64(slot)] or slot
  end

  function entries.index(spot)
    local slot = i32(spot >> 3) - 1
    if maxima and live_count > 0 and slot >= 0 then
      slot = slot < live_count and run_at(slot) or own.count
    end
    return own.origin + i64(slot) * RUN + i64(i32(spot) & (RUN - 1))
  end

  function entries.each(Spot, unroll, visit, first, stop)
    local first_slot = first ~= nil and i32(max((first >> 3) - 1, 0)) or 0
    local stop_slot = stop ~= nil and i32(min((stop >> 3) - 1, i64(entries.runs))) or entries.runs
    for step in sweep(stop_slot - first_slot, { width = 1, unroll = unroll }) do
      local slot = first_slot + i32(step)
      visit(Spot(slot + 1) * RUN, own.read(own.origin + i64(u32(run_at(slot))) * RUN, RUN))
    end
    for step in sweep(own.head + own.tail, { width = 1 }) do
      local beyond = i32(step) - own.head
      local spot = Spot(where(beyond < 0, 1, entries.runs + 1)) * RUN + Spot(beyond)
      if first == nil or (spot >= first) & (spot < stop) then
        visit(spot, own.read(own.origin + i64(where(beyond < 0, 0, own.count)) * RUN + i64(beyond), 1))
      end
    end
  end

  return entries
end

---@param entries ScoreEntries
---@param k Value
---@param counts Tensor
---@return Boundary
local function find_boundary(entries, k, counts)
  -- A row too long for 32-bit counts is taken as one bin.
  local bin, before, size, floor = i32(0), i32(0), i32(i32.highest), f32(-math.huge)
  if entries.runs < i32.highest // RUN - 2 then
    entries.each(i32, tuning.select().runs_in_flight, function(_, scores)
      for _, score in ipairs(scores) do
        counts:add(i64(score_bins.of(score)), 1)
      end
    end)
    bin, before, size = score_bins.find(counts, i32(k))
    floor = score_bins.floor(bin)
  end
  local ceiling, may_be_sure = score_bins.floor(bin - 1), where(bin > 0, u32(u32.highest), 0)
  return {
    wanted = k - i64(before),
    size = size,
    classify = function(scores)
      local sure = reaching(scores, ceiling) & may_be_sure
      return sure, reaching(scores, floor) & ~sure
    end,
  }
end

--- Whether one entry ranks ahead of another. Keys of 32 bits take one comparison, along with their spots.
---@param key Value
---@param spot Value
---@param other_key Value
---@param other_spot Value
---@return Value
local function ranks_ahead(key, spot, other_key, other_spot)
  if key.type == u64 then
    return order.within({ key = other_key, index = other_spot - 1 }, key, spot)
  end
  return u64(key) << 32 | u64(u32(other_spot)) > u64(other_key) << 32 | u64(u32(spot))
end

--- Sets the winners' bits, if the boundary's entries fit in a list.
---@param entries ScoreEntries
---@param boundary Boundary
---@param masks Tensor
---@param keys Tensor
---@param spots Tensor
local function mark_by_list(entries, boundary, masks, keys, spots)
  local Key, listed, size, wanted = keys.type, scratch(i32, 1), min(boundary.size, LISTED), i32(boundary.wanted)
  local function mark(spot, bits)
    masks:union(i64(spot >> 5), i32(bits) << spot)
  end
  listed[0] = 0
  entries.each(i32, 1, function(first, scores)
    local sure, unsure = boundary.classify(scores)
    mark(first, sure)
    each_bit(unsure, function(bit)
      local position = i64(listed:rank(0, { ordered = false }))
      keys[position], spots[position] = entries.key(entries.index(first + bit)), first + bit
    end)
  end)

  if rarely(size > tuning.select().most_ranked_by_counting) then
    local key, spot = radix_select.find {
      low = Key(0), high = ~Key(0), n = i64(MOST_SPOTS), wanted = wanted, slack = i32(0),
      each = function(visit)
        for position in sweep(size, { width = 1 }) do
          visit(keys[position], i64(spots[position]))
        end
      end,
    }
    for position in sweep(size, { width = 1 }) do
      mark(spots[position], order.within({ key = key, index = spot }, keys[position], i64(spots[position])))
    end
  else
    for position in sweep(size, { team = 4 }) do
      local key, spot, ahead = keys[position], spots[position], sum(i32)
      for other in sweep(size, order.COUNTING) do
        ahead:add(i32(ranks_ahead(keys[other], spots[other], key, spot)))
      end
      mark(spot, ahead:get() < wanted)
    end
  end
end

--- Calls `visit(position, spot)` for each bit of the masks, and returns their number.
---@param masks Tensor
---@param words Value
---@param visit fun(position: Value, spot: Value)
---@return Value
local function each_marked(masks, words, visit)
  local found = prefix_sum(i32)
  for word in sweep(words, { width = 1 }) do
    local bits = u32(masks[word])
    local position = found:add(i32(popcount(bits)))
    while bits ~= 0 do
      visit(position, i32(word) * 32 + i32(bitmasks.lowest(bits)))
      bits, position = bits & (bits - 1), position + 1
    end
  end
  return found:get()
end

--- For any number of entries, in the boundary and in all. A few more readings of them find the last winner.
---@param job Selection
---@param entries ScoreEntries
---@param boundary Boundary
---@param masks Tensor
---@param are_marked Value whether the masks are complete already
---@param place PlaceWinner
local function place_any(job, entries, boundary, masks, are_marked, place)
  local function each_key(first, bits, visit)
    each_bit(bits, function(bit)
      local index = entries.index(first + i64(bit))
      visit(entries.key(index), index, bit)
    end)
  end
  local cut_key, cut_index, placed, spots = job.key_type(0), i64(0), i64(0), (i64(entries.runs) + 2) * RUN
  if not are_marked then
    cut_key, cut_index = radix_select.find {
      low = job.key_type(0), high = ~job.key_type(0), n = job.n, wanted = boundary.wanted, slack = i64(0),
      each = function(visit)
        entries.each(i64, 1, function(first, scores)
          each_key(first, select(2, boundary.classify(scores)), function(key, index)
            visit(key, index)
          end)
        end)
      end,
    }
  end
  for start in range(0, spots, MOST_SPOTS) do
    if not are_marked then
      for word in sweep(#masks) do
        masks[word] = 0
      end
      entries.each(i64, 1, function(first, scores)
        local sure, unsure = boundary.classify(scores)
        local winners = variable(sure)
        each_key(first, unsure, function(key, index, bit)
          winners:set(winners:get() | u32(order.within({ key = cut_key, index = cut_index }, key, index)) << bit)
        end)
        masks:union((first - start) >> 5, i32(winners:get() << i32(first)))
      end, start, start + MOST_SPOTS)
    end
    placed = placed + i64(each_marked(masks, (min(spots - start, MOST_SPOTS) + 31) >> 5, function(position, spot)
      place(placed + i64(position), entries.index(start + i64(spot)))
    end))
  end
end

--- In a group: places the k best entries of a window that has more.
---@param job Selection
---@param row Value
---@param window RowWindow
---@param maxima? Maxima
---@param place PlaceWinner
local function select_in_window(job, row, window, maxima, place)
  local counts, keys, spots = score_bins.new(), scratch(job.key_type, LISTED), scratch(i32, LISTED)
  local entries = entries_of(job, row, window, counts, maxima)
  local boundary, masks = find_boundary(entries, job.k, counts), counts
  local fits = (boundary.size <= LISTED) & (entries.runs <= MOST_SPOTS // RUN - 2)
  if fits then
    mark_by_list(entries, boundary, masks, keys, spots)
  end
  if rarely(not fits or job.k > LISTED) then
    place_any(job, entries, boundary, masks, fits, place)
  else
    -- The loop over a word's bits keeps few threads busy, so it only lists the spots.
    each_marked(masks, (entries.runs + 5) >> 2, function(position, spot)
      spots[i64(position)] = spot
    end)
    for position in sweep(min(job.k, LISTED), { width = 1 }) do
      place(position, entries.index(spots[position]))
    end
  end
end

---@param job Selection
---@param window_of fun(row: Value): RowWindow
---@param maxima? Maxima
local function launch(job, window_of, maxima)
  local threads = tuning.select().histogram_threads(job.rows, job.n)
  for row in groups(job.rows, { threads = threads, max_threads = 1024, blocks = 1, name = "by_histogram" }) do
    local window = window_of(row)
    window.take_winners(min(window.length, job.k), function(place)
      if rarely(window.length <= job.k) then
        for i in sweep(window.length, { width = 1 }) do
          place(i, window.start + i)
        end
      elseif job.k > 0 then
        select_in_window(job, row, window, maxima, place)
      end
    end)
  end
end

--- In host code: finds the winners of each row's window.
---@param job Selection
---@param window_of fun(row: Value): RowWindow
return function(job, window_of)
  expect(job.n < 1 << 33, "a row has {} entries, and a GPU's limit is 2^33 - 1", job.n)
  -- A kernel that takes no workspace can start before the call ahead of it has ended, which counts on short rows.
  if job.has_one_type and not run_maxima.are_worthwhile(job, min(job.n, (1 << 31) - 1)) then
    launch(job, window_of)
  else
    launch(job, window_of, run_maxima.find(job, window_of))
  end
end
