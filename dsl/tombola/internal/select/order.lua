-- The order in which entries rank: the greater key first, and among equal keys the lower index. A key is a u32, a
-- u64, or an f32 that is not NaN. A cut is the last place of a prefix in that order.
local order = {}

---@class Cut
---@field key Value
---@field index Value an i64

--- The index of a cut that takes in every entry with its key.
order.ALL_TIES = math.maxinteger

--- The hints for comparing one entry of a list in scratch with all the others.
order.COUNTING = { width = 4 }

--- Whether an entry ranks at or above a cut.
---@param cut Cut
---@param key Value
---@param index Value
---@return Value boolean
function order.within(cut, key, index)
  return (key > cut.key) | (key == cut.key) & (index <= cut.index)
end

--- The unsigned integer that ranks as a key does.
---@param key Value
---@return Value
function order.to_bits(key)
  if key.type ~= f32 then
    return key
  end
  local bits = number_bits(key)
  return where(i32(bits) < 0, -bits, bits | 0x80000000)
end

---@param Key Type
---@param bits Value
---@return Value key
function order.from_bits(Key, bits)
  return Key == f32 and bitcast(f32, where(i32(bits) < 0, bits ~ 0x80000000, -bits)) or bits
end

---@param Key Type
---@return Value
function order.least(Key)
  return Key == f32 and f32(-math.huge) or Key(0)
end

--- In a group: calls `place(rank, position)` for each of `count` keys. The work is count squared, in full lanes, which
--- is the fastest way for up to a few hundred.
---@param count Value
---@param key fun(position: Value): Value
---@param place fun(rank: Value, position: Value)
function order.rank_by_counting(count, key, place)
  if not target.gpu then -- a lane for each key, since summing a register's lanes takes longer than the comparisons
    for position in sweep(count, { unroll = 1 }) do
      local own, ahead = { key = key(position), index = i32(position) - 1 }, i32(0)
      for other in range(count) do
        ahead = ahead + i32(order.within(own, key(other), i32(other)))
      end
      place(i64(ahead), position)
    end
    return
  end
  for position in sweep(count, { team = 4 }) do
    local own, ahead = { key = key(position), index = i32(position) - 1 }, sum(i32)
    for other in sweep(count, order.COUNTING) do
      ahead:add(i32(order.within(own, key(other), i32(other))))
    end
    place(i64(ahead:get()), position)
  end
end

return order
