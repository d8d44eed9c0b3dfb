-- PyTorch's randint and random_ on CUDA: a word modulo the range, with no rejection.
local bounds = require "common.bounds"
local dtypes = require "common.dtypes"
local fills = require "common.fills"
local lists = require "tombola.lists"
local remainder = require "compat.common.remainder"
local torch = require "compat.common.torch"

local TYPES = { i8, u8, i16, i32, i64, f16, bf16, f32, f64 }

--- Moves a bound inward if rounding to the float type T would let a result pass it.
---@param T Type
---@param low Value
---@param high Value
---@return Value low
---@return Value high
local function shrink(T, low, high)
  local function rounded(x)
    local F = T == f64 and f64 or f32
    local spacing = i64(1) << max(64 - leading_zeros(abs(x)) - T.precision, 0)
    return i64(F(T(F(x)))), spacing
  end
  local second, low_spacing = rounded(low + 1)
  local last, high_spacing = rounded(high - 1)
  return where(second < low, second + low_spacing, low), where(last >= high, last - high_spacing, high)
end

--- The least result, and how many there are, 0 standing for 2^64.
---@param a table
---@return Value low i64
---@return Value count u64
local function range_of(a)
  local is_float = dtypes.is_any(a.out, dtypes.floats)
  local lowest, highest = bounds.of_type(a.out, TYPES)
  local reach = i64(dtypes.largest_of(a.out))
  bounds.check(a, where(is_float, -reach, lowest), where(is_float, u64(reach), highest))

  local low, high = i64(a.low.bits), i64(where(a.given.high, a.high.bits, highest + 1))
  for _, T in ipairs(dtypes.floats) do
    if a.out:is(T) then
      local inner_low, inner_high = shrink(T, low, high)
      low, high = inner_low, where(a.given.high, inner_high, high)
      expect(low < high, "the type of out holds no integer from low, {}, to below high, {}", low, high)
    end
  end
  return low, u64(high - low)
end

op "torch_randint" {
  doc = "PyTorch's randint and random_ on CUDA, bit for bit, with their modulo bias.",
  generator("gen"),
  fills.out(TYPES),
  scalar("low", any_integer, { optional = true, doc = "By default 0." }),
  scalar("high", any_integer, { optional = true, doc = "By default just past the type's last consecutive integer." }),
  fills.slice(),
  torch.grid_cap(),

  body = function(a)
    local low, count = range_of(a)
    local function run(Word, values)
      local reduce = remainder(Word(count))
      -- The whole range of i64 takes the word as it is.
      local start = where(count == 0, 0, low)
      torch.run(a, TYPES, 128 // Word.bits, values, function(place, words)
        dtypes.store(place, a.out, { u64, u32, u8, u16, f32, f16, bf16, f64 }, lists.map(words, function(word)
          return start + i64(reduce(word))
        end))
      end)
    end

    local wide = where(a.given.low or a.given.high, count - 1 >= (1 << 28) - 1, dtypes.is_any(a.out, { i64, f64 }))
    if wide then
      run(u64, torch.wide)
    else
      run(u32, function(words)
        return words
      end)
    end
  end,
}
