-- Spares one group most of a long window. A launch ahead deals the window out to *parts*, 32 entries at a time, so that
-- each is likely to have an even share of the winners, wherever in the row they lie. A part lists its best entries,
-- with some to spare, and notes the *floor* from which it has listed all. The lists take turns in the row's *slots*:
--
--     window      | part 0 | part 1 | part 2 | part 3 | part 0 | part 1 | ...
--     slots       0 1 2 3 0 1 2 3 0 1 2 3 0 . 2 3 0 . 2 . . . . . | spare ones        a dot is empty
--
-- If the k-th best of the slots lies above all floors, the slots hold all winners. A part that falls short is read
-- again, into the spare slots.
local bitmasks = require "tombola.internal.select.bitmasks"
local order = require "tombola.internal.select.order"
local runs = require "tombola.internal.select.runs"
local score_bins = require "tombola.internal.select.score_bins"
local tuning = require "tombola.internal.tuning"

local shortlists = { LONGEST = runs.MOST_NARROW - 32 }

local QUARTERS = 4 -- a thread reads a run from each quarter of the window
local MOST_WINNERS = 65535 -- whose places by_histogram counts in 16 bits

--- Workspace, with a row for each of the input's.
---@class Shortlists
---@field slots Tensor u64: a spot, above the bits of its score. An empty one has a negative spot, and -inf
---@field floors Tensor for each part. NaN if it has listed nothing
---@field most_bits Value an i32: a row has at most 2^bits parts
---@field most_slots Value in use, without the spare ones

--- How a window is split, in i32. It has up to 32 *pieces*, which are dealt out as parts are. Where many rows leave
--- room for fewer parts, each takes several pieces, and its first is the sample that gives its floor.
---@class Parts
---@field bits Value of their number, which is a power of two
---@field piece_bits Value the same for the pieces of the window
---@field piece_slots Value how many slots there are for each piece

--- Whether a window of this length has shortlists.
---@param job { rows: Value, k: Value }
---@param length Value
---@return Value
function shortlists.are_worthwhile(job, length)
  local schedule = tuning.select()
  local longest_whole = where(job.rows <= schedule.rows_with_early_shortlists, i64(schedule.longest_whole.early),
    schedule.longest_whole.late)
  longest_whole = where(job.k > MOST_WINNERS, i64.highest,
    max(longest_whole, schedule.entries_per_winner_for_shortlists * job.k))
  return (length > longest_whole) & (length <= shortlists.LONGEST)
end

