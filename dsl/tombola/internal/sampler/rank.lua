-- A token's place in an order, as one i64 that is greater for the better token. So one comparison settles ties too,
-- and a cut is a number, its *edge*: the rank of the last token that it keeps.
--
--   63                      32 31                       0
--   | the key, as an integer  | ~index: the lower wins   |
local rank = {}

local GREATEST_KEY = 0x7f7fffff

--- All ranks of finite keys lie between these. A dropped token has the key -inf, and ranks lower.
rank.LOWEST, rank.HIGHEST = -GREATEST_KEY << 32, GREATEST_KEY << 32 | 0xffffffff

--- Turns a float's bits into an integer of the same order, with -0 equal to +0, and back.
---@param bits Value an i32
---@return Value
local function reorder(bits)
  return where(bits < 0, i32.lowest - bits, bits)
end

---@param key Value an f32 that is not NaN
---@param index Value|integer
---@return Value
function rank.of(key, index)
  return i64(reorder(i32(number_bits(key)))) << 32 | i64(~u32(index))
end

--- The rank below which there is no token with that key.
---@param key Value
---@return Value
function rank.last_of(key)
  return max(rank.of(key, i32.highest), rank.LOWEST)
end

---@param place Value a rank
---@return Value
function rank.key(place)
  return bitcast(f32, reorder(i32(place >> 32)))
end

---@param place Value a rank
---@return Value an i32
function rank.index(place)
  return i32(min(~u32(place), i32.highest))
end

--- Tests `rank.of(key, index) >= edge` in 32 bits.
---@param edge Value
---@return fun(key: Value, index: Value): Value
function rank.reaching(edge)
  local least, last = rank.key(edge), rank.index(edge)
  return function(key, index)
    return (key > least) | (key == least) & (i32(index) <= last)
  end
end

return rank
