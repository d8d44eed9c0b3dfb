-- A CPU's way to the list of `candidates.gather`. Counting the keys above a bound costs it a few instructions for a
-- register, and a histogram that much for each key. So bounds are found by bisection, and the entries of the live tiles
-- stream into a list, whose bound rises whenever it fills up.
local order = require "tombola.internal.select.order"
local tiles = require "tombola.tiles"

local gather_cpu = {}

local APPENDED = { appended = true }
local BUNDLES, MOST_BY_BUNDLES = 128, 64

--- A cut that keeps from `wanted` to `most` of the first `count` keys, or all from `low` up if they are fewer.
---@param keys Tensor
---@param count Value
---@param low Value
---@param high Value no key is higher
---@param wanted Value
---@param most Value
---@return Cut
function gather_cpu.bisect(keys, count, low, high, wanted, most)
  local Key, size, above = low.type, count, i64(0)
  while size > most and low < high do
    local top = order.to_bits(high)
    local middle = order.from_bits(Key, top - ((top - order.to_bits(low)) >> 1))
    -- The nearest keys on both sides close the gaps between floats, and ties, in one step.
    local passing, least_passing, greatest_failing = sum(i32), minimum(Key), maximum(Key)
    for i in sweep(count, { unroll = 2 }) do
      local key = keys[i]
      passing:add(i32(key >= middle))
      least_passing:add(where(key >= middle, key, high))
      greatest_failing:add(where(key >= middle, low, key))
    end
    local passed = i64(passing:get())
    if passed >= wanted then
      low, size = least_passing:get(), passed
    else
      high, above = max(greatest_failing:get(), low), passed
    end
  end

  local last = i64(order.ALL_TIES)
  if size > most then
    local ties, final = prefix_sum(i32), minimum(i32)
    for i in sweep(count) do
      if keys[i] == low then
        final:add(where(ties:add(1) == i32(wanted - above) - 1, i32(i), i32.highest))
      end
    end
    last = i64(final:get())
  end
  return { key = low, index = last }
end

--- A cut that keeps from k to `most` of a row's tiles, or all that reach its `least` if they are fewer.
---@param row TiledRow
---@param count Value
---@param k Value
---@param most integer
---@param tops Tensor room to work in
---@return Cut
local function bound_of_tiles(row, count, k, most, tops)
  local low, passed = row.least, count
  -- Among many tiles, the k-th best of the maxima of every 128th is found much sooner, and is usually close enough.
  if (k <= MOST_BY_BUNDLES) & (count >= 4 * BUNDLES) then
    local passing = sum(i32)
    for bundle in sweep(BUNDLES, { unroll = 4 }) do
      local top = row.maxima[bundle]
      for first in range(BUNDLES, count - (BUNDLES - 1), BUNDLES) do
        top = max(top, row.maxima[first + bundle])
      end
      tops[bundle] = top
    end
    low = gather_cpu.bisect(tops, i64(BUNDLES), low, row.best, k, k + (k >> 4)).key
    for tile in sweep(count, { unroll = 4 }) do
      passing:add(i32(row.maxima[tile] >= low))
    end
    passed = i64(passing:get())
  end
  local last = i64(order.ALL_TIES)
  if passed > min(k + (k >> 1), most) then
    local cut = gather_cpu.bisect(row.maxima, count, low, row.best, k, min(k + (k >> 3), most))
    low, last = cut.key, cut.index
  end
  return { key = low, index = last }
end

--- Sweeps over the first `count` keys. `visit` learns whether each lies within a cut, and counts those in `kept`.
---@param keys Tensor
---@param count Value
---@param bound Cut
---@param visit fun(kept: Accumulator, is_within: Value, i: Value)
---@return Value kept
local function keep(keys, count, bound, visit)
  local kept, narrow = prefix_sum(i32), { key = bound.key, index = i32(min(bound.index, i32.highest)) }
  for i in sweep(count) do
    visit(kept, order.within(narrow, keys[i], i32(i)), i)
  end
  return i64(kept:get())
end

--- In a group: `candidates.gather`.
---@param row TiledRow
---@param k Value
---@param most Value
---@param capacity { entries: integer, tiles: integer }
---@return Candidates
function gather_cpu.gather(row, k, most, capacity)
  local Key, shift = row.best.type, 5 + row.word_shift
  local count, size = tiles.count(row.n, shift), 1 << shift
  local live = scratch(u32, capacity.tiles, APPENDED)
  local Spot = Key == u64 and u16 or u32 -- AVX2 packs only 32 bits at speed, but wide keys leave no room for them
  local keys, spots = scratch(Key, 2, capacity.entries, APPENDED), scratch(Spot, 2, capacity.entries, APPENDED)

  local bound = bound_of_tiles(row, count, k, capacity.tiles, keys[0])
  local live_count = keep(row.maxima, count, bound, function(kept, is_within, tile)
    if is_within then
      live[kept:add(1)] = u32(tile)
    end
  end)

  -- Listed keys are at least `lowest`, and new ones need `least`.
  local lowest, least, enough = bound.key, bound.key, min(k + (k >> 4), most)
  local side, found, done = i64(0), i64(0), i64(0)
  while done < live_count do
    local own_keys, own_spots = keys[side], spots[side]
    while done < live_count and found <= capacity.entries - tiles.SIZE do
      local first, added = i64(live[done]) << shift, prefix_sum(i32)
      local function sift(most_entries, hint)
        for i in sweep(min(row.n - first, most_entries), { unroll = 2 }) do
          local key, spot = row.key(first + i), Spot(i32(done << shift) + i32(i))
          if hint(key >= least) then
            local position = found + i64(added:add(1))
            own_keys[position], own_spots[position] = key, spot
          end
        end
      end
      if row.maxima[live[done]] >= least then
        if size == tiles.SIZE then
          sift(tiles.SIZE, rarely)
        else
          sift(32, boolean)
        end
      end
      found, done = found + i64(added:get()), done + 1
    end

    if found > enough then
      local cut = gather_cpu.bisect(own_keys, found, lowest, row.best, k, enough)
      side = 1 - side
      found = keep(own_keys, found, cut, function(kept, is_within, i)
        local key, spot = own_keys[i], own_spots[i]
        if is_within then
          local position = kept:add(1)
          keys[side][position], spots[side][position] = key, spot
        end
      end)
      -- Later entries lose their ties with the k that are listed.
      if cut.key == row.best then
        break
      end
      lowest, least = cut.key, order.from_bits(Key, order.to_bits(cut.key) + 1)
    end
  end

  local function index(position)
    local spot = i64(spots[side][position])
    return (i64(live[spot >> shift]) << shift) + (spot & (size - 1))
  end
  return { count = found, keys = keys[side], index = index }
end

return gather_cpu
