-- A row whose kept tokens are a short list in scratch, in index order. Stages act on it at once. The list is ranked by
-- logit once, and a cut by any other key compares every entry with every other.
local candidates = require "tombola.internal.select.candidates"
local cdf = require "tombola.internal.cdf"
local order = require "tombola.internal.select.order"

local DROPPED = -math.huge

---@class Listed
---@field count Value
---@field index fun(position: Value): Value
---@field logits Tensor
---@field ranked Value how many entries `by_rank` has
---@field by_rank Tensor positions, the best first
---@field keys Tensor room to work in
---@field weights Tensor the same

---@param list Listed
---@param wanted Wanted
---@param weight? fun(logit: Value): Value
local function take_by_rank(list, wanted, weight)
  local running = prefix_sum(u64)
  for rank in sweep(list.ranked) do
    local logit = list.logits[list.by_rank[rank]]
    list.weights[rank] = running:add(weight and weight(logit) or u64(logit > DROPPED))
  end
  local enough = u64(wanted(function()
    return running:get()
  end))
  for rank in sweep(list.ranked, { width = 1 }) do
    if list.weights[rank] >= enough then
      list.logits[list.by_rank[rank]] = DROPPED
    end
  end
end

---@param list Listed
---@param wanted Wanted
---@param key? LogitTest
---@param weight? fun(logit: Value): Value
local function take_by_key(list, wanted, key, weight)
  local keys, weights, total = list.keys, list.weights, sum(u64)
  for position in sweep(list.count) do
    local logit = list.logits[position]
    keys[position] = key and where(logit > DROPPED, key(logit, list.index(position)), DROPPED) or logit
    weights[position] = weight and weight(logit) or 1
    total:add(weights[position])
  end
  local enough = u64(wanted(function()
    return total:get()
  end))
  for position in sweep(list.count, { team = 4 }) do
    local own, ahead = { key = keys[position], index = i32(position) - 1 }, sum(u64)
    for other in sweep(where(own.key > DROPPED, list.count, 0), order.COUNTING) do
      ahead:add(where(order.within(own, keys[other], i32(other)), weights[other], 0))
    end
    if ahead:get() >= enough then
      list.logits[position] = DROPPED
    end
  end
end

---@param list Listed
---@param state { ranks_hold: boolean }
---@return View
local function view_of(list, state)
  local count, logits, weights = list.count, list.logits, list.weights
  local view = {}

  local function each_position(visit)
    for position in sweep(count) do
      local logit = logits[position]
      if logit > DROPPED then
        visit(position, logit, list.index(position))
      end
    end
  end

  function view.copy()
    return view_of(list, { ranks_hold = state.ranks_hold })
  end

  function view.each(visit)
    each_position(function(_, logit, index)
      visit(logit, index)
    end)
  end

  function view.map(change)
    state.ranks_hold = false
    each_position(function(position, logit, index)
      logits[position] = change(logit, index)
    end)
  end

  function view.keep(test, floor_is_on)
    if floor_is_on == nil or floor_is_on then
      each_position(function(position, logit, index)
        logits[position] = where(test(logit, index), logit, DROPPED)
      end)
    end
  end

  function view.take(on, wanted, key, weight)
    if on then
      if state.ranks_hold and not key then
        take_by_rank(list, wanted, weight)
      else
        take_by_key(list, wanted, key, weight)
      end
    end
  end

  function view.draw(weight, random)
    local running, chosen = prefix_sum(u64), scratch(i64, 1)
    for position in sweep(count) do
      weights[position] = running:add(weight(logits[position]))
    end
    local total = running:get()
    local point = cdf.below(random, total)
    for position in sweep(count, { width = 1 }) do
      if weights[position] <= point and (position + 1 == count or weights[position + 1] > point) then
        chosen[0] = list.index(position)
      end
    end
    return chosen[0]
  end

  function view.logit_of(index)
    local position, span = i64(0), count
    while span > 1 do
      local half = span >> 1
      position, span = position + where(list.index(position + half) <= index, half, 0), span - half
    end
    return where(list.index(position) == index, logits[position], DROPPED)
  end

  function view.write_mask(words)
    for word in sweep(#words) do
      words[word] = 0
    end
    view.each(function(_, index)
      words:union(index >> 5, u32(1) << index)
    end)
  end

  return view
end

--- In a group: the view of the k best candidates.
---@param found Candidates
---@param capacity integer
---@param k Value
---@return View
return function(found, capacity, k)
  local count, keys = found.count, found.keys
  local logits, by_rank = scratch(f32, capacity), scratch(u16, capacity)
  local positions = found.in_any_order and scratch(u16, capacity)
  candidates.rank(found, function(rank, place, position)
    by_rank[rank], logits[place] = u16(place), where(rank < k, keys[position], DROPPED)
    if positions then
      positions[place] = u16(position)
    end
  end)
  keep_threads(count)
  return view_of({
    count = count, logits = logits, ranked = min(count, k), by_rank = by_rank, keys = keys,
    weights = scratch(u64, capacity),
    index = function(place)
      return found.index(positions and i64(positions[place]) or place)
    end,
  }, { ranks_hold = true })
end
