-- An operator's descriptor, as the words of the structs in tombola/abi.h. A word is an integer, a string,
-- or a list of words, which stands for a pointer to them. The compiler appends the words for the code.

local host = require("host")
local types = require("language.types")

local descriptor = {}

local kinds = { input = 0, output = 1, inout = 2, scalar = 3, per_row = 4, generator = 5 }
local OPTIONAL, STRIDED, ANY_INTEGER, ANY_SIGN, BOOLEAN, NO_DEFAULT = 1, 2, 4, 8, 16, 32

---@param argument Argument
---@return boolean
local function is_optional(argument)
  return argument.options.optional or argument.options.default ~= nil
end

---@param T Type?
---@param x number|boolean|nil
---@return integer
local function encode(T, x)
  if not T or not x then
    return 0
  elseif T.is_float then
    return types.bits_of(types.f64, T == types.f32 and string.unpack("f", string.pack("f", x --[[@as number]])) or x)
  end
  return x == true and 1 or types.bits_of(T == types.boolean and types.u8 or T, x)
end

---@param argument Argument
---@return integer
local function flags(argument)
  local unsigned_per_row = argument.kind == "per_row" and argument.scalar.is_integer and not argument.scalar.is_signed
  return (is_optional(argument) and OPTIONAL or 0) | (argument.strided and STRIDED or 0)
    | (argument.either_sign and ANY_INTEGER or 0) | ((argument.options.any_sign or unsigned_per_row)
      and ANY_SIGN or 0) | ((argument.options.boolean or argument.scalar == types.boolean) and BOOLEAN or 0)
    | (argument.has_no_default and NO_DEFAULT or 0)
end

---@param operator Operator
---@param argument Argument
---@param offset integer
---@return any[]
local function argument_words(operator, argument, offset)
  local allowed, aliases = 0, 0
  for _, T in ipairs(argument.types or {}) do
    allowed = allowed | 1 << T.id
  end
  for _, other in ipairs(operator.arguments) do
    aliases = aliases | ((other.alias == argument or argument.alias == other) and 1 << other.number or 0)
  end
  local words = { argument.name, argument.options.doc or "", kinds[argument.kind], flags(argument), offset, allowed,
    argument.like and argument.like.number or -1, aliases, #argument.axes }
  for i = 1, host.abi.max_axes do
    local axis = argument.axes[i] or 0
    words[#words + 1] = type(axis) == "string" and ~operator.dimensions[axis] or axis
  end
  local T = argument.scalar
  words[#words + 1] = T == types.boolean and types.u8.id or T and T.id or 0
  words[#words + 1] = encode(T, argument.options.default)
  words[#words + 1] = encode(T, argument.lowest)
  words[#words + 1] = encode(T, argument.highest)
  return words
end

---@param operator Operator
---@return any[]
function descriptor.words(operator)
  local arguments, causes, size = {}, {}, 0
  for _, argument in ipairs(operator.arguments) do
    local words = argument_words(operator, argument, size)
    table.move(words, 1, #words, #arguments + 1, arguments)
    size = size + (argument.scalar and 16 or 8)
  end
  for i, cause in ipairs(operator.causes) do
    causes[i] = cause.options.doc
  end
  local dimensions = {}
  for _, name in ipairs(operator.dimensions) do
    local pairing = operator.pairings[name] or {}
    table.move({ name, operator.dimensions[pairing.begins_with or pairing.ends_with] or -1,
      pairing.ends_with and 1 or 0, pairing.unless and operator.named[pairing.unless].number or -1 }, 1, 4,
      #dimensions + 1, dimensions)
  end
  return { host.abi.version, operator.name, operator.doc, #operator.arguments, size, arguments, #operator.dimensions,
    dimensions, #causes, causes }
end

return descriptor
