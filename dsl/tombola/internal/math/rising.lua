-- Tells the planner that a function rises with its argument. Its code works on a float's bits, which bounds cannot
-- follow, so a sampler's filter that calls it would otherwise have to see every token.
local capture = require "language.capture"

-- Rounding errors can reverse the order of two results, but by less than this share.
local SLACK = 2.0 ^ -20

---@param y Value
---@return Value a little more
local function raised(y)
  return max(y, -y.type.highest) * where(y > 0, y.type(1 + SLACK), 1 - SLACK) + 2.0 ^ -126
end

---@param f fun(x: Value, ...: any): Value
---@param least number below this it gives NaN
---@return fun(x: Value, ...: any): Value
return function(f, least)
  return function(x, ...)
    return capture.bounded(f(x, ...), x, function(low, high)
      local first, last = f(low), f(high)
      return where(low == high, first, -raised(-first)), where(low == high, last, raised(last)), low < least
    end)
  end
end
