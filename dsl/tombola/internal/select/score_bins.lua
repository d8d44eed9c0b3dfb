-- A histogram of f32 scores whose bins need no pass to find the scores' range. Bin 0 has the greatest scores. Each sign
-- gets 64 bins for each power of two from 2^-15 to 2^17, and magnitudes beyond those join the bin at that end:
--
--     bin      0           ...   2047        2048          ...   4095
--     holds    NaN, +inf   ...   tiny, ±0    tiny, below 0 ...   -inf
local score_bins = {}

score_bins.COUNT = 4096

local HALF, SHIFT = score_bins.COUNT // 2, 17
local LEAST, GREATEST = 2.0 ^ -15, 2.0 ^ 17 - 1
local FIRST_STEP = (127 - 15) << (23 - SHIFT)

---@param score Value an f32
---@return Value bin an i32
function score_bins.of(score)
  local step = i32(number_bits(max(min(abs(score), GREATEST), LEAST)) >> SHIFT)
  return where(score < 0, step + (HALF - FIRST_STEP), (HALF - 1 + FIRST_STEP) - step)
end

--- The least score of a bin: a score lies in a later one exactly if it is below this.
---@param bin Value an i32
---@return Value
function score_bins.floor(bin)
  local positive = bitcast(f32, (HALF - 1 + FIRST_STEP - bin) << SHIFT)
  local negative = -bitcast(f32, ((bin + (1 - HALF + FIRST_STEP)) << SHIFT) - 1)
  return where(bin < HALF, where(bin == HALF - 1, 0, positive),
    where(bin == score_bins.COUNT - 1, -math.huge, negative))
end

--- A test that gives a bit for each score that is not below `least`, as NaN is not.
---@param least Value
---@param is_possible Value|boolean otherwise it gives none
---@return fun(scores: Value[]): Value
function score_bins.at_least(least, is_possible)
  return function(scores)
    local bits = u32(0)
    for place, score in ipairs(scores) do
      bits = where(score < least, bits, bits | 1 << (place - 1))
    end
    return where(is_possible, bits, 0)
  end
end

--- The same for the scores of this bin and all earlier ones.
---@param bin Value an i32, which may be negative
---@return fun(scores: Value[]): Value
function score_bins.reaching(bin)
  return score_bins.at_least(score_bins.floor(bin), bin >= 0)
end

--- In a group.
---@param counts Tensor
---@param length Value|integer a multiple of 4
function score_bins.clear(counts, length)
  for four in sweep(length >> 2, { width = 1 }) do
    counts:store(four * 4, { 0, 0, 0, 0 })
  end
end

--- In a group: an empty histogram.
---@return Tensor
function score_bins.new()
  local counts = scratch(i32, score_bins.COUNT)
  score_bins.clear(counts, score_bins.COUNT)
  return counts
end

--- In a group: finds the bin in which the running count reaches `wanted`, as it must.
---@param counts Tensor
---@param wanted Value an i32
---@return Value bin
---@return Value before the count of the earlier bins
---@return Value size that of this one
function score_bins.find(counts, wanted)
  local found, running = scratch(i32, 4), prefix_sum(i32)
  for eight in sweep(score_bins.COUNT // 8, { width = 1 }) do
    local total = i32(0)
    for half = 0, 1 do -- every other four threads start with their second half, and so use all banks of scratch
      for _, size in ipairs(counts:load((eight * 2 + ((eight >> 2 & 1) ~ half)) * 4, 4)) do
        total = total + size
      end
    end
    local before = running:add(total)
    if u32(wanted - 1 - before) < u32(total) then
      local bin, sizes, through = i32(eight) * 8, counts:load(eight * 8, 8), before
      local size = sizes[1]
      for place = 2, 8 do
        through = through + sizes[place - 1]
        local is_later = through < wanted
        bin, before, size = bin + i32(is_later), where(is_later, through, before), where(is_later, sizes[place], size)
      end
      found:store(0, { bin, before, size, 0 })
    end
  end
  return found[0], found[1], found[2]
end

return score_bins
