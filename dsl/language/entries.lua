-- The entries of a signature: `input`, `scalar` and their kin. Each checks what it can by itself, and signature.lua
-- then checks them against each other.

local host = require("host")
local errors = require("language.errors")
local types = require("language.types")
local values = require("language.values")

local fail = errors.fail

---@class Argument
---@field name string
---@field kind "input"|"output"|"inout"|"scalar"|"per_row"|"generator"|"cause"|"dimension"
---@field position string
---@field options table
---@field number integer? its place in the signature, from 0
---@field variable string? the name in `types` that gives its element type
---@field types Type[]? the element types that it takes
---@field axes (string|integer)[]
---@field scalar Type?
---@field lowest number?
---@field highest number?
---@field is_status boolean?
---@field has_no_default boolean?
---@field length_of Argument?
---@field strided boolean?
---@field either_sign boolean?
---@field like Argument?
---@field alias Argument?

local entries = { declare = {} }
local declare = entries.declare

local Entry = {
  is_read_only = true, -- since its name has been checked
  __tostring = function(entry) return ("the entry '%s'"):format(entry.name) end,
}

declare.index = { types.i32, types.i64 }
declare.any_integer = setmetatable({}, { __tostring = function() return "any_integer" end })

local reserved = {}
for word in ([[alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl concept const
  const_cast consteval constexpr constinit continue decltype default delete do double dynamic_cast else enum errno
  explicit export extern false float for friend goto if inline int linux long main mutable namespace new noexcept not
  not_eq NULL nullptr offsetof operator or or_eq private protected public register reinterpret_cast requires restrict
  return short signed size_t sizeof static static_assert static_cast struct switch template this thread_local throw true
  try typedef typeid typename typeof union unix unsigned using virtual void volatile while xor
  xor_eq]]):gmatch("%S+") do
  reserved[word] = true
end

-- Beside the keywords: the forms of the macros and types in the headers that ours includes.
---@param name string
---@return boolean
local function is_reserved(name)
  for _, pattern in ipairs({ "^%u[%u%d]*_[%u%d_]*$", "_t$", "^k?DL%u", "^tombola%f[_\0]", "__" }) do
    if name:find(pattern) then
      return true
    end
  end
  return reserved[name]
end

-- Names go into C source as they are, so only plain identifiers pass.
---@param name any
---@param what string
---@return string
function entries.identifier(name, what)
  if type(name) ~= "string" or not name:find("^[A-Za-z][A-Za-z0-9_]*$") or #name > 64 then
    fail("the name of %s must be a letter, then up to 63 letters, digits and underscores, not %s", what,
      values.describe(name))
  elseif what ~= "a dimension" and what ~= "a cause" and is_reserved(name) then
    fail("'%s' is reserved in C, in C++ or by a header, so it cannot name %s", name, what)
  end
  return name
end

---@param list any
---@return boolean
local function is_type_list(list)
  if type(list) ~= "table" or getmetatable(list) or #list == 0 then
    return false
  end
  for i = 1, #list do
    if not types.is_stored(list[i]) then
      return false
    end
  end
  return true
end

---@param kind string
---@param name any
---@param options any
---@return Argument
local function entry(kind, name, options)
  entries.identifier(name, (kind == "cause" or kind == "dimension") and "a " .. kind or "an argument")
  return setmetatable({ kind = kind, name = name, options = options or {}, axes = {}, position = host.position() },
    Entry)
end

---@param argument Argument
---@param shape any
local function set_shape(argument, shape)
  if #shape > host.abi.max_axes then
    fail("the shape of '%s' must be a list of up to %d axes, as in { \"rows\", \"n\" }", argument.name,
      host.abi.max_axes)
  end
  for i = 1, #shape do
    local axis = shape[i]
    argument.axes[i] = math.type(axis) == "integer" and axis >= 0 and axis or entries.identifier(axis, "a dimension")
  end
end

for _, kind in ipairs({ "input", "output", "inout" }) do
  declare[kind] = function(name, T, shape, options)
    local argument = entry(kind, name, options)
    if type(T) == "string" then
      argument.variable = T
    else
      argument.types = types.is_type(T) and { T } or T
      if not is_type_list(argument.types) then
        fail("the type of '%s' must be an element type, a name from 'types' or a list of types, not %s", name,
          values.describe(T))
      end
    end
    set_shape(argument, shape)
    return argument
  end
end

