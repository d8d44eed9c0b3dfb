-- Finds the edge of a cut in a wide row. It guesses a bracket around the edge, gathers the bracket into the list, and
-- cuts that. A bracket that overflows the list or misses the edge is surveyed, which leads to a better one. Where the
-- kept tokens are few, the bracket reaches up to the best token, and the row ends as a list.
local bracket = require "tombola.internal.sampler.bracket"
local gather = require "tombola.internal.sampler.gather"
local rank = require "tombola.internal.sampler.rank"
local Search = require "tombola.internal.sampler.search"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local cut = {}

local MOST_RETRIES = 2

---@class Cutting
---@field wide Wide
---@field list TokenList
---@field prefix Prefix
---@field is_listed Value|boolean whether the list holds the row already
---@field scale Scale
---@field weigh_row? fun(): Value, Value the total of the weights, and how far that may be from their exact sum
---@field tops? fun(): Tensor as `bracket.bundles` gives them, for a count without a key
---@field maxima_hold? Value otherwise the tiles' maxima are only bounds
---@field is_final? boolean whether nothing will read the tokens that it drops
---@field is_small? boolean for `list_best`, which needs no survey

--- Once few tiles are left, one block is faster than several, which must exchange each result.
local function leave_cluster()
  keep_threads(tuning.sampler().threads_alone)
end

---@param job Cutting
---@param low Value
---@return Value count of live tiles
local function choose_tiles(job, low)
  local reaches = rank.reaching(job.prefix.key and i64(rank.LOWEST) or low)
  return job.wide:choose_tiles(function(best, tile)
    return reaches(best, tile * tiles.SIZE)
  end)
end

--- Guesses a bracket's low end from the tiles' maxima.
---@param job Cutting
---@param total Value at least that of the weights
---@return Value low rank.LOWEST if they do not tell
---@return Value is_sure whether the cut keeps nothing below it
local function low_by_maxima(job, total)
  local wide, prefix, count = job.wide, job.prefix, tiles.count(job.wide.n)
  local low, is_sure = i64(rank.LOWEST), boolean(false)
  if job.is_small then
    low = bracket.by_ranked_maxima(wide, prefix.count)
  elseif prefix.weigh then
    local goal = prefix.goal(total)
    local guess, _, weight = bracket.by_maxima(wide, job.scale.best, i64(job.list.capacity // 4), prefix.weigh, goal)
    low, is_sure = where(weight >= goal, guess, low), boolean(true)
  elseif prefix.count <= min(count + (count >> 1), job.list.capacity * 3 // 4) then
    local wanted = bracket.tiles_for(prefix.count, count)
    local guess, taken = bracket.by_maxima(wide, job.scale.best, wanted)
    low, is_sure = guess, taken >= prefix.count
    if rarely((taken < wanted) | (taken > wanted + 64)) then -- many maxima are far down, or tie
      low, is_sure = bracket.by_ranked_maxima(wide, wanted), wanted >= prefix.count
    end
  end
  return low, is_sure & (low > rank.LOWEST)
end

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
  local wide, prefix = job.wide, job.prefix
  local has_maxima = not prefix.key and (job.maxima_hold == nil or job.maxima_hold)
  local low, high, is_chosen, surveys = i64(rank.LOWEST), top, false, false
  if job.tops and has_maxima and prefix.count <= tuning.sampler().most_by_bundles then
    low = bracket.by_bundles(job.tops(), prefix.count)
    -- Ties can make every tile live. A CPU stops reading when the list is full, but a GPU's threads cannot.
    is_chosen = (choose_tiles(job, low) <= room) | not target.gpu
  end
  if rarely(not is_chosen) then
    local is_sure = false
    low = i64(rank.LOWEST)
    if has_maxima and wide.n > room then
      low, is_sure = low_by_maxima(job, total + doubt)
    end
    if not job.is_small and low == rank.LOWEST and wide.n > room then
      local count
      low, high, count = bracket.by_sample(wide, prefix, total)
      surveys = count > room - (room >> 3)
      high = where(surveys, max(min(high, top), low), top)
    elseif job.is_final and is_sure then
      leave_cluster()
    end
    choose_tiles(job, where(surveys and doubt > 0, i64(rank.LOWEST), low))
  elseif job.is_final then
    leave_cluster()
  end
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

--- In a group: lists the best tokens of a small count, and perhaps more, but at most `most_in_short_list`. The edge
--- among some tokens is a floor for them all, so each list that is too long raises the bracket.
---@param job Cutting
---@param is_padded? boolean whether to pad the list to that length
function cut.list_best(job, is_padded)
  local list, most = job.list, tuning.sampler().most_in_short_list
  local top, low, size = rank.of(job.scale.best, 0), i64(rank.LOWEST), job.is_listed and list:size() or i64(0)
  if is_padded then
    list:pad(size, most)
  end
  if not job.is_listed then
    low = first_bracket(job, top, i64(most), u64(0), u64(0))
  end
  local gathers = not job.is_listed
  while true do
    if gathers then
      size = gather({ wide = job.wide, list = list, prefix = job.prefix, low = low, high = top, room = list.capacity,
        surveys = false })
    end
    if not rarely(size > most) then
      break
    end
    low, gathers = list.search:find(list:entries(job.prefix), job.prefix.goal), true
    if is_padded then
      list:pad(i64(0), most)
    end
    if job.is_listed then -- what has happened to a list does not show in the tiles' maxima
      job.wide:choose_all_tiles()
    else
      choose_tiles(job, low)
    end
  end
end

--- In a group. A cut by a count that the list has room for always ends as a list.
---@param job Cutting
---@return Value edge rank.LOWEST if all tokens are kept
---@return Value through the kept weight, or 0 if all tokens are kept
---@return Value is_listed
function cut.find(job)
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

  while true do
    local size, least, greatest = i64(0), low, high
    if not job.is_listed then
      local gathered, survey = gather({ wide = job.wide, list = list, prefix = prefix, low = low, high = high,
        room = room, surveys = surveys, scale = job.scale })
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
      local rest = goal - above
      edge, through = list:cut(prefix, function(listed_total)
        return where(job.is_listed, prefix.goal(listed_total), rest)
      end)
      local is_reached = through > 0
      through = where(is_reached, above + through, 0)
      if rarely(not fits) then
        low, retries = max(edge, low), retries + 1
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
      if bin < Search.BINS then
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
    choose_tiles(job, where(surveys & (doubt > 0), rank.LOWEST, low))
  end
  return edge, through, is_listed
end

return cut
