-- Spares one group most of a long row. A launch ahead notes the bin of each run's greatest score. The k-th best of
-- those is a bound for the k-th best entry, so only the *live* runs that reach it, which are about k, are read again.
local bitmasks = require "tombola.internal.select.bitmasks"
local runs = require "tombola.internal.select.runs"
local score_bins = require "tombola.internal.select.score_bins"
local tuning = require "tombola.internal.tuning"

local run_maxima = {}

local AT_ONCE, LAST_BIN = 16, score_bins.COUNT - 1
local SPARE_LIVE = 2048 -- for the runs that tie with the k-th

--- Workspace, with a row for each of the input's.
---@class Maxima
---@field bins Tensor
---@field live Tensor

--- Whether a window of this length has maxima.
---@param job Selection
---@param length Value
---@return Value
function run_maxima.are_worthwhile(job, length)
  local schedule = tuning.select()
  return (length > schedule.longest_without_maxima) & (length >= schedule.entries_per_winner_for_maxima * job.k)
    & (length < 1 << 31)
end

--- In host code: launches the pass, if a row could need it. The host cannot know the windows' lengths, so each row is
--- split into a few parts, however long it is. A row of the result is padded with the last bin.
---@param job Selection
---@param window_of fun(row: Value): RowWindow
---@return Maxima
function run_maxima.find(job, window_of)
  local schedule, longest = tuning.select(), min(job.n, (1 << 31) - 1)
  local is_needed, turn = run_maxima.are_worthwhile(job, longest), schedule.maxima_threads * schedule.maxima_in_flight
  local room = ceil_div(longest, runs.LENGTH * AT_ONCE) * AT_ONCE
  local maxima = workspace(u16, job.rows, where(is_needed, room, 0))
  local parts = min(ceil_div(device.processors * schedule.maxima_groups_per_processor, max(job.rows, 1)),
    ceil_div(longest, turn * runs.LENGTH))
  if is_needed then
    for row, part in groups(job.rows, parts, { threads = schedule.maxima_threads, blocks = 1, name = "run_maxima" }) do
      local window = window_of(row)
      local own = runs.of(job, row, window)
      local padded = where(run_maxima.are_worthwhile(job, window.length), (own.count + (AT_ONCE - 1)) & -AT_ONCE, 0)
      for first in range(part * turn, i64(padded), parts * turn) do
        for step in sweep(turn, { width = 1, unroll = schedule.maxima_in_flight }) do
          local run = i32(first) + i32(step)
          local scores = own.read(own.origin + i64(u32(min(run, own.count - 1))) * runs.LENGTH, runs.LENGTH)
          local greatest, has_nan = scores[1], scores[1] ~= scores[1]
          for place = 2, runs.LENGTH do
            greatest, has_nan = max(greatest, scores[place]), has_nan | (scores[place] ~= scores[place])
          end
          if run < padded then
            maxima[row][i64(run)] = u16(where(run >= own.count, LAST_BIN, where(has_nan, 0, score_bins.of(greatest))))
          end
        end
      end
    end
  end
  return { bins = maxima, live = workspace(i32, job.rows, where(is_needed, min(job.k * 2 + SPARE_LIVE, room), 0)) }
end

--- In a group: lists the runs whose maxima are among the k best, or in the same bin as the last of those.
---@param maxima Tensor
---@param count Value how many runs the window has
---@param k Value an i32
---@param counts Tensor an empty histogram, which is left so
---@param live Tensor
---@return Value count 0 if they do not fit
function run_maxima.list_live(maxima, count, k, counts, live)
  local turns = (count + (AT_ONCE - 1)) >> 4
  for turn in sweep(turns, { width = 1 }) do
    for _, bin in ipairs(maxima:load(turn * AT_ONCE, AT_ONCE)) do
      counts:add(i64(bin), 1)
    end
  end
  local last_bin, before, size = score_bins.find(counts, k)
  local live_count = where((i64(before + size) <= #live) & (last_bin < LAST_BIN), before + size, 0)
  local listed = prefix_sum(i32)
  for turn in sweep(where(live_count > 0, turns, 0), { width = 1 }) do
    local bits = u32(0)
    for place, bin in ipairs(maxima:load(turn * AT_ONCE, AT_ONCE)) do
      bits = where(i32(bin) <= last_bin, bits | 1 << (place - 1), bits)
    end
    local position = listed:add(i32(popcount(bits)))
    while bits ~= 0 do
      live[i64(position)] = i32(turn) * AT_ONCE + i32(bitmasks.lowest(bits))
      bits, position = bits & (bits - 1), position + 1
    end
  end
  return live_count
end

return run_maxima
