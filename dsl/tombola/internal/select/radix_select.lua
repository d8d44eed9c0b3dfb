-- Exact selection: finds the cut that keeps a given count or weight, among any entries, in a few passes over them.
-- Each pass sorts a range of keys into bins and goes on with the bin that holds the cut. When one key is left, the same
-- is done with the range of its indices.
local order = require "tombola.internal.select.order"

local radix_select = {}

local BIN_BITS = 8
local BINS = 1 << BIN_BITS

---@class RadixSearch
---@field each fun(visit: fun(key: Value, index: Value, weigh?: fun(): Value), first: Value, last: Value) sweeps over
---  the entries, and may leave out those whose index is not in that range
---@field low Value entries with a lower key are passed over
---@field high Value no key is higher
---@field n Value indices are below this
---@field wanted Value at least 1. Its type, i32, i64 or u64, must hold the entries' total
---@field slack? Value for counts: how many more than `wanted` may be kept. Without it, entries give their weights

--- Finds the bin in which the running sum reaches `wanted`, and clears the bins.
---@param bins Tensor
---@param wanted Value
---@return Value bin BINS if there is none
---@return Value before the sum of the earlier bins
---@return Value through the same with this one
local function find_bin(bins, wanted)
  local Sum = wanted.type
  local found, running = scratch(Sum, 3), prefix_sum(Sum)
  found:store(0, { BINS, 0, 0 })
  for bin in sweep(BINS) do
    local size = bins[bin]
    local before = running:add(size)
    bins[bin] = 0
    if (before < wanted) & (before + size >= wanted) then
      found:store(0, { Sum(bin), before, before + size })
    end
  end
  return i64(found[0]), found[1], found[2]
end

--- In a group: the shortest prefix that reaches `wanted`, or all entries from `low` up if they fall short.
---@param search RadixSearch
---@return Value key
---@return Value index
function radix_select.find(search)
  local low, high, wanted = order.to_bits(search.low), order.to_bits(search.high), search.wanted
  local Bits, first, last = low.type, i64(0), search.n - 1
  local bins, is_weighed = scratch(wanted.type, BINS), search.slack == nil
  for bin in sweep(BINS) do
    bins[bin] = 0
  end

  while low < high or first < last do
    local tied = low >= high
    local span = where(tied, u64(last - first), u64(high - low))
    local shift = max(64 - BIN_BITS - i32(leading_zeros(span)), 0)
    -- What is really there narrows a range much faster than its bits do.
    local lowest, highest = minimum(Bits), maximum(Bits)
    local earliest, latest = minimum(i64), maximum(i64)

    search.each(function(key, index, weigh)
      local bits = order.to_bits(key)
      if high - bits <= high - low then
        local inside, bin = true, u32((high - bits) >> shift)
        if tied then
          inside, bin = u64(index - first) <= span, u32((index - first) >> shift)
        end
        if inside then
          bins:add(bin, is_weighed and weigh() or 1)
          lowest:add(bits)
          highest:add(bits)
          if is_weighed then
            earliest:add(index)
            latest:add(index)
          end
        end
      end
    end, first, last)

    local bin, before, through = find_bin(bins, wanted)
    if bin == BINS then
      break
    elseif tied then
      first = first + (bin << shift)
      last = min(last, first + ((i64(1) << shift) - 1))
    else
      high = high - (Bits(bin) << shift)
      low = high - min(high - low, (Bits(1) << shift) - 1)
    end
    if not is_weighed and through - wanted <= search.slack then
      break
    end
    wanted = wanted - before
    low, high = max(low, lowest:get()), min(high, highest:get())
    if is_weighed then
      first, last = max(first, earliest:get()), min(last, latest:get())
    end
  end
  return order.from_bits(search.low.type, low), last
end

return radix_select
