-- Guesses where the edge of a cut lies, without reading the row: from the tiles' maxima, or from a sample. A guess
-- decides only how fast the cut is found, never where it falls.
local Search = require "tombola.internal.sampler.search"
local rank = require "tombola.internal.sampler.rank"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local bracket = {}

local DROPPED = -math.huge
local BUNDLES, BINS = 128, Search.BINS
local PART, TILE_COUNT = 2048, (1 << 25) - 1 -- a bin of the maxima holds their weight above their count
local RUN, COUNT_BITS, LOST_BITS = 16, 16, 9 -- a bin of the sample holds its weight above its count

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
---@param tops Tensor
---@param k Value
---@return Value
function bracket.by_bundles(tops, k)
  local bound = maximum(f32)
  if target.gpu then
    for bundle in sweep(BUNDLES, { team = 4 }) do
      local own, at_least = tops[bundle], sum(i32)
      for other in sweep(BUNDLES, { width = 4, unroll = 4 }) do
        at_least:add(i32(tops[other] >= own))
      end
      bound:add(where(at_least:get() >= i32(k), own, DROPPED))
    end
  else
    for bundle in sweep(BUNDLES, { unroll = 4 }) do
      local own, at_least = tops[bundle], i32(0)
      for other in range(BUNDLES) do
        at_least = at_least + i32(tops[other] >= own)
      end
      bound:add(where(at_least >= i32(k), own, DROPPED))
    end
  end
  return rank.last_of(bound:get())
end

--- The rank of the k-th best among the tiles' best tokens, or rank.LOWEST.
---@param wide Wide
---@param k Value
---@return Value
function bracket.by_ranked_maxima(wide, k)
  return (wide.search:find({
    count = tiles.count(wide.n), is_weighed = false,
    at = function(tile)
      return rank.of(wide:tile_best(tile), tile * tiles.SIZE + (tiles.SIZE - 1)), function()
        return u64(0)
      end
    end,
  }, function()
    return u64(k)
  end))
end

--- Sweeps over the tiles' maxima. The bound on a part lets each block of a cluster do that by itself.
---@param wide Wide
---@param visit fun(best: Value)
local function each_maximum(wide, visit)
  local count = tiles.count(wide.n)
  for first in range(0, count, PART) do
    for step in sweep(min(count - first, PART), { width = target.gpu and 1 or nil }) do
      local best = wide:tile_best(first + step)
      if best > DROPPED then
        visit(best)
      end
    end
  end
end

--- Takes tiles from the best down, by a histogram of their maxima, until it has `most` or their best tokens alone
--- weigh `goal`.
---@param wide Wide
---@param best Value
---@param most Value
---@param weigh? fun(logit: Value): Value
---@param goal? Value
---@return Value low a rank that those tiles reach
---@return Value taken how many they are
---@return Value weight of their best tokens
function bracket.by_maxima(wide, best, most, weigh, goal)
  local bins, least = wide.search.bins, minimum(f32)
  wide.search:clear_bins()
  each_maximum(wide, function(own)
    least:add(own)
  end)
  local width = max(min(best - least:get(), tuning.sampler().widest_sample) / (BINS - 1), 2.0 ^ -100)
  local density = 1 / width
  each_maximum(wide, function(own)
    local depth = (best - own) * density
    if depth < BINS then
      bins:add(max(i32(depth), 0), (weigh and weigh(own) & ~TILE_COUNT or u64(0)) | 1)
    end
  end)
  local running, needed, through = prefix_sum(u64), sum(i32), maximum(u64)
  for bin in sweep(BINS, { width = target.gpu and 1 or nil }) do
    local before = running:add(bins[bin])
    if (before & TILE_COUNT < u64(most)) & (goal == nil or before & ~TILE_COUNT < goal) then
      needed:add(1)
      through:add(before + bins[bin])
    end
  end
  local count, sums = needed:get(), through:get()
  return rank.last_of(max(best - f32(count) * width, -f32.highest)), i64(sums & TILE_COUNT), sums & ~TILE_COUNT
end

