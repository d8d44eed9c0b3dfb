-- A loop like `elements`, for Tombola's own library. A group takes its elements a chunk at a time, and the body can add
-- code ahead of the sweep over the chunk. That is how random.elements makes the numbers of four elements at once.

local host = require("host")
local accumulators = require("language.accumulators")
local buffers = require("language.buffers")
local control = require("language.control")
local cost_of = require("language.cost")
local iteration = require("language.iteration")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local i64, builtins = types.i64, values.builtins

---@class ChunkPlan
---@field rows any? for a loop in two axes
---@field n any
---@field name string?
---@field twin_name string what the twin adds to that
---@field size fun(is_twin: boolean): integer elements in a chunk
---@field threads integer
---@field groups_per_processor integer how many to make before they grow
---@field most integer elements in a group
---@field hints table the author's
---@field tune fun(cost: number, diverges: boolean, is_twin: boolean): table `least` in a group, `unroll` and `width`
---@field enter fun(chunk: Chunk): ... gives the loop's variables
---@field after fun() host code that follows the launch

---@class Chunk
---@field row any?
---@field first any its first element, a multiple of the least group
---@field count any
---@field size integer the most that `count` is
---@field index any within the chunk
---@field before fun(action: fun(): any): any stages `action` in the group, ahead of the sweep
---@field before_chunks fun(action: fun(): any): any the same, once for all of the group's chunks
---@field is_from_host fun(x: any): boolean whether the host code has that staged value
---@field offer_twin? fun(action: fun(): any) stages `action` in the host code. If what it returns holds, a *twin* of
---  the kernel runs in its place. For that the body is staged again, without this field
---@field is_unconditional fun(): boolean whether every element runs the code that is being staged, exactly once
---@field is_in_ranges_only fun(): boolean whether no staged branch or loop but `range` stands around that code
---@field note_divergence fun() tells `tune` that some lanes do costly work here while others wait
---@field is_in_inner_sweep fun(): boolean

---@param plan ChunkPlan
---@param is_launched any a boolean of the host code
---@param offer_twin? fun(action: fun(): any) absent in the twin itself
---@return table iteration
local function kernel_of(plan, is_launched, offer_twin)
  local least = i64(1) -- filled in once the body is known
  local diverges = false
  local groups, chunks, sweep, chunk_loop, sweep_loop ---@type table, table, table, Loop, Loop
  return {
    enter = function(loop)
      local n, rows = values.index(plan.n, "the number of elements"), plan.rows and values.index(plan.rows, "rows")
      local even = (rows and rows * n or n) // (i64(buffers.slot(host.abi.processors)) * plan.groups_per_processor)
      local power = i64(1) << 63 - builtins.leading_zeros(builtins.max(even, 1))
      local share = builtins.min(builtins.max(power, least), plan.most)
      local parts = builtins.where(is_launched, builtins.ceil_div(n, share), 0)
      local options = { threads = plan.threads, name = plan.name, blocks = 1 }
      if not offer_twin then
        options.name = (plan.name and plan.name .. "_" or "") .. plan.twin_name
      end
      groups = rows and iteration.groups(rows, parts, options) or iteration.groups(parts, options)
      local row, part = groups.enter(loop)
      local kernel = trace.level() --[[@as Node]]
      local start = (part or row) * share
      local stop = builtins.min(start + share, n)

      local size = plan.size(not offer_twin)
      chunk_loop, chunks = control.loop(), iteration.range(start, stop, size)
      local first = chunks.enter(chunk_loop)
      local count = builtins.min(stop - first, size)
      sweep_loop, sweep = control.loop(), iteration.sweep(count, plan.hints)
      local index = sweep.enter(sweep_loop)
      return plan.enter({
        row = rows and row,
        first = first,
        count = count,
        size = size,
        index = index,
        before = function(action)
          return trace.insert(index.outer, #index.outer, action)
        end,
        before_chunks = function(action)
          return trace.insert(kernel.body, 1, action)
        end,
        is_from_host = function(x)
          return x.region == nil or trace.level(x.region) == nil
        end,
        offer_twin = offer_twin,
        is_unconditional = function()
          return trace.region == index.body
        end,
        is_in_ranges_only = function()
          local region = trace.region --[[@as table]]
          while region.owner.is_range and region ~= index.body do
            region = region.parent
          end
          return region == index.body
        end,
        note_divergence = function()
          diverges = true
        end,
        is_in_inner_sweep = function()
          return trace.level() ~= index
        end,
      })
    end,
    leave = function(loop)
      local node = sweep_loop.parallel --[[@as Node]]
      local tuned = plan.tune(cost_of(node.body), diverges, not offer_twin)
      least.immediate = tuned.least
      if node.op == "SWEEP" then
        node.immediate = (plan.hints.width or tuned.width) << 8 | (plan.hints.unroll or tuned.unroll)
      end
      sweep.leave(sweep_loop)
      chunks.leave(chunk_loop)
      chunk_loop:finish()
      groups.leave(loop)
    end,
  }
end

---@param plan ChunkPlan
---@return table
return function(plan)
  local kernel, wants_twin, branch ---@type table, any, Branch?
  local function enter(loop)
    trace.need_host("random.elements")
    local is_launched = accumulators.variable(true)
    local region, place = trace.region --[[@as Region]], #trace.region + 1
    kernel = kernel_of(plan, is_launched:get(), function(action)
      trace.insert(region, place, function()
        wants_twin = action()
        is_launched:set(builtins.where(wants_twin, false, true))
      end)
    end)
    return kernel.enter(loop)
  end
  local function leave(loop)
    kernel.leave(loop)
    if branch then
      branch:finish()
    elseif wants_twin ~= nil then
      branch, kernel = control.branch(), kernel_of(plan, true)
      branch:test(wants_twin)
      return kernel.enter(loop)
    end
    plan.after()
  end
  local function step(loop)
    return (kernel and leave or enter)(loop)
  end
  return setmetatable({ enter = step, leave = step }, control.Iteration)
end
