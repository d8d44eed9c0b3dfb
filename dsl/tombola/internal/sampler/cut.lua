-- Finds the edge of a cut in a wide row. It guesses a bracket around the edge, gathers the bracket into the list, and
-- cuts that. Where the kept tokens are few, the bracket reaches up to the best token, and the row ends as a list.
local bracket = require "tombola.internal.sampler.bracket"
local by_histogram = require "tombola.internal.sampler.cut_by_histogram"
local by_sample = require "tombola.internal.sampler.cut_by_sample"
local gather = require "tombola.internal.sampler.gather"
local rank = require "tombola.internal.sampler.rank"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local cut = {}

-- Sets of tokens that `list_best` takes a floor from.
local MAXIMA, BEST_TILE, LISTED = 0, 1, 2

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

--- The edge among some of a row's tokens, which is a floor for them all.
---@param job Cutting
---@param set Value
---@return Value
local function edge_among(job, set)
  local wide, list, tile = job.wide, job.list, i64(0)
  local count = where(set == MAXIMA, tiles.count(wide.n), list:size())
  if set == BEST_TILE then
    tile = wide:best_tile(job.scale.best)
    count = tiles.length(wide.n, tile)
  end
  return (list.search:find({
    count = count, is_weighed = false,
    at = function(j)
      local index = tile * tiles.SIZE + j
      return set == MAXIMA and bracket.least_rank(wide, j) or set == BEST_TILE and rank.of(wide:read(index), index)
        or rank.of(list.logits[j], list.indices[j])
    end,
  }, job.prefix.goal))
end

--- In a group: lists the best tokens of a small count, and perhaps more, but at most `most_in_short_list`.
---@param job Cutting
---@param is_padded? boolean whether to pad the list to that length
function cut.list_best(job, is_padded)
  local list, count, most = job.list, job.prefix.count, tuning.sampler().most_in_short_list
  local low, size = i64(rank.LOWEST), job.is_listed and list:size() or i64(i32.highest)
  local has_maxima = not job.is_listed and (job.maxima_hold == nil or job.maxima_hold)
  local set, live = where(has_maxima, i32(MAXIMA), LISTED), i64(i32.highest)
  if is_padded then
    list:pad(job.is_listed and size or i64(0), most)
  end
  if has_maxima and count <= tuning.sampler().most_by_bundles then
    low = bracket.by_bundles(list.search, job.tops(), count)
    live = bracket.choose_tiles(job, low)
  elseif not job.is_listed and not has_maxima then
    job.wide:choose_all_tiles()
  end
  -- Ties can make every tile live. A CPU stops reading when the list is full, but a GPU's threads cannot.
  local has_gathered = not job.is_listed and ((live <= (target.gpu and most or i32.highest - 1)) | not has_maxima)
  local function gather_from(floor)
    return (gather({ wide = job.wide, list = list, prefix = job.prefix, low = floor, high = i64(rank.HIGHEST),
      is_open = true, room = list.capacity, surveys = false }))
  end
  if has_gathered then
    size = gather_from(low)
  end
  while rarely(size > most) do
    if has_gathered then -- tiles that are full of candidates, as in a sorted row, say little by their maxima
      set = where((set < BEST_TILE) & (size > 4 * live) & (count <= tiles.SIZE), i32(BEST_TILE), LISTED)
    end
    low = max(edge_among(job, set), low)
    if is_padded then
      list:pad(i64(0), most)
    end
    if job.is_listed then -- what has happened to a list does not show in the tiles' maxima
      job.wide:choose_all_tiles()
    else
      live = bracket.choose_tiles(job, low)
    end
    size, has_gathered = gather_from(low), true
  end
end

--- In a group.
---@param job Cutting
---@return Value edge rank.LOWEST if all tokens are kept
---@return Value through the kept weight, or 0 if all tokens are kept
---@return Value is_listed
function cut.find(job)
  return (target.gpu and by_histogram or by_sample)(job)
end

return cut
