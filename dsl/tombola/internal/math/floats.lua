-- What the functions of tombola.math need to know about f32 and f64.
local constants = require "tombola.internal.math.constants"

local floats = {}

--- Refuses anything but a staged f32 or f64.
---@param x Value
---@return Type T
---@return table constants
---@return Type signed the signed integer type of T's width
function floats.format_of(x)
  if not (is_staged(x) and constants[x.type.name]) then
    error("tombola.math takes an f32 or an f64; convert the argument first, as in f32(x)", 3)
  end
  return x.type, constants[x.type.name], x.type == f32 and i32 or i64
end

---@param T Type
---@return integer
function floats.exponent_bias(T)
  return (1 << (T.bits - T.precision - 1)) - 1
end

--- The positive quiet NaN, made from its bits so that storing it takes no test.
---@param T Type
---@return Value
function floats.not_a_number(T)
  return bitcast(T, T.unsigned((4 * floats.exponent_bias(T) + 3) << (T.precision - 2)))
end

--- 2^power, which must be a normal number.
---@param T Type
---@param power Value a signed integer of T's width
---@return Value
function floats.power_of_two(T, power)
  return bitcast(T, (power + floats.exponent_bias(T)) << (T.precision - 1))
end

--- x * 2^power in two steps, since 2^power itself may be out of range.
---@param x Value
---@param power Value a signed integer of x's width
---@return Value
function floats.scale(x, power)
  local half = power >> 1
  return x * floats.power_of_two(x.type, half) * floats.power_of_two(x.type, power - half)
end

---@param size Value not negative, and not NaN
---@param sign Value
---@return Value
function floats.copy_sign(size, sign)
  local T = size.type
  return bitcast(T, number_bits(size) | bitcast(T.unsigned, sign) & T.unsigned(1) << (T.bits - 1))
end

--- Horner's rule.
---@param coefficients (number|Value)[] highest first
---@param x Value
---@return Value
function floats.polynomial(coefficients, x)
  local result = x.type(coefficients[1])
  for i = 2, #coefficients do
    result = fma(result, x, coefficients[i])
  end
  return result
end

--- Rounds x * factor to an integer by adding a number so large that no fraction is left.
---@param x Value
---@param factor number
---@return Value nearest
---@return Value integer the same, in the signed type
function floats.nearest_multiple(x, factor)
  local T, _, Signed = floats.format_of(x)
  local shift = T(3 * 2.0 ^ (T.precision - 2))
  local shifted = fma(x, factor, shift)
  return shifted - shift, Signed(number_bits(shifted) - number_bits(shift))
end

return floats
