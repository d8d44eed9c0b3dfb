-- Integer bounds, which may lie anywhere from -2^63 to 2^64 - 1, checked against an output's type.
local dtypes = require "common.dtypes"

local bounds = {}

--- `expect` with a message whose first value is such an integer.
---@param condition Value
---@param text string
---@param x AnyInteger
---@param ... Value
local function expect_about(condition, text, x, ...)
  expect(condition | not x.negative, text, i64(x.bits), ...)
  expect(condition, text, x.bits, ...)
end

--- The integers that a tensor's type holds with no gaps.
---@param tensor Tensor
---@param types Type[]
---@return Value lowest i64
---@return Value highest u64
function bounds.of_type(tensor, types)
  return dtypes.by_type(tensor, types, function(T)
    return i64(T.is_float and -(1 << T.precision) or T.lowest)
  end), dtypes.by_type(tensor, types, function(T)
    return u64(T.is_float and 1 << T.precision or T.highest)
  end)
end

--- Refuses `a.low` unless it lies in [lowest, highest], and `a.high` unless it lies in (low, highest + 1]. A bound
--- that was left out passes, and low then counts as 0.
---@param a table
---@param lowest Value i64
---@param highest Value u64
function bounds.check(a, lowest, highest)
  local low, high = a.low, a.high
  local limits = ", but the type of out holds the integers from {} to {}"
  local low_fits = where(low.negative, i64(low.bits) >= lowest, low.bits <= highest)
  expect_about(low_fits, "low is {}" .. limits, low, lowest, highest)
  if a.given.high then
    local ordered = where(low.negative == high.negative, low.bits < high.bits, low.negative)
    expect_about(ordered, "high is {}, but must be above low", high)
    expect_about(high.negative | (max(high.bits, 1) - 1 <= highest), "high is {}" .. limits, high, lowest, highest)
  end
end

return bounds
