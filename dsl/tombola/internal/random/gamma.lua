-- Gamma numbers by Marsaglia and Tsang's rejection method (2000). A shape below 1 is drawn as shape + 1, and then
-- multiplied by exp(-E / shape) for an exponential E. That factor underflows for a tiny shape, so it is kept apart.
local elementary = require "tombola.math"

local gamma = {}

-- An attempt fails less than once in 20, so only a broken cipher gets this far.
local MOST_ATTEMPTS = 64

--- Fresh numbers for an attempt: a standard normal, a standard exponential, and perhaps a spare word.
---@alias GammaAttempt fun(is_first: boolean): Value, Value, Value?

--- One attempt.
---@param d Value the shape less 1/3
---@param c Value 1 / sqrt(9 d)
---@param x Value a standard normal
---@return Value proposal
---@return Value log_chance of accepting it: -infinity or NaN for a proposal that is not positive
local function propose(d, c, x)
  local t = c * x
  local growth = t * fma(t, t + 3, 3)
  -- The terms of the logarithm cancel for a small t, and then a series takes over.
  local direct = fma(d, fma(elementary.log1p(t), 3, -growth), x * x * 0.5)
  local series = (x * t) * (x * t) * elementary.polynomial({ 1 / 21, -1 / 18, 1 / 15, -1 / 12 }, t)
  local small = abs(t) < (x.type == f32 and 2.0 ^ -5 or 2.0 ^ -10)
  return where(small, fma(d, growth, d), d * ((1 + t) * (1 + t) * (1 + t))), where(small, series, direct)
end

--- A gamma number as `factor * exp(exponent)`. The factor is NaN if the shape is negative, infinite or NaN.
---@param shape Value f32 or f64
---@param attempt GammaAttempt
---@param exponential_of? fun(spare: Value): Value makes E. Without it, E is the amount by which the accepted attempt's
--- exponential passed its test, which is a fresh exponential since that distribution has no memory
---@return Value factor
---@return Value exponent 0 for a shape of 1 or more
function gamma.parts(shape, attempt, exponential_of)
  local is_valid = (shape >= 0) & (shape < math.huge)
  local d = where(is_valid, where(shape < 1, shape + 1, shape), 1) - 1 / 3
  local c = (1 / 3) / sqrt(d)
  local function try(is_first)
    local x, exponential, spare = attempt(is_first)
    local proposal, log_chance = propose(d, c, x)
    return proposal, -exponential < log_chance, spare or exponential + log_chance
  end

  local factor, accepted, spare = try(true)
  local attempts = i32(1)
  while (not accepted) & (attempts < MOST_ATTEMPTS) do
    factor, accepted, spare = try(false)
    attempts = attempts + 1
  end
  local exponent = shape.type(0)
  if shape < 1 then
    exponent = -(exponential_of and exponential_of(spare) or spare) / abs(shape)
  end
  return where(is_valid & accepted, factor, 0 / 0), exponent
end

--- The number itself, from its parts.
---@param factor Value
---@param exponent Value
---@return Value
function gamma.join(factor, exponent)
  if exponent < 0 then
    factor = factor * elementary.exp(exponent)
  end
  return factor
end

return gamma
