-- The staged `for` loops: groups, sweep and range. Lua runs the body of each just once, between an `enter` that opens a
-- region and a `leave` that closes it. Loop:over in control.lua calls those two.

local checks = require("language.checks")
local control = require("language.control")
local errors = require("language.errors")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, fail, i64 = trace.emit, errors.fail, types.i64

local iteration = {}

---@param open fun(): Node makes the KERNEL or SWEEP
---@param variables (fun(index: Node): ...)?
---@return table
local function parallel(open, variables)
  local node, leave
  return setmetatable({
    enter = function(loop)
      node = open()
      leave = loop:open_parallel(node)
      node.outer, node.region = node.region, node.body -- the index lives inside
      if variables then
        return variables(node)
      end
      return node
    end,
    leave = function()
      for _, action in ipairs(node.at_end or {}) do
        action()
      end
      leave()
    end,
  }, control.Iteration)
end

---@param x any
---@param name string
---@param highest integer
---@return integer
local function power_of_two(x, name, highest)
  if math.type(x) ~= "integer" or x < 1 or x > highest or x & x - 1 ~= 0 then
    fail("'%s' must be a power of two from 1 to %d, not %s", name, highest, values.describe(x))
  end
  return x
end

---@param count any
---@param ... any an optional second count, then options
---@return table
function iteration.groups(count, ...)
  local inner, options = ...
  if type(inner) == "table" and not getmetatable(inner) then
    inner, options = nil, inner
  end
  options = options or {}
  local threads = options.threads or 256
  local most = options.max_threads or threads
  if math.type(most) ~= "integer" or most < 32 or most > 1024 or most % 32 ~= 0 then
    fail("'threads' must be a multiple of 32 up to 1024, or staged with such a 'max_threads', not %s",
      values.describe(most))
  end
  if options.name and not (options.name:find("^[%a_][%w_]*$") and #options.name <= 64) then
    fail("the name of a kernel must be up to 64 letters, digits and underscores, not %s", values.describe(options.name))
  elseif type(options.blocks) == "number" and options.blocks < 1 then
    fail("'blocks' must be at least 1, not %s", options.blocks)
  end
  return parallel(function()
    trace.need_host("groups")
    local max, min = values.builtins.max, values.builtins.min
    local total = values.index(count, "the number of groups")
    if inner then
      inner = values.index(inner, "the number of groups")
      total = max(total, 0) * max(inner, 0)
    end
    threads = max(min(trace.is_staged(threads) and values.index(threads, "threads") or threads, most) & ~31, 32)
    return emit({ op = "KERNEL", type = i64, a = total, b = values.index(threads, "threads"), immediate = most,
      c = options.blocks and values.index(options.blocks, "'blocks'"), text = options.name, at_end = {} })
  end, inner and function(group)
    local outer = i64(types.u64(group) // types.u64(inner))
    return outer, group - outer * inner
  end)
end

---@param count any
---@param hints { unroll: integer?, width: integer?, team: integer?, streaming: boolean? }?
---@return table
function iteration.sweep(count, hints)
  hints = hints or {}
  local unroll = hints.unroll and power_of_two(hints.unroll, "unroll", 8) or 0
  local width = hints.width and power_of_two(hints.width, "width", 16) or 0
  local streaming = hints.streaming and 1 << 16 or 0
  local team = power_of_two(hints.team or 32, "team", 32)
  return parallel(function()
    trace.need_kernel("a sweep")
    local outer = trace.level() --[[@as table]]
    if outer.op == "SWEEP" then
      iteration.make_tiles(outer, "sweeps nest only once; use range() for this loop")
    end
    local length = values.index(count, "the length of a sweep")
    return emit({ op = "SWEEP", type = i64, a = length, immediate = streaming | width << 8 | unroll, team = team })
  end)
end

---@param count any
function iteration.keep_threads(count)
  trace.need_kernel("keep_threads")
  if trace.level().op == "KERNEL" then
    emit({ op = "KEEP_THREADS", a = values.index(count, "a number of threads") })
  end
end

-- A sweep turns out to be over tiles once something inside it needs a sub-group.
---@param sweep table
---@param refusal string
function iteration.make_tiles(sweep, refusal)
  if trace.level(sweep.outer).op ~= "KERNEL" then
    fail(refusal)
  elseif sweep.ordered then
    fail("a sweep over tiles cannot work in index order; do that in a sweep of its own")
  end
  sweep.op, sweep.immediate = "TILES", sweep.team
end

---@param first any
---@param stop any
---@param step any
---@return table
function iteration.range(first, stop, step)
  if stop == nil then
    first, stop = 0, first
  end
  if type(step) == "number" and step <= 0 then
    fail("the step of a range must be positive, not %s", step)
  end
  first, stop = values.index(first, "the start of a range"), values.index(stop, "the end of a range")
  step = values.index(step or 1, "the step of a range")
  if not step.constant or step.constant <= 0 then
    checks.assert(values.less(0, step) | values.at_most(stop, first), "the step of a range is {}, and must be positive",
      step)
    stop = values.builtins.where(values.less(0, step), stop, first) -- so that compiled code does not hang
  end
  local counter, index
  return setmetatable({
    enter = function(loop)
      counter = { op = "VARIABLE", type = i64, immediate = 1 }
      emit({ op = "NONE", variables = { counter } })
      emit({ op = "SET", type = i64, a = counter, b = first })
      loop:begin_turning()
      loop.turning.is_range = true
      index = emit({ op = "GET", type = i64, a = counter })
      loop:leave_unless(values.less(index, stop))
      return index
    end,
    leave = function(loop)
      emit({ op = "SET", type = i64, a = counter, b = index + step })
      loop:end_turning()
    end,
  }, control.Iteration)
end

return iteration
