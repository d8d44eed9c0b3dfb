-- Sorts a sampler's stages by where they can run: in the pass that reads the logits, as the bound that picks a list of
-- candidates, or in order on what is left.
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

---@class Logits One row's, after the leading maps
---@field read fun(index: Value): Value
---@field suspects? Suspects
---@field each fun(tile: Value, length: Value, hints: table, visit: fun(logit: Value)) in any order

---@class Plan
---@field stages Stage[]
---@field maps Stage[] the leading ones
---@field leading table<string, Stage> the filters that follow them in the order with fast passes
---@field rest Stage[] all that acts on a view, in order
---@field off? Stage the first map, if it does nothing in this call. The next is still not read through `first`
---@field is_simple boolean whether nothing follows the leading filters
local Plan = {}
Plan.__index = Plan

-- A leading filter may follow those with a lower number. Min-p and top-k both keep a prefix, so they commute.
local PLACES = { temperature = 1, min_p = 2, top_k = 2, top_p = 3 }

---@param stages (Stage|fun(row: Row))[]
---@return Plan
function Plan.new(stages)
  local plan = setmetatable({ stages = {}, maps = {}, leading = {}, rest = {}, is_simple = true }, Plan)
  local reached = 0
  for number, given in ipairs(stages) do
    local stage = type(given) == "function" and { apply = given } or given
    if type(stage) ~= "table" or getmetatable(stage) then
      error(("stage %d must be one of tombola.sampler.stages, or a function of the row"):format(number), 4)
    end
    plan.stages[number] = stage
    local place = PLACES[stage.kind]
    if stage.mapper and reached == 0 and plan.is_simple then
      table.insert(plan.maps, stage)
    elseif place and plan.is_simple and place >= reached and not plan.leading[stage.kind] then
      plan.leading[stage.kind], reached = stage, place
      if stage.kind == "min_p" or stage.kind == "top_p" then
        table.insert(plan.rest, stage)
      end
    elseif stage.apply or stage.mapper then
      plan.is_simple = false
      table.insert(plan.rest, stage)
    end
  end
  return plan
end

--- Calls the hook of that name in every stage that has one, and tells it whether it is read through `first`.
---@param hook string
---@param argument any
function Plan:call(hook, argument)
  for _, stage in ipairs(self.stages) do
    if stage[hook] and stage ~= self.off then
      stage[hook](argument, stage == self.maps[1] and not self.off)
    end
  end
end

--- Refuses a row if a stage does not allow its parameters, or if a per-request tensor that no stage sees to breaks the
--- limits in the signature.
---@param row Row
function Plan:check(row)
  local is_checked, is_proper = {}, true
  for _, stage in ipairs(self.stages) do
    for _, argument in ipairs(stage.checked or {}) do
      is_checked[argument] = true
    end
    if stage.allows and stage ~= self.off then
      is_proper = stage.allows(row) & is_proper
    end
  end
  for _, argument in ipairs(row.a.per_row_arguments) do
    if argument.dimension == "requests" and not is_checked[argument] then
      is_proper = ((not argument.is_tensor) | argument:allows(argument[row.request])) & is_proper
    end
  end
  row:refuse(not is_proper, "bad_parameter")
end

--- Reads the leading filters' parameters, once for all that use them.
---@param row Row
function Plan:open(row)
  local parameters = {}
  for _, stage in pairs(self.leading) do
    parameters[stage] = stage.value(row)
  end
  row.parameters = parameters
  row.least_power = softmax.least_power(self:value(row, "min_p", f32(0)))
end

--- The parameter of a leading filter.
---@param row Row
---@param kind string
---@param otherwise Value
---@return Value
function Plan:value(row, kind, otherwise)
  return self.leading[kind] and self.leading[kind].value(row) or otherwise
end

--- What the leading temperature and top-k come to.
---@param row Row
---@return Value scale
---@return Value k 0 if top-k is off
function Plan:scale_and_k(row)
  local temperature, k = self:value(row, "temperature", f32(1)), self:value(row, "top_k", i64(0))
  return softmax.cooled(nil, temperature), where(temperature == 0, 1, where((k > 0) & (k < row.n), k, 0))
end

--- Whether k comes from a function of the row, which may read anything.
---@return boolean
function Plan:computes_k()
  for _, kind in ipairs({ "temperature", "top_k" }) do
    if self.leading[kind] and type(self.leading[kind].parameter) == "function" then
      return true
    end
  end
  return false
end

--- Whether the leading maps leave the logits as they are.
---@return Value|boolean
function Plan:maps_nothing()
  return #self.maps == 0 or #self.maps == 1 and self.maps[1].is_off or false
end

--- In host code: whether a leading filter's parameter may pass `test` in some row.
---@param kind string
---@param T Type
---@param otherwise Value
---@param test fun(value: Value): Value
---@return Value|boolean
function Plan:may(kind, T, otherwise, test)
  local parameter = self.leading[kind] and self.leading[kind].parameter or otherwise
  if type(parameter) == "number" or is_staged(parameter) then
    return test(T(parameter))
  end
  return type(parameter) == "function" or parameter.is_tensor | test(T(parameter.value))
end

--- In host code: runs `action(plan)`. On a GPU a kernel needs the registers of its heaviest branch, and each jump over
--- unused code takes time. So there the plainest calls get a plan without a first map that is off, and without folds.
---@param action fun(plan: Plan)
function Plan:specialised(action)
  local first = self.maps[1]
  if target.gpu and first and first.is_off ~= nil and first.is_off & is_unfolded() then
    unfolded(function()
      action(setmetatable({ stages = self.stages, maps = { table.unpack(self.maps, 2) }, leading = self.leading,
        rest = self.rest, is_simple = self.is_simple, off = first }, Plan))
    end)
  else
    action(self)
  end
end

---@param read fun(index: Value): Value
---@return Logits
function Plan.plain(read)
  return {
    read = read,
    each = function(tile, length, hints, visit)
      for i in sweep(length, hints) do
        visit(read(tile * tiles.SIZE + i))
      end
    end,
  }
end

---@param row Row
---@param logits Logits
---@return Logits
function Plan:mapped(row, logits)
  for number, stage in ipairs(self.maps) do
    if number == 1 and stage.first and not self.off then
      logits = stage.first(row, logits)
    else
      local read, change = logits.read, stage.mapper(row)
      logits = Plan.plain(function(index)
        return f32(change(read(index), index))
      end)
    end
  end
  return logits
end

--- Runs the stages that act on a view.
---@param row Row
function Plan:apply(row)
  for _, stage in ipairs(self.rest) do
    if stage.mapper then
      local change = stage.mapper(row)
      row:map(function(token)
        return change(token.logit, token.index)
      end)
    else
      stage.apply(row)
    end
  end
end

return Plan
