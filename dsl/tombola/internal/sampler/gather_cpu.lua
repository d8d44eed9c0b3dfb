-- A CPU's way to gather a bracket: it packs each register's tokens into the list. A survey empties a full list into the
-- search's histogram, so that it has narrowed the search even if the list overflows.
local List = require "tombola.internal.sampler.list"
local Search = require "tombola.internal.sampler.search"
local gather_few = require "tombola.internal.sampler.gather_few"
local rank = require "tombola.internal.sampler.rank"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local DROPPED = -math.huge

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

---@param job Gathering
---@param survey Survey
---@return Value size
local function gather_many(job, survey)
  local wide, list, prefix, lowest, highest = job.wide, job.list, job.prefix, rank.key(job.low), rank.key(job.high)
  local count, tile_at = wide:live_tiles()
  local reaches_low, passes_high = rank.reaching(job.low), rank.reaching(job.high + 1)
  -- Floors only drop tokens, so they can often wait for the few whose keys lie in the bracket.
  local filters_first = wide.has_functions or prefix.key ~= nil or (job.low == rank.LOWEST) | job.surveys
  local binning = Search.binning(job.low, job.high)
  if rarely(job.surveys) then
    wide.search:clear_bins()
  end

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
      local key = List.key_in(prefix, logit, index)
      if job.surveys then
        total.add(logit)
        above.add(logit, passes_high(key, index))
      end
      if rarely((key >= lowest) & (key <= highest)) then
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
  while boolean(true) do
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
      local place = List.rank_in(prefix, logit, i64(list.indices[j]))
      wide.search.bins:add(binning.bin_of(place), List.weight_in(prefix, logit))
      survey.least:add(place)
      survey.greatest:add(place)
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
---@param survey Survey
---@return Value size
return function(job, survey)
  local is_top_k = job.prefix.count ~= nil and not job.prefix.key and not job.wide.has_functions
  survey.least, survey.greatest = minimum(i64), maximum(i64)
  return is_top_k and (job.low > rank.LOWEST) & (job.is_open or false) & not job.surveys and gather_few(job)
    or gather_many(job, survey)
end