--- How many tiles hold the k best tokens and a margin, if tokens fall into tiles by chance: t (1 - exp(-k / t)).
---@param k Value
---@param count Value of tiles
---@return Value
function bracket.tiles_for(k, count)
  local x = (f32(k) * 1.06 + 4 * sqrt(f32(k))) / f32(count)
  return min(i64(f32(count) * x / (1 + x * (0.5 + x * (1 / 12)))) + 1, k)
end

--- Makes running sums of a histogram of the sample.
---@param wide Wide
---@param prefix Prefix
---@param stride Value
---@return Value top the key at which bin 0 starts
---@return Value width of a bin
---@return Value total
local function sample(wide, prefix, stride)
  local bins, running, top, span = wide.search.bins, prefix_sum(u64), f32(0), f32(0)
  wide.search:clear_bins()
  for round in range(2) do -- the first finds the range of the keys
    local least, greatest = minimum(f32), maximum(f32)
    for run in sweep(wide.n // stride, { team = 4 }) do
      for i in sweep(RUN, { width = target.gpu and 4 or nil }) do
        local index = run * stride + (stride >> 1 & -RUN) + i
        local logit = wide:read(index)
        local key = prefix.key and prefix.key(logit, index) or logit
        local weight = prefix.weigh and prefix.weigh(logit) >> LOST_BITS or u64(logit > DROPPED)
        least:add(where(weight > 0, key, math.huge))
        greatest:add(where(weight > 0, key, DROPPED))
        if round == 1 and weight > 0 then
          bins:add(max(min(i32((top - key) * (BINS / span)), BINS - 1), 0), weight << COUNT_BITS | 1)
        end
      end
    end
    if round == 0 then
      top = greatest:get()
      span = min(top - least:get(), prefix.key and math.huge or tuning.sampler().widest_sample)
    end
  end
  for bin in sweep(BINS) do
    bins[bin] = running:add(bins[bin]) + bins[bin]
  end
  return top, span / BINS, running:get()
end

--- A bracket from a sample of the row. A sample misses the few heavy tokens, but weighs the many light ones well. So a
--- cut by weight is placed by what it drops.
---@param wide Wide
---@param prefix Prefix
---@param total Value of the row's weights
---@return Value low
---@return Value high
---@return Value count about how many tokens reach `low`
function bracket.by_sample(wide, prefix, total)
  local share = ceil_div(wide.n, tuning.sampler().sample_size)
  local top, width, sampled = sample(wide, prefix, share * RUN)
  local bins = wide.search.bins
  local function count_in(sums)
    return f32(i32(sums & (1 << COUNT_BITS) - 1))
  end

  local before, through -- the sampled tokens that rank above the edge, at least and at most
  if prefix.weigh then
    local dropped = f32(total - min(prefix.goal(total), total)) * 2.0 ^ -LOST_BITS / f32(share)
    local kept, last_within, first_beyond = f32(sampled >> COUNT_BITS) - dropped, maximum(u64), minimum(u64)
    for bin in sweep(BINS) do
      local is_within = f32(i64(bins[bin] >> COUNT_BITS)) <= kept
      last_within:add(where(is_within, bins[bin], 0))
      first_beyond:add(where(is_within, sampled, bins[bin]))
    end
    before, through = count_in(last_within:get()), count_in(first_beyond:get())
  else
    before = f32(prefix.count) / f32(share)
    through = before
  end

  local size = f32(wide.n) / f32(share)
  local margin = tuning.sampler().sample_margin * sqrt(max(through * (1 - through / size), 0)) + 3
  local passed = sum(i32)
  for bin in sweep(BINS) do
    local count = count_in(bins[bin])
    passed:add(i32(count < before - margin) << 16 | i32(count < through + margin))
  end
  local both = passed:get()
  local first, last = both >> 16, both & 0xffff
  local is_open = last >= BINS - 1
  local function start_of(bin)
    return min(max(top - f32(bin) * width, -f32.highest), f32.highest)
  end
  return where(is_open, rank.LOWEST, rank.last_of(start_of(last + 1))),
    where(first > 0, rank.of(start_of(first), 0), rank.HIGHEST),
    i64(count_in(bins[min(last, BINS - 1)])) * share
end

return bracket
