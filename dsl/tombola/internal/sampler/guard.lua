-- Turns a stage off in some rows. A change of the row cannot stand in a staged branch, since later passes repeat it. So
-- the stage always runs, but on a row whose methods test the condition, and do nothing where it fails.
local Stage = require "tombola.internal.sampler.stage"
local rows = require "tombola.internal.sampler.rows"

---@class Guard
---@field parameters table<string, StageParameter>
---@field test fun(given: table<string, Value>): Value
---@field is_early boolean whether any kernel can test it at its start
local Guard = {}
Guard.__index = Guard

---@param parameters table<string, StageParameter>
---@param test fun(given: table<string, Value>): Value
---@return Guard
function Guard.new(parameters, test)
  local is_early = true
  for _, parameter in pairs(parameters) do
    is_early = is_early and type(parameter) ~= "function"
  end
  return setmetatable({ parameters = parameters, test = test, is_early = is_early }, Guard)
end

--- In a group.
---@param row Row
---@return Value on
---@return table<string, Value> given the row's parameters
function Guard:is_on(row)
  local given = {}
  for name, parameter in pairs(self.parameters) do
    given[name] = Stage.read(parameter, row)
  end
  local on = self.test(given)
  if not (type(on) == "boolean" or is_staged(on) and on.type == boolean) then
    error(("the test of stages.when must return true or false, not %s"):format(tostring(on)))
  end
  return boolean(on), given
end

--- In host code: whether the stage is off in every row.
---@return Value|boolean
function Guard:is_never_on()
  if not self.is_early then
    return false
  end
  local given, are_shared = {}, boolean(true)
  for name, parameter in pairs(self.parameters) do
    local value, is_shared = Stage.shared(parameter)
    given[name], are_shared = value, are_shared & is_shared
  end
  return are_shared & not self.test(given)
end

---@param kept Kept
---@param on Value
---@return Kept
local function guarded_tokens(kept, on)
  local guarded = {}
  for _, name in ipairs({ "each", "each_ranked", "write_mask" }) do
    guarded[name] = function(_, first, second)
      if on then
        kept[name](kept, first, second)
      end
    end
  end
  for name, otherwise in pairs({ total = u64(1), moment = u64(0), best_index = i64(0) }) do
    guarded[name] = function()
      return on and kept[name](kept) or otherwise
    end
  end
  for _, name in ipairs({ "take", "take_loosely", "edge_of_first" }) do
    guarded[name] = function(_, is_wanted, what)
      return kept[name](kept, on & is_wanted, what)
    end
  end
  for _, name in ipairs({ "keep", "map" }) do
    guarded[name] = function(_, captured, is_wanted)
      kept[name](kept, captured, on & (is_wanted == nil or is_wanted))
    end
  end
  function guarded.store(_, copy)
    kept:store(copy)
  end
  return setmetatable(guarded, { __index = kept })
end

--- A row whose methods act only if `on` holds.
---@param row Row
---@param on Value
---@return Row
function Guard.row(row, on)
  local guarded = rows.with(row, row.kept and guarded_tokens(row.kept, on))
  guarded.job = setmetatable({
    refuse = function(_, condition, cause)
      row.job.refuse(row, on & condition, cause)
    end,
  }, { __index = row.job })
  return guarded
end

--- A function of the row that runs `apply` on such a row.
---@param apply fun(row: Row, given: table<string, Value>): any
---@return fun(row: Row): any
function Guard:around(apply)
  return function(row)
    local on, given = self:is_on(row)
    return apply(Guard.row(row, on), given)
  end
end

--- A stage that is off unless its parameters pass a test.
---@param parameters table<string, StageParameter>
---@param test fun(given: table<string, Value>): Value
---@param apply fun(row: Row, given: table<string, Value>)
---@return Stage
function Guard.stage(parameters, test, apply)
  local guard = Guard.new(parameters, test)
  return Stage.new({ kind = "function", guard = guard, apply = guard:around(apply) })
end

return Guard
