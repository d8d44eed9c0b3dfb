-- Staged values: literals, operators and the built-in functions on numbers. conversions.lua adds `T(x)`.

local fail = require("language.errors").fail
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")

local emit, is_staged = trace.emit, trace.is_staged
local boolean, f32, f64, i64, u32 = types.boolean, types.f32, types.f64, types.i64, types.u32

local values = { describe = objects.describe }

-- Gives a plain literal the type T, and checks that a staged value has it.
---@param T Type
---@param x any
---@return Node
function values.typed(T, x)
  if is_staged(x) then
    if x.type ~= T then
      fail("expected %s, got %s; convert it with %s(...)", T.name, x.type.name, T.name)
    end
    return x
  elseif type(x) ~= "number" and type(x) ~= "boolean" then
    objects.refuse(x)
    fail("expected %s, got %s", T.name, values.describe(x))
  elseif T.is_storage then
    return T(f64(x))
  end
  local node = { op = "CONST", type = T, immediate = types.bits_of(T, x), constant = x, exact = true }
  return setmetatable(node, trace.Value)
end
local typed = values.typed

-- Any integer, as the i64 that counts and indexes.
---@param x any
---@param what string
---@return Node
function values.index(x, what)
  if is_staged(x) and x.type.is_integer or type(x) == "number" and math.tointeger(x) then
    return i64(x)
  end
  objects.refuse(x)
  return fail("%s must be an integer, not %s", what, values.describe(x))
end

-- The type that a plain value takes when nothing else says.
---@param x any
---@return Type?
function values.natural_type(x)
  return is_staged(x) and x.type or type(x) == "boolean" and boolean or math.type(x) == "integer" and i64 or nil
end

local function is_number(T)
  return T.is_integer or T.is_float
end

local accepts = {
  numbers = is_number,
  ["numbers or booleans"] = function(T) return T end,
  integers = function(T) return T.is_integer end,
  floats = function(T) return T.is_float end,
  ["integers or booleans"] = function(T) return not T.is_float end,
  ["u32 or u64"] = function(T) return T == u32 or T == types.u64 end,
}
local remedies = { ["/"] = "; use // for integers", ["//"] = "; use floor(x / y) for floats" }

---@param symbol string
---@param class string a key of `accepts`
---@param ... any
---@return Type
local function common_type(symbol, class, ...)
  local T
  for i = 1, select("#", ...) do
    local x = select(i, ...)
    if is_staged(x) and T and x.type ~= T then
      fail("'%s' got %s and %s; convert one of them, as in %s(...)", symbol, T.name, x.type.name,
        (T.is_integer and x.type.is_float and x.type or T).name)
    end
    T = is_staged(x) and x.type or objects.refuse(x) or T
  end
  if not T then
    fail("'%s' needs a staged value, and got %s; give a number its type, as in f32(...)", symbol,
      values.describe((...)))
  elseif T.is_storage then
    fail("%s is for storage, so '%s' does not take it; convert with f32(...) first", T.name, symbol)
  elseif not accepts[class](T) then
    fail("'%s' takes %s, not %s%s", symbol, class, T.name, remedies[symbol] or "")
  end
  return T
end

---@param op string
---@param symbol string
---@param class string
---@param result Type?
---@return fun(x: any, y: any): any
local function binary(op, symbol, class, result)
  return function(x, y)
    local T = common_type(symbol, class, x, y)
    return emit({ op = op, type = result or T, a = typed(T, x), b = typed(T, y) })
  end
end

---@param op string
---@param symbol string
---@param class string
---@param plain function?
---@return fun(x: any): any
local function unary(op, symbol, class, plain)
  return function(x)
    if plain and type(x) == "number" then
      return plain(x)
    end
    return emit({ op = op, type = common_type(symbol, class, x), a = x })
  end
end

---@param op string
---@param symbol string
---@return fun(x: any, count: any): any
local function shift(op, symbol)
  return function(x, count)
    local T = common_type(symbol, "integers", is_staged(x) and x or count)
    if is_staged(count) then
      count = common_type(symbol, "integers", count) and T(count)
    elseif type(count) == "number" and (count < 0 or count >= T.bits) then
      fail("cannot shift %s by %s; the count must be 0 to %d", T.name, count, T.bits - 1)
    end
    return emit({ op = op, type = T, a = typed(T, x), b = typed(T, count) })
  end
end

---@param x any
---@return integer? exponent
local function power_of_two(x)
  local n = type(x) == "number" and math.tointeger(x)
  return n and n > 0 and n & n - 1 == 0 and math.floor(math.log(n, 2) + 0.5) or nil
end

local Value = trace.Value
local divide, remainder = binary("DIV", "//", "integers"), binary("MOD", "%", "integers")
Value.__add, Value.__sub = binary("ADD", "+", "numbers"), binary("SUB", "-", "numbers")
Value.__mul, Value.__div = binary("MUL", "*", "numbers"), binary("DIV", "/", "floats")
Value.__band, Value.__bor = binary("AND", "&", "integers or booleans"), binary("OR", "|", "integers or booleans")
Value.__bxor, Value.__unm = binary("XOR", "~", "integers or booleans"), unary("NEG", "-", "numbers")
Value.__shl, Value.__shr = shift("SHL", "<<"), shift("SHR", ">>")

function Value.__idiv(x, y)
  return power_of_two(y) and x.type.is_integer and typed(x.type, y) and x >> power_of_two(y) or divide(x, y)
end

function Value.__mod(x, y)
  return power_of_two(y) and x.type.is_integer and x & y - 1 or remainder(x, y)
end

function Value.__bnot(x)
  local T = common_type("~", "integers", x)
  return x ~ (T.is_signed and -1 or T.highest)
end

