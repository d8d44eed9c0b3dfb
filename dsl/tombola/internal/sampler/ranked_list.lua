-- A short list that is in index order, and knows its order by rank. Cuts and the draw are then one prefix sum each,
-- where a plain list needs a search. A GPU's top-k leaves one if the call's scalars show that it is short.
local List = require "tombola.internal.sampler.list"
local cdf = require "tombola.internal.cdf"
local rank = require "tombola.internal.sampler.rank"

local DROPPED = -math.huge

---@class RankedList: TokenList
---@field ranked Value how many entries `by_rank` has. The others are dropped
---@field by_rank Tensor positions, the best first
---@field before Tensor room for running sums
---@field ranks_hold boolean false once a map has run
local RankedList = setmetatable({}, List)
RankedList.__index = RankedList

--- In a group: the k best of a list.
---@param list TokenList with at most `capacity` entries, and padding from there on
---@param capacity integer
---@param k Value
---@return RankedList
---@return Value edge
function RankedList.new(list, capacity, k)
  local size = min(list:size(), capacity)
  local logits, indices, by_rank = scratch(f32, capacity), scratch(i32, capacity), scratch(i32, capacity)
  for j in sweep(size, { team = 8 }) do
    local logit, index, ahead, earlier = list.logits[j], list.indices[j], sum(i32), sum(i32)
    for other in sweep((size + 31) & -32, { width = 4 }) do
      local is_earlier = list.indices[other] < index
      ahead:add(i32((list.logits[other] > logit) | (list.logits[other] == logit) & is_earlier))
      earlier:add(i32(is_earlier))
    end
    local place, position = i64(ahead:get()), earlier:get()
    by_rank[place], logits[position], indices[position] = position, where(place < k, logit, DROPPED), index
  end
  keep_threads(size)
  local edge = i64(rank.LOWEST)
  if size >= k then
    edge = max(rank.of(logits[by_rank[k - 1]], indices[by_rank[k - 1]]), edge)
  end
  return setmetatable({ capacity = capacity, count = list.count, search = list.search, logits = logits,
    indices = indices, ranked = min(size, k), by_rank = by_rank, before = scratch(u64, capacity), ranks_hold = true },
    RankedList), edge
end

---@return TokenList
function RankedList:after_map()
  return setmetatable({ ranks_hold = false }, { __index = self })
end

---@param prefix Prefix
---@param goal fun(total: Value): Value
---@return Value edge
---@return Value through
function RankedList:cut(prefix, goal)
  if prefix.key or not self.ranks_hold then
    return List.cut(self, prefix, goal)
  end
  local running, found, count = prefix_sum(u64), scratch(u64, 2), min(self.ranked, self:size())
  found:store(0, { u64(i64(rank.LOWEST)), 0 })
  for place in sweep(count) do
    local logit = self.logits[self.by_rank[place]]
    self.before[place] = running:add(prefix.weigh and prefix.weigh(logit) or u64(logit > DROPPED))
  end
  local total = running:get()
  local enough = goal(total)
  for place in sweep(count, { width = 1 }) do
    local position, through = self.by_rank[place], place + 1 < count and self.before[place + 1] or total
    if self.before[place] >= enough then
      self.logits[position] = DROPPED
    elseif through >= enough then
      found:store(0, { u64(rank.of(self.logits[position], self.indices[position])), through })
    end
  end
  return i64(found[0]), found[1]
end

---@param weigh fun(logit: Value): Value
---@param random Value a uniform u64
---@return Value token
function RankedList:invert(weigh, random)
  local running, chosen, size = prefix_sum(u64), scratch(i32, 1), self:size()
  for j in sweep(size) do
    self.before[j] = running:add(weigh(self.logits[j]))
  end
  local point = cdf.below(random, running:get())
  for j in sweep(size, { width = 1 }) do
    if self.before[j] <= point and (j + 1 == size or self.before[j + 1] > point) then
      chosen[0] = self.indices[j]
    end
  end
  return i64(chosen[0])
end

return RankedList
