-- A GPU's way to any number of winners, in index order. One group reads a window twice, or only its shortlists:
--
--  1. A histogram of the scores shows which bin holds the last winner.
--  2. Entries of earlier bins win for *sure*, and get a bit in a mask. Those of that bin are listed, and ranked by key.
--  3. A prefix sum over the masks gives each winner its place.
--
-- The masks have room for `MOST_SPOTS`. A longer window takes several rounds of step 3, with masks that are made anew.
local bitmasks = require "tombola.internal.select.bitmasks"
local entries_in = require "tombola.internal.select.entries"
local lists = require "tombola.lists"
local order = require "tombola.internal.select.order"
local radix_select = require "tombola.internal.select.radix_select"
local runs = require "tombola.internal.select.runs"
local score_bins = require "tombola.internal.select.score_bins"
local shortlists = require "tombola.internal.select.shortlists"
local tuning = require "tombola.internal.tuning"

local MOST_SPOTS = 32 * score_bins.COUNT -- whose masks take the histogram's place
local LISTED = 2048

--- A group's scratch. Most of it serves several steps in turn.
---@class Room
---@field masks Tensor first the histogram
---@field keys Tensor of the boundary's entries, and 0 beyond them. Then counts of the masks' bits
---@field spots Tensor of the same entries. Then of the winners, in order
---@field listed Tensor how many entries those are
---@field last_key Tensor of the last winner
---@field last_spot Tensor

--- It is cleared ahead of all that reads a tensor, and so while the launch before is still running.
---@param job Selection
---@return Room
local function new_room(job)
  local room = { masks = score_bins.new(), keys = scratch(job.key_type, LISTED), spots = scratch(i32, LISTED),
    listed = scratch(i32, 1), last_key = scratch(job.key_type, 1), last_spot = scratch(i64, 1) }
  for position in sweep(tuning.select().most_ranked_by_counting, { width = 1 }) do
    room.keys[position], room.spots[position] = 0, i32.highest
  end
  room.listed[0] = 0
  return room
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

---@param entries ScoreEntries
---@param boundary Boundary
---@return Value # whether the boundary's entries fit in the list, and the sure winners in the masks
local function fit(entries, boundary)
  return (boundary.size <= LISTED) & ((entries.window.stop <= MOST_SPOTS) | entries.are_listed)
end

--- Marks the sure winners among the first spots, and lists the boundary's entries.
---@param entries ScoreEntries
---@param boundary Boundary
---@param room Room
local function classify(entries, boundary, room)
  score_bins.clear(room.masks, min(i32(entries.window.stop) + 255 >> 8 << 3, score_bins.COUNT))
  entries.each(function(handful)
    local sure, unsure = boundary.classify(handful.scores)
    handful.mark(room.masks, sure, 0)
    bitmasks.each(unsure, function(place)
      local key, spot = handful.key(place), handful.spot(place)
      local position = i64(runs.take_place(room.listed, spot))
      room.keys[position], room.spots[position] = key, spot
    end)
  end)
end

--- Finds the last winner in the list, and marks the list's winners among the first spots.
---@param entries ScoreEntries
---@param boundary Boundary
---@param room Room
local function rank_list(entries, boundary, room)
  local Key, keys, spots, wanted = room.keys.type, room.keys, room.spots, i32(boundary.wanted)
  local function mark(spot, wins)
    room.masks:union(i64(spot >> 5 & score_bins.COUNT - 1), i32(wins & (spot < MOST_SPOTS)) << spot)
  end
  local size = min(boundary.size, LISTED)
  if rarely(size > tuning.select().most_ranked_by_counting) then
    local key, spot = radix_select.find {
      low = Key(0), high = ~Key(0), n = entries.window.stop, wanted = wanted, slack = i32(0),
      each = function(visit)
        for position in sweep(size, { width = 1 }) do
          visit(keys[position], i64(spots[position]))
        end
      end,
    }
    for position in sweep(size, { width = 1 }) do
      mark(spots[position], order.within({ key = key, index = spot }, keys[position], i64(spots[position])))
    end
    room.last_key[0], room.last_spot[0] = key, spot
  else
    for position in sweep(size, { team = 8 }) do
      local key, spot, ahead = keys[position], spots[position], sum(i32)
      for four in sweep(size + 3 >> 2, { width = 1 }) do
        local other_spots = spots:load(four * 4, 4)
        for i, other_key in ipairs(keys:load(four * 4, 4)) do
          ahead:add(i32(ranks_ahead(other_key, other_spots[i], key, spot)))
        end
      end
      local rank = ahead:get() + 1
      mark(spot, rank <= wanted)
      if rank == wanted then
        room.last_key[0], room.last_spot[0] = key, i64(spot)
      end
    end
  end
