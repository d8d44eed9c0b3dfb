-- The *rivals* of a stable draw: the tokens of a wide row whose logit plus the ceiling of their noise reaches a bar.
local noise = require "tombola.internal.sampler.noise"
local tiles = require "tombola.tiles"

local DROPPED = -math.huge
local WORDS = tiles.SIZE // 32

---@class Rivals
---@field wide Wide
---@field source Noise
---@field filters_first boolean otherwise the filter has only floors, which a GPU leaves for the few listed tokens
---@field reaches fun(logit: Value, ceiling: Value): Value
---@field append fun(logit: Value, index: Value): Value tells whether the list is full

--- Lists the rivals that only their early ring makes so. A tile stays live if it may have others, and few do.
---@param rivals Rivals
local function list_early_rings(rivals)
  local wide, reaches, filters_first = rivals.wide, rivals.reaches, rivals.filters_first
  wide:choose_tiles(function(best, tile)
    local rings, logits, indices = noise.rings(rivals.source, tile), {}, {}
    local ceilings = noise.ceilings(rings)
    local last = ceilings[#ceilings]
    for ring = 1, #ceilings - 1 do -- a GPU's branches only load, so that their waits overlap
      local index = tile * tiles.SIZE + i64(rings.places[ring])
      local is_worth_reading = reaches(best, ceilings[ring]) & (index < wide.n)
      for _, earlier in ipairs(indices) do
        is_worth_reading = is_worth_reading & (index ~= earlier)
      end
      if filters_first then
        logits[ring] = rarely(is_worth_reading) and wide:read(index) or f32(DROPPED)
      else
        logits[ring] = is_worth_reading and wide.logits.read(index) or f32(DROPPED)
      end
      indices[ring] = index
    end
    for ring, logit in ipairs(logits) do
      if rarely(reaches(logit, ceilings[ring]) & not reaches(logit, last)) then
        rivals.append(filters_first and logit or wide.filter(logit, indices[ring]), indices[ring])
      end
    end
    return reaches(best, last)
  end)
end

--- Lists the rivals among 32 tokens.
---@param rivals Rivals
---@param first Value
---@param ceiling Value
local function list_word(rivals, first, ceiling)
  local wide, word, marks = rivals.wide, rivals.wide.logits.open_word(first), union(u32)
  if rarely(wide.n - first < 32) then
    marks:add((u32(1) << i32(max(wide.n - first, 0))) - 1)
  else
    for i in sweep(32, wide.reading.within) do
      local logit = word.plain(first + i)
      if rivals.filters_first then
        logit = wide.filter(logit, first + i)
      end
      marks:add(where(rivals.reaches(logit, ceiling), u32(1) << i32(i), 0))
    end
  end
  local plain, patched, read = word.edits()
  wide:each_marked(marks:get() & plain | patched, first, function(index)
    local logit = wide.filter(read(index), index)
    return rivals.reaches(logit, ceiling) and rivals.append(logit, index)
  end)
end

--- Lists the rivals of the live tiles.
---@param rivals Rivals
local function list_live_tiles(rivals)
  local count, tile_at = rivals.wide:live_tiles()
  local function last_ceiling(tile)
    return table.remove(noise.ceilings(noise.rings(rivals.source, tile)))
  end
  if target.gpu then
    for step in sweep(count * WORDS, rivals.wide.reading.over_words) do
      local tile = tile_at(step >> (tiles.SHIFT - 5))
      list_word(rivals, tile * tiles.SIZE + (step & (WORDS - 1)) * 32, last_ceiling(tile))
    end
    return
  end
  for step in range(count) do
    local tile = tile_at(step)
    local ceiling = last_ceiling(tile)
    for first in range(tile * tiles.SIZE, min((tile + 1) * tiles.SIZE, rivals.wide.n), 32) do
      list_word(rivals, first, ceiling)
    end
  end
end

--- In a group: visits the rivals, and maybe other tokens and dropped ones.
---@param wide Wide
---@param list TokenList which is overwritten
---@param source Noise
---@param reaches fun(logit: Value, ceiling: Value): Value
---@param visit fun(logit: Value, index: Value)
return function(wide, list, source, reaches, visit)
  local offered = scratch(i32, 1)
  local rivals = { wide = wide, source = source, reaches = reaches,
    filters_first = wide.has_functions or not target.gpu }
  function rivals.append(logit, index)
    local position = i64(u32(offered:rank(0, { ordered = false })))
    if position < list.capacity then
      list.logits[position], list.indices[position] = logit, i32(index)
    end
    return position >= list.capacity
  end

  offered[0] = 0
  list_early_rings(rivals)
  list_live_tiles(rivals)
  local count = i64(u32(offered[0]))
  if rarely(count > list.capacity) then
    wide:choose_tiles(function(best, tile)
      return reaches(best, noise.ceilings(noise.rings(source, tile))[1])
    end)
    wide:each(visit, { width = target.gpu and 1 or nil, unroll = 1 })
  else
    list.count:set(count)
    list:each_entry(visit)
  end
  wide:choose_all_tiles()
end
