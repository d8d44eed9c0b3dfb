-- Finds a short list that holds a row's k best entries, from the maxima of its tiles. The k-th best of the maxima is a
-- lower bound for the k-th best entry, so only the *live* tiles that reach it are read again.
local cut = require "tombola.cut"
local order = require "tombola.order"
local sieve = require "tombola.sieve"
local tiles = require "tombola.tiles"

local candidates = {}

-- The k-th best of 128 maxima of maxima is found by counting, and lets about 128 ln(128 / (128 - k)) entries through.
local BUNDLES, MOST_BY_BUNDLES = 128, 96

-- The ways to get a bound, from the cheapest to the one that cannot fail.
local BY_BUNDLES, BY_TILES, BY_ENTRIES, DONE = 0, 1, 2, 3

---@class TiledRow
---@field n Value
---@field key fun(index: Value): Value
---@field rough_key? fun(index: Value): Value a cheaper one that is never lower
---@field key_bits integer the width of what `key` reads, for tuning
---@field word_shift Value|integer a tile has 32 << word_shift entries
---@field maxima Tensor one key per tile
---@field best Value from `summarise`
---@field tops? Tensor the same, on a GPU
---@field chunk? Value how many words of 32 entries a GPU reads between barriers; by default all
---@field least Value entries with a lower key are never listed

---@class Candidates
---@field count Value fewer than k only if the row has no more
---@field keys Tensor scratch
---@field index fun(position: Value): Value
---@field in_any_order? boolean otherwise they are in index order

---@param bits Value
---@return Value
local function lowest_bit(bits)
  return i64(popcount((bits - 1) & ~bits))
end

--- In a group: the greatest of a row's maxima, and on a GPU that of each bundle, in the same reading. Bundles take
--- every 128th tile, since the best tokens of a language model crowd at the start of its vocabulary.
---@param maxima Tensor
---@param count Value
---@return Value best
---@return Tensor? tops
function candidates.summarise(maxima, count)
  local best = maximum(maxima.type)
  if not target.gpu then
    for tile in sweep(count) do
      best:add(maxima[tile])
    end
    return best:get()
  end
  local tops = scratch(maxima.type, BUNDLES)
  for bundle in sweep(BUNDLES, { team = 1 }) do
    local top = maximum(maxima.type)
    -- To have eight loads in flight, the bundle's last tile fills up its turns.
    local last = (count - 1 - bundle) >> 7
    for turn in sweep((last + 8) & -8, { width = 1, unroll = 8 }) do
      top:add(maxima[min(turn, last) * BUNDLES + bundle])
    end
    local greatest = top:get()
    tops[bundle] = greatest
    best:add(greatest)
  end
  return best:get(), tops
end

---@param row TiledRow
---@param k Value
---@return Value key
local function bound_by_bundles(row, k)
  local tops = row.tops --[[@as Tensor]]
  local bound = maximum(row.best.type)
  bound:add(row.least)
  for bundle in sweep(BUNDLES, { team = 4 }) do
    local own, at_least = tops[bundle], sum(i32)
    for other in sweep(BUNDLES, { width = 4, unroll = 4 }) do
      at_least:add(i32(tops[other] >= own))
    end
    bound:add(where(at_least:get() >= i32(k), own, row.least))
  end
  return bound:get()
end

