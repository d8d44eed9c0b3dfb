-- Guesses where the edge of a cut lies, from the tiles' maxima. A guess decides only how fast the cut is found, never
-- where it falls.
local bisection = require "tombola.internal.sampler.bisection"
local rank = require "tombola.internal.sampler.rank"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local bracket = {}

local DROPPED = -math.huge
local BUNDLES = 128
local TILE_COUNT = (1 << 25) - 1 -- a bin of the maxima holds their weight above their count

--- In a group: the greatest of every 128th tile, for each start. The best tokens of a language model crowd at the start
--- of its vocabulary, and so fall in different bundles.
---@param count Value
---@param tile_best fun(tile: Value): Value
---@return Tensor tops
---@return Value best NaN if a tile's is
function bracket.bundles(count, tile_best)
  local tops, best = scratch(f32, BUNDLES), maximum(f32)
  if target.gpu then
    for bundle in sweep(BUNDLES, { team = 1 }) do
      -- To have eight loads in flight, the bundle's last tile fills up its turns.
      local top, last = maximum(f32), (count - 1 - bundle) >> 7
      for turn in sweep((last + 8) & -8, { width = 1, unroll = 8 }) do
        top:add(tile_best(min(turn, last) * BUNDLES + bundle))
      end
      local greatest = top:get()
      tops[bundle] = greatest
      best:add(greatest)
    end
    return tops, best:get()
  end
  for bundle in sweep(BUNDLES) do
    tops[bundle] = DROPPED
  end
  for first in range(0, count, BUNDLES) do
    for bundle in sweep(min(count - first, BUNDLES)) do
      local own = tile_best(first + bundle)
      tops[bundle] = max(own, tops[bundle])
      best:add(own)
    end
  end
  return tops, best:get()
end

--- A rank that k tokens reach: that of the k-th best bundle. About 128 ln(128 / (128 - k)) tokens do.
---@param search Search
---@param tops Tensor
---@param k Value
---@return Value
function bracket.by_bundles(search, tops, k)
  if not target.gpu then
    return bisection.kth(search, BUNDLES, function(bundle) return tops[bundle] end, k)
  end
  local bound = maximum(f32)
  for bundle in sweep(BUNDLES, { team = 4 }) do
    local own, at_least = tops[bundle], sum(i32)
    for other in sweep(BUNDLES, { width = 4, unroll = 4 }) do
      at_least:add(i32(tops[other] >= own))
    end
    bound:add(where(at_least:get() >= i32(k), own, DROPPED))
  end
  return rank.last_of(bound:get())
end

--- The rank of a tile's best token, at worst.
---@param wide Wide
---@param tile Value
---@return Value
function bracket.least_rank(wide, tile)
  return rank.of(wide:tile_best(tile), tile * tiles.SIZE + (tiles.SIZE - 1))
end

