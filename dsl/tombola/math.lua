-- Elementary functions of staged f32 and f64 values. They use IEEE operations alone, so they give the same bits on
-- every target. Infinities, NaNs, signed zeros and subnormals are treated as in C. docs/random.md has the errors.
local constants = require "tombola.math.constants"

local elementary = {}

local INFINITY = math.huge

---@param x Value
---@return Type T
---@return table constants
---@return Type signed the signed integer type of T's width
local function format_of(x)
  if not (is_staged(x) and constants[x.type.name]) then
    error("tombola.math takes an f32 or an f64; convert the argument first, as in f32(x)", 3)
  end
  return x.type, constants[x.type.name], x.type == f32 and i32 or i64
end

---@param T Type
---@return integer
local function exponent_bias(T)
  return (1 << (T.bits - T.precision - 1)) - 1
end

---@param T Type
---@return Value
local function not_a_number(T)
  return bitcast(T, T.unsigned((4 * exponent_bias(T) + 3) << (T.precision - 2)))
end

--- The least positive normal number of f32 or f64.
---@param T Type
---@return number
function elementary.least_normal(T)
  return 2.0 ^ (1 - exponent_bias(T))
end

--- A polynomial by Horner's rule, with one fma a step.
---@param coefficients (number|Value)[] highest first
---@param x Value
---@return Value
function elementary.polynomial(coefficients, x)
  local result = x.type(coefficients[1])
  for i = 2, #coefficients do
    result = fma(result, x, coefficients[i])
  end
  return result
end
local polynomial = elementary.polynomial

--- Rounds x * factor to an integer by adding a number so large that no fraction is left.
---@param x Value
---@param factor number
---@return Value nearest
---@return Value integer the same, in the signed type
local function nearest_multiple(x, factor)
  local T, _, Signed = format_of(x)
  local shift = T(3 * 2.0 ^ (T.precision - 2))
  local shifted = fma(x, factor, shift)
  return shifted - shift, Signed(number_bits(shifted) - number_bits(shift))
end

---@param x Value
---@return Value
function elementary.exp(x)
  local T, c = format_of(x)
  local bias = exponent_bias(T)
  local bounded = min(max(x, -0.7 * (bias + T.precision)), 0.7 * (bias + 2))
  local k, power = nearest_multiple(bounded, 1 / 0.6931471805599453)
  local r = fma(k, -c.ln2[2], fma(k, -c.ln2[1], bounded))
  local near_one = fma(fma(polynomial(c.exp, r), r, 1), r, 1)
  -- Two factors, since 2^power itself may be out of range.
  local half = power >> 1
  local first = bitcast(T, (half + bias) << (T.precision - 1))
  local second = bitcast(T, (power - half + bias) << (T.precision - 1))
  return where(x == x, near_one * first * second, x)
end

--- Writes a positive normal x as (1 + f) * 2^e, with 1 + f between sqrt(1/2) and sqrt(2).
---@param x Value
---@return Value f
---@return Value e
local function log_reduce(x)
  local T, _, Signed = format_of(x)
  local bits = Signed(number_bits(x))
  local e = (bits - (T == f32 and 0x3F3504F3 or 0x3FE6A09E667F3BCD)) >> (T.precision - 1)
  return bitcast(T, bits - (e << (T.precision - 1))) - 1, T(i32(e))
end

---@param f Value
---@param e Value
---@param correction? Value a small term to add
---@return Value
local function log_of_reduced(f, e, correction)
  local _, c = format_of(f)
  local slope = polynomial(c.log, f) * f
  return fma(e, c.ln2[1], correction ~= nil and fma(slope, f, correction) + f or fma(slope, f, f))
end

--- `log` for an x that you promise is positive, finite and normal: the same bits, for less work.
---@param x Value
---@return Value
function elementary.log_positive(x)
  return log_of_reduced(log_reduce(x))
end

---@param x Value
---@param result Value log x, if x is positive and finite
---@return Value
local function with_log_limits(x, result)
  return where(x > 0, where(x < INFINITY, result, x), where(x == 0, -INFINITY, not_a_number(x.type)))
end

---@param x Value
---@return Value
function elementary.log(x)
  local T = format_of(x)
  local normal = x >= elementary.least_normal(T)
  local f, e = log_reduce(where(normal, x, max(x, 0) * 2.0 ^ T.precision))
  return with_log_limits(x, log_of_reduced(f, where(normal, e, e - T.precision)))
end

