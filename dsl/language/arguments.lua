-- The one check of arguments, for the language's functions and for any module that calls `strict`. A call must agree
-- with the function's annotations: no argument too many, missing or of the wrong kind, no unknown option, and no hole
-- or named entry in a list. Whatever else a function needs of a value, such as its range, it tests itself.

local annotations = require("language.annotations")
local errors = require("language.errors")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")

local fail, describe = errors.fail, objects.describe

local arguments = {}

---@param x any
---@return boolean
local function is_plain_table(x)
  return type(x) == "table" and not getmetatable(x)
end

---@param x any
---@return boolean # whether it is a table, or an object of a class that Lua code has made
local function is_authors_table(x)
  return type(x) == "table" and not trace.is_staged(x) and not types.is_type(x) and not objects.class_of(x)
end

---@alias Kind { [1]: string, [2]: fun(x: any): any } what to call it, and its test

---@type table<string, Kind>
local kinds = {
  any = { "anything", function() return true end },
  Value = { "a number", function(x) return trace.is_staged(x) or type(x) == "number" or type(x) == "boolean" end },
  Type = { "a type such as f32", types.is_type },
  integer = { "an integer known at build time", function(x) return type(x) == "number" and math.tointeger(x) end },
  number = { "a number known at build time", function(x) return type(types.plain(x)) == "number" end },
  boolean = { "true or false at build time", function(x) return type(x) == "boolean" end },
  string = { "a string", function(x) return type(x) == "string" end },
  table = { "a table", function(x) return type(x) == "table" and not trace.is_staged(x) end },
  ["function"] = { "a function", function(x) return type(x) == "function" end },
  ["nil"] = { "nil", function(x) return x == nil end },
  ["false"] = { "false", function(x) return x == false end },
  ["true"] = { "true", function(x) return x == true end },
}
for class, words in pairs({ Tensor = "a buffer", PerRow = "a per-row argument", Generator = "a generator",
  Variable = "a variable", Accumulator = "an accumulator", List = "a list", AnyInteger = "an any_integer" }) do
  kinds[class] = { words, function(x) return objects.class_of(x) == class end }
end

---@class Rule a Choice, with its names looked up
---@field kind Kind
---@field element Expected?
---@field fields table<string, Expected>?

---@class Expected
---@field choices Choice[]
---@field home string the file that states them
---@field what string? how messages name the argument
---@field rules Rule[]? made at the first use, when the classes that they name have been loaded

---@param fields Parameter[]
---@param home string
---@param into table<string, Expected>
---@return table<string, Expected>
local function by_name(fields, home, into)
  for _, field in ipairs(fields) do
    into[field.name] = into[field.name] or { choices = field.choices, home = home }
  end
  return into
end

---@param name string
---@param class table
---@param home string
---@return Rule
local function class_rule(name, class, home)
  local words = ("a%s %s"):format(name:find("^[AEIOU]") and "n" or "", name)
  if class.has_methods then
    return { kind = { words, function(x) return is_authors_table(x) and getmetatable(x) end } }
  end
  local fields = {}
  while class do
    by_name(class.fields, home, fields)
    class, home = annotations.find(class.parent or "", home)
  end
  return { kind = { name:find("s$") and "a table" or words, is_authors_table }, fields = fields }
end

---@param choices Choice[]
---@param home string
---@param rules Rule[]
---@return Rule[]
local function add_rules(choices, home, rules)
  for _, choice in ipairs(choices) do
    local rule = { kind = kinds[choice.parameters and "function" or choice.name] }
    if choice.element then
      rule.kind, rule.element = { "a list", is_plain_table }, { choices = choice.element, home = home }
    elseif choice.fields then
      rule.kind, rule.fields = { "a table", is_authors_table }, by_name(choice.fields, home, {})
    elseif choice.literal then
      rule.kind = { ("%q"):format(choice.literal), function(x) return x == choice.literal end }
    elseif not rule.kind then
      local found, file = annotations.find(choice.name, home)
      rule = not found and { kind = { choice.name, function(x) return x ~= nil end } } -- a generic's parameter
        or found.fields and class_rule(choice.name, found, file)
        or add_rules(found, file, rules) and nil
    end
    rules[#rules + 1] = rule
  end
  return rules
end

---@param t table
---@return any[] # in an order that is the same in every run
local function keys_of(t)
  local keys = {}
  for key in next, t do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b) return describe(a) < describe(b) end)
  return keys
end

local mismatch

---@param list table
---@param element Expected
---@param what string
---@return string?
local function list_mismatch(list, element, what)
  local last, count = 0, 0
  for _, key in ipairs(keys_of(list)) do
    if math.type(key) ~= "integer" or key < 1 then
      return ("%s is a list, and cannot have %s as a key"):format(what, describe(key))
    end
    last, count = math.max(last, key), count + 1
  end
  for i = 1, math.min(last, count + 1) do
    local problem = mismatch(list[i], element, ("entry %d of %s"):format(i, what))
    if problem then
      return problem
    end
  end
end

---@param t table
---@param fields table<string, Expected>
---@param owner string
---@return string?
local function fields_mismatch(t, fields, owner)
  for _, key in ipairs(keys_of(t)) do
    if not fields[key] and not fields["[" .. (math.type(key) or type(key)) .. "]"] then
      return ("%s has no option '%s'%s"):format(owner, key, errors.suggest(key, fields))
    end
  end
  for _, name in ipairs(keys_of(fields)) do
    local problem = not name:find("^%[") and mismatch(t[name], fields[name], ("'%s' of %s"):format(name, owner))
    if problem then
      return problem
    end
  end
end

