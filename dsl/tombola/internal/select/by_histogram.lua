-- A GPU's way to any number of winners, in index order. One group reads a row twice, a *run* of 8 entries to a thread:
--
--  1. A histogram of the scores shows which bin holds the last winner.
--  2. Entries of earlier bins get a bit in their run's mask. Those of that bin are listed, and ranked by their keys.
--  3. A prefix sum over the masks gives each winner its place.
--
-- For a long row, a launch ahead notes the bin of each run's greatest score. The k-th best of those is a bound for the
-- k-th best entry, so the group reads only the *live* runs that reach it, which are about k.
local bitmasks = require "tombola.internal.select.bitmasks"
local order = require "tombola.internal.select.order"
local radix_select = require "tombola.internal.select.radix_select"
local score_bins = require "tombola.internal.select.score_bins"
local tuning = require "tombola.internal.tuning"

local RUN, WHOLE_RUN = 8, 0xff
local MASKS = score_bins.COUNT -- they take the histogram's place
local MOST_LIVE, LISTED_KEY_BITS = 4096, 32768
local MAXIMA_AT_ONCE = 16

--- A row's window, in runs. Runs start at multiples of 8 in the row, where loads are likely to be aligned.
---@class Runs
---@field length Value in entries
---@field count Value an i32
---@field first fun(run: Value): Value the index of its first entry
---@field read fun(run: Value): Value[], Value its scores, -inf outside the window, and a bit for each inside
---@field is_long Value whether maxima are worth having

--- A score ranks as its key does, but several keys may share one.
---@param key Value a u32 or u64
---@return Value
local function score_of_key(key)
  return order.from_bits(f32, min(max(u32(key >> (key.type.bits - 32)), 0x00800000), 0xff800000))
end

