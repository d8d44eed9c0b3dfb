-- The pass that copies the tokens in a range of ranks, a *bracket*, from a wide row's live tiles to the list. As a
-- *survey* it also weighs what lies above the bracket, and makes a histogram of what lies in it, so that it has
-- narrowed the search even if the list overflows.
local List = require "tombola.internal.sampler.list"
local Search = require "tombola.internal.sampler.search"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local DROPPED = -math.huge

---@class Gathering
---@field wide Wide
---@field list TokenList
---@field prefix Prefix for its key and weights
---@field low Value
---@field high Value
---@field room Value|integer how much of the list to use
---@field surveys Value|boolean
---@field scale? Scale of the weights, for a survey

---@class Survey Accumulators. The histogram is in the search's bins, if the list has overflowed
---@field above Accumulator
---@field total Accumulator of the live tiles
---@field least Accumulator rank in the bracket
---@field greatest Accumulator
---@field binning Binning

---@param prefix Prefix
---@param logit Value
---@return Value
local function weight_of(prefix, logit)
  return prefix.weigh and prefix.weigh(logit) or u64(logit > DROPPED)
end

--- Tests a token by its key alone. Ties with the bracket's ends pass, and are left to an exact test.
---@param job Gathering
---@return (fun(logit: Value, index: Value): Value, Value, Value) # may_be_within, is_above, and the key
local function screen(job)
  local lowest, highest = rank.key(job.low), rank.key(job.high)
  return function(logit, index)
    local key = job.prefix.key and where(logit > DROPPED, job.prefix.key(logit, index), DROPPED) or logit
    return (key >= lowest) & (key <= highest), key > highest, key
  end
end

--- Floors only drop tokens, so they can often wait for the few that pass the screen.
---@param job Gathering
---@return Value|boolean
local function must_filter_first(job)
  return job.wide.has_functions or job.prefix.key ~= nil or (job.low == rank.LOWEST) | job.surveys
end

---@param job Gathering
---@param survey Survey
---@param place Value
---@param weight Value
local function add_to_histogram(job, survey, place, weight)
  job.wide.search.bins:add(survey.binning.bin_of(place), weight)
  survey.least:add(place)
  survey.greatest:add(place)
end

