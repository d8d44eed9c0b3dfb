-- Marks entries of a row in words of 32 bits, and goes through the marked ones.
local order = require "tombola.internal.select.order"
local tiles = require "tombola.tiles"

local bitmasks = {}

---@param bits Value
---@return Value
function bitmasks.lowest(bits)
  return i64(popcount((bits - 1) & ~bits))
end

--- Calls `visit` with the number of each set bit, as an i32, from the highest down.
---@param bits Value a u32
---@param visit fun(bit: Value)
function bitmasks.each(bits, visit)
  while bits ~= 0 do
    local bit = 31 - i32(leading_zeros(bits))
    visit(bit)
    bits = bits ~ u32(1) << bit
  end
end

--- In a tile: a bit for each of the 32 entries from `first` that passes a test.
---@param row { n: Value, key: (fun(index: Value): Value), key_bits: integer }
---@param first Value
---@param passes fun(key: Value, i: Value): Value
---@param key? fun(index: Value): Value in place of the row's
---@return Value
function bitmasks.word(row, first, passes, key)
  local bits = union(u32)
  for i in sweep(min(row.n - first, 32), (select(2, tiles.hints(row.key_bits, 32)))) do
    bits:add(where(passes((key or row.key)(first + i), i32(i)), u32(1) << i32(i), 0))
  end
  return bits:get()
end

--- A test of one comparison. Besides what lies within a cut, it passes the later ties in the cut's own word.
---@param bound Cut
---@param first Value
---@return fun(key: Value): Value
function bitmasks.roughly_within(bound, first)
  local bits = order.to_bits(bound.key)
  local least = where(first > bound.index, order.from_bits(bound.key.type, bits + 1), bound.key)
  local may_pass = (first <= bound.index) | (bits + 1 ~= 0)
  return function(key)
    return (key >= least) & may_pass
  end
end

--- In a group: for each of `count` words of 32 entries, sets a bit in `masks` for each entry within the cut.
---@param row { n: Value, key: (fun(index: Value): Value), key_bits: integer }
---@param bound Cut
---@param count Value
---@param first_of fun(word: Value): Value the index of a word's first entry
---@param masks Tensor
function bitmasks.within(row, bound, count, first_of, masks)
  for word in sweep(count, (tiles.hints(row.key_bits, 32))) do
    local first = first_of(word)
    local local_bound = { key = bound.key, index = i32(max(min(bound.index - first, 32), -1)) }
    masks[word] = bitmasks.word(row, first, function(key, i)
      return order.within(local_bound, key, i)
    end)
  end
end

--- In a group: calls `visit(position, word, bit)` for the set bits of `masks`, counting positions in index order, and
--- leaving out the words that would pass `most`.
---@param masks Tensor
---@param count Value
---@param most Value
---@param visit fun(position: Value, word: Value, bit: Value)
---@return Value found how many bits are set
function bitmasks.enumerate(masks, count, most, visit)
  local found = prefix_sum(i32)
  for word in sweep(count, { width = 1 }) do
    local bits = masks[word]
    local size = i32(popcount(bits))
    local position = found:add(size)
    if position + size <= most then
      while bits ~= 0 do
        visit(i64(position), word, bitmasks.lowest(bits))
        bits, position = bits & (bits - 1), position + 1
      end
    end
  end
  return found:get()
end

return bitmasks