---@param job Selection
---@param length Value
---@return Value
local function is_long(job, length)
  local schedule = tuning.select()
  return (length > schedule.longest_without_maxima) & (length >= schedule.entries_per_winner_for_maxima * job.k)
    & (job.k <= MOST_LIVE * 7 // 8)
end

---@param job Selection
---@param row Value
---@param window Window
---@return Runs
local function runs_of(job, row, window)
  local start, length = window.start, window.length
  local origin, count = start & -RUN, i32(((start & (RUN - 1)) + length + (RUN - 1)) >> 3)
  local head = u32(WHOLE_RUN) << i32(start & (RUN - 1)) & WHOLE_RUN
  local tail = u32(WHOLE_RUN) >> i32(-(start + length) & (RUN - 1))
  local key = job.keys(row)

  -- The row's last run is moved back to end with the row, so that it is read as the others are.
  local function first(run)
    return max(min(origin + i64(run) * RUN, job.n - RUN), 0)
  end
  local shift = i32(origin + i64(count - 1) * RUN - first(count - 1))

  local function read(run)
    local cells, scores, index = {}, {}, first(run)
    local function take(values)
      for i, value in ipairs(values) do
        cells[i]:set(f32(value))
      end
    end
    local function from_keys()
      local values = {}
      for i = 1, RUN do
        values[i] = score_of_key(key(index + (i - 1)))
      end
      take(values)
    end
    for i = 1, RUN do
      cells[i] = variable(f32(0))
    end
    if job.n >= RUN then -- in a shorter row all scores tie, which leaves the choice to the keys
      if job.by_float_type then
        job.by_float_type(row, function(view)
          take(view:load(index, RUN))
        end, from_keys)
      else
        from_keys()
      end
    end
    local valid = u32(WHOLE_RUN)
    if rarely((run == 0) & (head ~= WHOLE_RUN) | (run == count - 1) & (tail ~= WHOLE_RUN)) then
      valid = where(run == 0, head, valid)
      valid = where(run == count - 1, (valid & tail) << shift, valid)
      for i, cell in ipairs(cells) do
        cell:set(where(valid & 1 << (i - 1) ~= 0, cell:get(), -math.huge))
      end
    end
    for i, cell in ipairs(cells) do
      scores[i] = cell:get()
    end
    return scores, valid
  end
  return { length = length, count = count, first = first, read = read, is_long = is_long(job, length) }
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

--- Launches the pass that notes the bin of each run's greatest score, for long windows. The host cannot know their
--- lengths, so each row is split into a few parts, however long it is.
---@param job Selection
---@param window_of fun(row: Value): Window
---@param maxima Tensor
local function find_maxima(job, window_of, maxima)
  local schedule = tuning.select()
  local turn = schedule.maxima_threads * schedule.maxima_runs_in_flight
  local parts = min(ceil_div(device.processors * schedule.maxima_groups_per_processor, max(job.rows, 1)),
    ceil_div(job.n, turn * RUN))
  for row, part in groups(job.rows, parts, { threads = schedule.maxima_threads, blocks = 1, name = "run_maxima" }) do
    local runs = runs_of(job, row, window_of(row))
    local padded = where(runs.is_long, (runs.count + (MAXIMA_AT_ONCE - 1)) & -MAXIMA_AT_ONCE, 0)
    for first in range(part * turn, i64(padded), parts * turn) do
      for step in sweep(turn, { width = 1, unroll = schedule.maxima_runs_in_flight }) do
        local run = i32(first) + i32(step)
        local scores = runs.read(min(run, runs.count - 1))
        local greatest, has_nan = scores[1], scores[1] ~= scores[1]
        for place = 2, RUN do
          greatest, has_nan = max(greatest, scores[place]), has_nan | (scores[place] ~= scores[place])
        end
        local bin = where(run >= runs.count, score_bins.COUNT - 1, where(has_nan, 0, score_bins.of(greatest)))
        if run < padded then
          maxima[row][i64(run)] = u16(bin)
        end
      end
    end
  end
end

--- In a group: lists the runs whose maxima are among the k best, or in the same bin as the last of those.
---@param runs Runs
---@param maxima Tensor
---@param k Value an i32
---@param counts Tensor
---@param live Tensor
---@return Value count 0 if they do not fit
local function list_live_runs(runs, maxima, k, counts, live)
  local turns = (runs.count + (MAXIMA_AT_ONCE - 1)) // MAXIMA_AT_ONCE
  for turn in sweep(turns, { width = 1 }) do
    for _, bin in ipairs(maxima:load(turn * MAXIMA_AT_ONCE, MAXIMA_AT_ONCE)) do
      counts:add(i64(bin), 1)
    end
  end
  local last_bin, before, size = score_bins.find(counts, k)
  local count = where((before + size <= MOST_LIVE) & (last_bin < score_bins.COUNT - 1), before + size, 0)
  local listed = prefix_sum(i32)
  for turn in sweep(where(count > 0, turns, 0), { width = 1 }) do
    local bits = u32(0)
    for place, bin in ipairs(maxima:load(turn * MAXIMA_AT_ONCE, MAXIMA_AT_ONCE)) do
      bits = where(i32(bin) <= last_bin, bits | 1 << (place - 1), bits)
    end
    local position = listed:add(i32(popcount(bits)))
    while bits ~= 0 do
      live[i64(position)] = i32(turn) * MAXIMA_AT_ONCE + i32(bitmasks.lowest(bits))
      bits, position = bits & (bits - 1), position + 1
    end
  end
  return count
end

--- In a group: places the k best entries of a window that has more.
---@param job Selection
---@param row Value
---@param runs Runs
---@param maxima Tensor
---@param place PlaceWinner
local function select_in_row(job, row, runs, maxima, place)
  local Key, key_at, schedule = job.key_type, job.keys(row), tuning.select()
  local counts, live = histogram(score_bins.COUNT), scratch(i32, MOST_LIVE)
  local most_listed = LISTED_KEY_BITS // Key.bits
  local listed_keys, listed_spots = scratch(Key, most_listed), scratch(i32, most_listed)
  local listed, masks = histogram(1), counts

  local live_count = runs.is_long and list_live_runs(runs, maxima, i32(job.k), counts, live) or i32(0)
  -- From here on, a *slot* counts the runs that are read, and a *spot* their entries.
  local slots = where(live_count > 0, live_count, runs.count)
  local function run_at(slot)
    return live_count > 0 and live[i64(slot)] or slot
  end
  local function each_run(first, count, hints, visit)
    for step in sweep(count, hints) do
      local slot = first + i32(step)
      local run = run_at(slot)
      visit(slot, runs.first(run), runs.read(run))
    end
  end
  local function each_bit(bits, visit)
    while bits ~= 0 do
      visit(bitmasks.lowest(bits))
      bits = bits & (bits - 1)
    end
  end

  -- A row too long for 32-bit counts is taken as one bin.
  local bin, wanted, size, floor = i32(0), job.k, i32(i32.highest), f32(-math.huge)
  if runs.length < i32.highest - 2 * RUN then
    each_run(0, slots, { width = 1, unroll = schedule.runs_in_flight }, function(_, _, scores)
      for _, score in ipairs(scores) do
        counts:add(i64(score_bins.of(score)), 1)
      end
    end)
    local before
    bin, before, size = score_bins.find(counts, i32(job.k))
    wanted, floor = wanted - i64(before), score_bins.floor(bin)
  end
  local ceiling = score_bins.floor(bin - 1)
  --- The bits of the entries that win for sure, and of those in the last winner's bin.
  local function classify(scores, valid)
    local sure = where(bin > 0, reaching(scores, ceiling) & valid, 0)
    return sure, reaching(scores, floor) & valid & ~sure
  end

  local cut_key, cut_index = Key(0), i64(0)
  local has_masks = (size <= most_listed) & (slots <= MASKS)
  if has_masks then
    each_run(0, slots, { width = 1 }, function(slot, first, scores, valid)
      local sure, unsure = classify(scores, valid)
      masks[i64(slot)] = i32(sure)
      each_bit(unsure, function(i)
        local position = i64(listed:rank(0, { ordered = false }))
        listed_keys[position], listed_spots[position] = key_at(first + i), slot * RUN + i32(i)
      end)
    end)
    size = listed[0] -- without what lies outside the window
    local function mark(spot)
      masks:union(i64(spot >> 3), 1 << (spot & (RUN - 1)))
    end
    if size <= schedule.most_ranked_by_counting then
      for position in sweep(size, { team = 8 }) do
        local own, ahead = { key = listed_keys[position], index = listed_spots[position] - 1 }, sum(i32)
        for other in sweep(size, { width = 1 }) do
          ahead:add(i32(order.within(own, listed_keys[other], listed_spots[other])))
        end
        if ahead:get() < i32(wanted) then
          mark(own.index + 1)
        end
      end
    else
      local key, spot = radix_select.find {
        low = Key(0), high = ~Key(0), n = i64(slots) * RUN, wanted = i32(wanted), slack = i32(0),
        each = function(visit)
          for position in sweep(size, { width = 1 }) do
            visit(listed_keys[position], i64(listed_spots[position]))
          end
        end,
      }
      for position in sweep(size, { width = 1 }) do
        if order.within({ key = key, index = spot }, listed_keys[position], i64(listed_spots[position])) then
          mark(listed_spots[position])
        end
      end
    end
  else
    cut_key, cut_index = radix_select.find {
      low = Key(0), high = ~Key(0), n = job.n, wanted = wanted, slack = i64(0),
      each = function(visit)
        each_run(0, slots, { width = 1 }, function(_, first, scores, valid)
          each_bit(select(2, classify(scores, valid)), function(i)
            visit(key_at(first + i), first + i)
          end)
        end)
      end,
    }
  end

  local placed = i64(0)
  for first_slot in range(0, i64(slots), MASKS) do
    local count, found = min(i64(slots) - first_slot, MASKS), prefix_sum(i32)
    if not has_masks then
      each_run(i32(first_slot), count, { width = 1 }, function(slot, first, scores, valid)
        local sure, unsure = classify(scores, valid)
        local winners = variable(sure)
        each_bit(unsure, function(i)
          local wins = order.within({ key = cut_key, index = cut_index }, key_at(first + i), first + i)
          winners:set(winners:get() | u32(wins) << i32(i))
        end)
        masks[i64(slot) - first_slot] = i32(winners:get())
      end)
    end
    for step in sweep(count, { width = 1 }) do
      local bits, first = u32(masks[step]), runs.first(run_at(i32(first_slot) + i32(step)))
      local position = placed + i64(found:add(i32(popcount(bits))))
      while bits ~= 0 do
        place(position, first + bitmasks.lowest(bits))
        bits, position = bits & (bits - 1), position + 1
      end
    end
    placed = placed + i64(found:get())
  end
end

--- In host code: finds the winners of each row's window.
---@param job Selection
---@param window_of fun(row: Value): Window
return function(job, window_of)
  expect(job.n < 1 << 33, "a row has {} entries, and a GPU's limit is 2^33 - 1", job.n)
  local room = where(is_long(job, job.n), (ceil_div(job.n, RUN) + (MAXIMA_AT_ONCE - 1)) & -MAXIMA_AT_ONCE, 0)
  local maxima = workspace(u16, job.rows, room)
  if room > 0 then
    find_maxima(job, window_of, maxima)
  end
  local threads = tuning.select().histogram_threads(job.rows, job.n)
  for row in groups(job.rows, { threads = threads, max_threads = 1024, blocks = 1, name = "by_histogram" }) do
    local window = window_of(row)
    local runs = runs_of(job, row, window)
    window.take_winners(min(runs.length, job.k), function(place)
      if runs.length <= job.k then
        for i in sweep(runs.length, { width = 1 }) do
          place(i, window.start + i)
        end
      elseif job.k > 0 then
        select_in_row(job, row, runs, maxima[row], place)
      end
    end)
  end
end
