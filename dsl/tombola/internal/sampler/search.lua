-- Radix select by weight: among entries in any order, finds the one at which the running weight, in rank order, reaches
-- a goal. Histograms narrow the range of ranks until few entries are left, and each of those is compared with all the
-- others. One search serves top-k (all weigh 1), top-p, and a GPU's draw (ranks are indices).
local rank = require "tombola.internal.sampler.rank"
local tuning = require "tombola.internal.tuning"

local BIN_BITS = 9
local TURN = 32 -- a GPU compares whole turns of entries

---@class Search Scratch that all searches of a group share
---@field ranks Tensor of the entries that are compared
---@field values Tensor their weights
---@field bins Tensor
---@field found Tensor
---@field offered Tensor
local Search = { BINS = 1 << BIN_BITS }
Search.__index = Search

---@class Entries
---@field count Value
---@field at fun(j: Value): Value, fun(): Value an entry's rank, below rank.LOWEST if it is absent, and its weight
---@field is_weighed boolean otherwise each counts as 1, and its "weight" is only handed on to `settle`
---@field settle? fun(j: Value, ahead: Value, is_kept: Value) learns each entry's fate, if `find` gives `is_settled`

--- In a group.
---@return Search
function Search.new()
  local most = tuning.sampler().most_compared
  return setmetatable({ ranks = scratch(i64, most), values = scratch(u64, most), bins = scratch(u64, Search.BINS),
    found = scratch(u64, 3), offered = scratch(i32, 1) }, Search)
end

--- Hands out positions in the sweep that follows. A CPU's are in index order.
---@param cell? Tensor for a GPU to count in, in place of the search's own
---@return fun(): Value take
---@return fun(): Value taken
function Search:counter(cell)
  if target.gpu then
    cell = cell or self.offered
    cell[0] = 0
    return function() return i64(cell:rank(0, { ordered = false })) end, function() return i64(cell[0]) end
  end
  local taken = prefix_sum(i32)
  return function() return i64(taken:add(1)) end, function() return i64(taken:get()) end
end

function Search:clear_bins()
  for bin in sweep(Search.BINS) do
    self.bins[bin] = 0
  end
end

---@class Binning Equal bins over a range of ranks, the best first
---@field bin_of fun(place: Value): Value
---@field range_of fun(bin: Value): Value, Value

---@param low Value
---@param high Value
---@return Binning
function Search.binning(low, high)
  local span = u64(high - low)
  local shift = max(64 - BIN_BITS - i32(leading_zeros(span)), 0)
  return {
    bin_of = function(place)
      return i64(u32(u64(high - place) >> shift))
    end,
    range_of = function(bin)
      local skipped = u64(bin) << shift
      return high - i64(skipped + min((u64(1) << shift) - 1, span - skipped)), high - i64(skipped)
    end,
  }
end

