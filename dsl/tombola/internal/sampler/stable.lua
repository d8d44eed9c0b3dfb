-- The stable draw: the kept token with the greatest score, its logit plus Gumbel noise. A search guesses a *bar* that
-- the winner beats, and makes the noise of only the few tokens whose logit plus ceiling reaches that.
local each_rival = require "tombola.internal.sampler.rivals"
local noise = require "tombola.internal.sampler.noise"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local stable = {}

local DROPPED = -math.huge
local DESCENT = 0.8 -- nats by which the bar falls when no kept token has reached it

---@class Race A search for the best scores of a wide row
---@field kept Kept
---@field source Noise
---@field candidates Tensor receives ranks of logits, in the order of their scores
---@field wants_all Value|boolean otherwise it receives one rank, of which only the index counts

--- Adds noise to logits.
---@param scale Scale
---@return fun(logit: Value, added: Value): Value
local function scorer(scale)
  local best, slope = scale.best, softmax.slope(scale.scale)
  return function(logit, added)
    return max((logit - best) * slope + added, -f32.highest)
  end
end

--- In a group: the rank of the best score in the list.
---@param kept Kept
---@param source Noise
---@return Value
function stable.of_list(kept, source)
  local score, winner = scorer(kept), maximum(i64)
  kept.list:each_entry(function(logit, index)
    if logit > DROPPED then
      winner:add(rank.of(score(logit, noise.of_token(source, index)), index))
    end
  end)
  return winner:get()
end

--- In a group: the rank of the best score among all the tokens from `part.first` on that `part.maxima` describes. The
--- tile with the best bound sets a bar, which few others reach.
---@param part { maxima: Tensor, n: Value, first: Value, read: LogitAt }
---@param scale Scale
---@param source { seed: Value, position: Value, is_on: Value }
---@return Value
function stable.of_tiles(part, scale, source)
  local score, most_promising = scorer(scale), maximum(i64)
  local function peak_of(tile)
    local first, peak = part.first + tile * tiles.SIZE, f32(DROPPED)
    for whole in range(first >> tiles.SHIFT, (first + (2 * tiles.SIZE - 1)) >> tiles.SHIFT) do
      peak = max(noise.ceilings(noise.rings(source, whole))[1], peak)
    end
    return where(source.is_on, peak, 0)
  end
  local function add_scores(winner, tile, peak, bar)
    for i in sweep(tiles.length(part.n, tile), { width = 1 }) do
      local logit, token = part.read(tile * tiles.SIZE + i), part.first + tile * tiles.SIZE + i
      if logit > DROPPED and score(logit, peak) >= bar then
        winner:add(rank.of(score(logit, source.is_on and noise.of_token(source, token) or f32(0)), token))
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

--- Guesses a bar that about `count` tokens reach. The winner's mean is near the logarithm of the total weight, which
--- the tiles' best tokens nearly make up on a peaked row, and a tenth of on a flat one.
---@param kept Kept
---@param count Value an f32
---@return Value
function stable.first_bar(kept, count)
  local function logarithm(x, unit_bits)
    return (f32(number_bits(f32(x))) * 2.0 ^ -23 - f32(unit_bits + 127)) * 0.6931
  end
  local nats
  if kept.masses and kept.is_whole and kept.masses.are_whole then
    nats = logarithm(kept.masses.total, kept.unit_bits)
    nats = nats - min(nats, 6) * (1 / 12) -- on a flat row, more candidates cost little and too few cost much
  else
    local total, live, weigh = sum(u32), sum(u32), softmax.coarse_weigher(kept.best, kept.scale, i32(7))
    kept.wide:each_maximum(function(best)
      total:add(weigh(best))
      live:add(1)
    end)
    nats = logarithm(total:get(), 7)
    -- Where a filter has emptied many tiles, the others hold little more than their best.
    local share = f32(live:get()) * (1 / f32(tiles.count(kept.wide.n)))
    nats = nats + min(max(nats - 2, 0), where(kept.is_whole, f32(2.3), share * share))
  end
  return max(nats - logarithm(count, 0), noise.LEAST)
end

--- Visits the kept tokens whose score reaches the bar.
---@param race Race
---@param wide Wide
---@param bar Value
---@param visit fun(score: Value, logit: Value, index: Value)
local function each_reaching(race, wide, bar, visit)
  local score, best, slope = scorer(race.kept), race.kept.best, softmax.slope(race.kept.scale)
  local function reaches(logit, ceiling)
    return fma(logit - best, slope, ceiling) >= bar
  end
  each_rival(wide, race.kept.list, race.source, reaches, function(logit, index)
    local own = logit > DROPPED and score(logit, noise.of_token(race.source, index)) or f32(DROPPED)
    if own >= bar then
      visit(own, logit, index)
    end
  end)
end

--- In a group: finds the candidates that reach a bar, and lowers it until there is one.
---@param race Race
---@param wide Wide its row, or the part of it that ranks above some token
---@param bar Value
---@return Value count
---@return Value bar for a search among the tokens that are left
function stable.find(race, wide, bar)
  local candidates, found = race.candidates, scratch(i32, 1)
  local scores, places = scratch(i64, #candidates), scratch(i64, #candidates)
  local winner = i64(i64.lowest)
  while (winner < rank.LOWEST) & (bar > noise.LEAST - DESCENT) do
    local best = maximum(i64)
    found[0] = 0
    each_reaching(race, wide, bar, function(score, logit, index)
      best:add(rank.of(score, index))
      if race.wants_all then
        local position = i64(u32(found:rank(0, { ordered = false })))
        if position < #candidates then
          scores[position], places[position] = rank.of(score, index), rank.of(logit, index)
        end
      end
    end)
    winner, bar = best:get(), bar - DESCENT
  end

  local count = race.wants_all and i64(u32(found[0])) or i64(1)
  if race.wants_all and count <= #candidates then
    for j in sweep(min(count, #candidates), { width = target.gpu and 1 or nil }) do
      local ahead = i32(0)
      for other in range(count) do
        ahead = ahead + i32(scores[other] > scores[j])
      end
      candidates[ahead] = places[j]
    end
  else
    local index = i64(rank.index(winner))
    candidates[0] = race.wants_all and rank.of(wide:read(index), index) or winner
    count, bar = i64(1), rank.key(winner) - DESCENT
  end
  return count, max(bar, noise.LEAST)
end

return stable
