-- What rewritten definitions call; rewriter.lua shows where. On plain values each hook acts as Lua would.

local control = require("language.control")
local fail = require("language.errors").fail
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local is_staged = trace.is_staged

local hooks = { branch = control.branch, loop = control.loop, negate = control.negate, table = trace.own }

-- Comparing a staged value with nil, a string or a table is a build-time question about what it is.
---@param x any
---@param y any
---@return boolean
local function compares_at_run_time(x, y)
  if is_staged(y) or type(y) == "number" and not is_staged(x) then
    x, y = y, x
  end
  if is_staged(x) or type(x) == "number" then
    values.refuse_holder(y)
  end
  return is_staged(x) and (is_staged(y) or type(y) == "number" or type(y) == "boolean")
end

function hooks.equal(x, y)
  return compares_at_run_time(x, y) and values.equal(x, y) or x == y
end

function hooks.unequal(x, y)
  return compares_at_run_time(x, y) and values.unequal(x, y) or x ~= y
end

function hooks.less(x, y)
  return (is_staged(x) or is_staged(y)) and values.less(x, y) or x < y
end

function hooks.at_most(x, y)
  return (is_staged(x) or is_staged(y)) and values.at_most(x, y) or x <= y
end

function hooks.greater(x, y)
  return hooks.less(y, x)
end

function hooks.at_least(x, y)
  return hooks.at_most(y, x)
end

---@param x any
---@return boolean
local function is_staged_boolean(x)
  return is_staged(x) and x.type == types.boolean
end

---@param word string
---@param condition Node under which the right side runs
---@param right function
---@param ... any
---@return any
local function short_circuit(word, condition, right, ...)
  local arguments = table.pack(...)
  return control.choose(condition, function()
    local x = right(table.unpack(arguments, 1, arguments.n))
    if x ~= nil and type(x) ~= "boolean" and not is_staged_boolean(x) then
      fail("after a staged condition, '%s' needs a boolean, not %s; to pick a value write 'c and x or y'", word,
        values.describe(x))
    end
    return x or false
  end, function()
    return word == "or"
  end)
end

-- A staged number is true, as every number is in Lua, so `x or default` works.
function hooks.both(x, right, ...)
  if is_staged_boolean(x) then
    return short_circuit("and", x, right, ...)
  end
  return x and right(...)
end

-- What `c and x` gives for a number x. Only `guard` makes one, and the `or` that follows takes it apart.
local Guarded = {}

---@param x any
---@return boolean
local function is_number(x)
  return type(x) == "number" or is_staged(x) and not is_staged_boolean(x)
end

-- The `and` of `c and x or y`.
function hooks.guard(c, right, ...)
  if not is_staged_boolean(c) then
    return c and right(...)
  end
  local arguments = table.pack(...)
  local x ---@type any
  local merged = control.choose(c, function()
    x = right(table.unpack(arguments, 1, arguments.n))
    if x ~= nil and type(x) ~= "boolean" and type(x) ~= "number" and not is_staged(x) then
      fail("a staged condition picks between numbers or booleans, and this is %s; use 'if'", values.describe(x))
    end
    return x or false
  end, function()
    return is_staged(x) and is_number(x) and values.typed(x.type, 0) or type(x) == "number" and x
  end)
  return is_number(x) and setmetatable({ condition = c, value = merged }, Guarded) or merged
end

---@param guarded table
---@param right fun(): any
---@param is_last boolean whether no `or` follows
---@return any
local function otherwise(guarded, right, is_last)
  local value, holds, goes_on = guarded.value, true, false
  local branch = control.branch({ { "the result" }, { "the condition" } }, function() return value, holds end,
    function(...) value, holds = ... end)
  if branch:test(control.negate(guarded.condition)) then
    value = right()
    if getmetatable(value) == Guarded then
      value, holds, goes_on = value.value, value.condition, true
    elseif not is_last and not value then
      value, holds, goes_on = guarded.value, false, true
    elseif not is_number(value) then
      fail("'c and x or y' picks between numbers here, and y is %s", values.describe(value))
    end
  end
  branch:finish()
  return goes_on and setmetatable({ condition = holds, value = value }, Guarded) or value
end

---@param is_last boolean
---@return function
local function or_hook(is_last)
  return function(x, right, ...)
    if getmetatable(x) == Guarded then
      local arguments = table.pack(...)
      return otherwise(x, function() return right(table.unpack(arguments, 1, arguments.n)) end, is_last)
    elseif is_staged_boolean(x) then
      return short_circuit("or", control.negate(x), right, ...)
    end
    return x or right(...)
  end
end

hooks.either, hooks.alternative = or_hook(true), or_hook(false)

function hooks.bound(x)
  if is_staged(x) then
    fail("a numeric 'for' unrolls at build time and cannot take a staged bound; use 'for i in range(n)'")
  end
  return x
end

function hooks.at(t, key)
  if type(t) ~= "table" and type(t) ~= "string" or is_staged(t) then
    fail("%s cannot be indexed; only buffers and tables can", values.describe(t))
  elseif is_staged(key) and not getmetatable(t) and (t[0] ~= nil or t[1] ~= nil) then
    fail("a Lua table exists only at build time, and cannot take a staged index; use where, or copy it to scratch")
  end
  return t[key]
end

function hooks.pass(...)
  return ...
end

function hooks.region()
  return trace.region
end

---@param birth Region?
---@param here Region?
---@return boolean # whether a write would happen once at build time but conditionally at run time
local function crosses_staging(birth, here)
  return here ~= nil and here.parent ~= nil and birth ~= here
end

function hooks.target(t)
  local metatable = getmetatable(t)
  if type(t) ~= "table" or metatable and metatable.is_buffer then
    return t
  elseif is_staged(t) or types.is_type(t) or metatable and metatable.is_sealed then
    fail("%s cannot be written into; only buffers and tables can", values.describe(t))
  elseif crosses_staging(trace.birth(t), trace.region) then
    fail("this table was made outside the staged branch or loop that writes to it; use locals, or scratch")
  end
  return t
end

---@param name string
---@param birth Region?
---@param outermost Flow? the function's own constructs merge what they assign
function hooks.upvalue(name, birth, outermost)
  if crosses_staging(birth, outermost and outermost.start or trace.region) then
    fail("'%s' belongs to an enclosing function, and this one runs inside a staged branch or loop; return the "
      .. "new value and assign it there, or in a sweep add to an accumulator such as sum(f32)", name)
  end
end

function hooks.global(name)
  if trace.region then
    fail("'%s' is not a local; declare it with 'local %s'", name, name)
  end
end

---@param word string
---@param outermost Flow
function hooks.jump(word, outermost)
  if trace.region ~= outermost.start then
    fail("'%s' cannot leave a staged branch or loop; assign a local, and use 'else' or 'break'", word)
  end
end

return hooks
