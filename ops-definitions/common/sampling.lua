-- The stock sampler's parameters and stages, which `sample`, `sample_probs` and `logprobs` share.
local sampler = require "tombola.sampler"
local stages = sampler.stages

local sampling = {}

sampling.NOT_A_NUMBER = 0 / 0

---@return table[]
function sampling.parameters()
  return {
    per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true, doc = "0 is greedy." }),
    per_row("top_k", i64, "requests", { default = 0,
      doc = "Keeps this many of the best tokens, even among ties. Off unless 0 < top_k < n." }),
    per_row("top_p", f32, "requests", { default = 1, min = 0, max = 1,
      doc = "Keeps the fewest best tokens whose mass reaches this. 1 is off." }),
    per_row("min_p", f32, "requests", { default = 0, min = 0, max = 1,
      doc = "Keeps the tokens with at least this share of the best one's probability." }),
    stages.edit_arguments(),
  }
end

---@param a table the operator's arguments
---@param ... Stage|fun(row: Row) any that follow
---@return Stage[]
function sampling.stages(a, ...)
  return {
    stages.edits(a),
    stages.temperature(a.temperature),
    stages.min_p(a.min_p),
    stages.top_k(a.top_k),
    stages.top_p(a.top_p),
    ...
  }
end

--- In a group: sets every element of a view.
---@param view Tensor
---@param value any
function sampling.fill(view, value)
  for i in sweep(#view) do
    view[i] = value
  end
end

return sampling
