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

local i64, min, max, ceil_div = types.i64, values.builtins.min, values.builtins.max, values.builtins.ceil_div

local THREADS = 256
local HEAVY = 64 -- instructions, from which a body is bound by arithmetic, and no longer by memory
local CPU_GROUP_COST = 1 << 16 -- instructions times elements: some microseconds, which pay for a group's start
local GPU_GROUPS_PER_PROCESSOR = 16 -- before groups grow; twice as many as run at once
local MOST_GROWTH, MOST_GROWTH_WITH_TOTALS = 4, 64 -- merging into a total makes the end of a group dear
local MOST_ELEMENTS = 1 << 13 -- in a CPU's group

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

---@param count any
---@param ... any an optional second count, then options
---@return table
return function(count, ...)
  local rows, n, options = nil, count, ...
  if options ~= nil and (type(options) ~= "table" or getmetatable(options)) then
    rows, n, options = count, ...
  end
  options = options or {}
  local least, most_growth, inner = i64(1), i64(1), control.loop()
  local groups, sweep ---@type table, table
  return setmetatable({
    enter = function(loop)
      trace.need_host("elements")
      n = values.index(n, "the number of elements")
      rows = rows and values.index(rows, "the number of rows")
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
  }, control.Iteration)
end
