-- A GPU's two ways to get the live tiles of `candidates.gather`, and then their entries, into scratch.
local bitmasks = require "tombola.internal.select.bitmasks"
local order = require "tombola.internal.select.order"
local tiles = require "tombola.tiles"

local gather_gpu = {}

---@class Capacity
---@field entries integer
---@field tiles integer
---@field words integer at most 2,048

---@class Lister
---@field list_tiles fun(count: Value, is_live: fun(tile: Value): Value): Value gives how many were offered
---@field list_entries fun(bound: Cut, words: Value): Value the same
---@field clear fun() after either has overflowed
---@field close fun(count: Value): Candidates

---@param row TiledRow
---@param live Tensor
---@param word Value counting through the live tiles
---@return Value index of its first entry
function gather_gpu.first_of(row, live, word)
  local shift = row.word_shift
  return ((i64(live[word >> shift]) << shift) + (word & ((i64(1) << shift) - 1))) * 32
end

---@param row TiledRow
---@param live Tensor
---@param most Value
---@param capacity Capacity
---@return Lister
function gather_gpu.in_index_order(row, live, most, capacity)
  local masks, chunk = scratch(u32, capacity.words), row.chunk or capacity.words
  local spots, keys = scratch(u16, capacity.entries), scratch(row.best.type, capacity.entries)
  local function index(position)
    local spot = i64(spots[position])
    return gather_gpu.first_of(row, live, spot >> 5) + (spot & 31)
  end
  return {
    list_tiles = function(count, is_live)
      local listed = prefix_sum(i32)
      for run in sweep((count + 3) >> 2) do
        local bits = u32(0)
        for j = 0, 3 do
          bits = bits | u32((run * 4 + j < count) & is_live(min(run * 4 + j, count - 1))) << j
        end
        local position = listed:add(i32(popcount(bits)))
        while (bits ~= 0) & (position < capacity.tiles) do
          live[position] = u32(run * 4 + bitmasks.lowest(bits))
          bits, position = bits & (bits - 1), position + 1
        end
      end
      return listed:get()
    end,
    -- A chunk at a time, so that the entries are still in the cache when their keys are read again.
    list_entries = function(bound, words)
      local found = i32(0)
      for start in range(0, words, chunk) do
        local count = min(i64(words) - start, chunk)
        for word in sweep(count, (tiles.hints(row.key_bits, 32))) do
          local first = gather_gpu.first_of(row, live, start + word)
          masks[word] = bitmasks.word(row, first, bitmasks.roughly_within(bound, first))
        end
        local more = bitmasks.enumerate(masks, count, i32(most) - found, function(step, word, bit)
          spots[i64(found) + step] = u16((start + word) * 32 + bit)
        end)
        for step in sweep(where(found + more <= i32(most), more, 0), { width = 1 }) do
          keys[i64(found) + step] = row.key(index(i64(found) + step))
        end
        found = found + more
      end
      return found
    end,
    clear = function() end,
    close = function(count)
      return { count = count, keys = keys, index = index }
    end,
  }
end

--- Appending needs no prefix sums, which take two barriers a turn.
---@param row TiledRow
---@param live Tensor
---@param most Value
---@param capacity Capacity
---@return Lister
function gather_gpu.in_any_order(row, live, most, capacity)
  local Key, tiles_offered, entries_offered = row.best.type, scratch(i32, 1), scratch(i32, 1)
  local keys, indices = scratch(Key, capacity.entries), scratch(i64, capacity.entries)

  local function append(bound, first, suspects, key_at)
    while suspects ~= 0 do
      local index = first + bitmasks.lowest(suspects)
      local key = key_at(index)
      suspects = suspects & (suspects - 1)
      if order.within(bound, key, index) then
        local position = entries_offered:rank(0, { ordered = false })
        if position >= i32(most) then
          break
        end
        keys[position], indices[position] = key, index
      end
    end
  end

  local function plain_suspects(_, mark)
    return mark(row.key), row.key
  end

  local function clear()
    tiles_offered[0], entries_offered[0] = 0, 0
    for position in sweep(most, { width = 1 }) do -- so that `rank` may read whole turns
      keys[position], indices[position] = order.least(Key), i64.highest
    end
  end

  clear()
  return {
    clear = clear,
    list_tiles = function(count, is_live)
      for tile in sweep(count, { width = 1 }) do
        if is_live(tile) then
          local position = tiles_offered:rank(0, { ordered = false })
          if position < capacity.tiles then
            live[position] = u32(tile)
          end
        end
      end
      return tiles_offered[0]
    end,
    list_entries = function(bound, words)
      for word in sweep(words, (tiles.hints(row.key_bits, 32))) do
        local first = gather_gpu.first_of(row, live, word)
        local suspects, key_at = (row.suspects or plain_suspects)(first, function(value)
          return bitmasks.word(row, first, bitmasks.roughly_within(bound, first), value)
        end)
        for half in sweep(2, { width = 1 }) do
          append(bound, first, suspects & u32(0x55555555) << i32(half), key_at)
        end
      end
      return entries_offered[0]
    end,
    close = function(count)
      return { count = count, keys = keys, in_any_order = true, index = function(position)
        return indices[position]
      end }
    end,
  }
end

return gather_gpu
