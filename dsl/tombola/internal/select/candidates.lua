-- Finds a short list that holds a row's k best entries, from the maxima of its tiles. The k-th best of the maxima is a
-- lower bound for the k-th best entry, so only the *live* tiles that reach it are read again.
local radix_select = require "tombola.internal.select.radix_select"
local gather_gpu = require "tombola.internal.select.gather_gpu"
local order = require "tombola.internal.select.order"
local gather_cpu = require "tombola.internal.select.gather_cpu"
local tiles = require "tombola.tiles"

local candidates = {}

-- The k-th best of 128 maxima of maxima is found by counting, and lets about 128 ln(128 / (128 - k)) entries through.
local BUNDLES, MOST_BY_BUNDLES = 128, 96

-- The ways to get a bound, from the cheapest to the one that cannot fail.
local BY_BUNDLES, BY_TILES, BY_ENTRIES, DONE = 0, 1, 2, 3

--- A cheaper way to the 32 entries from `first`. It gives a bit for each whose key may pass a test, and how to read
--- those keys. `mark` gives the bits of the values that do pass.
---@alias Suspects fun(first: Value, mark: fun(value: KeyAt): Value): Value, KeyAt

---@class TiledRow
---@field n Value
---@field key fun(index: Value): Value
---@field suspects? Suspects
---@field key_bits integer the width of what `key` reads, for tuning
---@field word_shift Value|integer a tile has 32 << word_shift entries
---@field maxima Tensor one key per tile
---@field best Value from `summarise`
---@field tops? Tensor the same, on a GPU
---@field chunk? Value how many words of 32 entries a GPU reads between barriers; by default all
---@field least Value entries with a lower key are never listed

---@class Candidates
---@field count Value fewer than k only if the row has no more
---@field keys Tensor scratch, only to be read
---@field index fun(position: Value): Value
---@field in_any_order? boolean otherwise they are in index order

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

--- In a group: lists the k best entries of a row, and perhaps some more.
---@param row TiledRow
---@param k Value from 1 to `most` - 31, and no more tiles than `capacity.words` can hold
---@param most Value how many entries the list may have, a multiple of 32 up to `capacity.entries`
---@param capacity Capacity
---@param may_shuffle? boolean whether the list may come in any order
---@return Candidates
function candidates.gather(row, k, most, capacity, may_shuffle)
  if not target.gpu then
    return gather_cpu.gather(row, k, most, capacity)
  end
  local shift, live = row.word_shift, scratch(u32, capacity.tiles)
  local count, most_live = tiles.count(row.n, 5 + shift), min(min(most, capacity.tiles), i64(capacity.words) >> shift)
  local lister = (may_shuffle and gather_gpu.in_any_order or gather_gpu.in_index_order)(row, live, most, capacity)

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
      bound_key, bound_index = radix_select.find {
        low = bound_key, high = row.best, n = row.n, wanted = i32(k), slack = i32(most - k) - 31,
        each = function(visit)
          for word in sweep(live_count << shift, { team = 4 }) do
            local first = gather_gpu.first_of(row, live, word)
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
        bound_key, last_tile = radix_select.find {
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
