-- Random expressions, as source text. A type is its name, and a scope (see statements.lua) says which locals and
-- buffers may be read.
local choose = require("choose")
local chance, one, format = choose.chance, choose.one, string.format

local expressions = {
  numbers = { "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f32", "f64" },
  storage = { "f16", "bf16", "f16", "bf16", "f8e4m3", "f8e5m2" },
}

local function width(type)
  return tonumber(type:match("%d+"))
end

local function is_float(type)
  return type == "f32" or type == "f64"
end

local function is_integer(type)
  return type:match("^[iu]%d") ~= nil
end

local function is_storage(type)
  return type == "f16" or type == "bf16" or type:find("^f8") ~= nil
end

expressions.width, expressions.is_integer = width, is_integer

local floats = {
  "0.0", "-0.0", "1.0", "-1.0", "0.5", "1.5", "-2.5", "2.0", "3.0", "0.1", "127.5", "255.5", "-129.0", "65520.0",
  "0x1p-149", "0x1p-126", "0x1p-24", "0x1p23", "0x1p31", "-0x1p31", "0x1p32", "0x1p52", "0x1p63", "0x1p64",
  "0x1.fffffep127", "math.huge", "-math.huge", "0 / 0",
}

local function literal(type)
  if is_float(type) then
    return "(" .. one(floats) .. ")"
  end
  local bits = width(type)
  local value = one({ 0, 1, 2, 3, 7, -1, -2, bits, math.random(100), 1 << bits - 1, (1 << bits - 1) - 1,
    1 << math.random(0, bits - 1), math.random(0) })
  value = value << 64 - bits >> 64 - bits
  if type:sub(1, 1) == "i" and value >> bits - 1 == 1 then
    return format("(-0x%x)", (1 << bits) - value)
  end
  return format(value >= 0 and value < 1000 and "%d" or "0x%x", value)
end

expressions.literal = literal

local value

local function convert(type, from, text)
  if is_storage(from) then
    from, text = "f32", format("f32(%s)", text)
  end
  return type == from and text or format("%s(%s)", type, text)
end

-- An index into a buffer that anything may be read from, or that the scope has to itself.
local function any_index(scope, buffer, depth)
  local sweep = scope.sweep
  if sweep and sweep.length == buffer.length and chance(0.75) then
    if chance(0.88) then
      return sweep.index()
    end
    -- As into a bit mask, where neighbouring lanes share an element.
    local shift = one({ 1, 2, 3, 5, "i64(65)", "i64(66)" })
    return (one({ "(I) >> S", "(L - 1) // 2 + ((I) >> S)", "(L // 64 * 32 + I) >> S", "(L // 8 * 2 + I) >> S",
      "(I) >> i64(64)", "((I) >> S) * 3 // 4", "(I) >> S & 5", "(I) >> S & (I) >> 1", "((I) >> S) + ((I) >> 1) >> 1",
      "i64(u32(I) >> 2)", "(I) - ((I) >> S)" }):gsub("%u", { I = sweep.index(), L = buffer.length, S = shift }))
  elseif chance(0.3) then
    return one({ "0", buffer.length .. " - 1", buffer.length .. " // 2" })
  end
  local wild = convert("i64", scope.index_type, value(scope, scope.index_type, depth - 1))
  if chance(0.1) then
    return format("%s %% %s", wild, buffer.length)
  end
  return format("min(%s & %d, %s - 1)", wild, one({ 3, 63, 1023 }), buffer.length)
end

function expressions.index(scope, buffer, depth)
  if buffer.access ~= "own" then
    return any_index(scope, buffer, depth)
  end
  return scope.sweep.run > 1 and format("%s + %d", buffer.at, math.random(0, scope.sweep.run - 1)) or buffer.at
end

function expressions.is_readable(buffer)
  return buffer.access ~= "update" and not buffer.guard
end

local function load(scope, type, depth)
  local buffer = choose.among(scope.buffers, expressions.is_readable)
  if not buffer then
    return nil
  end
  local element = format("%s[%s]", buffer.name, expressions.index(scope, buffer, depth))
  if is_storage(buffer.type) and chance(0.2) then
    local bits = "u" .. width(buffer.type)
    return convert(type, bits, format("bitcast(%s, %s)", bits, element))
  end
  return convert(type, buffer.type, element)
end

local function variable(scope, type)
  local exact = chance(0.7)
  local found = choose.among(scope.locals, function(entry)
    return not exact or entry.type == type
  end)
  return found and convert(type, found.type, found.name)
end

local function reader(scope, type, depth)
  local found = scope.row and depth > -2 and one(scope.program.readers)
  return found and convert(type, found.type, found.read(scope.row, "(" .. any_index(scope, { length = "a.n" }, depth)
    .. ")"))
end

