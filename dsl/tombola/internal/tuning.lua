-- The library's schedule: every number that was chosen by timing, with its reason. None of them changes a result.
-- A body is staged once for each kind of target, so each section is a function that looks at `target`.
local tuning = {}

--- The selection of the k best entries.
---@return table
function tuning.select()
  return {
    -- Tiles of 32 cost more in the pass than tiles of 128, but less for each winner. Here the two meet.
    most_with_wide_tiles = target.gpu and 128 or 256,
    -- A launch for the maxima of runs costs as much as thousands of entries, and k runs are then read again.
    longest_without_maxima = 32768,
    entries_per_winner_for_maxima = 12,
    -- 64 KB in flight for each multiprocessor, and a few rounds of groups, so that uneven windows even out.
    maxima_threads = 256,
    maxima_in_flight = 2,
    maxima_groups_per_processor = 32,
    runs_in_flight = 2,
    -- Ranking by counting is quadratic, but needs no barrier.
    most_ranked_by_counting = 192,
    most_merged = 32768,
    -- As many threads as let all rows run at once.
    histogram_threads = function(rows, n)
      local share = where(rows <= device.processors, i64(1024), where(rows <= 2 * device.processors, i64(512), 256))
      return min(share, max(n // 16, 256))
    end,
    ranking_threads = function(groups)
      return where(groups <= device.processors, i64(1024), where(groups <= 2 * device.processors, i64(512), 256))
    end,
  }
end

return tuning
