-- The tokens of a row that are still kept, and what stages can do to them. A row starts *wide*, and turns into a *list*
-- as soon as what is left fits, so each operation has code for both, and picks at run time. Every change is also added
-- to the wide row's filter, which therefore can always tell one token's logit.
local List = require "tombola.internal.sampler.list"
local RankedList = require "tombola.internal.sampler.ranked_list"
local Wide = require "tombola.internal.sampler.wide"
local bracket = require "tombola.internal.sampler.bracket"
local cut = require "tombola.internal.sampler.cut"
local gather = require "tombola.internal.sampler.gather"
local logits = require "tombola.internal.sampler.logits"
local loose_cut = require "tombola.internal.sampler.loose_cut"
local rank = require "tombola.internal.sampler.rank"
local reports = require "tombola.internal.sampler.reports"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local DROPPED = -math.huge

---@class Kept: Scale
---@field wide Wide
---@field list TokenList
---@field is_tempered boolean whether `scale` holds a temperature
---@field maps integer how many have run
---@field is_list Variable
---@field may_be_list boolean what the stages so far allow
---@field may_be_wide boolean
---@field is_whole Value|boolean whether no filter has acted
---@field counts_drops boolean whether anything depends on that
---@field masses? Masses of the first pass, while the temperature is theirs
---@field tops? Tensor the bundles' maxima, while no `keep` or map has changed them
---@field exact_total? Value of the kept weights if it is known, and otherwise 0
---@field owed_count? Value a cut by count that is still to be made, or 0
---@field owes_best_only? boolean whether that count is 0 or 1
---@field has_new_floor Value|boolean whether the row may fit a list now
---@field is_sure_to_fit? boolean whether the next owed count is on, and no more than the list holds
local Kept = { take_loosely = loose_cut.take, edge_of_first = loose_cut.edge_of_first, each = reports.each,
  each_ranked = reports.each_ranked, total = reports.total, moment = reports.moment, write_mask = reports.write_mask }
Kept.__index = Kept

---@class Masses
---@field are_whole Value whether they were measured, and for all tiles
---@field total Value
---@field moment Value 0 unless some stage takes an entropy

---@param fields table
---@return Kept
function Kept.new(fields)
  fields.is_list, fields.may_be_list, fields.may_be_wide = variable(false), false, true
  fields.is_whole, fields.has_new_floor = true, false
  fields.scale, fields.is_tempered, fields.maps = f32(softmax.UNIT_SCALE), false, 0
  return setmetatable(fields, Kept)
end

--- A copy that can be changed here, inside a staged branch. The original must not be used after that.
---@return Kept
function Kept:copy()
  local copy = {}
  for name, value in pairs(self) do
    copy[name] = value
  end
  return setmetatable(copy, Kept)
end

---@return Value|boolean
function Kept:is_listed()
  return not self.may_be_wide or self.may_be_list and self.is_list:get()
end

---@return Scale
function Kept:snapshot()
  return { best = self.best, scale = self.scale, unit_bits = self.unit_bits }
end

---@return fun(logit: Value): Value
function Kept:weigher()
  local scale = self:snapshot()
  return function(logit)
    return softmax.weight(scale, logit)
  end
end

--- Tells a token's logit as it is now, whatever follows.
---@return LogitAt
function Kept:reader()
  local wide = self.wide
  return function(index)
    return u64(index) < u64(wide.n) and wide:read(index) or f32(DROPPED)
  end
end

--- Leaves no token, so that what follows on a bad row is safe and quick.
function Kept:clear()
  self.is_list:set(true)
  self.list.count:set(0)
end

---@param threads_per_token integer
function Kept:become_list(threads_per_token)
  self.is_list:set(true)
  keep_threads(max(self.list.count:get() * threads_per_token, 128))
end

