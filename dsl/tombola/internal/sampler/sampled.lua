-- Guesses where the edge of a cut lies from a sample of the row, for a CPU.
local rank = require "tombola.internal.sampler.rank"
local tuning = require "tombola.internal.tuning"

local sampled = {}

local DROPPED = -math.huge
local RUN, COUNT_BITS, LOST_BITS = 16, 16, 9 -- a bin holds its weight above its count

--- Makes running sums of a histogram of the sample.
---@param wide Wide
---@param prefix Prefix
---@param stride Value
---@return Value top the key at which bin 0 starts
---@return Value width of a bin
---@return Value total
local function sample(wide, prefix, stride)
  local bins, running, top, span = wide.search.bins, prefix_sum(u64), f32(0), f32(0)
  wide.search:clear_bins()
  for round in range(2) do -- the first finds the range of the keys
    local least, greatest = minimum(f32), maximum(f32)
    for run in sweep(wide.n // stride) do
      for i in sweep(RUN) do
        local index = run * stride + (stride >> 1 & -RUN) + i
        local logit = wide:read(index)
        local key = prefix.key and prefix.key(logit, index) or logit
        local weight = prefix.weigh and prefix.weigh(logit) >> LOST_BITS or u64(logit > DROPPED)
        least:add(where(weight > 0, key, math.huge))
        greatest:add(where(weight > 0, key, DROPPED))
        if round == 1 and weight > 0 then
          bins:add(max(min(i32((top - key) * (#bins / span)), #bins - 1), 0), weight << COUNT_BITS | 1)
        end
      end
    end
    if round == 0 then
      top = greatest:get()
      span = min(top - least:get(), prefix.key and math.huge or tuning.sampler().widest_sample)
    end
  end
  for bin in sweep(#bins) do
    bins[bin] = running:add(bins[bin]) + bins[bin]
  end
  return top, span / #bins, running:get()
end

--- A bracket from a sample of the row. A sample misses the few heavy tokens, but weighs the many light ones well. So a
--- cut by weight is placed by what it drops.
---@param wide Wide
---@param prefix Prefix
---@param total Value of the row's weights
---@return Value low
---@return Value high
---@return Value count about how many tokens reach `low`
function sampled.bracket(wide, prefix, total)
  local share = ceil_div(wide.n, tuning.sampler().sample_size)
  local top, width, all = sample(wide, prefix, share * RUN)
  local bins = wide.search.bins
  local function count_in(sums)
    return f32(i32(sums & (1 << COUNT_BITS) - 1))
  end

  local before, through -- the sampled tokens that rank above the edge, at least and at most
  if prefix.weigh then
    local dropped = f32(total - min(prefix.goal(total), total)) * 2.0 ^ -LOST_BITS / f32(share)
    local kept, last_within, first_beyond = f32(all >> COUNT_BITS) - dropped, maximum(u64), minimum(u64)
    for bin in sweep(#bins) do
      local is_within = f32(i64(bins[bin] >> COUNT_BITS)) <= kept
      last_within:add(where(is_within, bins[bin], 0))
      first_beyond:add(where(is_within, all, bins[bin]))
    end
    before, through = count_in(last_within:get()), count_in(first_beyond:get())
  else
    before = f32(prefix.count) / f32(share)
    through = before
  end

  local size = f32(wide.n) / f32(share)
  local margin = tuning.sampler().sample_margin * sqrt(max(through * (1 - through / size), 0)) + 3
  local passed = sum(i32)
  for bin in sweep(#bins) do
    local count = count_in(bins[bin])
    passed:add(i32(count < before - margin) << 16 | i32(count < through + margin))
  end
  local both = passed:get()
  local first, last = both >> 16, both & 0xffff
  local is_open = last >= #bins - 1
  local function start_of(bin)
    return min(max(top - f32(bin) * width, -f32.highest), f32.highest)
  end
  return where(is_open, rank.LOWEST, rank.last_of(start_of(last + 1))),
    where(first > 0, rank.of(start_of(first), 0), rank.HIGHEST),
    i64(count_in(bins[min(last, #bins - 1)])) * share
end

return sampled
