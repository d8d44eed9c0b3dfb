-- What a stage sees: the tokens of one row that are still kept. docs/samplers.md describes each method. A *view* holds
-- the tokens, and every stage is staged once for each kind: a short list in scratch, and the whole row.
local random = require "tombola.random"
local randomness = require "tombola.internal.sampler.randomness"
local softmax = require "tombola.internal.sampler.softmax"

local INFINITY = math.huge

---@class Token
---@field index Value its id
---@field logit Value after the stages so far, the temperature included
---@field stored Value the logit without the temperature, which weights are made from

---@alias LogitTest fun(logit: Value, index: Value): Value

---@alias Wanted fun(total: fun(): Value): Value the count or weight to keep, given a way to the total weight

---@class View Dropped tokens have the logit -inf
---@field each fun(visit: fun(logit: Value, index: Value))
---@field keep fun(test: LogitTest, floor_is_on?: Value) a floor passes all logits from some value up
---@field map fun(change: LogitTest)
---@field take fun(on: Value, wanted: Wanted, key?: LogitTest, weight?: fun(logit: Value): Value) keeps a prefix
---@field draw fun(weight: (fun(logit: Value): Value), random: Value): Value
---@field logit_of fun(index: Value): Value
---@field copy fun(): View
---@field write_mask fun(words: Tensor)

---@class Row: Scale
---@field a table the operator's arguments
---@field index Value which row of the batch
---@field request Value which entry of the per-request arguments
---@field n Value
---@field seed Value
---@field position Value
---@field is_bad Variable
---@field view View
---@field tops? Tensor for listing its best tokens
---@field parameters? table<Stage, Value> of the leading filters, once they have been read
---@field least_power Value below which the leading min-p drops a token
---@field for_draw? Value the random number of the draw, if it was made ahead
---@field proposal_pairs? fun(number: Value): Value, Value those of the proposals
---@field whole_weight Value of the unfiltered row, if the sampler asked for it
local Row = {}
Row.__index = Row

--- Marks the row as bad data if `condition` holds, unless it is so already.
---@param condition Value
---@param cause string
function Row:refuse(condition, cause)
  if not rawequal(condition, false) and rarely((not self.is_bad:get()) & condition) then
    reject(self.index, cause)
    self.is_bad:set(true)
  end
end

--- A stage's parameter for this row.
---@param parameter any a per-request argument, a number, or a function of the row
---@param T Type
---@return Value
function Row:value(parameter, T)
  if type(parameter) == "function" then
    return T(parameter(self))
  end
  return T((type(parameter) == "number" or is_staged(parameter)) and parameter or parameter[self.request])
end

---@param tag string
---@return Source
function Row:random(tag)
  if type(tag) ~= "string" then
    error('name this use of randomness, as in row:random("coin")', 2)
  end
  local seed, position = self.seed, self.position
  return random.from(function(number)
    return randomness.block(seed, position, randomness.tag(tag), number)
  end)
end

--- A row that can be changed here, inside a staged branch, without that showing outside.
---@param view? View in place of its own
---@return Row
function Row:copy(view)
  local copy = {}
  for name, value in pairs(self) do
    copy[name] = value
  end
  copy.view = view or self.view and self.view.copy()
  return setmetatable(copy, Row)
end

--- Later stages change the row, and the whole-row view calls back after that.
---@return Scale
function Row:snapshot()
  return { best = self.best, scale = self.scale, unit_bits = self.unit_bits }
end

---@param use fun(token: Token): any
---@return LogitTest
function Row:on_tokens(use)
  local scale = self:snapshot()
  return function(logit, index)
    return use({ index = index, logit = softmax.tempered(scale, logit), stored = logit })
  end
end

---@return fun(logit: Value): Value
function Row:weigher()
  local scale = self:snapshot()
  return function(logit)
    return softmax.weight(scale, logit)
  end
end

function Row:find_best()
  local greatest = maximum(f32)
  self.view.each(function(logit)
    greatest:add(logit)
  end)
  self.best = greatest:get()
  self:refuse(self.best == INFINITY, "bad_logit")
  self:refuse(self.best == -INFINITY, "nothing_allowed")
end

---@param visit fun(token: Token)
function Row:each(visit)
  self.view.each(self:on_tokens(visit))
end

---@return Value
function Row:best_logit()
  return softmax.tempered(self, self.best)
end

--- The first token in rank order.
---@return Token
function Row:best_token()
  local best, first = self.best, minimum(i64)
  self.view.each(function(logit, index)
    first:add(where(logit == best, index, self.n))
  end)
  return { index = first:get(), logit = self:best_logit(), stored = best }
end

---@param index Value
---@return Token
function Row:token(index)
  return self:on_tokens(function(token)
    return token
  end)(self.view.logit_of(index), index)
end

---@param test fun(token: Token): Value
function Row:keep(test)
  self.view.keep(self:on_tokens(test))
  self:find_best()
end

---@param change fun(token: Token): Value
function Row:map(change)
  local changed = self:on_tokens(change)
  self.view.map(function(logit, index)
    local result = f32(changed(logit, index))
    return where(result == result, result, INFINITY)
  end)
  self.scale = f32(softmax.UNIT_SCALE)
  self:find_best()
end

---@param on Value
---@param wanted Wanted
---@param key? fun(token: Token): Value
---@param weight? fun(logit: Value): Value
function Row:take(on, wanted, key, weight)
  self.view.take(on, wanted, key and self:on_tokens(function(token)
    return min(max(f32(key(token)), -f32.highest), f32.highest)
  end), weight)
  if key then
    self:find_best()
  end
end

---@param count Value|integer
---@param key? fun(token: Token): Value
function Row:keep_first(count, key)
  count = i64(count)
  self:take((count > 0) & (count < self.n), function()
    return count
  end, key)
end

---@return Value
function Row:total_weight()
  local weight, total = self:weigher(), sum(u64)
  self.view.each(function(logit)
    total:add(weight(logit))
  end)
  return total:get()
end

---@param on Value
---@param wanted Wanted
---@param key? fun(token: Token): Value
function Row:keep_weight(on, wanted, key)
  self:take(on, wanted, key, self:weigher())
end

---@param p Value|number
---@param key? fun(token: Token): Value
function Row:keep_mass(p, key)
  p = f32(p)
  self:keep_weight(p < 1, function(total)
    return softmax.share(total(), p)
  end, key)
end

---@class Distribution
---@field probability fun(token: Token): Value
---@field log_probability fun(token: Token): Value

---@param token Token
---@return Value
local function stored_logit(token)
  if type(token) ~= "table" or is_staged(token) or not is_staged(token.stored) then
    error("a distribution's functions take a token, and are called with a dot, as in softmax.probability(token)")
  end
  return token.stored
end

---@return Distribution
function Row:distribution()
  local weight, total = self:weigher(), self:total_weight()
  local log_probability = softmax.log_probabilities(self, total)
  return {
    probability = function(token)
      return f32(weight(stored_logit(token))) / f32(total)
    end,
    log_probability = function(token)
      return log_probability(stored_logit(token))
    end,
  }
end

return Row
