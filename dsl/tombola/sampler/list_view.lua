-- A row whose kept tokens are a short list in scratch, in index order. Stages act on it at once, and cuts are found by
-- comparing every entry with every other.
local masses = require "tombola.masses"
local order = require "tombola.order"

local DROPPED = -math.huge

---@param list Candidates
---@param capacity integer
---@return View
return function(list, capacity)
  local count, logits = list.count, list.keys
  local keys, weights = scratch(f32, capacity), scratch(u64, capacity)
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
    return view
  end

  function view.each(visit)
    each_position(function(_, logit, index)
      visit(logit, index)
    end)
  end

  function view.map(change)
    each_position(function(position, logit, index)
      logits[position] = change(logit, index)
    end)
  end

  function view.keep(test, floor_is_on)
    if floor_is_on == nil or floor_is_on then
      view.map(function(logit, index)
        return where(test(logit, index), logit, DROPPED)
      end)
    end
  end

  function view.take(on, wanted, key, weight)
    if on then
      for position in sweep(count) do
        local logit = logits[position]
        keys[position] = key and where(logit > DROPPED, key(logit, list.index(position)), DROPPED) or logit
        if weight then
          weights[position] = weight(logit)
        end
      end
      for position in sweep(count, { team = 4 }) do
        local own = { key = keys[position], index = i32(position) - 1 }
        local ahead = sum(weight and u64 or i32)
        for other in sweep(where(own.key > DROPPED, count, 0), order.COUNTING) do
          local outranks = order.within(own, keys[other], i32(other))
          ahead:add(weight and where(outranks, weights[other], 0) or i32(outranks))
        end
        if wanted.type(ahead:get()) >= wanted then
          logits[position] = DROPPED
        end
      end
    end
  end

  function view.draw(weight, random)
    local running, chosen = prefix_sum(u64), scratch(i64, 1)
    for position in sweep(count) do
      weights[position] = running:add(weight(logits[position]))
    end
    local total = running:get()
    local point = masses.below(random, total)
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
