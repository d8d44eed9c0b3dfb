-- The stable draw: the kept token with the greatest logit plus Gumbel noise. Each tile's greatest noise is drawn first,
-- so a token's logit plus that *peak* bounds its score, and only the few whose bound reaches the winner need noise of
-- their own. docs/sampling.md defines the bits.
local elementary = require "tombola.math"
local gather = require "tombola.internal.sampler.gather"
local lists = require "tombola.lists"
local randomness = require "tombola.internal.sampler.randomness"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local stable = {}

local DROPPED = -math.huge
local DESCENT = 1.5 -- nats by which the bar falls when no score has reached it
local LEAST_NOISE = -3
local KEPT_PEAKS, STEPS_PER_NAT = 2048, 1024 -- a peak lies between 2 and 50

---@class Noise
---@field seed Value
---@field position Value

--- An exponential number from a uniform one, whose small values are as fine as f32 allows.
---@param steps Value an f32 count of 2^-32
---@return Value
local function exponential(steps)
  return -elementary.log1p(-min(steps * 2.0 ^ -32, 1 - 2.0 ^ -24))
end

--- The least of a tile's 128 exponential numbers, and which token has it.
---@param noise Noise
---@param tile Value
---@return Value least
---@return Value peak its noise
---@return Value place
local function tile_noise(noise, tile)
  local words = randomness.block(noise.seed, noise.position, randomness.TILE_NOISE, tile)
  local least = exponential(f32(words[2]) + (f32(words[1]) + 0.5) * 2.0 ^ -32) * (1 / tiles.SIZE)
  return least, -elementary.log_positive(least), words[3] & (tiles.SIZE - 1)
end

---@param noise Noise
---@param index Value
---@return Value
function stable.noise(noise, index)
  local least, peak, place = tile_noise(noise, index >> tiles.SHIFT)
  local word = lists.pick(randomness.block(noise.seed, noise.position, randomness.NOISE, index >> 2), u32(index) & 3)
  local own = -elementary.log_positive(least + exponential(f32(word) + 0.5))
  return where(u32(index) & (tiles.SIZE - 1) == place, peak, min(own, peak))
end

--- Adds noise to logits.
---@param scale Scale
---@return fun(logit: Value, noise: Value): Value
local function scorer(scale)
  local best, slope = scale.best, softmax.slope(scale.scale)
  return function(logit, noise)
    return max((logit - best) * slope + noise, -f32.highest)
  end
end

--- In a group: the rank of the best score in the list.
---@param kept Kept
---@param noise Noise
---@return Value
function stable.of_list(kept, noise)
  local score, winner = scorer(kept), maximum(i64)
  kept.list:each_entry(function(logit, index)
    if logit > DROPPED then
      winner:add(rank.of(score(logit, stable.noise(noise, index)), index))
    end
  end)
  return winner:get()
end

