-- The normal distribution's quantiles, the lognormal, and the normal cut to an interval.
local constants = require "tombola.internal.math.constants"
local elementary = require "tombola.math"
local floats = require "tombola.internal.math.floats"
local stream = require "tombola.stream"
local words = require "tombola.internal.random.words"

local normal = {}

local MOST_ATTEMPTS = 64
local ROOT_TWO, ROOT_HALF = 1.4142135623730951, 0.7071067811865476

--- The z that a standard normal exceeds by chance `tail`. This is sqrt(2) erfinv(1 - 2 tail), but computed from the
--- tail itself, so that a tiny one keeps its precision.
---@param tail Value from 2^-45 (f32) or 2^-82 (f64) to about 1/2
---@return Value
function normal.of_tail(tail)
  local c, polynomial = constants[tail.type.name], elementary.polynomial
  local w = -elementary.log_positive(tail * fma(tail, -4, 4))
  local ratio = polynomial(c.erfinv_middle, w - 3)
  if rarely(w > 6.25) then
    local root = sqrt(w)
    ratio = polynomial(c.erfinv_tail, root - 3.25)
    if root > 4 then
      ratio = polynomial(c.quantile_far_tail, root - (tail.type == f32 and 5 or 5.75))
    end
  end
  return fma(tail, -2, 1) * ROOT_TWO * ratio
end

--- The quantile of (word + 1/2) / 2^bits.
---@param word Value
---@return Value
function normal.quantile(word)
  local near = words.centred(word, 1)
  local size = normal.of_tail(abs(near))
  return where(near > 0, -size, size)
end

--- exp(mean + std * z), held within the positive normal range. So this needs no care for NaN, overflow or subnormals,
--- and takes about half the instructions of `exp`.
---@param z Value
---@param mean Value
---@param std Value
---@return Value
function normal.exponentiated(z, mean, std)
  local T, c, Signed = floats.format_of(z)
  local bias = floats.exponent_bias(T)
  local x = fma(z, std, mean) * c.log2e[1]
  x = min(max(x, 1 - bias), (bias + 1) * (1 - 2.0 ^ -T.precision))
  local k, power = floats.nearest_multiple(x, 1)
  local near_one = fma(elementary.polynomial(c.exp2, x - k), x - k, 1)
  return bitcast(T, Signed(number_bits(near_one)) + (power << (T.precision - 1)))
end

--- Inversion, for an interval [from, to] that is wide and starts near the middle or below it.
---@param word Value
---@param from_tail Value the chance beyond |from|
---@param to_tail Value the chance above `to`
---@param from Value
---@return Value
local function by_inversion(word, from_tail, to_tail, from)
  local below = where(from < 0, from_tail, 1 - from_tail)
  local mass = where(from < 0, 1 - from_tail, from_tail) - to_tail
  local near = words.centred(word, 1)
  -- The chances below and above the result. The smaller one is the precise one.
  local lower = fma(where(near > 0, near, near + 1), mass, below)
  local upper = fma(where(near > 0, 1 - near, -near), mass, to_tail)
  local size = normal.of_tail(min(lower, upper))
  return where(lower < upper, -size, size)
end

--- Rejection, for an interval that is narrow or far out, where the chances of `by_inversion` would cancel or underflow.
--- Proposals come from the exponential that touches the density at `from + touch`, cut to the interval. At least nine
--- in ten are accepted.
---@param blocks fun(attempt: Value): Value[]
---@param from Value
---@param width Value
---@return Value excess over `from`
local function by_rejection(blocks, from, width)
  local T = from.type
  local touch = min(width * 0.5, 1 / max(from, 1))
  local rate = from + touch
  local is_flat, reach = rate * width < 2.0 ^ -T.precision, elementary.expm1(-rate * width)
  local excess, accepted, attempts = T(0), false, i32(0)
  while not accepted and attempts < MOST_ATTEMPTS do
    local block = T == f64 and stream.wide(blocks(attempts)) or blocks(attempts)
    local u = words.fraction(block[1], 1)
    excess = where(is_flat, u * width, -elementary.log1p(u * reach) / rate)
    local miss = excess - touch
    accepted, attempts = words.fraction(block[2], 1) < elementary.exp(miss * miss * -0.5), attempts + 1
  end
  return excess
end

--- A normal, given that it lies in [low, high].
---@param supply Supply
---@param is_valid Value whether the parameters are. If not, the result is NaN
---@param mean Value
---@param std Value
---@param low Value
---@param high Value
---@return Value
function normal.truncated(supply, is_valid, mean, std, low, high)
  local T = mean.type
  -- Halves, whose differences cannot overflow.
  local function in_stds(x, origin)
    return fma(x, 0.5, origin * -0.5) / std * 2
  end
  -- An interval that lies mostly below the mean is mirrored, so `from` is always the end that is nearer to it.
  local first, last = in_stds(low, mean), in_stds(high, mean)
  local mirrored = first < -last
  local from, to, step = where(mirrored, -last, first), where(mirrored, -first, last), where(mirrored, -std, std)
  local width = in_stds(high, low)
  local from_tail, to_tail = elementary.erfc(abs(from) * ROOT_HALF) * 0.5, elementary.erfc(to * ROOT_HALF) * 0.5

  local word, blocks, x = supply.word(T.unsigned), supply.reserve(MOST_ATTEMPTS), T(0)
  if is_valid & (from < 3) & (width > 1) then
    x = fma(by_inversion(word, from_tail, to_tail, from), step, mean)
  elseif is_valid then
    x = fma(by_rejection(blocks, min(from, T.highest), width), step, where(mirrored, high, low))
  end
  return where(is_valid, min(max(x, low, -T.highest), high, T.highest), 0 / 0)
end

return normal