--- The slots leave about 4.5 deviations between a piece's share of the winners and what it lists. A sample needs as
--- many again above that.
---@param job Selection
---@param length Value
---@param most_bits Value
---@return Parts
function shortlists.parts_of(job, length, most_bits)
  local schedule = tuning.select()
  local piece_bits = 32 - i32(leading_zeros(u32(length - 1) >> schedule.piece_bits))
  piece_bits = min(max(piece_bits, schedule.pieces_bits.least), schedule.pieces_bits.most)
  local listed = where(piece_bits > most_bits, i32(job.k * 13 // 8), i32(job.k * 5 // 4))
  return { bits = min(piece_bits, most_bits), piece_bits = piece_bits, piece_slots = (listed >> piece_bits) + 48 & -4 }
end

---@param score Value
---@param spot Value
---@return Value slot
local function pack(score, spot)
  return u64(u32(spot)) << 32 | u64(bitcast(u32, score))
end

---@param slot Value
---@return Value score
---@return Value spot an i32
function shortlists.unpack(slot)
  return bitcast(f32, u32(slot)), i32(slot >> 32)
end

--- In a group: sweeps over one of 2^bits parts. `visit` gets four runs' scores, and a function from their places
--- to their spots.
---@param window Runs
---@param reader ScoreReader
---@param bits Value
---@param part Value an i32
---@param visit fun(scores: Value[], spot_of: fun(place: Value): Value)
local function each_of_part(window, reader, bits, part, visit)
  local turns = (i32(window.stop) - 1 >> bits + 7) + 1
  local quarter, run = turns << bits + 5, reader.wide_run
  for step in sweep(turns * (32 // run), { width = 1 }) do
    local taken = i32(step) * run
    local spots = { ((taken & -32) << bits) + part * 32 + (taken & 31) }
    for i = 2, QUARTERS do
      spots[i] = spots[i - 1] + quarter
    end
    visit(reader.read(spots, run), function(place)
      return spots[1] + i32(u32(place) // run) * quarter + (place & run - 1)
    end)
  end
end

--- Some of a row's slots.
---@class SlotList
---@field slots Tensor
---@field first Value an i32, as the next two are
---@field stride Value
---@field room Value
---@field used Tensor one count, which goes on when they are full

--- In a group: lists the entries of a part that pass a test.
---@param window Runs
---@param reader ScoreReader
---@param bits Value
---@param part Value an i32
---@param passing fun(scores: Value[]): Value
---@param list SlotList
local function append(window, reader, bits, part, passing, list)
  each_of_part(window, reader, bits, part, function(scores, spot_of)
    bitmasks.each(passing(scores), function(place)
      local spot = spot_of(place)
      local slot, position = pack(reader.score(spot), spot), runs.take_place(list.used, spot)
      if position < list.room then
        list.slots[runs.widen(list.first + position * list.stride)] = slot
      end
    end)
  end)
end

--- In a group. Neighbours get different spots, or their threads would queue for one word of a mask.
---@param list SlotList
---@param from Value
---@param stop Value
local function leave_empty(list, from, stop)
  for step in sweep(stop - from, { width = 1 }) do
    local slot = list.first + (from + i32(step)) * list.stride
    list.slots[runs.widen(slot)] = pack(f32(-math.huge), ~((slot & 31) << 5))
  end
end

--- In a group: the last bin that a part can list. The histogram has only the greatest of each four entries, which lie
--- far apart so that two of the best seldom meet. Of the best n of a piece, about 1.5 n^2 / length go uncounted.
---@param window Runs
---@param parts Parts
---@param part Value an i32
---@param counts Tensor an empty histogram
---@return Value
local function last_bin_of(window, parts, part, counts)
  local slots, length = parts.piece_slots, f32(i32(window.stop) >> parts.piece_bits)
  local aim = where(parts.piece_bits > parts.bits, slots - (slots >> 5) * 7, slots) - 10
  local inverse = bitcast(f32, 0x7f000000 - number_bits(length)) -- at most an eighth too large
  local too_many = aim - truncate(i32, 1.8 * f32(aim) * f32(aim) * inverse)
  window.by_type(function(reader)
    each_of_part(window, reader, parts.piece_bits, part, function(scores)
      local run = reader.wide_run
      for i = 1, run do
        counts:add(i64(score_bins.of(max(scores[i], scores[i + run], scores[i + 2 * run], scores[i + 3 * run]))), 1)
      end
    end)
  end)
  return score_bins.find(counts, too_many) - 1
end

--- In host code: launches the pass, if a row could need it.
---@param job Selection
---@param window_of fun(row: Value): RowWindow
---@return Shortlists
function shortlists.make(job, window_of)
  local schedule, longest = tuning.select(), min(job.n, shortlists.LONGEST)
  local is_needed = shortlists.are_worthwhile(job, longest)
  local most_parts = max(device.processors * schedule.parts_per_processor // max(job.rows, 1), 1)
  local most_bits = 63 - i32(leading_zeros(most_parts))
  local parts = shortlists.parts_of(job, longest, most_bits)
  local pieces, count = i64(1) << parts.piece_bits, i64(1) << parts.bits
  -- The workspace of many rows serves fewer too.
  local few = { rows = min(job.rows, schedule.rows_with_early_shortlists), k = job.k }
  local rows = where(is_needed, job.rows, where(shortlists.are_worthwhile(few, longest), few.rows, 0))
  local made = {
    slots = workspace(u64, rows, min(job.k, MOST_WINNERS) * 21 // 8 + pieces * 48 + 512 & -32),
    floors = workspace(f32, rows, pieces),
    most_bits = most_bits,
    most_slots = where(is_needed, i64(parts.piece_slots) * pieces, 0),
  }
  if is_needed then
    local threads = schedule.part_threads(job.is_narrow or false)
    for group in groups(job.rows * count, { threads = threads, max_threads = 1024, blocks = 1, name = "shortlists" }) do
      local row, part = group >> parts.bits, i32(group & count - 1)
      local counts, used = score_bins.new(), scratch(i32, 1)
      used[0] = 0
      local row_window = window_of(row)
      local own, window = shortlists.parts_of(job, row_window.length, most_bits), runs.of(job, row, row_window)
      if shortlists.are_worthwhile(job, row_window.length) & (part >> own.bits == 0) then
        local list = { slots = made.slots[row], first = part, stride = i32(1) << own.bits,
          room = own.piece_slots << own.piece_bits - own.bits, used = used }
        local last_bin = last_bin_of(window, own, part, counts)
        window.by_type(function(reader)
          append(window, reader, own.bits, part, score_bins.reaching(last_bin), list)
        end)
        local has_listed = (used[0] <= list.room) & (last_bin >= 0)
        made.floors[row][i64(part)] = where(has_listed, score_bins.floor(last_bin), 0 / 0)
        leave_empty(list, where(has_listed, used[0], 0), list.room)
      end
    end
  end
  return made
end

--- The greatest score that a part may have left out.
---@param floor Value
---@return Value
function shortlists.best_left(floor)
  return where(floor == floor, order.from_bits(f32, order.to_bits(where(floor == floor, floor, 0)) - 1), math.huge)
end

--- In a group: adds what some parts have left out.
---@param made Shortlists
---@param row Value
---@param window Runs
---@param parts Parts
---@param wanted fun(scores: Value[]): Value a bit for each that is. It must pass all that are greater too
---@return Value slots how many are now in use, or 0 if they do not suffice
function shortlists.complete(made, row, window, parts, wanted)
  local first = parts.piece_slots << parts.piece_bits
  local list = { slots = made.slots[row], first = first, stride = i32(1), room = i32(#made.slots[row]) - first,
    used = scratch(i32, 1) }
  list.used[0] = where(wanted { f32(-math.huge) } ~= 0, list.room + 1, 0)
  for part in range(i64(1) << parts.bits) do
    local floor = made.floors[row][part]
    if wanted { shortlists.best_left(floor) } ~= 0 and list.used[0] <= list.room then
      local listed = score_bins.at_least(floor, floor == floor)
      append(window, window.reader, parts.bits, i32(part), function(scores)
        return wanted(scores) & ~listed(scores)
      end, list)
    end
  end
  local used = list.used[0]
  local padded = min(used + 3 & -4, list.room)
  leave_empty(list, used, padded)
  return where(used <= list.room, first + padded, 0)
end

return shortlists
