-- The types of staged values, and how a plain number becomes one.

local errors = require("language.errors")

local fail = errors.fail

---@class Type
---@field name string
---@field id integer its tombola_type
---@field ir integer its number in compiler/ir/ir.h
---@field bits integer
---@field is_integer boolean
---@field is_signed boolean
---@field is_float boolean
---@field is_half boolean f16 or bf16
---@field is_storage boolean a float of 8 or 16 bits, which must be converted for arithmetic
---@field lowest number
---@field highest number for u64 a staged constant, since Lua has no such integer
---@field precision integer? significant bits of a float
---@field unsigned Type the unsigned type of the same width
---@overload fun(x: any): any

local types = {}

-- conversions.lua adds __call, which converts.
types.metatable = {
  __tostring = function(T)
    return T.name
  end,
  __index = function(T, name)
    if name ~= "precision" and name ~= "lowest" and name ~= "highest" and name ~= "unsigned" then
      fail("the type %s has no '%s'%s", T.name, name, errors.suggest(name, T))
    end
  end,
}

---@type Type[] those that a buffer can hold
types.stored = {}

---@param fields table
local function define(fields)
  fields.id = #types.stored + 1
  fields.ir = fields.ir or fields.id
  for _, flag in ipairs({ "is_integer", "is_signed", "is_float", "is_half", "is_storage" }) do
    fields[flag] = fields[flag] or false
  end
  types[fields.name] = setmetatable(fields, types.metatable)
  types.stored[fields.id] = fields.bits > 1 and fields or nil
end

for _, bits in ipairs({ 8, 16, 32, 64 }) do
  local highest = (1 << bits - 1) - 1
  define({ name = "i" .. bits, bits = bits, is_integer = true, is_signed = true, lowest = ~highest, highest = highest })
end
for _, bits in ipairs({ 8, 16, 32, 64 }) do
  define({ name = "u" .. bits, bits = bits, is_integer = true, lowest = 0, highest = (1 << bits) - 1 })
end
for _, float in ipairs({ { "f16", 16, 11, 15 }, { "bf16", 16, 8, 127 }, { "f32", 32, 24, 127 },
  { "f64", 64, 53, 1023 } }) do
  local name, bits, precision, exponent = table.unpack(float)
  local highest = (2 - 2.0 ^ (1 - precision)) * 2.0 ^ exponent
  define({ name = name, bits = bits, precision = precision, is_float = true, is_half = bits == 16,
    is_storage = bits == 16, lowest = -highest, highest = highest })
end
for _, float in ipairs({ { "f8e4m3", 4, 448.0 }, { "f8e5m2", 3, 57344.0 } }) do
  local name, precision, highest = table.unpack(float)
  define({ name = name, ir = types.u8.id, bits = 8, precision = precision, is_float = true, is_storage = true,
    lowest = -highest, highest = highest })
end
define({ name = "boolean", ir = types.f64.id + 1, bits = 1 })
for _, T in ipairs(types.stored) do
  T.unsigned = types["u" .. T.bits]
end

---@param x any
---@return boolean
function types.is_type(x)
  return getmetatable(x) == types.metatable
end

---@param x any
---@return boolean
function types.is_stored(x)
  return types.is_type(x) and x ~= types.boolean
end

-- For a place that needs a plain number, and should take `u64.highest` too.
---@param x any
---@return any
function types.plain(x)
  return rawequal(x, types.u64.highest) and -1 or x
end

---@param T Type
---@param x number
---@return integer
local function integer_bits(T, x)
  local n = math.tointeger(x)
  if math.type(x) == "float" then
    if x ~= x // 1 then
      fail("%s is not a whole number, so it cannot be %s; convert the other operand to a float", x, T.name)
    elseif x == 2.0 ^ 63 and T == types.u64 then
      return math.mininteger
    elseif n and math.abs(x) > 2.0 ^ 53 and math.abs(n) & math.abs(n) - 1 ~= 0 or x > 2.0 ^ 63 and x < 2.0 ^ 64 then
      fail("%.17g is a Lua float and may have lost digits; write it in hexadecimal", x)
    end
  end
  if not n or (T.bits < 64 and (n < T.lowest or n > T.highest)) then
    fail("%s does not fit %s", n or ("%.17g"):format(x), T.name)
  end
  return n --[[@as integer]]
end

---@param T Type not one for storage
---@param x number|boolean
---@return integer
function types.bits_of(T, x)
  if (T == types.boolean) ~= (type(x) == "boolean") then
    fail("expected %s, got %s", T.name, tostring(x))
  elseif type(x) == "boolean" then
    return x and 1 or 0
  elseif T.is_integer then
    return integer_bits(T, x --[[@as number]])
  elseif x ~= x then -- the sign of Lua's own NaN depends on the machine
    return T.bits == 32 and 0x7fc00000 or 0x7ff8000000000000
  elseif T.bits == 64 then
    return (string.unpack("<i8", string.pack("<d", x)))
  end
  local bits = string.unpack("<I4", string.pack("<f", x --[[@as number]]))
  if bits & 0x7fffffff == 0x7f800000 and math.abs(x --[[@as number]]) ~= math.huge then
    fail("%s does not fit f32", x)
  elseif bits & 0x7fffffff == 0 and x ~= 0 then
    fail("%s is too small for f32, and would become 0", x)
  end
  return bits
end

return types
