-- Radix select by weight: among entries in any order, finds the one at which the running weight, in rank order, reaches
-- a goal. Histograms narrow the range of ranks until few entries are left, and each of those is compared with all the
-- others. One search serves top-k, where all weigh 1, and top-p. A CPU has `bisection.lua` instead.
local bisection = require "tombola.internal.sampler.bisection"
local rank = require "tombola.internal.sampler.rank"
local tuning = require "tombola.internal.tuning"

local TURN = 32 -- a GPU compares whole turns of entries

---@class Search Scratch that all searches of a group share
---@field ranks Tensor on a GPU: of the entries that are compared
---@field values Tensor their weights
---@field keys Tensor on a CPU: of the entries of a short list, whose weights are then in `bins`
---@field bins Tensor
---@field found Tensor
---@field offered Tensor
---@field keeps_order boolean whether positions are handed out in index order
local Search = {}
Search.__index = Search

---@class Entries
---@field count Value
---@field at fun(j: Value): Value, (fun(): Value)? an entry's rank, below rank.LOWEST if it is absent, and its weight
---@field is_weighed boolean otherwise each counts as 1

---@alias EachRanked fun(visit: fun(place: Value, weigh: fun(): Value))

---@return integer
function Search.bin_count()
  return 1 << tuning.sampler().bin_bits
end

--- In a group.
---@param may_span boolean whether the group may be a cluster, where a shared counter costs microseconds
---@return Search
function Search.new(may_span)
  local most, search = tuning.sampler().most_compared, { keeps_order = may_span or not target.gpu }
  if target.gpu then
    search.ranks, search.values = scratch(i64, most), scratch(u64, most)
  else
    search.keys = scratch(i32, tuning.sampler().most_stored_keys)
  end
  search.bins, search.found, search.offered = scratch(u64, Search.bin_count()), scratch(u64, 3), scratch(i32, 1)
  return setmetatable(search, Search)
end

--- Hands out positions in the sweep that follows.
---@param cell? Tensor to count in, in place of the search's own
---@return fun(): Value take
---@return fun(): Value taken
function Search:counter(cell)
  if self.keeps_order then
    local taken = prefix_sum(i32)
    return function() return i64(u32(taken:add(1))) end, function() return i64(u32(taken:get())) end
  end
  cell = cell or self.offered
  cell[0] = 0
  return function() return i64(u32(cell:rank(0, { ordered = false }))) end, function() return i64(u32(cell[0])) end
end

function Search:clear_bins()
  for bin in sweep(#self.bins) do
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
  local shift = max(64 - tuning.sampler().bin_bits - i32(leading_zeros(span)), 0)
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

--- Equal bins over the keys of a range, which spread logits far better than their bits do. Where the keys are too near
--- or too far apart for that, they are bins over the ranks.
---@param low Value
---@param high Value
---@return fun(place: Value): Value
local function bins_by_key(low, high)
  local greatest, by_rank = rank.key(high), Search.binning(low, high).bin_of
  local span = greatest - rank.key(low)
  local density, is_odd = (Search.bin_count() - 1) / span, (span < 2.0 ^ -100) | (span > 2.0 ^ 100)
  return function(place)
    return rarely(is_odd) and by_rank(place) or i64(u32(i32((greatest - rank.key(place)) * density)))
  end
end

--- Finds the bin in which the running sum reaches `goal`.
---@param goal Value
---@return Value bin their number if there is none
---@return Value before the sum of the earlier bins
---@return Value size its own
function Search:find_bin(goal)
  local running, run = prefix_sum(u64), target.gpu and 2 or 1
  self.found:store(0, { #self.bins, 0, 0 })
  for step in sweep(#self.bins // run) do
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

---@class Narrowed The entries around an edge
---@field size Value 0 if all entries fall short
---@field low Value the least of their ranks
---@field high Value
---@field before Value the weight that ranks above them
---@field needed Value what is left of the goal
---@field total Value of all entries

--- Narrows the range of ranks until it has at most `most` entries.
---@param each EachRanked
---@param goal fun(total: Value): Value
---@param most Value|integer
---@param collects boolean whether to bring them into scratch
---@return Narrowed
function Search:narrow(each, goal, most, collects)
  local low, high, before, needed, whole = i64(rank.LOWEST), i64(rank.HIGHEST), u64(0), u64(0), u64(0)
  local size, bin = i64(0), i64(-1) -- luacheck: ignore 311 (a staged loop needs its type)
  local function each_within(lowest, highest, visit)
    each(function(place, weigh)
      if (place >= lowest) & (place <= highest) then
        visit(place, weigh)
      end
    end)
  end
  while boolean(true) do
    local least, greatest, total, count = minimum(i64), maximum(i64), sum(u64), sum(u32)
    local bin_of, wanted, take, taken = bins_by_key(low, high), bin, nil, nil
    if collects then
      take, taken = self:counter()
    end
    each_within(low, high, function(place, weigh)
      if wanted < 0 or bin_of(place) == wanted then
        local weight = weigh()
        least:add(place)
        greatest:add(place)
        total:add(weight)
        local position = take and take()
        if not take then
          count:add(1)
        elseif position < most then
          self.ranks[position], self.values[position] = place, weight
        end
      end
    end)
    size = taken and taken() or i64(count:get())
    local weight = total:get()
    whole = where(bin < 0, weight, whole)
    needed = goal(whole) - before
    size = where(weight < needed, 0, size)
    if not collects or size > most then
      low, high = least:get(), greatest:get()
    end
    if size <= most then
      break
    end
    local next_bin_of = bins_by_key(low, high)
    self:clear_bins()
    each_within(low, high, function(place, weigh)
      self.bins:add(next_bin_of(place), weigh())
    end)
    local found, passed = self:find_bin(needed)
    bin, before = found, before + passed
  end
  return { size = size, low = low, high = high, before = before, needed = needed, total = whole }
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
function Search:find(entries, goal)
  if not target.gpu then
    return bisection.find(self, entries, goal)
  end
  local function each(visit)
    for j in sweep(entries.count, { width = 1 }) do
      local place, weigh = entries.at(j)
      visit(place, entries.is_weighed and weigh or function() return u64(1) end)
    end
  end
  local is_short = entries.count <= #self.ranks
  local size, before, needed = entries.count, u64(0), u64(0)
  if rarely(not is_short) then
    local narrowed = self:narrow(each, goal, #self.ranks, true)
    size, before, needed = narrowed.size, narrowed.before, narrowed.needed
  end
  size = min(i64(u32(size)), #self.ranks)
  for j in sweep((size + (TURN - 1)) & -TURN, { width = 1 }) do
    if j >= size then
      self.ranks[j], self.values[j] = i64.lowest, 0
    elseif is_short then
      local place, weigh = entries.at(j)
      self.ranks[j], self.values[j] = place, entries.is_weighed and weigh and weigh() or 1
    end
  end
  local found = scratch(u64, 2) -- its own, or writing it would wait for those who read the last search's
  found:store(0, { u64(i64(rank.LOWEST)), 0 })
  self:compare(size, entries.is_weighed, function(j, ahead, total)
    local enough = where(is_short, goal(total), needed)
    local through = ahead + (entries.is_weighed and self.values[j] or 1)
    if rarely((ahead < enough) & (through >= enough) & (self.ranks[j] >= rank.LOWEST)) then
      found:store(0, { u64(self.ranks[j]), before + through })
    end
  end)
  return i64(found[0]), found[1]
end

return Search
