-- A CPU's way to the edge of a cut. Where the tiles' maxima give no bracket, a sample does. A bracket that overflows
-- the list or misses the edge is surveyed, which leads to a better one.
local bisection = require "tombola.internal.sampler.bisection"
local bracket = require "tombola.internal.sampler.bracket"
local gather = require "tombola.internal.sampler.gather"
local rank = require "tombola.internal.sampler.rank"
local sampled = require "tombola.internal.sampler.sampled"
local Search = require "tombola.internal.sampler.search"
local tiles = require "tombola.tiles"

local MOST_RETRIES = 2

--- Guesses the first bracket, and chooses its tiles.
---@param job Cutting
---@param top Value the best rank
---@param room Value
---@param total Value
---@param doubt Value
---@return Value low
---@return Value high
---@return Value|boolean surveys
local function first_bracket(job, top, room, total, doubt)
  local low, high, surveys, is_sure = i64(rank.LOWEST), top, false, true
  if job.wide.n > room then
    low, is_sure = bracket.by_tiles(job, room, total + doubt)
  end
  if low == rank.LOWEST and not is_sure then
    local count
    low, high, count = sampled.bracket(job.wide, job.prefix, total)
    surveys = count > room - (room >> 3)
    high = where(surveys, max(min(high, top), low), top)
  end
  bracket.choose_tiles(job, where(surveys and doubt > 0, i64(rank.LOWEST), low))
  return low, high, surveys
end

--- The bracket to try after a miss. A first miss is usually a near one.
---@param low Value
---@param high Value
---@param top Value
---@param is_above boolean whether the edge lies above the bracket
---@param is_first Value
---@return Value low
---@return Value high
local function beside(low, high, top, is_above, is_first)
  local least, greatest = rank.key(low), rank.key(high)
  local reach = where(is_first, (greatest - least) * 1.5, math.huge)
  if is_above then
    return high + 1, max(min(rank.of(min(greatest + reach, f32.highest), 0), top), high + 1)
  end
  return min(rank.last_of(max(least - reach, -f32.highest)), low - 1), low - 1
end

--- A floor from the tile of the best token. A list that has overflowed holds the first candidates, which in a rising
--- row are the worst.
---@param job Cutting
---@return Value
local function by_best_tile(job)
  local wide, count, low = job.wide, job.prefix.count, i64(rank.LOWEST)
  if job.tops and count <= tiles.SIZE and wide.n >= tiles.SIZE then
    local first = min(wide:best_tile(job.scale.best) * tiles.SIZE, wide.n - tiles.SIZE)
    low = bisection.kth(wide.search, tiles.SIZE, function(i) return wide:read(first + i) end, count)
  end
  return low
end

--- In a group. A cut by a count that the list has room for always ends as a list.
---@param job Cutting
---@return Value edge
---@return Value through
---@return Value is_listed
return function(job)
  local list, prefix, total, doubt = job.list, job.prefix, u64(0), u64(0)
  local top = prefix.key and i64(rank.HIGHEST) or rank.of(job.scale.best, 0)
  local room = prefix.weigh and i64(list.capacity) or min(max(prefix.count * 4, 256), list.capacity)
  local must_list = not prefix.weigh and prefix.count <= room
  local low, high, surveys = i64(rank.LOWEST), top, false
  if not job.is_listed then
    if job.weigh_row then
      total, doubt = job.weigh_row()
    end
    low, high, surveys = first_bracket(job, top, room, total, doubt)
  end
  local above, retries, is_listed = u64(0), i32(0), false
  local edge, through = low, above -- luacheck: ignore 311 (a staged loop needs their types)

  while boolean(true) do
    local size, least, greatest = i64(0), low, high
    if not job.is_listed then
      local gathered, survey = gather({ wide = job.wide, list = list, prefix = prefix, low = low, high = high,
        room = room, is_open = high >= top, surveys = surveys, scale = job.scale })
      size = gathered
      if rarely(surveys) then
        local weighed = survey.total:get()
        above, least, greatest = survey.above:get(), survey.least:get(), survey.greatest:get()
        total, doubt = where(doubt > 0, weighed, total), u64(0)
      end
    end
    local goal, fits = prefix.goal(total - doubt), size <= room

    if rarely(goal <= above) then
      low, high = beside(low, high, top, true, retries == 0)
      retries = i32(MOST_RETRIES)
    elseif fits or not prefix.weigh and not surveys and retries < MOST_RETRIES then
      local is_reached
      edge, through, is_reached = bracket.cut(job, goal, above)
      if rarely(not fits) then
        low, retries = max(edge, low, by_best_tile(job)), retries + 1
      elseif prefix.weigh and rarely(is_reached & (through < prefix.goal(total + doubt))) then
        job.wide:choose_tiles() -- only the exact total can tell
        total, doubt = job.wide:total(job.scale, false), u64(0)
      elseif rarely(not (is_reached | (low == rank.LOWEST))) then
        low, high = beside(low, high, top, false, retries == 0)
        surveys, retries = true, i32(MOST_RETRIES)
      elseif must_list and rarely(high < top) then
        low, high, above, surveys = edge, top, u64(0), false
      else
        is_listed = high >= top
        break
      end
    elseif not surveys then
      surveys = true
    else
      local bin, before, weight = job.wide.search:find_bin(goal - above)
      if bin < Search.bin_count() then
        local bin_low, bin_high = Search.binning(low, high).range_of(bin)
        low, high, above = max(bin_low, least), min(bin_high, greatest), above + before
        surveys = (not prefix.weigh and weight > u64(room)) or bin_low <= least and bin_high >= greatest
        if must_list and above + weight <= u64(room) then
          high, above = top, u64(0)
        end
      elseif low > rank.LOWEST then
        low, high = beside(low, high, top, false, retries == 0)
        retries = i32(MOST_RETRIES)
      else
        edge, through = i64(rank.LOWEST), u64(0)
        break
      end
    end
    bracket.choose_tiles(job, where(surveys & (doubt > 0), rank.LOWEST, low))
  end
  return edge, through, is_listed
end
