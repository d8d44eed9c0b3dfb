-- sum(f32), exact for up to 2^31 terms. Every finite f32 is a multiple of 2^-149 below 2^277, so the terms
-- are added as one long integer, in 32-bit digits with room for carries, and rounded once at the end.

local arguments = require("language.arguments")
local objects = require("language.objects")
local types = require("language.types")
local values = require("language.values")

local f32, f64, i64, u32, u64 = types.f32, types.f64, types.i64, types.u32, types.u64
local equal, unequal, less, where = values.equal, values.unequal, values.less, values.builtins.where

local DIGITS = 9
local POSITIVE_INFINITY, NEGATIVE_INFINITY, NAN = 1, 2, 3 -- the two infinities together make a NaN

local Sum = {}

function Sum:add(x)
  local bits = values.builtins.bitcast(u32, values.typed(f32, x))
  local field, fraction, negative = bits >> 23 & 255, bits & 0x7fffff, unequal(bits >> 31, 0)
  local special = where(unequal(fraction, 0), u32(NAN), where(negative, u32(NEGATIVE_INFINITY), POSITIVE_INFINITY))
  self.specials:add(where(equal(field, 255), special, 0))

  local exponent = values.builtins.max(field, 1) - 1
  local magnitude = i64(where(equal(field, 0), fraction, fraction | 0x800000)) << (exponent & 31)
  local term = where(negative, -magnitude, magnitude)
  for j = 0, DIGITS - 1 do
    local low = where(equal(exponent >> 5, j), term & 0xffffffff, 0)
    self[j]:add(low | where(equal((exponent >> 5) + 1, j), term >> 32, 0))
  end
end

---@param digits any[]
---@param sign any
---@return any[] # sign * digits, with carries moved up into one more digit
local function normalised(digits, sign)
  local result, carry = {}, 0
  for j = 0, DIGITS - 1 do
    local total = digits[j] * sign + carry
    result[j], carry = total & 0xffffffff, total >> 32
  end
  result[DIGITS] = carry
  return result
end

function Sum:get()
  local digits = {}
  for j = 0, DIGITS - 1 do
    digits[j] = self[j]:get()
  end
  local sign = where(less(normalised(digits, 1)[DIGITS], 0), -1, 1)
  digits = normalised(digits, sign)

  -- The two leading digits, with a sticky bit for the rest, round as the whole number would.
  local leading, scale, lower = u64(digits[0]), f64(2.0 ^ -149), i64(0)
  for j = 1, DIGITS do
    local used = unequal(digits[j], 0)
    leading = where(used, u64(digits[j] << 32 | digits[j - 1]) | u64(unequal(lower, 0)), leading)
    scale, lower = where(used, 2.0 ^ (32 * (j - 1) - 149), scale), lower | digits[j - 1]
  end
  local total, specials = f32(f64(f32(leading)) * scale * f64(sign)), self.specials:get()
  total = where(equal(specials, POSITIVE_INFINITY), math.huge, where(equal(specials, NEGATIVE_INFINITY), -math.huge,
    total))
  return where(equal(specials, NAN), 0 / 0, total)
end

local class = objects.seal({ __index = arguments.methods(Sum, "Accumulator", "accumulator") }, "a sum",
  "read it with ':get()'", "Accumulator")

---@param accumulators table
---@return table
return function(accumulators)
  local sum = { specials = accumulators.union(u32) }
  for j = 0, DIGITS - 1 do
    sum[j] = accumulators.sum(i64)
  end
  return setmetatable(sum, class)
end