--- Finds the bin in which the running sum reaches `goal`.
---@param goal Value
---@return Value bin BINS if there is none
---@return Value before the sum of the earlier bins
---@return Value size its own
function Search:find_bin(goal)
  local running, run = prefix_sum(u64), target.gpu and 4 or 1
  self.found:store(0, { Search.BINS, 0, 0 })
  for step in sweep(Search.BINS // run) do
    local sizes, total = self.bins:load(step * run, run), u64(0)
    for j = 1, run do
      total = total + sizes[j]
    end
    local before = running:add(total)
    if rarely((before < goal) & (before + total >= goal)) then
      local bin, size = step * run, sizes[1]
      for j = 2, run do
        local passes = before + size < goal
        bin, before, size = bin + i64(passes), before + where(passes, size, 0), where(passes, sizes[j], size)
      end
      self.found:store(0, { u64(bin), before, size })
    end
  end
  return i64(self.found[0]), self.found[1], self.found[2]
end

--- Brings the entries around the edge into scratch.
---@param entries Entries
---@param goal fun(total: Value): Value
---@return Value size
---@return Value before the weight that ranks above them
---@return Value needed what is left of the goal
function Search:narrow(entries, goal)
  local most = #self.ranks
  local low, high, before, needed = i64(rank.LOWEST), i64(rank.HIGHEST), u64(0), u64(0)
  local size = entries.count -- luacheck: ignore 311 (a staged loop needs its type)
  local function each_within(lowest, highest, visit)
    for j in sweep(entries.count, { width = target.gpu and 1 or nil }) do
      local place, weigh = entries.at(j)
      if (place >= lowest) & (place <= highest) then
        visit(place, entries.is_weighed and weigh() or u64(1))
      end
    end
  end
  while true do
    local least, greatest, total = minimum(i64), maximum(i64), sum(u64)
    local take, taken = self:counter()
    each_within(low, high, function(place, weight)
      local position = take()
      least:add(place)
      greatest:add(place)
      total:add(weight)
      if position < most then
        self.ranks[position], self.values[position] = place, weight
      end
    end)
    size = taken()
    if needed == 0 then
      local whole = total:get()
      needed = goal(whole)
      size = where(whole < needed, 0, size)
    end
    if size <= most then
      break
    end
    local binning = Search.binning(least:get(), greatest:get())
    self:clear_bins()
    each_within(low, high, function(place, weight)
      self.bins:add(binning.bin_of(place), weight)
    end)
    local bin, passed = self:find_bin(needed)
    low, high = binning.range_of(bin)
    before, needed = before + passed, needed - passed
  end
  return size, before, needed
end

--- Calls `visit(j, ahead, total)` for each entry in scratch, with the weight that ranks above it, and that of all.
---@param size Value
---@param is_weighed boolean
---@param visit fun(j: Value, ahead: Value, total: Value)
function Search:compare(size, is_weighed, visit)
  local Sum = is_weighed and u64 or u32
  local function weight(j)
    return is_weighed and self.values[j] or u32(1)
  end
  if not target.gpu then -- a lane for each entry, since summing a register's lanes takes longer than the comparisons
    for j in sweep(size, { unroll = 1 }) do
      local own, ahead = self.ranks[j], u64(0)
      for other in range(size) do
        ahead = ahead + where(self.ranks[other] > own, u64(weight(other)), 0)
      end
      visit(j, ahead, u64(0))
    end
    return
  end
  for j in sweep(size, { team = is_weighed and 4 or 8 }) do
    local own, ahead, total = self.ranks[j], sum(Sum), sum(Sum)
    for other in sweep((size + (TURN - 1)) & -TURN, { width = 2, unroll = 2 }) do
      ahead:add(where(self.ranks[other] > own, weight(other), 0))
      total:add(weight(other))
    end
    visit(j, u64(ahead:get()), is_weighed and total:get() or u64(0))
  end
end

--- In a group.
---@param entries Entries
---@param goal fun(total: Value): Value at least 1. Only weighed entries give it their total
---@return Value edge rank.LOWEST if all entries fall short
---@return Value through the weight up to and including the edge, or else 0
---@return Value is_settled
function Search:find(entries, goal)
  local is_short = target.gpu and entries.count <= #self.ranks
  local size, before, needed = entries.count, u64(0), u64(0)
  if (target.gpu and rarely or boolean)(not is_short) then
    size, before, needed = self:narrow(entries, goal)
  end
  size = min(size, #self.ranks)
  for j in sweep(target.gpu and (size + (TURN - 1)) & -TURN or 0, { width = 1 }) do
    if j >= size then
      self.ranks[j], self.values[j] = i64.lowest, 0
    elseif is_short then
      local place, weigh = entries.at(j)
      self.ranks[j], self.values[j] = place, weigh()
    end
  end
  local found = scratch(u64, 2) -- its own, or writing it would wait for those who read the last search's
  found:store(0, { u64(i64(rank.LOWEST)), 0 })
  self:compare(size, entries.is_weighed, function(j, ahead, total)
    local enough = target.gpu and where(is_short, goal(total), needed) or needed
    local through = ahead + (entries.is_weighed and self.values[j] or 1)
    if rarely((ahead < enough) & (through >= enough) & (self.ranks[j] >= rank.LOWEST)) then
      found:store(0, { u64(self.ranks[j]), before + through })
    end
    if entries.settle and is_short then
      entries.settle(j, i64(ahead), ahead < enough)
    end
  end)
  return i64(found[0]), found[1], is_short
end

return Search
