-- State that belongs to a group or a tile: accumulators, through which the iterations of its sweeps combine, and the
-- variables, histograms and lists of the language. reductions.lua builds the globals `sum` and its kin on these.

local allocation = require("language.allocation")
local arguments = require("language.arguments")
local buffers = require("language.buffers")
local control = require("language.control")
local errors = require("language.errors")
local iteration = require("language.iteration")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, fail, i32, i64 = trace.emit, errors.fail, types.i32, types.i64

local accumulators = {}

local combines = { sum = 0, minimum = 1, maximum = 2, union = 3, prefix_sum = 4 } -- ir_combine

local accumulator_class = objects.seal({
  __index = arguments.methods({
    add = function(self, x) return self.adder(x) end,
    get = function(self) return self.getter() end,
  }, "Accumulator", "accumulator"),
}, function(self) return self.name end, "read it with ':get()'", "Accumulator")

---@param name string
---@param add fun(x: any): any
---@param get fun(): any
---@param node Node?
---@return any
function accumulators.object(name, add, get, node)
  return setmetatable({ name = name, adder = add, getter = get, node = node }, accumulator_class)
end

-- An accumulator that the IR has, for the current group or tile.
---@param kind string
---@param T Type
---@param name string?
---@return any
function accumulators.new(kind, T, name)
  name = name or ("a " .. kind:gsub("_", " "))
  local node = emit({ op = "ACCUMULATOR", type = T, immediate = combines[kind] })
  return accumulators.object(name, function(x)
    trace.check_visible(node)
    if kind == "prefix_sum" then
      buffers.need_index_order(node, name)
      return emit({ op = "SCAN", type = T, a = node, b = values.typed(T, x) })
    end
    emit({ op = "ACCUMULATE", type = T, a = node, b = values.typed(T, x) })
  end, function()
    trace.check_visible(node)
    if trace.level() ~= trace.level(node.region) then
      fail("%s cannot be read inside a sweep; call ':get()' after the sweep that adds to it, and keep that in a local",
        name)
    end
    return emit({ op = "TOTAL", type = T, a = node })
  end, node)
end

local Variable = {}

function Variable:get()
  if trace.level() and not self.level then
    fail("a kernel cannot read the host's variable; read it into a local before the launch")
  end
  return emit({ op = "GET", type = self.node.type, a = self.node })
end

function Variable:set(x)
  if (trace.level() or false) ~= self.level then
    fail("this variable is read-only inside a kernel or sweep that began after it; use an accumulator")
  end
  emit({ op = "SET", type = self.node.type, a = self.node, b = values.typed(self.node.type, x) })
end

local variable_class = objects.seal({ __index = arguments.methods(Variable, "Variable", "variable") }, "a variable",
  "read it with ':get()'", "Variable")

-- Run-time state that, unlike a local, can live in a table or an upvalue.
function accumulators.variable(initial)
  local T = values.natural_type(initial) or fail("a variable needs a typed value, as in variable(f32(0))")
  local cell = setmetatable({ node = emit({ op = "VARIABLE", type = T }), level = trace.level() or false },
    variable_class)
  cell:set(initial)
  return cell
end

function accumulators.histogram(bins)
  local counts = allocation.scratch(i32, bins)
  control.each(iteration.sweep(bins), function(i)
    counts[i] = 0
  end)
  return counts
end

local List = {}

function List:append(...)
  if select("#", ...) ~= rawlen(self) then
    fail("this list has %d columns, and append got %d values", rawlen(self), select("#", ...))
  end
  local entry = { ... }
  local place = self.ordered and self.counted:add(1) or i64(types.u32(buffers.take(self.claimed, 0, false)))
  control.choose(values.less(place, self.capacity), function()
    for i, column in ipairs(self) do
      column[place] = entry[i]
    end
  end)
end

function List:offered()
  return self.ordered and self.counted:get() or i64(types.u32(self.claimed[0]))
end

function List:count()
  return values.builtins.min(self:offered(), self.capacity)
end

function List:overflowed()
  return values.less(self.capacity, self:offered())
end

local list_class = objects.seal({ __index = arguments.methods(List, "List", "list") }, "a list",
  "use ':count()', or index a column, as in kept[1][i]", "List")

function accumulators.list(capacity, columns, options)
  if #columns == 0 then
    fail("list takes a capacity and a list of types, as in list(256, { f32, i32 })")
  end
  local list = { capacity = capacity, ordered = (options or {}).ordered ~= false }
  for i, T in ipairs(columns) do
    list[i] = allocation.scratch(T, capacity)
  end
  if list.ordered then
    list.counted = accumulators.new("prefix_sum", i64, "an ordered list")
  else
    list.claimed = allocation.scratch(i32, 1)
    list.claimed[0] = 0
  end
  return setmetatable(list, list_class)
end

return accumulators
