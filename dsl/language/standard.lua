-- The part of Lua's standard library that definitions get. None of it reaches outside, gives a result that changes
-- from run to run, or mistakes a staged value for a plain one in silence.

local errors = require("language.errors")
local hooks = require("language.hooks")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local fail, is_staged = errors.fail, trace.is_staged

local standard = { math = {}, string = {}, table = {}, utf8 = {} }

for name in ("error rawequal rawlen select tonumber type"):gmatch("%S+") do
  standard[name] = _G[name]
end

---@param x any
---@return boolean # whether Lua would show it as an address
local function is_object(x)
  return type(x) == "table" or type(x) == "function"
end

function standard.tostring(x)
  return is_object(x) and values.describe(x) or tostring(x)
end

-- Every string has these two as methods, so they change for the compiler too.
local format = string.format
rawset(string, "dump", nil)
rawset(string, "format", function(pattern, ...)
  if type(pattern) == "string" and pattern:gsub("%%%%", ""):find("%%[-%d]*p") then
    fail("%s gives an address, and builds must repeat", "'%p'")
  end
  local arguments = table.pack(...)
  for i = 1, arguments.n do
    arguments[i] = is_object(arguments[i]) and values.describe(arguments[i]) or arguments[i]
  end
  return format(pattern, table.unpack(arguments, 1, arguments.n))
end)

for _, library in ipairs({ "math", "string", "table", "utf8" }) do
  for name, x in pairs(_G[library]) do
    standard[library][name] = x
  end
end
standard.math.random, standard.math.randomseed = nil, nil

for name in ("abs acos asin atan ceil cos exp floor fmod log max min modf sin sqrt tan ult"):gmatch("%S+") do
  standard.math[name] = function(...)
    for _, x in ipairs({ ... }) do
      if is_staged(x) then
        fail("math.%s works at build time, on plain numbers; for staged ones use %s", name,
          values.builtins[name] and name .. "(...)" or 'the operators, or require "tombola.math"')
      end
    end
    return math[name](...)
  end
end

-- Tables

function standard.rawget(t, key)
  return rawget(t, objects.key(key, t))
end

function standard.rawset(t, key, x)
  return rawset(hooks.target(t), objects.key(key, t), x)
end

function standard.table.insert(t, ...)
  return table.insert(hooks.target(t), ...)
end

function standard.table.remove(t, ...)
  return table.remove(hooks.target(t), ...)
end

function standard.table.move(from, first, last, at, to)
  return table.move(from, first, last, at, hooks.target(to or from))
end

function standard.table.pack(...)
  return trace.own(table.pack(...))
end

-- Lua's sort picks its pivots by the clock, so ties are broken by position.
function standard.table.sort(t, less)
  local items, order = table.move(hooks.target(t), 1, #t, 1, {}), {}
  local function before(i, j)
    local result = (less or hooks.less)(items[i], items[j])
    if is_staged(result) then
      fail("table.sort works at build time, and cannot order staged values")
    end
    return result
  end
  for i = 1, #items do
    order[i] = i
  end
  table.sort(order, function(i, j)
    return before(i, j) or i < j and not before(j, i)
  end)
  for i, from in ipairs(order) do
    t[i] = items[from]
  end
end

---@param key any
---@return integer, any
local function key_order(key)
  if types.is_type(key) then
    return 4, key.id
  end
  local class = ({ number = 1, string = 2, boolean = 3 })[type(key)]
  if not class then
    fail("pairs cannot visit %s as a key in a fixed order, and builds must repeat; use a list", values.describe(key))
  end
  return class, class == 3 and tostring(key) or key
end

---@param name string
---@param t any
local function need_table(name, t)
  if type(t) ~= "table" or is_staged(t) then
    fail("%s takes a table, not %s", name, values.describe(t))
  elseif (getmetatable(t) or {}).is_buffer then
    fail("%s cannot walk %s, whose elements exist only at run time; use sweep or range", name, tostring(t))
  end
end

function standard.ipairs(t)
  need_table("ipairs", t)
  return ipairs(t)
end

function standard.pairs(t)
  need_table("pairs", t)
  local keys, at = {}, 0
  for key in next, t do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    local a_class, a_key = key_order(a)
    local b_class, b_key = key_order(b)
    return a_class < b_class or a_class == b_class and a_key < b_key
  end)
  return function()
    repeat
      at = at + 1
    until keys[at] == nil or t[keys[at]] ~= nil
    if keys[at] ~= nil then
      return keys[at], t[keys[at]]
    end
  end
end

-- Metatables. Those of the language's own objects stay out of reach.

local authors = setmetatable({}, { __mode = "k" })

function standard.getmetatable(x)
  return authors[getmetatable(x) or false] and getmetatable(x) or nil
end

function standard.setmetatable(t, metatable)
  if getmetatable(t) ~= standard.getmetatable(t) then
    fail("%s cannot take another metatable", values.describe(t))
  elseif type(metatable) == "table" then
    if rawget(metatable, "__gc") or rawget(metatable, "__mode") then
      fail("__gc and __mode depend on when garbage is collected, and builds must repeat")
    end
    authors[metatable] = true
  end
  return setmetatable(hooks.target(t), metatable)
end

-- An error that leaves a staged branch or loop unfinished cannot be caught.

function standard.xpcall(f, handler, ...)
  local region, escaped = trace.region, nil
  local results = table.pack(xpcall(f, function(problem)
    if trace.region == region then
      return handler(errors.plain(problem))
    end
    escaped = errors.locate(problem)
  end, ...))
  if escaped then
    error(escaped)
  end
  return table.unpack(results, 1, results.n)
end

function standard.pcall(f, ...)
  return standard.xpcall(f, hooks.pass, ...)
end

return standard
