-- The quantiles of one distribution of counts, as a table over the high half of the uniform word.
--
-- *Step* k is the word at which the count passes k. The words are split into *buckets* by their top bits, and most
-- buckets have at most one step. Adding a word to such a bucket's entry carries into the count at the step:
--
--     entry + word     | 0 | count | words since the step, or since the bucket's start, plus 1 |
--     a crowded bucket | 1 | count | ...      that of its middle, from which the steps are searched
--
-- The steps are right to within a word. So the count of a word beside one is computed in full.
local elementary = require "tombola.math"

local count_table = {}

local STEP_BITS, BUCKET_BITS = 9, 21 -- the steps reach 16 deviations above a mean of 256
local STEPS, BUCKETS, WIDTH = 1 << STEP_BITS, 1 << (32 - BUCKET_BITS), 1 << BUCKET_BITS
local CROWDED = 1 << 31

--- How many steps lie two or more words before this one.
---@param steps Tensor each plus 1, and at most the last word
---@param word Value u32
---@return Value count i32
local function steps_before(steps, word)
  local count = u32(0)
  for bit = STEP_BITS - 1, 0, -1 do
    count = where(steps[i64(count) + ((1 << bit) - 1)] < word, count + (1 << bit), count)
  end
  return i32(count)
end

--- In a group. A chance is a running product, so its logarithm is a prefix sum, here in fixed point. That leaves the
--- sums of chances right to 2^-38.
---@param law CountLaw in f64
---@return Tensor steps
local function find_steps(law)
  local steps, logs, sums = scratch(u32, STEPS), prefix_sum(i64), prefix_sum(i64)
  local first, growth = law.start()
  for k in sweep(STEPS, { width = 1 }) do
    local count = f64(i32(k))
    local factor = where(k == 0, first, max(growth(count) / count, 2.0 ^ -64))
    local term = i64(round(elementary.log(factor) * 2.0 ^ 48))
    local chance = i64(elementary.exp(f64(logs:add(term) + term) * 2.0 ^ -48) * 2.0 ^ 60)
    steps[k] = u32(min((sums:add(chance) + chance >> 28) + 1, u32.highest))
  end
  return steps
end

--- In host code.
---@param law CountLaw in f64
---@param is_wanted Value
---@param applies Value only if the mean is below 256
---@return DrawTable # the buckets' entries, and then the steps
function count_table.make(law, is_wanted, applies)
  local entries = workspace(u32, where(is_wanted, i64(BUCKETS + STEPS), 0)) -- its size follows shapes alone
  local is_filled = is_wanted & applies
  if is_filled then
    for part in groups(BUCKETS // STEPS, { threads = STEPS, blocks = 1, name = "count_table" }) do
      local steps = find_steps(law)
      for i in sweep(STEPS, { width = 1 }) do
        local bucket = part * STEPS + i
        local start = u32(bucket) << BUCKET_BITS
        local count = steps_before(steps, start)
        local offset = min(i64(steps[i64(count)]) - 1 - i64(start), WIDTH)
        local is_crowded = i64(steps[i64(min(count + 1, STEPS - 1))]) - i64(start) <= WIDTH + 1
        local crowded = CROWDED + (u32(steps_before(steps, start + WIDTH // 2)) << BUCKET_BITS)
        entries[bucket] = where(is_crowded, crowded, (u32(count) + 1 << BUCKET_BITS) + 1 - u32(offset)) - start
        if part == 0 then
          entries[BUCKETS + i] = steps[i]
        end
      end
    end
  end
  return { entries = entries, size = BUCKETS + STEPS, is_filled = is_filled }
end

---@param entries Tensor
---@param word Value u32
---@param in_full fun(): Value the count of a word beside a step
---@return Value count i32
function count_table.look_up(entries, word, in_full)
  local place = entries[i64(word >> BUCKET_BITS)] + word
  local count = i32(place >> BUCKET_BITS)
  if rarely((i32(place) < 0) | (place & WIDTH - 4 == 0)) then
    local steps, move = entries:from(BUCKETS), i32(1)
    count = count & STEPS - 1
    while move ~= 0 do
      move = i32(steps[i64(count)] < word) - i32((count > 0) & (steps[i64(max(count - 1, 0))] >= word))
      count = count + move
    end
    if rarely(steps[i64(count)] - word <= 2) then
      count = in_full()
    end
  end
  return count
end

return count_table
