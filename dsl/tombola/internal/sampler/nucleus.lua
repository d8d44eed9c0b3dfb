-- Tells whether top-p keeps one token of a wide row, without finding its edge. It does if the weight that ranks above
-- the token is short of the share p. On a peaked row the tiles' masses settle that. On a flat one the row is read
-- again, but only until the answer is certain.
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local DROPPED = -math.huge
local KEPT, REFUSED, UNDECIDED = 0, 1, 2

local nucleus = { KEPT = KEPT, REFUSED = REFUSED }

---@class Nucleus
---@field kept Kept
---@field p Value
---@field has_masses Value|boolean whether the record holds their running sums
---@field schedule RowSchedule
---@field is_near? Value whether the whole GPU's test has left a doubt, which the masses are unlikely to settle

--- Whether the masses are good estimates. After a floor, a tile's may be more than what is kept of it.
---@param job Nucleus
---@return Value
function nucleus.has_close_masses(job)
  return softmax.has_close_masses(job.kept.scale) & job.kept.is_whole & job.has_masses
end

--- The mass of some tiles.
---@param job Nucleus
---@param first Value|integer
---@param stop Value
---@return Value
local function mass_of(job, first, stop)
  local sums = job.kept.wide.record.sums
  return job.has_masses and sums[stop] - sums[first] or u64(0)
end

--- Sums the tiles' masses by what is known of them without reading them.
---@param job Nucleus
---@param logit Value
---@param must_read fun(best: Value): Value
---@return Value unread the tiles to read
---@return Value below the other tiles, all of whose tokens rank below the logit
---@return Value peaks the tiles' best tokens that rank above it
local function survey(job, logit, must_read)
  local wide, unread, below, peaks = job.kept.wide, sum(u64), sum(u64), sum(u64)
  tiles.glance(tiles.count(wide.n), 4, function(tile, is_new)
    local best, mass = wide:tile_best(tile), where(is_new, mass_of(job, tile, tile + 1), 0)
    unread:add(where(must_read(best), mass, 0))
    below:add(where(must_read(best) | (best == DROPPED), 0, mass))
    if (best > logit) & is_new then
      peaks:add(softmax.weight(job.kept, best))
    end
  end)
  return unread:get(), below:get(), peaks:get()
end

--- Weighs the tokens of some tiles exactly.
---@param job Nucleus
---@param place Value the token's rank
---@param must_read fun(best: Value): Value
---@param first Value
---@param count Value
---@return Value above the weight that ranks above the token
---@return Value total
---@return Value estimate what the tiles' masses said
local function weigh(job, place, must_read, first, count)
  local wide, is_above = job.kept.wide, rank.reaching(place + 1)
  local above, total, estimate = sum(u64), sum(u64), sum(u64)
  for step in sweep(i64(u32(count)), wide.reading.over_tiles) do
    local tile = i64(u32(first + step))
    if must_read(wide:tile_best(tile)) then
      local all, better = softmax.sum_of_tile(job.kept), softmax.sum_of_tile(job.kept)
      wide.logits.each(tile, tiles.length(wide.n, tile), wide.reading.within, function(logit, index)
        logit = wide.filter(logit, index)
        all.add(logit)
        better.add(logit, is_above(logit, index))
      end)
      total:add(all.get())
      above:add(better.get())
      estimate:add(mass_of(job, tile, tile + 1))
    end
  end
  return above:get(), total:get(), estimate:get()
end

---@class Weighing What is known of the weight around a token
---@field above Value that ranks above it, in the tiles read so far
---@field unread Value of the tiles that may hold more of that
---@field total Value
---@field peaks Value as `survey` gives them
---@field doubt Value about the masses

---@param job Nucleus
---@param known Weighing
---@return Value
local function verdict_of(job, known)
  return where(known.above + known.unread + known.doubt < softmax.share(known.total, job.p), i32(KEPT),
    where(max(known.above, known.peaks) >= softmax.share(known.total + known.doubt, job.p), i32(REFUSED), UNDECIDED))
end

--- In a group. Masses are only estimates, so a token too near the edge takes a second round that trusts none of them.
---@param job Nucleus
---@param place Value the token's rank
---@param may_read boolean otherwise the verdict may be UNDECIDED
---@return Value verdict
function nucleus.judge(job, place, may_read)
  local kept, logit, count = job.kept, rank.key(place), tiles.count(job.kept.wide.n)
  local doubt = job.has_masses and softmax.doubt(mass_of(job, 0, count), kept.wide.n) or u64(1 << 62)
  local function round(reads_all)
    local function must_read(best)
      return (best > DROPPED) & (reads_all | (best >= logit))
    end
    local unread, below, peaks = survey(job, logit, must_read)
    local above, weighed, first = u64(0), u64(0), i64(0)
    local verdict = verdict_of(job, { above = above, unread = unread, total = unread + below, peaks = peaks,
      doubt = doubt })
    local step = where(reads_all, count, job.schedule.tiles_at_once)
    while may_read and (verdict == UNDECIDED) & (first < count) do
      local more_above, more, estimate = weigh(job, place, must_read, first, min(count - first, step))
      above, weighed, unread, first = above + more_above, weighed + more, unread - estimate, first + step
      verdict = verdict_of(job, { above = above, unread = unread, total = weighed + unread + below, peaks = peaks,
        doubt = where(reads_all, 0, doubt) })
    end
    return verdict
  end
  local verdict, reads_all = i32(UNDECIDED), (not nucleus.has_close_masses(job)) | (job.is_near or false)
  if not may_read then
    return round(reads_all)
  end
  while verdict == UNDECIDED do
    verdict, reads_all = round(reads_all), true
  end
  return verdict
end

return nucleus