--- Makes a histogram of the tiles' maxima.
---@param wide Wide
---@param best Value
---@param weigh? fun(logit: Value): Value
---@return Value width of a bin
---@return Value least of the maxima
---@return Value weight of them all
local function bin_maxima(wide, best, weigh)
  local bins, lowest, weights = wide.search.bins, minimum(f32), sum(u64)
  wide.search:clear_bins()
  wide:each_maximum(function(own)
    lowest:add(own)
  end)
  local least = lowest:get()
  local width = max(min(best - least, tuning.sampler().widest_sample) / (#bins - 1), 2.0 ^ -100)
  local density = 1 / width
  wide:each_maximum(function(own)
    local depth, weight = (best - own) * density, weigh and weigh(own) & ~TILE_COUNT or u64(0)
    if depth < #bins then
      bins:add(max(i32(depth), 0), weight | 1)
      weights:add(weight)
    end
  end)
  return width, least, weigh and weights:get() or u64(0)
end

--- Takes that histogram's tiles from the best down, until it has `most` or their best tokens alone weigh `goal`.
---@param wide Wide
---@param best Value
---@param width Value
---@param most Value
---@param goal? Value
---@return Value low a rank that those tiles reach
---@return Value taken how many they are
---@return Value weight of their best tokens
local function take_maxima(wide, best, width, most, goal)
  local bins, running, needed, through = wide.search.bins, prefix_sum(u64), sum(i32), maximum(u64)
  for bin in sweep(#bins, { width = target.gpu and 1 or nil }) do
    local before = running:add(bins[bin])
    if (before & TILE_COUNT < u64(most)) & (goal == nil or before & ~TILE_COUNT < goal) then
      needed:add(1)
      through:add(before + bins[bin])
    end
  end
  local count, sums = needed:get(), through:get()
  return rank.last_of(max(best - f32(count) * width, -f32.highest)), i64(sums & TILE_COUNT), sums & ~TILE_COUNT
end

--- Guesses the bracket of a cut by weight. Where heavy tokens share a tile, the maxima alone fall short of the goal.
--- The guess then goes by what the cut may drop, unless the row is so flat that the tokens below the maxima use that
--- up.
---@param job Cutting
---@param total Value
---@return Value low
---@return Value is_likely
local function by_weight(job, total)
  local wide, weigh, goal = job.wide, job.prefix.weigh --[[@as function]], job.prefix.goal(total)
  local width, least, all = bin_maxima(wide, job.scale.best, weigh)
  local spare = total - min(goal, total)
  local is_peaked = f32(weigh(least)) * f32(wide.n) < f32(spare) * 3
  local wanted = where(is_peaked, min(goal, all - min(all, (spare >> 3) * 3)), goal)
  local low, _, weight = take_maxima(wide, job.scale.best, width, i64(job.list.capacity // 4), max(wanted, 1))
  local is_likely = weight >= max(wanted, 1)
  return where(is_likely, low, rank.LOWEST), is_likely
end

--- How many tiles hold the k best tokens and a margin, if tokens fall into tiles by chance: t (1 - exp(-k / t)).
---@param k Value
---@param count Value of tiles
---@return Value
local function tiles_for(k, count)
  local x = (f32(k) * 1.06 + 4 * sqrt(f32(k))) / f32(count)
  return min(i64(f32(count) * x / (1 + x * (0.5 + x * (1 / 12)))) + 1, k)
end

--- Guesses a bracket that reaches up to the best token.
---@param job Cutting
---@param room Value in the list
---@param total Value at least that of the weights
---@return Value low rank.LOWEST if the maxima do not tell
---@return Value is_sure whether few tiles reach it, and the cut is all but sure to keep nothing below it
function bracket.by_tiles(job, room, total)
  local wide, prefix, count = job.wide, job.prefix, tiles.count(job.wide.n)
  local low, is_sure = i64(rank.LOWEST), boolean(false)
  if job.tops and prefix.count <= tuning.sampler().most_by_bundles then
    if job.is_final then
      wide.leave_cluster()
    end
    low, is_sure = bracket.by_bundles(wide.search, job.tops(), prefix.count), boolean(true)
  elseif not prefix.key and prefix.weigh and wide.n > room then
    low, is_sure = by_weight(job, total)
  elseif job.tops and wide.n > room and prefix.count <= min(count + (count >> 1), job.list.capacity * 3 // 4) then
    local wanted = tiles_for(prefix.count, count)
    local guess, taken = take_maxima(wide, job.scale.best, (bin_maxima(wide, job.scale.best)), wanted)
    low, is_sure = guess, taken >= prefix.count
    if not target.gpu and rarely((taken < wanted) | (taken > wanted + 64)) then -- many maxima are far down, or tie
      local maxima = { count = count, is_weighed = false }
      function maxima.at(tile)
        return bracket.least_rank(wide, tile)
      end
      low = wide.search:find(maxima, function() return u64(wanted) end)
    end
  end
  return low, is_sure
end

--- Makes the tiles that may reach a rank the live ones.
---@param job Cutting
---@param low Value
---@return Value count
function bracket.choose_tiles(job, low)
  local reaches = rank.reaching(job.prefix.key and i64(rank.LOWEST) or low)
  return job.wide:choose_tiles(function(best, tile)
    return reaches(best, tile * tiles.SIZE)
  end)
end

--- Looks for a cut's edge among the tokens of a bracket, once they are listed.
---@param job Cutting
---@param goal Value
---@param above Value the count or weight that ranks above the bracket
---@return Value edge
---@return Value through all that is kept, or 0 if the bracket falls short of the goal
---@return Value is_reached
function bracket.cut(job, goal, above)
  local rest = goal - above
  local edge, through = job.list:cut(job.prefix, function(listed_total)
    return where(job.is_listed, job.prefix.goal(listed_total), rest)
  end)
  local is_reached = through > 0
  return edge, where(is_reached, above + through, 0), is_reached
end

return bracket