end

--- Calls `visit(key, spot, place)` for some of a handful's entries.
---@param entries ScoreEntries
---@param handful Handful
---@param bits Value
---@param visit fun(key: Value, spot: Value, place: Value)
local function each_key(entries, handful, bits, visit)
  bitmasks.each(bits, function(place)
    local spot = i64(handful.spot(place))
    if entries.window.holds(spot) then
      visit(handful.key(place), spot, place)
    end
  end)
end

--- Once the last winner is known: marks the winners among the spots from `start`.
---@param entries ScoreEntries
---@param each fun(visit: VisitHandful, start: Value, stop: Value)
---@param boundary Boundary
---@param room Room
---@param start Value
local function mark_from(entries, each, boundary, room, start)
  local last = { key = room.last_key[0], index = room.last_spot[0] }
  score_bins.clear(room.masks, score_bins.COUNT)
  each(function(handful)
    local sure, unsure = boundary.classify(handful.scores)
    local winners = variable(sure)
    each_key(entries, handful, unsure, function(key, spot, place)
      winners:set(winners:get() | u32(order.within(last, key, spot)) << place)
    end)
    handful.mark(room.masks, winners:get(), start)
  end, start, min(start + MOST_SPOTS, entries.window.stop))
end

--- Lists the marked spots in order. A thread takes a word's bits from both ends.
---@param room Room
---@param stop Value an i32, beyond which no bit is set
local function order_words(room, stop)
  local found = prefix_sum(i32)
  for word in sweep(stop + 31 >> 5, { width = 1 }) do
    local bits = u32(room.masks[word])
    local first = found:add(i32(popcount(bits)))
    local last = first + i32(popcount(bits)) - 1
    while first <= last do
      local lowest, highest = 31 - i32(leading_zeros(bits & -bits)), 31 - i32(leading_zeros(bits))
      room.spots[i64(first)], room.spots[i64(last)] = i32(word) * 32 + lowest, i32(word) * 32 + highest
      bits, first, last = bits & bits - 1 & ~(u32(1) << highest), first + 1, last - 1
    end
  end
end

--- The same for shortlists. Their masks are sparse, so rather than go through the bits, each slot counts those
--- ahead of its own. Masks that start at `start` have `placed` winners before them.
---@param entries ScoreEntries
---@param room Room
---@param start Value an i32
---@param placed Value an i32
---@param take fun(winners: Value, positions: Value[], spots: Value[]) gets a bit for each of some slots that wins
---@return Value placed with these
local function order_slots(entries, room, start, placed, take)
  local masks, ahead, found = room.masks, room.keys, prefix_sum(i32) -- `ahead` has two words' counts in each entry
  for eight in sweep(min(i32(entries.window.stop) - start, MOST_SPOTS) + 255 >> 8, { width = 1 }) do
    local sums = { i32(0) }
    for i, word in ipairs(masks:load(eight * 8, 8)) do
      sums[i + 1] = sums[i] + i32(popcount(word))
    end
    local before, counts = (placed + found:add(sums[9])) * 0x10001, {}
    for i = 1, 4 do
      counts[i] = ahead.type(before + sums[2 * i - 1] + (sums[2 * i] << 16))
    end
    ahead:store(eight * 4, counts)
  end
  entries.each_slot(function(handful)
    local winners, positions = u32(0), {}
    for i, spot in ipairs(handful.spots) do
      local is_here = u32(spot - start) < MOST_SPOTS
      local word = where(is_here, spot - start >> 5, 0)
      local through = masks[i64(word)] << ~spot -- its own bit is now the sign
      winners = winners | u32(is_here & (through < 0)) << i - 1
      positions[i] = (i32(ahead[i64(word >> 1)]) >> word * 16 & 0xffff) + i32(popcount(through)) - 1
    end
    take(winners, positions, handful.spots)
  end)
  return placed + found:get()