---@param x any
---@param expected Expected
---@param what string
---@param owner string? what has the options, if x is a table of them
---@return string? problem
function mismatch(x, expected, what, owner)
  expected.rules = expected.rules or add_rules(expected.choices, expected.home, {})
  local problem
  for _, rule in ipairs(expected.rules) do
    if rule.kind[2](x) then
      local inner = is_plain_table(x) and (rule.element and list_mismatch(x, rule.element, what)
        or rule.fields and fields_mismatch(x, rule.fields, owner or what))
      if not inner then
        return nil
      end
      problem = problem or inner
    end
  end
  if problem then
    return problem
  end
  local wanted, takes_values = {}, false
  for _, rule in ipairs(expected.rules) do
    local is_implied = rule.kind == kinds["nil"] or takes_values and (rule.kind == kinds.integer
      or rule.kind == kinds.number)
    wanted[#wanted + 1] = not is_implied and rule.kind[1] or nil
    takes_values = takes_values or rule.kind == kinds.Value
  end
  local remedy = takes_values and objects.remedy(x)
  return ("%s must be %s, not %s%s"):format(what, table.concat(wanted, " or "), describe(x),
    remedy and "; " .. remedy or "")
end

---@class Form one way to call a function
---@field name string
---@field names string[]
---@field [integer] Expected
---@field rest Expected?

---@param name string
---@param parameters Parameter[]
---@param home string
---@return Form
local function form_of(name, parameters, home)
  local form = { name = name, names = {} }
  for i, parameter in ipairs(parameters) do
    local what = parameter.name == "..." and "a further argument" or ("'%s'"):format(parameter.name)
    local expected = { choices = parameter.choices, home = home, what = what .. " of " .. name }
    form.names[i], form[parameter.name == "..." and "rest" or i] = parameter.name, expected
  end
  return form
end

---@param form Form
---@param ... any
---@return string? problem
local function call_mismatch(form, ...)
  local given = table.pack(...)
  for i = 1, math.max(given.n, #form) do
    local expected = form[i] or form.rest
    if not expected and given[i] ~= nil then
      return arguments.too_many(form.name, form.names, given.n)
    end
    local problem = expected and mismatch(given[i], expected, expected.what, form.name)
    if problem then
      return i > given.n and ("%s(%s) lacks '%s'"):format(form.name, table.concat(form.names, ", "), form.names[i])
        or problem
    end
  end
end

---@param name string
---@param names string[]
---@param count integer
---@return string
function arguments.too_many(name, names, count)
  return ("%s(%s) takes %s, and got %d"):format(name, table.concat(names, ", "),
    #names == 0 and "no arguments" or #names == 1 and "1 argument" or #names .. " arguments", count)
end

---@param f function
---@param name string for messages
---@param read fun(): Parameter[], Parameter[][], string the parameters, the overloads and their file
---@param is_self (fun(x: any): any)? for a method
---@return function
local function checked(f, name, read, is_self)
  local forms
  return function(...)
    if not forms then
      local parameters, overloads, home = read()
      forms = {}
      for i, list in ipairs({ parameters, table.unpack(overloads) }) do
        forms[i] = form_of(name, list, home)
      end
    end
    if is_self and not is_self((...)) then
      fail("call %s(...) with a colon", name)
    end
    local first, problem = is_self and 2 or 1, nil
    for _, form in ipairs(forms) do
      local found = call_mismatch(form, select(first, ...))
      if not found then
        return f(...)
      end
      -- Of several forms, the one that has room for all the arguments is the one that was meant.
      problem = (not problem or select("#", ...) - first + 1 == #form) and found or problem
    end
    fail("%s", problem)
  end
end

-- Checks a function of the language against its declaration in editor.lua.
---@param f function
---@param name string a global's name, or `Class:method`
---@param shown string? for messages
---@return function
function arguments.declared(f, name, shown)
  local class = name:match("(%w+):")
  return checked(f, shown or name, function()
    local parameters, overloads = annotations.of_language(name)
    return parameters, overloads, annotations.language
  end, class and kinds[class][2])
end

---@generic T: table
---@param methods T
---@param class string in editor.lua
---@param shown string what messages call the object
---@return T
function arguments.methods(methods, class, shown)
  local checked_methods = {}
  for name, method in pairs(methods) do
    checked_methods[name] = arguments.declared(method, class .. ":" .. name, shown .. ":" .. name)
  end
  return checked_methods
end

local ANYTHING = { { name = "any" } }

---@param f function
---@param owner string
---@param key string
---@return function
local function annotated(f, owner, key)
  local about = debug.getinfo(f, "Su")
  local home, is_method = about.source:sub(2), debug.getlocal(f, 1) == "self"
  return checked(f, owner .. (is_method and ":" or ".") .. key, function()
    local stated, overloads = annotations.above(home, about.linedefined)
    local named, parameters = by_name(stated, home, {}), {}
    for i = is_method and 2 or 1, about.nparams + (about.isvararg and 1 or 0) do
      local name = debug.getlocal(f, i) or "..."
      parameters[#parameters + 1] = { name = name, choices = named[name] and named[name].choices or ANYTHING }
    end
    return parameters, overloads, home
  end, is_method and function(x) return is_authors_table(x) and x[key] end or nil)
end

-- The global `strict`.
---@generic T: table
---@param module T
---@param name string
---@return T
function arguments.strict(module, name)
  for key, x in next, module do
    local is_written_by_author = type(x) == "function" and debug.getinfo(x, "S").source:find("^@")
    if is_written_by_author and type(key) == "string" and not key:find("^__") then
      rawset(module, key, annotated(x, name, key))
    end
  end
  return module
end

return arguments
