-- A CPU's search for the entry at which a running count or weight, in rank order, reaches a goal. Testing a register of
-- keys against a bound takes a few instructions, where a histogram takes that many for each key. So the range of the
-- keys is halved until one is left, and a last sweep settles its ties.
local rank = require "tombola.internal.sampler.rank"

local bisection = {}

local TURN = 8 -- stored keys are padded to whole registers of AVX2, which would take the rest one by one
local LEAST_KEY = rank.LOWEST // (1 << 32)

--- Halves a range of keys, whose ends both occur, until it has one.
---@param low Value
---@param high Value
---@param needed Value
---@param weigh_from fun(middle: Value, see: fun(key: Value), high: Value, before: Value): Value shows `see` every key,
--- and gives the weight of those from `middle` up. `before` is that of the keys above `high`
---@return Value key the greatest at which the weight reaches `needed`
---@return Value before
local function bisect(low, high, needed, weigh_from)
  local before = u64(0)
  while low < high do
    local middle, least, greatest = high - i32(u32(high - low) >> 1), minimum(u32), maximum(u32)
    -- The nearest keys on both sides close the gaps between floats. Distances wrap, so the keys below come last.
    local weight = weigh_from(middle, function(key)
      least:add(u32(key - middle))
      greatest:add(u32(key - middle))
    end, high, before)
    local above, below, is_enough = middle + i32(least:get()), middle + i32(greatest:get()), weight >= needed
    low, high, before = where(is_enough, above, low), where(is_enough, high, below), where(is_enough, before, weight)
  end
  return low, before
end

--- A `weigh_from` for stored keys that count as 1.
---@param keys Tensor
---@param count Value|integer
---@param middle Value
---@param see fun(key: Value)
---@return Value
local function count_from(keys, count, middle, see)
  local failing = sum(i32)
  for j in sweep(count) do
    see(keys[j])
    failing:add(-i32(keys[j] < middle))
  end
  return u64(count + i64(failing:get()))
end

---@param place Value a rank
---@return Value an i32 of the same order, but for ties
local function key_of(place)
  return i32(place >> 32)
end

--- In a group: the lowest rank with the k-th greatest of some keys, or rank.LOWEST.
---@param search Search
---@param count integer no more than the search has keys
---@param key_at fun(j: Value): Value an f32
---@param k Value at most `count`
---@return Value
function bisection.kth(search, count, key_at, k)
  local keys, least, greatest = search.keys, minimum(i32), maximum(i32)
  for j in sweep(count) do
    local key = key_of(rank.of(key_at(j), 0))
    keys[j] = key
    least:add(key)
    greatest:add(key)
  end
  local key = bisect(least:get(), greatest:get(), u64(k), function(middle, see)
    return count_from(keys, count, middle, see)
  end)
  return rank.last_of(rank.key(i64(key) << 32))
end

--- In a group: `Search:find`, for entries in index order.
---@param search Search
---@param entries Entries
---@param goal fun(total: Value): Value
---@return Value edge
---@return Value through
function bisection.find(search, entries, goal)
  local keys, weights, count = search.keys, entries.is_weighed and search.bins or nil, entries.count
  local is_stored = count <= #keys - TURN
  local function each(visit)
    for j in sweep(count) do
      local place, weigh = entries.at(j)
      visit(key_of(place), weights and weigh or function() return u64(1) end, j, place)
    end
  end

  local least, greatest, total = minimum(i32), maximum(i32), sum(u64)
  each(function(key, weigh, j)
    local weight = where(key >= LEAST_KEY, weigh(), 0)
    least:add(where(key >= LEAST_KEY, key, i32.highest))
    greatest:add(key)
    total:add(weight)
    if is_stored then
      keys[j] = key
      if weights then
        weights[j] = weight
      end
    end
  end)
  for j in sweep(where(is_stored, TURN, 0)) do
    keys[count + j] = i32.lowest
    if weights then
      weights[count + j] = 0
    end
  end

  local whole, edge, through = total:get(), i64(rank.LOWEST), u64(0)
  local needed, padded = goal(whole), count + (TURN - 1) & -TURN
  if whole >= needed then
    local last_key, before = bisect(least:get(), greatest:get(), needed, function(middle, see, high, above)
      local weight = sum(u64)
      if rarely(not is_stored) then
        weight:add(above)
        each(function(key, weigh)
          see(key)
          if (key >= middle) & (key <= high) then
            weight:add(weigh())
          end
        end)
      elseif weights then
        for j in sweep(padded) do
          see(keys[j])
          weight:add(where(keys[j] < middle, 0, weights[j]))
        end
      else
        weight:add(count_from(keys, padded, middle, see))
      end
      return weight:get()
    end)

    local running, last, reached = prefix_sum(u64), minimum(i64), maximum(u64)
    each(function(key, weigh, _, place)
      if rarely(key == last_key) then
        local weight = weigh()
        local ahead = before + running:add(weight)
        if ahead < needed then
          last:add(place)
          reached:add(ahead + weight)
        end
      end
    end)
    edge, through = last:get(), reached:get()
  end
  return edge, through
end

return bisection
