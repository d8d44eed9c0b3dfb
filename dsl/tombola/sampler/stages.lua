-- The library's stages, as `sampler.stages`.
local Guard = require "tombola.internal.sampler.guard"
local Stage = require "tombola.internal.sampler.stage"
local edit_arguments = require "tombola.internal.sampler.edit_arguments"
local edits = require "tombola.internal.sampler.edits"
local repetition = require "tombola.sampler.repetition"
local softmax = require "tombola.internal.sampler.softmax"
local truncation = require "tombola.sampler.truncation"

local stages = {}

---@alias StageParameter PerRow|Value|fun(row: Row): Value a per-request argument, a number, or a function of the row

---@class AppendedHistory Tokens that follow the request's history in one row, as drafts do
---@field most Value in host code: how many a row can have
---@field count fun(row: Row): Value
---@field token fun(row: Row, back: Value): Value counts back from the last, which is 0

---@class EditOptions For a sampler that has a `RowLayout`
---@field rows? Value the layout's count
---@field mask_row? fun(row: Row): Value which row of `mask` applies; by default the request's
---@field appended? AppendedHistory

--- The entries of a signature that `stages.edits` reads: a mask, a sparse bias, and a history with its penalties.
---@param mask_axis? "requests"|"rows" what there is a mask for; by default each request. "rows" needs `mask_row`
---@return table[]
function stages.edit_arguments(mask_axis)
  return edit_arguments.basic(mask_axis or "requests")
end

--- Further entries that `stages.edits` reads if the signature has them: a window of the history, lists of allowed and
--- banned tokens, and a mask for each row.
---@param mask_axis? "requests"|"rows" as for `stages.edit_arguments`. With "rows" there is no second mask
---@return table[]
function stages.more_edit_arguments(mask_axis)
  return edit_arguments.more(mask_axis or "requests")
end

--- In host code: applies the masks, the lists, the bias and the penalties. It is fastest as the first stage.
---@param a table the operator's arguments, among them `stages.edit_arguments()`
---@param options? EditOptions
---@return Stage
function stages.edits(a, options)
  return edits(a, options or {})
end

--- Changes each logit by itself. -inf stays. Ahead of the stages that read the row, it joins the first pass.
---@param open fun(row: Row): fun(logit: Value, index: Value): Value
---@return Stage
function stages.map(open)
  return Stage.new({
    kind = "map",
    mapper = function(row)
      local change = open(row)
      if type(change) ~= "function" then
        error(("the function of stages.map must return a function of the logit and the index, not %s"):format(change))
      end
      return function(logit, index)
        return where(logit == -math.huge, logit, f32(change(logit, index)))
      end
    end,
  })
end

--- A stage of your own with an off value. Where `is_on` fails, the row's methods in `apply` do nothing, and what they
--- return means nothing. If a call's scalars turn it off, it is planned as if the stage were not there.
---@param parameters { [string]: StageParameter }
---@param is_on fun(given: table<string, Value>): Value gets the parameters' values in a row, by name
---@param apply fun(row: Row, given: table<string, Value>)
---@return Stage
function stages.when(parameters, is_on, apply)
  return Guard.stage(parameters, is_on, apply)
end

--- Divides the logits by the temperature. 0 keeps only the best token.
---@param temperature StageParameter
---@return Stage
function stages.temperature(temperature)
  return Stage.new({ kind = "temperature", parameter = temperature, type = f32, highest = f32.highest })
end

--- Keeps the tokens that have at least the share p of the best one's probability. 0 is off.
---@param p StageParameter
---@param options? KeepOptions
---@return Stage
function stages.min_p(p, options)
  if options and options.min_keep ~= nil then
    return stages.when({ p = p, min_keep = options.min_keep }, function(given) return f32(given.p) ~= 0 end,
      function(row, given)
        row:refuse(not ((f32(given.p) > 0) & (f32(given.p) <= 1)), "bad_parameter")
        local passes = softmax.min_p_test(row.kept, softmax.least_power(f32(given.p)))
        row:keep(function(token)
          return passes(token.stored)
        end, { min_keep = where(given.min_keep > 1, given.min_keep, 0) })
      end)
  end
  return Stage.new({ kind = "min_p", parameter = p, type = f32, highest = 1 })
end

--- Keeps the k best tokens, even among ties. It is off unless 0 < k < n.
---@param k StageParameter
---@param options? { ties: boolean? } also keeps the tokens that tie with the k-th, as Transformers does
---@return Stage
function stages.top_k(k, options)
  if options and options.ties then
    return stages.when({ k = k }, function(given) return i64(given.k) > 0 end, function(row, given)
      row:keep_first(given.k, nil, { ties = true })
    end)
  end
  return Stage.new({ kind = "top_k", parameter = k, type = i64 })
end

--- Keeps the fewest best tokens whose probability reaches p. 1 is off.
---@param p StageParameter
---@param options? KeepOptions
---@return Stage
function stages.top_p(p, options)
  if options and options.min_keep ~= nil then
    return stages.when({ p = p, min_keep = options.min_keep }, function(given) return f32(given.p) ~= 1 end,
      function(row, given)
        row:refuse((f32(given.p) < 0) | (f32(given.p) > 1), "bad_parameter")
        row:keep_mass(given.p, nil, { min_keep = given.min_keep })
      end)
  end
  return Stage.new({ kind = "top_p", parameter = p, type = f32, highest = 1 })
end

--- Declares how the token is drawn, and stands last. All draws follow the same distribution, but give a seed different
--- tokens. Of several, a row takes the first that is on, and "inversion" if none is.
---@param method "inversion"|"proposals"|"stable"
---@param on? StageParameter a boolean; by default true
---@return Stage
function stages.draw(method, on)
  return Stage.new({ kind = "draw", method = method, parameter = rawequal(on, nil) or on, type = boolean })
end

strict(stages, "stages")
for _, module in ipairs({ truncation, repetition }) do
  for name, maker in pairs(module) do
    stages[name] = maker
  end
end
for name, maker in pairs(stages) do
  stages[name] = name:find("arguments$") and maker or Stage.named(name, maker)
end

return setmetatable(stages, sealed({}, "sampler.stages", "call one of its functions"))
