--- Elementary functions of staged f32 and f64 values. They use IEEE operations alone, so they give the same bits on
--- every target. Infinities, NaNs, signed zeros and subnormals are treated as in C. docs/math.md has the errors.
local angles = require "tombola.internal.math.angles"
local floats = require "tombola.internal.math.floats"
local powers = require "tombola.internal.math.powers"
local rising = require "tombola.internal.math.rising"

local elementary = {}

local INFINITY = math.huge
local format_of, polynomial, not_a_number = floats.format_of, floats.polynomial, floats.not_a_number

--- The least positive normal number of a float type.
---@param T Type
---@return number
function elementary.least_normal(T)
  if not T.is_float then
    error(("least_normal takes a float type, not %s"):format(T), 2)
  end
  return 2.0 ^ (1 - floats.exponent_bias(T))
end

--- A polynomial by Horner's rule, with one fma a step.
---@param coefficients Value[] highest first
---@param x Value
---@return Value
function elementary.polynomial(coefficients, x)
  format_of(x)
  return polynomial(coefficients, x)
end

--- e^x.
---@param x Value
---@return Value
function elementary.exp(x)
  return where(x == x, powers.exp(x), x)
end

--- 2^x, exact where x is an integer.
---@param x Value
---@return Value
function elementary.exp2(x)
  local T, c = format_of(x)
  local bias = floats.exponent_bias(T)
  local bounded = min(max(x, -(bias + T.precision + 1)), bias + 2)
  local k, power = floats.nearest_multiple(bounded, 1)
  local r = bounded - k
  return where(x == x, floats.scale(fma(polynomial(c.exp2, r), r, 1), power), x)
end

--- e^x - 1, accurate for small x too.
---@param x Value
---@return Value
function elementary.expm1(x)
  local T, c = format_of(x)
  local r, power = powers.exp_reduce(min(max(x, -T.precision), 0.694 * (floats.exponent_bias(T) + 1)))
  local small = fma(polynomial(c.exp, r) * r, r, r)
  -- Half of 2^power is in range even where the result is just short of overflow.
  local half = floats.power_of_two(T, power - 1)
  return where(abs(x) > 2.0 ^ -T.precision, where(power == 0, small, fma(half, small, half - 0.5) * 2), x)
end

--- The natural logarithm.
---@param x Value
---@return Value
function elementary.log(x)
  format_of(x)
  return powers.with_log_limits(x, powers.log_of_reduced(powers.log_reduce_any(x)))
end

--- `log` for an x that you promise is positive, finite and normal: the same bits, for less work. A checked run tests
--- the promise.
---@param x Value
---@return Value
function elementary.log_positive(x)
  local T = format_of(x)
  assert((x >= elementary.least_normal(T)) & (x < INFINITY), "log_positive got {}; use log", x)
  return powers.log_of_reduced(powers.log_reduce(x))
end

--- The logarithm to base 2, exact where x is a power of 2.
---@param x Value
---@return Value
function elementary.log2(x)
  local _, c = format_of(x)
  local f, e = powers.log_reduce_any(x)
  local curve = polynomial(c.log, f) * f * f
  return powers.with_log_limits(x, fma(f, c.log2e[1], fma(curve, c.log2e[1], f * c.log2e[2])) + e)
end

--- log(1 + x), accurate for small x too.
---@param x Value
---@return Value
function elementary.log1p(x)
  format_of(x)
  local rounded = x + 1
  local f, e = powers.log_reduce(max(rounded, 0))
  local near_zero = e == 0
  local lost = where(near_zero, 0, (x - (rounded - 1)) / rounded)
  return where(x == 0, x, powers.with_log_limits(rounded, powers.log_of_reduced(where(near_zero, x, f), e, lost)))
end

--- x^y. One of them may be a plain number. A negative x needs a whole y, and otherwise gives NaN.
---@param x Value
---@param y Value
---@return Value
function elementary.pow(x, y)
  local T = format_of(is_staged(x) and x or y)
  if is_staged(y) and y.type ~= T then
    error(("pow got %s and %s; convert one of them"):format(T, y.type), 2)
  end
  x, y = T(x), T(y)
  local size, whole = abs(x), floor(y) == y
  local head, tail = powers.times_log(size, y)
  local at_limit = where((size > 1) == (y > 0), INFINITY, T(0))
  -- The tail of a product that is far beyond exp's range can be large, or NaN.
  local result = where((size > 0) & (size < INFINITY), powers.exp(head, where(abs(head) < 1000, tail, 0)), at_limit)
  result = where(size == 1, 1, result)
  result = where(whole & (floor(y * 0.5) * 2 ~= y), floats.copy_sign(result, x), result)
  local undefined = (x ~= x) | (y ~= y) | (x < 0) & (x > -INFINITY) & not whole
  return where((x == 1) | (y == 0), 1, where(undefined, not_a_number(T), result))
end

--- The hyperbolic tangent.
---@param x Value
---@return Value
function elementary.tanh(x)
  local T = format_of(x)
  local growth = elementary.expm1(min(abs(x) * 2, T.precision))
  local size = where(growth < 2, growth / (growth + 2), 1 - 2 / (growth + 2))
  return where(x == x, floats.copy_sign(size, x), x)