local leaves = {
  { 6, variable },
  { 3, reader },
  { 5, function(scope, type, depth) return depth > -2 and load(scope, type, depth) end },
  { 1, function(_, type) return format("%s(%s)", type, literal(type)) end },
}

-- Two operands, one of which may be a plain number.
local function operands(scope, type, depth)
  local x = value(scope, type, depth - 1)
  local y = chance(0.25) and literal(type) or value(scope, type, depth - 1)
  if chance(0.25) then
    return y, x
  end
  return x, y
end

local function binary(patterns)
  return function(scope, type, depth)
    return format(one(patterns), operands(scope, type, depth))
  end
end

local function unary(patterns)
  return function(scope, type, depth)
    return format(one(patterns), value(scope, type, depth - 1))
  end
end

local function select_one(scope, type, depth)
  if chance(0.25) then
    local earlier = chance(0.3) and format("%s and %s or ", value(scope, "boolean", 0), value(scope, type, 0)) or ""
    return format("(%s%s and %s or %s)", earlier, value(scope, "boolean", depth - 1), value(scope, type, depth - 1),
      chance(0.25) and literal(type) or value(scope, type, depth - 1))
  elseif chance(0.15) then
    local pattern = one({ "if C then return X end if C then return Y end return X",
      "for _ in range(3) do if C then return Y end end return X", "if C then return X else return Y end" })
    return format("(function() %s end)()", (pattern:gsub("%u", function(letter)
      return letter == "C" and value(scope, "boolean", depth - 1)
        or letter == "Y" and chance(0.3) and literal(type) or value(scope, type, depth - 1)
    end)))
  elseif chance(0.15) then
    return format("either(%s, function() return %s end, %s)", value(scope, "boolean", depth - 1),
      value(scope, type, depth - 1), value(scope, type, depth - 1))
  end
  return format("where(%s, %s, %s)", value(scope, "boolean", depth - 1), operands(scope, type, depth))
end

local function conversion(scope, type, depth)
  local from = chance(0.1) and "boolean" or one(chance(0.8) and scope.palette or expressions.numbers)
  return convert(type, from, value(scope, from, depth - 1))
end

local function bitcast(scope, type, depth)
  local from = choose.among(expressions.numbers, function(other)
    return other ~= type and width(other) == width(type)
  end)
  return format("bitcast(%s, %s)", type, value(scope, from, depth - 1))
end

-- A 64-bit value whose bounds the compiler can work out. They often lie near the limits of 32 bits, or just past them.
local function bounded(scope, type, depth)
  if depth > 0 and chance(0.75) then
    local x, y = bounded(scope, type, depth - 1), bounded(scope, type, depth - 1)
    if chance(0.15) then
      return format(one({ "where(%s, %s, %s)", "(%s and %s or %s)" }), value(scope, "boolean", 0), x, y)
    end
    return format(one({ "(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s // %s)", "(%s %% %s)", "(%s & %s)", "(%s | %s)",
      "min(%s, %s)", "max(%s, %s)", "(%s << (%s & 15))", "(%s >> (%s & 31))", "(%s >> (%s & 63))" }), x, y)
  end
  local edges = { "1", "3", "255", "0x7fff", "0xffff", "46341", "0x3fffffff", "0x7fffffff", "0x80000000", "0xffffffff" }
  local kind, narrow = math.random(8), one({ "i8", "u8", "i16", "u16", "i32", "u32" })
  if kind == 1 then
    return format("%s(%s%s)", type, chance(0.3) and "-" or "", one(edges))
  elseif kind <= 4 then
    return format("%s(%s)", type, value(scope, narrow, 0))
  elseif kind <= 6 then
    return format("(%s & %s)", value(scope, type, 0), one(edges))
  end
  local lowest = type == "i64" and "-" .. one(edges) or 0
  return format("min(max(%s, %s), %s)", value(scope, type, 0), lowest, one(edges))
end

local integer_rules = {
  { 5, function(scope, type, depth)
    local wide = width(type) == 64 and type or chance(0.3) and one({ "i64", "u64" })
    return wide and format("%s(%s)", type, bounded(scope, wide, depth))
  end },
  { 12, binary({ "(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s & %s)", "(%s | %s)", "(%s ~ %s)" }) },
  { 3, binary({ "min(%s, %s)", "max(%s, %s)" }) },
  { 1, binary({ "(%s // %s)", "(%s %% %s)", "ceil_div(%s, %s)" }) },
  { 3, unary({ "(-%s)", "(~%s)", "abs(%s)", "popcount(%s)", "leading_zeros(%s)" }) },
  { 2, select_one },
  { 5, conversion },
  { 1, bitcast },
  { 3, function(scope, type, depth)
    local count = chance(0.5) and math.random(0, width(type) - 1)
      or value(scope, chance(0.7) and type or scope.index_type, depth - 1)
    return format(one({ "(%s << %s)", "(%s >> %s)", "rotl(%s, %s)" }), value(scope, type, depth - 1), count)
  end },
  { 2, function(scope, type, depth)
    return (type == "u32" or type == "u64")
      and format(one({ "(mul_wide(%s, %s))", "both_halves(mul_wide(%s, %s))" }), operands(scope, type, depth))
  end },
  { 1, function(scope, type, depth)
    local signed = type:sub(1, 1) == "i"
    local limit = 2.0 ^ (width(type) - (signed and 1 or 0))
    return format("truncate(%s, min(max(%s, %a), %a))", type, value(scope, one({ "f32", "f64" }), depth - 1),
      signed and -limit or -0.5, limit * (1 - 2 ^ -24))
  end },
  { 1, function(scope, type, depth)
    local from = "f" .. width(type)
    return is_float(from) and format("%s(number_bits(max(%s, -math.huge)))", type, value(scope, from, depth - 1))
  end },
}

