-- A row whose kept tokens may be any number. Nothing is stored: each stage adds to the function that reads a logit, and
-- every sweep reads the row again, but for the tiles whose maximum shows that nothing is left in them.
local radix_select = require "tombola.internal.select.radix_select"
local cdf = require "tombola.internal.cdf"
local order = require "tombola.internal.select.order"
local tiles = require "tombola.tiles"

local DROPPED = -math.huge

---@param state { read: (fun(index: Value): Value), floors: LogitTest[], maxima_hold: boolean }
---@param n Value
---@param record TileRecord its sums are overwritten by a draw
---@return View
local function view_of(state, n, record)
  local view = {}

  function view.copy()
    local floors = { table.unpack(state.floors) }
    return view_of({ read = state.read, floors = floors, maxima_hold = state.maxima_hold }, n, record)
  end

  local function each_tile(open)
    for tile in sweep(tiles.count(n)) do
      local best = record.maxima[tile]
      local is_live = best > DROPPED
      for _, floor_test in ipairs(state.floors) do
        is_live = is_live & floor_test(best, tile * tiles.SIZE)
      end
      open(tile, function(visit)
        for i in sweep(where(is_live, tiles.length(n, tile), 0), { width = 4 }) do
          local index = tile * tiles.SIZE + i
          local logit = state.read(index)
          if logit > DROPPED then
            visit(logit, index)
          end
        end
      end)
    end
  end

  function view.each(visit)
    each_tile(function(_, each)
      each(visit)
    end)
  end

  function view.logit_of(index)
    return state.read(index)
  end

  function view.map(change)
    local before = state.read
    state.maxima_hold = false
    function state.read(index)
      local logit = before(index)
      return where(logit > DROPPED, change(logit, index), DROPPED)
    end
  end

  function view.keep(test, floor_is_on)
    local before = state.read
    function state.read(index)
      local logit = before(index)
      return where(test(logit, index), logit, DROPPED)
    end
    if floor_is_on ~= nil and state.maxima_hold then
      table.insert(state.floors, test)
    end
  end

  function view.take(on, wanted, key, weight)
    local bound_key, bound_index = f32(DROPPED), i64(order.ALL_TIES)
    local function key_of(logit, index)
      return key and key(logit, index) or logit
    end
    if on then
      local enough = wanted(function()
        local total = sum(u64)
        view.each(function(logit)
          total:add(weight(logit))
        end)
        return total:get()
      end)
      bound_key, bound_index = radix_select.find {
        low = f32(-f32.highest), high = f32(f32.highest), n = n, wanted = enough, slack = not weight and i64(0) or nil,
        each = function(visit)
          view.each(function(logit, index)
            visit(key_of(logit, index), index, function()
              return weight(logit)
            end)
          end)
        end,
      }
    end
    local bound = { key = bound_key, index = bound_index }
    view.keep(function(logit, index)
      return order.within(bound, key_of(logit, index), index)
    end, not key and true or nil)
  end

  function view.draw(weight, random)
    each_tile(function(tile, each)
      local mass = sum(u64)
      each(function(logit)
        mass:add(weight(logit))
      end)
      record.sums[tile + 1] = mass:get()
    end)
    local point = cdf.below(random, cdf.accumulate(record.sums, function(mass)
      return mass
    end))
    local tile = cdf.find_tile(record.sums, point)
    return cdf.find_entry(tile, n, function(index)
      return weight(state.read(index))
    end, point - record.sums[tile])
  end

  function view.write_mask(words)
    for word in sweep(#words, { team = 8 }) do
      local bits = union(u32)
      for i in sweep(min(n - word * 32, 32), { width = 4 }) do
        bits:add(u32(state.read(word * 32 + i) > DROPPED) << i32(i))
      end
      words[word] = bits:get()
    end
  end

  return view
end

---@param read fun(index: Value): Value
---@param n Value
---@param record TileRecord
---@return View
return function(read, n, record)
  return view_of({ read = read, floors = {}, maxima_hold = true }, n, record)
end
