-- The globals sum, minimum, maximum, union and prefix_sum. In a kernel they make an accumulator of the group or tile.
-- In host code they make one for the whole call, which lives in workspace: each group of a kernel that adds to it gets
-- an accumulator of its own, and merges that into the workspace as it ends. Merging is integer arithmetic, so the order
-- of the groups cannot matter.

local accumulators = require("language.accumulators")
local allocation = require("language.allocation")
local checks = require("language.checks")
local control = require("language.control")
local exact_sum = require("language.exact_sum")
local fail = require("language.errors").fail
local iteration = require("language.iteration")
local slice = require("language.slice")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local i64, bitcast, where = types.i64, values.builtins.bitcast, values.builtins.where

---@class Reduction how one kind of accumulator works across groups
---@field words Tensor its state
---@field start any what each word holds at first
---@field new fun(kernel: Node): table makes a group's own accumulator
---@field merge fun(own: table)? at the end of each group
---@field read fun(): any
---@field result Tensor? where a launch of its own leaves `read()`, if that is too long for every group to repeat

---@param name string
---@param threads integer
---@param body fun()
local function launch_one_group(name, threads, body)
  control.each(iteration.groups(1, { name = name, threads = threads, blocks = 1 }), body)
end

-- Stages host code just before the launch of a kernel that is still open, or has just closed.
---@param kernel Node
---@param action fun(): any
---@return any
local function before_launch(kernel, action)
  return trace.insert(kernel.outer, #kernel.outer, action)
end

---@param kind string
---@param T Type
---@return Reduction
local function of_integers(kind, T)
  local words, method = allocation.workspace(T, 1), ({ sum = "add", minimum = "min", maximum = "max" })[kind] or kind
  return { words = words, start = kind == "minimum" and T.highest or kind == "maximum" and T.lowest or 0,
    new = function() return accumulators.new(kind, T) end,
    merge = function(own) words[method](words, 0, own:get()) end,
    read = function() return words[0] end }
end

-- Floats merge as signed integers that order in the same way, with a NaN above all. A minimum is a maximum of
-- negatives.
---@param kind string
---@param T Type
---@return Reduction
local function of_extremes(kind, T)
  local Key, sign = T.bits == 32 and types.i32 or i64, kind == "minimum" and -1 or 1
  local function flipped(bits)
    return where(values.less(bits, 0), bits ~ Key.highest, bits)
  end
  local words = allocation.workspace(Key, 1)
  return { words = words, start = flipped(bitcast(Key, T(-math.huge))),
    new = function() return accumulators.new(kind, T) end,
    merge = function(own) words:max(0, flipped(bitcast(Key, own:get() * sign))) end,
    read = function() return bitcast(T, flipped(words[0])) * sign + 0 end }
end

---@param T Type
---@return Reduction
local function of_exact_sums(T)
  local length = exact_sum.length(T)
  local words = allocation.workspace(i64, length + 1) -- the digits, then the flags
  return { words = words, start = 0, result = allocation.workspace(T, 1),
    new = function() return exact_sum.new(T) end,
    merge = function(own)
      local flags = own:each_digit(function(j, digit)
        control.choose(values.unequal(digit, 0), function() words:add(j, digit) end)
      end)
      control.choose(values.unequal(flags, 0), function() words:union(length, i64(flags)) end)
    end,
    read = function() return exact_sum.of_digits(T, words, types.u32(words[length])) end }
end

-- Kernels never wait for each other, so a prefix sum takes two launches ahead of the kernel's own. One adds up the
-- terms of each group, and the next turns those totals into the sum of the earlier groups.
---@param kernel Node
local function launch_earlier_sums(kernel)
  local options = { name = "sum_terms", threads = kernel.b, max_threads = kernel.immediate, blocks = kernel.c }
  control.each(iteration.groups(kernel.a, options), function(group)
    local sums, totals = {}, {}
    for i, prefix in ipairs(kernel.prefixes) do
      totals[i] = accumulators.new("sum", prefix.running.node.type)
      sums[prefix.running.node] = totals[i].node
    end
    slice(kernel, group, sums)
    for i, prefix in ipairs(kernel.prefixes) do
      prefix.earlier[group] = totals[i]:get()
    end
  end)
  launch_one_group("sum_earlier_groups", 1024, function()
    for _, prefix in ipairs(kernel.prefixes) do
      local start, running = prefix.total[0], accumulators.new("prefix_sum", prefix.total.type)
      control.each(iteration.sweep(kernel.a), function(group)
        prefix.earlier[group] = start + running:add(prefix.earlier[group])
      end)
      local total = start + running:get()
      prefix.earlier[values.builtins.max(kernel.a, 0)], prefix.total[0] = total, total
    end
  end)
end

---@param T Type
---@return Reduction
local function of_prefix_sums(T)
  local words = allocation.workspace(T, 1)
  local function new(kernel)
    local earlier = before_launch(kernel, function()
      return allocation.workspace(T, values.builtins.max(kernel.a, 0) + 1) -- the last is the sum of all groups
    end)
    local start, running = earlier[kernel], accumulators.new("prefix_sum", T)
    if not kernel.prefixes then
      kernel.prefixes = {}
      table.insert(kernel.at_end, function() before_launch(kernel, function() launch_earlier_sums(kernel) end) end)
    end
    table.insert(kernel.at_end, function()
      if trace.state.checked then
        checks.assert(values.equal(start + running:get(), earlier[kernel + 1]),
          "the terms of a prefix sum over the whole call came out differently the second time")
      end
    end)
    table.insert(kernel.prefixes, { running = running, earlier = earlier, total = words })
    return { add = function(_, x) return start + running:add(x) end }
  end
  return { words = words, start = 0, new = new, read = function() return words[0] end }
end

---@param what string
---@return Node
local function enclosing_kernel(what)
  trace.need_kernel(what)
  local level = trace.level() --[[@as Node]]
  while level.op ~= "KERNEL" do
    level = trace.level(level.outer) --[[@as Node]]
  end
  return level
end

---@param reduction Reduction
---@param name string
---@return Accumulator
local function over_the_call(reduction, name)
  local words, owns, results = reduction.words, {}, {}
  launch_one_group("start_accumulator", 32, function()
    control.each(iteration.sweep(#words, { width = 1 }), function(i) words[i] = reduction.start end)
  end)
  local function refuse_both(kernel, other_use)
    if other_use[kernel] then
      fail("%s of the whole call can be read only in a later kernel than the one that adds to it", name)
    end
  end
  local function add(x)
    local kernel = enclosing_kernel("adding to " .. name)
    refuse_both(kernel, results)
    if not owns[kernel] then
      owns[kernel] = trace.insert(kernel.body, 1, function() return reduction.new(kernel) end)
      kernel.at_end[#kernel.at_end + 1] = reduction.merge and function() reduction.merge(owns[kernel]) end
    end
    return owns[kernel]:add(x)
  end
  local function get()
    local kernel, result = enclosing_kernel("reading " .. name), reduction.result
    refuse_both(kernel, owns)
    if result and not results[kernel] then
      before_launch(kernel, function()
        launch_one_group("round_sum", 32, function() result[0] = reduction.read() end)
      end)
    end
    results[kernel] = results[kernel] or trace.insert(kernel.body, 1, function()
      return result and result[0] or reduction.read()
    end)
    return results[kernel]
  end
  return accumulators.object(name, add, get)
end

local reductions = {}

for _, kind in ipairs({ "sum", "minimum", "maximum", "union", "prefix_sum" }) do
  local name, takes_floats = "a " .. kind:gsub("_", " "), kind ~= "union" and kind ~= "prefix_sum"
  reductions[kind] = function(T)
    if T.bits < 32 or (T.is_float and not takes_floats) then
      fail("%s takes a 32- or 64-bit %s type, not %s", kind, takes_floats and "number" or "integer", T.name)
    end
    local is_exact = kind == "sum" and T.is_float
    if not trace.level() then
      return over_the_call(is_exact and of_exact_sums(T) or T.is_float and of_extremes(kind, T)
        or kind == "prefix_sum" and of_prefix_sums(T) or of_integers(kind, T), name)
    end
    allocation.need_group("an accumulator")
    if not is_exact then
      return accumulators.new(kind, T)
    end
    local sum = exact_sum.new(T)
    return accumulators.object(name, function(x) sum:add(x) end, function() return sum:get() end)
  end
end

return reductions
