-- Gamma numbers by Marsaglia and Tsang's rejection method (2000): a normal x proposes d (1 + c x)^3. A shape below 1 is
-- drawn as shape + 1, and then multiplied by u^(1 / shape) for a uniform u. That underflows for a tiny shape, so a
-- gamma is given as `factor * exp(exponent)`. The factor is NaN if the shape is negative, infinite or NaN.
local elementary = require "tombola.math"

local gamma = {}

-- An attempt fails less than once in 20, so only a broken cipher gets this far.
local MOST_ATTEMPTS = 64
gamma.MOST_ATTEMPTS = MOST_ATTEMPTS

---@param shape Value
---@return Value is_valid
---@return Value d
---@return Value c
local function constants_of(shape)
  local is_valid = (shape >= 0) & (shape < math.huge)
  local d = where(is_valid, where(shape < 1, shape + 1, shape), 1) - 1 / 3
  return is_valid, d, (1 / 3) / sqrt(d)
end

---@param t Value
---@return Value
local function is_small(t)
  return abs(t) < (t.type == f32 and 2.0 ^ -5 or 2.0 ^ -10)
end

--- d (1 + t)^3, keeping the last bits of a small t.
---@param d Value
---@param t Value c x
---@return Value
local function proposal(d, t)
  return where(is_small(t), fma(d, t * fma(t, t + 3, 3), d), d * ((1 + t) * (1 + t) * (1 + t)))
end

--- The logarithm of the chance to accept a proposal: -infinity or NaN for one that is not positive.
---@param d Value
---@param x Value
---@param t Value
---@return Value
local function log_chance(d, x, t)
  -- The terms cancel for a small t, and then a series takes over.
  local direct = fma(d, fma(elementary.log1p(t), 3, -(t * fma(t, t + 3, 3))), x * x * 0.5)
  local series = (x * t) * (x * t) * elementary.polynomial({ 1 / 21, -1 / 18, 1 / 15, -1 / 12 }, t)
  return where(is_small(t), series, direct)
end

--- The method as it is printed, with four words for each attempt.
---@param shape Value f32 or f64
---@param attempt fun(): Value, Value, Value a standard normal, a standard exponential and a spare word
---@param exponential_of fun(spare: Value): Value
---@return Value factor
---@return Value exponent
function gamma.plain(shape, attempt, exponential_of)
  local is_valid, d, c = constants_of(shape)
  local factor, spare, attempts = shape.type(0), shape.type.unsigned(0), i32(0) -- luacheck: ignore 311
  local accepted = false -- luacheck: ignore 311 (the loop needs their types)
  repeat
    local x, exponential, word = attempt()
    factor, accepted, spare = proposal(d, c * x), -exponential < log_chance(d, x, c * x), word
    attempts = attempts + 1
  until accepted | (attempts == MOST_ATTEMPTS)
  local exponent = shape < 1 and -exponential_of(spare) / abs(shape) or 0
  return where(is_valid & accepted, factor, 0 / 0), exponent
end

--- The same from one normal and one uniform, nearly always, and with no logarithm. The chance to accept is at least
--- 1 - (x t)^2 (1 + t / 5) / (12 (1 + t)), for t = c x. A uniform below that bound accepts, and its ratio to the bound
--- is a fresh uniform. Both sides are multiplied by 1 + t. No normal reaches t = -5, so every t <= -1 fails.
---@param shape Value f32 or f64
---@param x Value a standard normal
---@param u Value a uniform above 0
---@param more fun(attempt: Value): Value, Value, Value another normal and two more uniforms
---@return Value factor
---@return Value exponent
function gamma.squeezed(shape, x, u, more)
  local is_valid, d, c = constants_of(shape)
  local function squeeze(normal, uniform)
    local t = c * normal
    return uniform * (1 + t), fma((normal * t) * (normal * t), fma(t, -1 / 60, -1 / 12), 1 + t)
  end

  local part, bound = squeeze(x, u)
  local accepted, attempts = part < bound, i32(0)
  while (not accepted) & (attempts < MOST_ATTEMPTS) do
    local next_x, next_u, spare = more(attempts)
    local passes = elementary.log_positive(u) < log_chance(d, x, c * x)
    local next_part, next_bound = squeeze(next_x, next_u)
    x, u, part, bound = where(passes, x, next_x), next_u, spare, shape.type(1)
    accepted, attempts = passes | (next_part < next_bound), attempts + 1
  end
  local exponent = shape < 1 and elementary.log_positive(where(accepted, part / bound, 0.5)) * (1 / abs(shape)) or 0
  return where(is_valid & accepted, proposal(d, c * x), 0 / 0), exponent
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
