-- The range reductions behind exponentials and logarithms.
local floats = require "tombola.internal.math.floats"

local powers = {}

local format_of, polynomial = floats.format_of, floats.polynomial

--- Writes x as r + power * log 2, with |r| at most about (log 2) / 2.
---@param x Value
---@return Value r
---@return Value power an integer
function powers.exp_reduce(x)
  local _, c = format_of(x)
  local k, power = floats.nearest_multiple(x, 1 / 0.6931471805599453)
  return fma(k, -c.ln2[2], fma(k, -c.ln2[1], x)), power
end

--- exp(x + tail), for any x but NaN.
---@param x Value
---@param tail? Value the part of the argument that lies below x's last bit
---@return Value
function powers.exp(x, tail)
  local T, c = format_of(x)
  local bias = floats.exponent_bias(T)
  local r, power = powers.exp_reduce(min(max(x, -0.7 * (bias + T.precision)), 0.7 * (bias + 2)))
  if tail ~= nil then
    r = r + tail
  end
  return floats.scale(fma(fma(polynomial(c.exp, r), r, 1), r, 1), power)
end

--- Writes a positive normal x as (1 + f) * 2^e, with 1 + f between sqrt(1/2) and sqrt(2).
---@param x Value
---@return Value f
---@return Value e
function powers.log_reduce(x)
  local T, _, Signed = format_of(x)
  local bits = Signed(number_bits(x))
  local e = (bits - (T == f32 and 0x3F3504F3 or 0x3FE6A09E667F3BCD)) >> (T.precision - 1)
  return bitcast(T, bits - (e << (T.precision - 1))) - 1, T(i32(e))
end

--- The same for a subnormal x too. What is not positive and finite gives numbers that mean nothing.
---@param x Value
---@return Value f
---@return Value e
function powers.log_reduce_any(x)
  local T = x.type
  local normal = x >= 2.0 ^ (1 - floats.exponent_bias(T))
  local f, e = powers.log_reduce(where(normal, x, max(x, 0) * 2.0 ^ T.precision))
  return f, where(normal, e, e - T.precision)
end

--- log((1 + f) * 2^e).
---@param f Value
---@param e Value
---@param correction? Value a small term to add
---@return Value
function powers.log_of_reduced(f, e, correction)
  local _, c = format_of(f)
  local slope = polynomial(c.log, f) * f
  return fma(e, c.ln2[1], correction ~= nil and fma(slope, f, correction) + f or fma(slope, f, f))
end

--- What any logarithm gives at 0, below it and at infinity.
---@param x Value
---@param result Value the logarithm, if x is positive and finite
---@return Value
function powers.with_log_limits(x, result)
  return where(x > 0, where(x < math.huge, result, x), where(x == 0, -math.huge, floats.not_a_number(x.type)))
end

--- Double-word arithmetic: a number is the exact sum of a float and a much smaller one.
---@alias DoubleWord (Value|number)[]

---@param x DoubleWord
---@param y DoubleWord
---@return DoubleWord
local function product(x, y)
  local head = x[1] * y[1]
  return { head, fma(x[2], y[1], fma(x[1], y[2], fma(x[1], y[1], -head))) }
end

---@param large DoubleWord 0, or at least as large as `small`
---@param small DoubleWord
---@return DoubleWord
local function total(large, small)
  local head = large[1] + small[1]
  return { head, small[1] - (head - large[1]) + (large[2] + small[2]) }
end

--- y log x as a double word. `pow` needs the extra bits, since exp turns an absolute error into a relative one.
--- log(1 + f) is 2 atanh s = 2s + s^3 (2/3 + ...), for s = f / (2 + f).
---@param x Value positive and finite
---@param y Value
---@return Value head
---@return Value tail
function powers.times_log(x, y)
  local T, c = format_of(x)
  local f, e = powers.log_reduce_any(x)
  local below = total({ 2, 0 }, { f, 0 })
  local inverse = 1 / below[1]
  local quotient = f * inverse
  local s = { quotient, fma(-quotient, below[2], fma(-quotient, below[1], f)) * inverse }
  local square = product(s, s)
  local series = total({ T(c.two_thirds[1]), c.two_thirds[2] }, { polynomial(c.atanh, square[1]) * square[1], 0 })
  local near_one = total({ s[1] * 2, s[2] * 2 }, product(product(square, s), series))
  local result = product({ y, 0 }, total(product({ e, 0 }, c.ln2), near_one))
  return result[1], result[2]
end

return powers