--- log(1 + x), accurate for small x too.
---@param x Value
---@return Value
function elementary.log1p(x)
  format_of(x)
  local rounded = x + 1
  local f, e = log_reduce(max(rounded, 0))
  local near_zero = e == 0
  local lost = where(near_zero, 0, (x - (rounded - 1)) / rounded)
  return where(x == 0, x, with_log_limits(rounded, log_of_reduced(where(near_zero, x, f), e, lost)))
end

--- Payne and Hanek's reduction: multiplies a large, finite, positive x by just those bits of 1 / (2 pi) that decide
--- the fraction of a turn.
---@param x Value
---@return Value r within pi / 4 of zero
---@return Value quadrant
local function reduce_large_angle(x)
  local T, c, Signed = format_of(x)
  local Word, width, fraction_bits = T.unsigned, T.bits, T.precision - 1
  local bits = number_bits(x)
  local significand = bits & ((1 << fraction_bits) - 1) | (1 << fraction_bits)
  local skipped = (bits >> fraction_bits) - (exponent_bias(T) + fraction_bits - width)
  local first_word, shift = skipped // width, skipped % width

  local words = {}
  for j = 1, 4 do
    words[j] = Word(c.turns_per_radian[j])
    for first = 1, #c.turns_per_radian - 4 do
      words[j] = where(first_word == first, c.turns_per_radian[first + j], words[j])
    end
  end
  for j = 1, 3 do
    words[j] = words[j] << shift | words[j + 1] >> 1 >> (width - 1 - shift)
  end
  local carried, middle = mul_wide(significand, words[2])
  local low = middle + (mul_wide(significand, words[3]))
  -- `low` is read as signed below, so its top bit carries too.
  local high = significand * words[1] + carried + Word(low < middle) + (low >> (width - 1))

  local quadrant = (high + (1 << (width - 3))) >> (width - 2)
  local rest = Signed(high - (quadrant << (width - 2)))
  local head = T(rest)
  local tail = fma(T(Signed(low)), 2.0 ^ -width, T(rest - truncate(Signed, head)))
  local r = fma(head, c.half_pi[1], fma(head, c.half_pi[2], tail * c.half_pi[1]))
  return r * 2.0 ^ (2 - width), Signed(quadrant)
end

--- `sincos` for |x| up to 2^15 (f32) or 2^30 (f64), or with `any_size` for every x.
---@param x Value
---@param any_size boolean
---@return Value, Value
local function sine_and_cosine(x, any_size)
  local T, c = format_of(x)
  local size, limit = abs(x), T == f32 and 2.0 ^ 15 or 2.0 ^ 30
  local k, quadrant = nearest_multiple(min(size, limit), 2 / math.pi)
  local r = fma(k, -c.half_pi[3], fma(k, -c.half_pi[2], fma(k, -c.half_pi[1], size)))
  if any_size and size > limit then
    r, quadrant = reduce_large_angle(size)
    r = where(size < INFINITY, r, not_a_number(T))
  end
  local z = r * r
  local sine, cosine = fma(polynomial(c.sin, z) * z, r, r), fma(polynomial(c.cos, z), z, 1)
  local odd = quadrant & 1 == 1
  sine, cosine = where(odd, cosine, sine), where(odd, sine, cosine)
  sine = where((quadrant & 2 == 2) ~= (x < 0), -sine, sine)
  return where(x == 0, x, sine), where((quadrant + 1) & 2 == 2, -cosine, cosine)
end

---@param x Value in radians, of any size
---@return Value sine
---@return Value cosine
function elementary.sincos(x)
  format_of(x)
  return sine_and_cosine(x, true)
end

--- `sincos` for an x that you promise is at most 2^15 in size: the same bits, from less code.
---@param x Value
---@return Value sine
---@return Value cosine
function elementary.sincos_small(x)
  format_of(x)
  return sine_and_cosine(x, false)
end

--- sin(pi t) and cos(pi t) for |t| <= 1/2, with no reduction. The cosine's error is absolute, about one ulp of 1.
---@param t Value
---@return Value sine
---@return Value cosine
function elementary.half_circle(t)
  local _, c = format_of(t)
  local z = t * t
  return polynomial(c.sin_pi, z) * t, polynomial(c.cos_pi, z)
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

return setmetatable(elementary, {
  __index = function(_, name)
    error(("tombola.math has no '%s'; it has exp, log, log1p, sincos, erfinv and lgamma"):format(name))
  end,
})
