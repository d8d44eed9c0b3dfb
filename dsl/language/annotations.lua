-- Reads the LuaLS annotations (`---@param`, `---@class`, `---@field`, `---@alias`) of loaded files. An editor, the
-- library's reference and arguments.lua thus all work from one statement of what a function takes.

local errors = require("language.errors")

---@class Choice one side of a `|`. Just one field is set
---@field name string? a class, an alias or one of Lua's types
---@field literal string?
---@field element Choice[]? of a list
---@field fields Parameter[]? of a table that is written out, as in `{ ordered: boolean }`
---@field parameters Parameter[]? of a function

---@class Parameter also a field of a class
---@field name string "..." for the rest, and "[...]" for fields with computed keys
---@field choices Choice[]

---@class Class
---@field fields Parameter[]
---@field parent string?
---@field has_methods boolean a Lua table stands below it, so it describes objects, and not tables of options

local annotations = {}

---@type string the file that declares the language's own functions
annotations.language = ""

local SCOPES = { package = true, private = true, protected = true, public = true }

local parse_parameters

---@param text string
---@param at integer
---@return Choice[] choices, integer next
local function parse_primary(text, at)
  local inside, after = text:match("^fun(%b())()", at)
  if inside then
    -- What a function returns is not checked, and must only be skipped.
    return { { parameters = parse_parameters(inside) } }, text:find("^:", after) and #text + 1 or after
  end
  inside, after = text:match("^(%b())()", at)
  if inside then
    return annotations.parse_type(inside:sub(2, -2)), after
  end
  inside, after = text:match("^(%b{})()", at)
  if inside then
    return { { fields = parse_parameters(inside) } }, after
  end
  inside, after = text:match('^"([^"]*)"()', at)
  if inside then
    return { { literal = inside } }, after
  end
  inside, after = text:match("^([%w_.]*)()", at)
  return { { name = inside } }, text:match("^%b<>()", after) or after
end

---@param text string a type, and perhaps a description after it
---@return Choice[]
function annotations.parse_type(text)
  local all, at = {}, text:match("^%s*()")
  while at do
    local choices, after = parse_primary(text, at)
    while text:find("^%[%]", after) do
      choices, after = { { element = choices } }, after + 2
    end
    table.move(choices, 1, #choices, #all + 1, all)
    if text:find("^%?", after) then
      all[#all + 1], after = { name = "nil" }, after + 1
    end
    at = text:match("^%s*|%s*()", after)
  end
  return all
end

---@param name string perhaps with a `?`
---@param text string
---@return Parameter
local function parameter(name, text)
  local choices = annotations.parse_type(text)
  choices[#choices + 1] = name:find("%?$") and { name = "nil" } or nil
  return { name = name:match("[^?]*"), choices = choices }
end

---@param text string `name: type` pairs between commas, inside brackets
---@return Parameter[]
function parse_parameters(text)
  local parameters, depth = {}, 0
  local separated = text:sub(2, -2):gsub("[(){}<>,]", function(symbol)
    depth = depth + (symbol:find("[({<]") and 1 or symbol == "," and 0 or -1)
    return symbol == "," and depth == 0 and "\n" or nil
  end)
  for piece in separated:gmatch("[^\n]+") do
    local name, rest = piece:match("^%s*([%w_.%[%]]+%??):(.*)")
    parameters[#parameters + 1] = name and parameter(name, rest)
  end
  return parameters
end

---@param path string
---@param line integer
---@return Parameter[] parameters, Parameter[][] overloads in the comment that ends just above the line
function annotations.above(path, line)
  local lines, parameters, overloads = errors.lines(path), {}, {}
  while lines[line - 1] and lines[line - 1]:find("^%-%-") do
    line = line - 1
    local name, rest = lines[line]:match("^%-%-%-@param (%S+) (.*)")
    if name then
      table.insert(parameters, 1, parameter(name, rest))
    end
    local overload = lines[line]:match("^%-%-%-@overload fun(%b())")
    overloads[#overloads + 1] = overload and parse_parameters(overload)
  end
  return parameters, overloads
end

---@type table<string, table<string, Class|Choice[]>> by file, then by name
local declared = {}

---@param path string
---@return table<string, Class|Choice[]>
local function declarations(path)
  if not declared[path] then
    local found, class = {}, nil
    for _, line in ipairs(errors.lines(path)) do
      line = line:gsub("^(%S+) %(%a+%)", "%1"):gsub("^(%-%-%-@field) (%a+) ([%w_%[]%S* )", function(tag, scope, name)
        return SCOPES[scope] and tag .. " " .. name
      end)
      local tag, name, rest = line:match("^%-%-%-@(%a+) ([^%s:]+)(.*)")
      if tag == "class" then
        class = { fields = {}, parent = rest:match("^%s*:%s*([%w_.]+)"), has_methods = false }
        found[name] = class
      elseif tag == "field" and class then
        table.insert(class.fields, parameter(name, rest))
      elseif tag == "alias" then
        found[name] = annotations.parse_type(rest)
      elseif class and not line:find("^%-%-") then
        class.has_methods, class = line ~= "", nil
      end
    end
    declared[path] = found
  end
  return declared[path]
end

-- A name means what its own file declares, then the language, then any other module of the same library.
---@param name string
---@param home string the file that uses the name
---@return any declaration a Class, an alias's choices, or nil
---@return string file
function annotations.find(name, home)
  local paths = {}
  for path in next, errors.sources do
    paths[#paths + 1] = (errors.in_library(path) or not errors.in_library(home)) and path or nil
  end
  table.sort(paths)
  for _, path in ipairs({ home, annotations.language, table.unpack(paths) }) do
    if declarations(path)[name] then
      return declarations(path)[name], path
    end
  end
  return nil, home
end

---@param name string a global of the language, `Class:method`, or the alias of a function type
---@return Parameter[] parameters, Parameter[][] overloads
function annotations.of_language(name)
  local path = annotations.language
  local class, method = name:match("(%w+):(.*)")
  for _, field in ipairs(class and declarations(path)[class].fields or {}) do
    if field.name == method then
      return { table.unpack(field.choices[1].parameters, 2) }, {}
    end
  end
  if declarations(path)[name] then
    return declarations(path)[name][1].parameters, {}
  end
  local lines = errors.lines(path)
  for number, line in ipairs(lines) do
    if line:find("function " .. name .. "(", 1, true) == 1 then
      return annotations.above(path, number)
    elseif line:find(" = %.%.%.$") and line:find("%f[%w_.]" .. name .. "[, ]") then
      local choice = annotations.parse_type(lines[number - 1]:match("@type (.*)"))[1]
      return (choice.name and declarations(path)[choice.name][1] or choice).parameters, {}
    end
  end
  error(path .. " does not declare " .. name)
end

return annotations