local float_rules = {
  { 10, binary({ "(%s + %s)", "(%s - %s)", "(%s * %s)", "(%s / %s)" }) },
  { 3, binary({ "min(%s, %s)", "max(%s, %s)" }) },
  { 5, unary({ "(-%s)", "abs(%s)", "floor(%s)", "ceil(%s)", "round(%s)", "sqrt(%s)" }) },
  { 2, select_one },
  { 5, conversion },
  { 1, bitcast },
  { 2, function(scope, type, depth)
    local addend = value(scope, type, depth - 1)
    local x, y = operands(scope, type, depth)
    return format("fma(%s, %s, %s)", x, y, addend)
  end },
  { 1, function(scope, type, depth)
    local narrow = one(expressions.storage)
    return convert(type, narrow, expressions.value(scope, narrow, depth - 1))
  end },
}

local function comparison(scope, _, depth)
  local x, y = operands(scope, one(scope.palette), depth)
  return format("(%s %s %s)", x, one({ "==", "~=", "<", "<=", ">", ">=", "<", ">" }), y)
end

local boolean_rules = {
  { 10, comparison },
  { 2, function(scope)
    local found = choose.among(scope.locals, function(entry) return entry.type == "boolean" end)
    return found and found.name
  end },
  { 3, function(scope) -- masks with a pattern: a tail, one lane, every other lane
    local index = choose.among(scope.locals, function(entry) return entry.is_index end)
    return index and format(one({ "(%s < %d)", "(%s == %d)", "(%s & 1 == %d & 1)", "(%s & 63 >= %d)" }), index.name,
      math.random(0, 40))
  end },
  { 5, function(scope, _, depth)
    return depth > 0 and format("(%s %s %s)", value(scope, "boolean", depth - 1),
      one({ "and", "or", "and", "or", "&", "|", "==", "~=" }), value(scope, "boolean", depth - 1))
  end },
  { 2, function(scope, _, depth)
    return depth > 0 and format(one({ "(not %s)", "rarely(%s)" }), value(scope, "boolean", depth - 1))
  end },
  { 2, function(scope, _, depth)
    local type = one({ "i64", "i64", "u64" })
    return format("(%s %s %s)", bounded(scope, type, depth), one({ "==", "<", "<=" }), bounded(scope, type, depth))
  end },
}

function value(scope, type, depth)
  if type == "boolean" then
    return choose.rule(boolean_rules, scope, type, depth)
  elseif is_storage(type) then
    if chance(0.1) then
      return format("bitcast(%s, %s)", type, value(scope, "u" .. width(type), depth))
    end
    return format("%s(%s)", type, value(scope, chance(0.75) and "f32" or one(expressions.numbers), depth))
  elseif depth <= 0 or chance(0.15) then
    return choose.rule(leaves, scope, type, depth)
  end
  return choose.rule(is_float(type) and float_rules or integer_rules, scope, type, depth)
end

expressions.value = value

-- A u32 that depends on every bit of a value.
function expressions.bits(type, text)
  if type == "boolean" or is_integer(type) and width(type) <= 32 then
    return format("u32(%s)", text)
  elseif width(type) == 64 then
    return format("fold(bitcast(u64, %s))", text)
  end
  return format("u32(bitcast(u%d, %s))", width(type), text)
end

expressions.helpers = [[
local function both_halves(high, low) return high + low end
local function all_three(x, y, z) return x + y * 3 + z * 5 end
local function either(condition, compute, result)
  if condition then result = compute() end
  return result
end
local function fold(word) return u32(word) + u32(word >> 32) * 3 end
local function mix(digest, word) return (digest ~ word) * 0x9e3779b1 + 1 end
local function delay(x) -- gives 0, in a way that takes time and that no compiler sees through
  local y = x
  for _ in range(12) do y = y * 0x9e3779b1 + 1 end
  for _ in range(12) do y = (y - 1) * 0x0e8b2f51 end
  return i64(y - x)
end
]]

return expressions