--- In a group: the rank of the best score among all the tokens from `part.first` on that `part.maxima` describes. The
--- tile with the best bound sets a bar, which few others reach.
---@param part { maxima: Tensor, n: Value, first: Value, read: LogitAt }
---@param scale Scale
---@param noise { seed: Value, position: Value, is_on: Value }
---@return Value
function stable.of_tiles(part, scale, noise)
  local score, most_promising = scorer(scale), maximum(i64)
  local function peak_of(tile)
    local first, peak = part.first + tile * tiles.SIZE, f32(DROPPED)
    for whole in range(first >> tiles.SHIFT, (first + (2 * tiles.SIZE - 1)) >> tiles.SHIFT) do
      peak = max(select(2, tile_noise(noise, whole)), peak)
    end
    return where(noise.is_on, peak, 0)
  end
  local function add_scores(winner, tile, peak, bar)
    for i in sweep(tiles.length(part.n, tile), { width = 1 }) do
      local logit, token = part.read(tile * tiles.SIZE + i), part.first + tile * tiles.SIZE + i
      if logit > DROPPED and score(logit, peak) >= bar then
        winner:add(rank.of(score(logit, noise.is_on and stable.noise(noise, token) or f32(0)), token))
      end
    end
  end
  local function each_tile(hints, visit)
    for tile in sweep(#part.maxima, hints) do
      if part.maxima[tile] > DROPPED then
        visit(tile, peak_of(tile))
      end
    end
  end

  each_tile({ width = target.gpu and 1 or nil }, function(tile, peak)
    most_promising:add(rank.of(score(part.maxima[tile], peak), tile))
  end)
  local promise, first_winner, winner = most_promising:get(), maximum(i64), maximum(i64)
  if promise >= rank.LOWEST then
    add_scores(first_winner, i64(rank.index(promise)), f32(f32.highest), f32(DROPPED))
    local bar = rank.key(first_winner:get())
    each_tile({ team = 8 }, function(tile, peak)
      if score(part.maxima[tile], peak) >= bar then
        add_scores(winner, tile, peak, bar)
      end
    end)
  end
  return winner:get()
end

--- In a group: tells a bound on each tile's peak. A GPU makes those of the first tiles while it waits for the first
--- pass.
---@param noise Noise
---@param count Value of tiles, or 0 for a row that has no use for them
---@return fun(tile: Value): Value
function stable.peaks(noise, count)
  local function peak_of(tile)
    return (select(2, tile_noise(noise, tile)))
  end
  local steps = scratch(u16, KEPT_PEAKS)
  for tile in sweep(min(count, KEPT_PEAKS), { width = target.gpu and 1 or nil }) do
    steps[tile] = u16(i32(peak_of(tile) * STEPS_PER_NAT) + 1)
  end
  return function(tile)
    return rarely(tile >= KEPT_PEAKS) and peak_of(tile) or f32(i32(steps[tile])) * (1 / STEPS_PER_NAT)
  end
end

--- In a group: guesses a score that the winner just beats. Its mean is near the logarithm of the total weight, which
--- the tiles' best tokens nearly make up on a peaked row, and a tenth of on a flat one.
---@param kept Kept
---@return Value
function stable.first_bar(kept)
  local total, weigh = sum(u32), softmax.coarse_weigher(kept.best, kept.scale, i32(7))
  kept.wide:each_maximum(function(best)
    total:add(weigh(best))
  end)
  local nats = (f32(number_bits(f32(total:get()))) * 2.0 ^ -23 - (7 + 127)) * 0.6931
  return nats + min(max(nats - 2, 0), where(kept.is_whole, f32(2.3), 0.7)) - tuning.sampler().stable_margin
end

--- In a group: lists the tokens whose bounds reach a bar, some 400, and lowers the bar until a score reaches it.
---@param kept Kept
---@param wide Wide its row, or the part of it that ranks above some token
---@param noise DrawRandomness
---@param bar Value
---@param may_lower Value
---@return Value winner the rank of its score, or rank.LOWEST if no token reaches the last bar
function stable.of_wide(kept, wide, noise, bar, may_lower)
  local score, list = scorer(kept), kept.list
  wide = wide:in_order() -- so that a full list tells where to go on
  local low, winner, start = rank.last_of(bar), i64(rank.LOWEST), i32(0)
  while boolean(true) do
    local least, first = rank.key(low), start
    local function bounds_in(tile)
      local peak = noise.peaks(tile)
      return { key = function(logit, index)
        return where(i32(index) >= first, score(logit, peak), DROPPED)
      end }
    end
    wide:choose_tiles(function(best, tile)
      return bounds_in(tile).key(best, tile * tiles.SIZE + (tiles.SIZE - 1)) >= least
    end)
    local size = gather({ wide = wide, list = list, prefix = {}, prefix_in = bounds_in, low = low,
      high = i64(rank.HIGHEST), is_open = true, room = list.capacity, surveys = false })
    winner = max(winner, stable.of_list(kept, noise))
    if rarely(size > list.capacity) then
      low, start = max(low, winner), list.indices[list.capacity - 1] + 1
    elseif (winner >= low) | (least < LEAST_NOISE) then
      break
    elseif may_lower then
      low, start = max(winner, rank.last_of(least - DESCENT)), i32(0)
    else
      winner = i64(rank.LOWEST)
      break
    end
  end
  wide:choose_all_tiles()
  return winner
end

return stable