end

--- For any number of entries, in the boundary and in all. A few more readings of them find the last winner.
---@param job Selection
---@param entries ScoreEntries
---@param boundary Boundary
---@param room Room
---@param are_marked Value whether `rank_list` has run
---@param place PlaceWinner
local function place_any(job, entries, boundary, room, are_marked, place)
  local placed, origin, stop = i64(0), entries.window.origin, entries.window.stop
  if not are_marked then
    room.last_key[0], room.last_spot[0] = radix_select.find {
      low = job.key_type(0), high = ~job.key_type(0), n = stop, wanted = boundary.wanted, slack = i64(0),
      each = function(visit, first, last)
        entries.each(function(handful)
          each_key(entries, handful, select(2, boundary.classify(handful.scores)), function(key, spot)
            visit(key, spot)
          end)
        end, first & -32, last + 1)
      end,
    }
  end
  for start in range(0, stop, MOST_SPOTS) do
    if start > 0 or not are_marked then
      mark_from(entries, entries.each, boundary, room, start)
    end
    if entries.are_listed then
      placed = i64(order_slots(entries, room, i32(start), i32(placed), function(winners, positions, spots)
        bitmasks.each(winners, function(which)
          place(i64(lists.pick(positions, which)), origin + i64(lists.pick(spots, which)))
        end)
      end))
    else
      local found = prefix_sum(i32)
      for word in sweep(min(stop - start, MOST_SPOTS) + 31 >> 5, { width = 1 }) do
        local bits = u32(room.masks[word])
        local count = i32(popcount(bits))
        local position = variable(placed + i64(found:add(count) + count))
        bitmasks.each(bits, function(bit)
          position:set(position:get() - 1)
          place(position:get(), origin + start + word * 32 + i64(bit))
        end)
      end
      placed = placed + i64(found:get())
    end
  end
end

--- In a group: places the k best entries of a window that has more.
---@param job Selection
---@param row Value
---@param window RowWindow
---@param room Room
---@param made? Shortlists
---@param place PlaceWinner
local function select_in_window(job, row, window, room, made, place)
  local entries, boundary = entries_in.of(job, row, window, room.masks, made, function(entries, boundary)
    if fit(entries, boundary) then
      classify(entries, boundary, room)
    end
  end)
  local stop, fits = entries.window.stop, fit(entries, boundary)
  if fits then
    rank_list(entries, boundary, room)
  end
  if rarely(not fits or job.k > LISTED) then
    place_any(job, entries, boundary, room, fits, place)
  else
    -- The loops that order the winners keep few threads busy, so they only list the spots.
    if entries.are_listed then
      local placed = i32(0)
      for start in range(0, stop, MOST_SPOTS) do
        placed = order_slots(entries, room, i32(start), placed, function(winners, positions, spots)
          for i, position in ipairs(positions) do
            if winners & 1 << i - 1 ~= 0 then
              room.spots[i64(position)] = spots[i]
            end
          end
        end)
        if rarely(i64(placed) < job.k) then
          mark_from(entries, entries.each_slot, boundary, room, start + MOST_SPOTS)
        else
          break
        end
      end
    else
      order_words(room, i32(stop))
    end
    for position in sweep(min(job.k, LISTED), tuning.select().placing) do
      place(position, entries.window.origin + runs.widen(room.spots[position]))
    end
  end
end

---@param job Selection
---@param window_of fun(row: Value): RowWindow
---@param made? Shortlists
local function launch(job, window_of, made)
  local threads = tuning.select().histogram_threads(job.rows, job.n, made and made.most_slots or 0)
  for row in groups(job.rows, { threads = threads, max_threads = 1024, blocks = 1, name = "by_histogram" }) do
    local room = new_room(job)
    local window = window_of(row)
    window.take_winners(min(window.length, job.k), function(place)
      if rarely((window.length <= job.k) | (job.k == 0)) then
        for i in sweep(min(window.length, job.k), { width = 1 }) do
          place(i, window.start + i)
        end
      else
        select_in_window(job, row, window, room, made, place)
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
  if job.has_one_type and not shortlists.are_worthwhile(job, min(job.n, shortlists.LONGEST)) then
    launch(job, window_of)
  else
    launch(job, window_of, shortlists.make(job, window_of))
  end
end
