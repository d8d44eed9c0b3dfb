-- A CPU's way to gather the candidates of a top-k, of which a live tile has one or two. A short loop marks the logits
-- that reach the bracket, and only those few meet the edits, the filters and the exact test, one at a time.
local rank = require "tombola.internal.sampler.rank"
local tiles = require "tombola.tiles"

--- A bit for each of 32 tokens that may reach `lowest`.
---@param word Word
---@param first Value
---@param n Value
---@param lowest Value
---@return Value
local function mark(word, first, n, lowest)
  local marks = union(u32)
  if rarely(n - first < 32) then
    marks:add((u32(1) << i32(n - first)) - 1)
  else
    for i in sweep(32, { unroll = 4 }) do
      marks:add(where(word.plain(first + i) >= lowest, u32(1) << i32(i), 0))
    end
  end
  return marks:get()
end

--- In a group: an open gathering by count that is no survey, from a row whose filters only drop tokens.
---@param job Gathering
---@return Value size
return function(job)
  local wide, list, highest = job.wide, job.list, rank.key(job.high)
  local count, tile_at = wide:live_tiles()
  local lowest, last_tie = rank.key(job.low), i64(rank.index(job.low))
  local worst, found, step = highest, i64(0), i64(0)
  while step < count and found <= job.room do
    local start = tile_at(step) * tiles.SIZE
    local best = wide.record.maxima[start >> tiles.SHIFT]
    if best > lowest or best == lowest and start <= last_tie then
      for first in range(start, min(start + tiles.SIZE, wide.n), 32) do
        local word = wide.logits.open_word(first)
        local plain, patched, read = word.edits()
        local left = mark(word, first, wide.n, lowest) & plain | patched
        while left ~= 0 do
          local index = first + i64(popcount((left - 1) & ~left))
          local logit = wide.filter(read(index), index)
          if logit > lowest or logit == lowest and index <= last_tie then
            list.logits[found], list.indices[found] = logit, i32(index)
            found, worst = found + 1, where(logit < worst, logit, worst)
            -- A later token must beat the worst of the first k, so ties and falling rows end early.
            if rarely(found == job.prefix.count) then
              lowest, last_tie = worst, i64(-1)
              count = where(worst == highest, 0, count)
            end
          end
          left = left & (left - 1)
        end
      end
    end
    step = step + 1
  end
  return found
end