--- A thread first marks its suspects in a word of bits. So the code that appends one stands once, not once a lane.
---@param job Gathering
---@param survey Survey
---@return Value size
local function on_gpu(job, survey)
  local wide, list, prefix, screened = job.wide, job.list, job.prefix, screen(job)
  local count, tile_at = wide:live_tiles()
  local take, taken = wide.search:counter()
  local outer, inner = wide.reading.over_words, wide.reading.within
  local filters_first = must_filter_first(job)

  local function mark(first, word)
    -- Where the edits cannot matter to the screen, the logits are read without waiting for them.
    local plain, marks = u32(u32.highest), union(u32)
    if word.plain_bits and filters_first then
      plain = word.plain_bits()
    end
    for i in sweep(min(wide.n - first, 32), inner) do
      local logit, bit = word.plain(first + i), u32(1) << i32(i)
      if filters_first then
        logit = wide.filter(word.plain_bits and where(plain & bit ~= 0, logit, DROPPED) or logit, first + i)
      end
      local is_suspect, is_above = screened(logit, first + i)
      marks:add(where(is_suspect, bit, 0))
      if rarely(job.surveys) then
        local weight = weight_of(prefix, logit)
        survey.total:add(where(is_suspect, 0, weight))
        survey.above:add(where(is_above, weight, 0))
      end
    end
    return marks:get()
  end

  local function examine(logit, index)
    local place = List.rank_in(prefix, logit, index)
    local is_within = (place >= job.low) & (place <= job.high)
    if is_within then
      local position = take()
      if position < job.room then
        list.logits[position], list.indices[position] = logit, i32(index)
      end
    end
    if rarely(job.surveys) then
      local weight = weight_of(prefix, logit)
      survey.total:add(weight)
      survey.above:add(where(place > job.high, weight, 0))
      if is_within then
        add_to_histogram(job, survey, place, weight)
      end
    end
  end

  for step in sweep(count * (tiles.SIZE // 32), outer) do
    local first = tile_at(step >> (tiles.SHIFT - 5)) * tiles.SIZE + (step & (tiles.SIZE // 32 - 1)) * 32
    local word = wide.logits.open_word(first)
    local suspects, read = word.edited(mark(first, word))
    for member in sweep(outer.team, { width = 1 }) do
      local left = where(first < wide.n, suspects, 0) & u32(u32.highest // ((1 << outer.team) - 1)) << i32(member)
      while left ~= 0 do
        local index = first + i64(popcount((left - 1) & ~left))
        left = left & (left - 1)
        examine(wide.filter(read(index), index), index)
      end
    end
  end
  return taken()
end

--- Sums the weights of a tile, or counts its tokens.
---@param job Gathering
---@return WeightSum
local function tally(job)
  if job.prefix.weigh then
    return softmax.sum_of_tile(job.scale)
  end
  local count = sum(u32)
  return {
    add = function(logit, counts) count:add(u32((logit > DROPPED) & (counts == nil or counts))) end,
    get = function() return u64(count:get()) end,
  }
end

--- A CPU packs each register's suspects into the list. A survey empties a full list into the histogram.
---@param job Gathering
---@param survey Survey
---@return Value size
local function on_cpu(job, survey)
  local wide, list, prefix, screened = job.wide, job.list, job.prefix, screen(job)
  local count, tile_at = wide:live_tiles()
  local reaches_low, passes_high = rank.reaching(job.low), rank.reaching(job.high + 1)
  local filters_first = must_filter_first(job)

  ---@return Value added
  local function sift(tile, found)
    local first, added = tile * tiles.SIZE, prefix_sum(i32)
    local total, above = tally(job), tally(job)
    for i in sweep(tiles.length(wide.n, tile), { unroll = prefix.key and 1 or 2 }) do
      local index = first + i
      local logit = wide.logits.read(index)
      if filters_first then
        logit = wide.filter(logit, index)
      end
      local is_suspect, _, key = screened(logit, index)
      if job.surveys then
        total.add(logit)
        above.add(logit, passes_high(key, index))
      end
      if rarely(is_suspect) then
        local is_kept = filters_first or wide.filter(logit, index) > DROPPED
        if reaches_low(key, index) & not passes_high(key, index) & is_kept then
          local position = found + i64(added:add(1))
          list.packed[1][position], list.packed[2][position] = logit, i32(index)
        end
      end
    end
    if job.surveys then
      survey.total:add(total.get())
      survey.above:add(above.get())
    end
    return i64(added:get())
  end

  local step, found, emptied = i64(0), i64(0), i64(0)
  while true do
    while step < count and found <= job.room do
      local packed = i64(0)
      while step < count and packed <= List.PACKED do
        step, packed = step + 1, packed + sift(tile_at(step), packed)
      end
      for j in sweep(packed) do
        list.logits[found + j], list.indices[found + j] = list.packed[1][j], list.packed[2][j]
      end
      found = found + packed
    end
    if not job.surveys or found + emptied <= job.room then
      break
    end
    for j in sweep(found) do
      local logit = list.logits[j]
      add_to_histogram(job, survey, List.rank_in(prefix, logit, i64(list.indices[j])), weight_of(prefix, logit))
    end
    found, emptied = i64(0), emptied + found
    if step >= count then
      break
    end
  end
  return found + emptied
end

--- In a group.
---@param job Gathering
---@return Value size how many tokens the bracket has, or if they are more than `room` and this is no survey, some more
---@return Survey
return function(job)
  local survey = { above = sum(u64), total = sum(u64), least = minimum(i64), greatest = maximum(i64),
    binning = Search.binning(job.low, job.high) }
  if rarely(job.surveys) then
    job.wide.search:clear_bins()
  end
  local size = (target.gpu and on_gpu or on_cpu)(job, survey)
  job.list.count:set(min(size, job.room))
  return size, survey
end
