-- The Gumbel noise of the stable draw, whose bits docs/sampling.md defines, and bounds on it that need no logarithm.
--
-- Think of each token as a clock that rings at random, once in a unit of time on average. Its noise is -log(t), where t
-- is the time of its first ring. One cipher block tells a tile's first three rings and whose they are, so one number
-- bounds the noise of all its other tokens. A clock has no memory, so each of those then waits a time of its own.
local elementary = require "tombola.math"
local lists = require "tombola.lists"
local randomness = require "tombola.internal.sampler.randomness"
local tiles = require "tombola.tiles"

local noise = {}

local RINGS = 3

--- No noise is lower.
noise.LEAST = -3

---@class Noise
---@field seed Value
---@field position Value

---@class Rings A tile's first ones
---@field places Value[] whose they are
---@field waits Value[] a uniform f32 for the time before each, which is at least a 128th of it

---@param word Value
---@param fraction Value|number
---@return Value
local function uniform(word, fraction)
  return (f32(word) + fraction) * 2.0 ^ -32
end

--- -log(1 - u). What the subtraction rounds off is added back, so a small u keeps its precision.
---@param u Value uniform
---@return Value
local function exponential(u)
  u = min(u, 1 - 2.0 ^ -24)
  local rest = 1 - u
  return (u - (1 - rest)) - elementary.log_positive(rest)
end

---@param source Noise
---@param tile Value
---@return Rings
function noise.rings(source, tile)
  local words, places = randomness.block(source.seed, source.position, randomness.TILE_NOISE, tile), {}
  for ring = 1, RINGS do
    places[ring] = words[1] >> tiles.SHIFT * (ring - 1) & (tiles.SIZE - 1)
  end
  -- The first wait has 11 more bits, since the least likely tokens win only through it.
  local fine = (f32(words[1] >> tiles.SHIFT * RINGS) + 0.5) * 2.0 ^ -11
  return { places = places, waits = { uniform(words[2], fine), uniform(words[3], 0.5), uniform(words[4], 0.5) } }
end

---@param source Noise
---@param index Value
---@return Value
function noise.of_token(source, index)
  local rings = noise.rings(source, index >> tiles.SHIFT)
  local joined = { rings.waits[1] } -- whose exponential numbers are the sums of the waits'
  for ring = 2, RINGS do
    joined[ring] = fma(1 - joined[ring - 1], rings.waits[ring], joined[ring - 1])
  end
  local shared, has_rung = joined[RINGS], boolean(false)
  for ring = RINGS, 1, -1 do
    local rings_here = u32(index) & (tiles.SIZE - 1) == rings.places[ring]
    shared, has_rung = where(rings_here, joined[ring], shared), has_rung | rings_here
  end
  local word = lists.pick(randomness.block(source.seed, source.position, randomness.NOISE, index >> 2), u32(index) & 3)
  local own = where(has_rung, 0, exponential(uniform(word, 0.5)))
  return -elementary.log_positive(exponential(shared) * (1 / tiles.SIZE) + own)
end

--- For each ring, a little more than the noise of every token that has not rung before it. A float's bits are at most
--- 0.09 below its logarithm.
---@param rings Rings
---@return Value[]
function noise.ceilings(rings)
  local ceilings, waited = {}, nil
  for ring, wait in ipairs(rings.waits) do
    waited = ring == 1 and wait or waited + wait
    ceilings[ring] = fma(f32(i32(number_bits(waited))), -math.log(2) * 2.0 ^ -23,
      math.log(2) * (127 + tiles.SHIFT) + 2.0 ^ -10)
  end
  return ceilings
end

return noise