end

--- The sine and the cosine.
---@param x Value in radians, of any size
---@return Value sine
---@return Value cosine
function elementary.sincos(x)
  return angles.sincos(x, true)
end

--- `sincos` for an x that you promise is at most 2^15 in size: the same bits, from less code. A checked run tests the
--- promise.
---@param x Value
---@return Value sine
---@return Value cosine
function elementary.sincos_small(x)
  format_of(x)
  assert(abs(x) <= 2.0 ^ 15, "sincos_small got {}; use sincos", x)
  return angles.sincos(x, false)
end

--- sin(pi t) and cos(pi t) for |t| <= 1/2, with no reduction. The cosine's error is absolute, about one ulp of 1.
---@param t Value
---@return Value sine
---@return Value cosine
function elementary.half_circle(t)
  local _, c = format_of(t)
  assert(abs(t) <= 0.5, "half_circle got {}; use sincos", t)
  local z = t * t
  return polynomial(c.sin_pi, z) * t, polynomial(c.cos_pi, z)
end

---@param x Value at most 1 in size
---@return Value
local function erf_of_small(x)
  local _, c = format_of(x)
  return fma(polynomial(c.erf, x * x), x, x)
end

--- In the form of Shepherd and Laframboise, "Chebyshev approximation of (1 + 2x) exp(x^2) erfc x" (1981).
---@param x Value at least 1/2
---@return Value
local function erfc_of_large(x)
  local T, c = format_of(x)
  local centre, size = T == f32 and 2 or 4, min(x, T == f32 and 10.25 or 27.3)
  local square = size * size
  local scaled = polynomial(c.erfc, (size - centre) / (size + centre))
  return powers.exp(-square, fma(-size, size, square)) * (scaled / fma(size, 2, 1))
end

--- The error function.
---@param x Value
---@return Value
function elementary.erf(x)
  format_of(x)
  local result = erf_of_small(x)
  if abs(x) > 1 then
    result = floats.copy_sign(1 - erfc_of_large(abs(x)), x)
  end
  return result
end

--- 1 - erf(x), accurate for large x too. The chance that a standard normal exceeds z is erfc(z / sqrt(2)) / 2.
---@param x Value
---@return Value
function elementary.erfc(x)
  format_of(x)
  local tail = erfc_of_large(abs(x))
  return where(abs(x) >= 0.5, where(x > 0, tail, 2 - tail), 1 - erf_of_small(x))
end

--- The inverse error function, in the form of M. Giles, "Approximating the erfinv function" (2010).
---@param x Value
---@return Value
function elementary.erfinv(x)
  local T, c = format_of(x)
  local inside = abs(x) < 1
  local w = -elementary.log_positive(where(inside, fma(-x, x, 1), 1))
  local ratio = polynomial(c.erfinv_middle, w - 3)
  if w > 6.25 then
    local root = sqrt(w)
    ratio = polynomial(c.erfinv_tail, root - 3.25)
    if c.erfinv_far_tail and root > 4 then
      ratio = polynomial(c.erfinv_far_tail, root - 5)
    end
  end
  return x * where(inside, ratio, where(abs(x) == 1, INFINITY, not_a_number(T)))
end

---@param x Value not negative
---@return Value
local function lgamma_of_positive(x)
  local T, c = format_of(x)
  local result
  if x < 1.5 then
    local small = x < 0.75
    local t = where(small, x, x - 1)
    result = fma(polynomial(c.lgamma_1, t), t, where(small, -elementary.log(x), 0))
  elseif x < 7.5 then
    local t, product = x - max(round(x), 2), T(1)
    for step = 1, 5 do
      product = where(x - step >= t + 2, product * (x - step), product)
    end
    result = fma(polynomial(c.lgamma_2, t), t, elementary.log_positive(product))
  else
    local inverse = 1 / x
    local half_log_two_pi_less_half = 0.4189385332046727418
    local rest = fma(polynomial(c.stirling, inverse * inverse), inverse, half_log_two_pi_less_half)
    result = fma(x - 0.5, elementary.log(x) - 1, rest)
  end
  return result
end

--- log |Gamma(x)|.
---@param x Value
---@return Value
function elementary.lgamma(x)
  local T = format_of(x)
  local result = lgamma_of_positive(abs(x))
  -- Closer to zero than this, the function is even to within rounding.
  if x < -2.0 ^ -T.precision and x > -INFINITY then
    local sine = elementary.half_circle(x - round(x))
    result = where(sine == 0, INFINITY, -elementary.log(abs(sine * x) * (1 / math.pi)) - result)
  end
  return result
end

strict(elementary, "math")
for name, least in pairs({ exp = -INFINITY, exp2 = -INFINITY, expm1 = -INFINITY, tanh = -INFINITY, erf = -INFINITY,
  log = 0, log2 = 0, log1p = -1 }) do
  elementary[name] = rising(elementary[name], least)
end

return setmetatable(elementary, {
  __index = function(_, name)
    error(("tombola.math has no '%s'; it has exp, exp2, expm1, log, log2, log1p, pow, tanh, sincos, erf, erfc, erfinv "
      .. "and lgamma"):format(name))
  end,
})
