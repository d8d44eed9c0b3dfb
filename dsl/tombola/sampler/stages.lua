-- The library's stages, as `sampler.stages`.
local Stage = require "tombola.internal.sampler.stage"
local edit_arguments = require "tombola.internal.sampler.edit_arguments"
local edits = require "tombola.internal.sampler.edits"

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

--- Divides the logits by the temperature. 0 keeps only the best token.
---@param temperature StageParameter
---@return Stage
function stages.temperature(temperature)
  return Stage.new({ kind = "temperature", parameter = temperature, type = f32, highest = f32.highest })
end

--- Keeps the tokens that have at least the share p of the best one's probability. 0 is off.
---@param p StageParameter
---@return Stage
function stages.min_p(p)
  return Stage.new({ kind = "min_p", parameter = p, type = f32, highest = 1 })
end

--- Keeps the k best tokens, even among ties. It is off unless 0 < k < n.
---@param k StageParameter
---@return Stage
function stages.top_k(k)
  return Stage.new({ kind = "top_k", parameter = k, type = i64 })
end

--- Keeps the fewest best tokens whose probability reaches p. 1 is off.
---@param p StageParameter
---@return Stage
function stages.top_p(p)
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

return setmetatable(strict(stages, "stages"), sealed({}, "sampler.stages", "call one of its functions"))
