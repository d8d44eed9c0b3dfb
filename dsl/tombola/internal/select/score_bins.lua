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

--- In a group: an empty histogram.
---@return Tensor
function score_bins.new()
  local counts = scratch(i32, score_bins.COUNT)
  for four in sweep(score_bins.COUNT // 4, { width = 1 }) do
    counts:store(four * 4, { 0, 0, 0, 0 })
  end
  return counts
end

--- In a group: finds the bin in which the running count reaches `wanted`, as it must, and clears the counts.
---@param counts Tensor
---@param wanted Value an i32
---@return Value bin
---@return Value before the count of the earlier bins
---@return Value size that of this one
function score_bins.find(counts, wanted)
  local found, running = scratch(i32, 4), prefix_sum(i32)
  for eight in sweep(score_bins.COUNT // 8, { width = 1 }) do
    local sizes, total = counts:load(eight * 8, 8), i32(0)
    counts:store(eight * 8, { 0, 0, 0, 0, 0, 0, 0, 0 })
    for _, size in ipairs(sizes) do
      total = total + size
    end
    local before = running:add(total)
    if rarely((before < wanted) & (before + total >= wanted)) then
      local bin, size = i32(eight) * 8, sizes[1]
      for place = 2, 8 do
        local falls_short = before + size < wanted
        bin, before = bin + i32(falls_short), where(falls_short, before + size, before)
        size = where(falls_short, sizes[place], size)
      end
      found:store(0, { bin, before, size, 0 })
    end
  end
  return found[0], found[1], found[2]
end

return score_bins
