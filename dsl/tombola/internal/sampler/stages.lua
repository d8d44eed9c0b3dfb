-- The library's stages. Each takes its parameter as a per-request argument, a number, or a function of the row.
local edits = require "tombola.internal.sampler.edits"
local softmax = require "tombola.internal.sampler.softmax"

local stages = {}

---@class Stage A plain function of the row is a stage too
---@field apply? fun(row: Row) filters or changes the kept tokens
---@field mapper? fun(row: Row): LogitTest in place of `apply`: a map that can join the first pass
---@field first? fun(row: Row, plain: Logits): Logits a faster form of `mapper`, for the first stage
---@field prepare? fun(each_row: fun(visit: fun(row: Row)), is_first: boolean) in host code, before the first pass
---@field allows? fun(row: Row): Value whether its parameters are proper
---@field check_tokens? fun(row: Row) refuses bad token ids
---@field is_off? Value in host code: whether a map changes nothing in this call
---@field parameter? any
---@field checked? table[] the per-request arguments whose limits `allows` covers
---@field kind? string which filter this is, for those that have fast passes
---@field value? fun(row: Row): Value its parameter

stages.edit_arguments = edits.arguments
stages.edits = edits.stage

---@param kind string
---@param parameter any
---@param T Type
---@param highest number? of a proper parameter, which is then also at least 0
---@param apply fun(row: Row, value: Value, is_leading: boolean)
---@return Stage
local function filter(kind, parameter, T, highest, apply)
  if parameter == nil then
    error(("stages.%s needs its parameter, such as a.%s"):format(kind, kind), 3)
  end
  local stage = { kind = kind, parameter = parameter }
  function stage.value(row)
    return row.parameters and row.parameters[stage] or row:value(parameter, T)
  end
  stage.allows = highest and function(row)
    local value = stage.value(row)
    return (value >= 0) & (value <= highest)
  end
  function stage.apply(row)
    apply(row, stage.value(row), row.parameters[stage] ~= nil)
  end
  return stage
end

--- Divides the logits by the temperature. 0 keeps only the best token.
---@param temperature any
---@return Stage
function stages.temperature(temperature)
  return filter("temperature", temperature, f32, f32.highest, function(row, value)
    row.scale = softmax.cooled(row.scale, value)
    row:keep_first(i64(value == 0))
  end)
end

--- Tests whether a logit has at least `min_p` times the best one's probability.
---@param row Row
---@param least Value its `softmax.least_power`
---@return fun(logit: Value): Value
function stages.min_p_test(row, least)
  local best, scale = row.best, row.scale
  return function(logit)
    return (logit - best) * scale >= least
  end
end

---@param min_p any
---@return Stage
function stages.min_p(min_p)
  return filter("min_p", min_p, f32, 1, function(row, value, is_leading)
    row.view.keep(stages.min_p_test(row, is_leading and row.least_power or softmax.least_power(value)), value > 0)
  end)
end

---@param k any off unless it is from 1 to n - 1
---@return Stage
function stages.top_k(k)
  return filter("top_k", k, i64, nil, function(row, value)
    row:keep_first(value)
  end)
end

---@param p any
---@return Stage
function stages.top_p(p)
  return filter("top_p", p, f32, 1, function(row, value)
    row:keep_mass(value)
  end)
end

--- Changes each logit by itself. Ahead of all other kinds of stage, it costs no pass of its own.
---@param open fun(row: Row): fun(logit: Value, token: Value): Value
---@return Stage
function stages.map(open)
  return {
    mapper = function(row)
      local change = open(row)
      return function(logit, token)
        return where(logit == -math.huge, logit, change(logit, token))
      end
    end,
  }
end

return stages
