-- `for i in elements(n)`: a kernel with one iteration for each element, which chooses its own groups. It is `groups`
-- around a `sweep`. How many elements a group takes depends on what the body costs, so that is filled in afterwards.

local host = require("host")
local buffers = require("language.buffers")
local control = require("language.control")
local cost_of = require("language.cost")
local iteration = require("language.iteration")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local i64, u32 = types.i64, types.u32
local min, max, ceil_div = values.builtins.min, values.builtins.max, values.builtins.ceil_div

local THREADS = 256
local HEAVY = 64 -- instructions, from which a body is bound by arithmetic, and no longer by memory
local CPU_GROUP_COST = 1 << 16 -- instructions times elements: some microseconds, which pay for a group's start
local GPU_GROUPS_PER_PROCESSOR = 16 -- before groups grow; twice as many as run at once
local MOST_GROWTH, MOST_GROWTH_WITH_TOTALS = 4, 64 -- merging into a total makes the end of a group dear
local MOST_ELEMENTS = 1 << 13 -- in a CPU's group
local CPU_LONG_ROW, GPU_LONG_ROW = 16, 512 -- a shorter row would not fill the lanes of a group of its own
local ELEMENTS_OF_SHORT_ROWS = 1024 -- in a group

-- Gives the sweep its hints, unless the author has.
---@param sweep Node
---@return integer # the fewest elements that are worth a group
local function tune(sweep)
  local cost, gpu = cost_of(sweep.body), trace.state.gpu
  if sweep.op == "TILES" then
    return gpu and THREADS // sweep.immediate or 1
  end
  local width, unroll = sweep.immediate >> 8 & 255, sweep.immediate & 255
  if gpu then
    -- A light body needs wide accesses, and a heavy one as many threads as it can get.
    width = width == 0 and cost >= HEAVY and 1 or width
    sweep.immediate = sweep.immediate | width << 8
    return THREADS * (width > 0 and width or 8) * math.max(unroll, 1)
  end
  -- Two registers at a time hide the latency of long chains of arithmetic.
  sweep.immediate = sweep.immediate | (unroll == 0 and 2 or 0)
  return math.min(1 << math.floor(math.log(math.max(CPU_GROUP_COST // cost, 32), 2)), MOST_ELEMENTS)
end

-- A group takes a piece of one row.
---@param rows any?
---@param n any
---@param options table
---@return table iteration
local function over_pieces(rows, n, options)
  local least, most_growth, inner = i64(1), i64(1), control.loop()
  local groups, sweep ---@type table, table
  return {
    enter = function(loop)
      local share = least
      if trace.state.gpu then
        local at_once = i64(buffers.slot(host.abi.processors)) * GPU_GROUPS_PER_PROCESSOR
        share = least * min(max((rows and rows * n or n) // (least * at_once), 1), most_growth)
      end
      local parts, kernel = ceil_div(n, share), { threads = THREADS, name = options.name, blocks = 1 }
      groups = rows and iteration.groups(rows, parts, kernel) or iteration.groups(parts, kernel)
      local row, part = groups.enter(loop)
      local first = (part or row) * share
      sweep = iteration.sweep(min(n - first, share), { unroll = options.unroll, width = options.width })
      local index = sweep.enter(inner)
      if rows then
        return row, first + index
      end
      return first + index
    end,
    leave = function(loop)
      least.immediate = tune(inner.parallel)
      most_growth.immediate = loop.parallel.at_end[1] and MOST_GROWTH_WITH_TOTALS or MOST_GROWTH
      sweep.leave(inner)
      groups.leave(loop)
    end,
  }
end

-- A group takes many whole rows, and its sweep runs through them all.
---@param rows any
---@param n any
---@param options table
---@return table iteration
local function over_short_rows(rows, n, options)
  local inner = control.loop()
  local groups, sweep ---@type table, table
  return {
    enter = function(loop)
      local share, reciprocal = ELEMENTS_OF_SHORT_ROWS // max(n, 1), u32(ceil_div(1 << 31, max(n, 1)))
      groups = iteration.groups(ceil_div(rows, share), { threads = THREADS, name = options.name, blocks = 1 })
      local first = groups.enter(loop) * share
      sweep = iteration.sweep(min(min(rows - first, share) * max(n, 0), ELEMENTS_OF_SHORT_ROWS), { width = 1 })
      local index = sweep.enter(inner)
      local row = i64((values.builtins.mul_wide(u32(index) << 1, reciprocal))) -- index // n
      return first + row, index - row * n
    end,
    leave = function(loop)
      sweep.leave(inner)
      groups.leave(loop)
    end,
  }
end

-- Stages the loop's body twice, for a test in host code to choose from.
---@param condition any
---@param first table
---@param second table
---@return table iteration
local function either(condition, first, second)
  local branch, calls = control.branch(), 0
  local function step(loop)
    calls = calls + 1
    if calls == 1 then
      branch:test(condition)
      return first.enter(loop)
    elseif calls == 2 then
      first.leave(loop)
      branch:otherwise()
      return second.enter(loop)
    end
    second.leave(loop)
    branch:finish()
  end
  return { enter = step, leave = step }
end

---@param count any
---@param ... any an optional second count, then options
---@return table
return function(count, ...)
  trace.need_host("elements")
  local rows, n, options = nil, count, ...
  if options ~= nil and (type(options) ~= "table" or getmetatable(options)) then
    rows, n, options = values.index(count, "the number of rows"), ...
  end
  n, options = values.index(n, "the number of elements"), options or {}
  local least_long = trace.state.gpu and GPU_LONG_ROW or CPU_LONG_ROW
  local is_short = rows and (n.constant and n.constant < least_long or not n.constant and values.less(n, least_long))
  local long, short = over_pieces(rows, n, options), over_short_rows(rows, n, options)
  return setmetatable(trace.is_staged(is_short) and either(is_short, short, long) or is_short and short or long,
    control.Iteration)
end