function Value.__pow()
  fail("'^' does not take staged values; multiply, shift, or use pow from tombola.math")
end

function Value.__concat()
  fail("a staged value has no text at build time; pass it to print or expect as an argument")
end

function Value.__len(x)
  fail("%s has no length", values.describe(x))
end

-- The language reads a node's absent fields as nil. For an author, `x.id ~= 3` would then always hold.
local node_fields = {}
for name in ("a b c body bytes constant exact immediate orelse region text type variables"):gmatch("%S+") do
  node_fields[name] = true
end

function Value.__index(x, name)
  if not node_fields[name] and debug.getinfo(2, "S").source:find("^@") then
    fail("%s has no '%s'; its only field is 'type'", values.describe(x), name)
  end
end

Value.__tostring, Value.__name = values.describe, "staged"

values.equal = binary("EQ", "==", "numbers or booleans", boolean)
values.unequal = binary("NE", "~=", "numbers or booleans", boolean)
values.less, values.at_most = binary("LT", "<", "numbers", boolean), binary("LE", "<=", "numbers", boolean)

-- For a float whose bits are about to show.
---@param x Node
---@return Node
function values.canonical(x)
  if x.exact or not x.type.is_float or x.type.bits == 8 then -- 8-bit floats are made by integer arithmetic
    return x
  end
  return emit({ op = "CANONICAL", type = x.type, a = x, exact = true })
end

---@param T Type
---@param x Node
---@return Node
function values.reinterpret(T, x)
  return x.type == T and x or emit({ op = "BITCAST", type = T, a = x, exact = true })
end

---@param op string
---@param name string
---@param plain fun(x: number, y: number): boolean
---@return fun(x: any, y: any, ...: any): any
local function extreme(op, name, plain)
  local staged = binary(op, name, "numbers")
  return function(x, ...)
    for _, y in ipairs({ ... }) do
      x = type(x) == "number" and type(y) == "number" and (plain(x, y) and x or y) or staged(x, y)
    end
    return x
  end
end

local builtins = {
  is_staged = is_staged,
  abs = unary("ABS", "abs", "numbers", math.abs),
  floor = unary("FLOOR", "floor", "floats", math.floor),
  sqrt = unary("SQRT", "sqrt", "floats", math.sqrt),
  round = unary("ROUND", "round", "floats"),
  popcount = unary("POPCOUNT", "popcount", "integers"),
  leading_zeros = unary("LEADING_ZEROS", "leading_zeros", "integers"),
  rotl = shift("ROTL", "rotl"),
  min = extreme("MIN", "min", function(x, y) return x < y end),
  max = extreme("MAX", "max", function(x, y) return x > y end),
  approximate = {},
}
values.builtins = builtins

function builtins.ceil(x)
  return type(x) == "number" and math.ceil(x) or common_type("ceil", "floats", x) and -builtins.floor(-x)
end

function builtins.fma(x, y, z)
  local T = common_type("fma", "floats", x, y, z)
  return emit({ op = "FMA", type = T, a = typed(T, x), b = typed(T, y), c = typed(T, z) })
end

local high_half, low_half = binary("MUL_HIGH", "mul_wide", "u32 or u64"), binary("MUL_LOW", "mul_wide", "u32 or u64")
function builtins.mul_wide(x, y)
  return high_half(x, y), low_half(x, y)
end

function builtins.ceil_div(x, y)
  if type(x) ~= "number" or type(y) ~= "number" then
    common_type("ceil_div", "integers", x, y)
  elseif y == 0 then
    fail("ceil_div of plain numbers cannot divide by zero")
  end
  local inexact = x % y
  if is_staged(inexact) then
    return x // y + inexact.type(values.unequal(inexact, 0))
  end
  return x // y + (inexact ~= 0 and 1 or 0)
end

function builtins.where(condition, x, y)
  if type(condition) == "boolean" then
    return (select(condition and 1 or 2, x, y))
  end
  local T = is_staged(x) and x.type or is_staged(y) and y.type or values.natural_type(y) and values.natural_type(x)
    or fail("'where' cannot tell the type of %s and %s; give one its type, as in f32(...)", values.describe(x),
      values.describe(y))
  x, y = typed(T, x), typed(T, y)
  return emit({ op = "SELECT", type = T, a = typed(boolean, condition), b = x, c = y })
end

function builtins.bitcast(T, x)
  if not types.is_stored(T) or not is_staged(x) or T.bits ~= x.type.bits then
    fail("bitcast takes a type and a staged value of the same width, not %s and %s", values.describe(T),
      values.describe(x))
  end
  return values.reinterpret(T, values.canonical(x))
end

function builtins.number_bits(x)
  local T = is_staged(x) and x.type.is_storage and x.type or common_type("number_bits", "floats", x)
  return values.reinterpret(T.unsigned, x)
end

function builtins.rarely(condition)
  return is_staged(condition) and emit({ op = "RARELY", type = boolean, a = typed(boolean, condition) })
    or condition
end

function builtins.truncate(T, x)
  if not T.is_integer then
    fail("truncate converts to an integer type, not %s", values.describe(T))
  end
  return emit({ op = "TRUNCATE", type = T, a = common_type("truncate", "floats", x) and x })
end

for number, name in ipairs({ "sin", "cos", "log2", "exp2" }) do
  builtins.approximate[name] = function(x)
    trace.need_kernel("approximate." .. name)
    if trace.state.operator.same_bits ~= false then
      fail("approximate.%s differs between devices; use tombola.math, or set 'same_bits = false' in the operator", name)
    elseif not trace.state.gpu then
      fail("approximate.%s exists on GPUs only; put it under 'if target.gpu'", name)
    end
    return emit({ op = "APPROXIMATE", type = f32, a = typed(f32, x), immediate = number - 1 })
  end
end

return values
