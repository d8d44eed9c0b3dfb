-- Objects: buffers, per-row arguments, variables, accumulators and whatever a library has `sealed`. They hold values,
-- and are easily mistaken for them. Lua would take each as true, as unequal to every number, and as having nil in any
-- field, all without a word. The rules here refuse those uses, and name the remedy.

local errors = require("language.errors")
local trace = require("language.trace")
local types = require("language.types")

local fail, is_staged = errors.fail, trace.is_staged

local objects = {}

---@type table<table, { class: string?, remedy: string }> by metatable
local sealed = setmetatable({}, { __mode = "k" })

---@type table<table, string> the names of the arguments that a call may leave out, by their staged form
local optional = setmetatable({}, { __mode = "k" })

-- Each whole workspace, scratch and table of constants. `if buffer then` can only ask whether one was made.
---@type table<table, true>
objects.always_true = setmetatable({}, { __mode = "k" })

-- How many entries were written in the constructor of a list that ends in nil, so that a library can refuse it.
---@type table<table, integer>
objects.written_lengths = setmetatable({}, { __mode = "k" })

---@param x any
---@return string # for a message
function objects.describe(x)
  if is_staged(x) then
    return "a staged " .. x.type.name
  elseif type(x) == "table" and not (getmetatable(x) or {}).__tostring or type(x) == "function" then
    return "a " .. type(x)
  end
  return type(x) == "string" and ("the string %q"):format(x:sub(1, 40)) or tostring(x)
end

---@param x any
---@return string? # how to get at a value, if x is an object
function objects.remedy(x)
  local about = sealed[getmetatable(x)]
  return about and about.remedy
end

---@param x any
---@return string? # its class in editor.lua, if x is one of the language's own objects
function objects.class_of(x)
  local about = sealed[getmetatable(x)]
  return about and about.class
end

-- Refuses an object where a number was meant.
---@param x any
---@return nil
function objects.refuse(x)
  if objects.remedy(x) then
    fail("%s is not a number; %s", tostring(x), objects.remedy(x))
  end
end

---@param metatable table
---@return fun(object: table, key: any): any
local function known_fields_only(metatable)
  local index = rawget(metatable, "__index") or {}
  return function(object, key)
    local x
    if type(index) == "function" then
      x = index(object, key)
    else
      x = index[key]
    end
    if x == nil and type(key) == "string" then
      local hint = errors.suggest(key, object)
      fail("%s has no '%s'%s", tostring(object), key,
        hint == "" and type(index) == "table" and errors.suggest(key, index) or hint)
    end
    return x
  end
end

-- Makes objects of the tables that have this metatable.
---@generic T: table
---@param metatable T
---@param name string|fun(object: table): string
---@param remedy string how to get at a value
---@param class string? for the language's own
---@return T
function objects.seal(metatable, name, remedy, class)
  local fields = metatable --[[@as table]]
  sealed[fields] = { class = class, remedy = remedy }
  fields.__tostring = type(name) == "string" and function() return name end or name
  fields.__index = known_fields_only(fields)
  fields.__len = rawget(fields, "__len") or function(x) fail("%s has no length; %s", tostring(x), remedy) end
  for event in ("add sub mul div idiv mod pow unm band bor bxor bnot shl shr lt le"):gmatch("%a+") do
    fields["__" .. event] = rawget(fields, "__" .. event) or function(x, y)
      objects.refuse(x)
      objects.refuse(y)
    end
  end
  return metatable
end

---@param x table the staged form of an argument that has no default
---@param name string
function objects.mark_optional(x, name)
  optional[x] = name
end

-- Refuses `a.name or 3` and `a.name == nil`, by which Lua would ask whether an argument was given.
---@param x any
function objects.refuse_optional(x)
  if optional[x] then
    fail("'%s' is never nil, even when the call leaves it out; test a.given.%s", optional[x], optional[x])
  end
end

-- The rule for `if`, `while`, `until`, `not` and the left side of `and`: a plain value or a staged boolean.
---@param x any
---@return any x
function objects.condition(x)
  if type(x) ~= "table" or is_staged(x) and x.type == types.boolean or objects.always_true[x] then
    return x
  end
  objects.refuse_optional(x)
  if is_staged(x) then
    fail("a staged condition must be boolean, not %s; compare it, as in x ~= 0, or with nil", x.type.name)
  elseif objects.remedy(x) then
    fail("%s is neither true nor false; %s", tostring(x), objects.remedy(x))
  end
  return x
end

-- The rule for `==` and `~=`: an object may be compared with nil, a string or a plain table, which asks what it is.
---@param x any
---@param y any
function objects.check_comparison(x, y)
  if y == nil then
    objects.refuse_optional(x)
  elseif type(y) == "number" or type(y) == "boolean" or is_staged(y) or objects.remedy(y) then
    objects.refuse(x)
  end
end

---@param t any
---@return boolean
local function has_numbers_as_keys(t)
  for key in next, type(t) == "table" and t or {} do
    if type(key) == "number" then
      return true
    end
  end
  return false
end

-- The rule for the key of a Lua table, which is looked up once, at build time. An object may stand for itself, as in a
-- set of buffers, but not for a number.
---@param key any
---@param t any
---@return any key
function objects.key(key, t)
  if is_staged(key) or objects.remedy(key) and has_numbers_as_keys(t) then
    fail("a Lua table exists only at build time, and cannot take %s as a key; use constants(T, { ... })",
      objects.describe(key))
  end
  return key
end

return objects
