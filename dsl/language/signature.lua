-- Makes an Operator of the table that follows `op "name"`: gathers its entries, numbers its arguments and dimensions,
-- and resolves the names by which they refer to each other.

local host = require("host")
local entries = require("language.entries")
local errors = require("language.errors")
local values = require("language.values")

local fail = errors.fail

---@class Operator
---@field name string
---@field doc string
---@field position string
---@field body function
---@field same_bits boolean?
---@field variables { name: string, types: Type[], first: Argument }[]
---@field arguments Argument[]
---@field named table<string, Argument>
---@field dimensions table names in order, and each name's number
---@field pairings table the `dimension` entries in order, and each name's options
---@field causes table entries in order, and each name's number

local signature = {}

---@param argument Argument
---@param format string
---@param ... any
local function fail_at(argument, format, ...)
  error(errors.mistake(argument.position, format:format(...)))
end

---@param operator Operator
---@param list any
---@param depth integer
local function gather(operator, list, depth)
  local last = 0
  for key in next, list do
    if math.type(key) ~= "integer" and depth > 0 then
      fail("a list of entries cannot have names in it; 'doc', 'types' and 'body' belong to the operator itself")
    end
    last = math.max(last, math.type(key) == "integer" and key or 0)
  end
  for i = 1, last do
    local given = list[i]
    if type(given) == "table" and not getmetatable(given) and depth < 16 then
      gather(operator, given, depth + 1)
    elseif getmetatable(given) ~= entries.metatable then
      fail("a signature holds entries such as input(...) and scalar(...), not %s", values.describe(given))
    elseif given.kind == "dimension" then
      table.insert(operator.pairings, given)
    elseif given.kind == "cause" then
      if operator.causes[given.name] then
        fail_at(given, "the cause '%s' is declared twice", given.name)
      end
      table.insert(operator.causes, given)
      operator.causes[given.name] = #operator.causes
    elseif operator.named[given.name] or given.name == "given" or given.name == "per_row_arguments" then
      fail_at(given, "the name '%s' is already taken in this operator", given.name)
    else
      -- Operators may share an entry, so each works on its own layer over it.
      local argument = setmetatable({ number = #operator.arguments }, { __index = given })
      table.insert(operator.arguments, argument)
      operator.named[given.name] = argument
    end
  end
end

---@param operator Operator
---@param argument Argument
---@param choices table<string, Type[]>
local function resolve_type(operator, argument, choices)
  local name = argument.variable
  if not choices[name] then
    fail_at(argument, "'%s' is not in this operator's 'types'%s", name, errors.suggest(name, choices))
  elseif not entries.is_type_list(choices[name]) then
    fail("types.%s must be a list of element types", name)
  elseif operator.named[name] then
    fail_at(argument, "the name '%s' is already taken in this operator", name)
  end
  argument.types = choices[name]
  for _, variable in ipairs(operator.variables) do
    if variable.name == name then
      argument.like = variable.first
      return
    end
  end
  if argument.options.optional then
    fail_at(argument, "the first tensor of type '%s' decides it, so '%s' cannot be optional", name, argument.name)
  end
  table.insert(operator.variables, { name = name, types = choices[name], first = argument })
end

-- A pairing with `unless` comes with a shared argument, such as `slot`, so it may name a dimension that no tensor has.
---@param operator Operator
local function resolve_pairings(operator)
  for _, pairing in ipairs(operator.pairings) do
    local rows, unless = pairing.options.begins_with or pairing.options.ends_with, pairing.options.unless
    if not operator.dimensions[rows] then
      fail_at(pairing, "no tensor has the dimension '%s'%s", rows, errors.suggest(rows, operator.dimensions))
    elseif unless and not operator.named[unless] then
      fail_at(pairing, "there is no argument '%s'%s", unless, errors.suggest(unless, operator.named))
    elseif not operator.dimensions[pairing.name] and not unless then
      fail_at(pairing, "no tensor has the dimension '%s'%s", pairing.name,
        errors.suggest(pairing.name, operator.dimensions))
    elseif operator.pairings[pairing.name] then
      fail_at(pairing, "the dimension '%s' is declared twice", pairing.name)
    end
    operator.pairings[pairing.name] = pairing.options
  end
end

---@param operator Operator
---@param choices table
local function resolve(operator, choices)
  local batch, generators = {}, 0
  for _, argument in ipairs(operator.arguments) do
    if argument.variable then
      resolve_type(operator, argument, choices)
    end
    for _, option in ipairs({ "alias", "like" }) do
      local name = argument.options[option]
      local other = operator.named[name]
      if name and not (other and other.types and (option == "alias" or other.number < argument.number)) then
        fail_at(argument, "the %s of '%s' must name %s tensor, not %s%s", option, argument.name,
          option == "like" and "an earlier" or "another", values.describe(name), errors.suggest(name, operator.named))
      end
      argument[option] = other or argument[option]
    end
    for _, axis in ipairs(argument.axes) do
      if operator.named[axis] or choices[axis] or axis == "given" or axis == "per_row_arguments" then
        fail_at(argument, "the name '%s' is already taken in this operator", axis)
      elseif type(axis) == "string" and not operator.dimensions[axis] then
        operator.dimensions[axis] = #operator.dimensions
        table.insert(operator.dimensions, axis)
      end
    end
    if #argument.axes > 1 or argument.kind == "per_row" or argument.is_status then
      batch[argument.axes[1]] = type(argument.axes[1]) == "string"
    end
    generators = generators + (argument.kind == "generator" and 1 or 0)
  end
  for _, argument in ipairs(operator.arguments) do
    argument.strided = argument.options.strided or #argument.axes == 1 and batch[argument.axes[1]]
  end
  local abi = host.abi
  if #operator.arguments > abi.max_arguments or #operator.dimensions > abi.max_dimensions or generators > 1
    or #operator.causes >= 1 << abi.cause_bits then
    fail("an operator has at most %d arguments, %d dimensions, %d causes and one generator", abi.max_arguments,
      abi.max_dimensions, (1 << abi.cause_bits) - 1)
  end
end

---@param name string
---@param definition any
---@return Operator
function signature.operator(name, definition)
  local operator = { name = name, doc = definition.doc or "", body = definition.body, same_bits = definition.same_bits,
    position = host.position(), variables = {}, arguments = {}, named = {}, dimensions = {}, causes = {},
    pairings = {} }
  gather(operator, definition, 0)
  if #operator.arguments == 0 then
    fail("op \"%s\" has no arguments; declare at least an output", name)
  end
  resolve(operator, definition.types or {})
  resolve_pairings(operator)
  return operator
end

-- Drops the variants that a build does not want.
---@param operator Operator
---@param wanted table<string, boolean> by type name
function signature.narrow(operator, wanted)
  for _, variable in ipairs(operator.variables) do
    local kept = {}
    for _, T in ipairs(variable.types) do
      kept[#kept + 1] = wanted[T.name] and T or nil
    end
    variable.types = #kept > 0 and kept or variable.types
    for _, argument in ipairs(operator.arguments) do
      argument.types = argument.variable == variable.name and variable.types or argument.types
    end
  end
end

return signature
