-- A GPU's way to the edge of a cut. Where the tiles' maxima give no bracket, a histogram of the whole row does: its
-- coarse weights place the edge within a bin or two. Only crowded ties need the exact search, which takes several
-- passes.
local List = require "tombola.internal.sampler.list"
local bracket = require "tombola.internal.sampler.bracket"
local gather = require "tombola.internal.sampler.gather"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tuning = require "tombola.internal.tuning"

local DROPPED = -math.huge
local RUN, RUNS = 4, 128 -- of the sample that gives the histogram its range
local BINS_AT_ONCE = 4
local MOST_RETRIES = 2

-- Where a bracket comes from. After a miss the next is tried, and last the search.
local GUESS, HISTOGRAM = 0, 1

--- The keys that the histogram spans. Those beyond them, of about one token in 500, fall in its first or last bin.
---@param job Cutting
---@return Value greatest
---@return Value span
local function range_of_keys(job)
  local wide, prefix, least, greatest = job.wide, job.prefix, minimum(f32), maximum(f32)
  for step in sweep(RUN * RUNS, { width = 1 }) do
    local index = min((wide.n // RUNS) * (step // RUN) + step % RUN, wide.n - 1)
    local logit = wide:read(index)
    local key = List.key_in(prefix, logit, index)
    least:add(where(logit > DROPPED, key, math.huge))
    greatest:add(key)
  end
  local top = prefix.key and max(greatest:get(), -f32.highest) or job.scale.best
  local span, widest = top - least:get(), prefix.key and 2.0 ^ 100 or tuning.sampler().widest_sample
  return top, where(span > 0, max(min(span, widest), 2.0 ^ -100), tuning.sampler().widest_sample)
end

--- Finds the bins in which a histogram's running sum reaches two goals.
---@param bins Tensor
---@param low_goal Value
---@param high_goal Value
---@return Value first
---@return Value last #bins if it never does
local function bins_reaching(bins, low_goal, high_goal)
  local running, passed = prefix_sum(u32), sum(i32)
  for step in sweep(#bins // BINS_AT_ONCE) do
    local through, total, both = bins:load(step * BINS_AT_ONCE, BINS_AT_ONCE), u32(0), i32(0)
    for j = 1, BINS_AT_ONCE do
      total = total + u32(through[j])
      through[j] = total
    end
    local before = running:add(total)
    for j = 1, BINS_AT_ONCE do
      both = both + (i32(before + through[j] < low_goal) << 16 | i32(before + through[j] < high_goal))
    end
    passed:add(both)
  end
  local both = passed:get()
  return both >> 16, both & 0xffff
end

--- Guesses a bracket by one pass. The list is empty, and lends its indices as the bins.
---@param job Cutting
---@param total Value at least that of the weights
---@return Value low
---@return Value high
local function by_histogram(job, total)
  local wide, prefix, scale, bins = job.wide, job.prefix, job.scale, job.list.indices
  local top, span = range_of_keys(job)
  local width, density = span * (1 / #bins), #bins / span
  local shift = prefix.weigh and max(33 - i32(leading_zeros(total)), 0) or i32(0)
  local weigh = prefix.weigh and softmax.coarse_weigher(scale.best, scale.scale, scale.unit_bits - shift)
  for bin in sweep(#bins, { width = 4 }) do
    bins[bin] = 0
  end
  wide:each(function(logit, index)
    local key = prefix.key and prefix.key(logit, index) or logit
    -- A mask would cost more than adding 0, as long as that goes to different bins.
    local weight, bin = i32(weigh and weigh(logit) or logit > DROPPED), min(u32((top - key) * density), #bins - 1)
    bins:add(where(weight > 0, bin, u32(index >> 2) & 31), weight)
  end, wide.reading.within)

  -- Cutting off costs each weight up to 1, and the masses' doubt is under 2^-14.
  local goal = u32(min(prefix.goal(total) >> shift, 1 << 31))
  local doubt = prefix.weigh and goal >> 14 or u32(0)
  local first, last = bins_reaching(bins, goal - min(goal, doubt + u32(prefix.weigh and wide.n or 0)), goal + doubt)
  local function key_at(place)
    return min(max(top - place * width, -f32.highest), f32.highest)
  end
  return where(last >= #bins - 1, rank.LOWEST, rank.last_of(key_at(f32(last) + 1.02))),
    where(first > 0, rank.of(key_at(f32(min(first, #bins - 1)) - 0.02), 0), rank.HIGHEST)
end

--- Finds a bracket that is sure to hold the edge, and to fit.
---@param job Cutting
---@param room Value
---@return Value low
---@return Value high
---@return Value above
---@return Value total
local function by_search(job, room)
  local wide, prefix = job.wide, job.prefix
  local found = wide.search:narrow(function(visit)
    wide:each(function(logit, index)
      visit(List.rank_in(prefix, logit, index), function()
        return prefix.weigh and prefix.weigh(logit) or u64(1)
      end)
    end, { width = 1 })
  end, prefix.goal, room, false)
  local falls_short = found.size == 0
  return where(falls_short, rank.LOWEST, found.low), where(falls_short, rank.LOWEST, found.high),
    where(falls_short, found.total, found.before), found.total
end

--- In a group.
---@param job Cutting
---@return Value edge
---@return Value through
---@return Value is_listed
return function(job)
  local wide, list, prefix, total, doubt = job.wide, job.list, job.prefix, u64(0), u64(0)
  local top, room = prefix.key and i64(rank.HIGHEST) or rank.of(job.scale.best, 0), i64(list.capacity)
  local low, high, way = i64(rank.LOWEST), top, i32(GUESS)
  if not job.is_listed then
    if job.weigh_row then
      total, doubt = job.weigh_row()
    end
    local is_sure
    low, is_sure = bracket.by_tiles(job, room, total + doubt)
    way = where((low == rank.LOWEST) & (wide.n > room) & not is_sure, i32(HISTOGRAM), way)
    if job.is_final and is_sure then
      wide.leave_cluster()
    end
  end
  local is_new, surveys, retries, is_listed = way ~= GUESS, false, i32(0), false
  local above, edge, through = u64(0), low, u64(0) -- luacheck: ignore 311 (a staged loop needs their types)

  while boolean(true) do
    local size = i64(0)
    if is_new then
      wide:choose_tiles()
    end
    if is_new and way == HISTOGRAM then
      low, high = by_histogram(job, total + doubt)
      high = where(not prefix.weigh and prefix.count <= room - (room >> 2), top, min(high, top))
      above, surveys = u64(0), high < top
    elseif rarely(is_new) then
      low, high, above, total = by_search(job, room)
      doubt, surveys = u64(0), false
    end
    if not job.is_listed then
      bracket.choose_tiles(job, where(surveys & (doubt > 0), rank.LOWEST, low))
      local gathered, survey = gather({ wide = wide, list = list, prefix = prefix, low = low, high = high, room = room,
        surveys = surveys, scale = job.scale })
      size = gathered
      if surveys then
        above = survey.above:get()
        total, doubt = prefix.weigh and where(doubt > 0, survey.total:get(), total) or total, u64(0)
      end
    end
    local goal, fits = prefix.goal(total - doubt), size <= room
    is_new = true
    -- The edge among the tokens that fitted is a floor for a count.
    if (goal > above) & (fits | (not prefix.weigh and (high >= top) & (retries < MOST_RETRIES))) then
      local is_reached
      edge, through, is_reached = bracket.cut(job, goal, above)
      if rarely(not fits) then
        low, retries, is_new = max(edge, low), retries + 1, false
      elseif prefix.weigh and rarely(is_reached & (through < prefix.goal(total + doubt))) then
        wide:choose_all_tiles() -- only the exact total can tell
        total, doubt, is_new = wide:total(job.scale, false), u64(0), false
      elseif is_reached | (low == rank.LOWEST) then
        is_listed = high >= top
        break
      end
    end
    way = way + i32(is_new)
  end
  return edge, through, is_listed
end