-- The nearest value of type T past `limit`, upwards for direction 1 and downwards for -1.
---@param T Type
---@param limit number
---@param direction integer
---@return number
local function just_past(T, limit, direction)
  if T.is_integer then
    return limit + direction
  end
  local float, integer = T.bits == 32 and "f" or "d", T.bits == 32 and "i4" or "i8"
  local bits = string.unpack(integer, string.pack(float, limit == 0 and 0.0 * direction or limit))
  return (string.unpack(float, string.pack(integer, bits + (bits < 0 and -direction or direction))))
end

local function less(x, y)
  return x < y
end

---@param kind string
---@param name any
---@param T any
---@param given any
---@return Argument
local function scalar(kind, name, T, given)
  local argument = entry(kind, name, given)
  local options = {}
  for name_of_option, x in next, argument.options do
    options[name_of_option] = types.plain(x)
  end
  argument.options = options
  if T == declare.any_integer and kind == "scalar" then
    T, argument.either_sign = types.u64, true
  elseif not types.is_type(T) or T.is_storage then
    fail("'%s' must be of an integer type, f32, f64 or boolean, not %s", name, values.describe(T))
  end
  for _, option in ipairs({ "default", "min", "max", "above", "below" }) do
    local x = options[option]
    if x ~= x then
      fail("the %s of '%s' cannot be NaN", option, name)
    end
    local _ = x ~= nil and types.bits_of(T, x)
    if x ~= nil and option ~= "default" and argument.either_sign then
      fail("an any_integer has no limits, so '%s' cannot have '%s'; test it with expect", name, option)
    end
  end
  if options.min and options.above or options.max and options.below then
    fail("'%s' has two limits on one side; keep one", name)
  end
  local unbounded = T.is_float and not options.finite
  argument.scalar = T
  argument.lowest = options.above and just_past(T, options.above, 1) or options.min or unbounded and -math.huge
    or T.lowest or 0
  argument.highest = options.below and just_past(T, options.below, -1) or options.max or unbounded and math.huge
    or types.plain(T.highest) or 1
  local below, default = T == types.u64 and math.ult or less, options.default
  if T.bits == 64 and T.is_integer and (options.above == types.plain(T.highest) or options.below == T.lowest)
    or below(argument.highest, argument.lowest) then
    fail("no %s lies within the limits of '%s'", T.name, name)
  elseif type(default) == "number" and (below(default, argument.lowest) or below(argument.highest, default)) then
    fail("the default of '%s' lies outside its limits; to tell that it was left out, test a.given.%s", name, name)
  end
  return argument
end

function declare.scalar(name, T, options)
  return scalar("scalar", name, T, options)
end

local narrower = { [types.i64] = types.i32, [types.u64] = types.u32, [types.f64] = types.f32 }

function declare.per_row(name, T, dimension, options)
  local argument = scalar("per_row", name, T, options)
  argument.types = narrower[T] and { narrower[T], T } or { T == types.boolean and types.u8 or T }
  if T == types.u64 then
    table.insert(argument.types, 1, types.i32) -- so that its -5 is that of an i64, not 2^32 - 5
  end
  set_shape(argument, { dimension })
  return argument
end

function declare.ragged(name, T, shape, options)
  local padded = declare.input(name, T, shape, options)
  if #padded.axes ~= 2 then
    fail("a ragged argument has two axes, and '%s' has %d", name, #padded.axes)
  end
  local length = declare.per_row(name .. "_length", types.i64, padded.axes[1], { optional = true, min = 0,
    doc = ("How many entries of each row of %s count. By default, all."):format(name) })
  length.length_of = padded
  return { padded, length }
end

function declare.dimension(name, options)
  if (options.begins_with == nil) == (options.ends_with == nil) then
    fail("the dimension '%s' needs either 'begins_with' or 'ends_with'", name)
  end
  return entry("dimension", name, options)
end

function declare.generator(name, options)
  local has_no_default = options and options.default == false
  local generator = entry("generator", name, { optional = true,
    doc = options and options.doc or has_no_default and "" or "By default, the context's own." })
  generator.has_no_default = has_no_default
  return { generator, declare.inout(name .. "_state", types.u64, { 3 }, { optional = true, any_sign = true,
    doc = ("In place of %s: its seed, stream and offset, in the device's memory."):format(name) }) }
end

function declare.cause(name, text)
  return entry("cause", name, { doc = text })
end

function declare.status(name, dimension)
  local argument = declare.output(name, types.i32, { dimension }, { optional = true,
    doc = "Receives 0 for a good row, or the cause that marked it. The call then succeeds either way." })
  argument.is_status = true
  return argument
end

entries.metatable, entries.is_type_list = Entry, is_type_list

return entries
