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
local BY_BUNDLES, BY_TILES, BY_ENTRIES = 0, 1, 2

---@class TiledRow
---@field n Value
---@field key fun(index: Value): Value
---@field key_bits integer the width of what `key` reads, for tuning
---@field word_shift Value|integer a tile has 32 << word_shift entries
---@field maxima Tensor one key per tile
---@field best Value from `summarise`
---@field tops? Tensor the same, on a GPU
---@field least Value entries with a lower key are never listed

---@class Candidates
---@field count Value fewer than k only if the row has no more
---@field keys Tensor scratch, in index order
---@field index fun(position: Value): Value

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
  for bundle in sweep(BUNDLES, { team = 8 }) do
    local top = maximum(maxima.type)
    for turn in sweep((count - bundle + (BUNDLES - 1)) >> 7, { width = 1 }) do
      top:add(maxima[turn * BUNDLES + bundle])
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

--- In a group: for each of `count` words of 32 entries, sets a bit in `masks` for each entry within the cut.
---@param row { n: Value, key: (fun(index: Value): Value), key_bits: integer }
---@param bound Cut
---@param count Value
---@param first_of fun(word: Value): Value the index of a word's first entry
---@param masks Tensor
function candidates.mark(row, bound, count, first_of, masks)
  local outer, inner = tiles.hints(row.key_bits, 32)
  for word in sweep(count, outer) do
    local first, bits = first_of(word), union(u32)
    local local_bound = { key = bound.key, index = i32(max(min(bound.index - first, 32), -1)) }
    for i in sweep(min(row.n - first, 32), inner) do
      bits:add(where(order.within(local_bound, row.key(first + i), i32(i)), u32(1) << i32(i), 0))
    end
    masks[word] = bits:get()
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
        visit(i64(position), word, i64(popcount((bits - 1) & ~bits)))
        bits, position = bits & (bits - 1), position + 1
      end
    end
  end
  return found:get()
end

--- In a group: lists the k best entries of a row, and perhaps some more.
---@param row TiledRow
---@param k Value from 1 to `most`, and no more tiles than `capacity.words` can hold
---@param most Value how many entries the list may have, up to `capacity.entries`
---@param capacity { entries: integer, tiles: integer, words: integer } with at most 2,048 words
---@return Candidates
function candidates.gather(row, k, most, capacity)
  if not target.gpu then
    return sieve.gather(row, k, most, capacity)
  end
  local Key, shift = row.best.type, row.word_shift
  local count = tiles.count(row.n, 5 + shift)
  local live, masks = scratch(u32, capacity.tiles), scratch(u32, capacity.words)
  local spots, keys = scratch(u16, capacity.entries), scratch(Key, capacity.entries)
  local most_live = min(min(most, capacity.tiles), i64(capacity.words) >> shift)

  local function first_of(word)
    return ((i64(live[word >> shift]) << shift) + (word & ((i64(1) << shift) - 1))) * 32
  end

  local way, live_count = where(k <= MOST_BY_BUNDLES, i32(BY_BUNDLES), BY_TILES), i32(0)
  local found = i32(0) -- luacheck: ignore 311 (this gives it its type)
  local bound_key, bound_index = row.least, i64(order.ALL_TIES)
  while true do
    if rarely(way == BY_ENTRIES) then
      bound_key, bound_index = cut.find {
        low = bound_key, high = row.best, n = row.n, wanted = i32(k), slack = i32(most - k),
        each = function(visit)
          for word in sweep(live_count << shift, { team = 4 }) do
            local first = first_of(word)
            for i in sweep(min(row.n - first, 32), { width = 4, unroll = 2 }) do
              visit(row.key(first + i), first + i)
            end
          end
        end,
      }
    else
      local last_tile = i64(order.ALL_TIES)
      if way == BY_BUNDLES then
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
      local listed = prefix_sum(i32)
      for tile in sweep(count) do
        if order.within({ key = bound_key, index = last_tile }, row.maxima[tile], tile) then
          local position = listed:add(1)
          if position < capacity.tiles then
            live[position] = u32(tile)
          end
        end
      end
      live_count = listed:get()
    end

    if live_count > i32(most_live) then
      way = i32(BY_TILES)
    else
      candidates.mark(row, { key = bound_key, index = bound_index }, live_count << shift, first_of, masks)
      found = candidates.enumerate(masks, live_count << shift, i32(most), function(position, word, bit)
        spots[position] = u16(word * 32 + bit)
      end)
      if found <= i32(most) then
        break
      end
      way = i32(BY_ENTRIES)
    end
  end

  keep_threads(max(found * 4, 128))
  local function index(position)
    local spot = i64(spots[position])
    return first_of(spot >> 5) + (spot & 31)
  end
  for position in sweep(found, { width = 1 }) do
    keys[position] = row.key(index(position))
  end
  return { count = i64(found), keys = keys, index = index }
end

return candidates
