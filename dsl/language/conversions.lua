-- `T(x)`. The IR converts between integers, f32 and f64, and between f32 and the 16-bit floats. Every other pair is
-- built from those here, in such a way that it still rounds only once. To the IR an 8-bit float is a u8.

local arguments = require("language.arguments")
local fail = require("language.errors").fail
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, builtins, reinterpret = trace.emit, values.builtins, values.reinterpret
local boolean, f8e4m3, f32, f64, u32 = types.boolean, types.f8e4m3, types.f32, types.f64, types.u32

-- As a plain Lua integer this would be -1, and silently convert, divide and compare as such.
types.u64.highest = values.typed(types.u64, -1) --[[@as any]]

---@param T Type
---@param x Node
---@return any
local function convert(T, x)
  return x.type == T and x or emit({ op = "CONVERT", type = T, a = x })
end

-- Rounds to odd, which lets a second rounding to fewer bits give the result of a single one.
---@param x any an f64
---@return Node
local function to_odd_f32(x)
  local nearest = convert(f32, x)
  local back = convert(f64, nearest)
  local inexact = values.less(back, x) | values.less(x, back)
  local overshot = values.less(builtins.abs(x), builtins.abs(back))
  return reinterpret(f32, reinterpret(u32, values.canonical(nearest)) - u32(overshot) | u32(inexact))
end

-- The same for a 64-bit integer: bits that f64 would round away become one sticky bit.
---@param x any
---@return Node
local function to_odd_f64(x)
  local huge = values.less(1 << 53, x) | (x.type.is_signed and values.less(x, -(1 << 53)))
  local sticky = x & ~2047 | x.type(values.unequal(x & 2047, 0)) << 11
  return convert(f64, builtins.where(huge, sticky, x))
end

---@param T Type an 8-bit float
---@param x any an f32
---@return Node
local function to_8_bits(T, x)
  local bits, fraction_bits = builtins.bitcast(u32, x), T.precision - 1
  local magnitude, dropped, least_exponent = bits & 0x7fffffff, 23 - fraction_bits, T == f8e4m3 and -6 or -14
  local rebiased = magnitude - (126 + least_exponent << 23)
  local normal = rebiased + ((1 << dropped - 1) - 1) + (magnitude >> dropped & 1) >> dropped
  -- Adding this leaves the last place of a subnormal in bit 0, rounded.
  local rounder = 2.0 ^ (23 + least_exponent - fraction_bits)
  local subnormal = builtins.bitcast(u32, builtins.abs(x) + rounder) - types.bits_of(f32, rounder)
  local rounded = builtins.where(values.less(magnitude, 127 + least_exponent << 23), subnormal, normal)
  local number = builtins.min(rounded, T == f8e4m3 and 0x7e or 0x7c) | bits >> 24 & 0x80 -- 448, or infinity
  return reinterpret(T, types.u8(builtins.where(values.unequal(x, x), T == f8e4m3 and 0x7f or 0x7e, number)))
end

-- Both formats are the leading bits of an f16. e4m3 has one exponent bit less, and no infinity.
---@param x Node an 8-bit float
---@return any # an f32
local function from_8_bits(x)
  local bits = types.u16(reinterpret(types.u8, x))
  if x.type ~= f8e4m3 then
    return convert(f32, reinterpret(types.f16, bits << 8))
  end
  local scaled = convert(f32, reinterpret(types.f16, (bits + (bits & 0x80)) << 7)) * 256
  return builtins.where(values.equal(builtins.abs(scaled), 480), 0 / 0, scaled)
end

function types.metatable.__call(T, x, ...)
  if (...) ~= nil then
    fail("%s", arguments.too_many(T.name, { "x" }, 1 + select("#", ...)))
  elseif not trace.is_staged(x) then
    return values.typed(T, type(x) == "boolean" and T ~= boolean and (x and 1 or 0) or x)
  elseif x.type == T then
    return x
  elseif T == boolean then
    fail("nothing converts to boolean; compare instead, as in x ~= 0")
  elseif x.type.is_storage then
    return T(x.type.bits == 8 and from_8_bits(x) or convert(f32, x))
  elseif T.is_storage and x.type ~= f32 then
    local wide = x.type.is_integer and x.type.bits == 64 and to_odd_f64(x) or convert(f64, x)
    return T(to_odd_f32(wide))
  elseif T.is_storage and T.bits == 8 then
    return to_8_bits(T, x)
  end
  return convert(T, x)
end