--- In a tile: a bit for each of the 32 entries from `first` that passes a test.
---@param row { n: Value, key: (fun(index: Value): Value), key_bits: integer }
---@param first Value
---@param passes fun(key: Value, i: Value): Value
---@param key? fun(index: Value): Value in place of the row's
---@return Value
local function mark_word(row, first, passes, key)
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
local function roughly_within(bound, first)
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
function candidates.mark(row, bound, count, first_of, masks)
  for word in sweep(count, (tiles.hints(row.key_bits, 32))) do
    local first = first_of(word)
    local local_bound = { key = bound.key, index = i32(max(min(bound.index - first, 32), -1)) }
    masks[word] = mark_word(row, first, function(key, i)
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
function candidates.enumerate(masks, count, most, visit)
  local found = prefix_sum(i32)
  for word in sweep(count, { width = 1 }) do
    local bits = masks[word]
    local size = i32(popcount(bits))
    local position = found:add(size)
    if position + size <= most then
      while bits ~= 0 do
        visit(i64(position), word, lowest_bit(bits))
        bits, position = bits & (bits - 1), position + 1
      end
    end
  end
  return found:get()
end

---@class Capacity
---@field entries integer
---@field tiles integer
---@field words integer at most 2,048

---@class Lister How the live tiles, and then their entries, get into scratch
---@field list_tiles fun(count: Value, is_live: fun(tile: Value): Value): Value gives how many were offered
---@field list_entries fun(bound: Cut, words: Value): Value the same
---@field clear fun() after either has overflowed
---@field close fun(count: Value): Candidates

---@param row TiledRow
---@param live Tensor
---@param word Value counting through the live tiles
---@return Value index of its first entry
local function first_of(row, live, word)
  local shift = row.word_shift
  return ((i64(live[word >> shift]) << shift) + (word & ((i64(1) << shift) - 1))) * 32
end

---@param row TiledRow
---@param live Tensor
---@param most Value
---@param capacity Capacity
---@return Lister
local function in_index_order(row, live, most, capacity)
  local masks, chunk = scratch(u32, capacity.words), row.chunk or capacity.words
  local spots, keys = scratch(u16, capacity.entries), scratch(row.best.type, capacity.entries)
  local function index(position)
    local spot = i64(spots[position])
    return first_of(row, live, spot >> 5) + (spot & 31)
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
          live[position] = u32(run * 4 + lowest_bit(bits))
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
          local first = first_of(row, live, start + word)
          masks[word] = mark_word(row, first, roughly_within(bound, first))
        end
        local more = candidates.enumerate(masks, count, i32(most) - found, function(step, word, bit)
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

--- Appending takes two barriers where the ordered way takes seven.
---@param row TiledRow
---@param live Tensor
---@param most Value
---@param capacity Capacity
---@return Lister
local function in_any_order(row, live, most, capacity)
  local Key, tiles_offered, entries_offered = row.best.type, scratch(i32, 1), scratch(i32, 1)
  local keys, indices = scratch(Key, capacity.entries), scratch(i64, capacity.entries)

  local function append(bound, first, suspects)
    while suspects ~= 0 do
      local index = first + lowest_bit(suspects)
      local key = row.key(index)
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
        local first = first_of(row, live, word)
        local suspects = mark_word(row, first, roughly_within(bound, first), row.rough_key)
        for half in sweep(2, { width = 1 }) do
          append(bound, first, suspects & u32(0x55555555) << i32(half))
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

--- In a group: lists the k best entries of a row, and perhaps some more.
---@param row TiledRow
---@param k Value from 1 to `most` - 31, and no more tiles than `capacity.words` can hold
---@param most Value how many entries the list may have, a multiple of 32 up to `capacity.entries`
---@param capacity Capacity
---@param may_shuffle? boolean whether the list may come in any order
---@return Candidates
function candidates.gather(row, k, most, capacity, may_shuffle)
  if not target.gpu then
    return sieve.gather(row, k, most, capacity)
  end
  local shift, live = row.word_shift, scratch(u32, capacity.tiles)
  local count, most_live = tiles.count(row.n, 5 + shift), min(min(most, capacity.tiles), i64(capacity.words) >> shift)
  local lister = (may_shuffle and in_any_order or in_index_order)(row, live, most, capacity)

  local function list_tiles(bound_key, last_tile)
    return lister.list_tiles(count, function(tile)
      return order.within({ key = bound_key, index = last_tile }, row.maxima[tile], tile)
    end)
  end

  --- Lists the entries of the live tiles, and gives the way to try next if they do not fit.
  local function list_entries(live_count, bound_key, bound_index)
    local way, found = i32(BY_TILES), i32(0)
    if live_count <= i32(most_live) then
      found = lister.list_entries({ key = bound_key, index = bound_index }, live_count << shift)
      way = where(found <= i32(most), i32(DONE), BY_ENTRIES)
    end
    return way, found
  end

  local way, live_count, found = where(k <= MOST_BY_BUNDLES, i32(BY_BUNDLES), BY_TILES), i32(0), i32(0)
  local bound_key, bound_index = row.least, i64(order.ALL_TIES)
  -- Where time counts most, the usual way stands apart from the loop, whose barriers must allow for all others.
  if may_shuffle and way == BY_BUNDLES then
    bound_key = bound_by_bundles(row, k)
    live_count = list_tiles(bound_key, i64(order.ALL_TIES))
    way, found = list_entries(live_count, bound_key, i64(order.ALL_TIES))
  end
  while way ~= DONE do
    lister.clear()
    if rarely(way == BY_ENTRIES) then
      bound_key, bound_index = cut.find {
        low = bound_key, high = row.best, n = row.n, wanted = i32(k), slack = i32(most - k) - 31,
        each = function(visit)
          for word in sweep(live_count << shift, { team = 4 }) do
            local first = first_of(row, live, word)
            for i in sweep(min(row.n - first, 32), { width = 4, unroll = 2 }) do
              visit(row.key(first + i), first + i)
            end
          end
        end,
      }
    else
      local last_tile = i64(order.ALL_TIES)
      if not may_shuffle and way == BY_BUNDLES then
        bound_key = bound_by_bundles(row, k)
      else
        bound_key, last_tile = cut.find {
          low = bound_key, high = row.best, n = count, wanted = i32(k), slack = i32(min(most_live - k, k >> 3)),
          each = function(visit)
            for tile in sweep(count) do
              visit(row.maxima[tile], tile)
            end
          end,
        }
      end
      live_count = list_tiles(bound_key, last_tile)
    end
    way, found = list_entries(live_count, bound_key, bound_index)
  end

  keep_threads(max(found * (may_shuffle and 8 or 4), 128))
  return lister.close(i64(found))
end

--- In a group: calls `place(rank, place, position)` for each candidate, where `place` is its position in index order.
---@param list Candidates
---@param place fun(rank: Value, place: Value, position: Value)
function candidates.rank(list, place)
  local keys = list.keys
  if not list.in_any_order then
    order.rank_by_counting(list.count, function(position)
      return keys[position]
    end, function(rank, position)
      place(rank, position, position)
    end)
    return
  end
  for position in sweep(list.count, { team = 8 }) do
    local key, index, ahead, earlier = keys[position], list.index(position), sum(i32), sum(i32)
    for other in sweep((list.count + 31) & -32, order.COUNTING) do
      local is_earlier = list.index(other) < index
      ahead:add(i32((keys[other] > key) | (keys[other] == key) & is_earlier))
      earlier:add(i32(is_earlier))
    end
    place(i64(ahead:get()), i64(earlier:get()), position)
  end
end

return candidates
