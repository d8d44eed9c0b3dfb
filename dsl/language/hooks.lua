-- What rewritten definitions call; rewriter.lua shows where. On plain values each hook acts as Lua would.

local buffers = require("language.buffers")
local control = require("language.control")
local fail = require("language.errors").fail
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local is_staged = trace.is_staged

local hooks = { branch = control.branch, loop = control.loop, negate = control.negate, key = objects.key,
  exit = require("language.exits") }

---@param t table that a constructor has just made
---@param entries integer how many it listed. Lua forgets that, where the last ones are nil
---@return table
function hooks.table(t, entries)
  if entries > 0 and rawequal(t[entries], nil) then
    objects.written_lengths[t] = entries
  end
  return trace.own(t)
end

-- Comparing a staged value with nil, a string or a table is a build-time question about what it is.
---@param x any
---@param y any
---@return boolean
local function compares_at_run_time(x, y)
  objects.check_comparison(x, y)
  objects.check_comparison(y, x)
  if is_staged(y) then
    x, y = y, x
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

-- What `c and x` gives for a plain c that holds. The `or` that follows then picks x, and does not ask about it.
local Picked = {}

---@param word string
---@param condition Node under which the right side runs
---@param right function
---@param ... any
---@return any
local function short_circuit(word, condition, right, ...)
  local arguments = table.pack(...)
  return control.choose(condition, function()
    local x = right(table.unpack(arguments, 1, arguments.n))
    x = getmetatable(x) == Picked and x[1] or x
    objects.refuse(x)
    if x ~= nil and type(x) ~= "boolean" and not is_staged_boolean(x) then
      fail("after a staged condition, '%s' needs a boolean, not %s; to pick a value write 'c and x or y'", word,
        values.describe(x))
    end
    return x or false
  end, function()
    return word == "or"
  end)
end

function hooks.both(x, right, ...)
  if is_staged_boolean(x) then
    return short_circuit("and", x, right, ...)
  end
  return objects.condition(x) and right(...)
end

-- With a staged c, `c and x or y` picks between two numbers, so `c and x` alone has no value to give. It gives this
-- pair of the condition and the number. Only `guard` makes one, and the `or` that follows takes it apart.
local Guarded = {}

---@param x any
---@return boolean
local function is_number(x)
  return type(x) == "number" or is_staged(x) and not is_staged_boolean(x)
end

-- The `and` of `c and x or y`.
function hooks.guard(c, right, ...)
  if not is_staged_boolean(c) then
    local x = objects.condition(c) and right(...)
    return type(x) == "table" and not is_staged_boolean(x) and setmetatable({ x }, Picked) or x
  end
  local arguments = table.pack(...)
  local x ---@type any
  local merged = control.choose(c, function()
    x = right(table.unpack(arguments, 1, arguments.n))
    objects.refuse(x)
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
    value = getmetatable(value) == Picked and value[1] or value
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
    elseif getmetatable(x) == Picked then
      return is_last and x[1] or x
    end
    -- Any other x is passed on as Lua would, so that `x or default` works. A test of the result is refused then.
    objects.refuse_optional(x)
    return x or right(...)
  end
end

hooks.either, hooks.alternative = or_hook(true), or_hook(false)

function hooks.bound(x)
  objects.refuse(x)
  if is_staged(x) then
    fail("a numeric 'for' unrolls at build time and cannot take a staged bound; use 'for i in range(n)'")
  end
  return x
end

---@param t any
---@param event "__index"|"__newindex"
---@return boolean # whether a function takes the key, and so may stage an access with it
local function computes_keys(t, event)
  local metatable = getmetatable(t)
  return type(metatable) == "table" and type(rawget(metatable, event)) == "function"
    and (metatable.is_buffer or not objects.remedy(t))
end

function hooks.at(t, key)
  if type(t) ~= "table" and type(t) ~= "string" or is_staged(t) then
    fail("%s cannot be indexed; only buffers and tables can", values.describe(t))
  end
  return t[computes_keys(t, "__index") and key or objects.key(key, t)]
end

function hooks.named(name, ...)
  if (...) ~= nil then
    buffers.give_name((...), name)
  end
  return ...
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
  elseif is_staged(t) or types.is_type(t) or objects.class_of(t) or metatable and metatable.is_read_only then
    fail("%s cannot be written into; only buffers and tables can", values.describe(t))
  elseif crosses_staging(trace.birth(t), trace.region) then
    fail("this table was made outside the staged branch or loop that writes to it; "
      .. "use locals, or index a tensor or scratch")
  end
  return t
end

-- The `t` of `t[key] = x`.
function hooks.keyed_target(t)
  hooks.target(t)
  if type(t) ~= "table" or computes_keys(t, "__newindex") then
    return t
  end
  return setmetatable({}, { __newindex = function(_, key, x) t[objects.key(key, t)] = x end })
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
    fail("'%s' cannot leave a staged branch or loop here, since this function has a label in the middle of a block; "
      .. "use 'else' or 'break' in place of that label", word)
  end
end

return hooks