--- Turns a wide row into a list if it fits. Few live tiles are the sign that it may.
---@param live Value
function Kept:try_list(live)
  local wide, capacity = self.wide, self.list.capacity
  if wide.n <= capacity or live <= min(tiles.count(wide.n) * 3 >> 2, capacity // 2) then
    if live <= tuning.sampler().threads_alone // 4 then
      wide.leave_cluster()
    end
    local size = gather({ wide = wide, list = self.list, prefix = {}, low = i64(rank.LOWEST), high = i64(rank.HIGHEST),
      is_open = true, room = capacity, surveys = false })
    if size <= capacity then
      self:become_list(4)
    end
  end
end

--- Does so after a floor, which by itself reads nothing.
---@param on Value|boolean
---@param is_last? boolean whether nothing reads the row unless `on` holds
function Kept:narrow(on, is_last)
  if self.may_be_wide and self.has_new_floor and on and not self:is_listed() then
    self:try_list(self.wide:choose_tiles())
  end
  self.may_be_list = self.may_be_list or not rawequal(self.has_new_floor, false)
  self.has_new_floor = not is_last and not rawequal(on, true) and self.has_new_floor and not on
end

---@param temperature Value
---@param is_leading boolean
---@param masses Masses? if they were measured at the new scale
function Kept:cool(temperature, is_leading, masses)
  self.scale, self.exact_total = softmax.cooled(not is_leading and self.scale or nil, temperature), nil
  self.masses, self.is_tempered = masses, true
end

--- Keeps only the best token, but not yet.
---@param on Value
function Kept:owe_best(on)
  self.owed_count, self.owes_best_only = where(on, i64(1), self.owed_count or 0), self.owes_best_only ~= false
end

--- Keeps the first `count` tokens, but not yet: cuts by count, floors and temperatures commute, so they are merged.
---@param count Value
---@param is_sure_to_fit boolean
function Kept:owe(count, is_sure_to_fit)
  local owed = self.owed_count or i64(0)
  self.owed_count = where((count > 0) & (count < self.wide.n) & ((owed == 0) | (count < owed)), count, owed)
  self.owes_best_only, self.is_sure_to_fit = false, is_sure_to_fit or self.is_sure_to_fit
end

---@param on Value
---@param passes OfToken a test that holds from some logit up
function Kept:floor(on, passes)
  if self:is_listed() and on then
    self.list:map(function(logit, index)
      return where(passes(logit, index), logit, DROPPED)
    end)
  end
  self.wide, self.exact_total = self.wide:above(on, passes), nil
  self.is_whole, self.has_new_floor = self.is_whole and not on, on | self.has_new_floor
end

---@return Value
function Kept:best_index()
  local index_of_best
  if self:is_listed() then
    local least = minimum(i32)
    self.list:each_entry(function(logit, index)
      least:add(where(logit == self.best, i32(index), i32.highest))
    end)
    index_of_best = min(i64(least:get()), self.wide.n - 1)
  else
    index_of_best = self.wide:best_index(self.best)
  end
  return index_of_best
end

--- Notes a cut by logit.
---@param on Value|boolean
---@param edge Value
function Kept:note_edge(on, edge)
  self.wide, self.may_be_list, self.exact_total = self.wide:above(on, rank.reaching(edge)), true, nil
  self.is_whole = not rawequal(on, true) and self.is_whole and not on
  self.has_new_floor = not rawequal(on, true) and self.has_new_floor and not on
end

--- Makes the cut that is owed.
function Kept:pay()
  local count, owes_best_only = self.owed_count, self.owes_best_only
  self.owed_count, self.owes_best_only = nil, nil
  if count ~= nil and owes_best_only then
    local edge = i64(rank.LOWEST)
    if rarely(count > 0) then
      local index = self:best_index()
      self.list.logits[0], self.list.indices[0], edge = self:reader()(index), i32(index), rank.of(self.best, index)
      self.list.count:set(1)
      self:become_list(0)
    end
    self:note_edge(count > 0, edge)
  elseif count ~= nil and self.is_sure_to_fit then
    cut.list_best(self:cutting(List.first_tokens(count)), true)
    self:become_list(8)
    local list, edge = RankedList.new(self.list, tuning.sampler().most_in_short_list, count)
    self:note_edge(true, edge)
    self.list, self.may_be_wide, self.is_sure_to_fit = list, false, nil
  elseif count ~= nil then
    self:take(count > 0, List.first_tokens(count))
  end
end

--- Readies the row for a stage that reads it.
function Kept:settle()
  self:pay()
  self:narrow(true)
end

--- What a cut needs to know of the row.
---@param prefix Prefix
---@return Cutting
function Kept:cutting(prefix)
  local wide, masses = self.wide, self.masses
  local function weigh_row()
    local total, doubt
    if masses and self.is_whole and masses.are_whole & softmax.has_close_masses(self.scale) then
      total, doubt = masses.total, softmax.doubt(masses.total, wide.n)
    else
      total, doubt = wide:total(self:snapshot(), false), u64(0)
    end
    return total, doubt
  end
  local function tops()
    return self.tops or bracket.bundles(tiles.count(wide.n), function(tile)
      return wide:tile_best(tile)
    end)
  end
  return { wide = wide, list = self.list, prefix = prefix, scale = self:snapshot(), is_listed = self:is_listed(),
    weigh_row = prefix.weigh and weigh_row, tops = not prefix.weigh and not prefix.key and tops or nil }
end

--- The prefix that top-p keeps.
---@param p Value
---@param key? OfToken
---@return Prefix
function Kept:nucleus(p, key)
  return { key = key, weigh = self:weigher(), goal = function(total) return softmax.share(total, p) end }
end

--- Keeps a prefix. With a key, `keep` must follow, with the test for the edge.
---@param on Value|boolean
---@param prefix Prefix
---@return Value edge
function Kept:take(on, prefix)
  local edge, through = i64(rank.LOWEST), u64(0)
  if prefix.weigh then
    self:narrow(on)
  end
  if not self.may_be_wide and on then
    edge, through = self.list:cut(prefix, prefix.goal)
  elseif self.may_be_wide and on then
    local job = self:cutting(prefix)
    job.is_final = true
    local is_listed
    edge, through, is_listed = cut.find(job)
    if is_listed then
      self:become_list(4)
    end
  end
  if prefix.key then
    self.may_be_list, self.is_whole = true, self.is_whole and not on
  else
    self:note_edge(on, edge)
    self.exact_total = prefix.weigh and through
  end
  return edge
end

--- Applies a change that may move the best token.
---@param on Value|boolean
---@param change OfToken
---@param forecast Forecast?
---@param is_filter boolean whether it only drops tokens
function Kept:change(on, change, forecast, is_filter)
  local floors = is_filter and self.wide.floors or {}
  for number, passes in ipairs(not is_filter and not rawequal(on, true) and self.wide.floors or {}) do
    floors[number] = function(logit, index) -- a map settles them, but only where it is on
      return passes(logit, index) | on
    end
  end
  local after = self.wide:changed(on, change):with({ has_functions = true, floors = floors })
  local best, is_whole = self.best, is_filter and self.counts_drops and self.is_whole
  local before = self.wide
  self.wide = after
  if self:is_listed() and on then
    self.list:map(change)
    best = self.list:best()
  elseif self.may_be_wide and on then
    local has_dropped = before:refresh(change, forecast, is_whole)
    local greatest = maximum(f32)
    local live = after:choose_tiles(function(tile_best)
      greatest:add(tile_best)
      return true
    end)
    best = greatest:get()
    is_whole = is_whole and not has_dropped
    if not is_whole and best < math.huge then
      self:try_list(live)
    end
  end
  self.best, self.is_whole, self.may_be_list = best, is_whole, true
  self.tops, self.exact_total = nil, nil
end

---@param test Captured
---@param on? Value|boolean
function Kept:keep(test, on)
  local whole_row = test:bounds((Wide.ranges_of(self.best, i64(0), self.wide.n - 1)))
  self:change((on == nil or on) and (not whole_row or whole_row.may_fail), function(logit, index)
    return where(test:call(logit, index), logit, DROPPED)
  end, whole_row and function(best, tile)
    local all, peak = Wide.ranges_of_tile(best, tile)
    local may_keep = boolean(test:bounds(all).may_hold)
    return where(may_keep, best, DROPPED), (not may_keep) | not test:bounds(peak).may_fail
  end, true)
end

---@param change Captured
---@param on? Value
function Kept:map(change, on)
  local is_always, is_whole = on == nil, self.is_whole
  local has_bounds = change:bounds((Wide.ranges_of(self.best, i64(0), i64(0)))) ~= nil
  if not change:returns_parameter(1) then
    self:change(is_always or on, function(logit, index)
      local result = change:call(logit, index)
      return where(logit > DROPPED, where(result == result, result, math.huge), DROPPED)
    end, has_bounds and function(best, tile)
      local all, peak = Wide.ranges_of_tile(best, tile)
      local most, least = change:bounds(all) --[[@as Range]], change:bounds(peak) --[[@as Range]]
      return most.high, (most.high == least.low) & not most.may_be_nan
    end or nil, false)
  end
  self.scale, self.maps = where(is_always or on, f32(softmax.UNIT_SCALE), self.scale), self.maps + 1
  self.is_tempered, self.is_whole = not is_always and self.is_tempered, not is_always and is_whole and not on
  self.masses, self.exact_total, self.list = not is_always and self.masses or nil, nil, self.list:after_map()
end

--- Writes out the row as it is now, and reads that copy from here on.
---@param copy Tensor
function Kept:store(copy)
  local wide = self.wide
  for i in sweep(wide.n) do
    copy[i] = wide:read(i)
  end
  self.wide = wide:with({ filter = function(logit) return logit end, logits = logits.from(function(index)
    return copy[index]
  end) })
end

return Kept
