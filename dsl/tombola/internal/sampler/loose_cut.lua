-- Cuts that keep more than their prefix: the tokens that tie with its last one, or a least number of tokens. They find
-- the prefix's edge without dropping anything, and then lower it. These are methods of `Kept`.
local cut = require "tombola.internal.sampler.cut"
local rank = require "tombola.internal.sampler.rank"

local loose_cut = {}

---@param kept Kept
---@param on Value
---@param prefix Prefix
---@return Value edge rank.LOWEST unless `on` holds
---@return Value|boolean has_listed whether a wide row's search has left just that prefix in the list
local function find_edge(kept, on, prefix)
  local edge, has_listed = i64(rank.LOWEST), false
  if on and kept:is_listed() then
    edge = kept.list.search:find(kept.list:entries(prefix), prefix.goal)
  elseif kept.may_be_wide and on then
    local job = kept:cutting(prefix)
    job.is_listed = false
    local found, _, is_listed = cut.find(job)
    edge, has_listed = found, is_listed
    kept.wide:choose_tiles()
  end
  return edge, has_listed
end

--- The edge of the first so many tokens.
---@param kept Kept
---@param on Value
---@param first { count: Value, key: OfToken? }
---@return Value edge above all tokens unless `on` holds
function loose_cut.edge_of_first(kept, on, first)
  local count = min(first.count, kept.wide.n)
  local edge = find_edge(kept, rarely(on), { key = first.key, count = count, goal = function() return u64(count) end })
  return where(on, edge, rank.HIGHEST + 1)
end

--- As `Kept:take`, for a prefix with `ties` or `min_keep`.
---@param kept Kept
---@param on Value
---@param prefix Prefix
---@return Value edge
function loose_cut.take(kept, on, prefix)
  if prefix.weigh then
    kept:narrow(on)
  end
  local least = prefix.min_keep ~= nil
    and loose_cut.edge_of_first(kept, on & (prefix.min_keep > 1), { count = prefix.min_keep, key = prefix.key })
    or i64(rank.HIGHEST)
  local strict_edge, has_listed = find_edge(kept, on, prefix)
  local edge = min(prefix.ties and rank.last_of(rank.key(strict_edge)) or strict_edge, least)
  if not prefix.key then
    kept:floor(on, rank.reaching(edge))
  end
  if not prefix.ties and has_listed and edge == strict_edge then
    kept:become_list(4)
  end
  kept.may_be_list, kept.is_whole = true, kept.is_whole and not on
  return edge
end

return loose_cut
