-- The stock sampler's parameters and stages, which `sample`, `sample_probs` and `logprobs` share.
local sampler = require "tombola.sampler"
local stages = sampler.stages

local sampling = {}

sampling.NOT_A_NUMBER = 0 / 0

---@param mask_axis? "requests"|"rows"
---@return table[]
function sampling.parameters(mask_axis)
  return {
    per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true, doc = "0 is greedy." }),
    per_row("top_k", i64, "requests", { default = 0,
      doc = "Keeps this many of the best tokens, even among ties. Off unless 0 < top_k < n." }),
    per_row("top_p", f32, "requests", { default = 1, min = 0, max = 1,
      doc = "Keeps the fewest best tokens whose mass reaches this. 1 is off." }),
    per_row("min_p", f32, "requests", { default = 0, min = 0, max = 1,
      doc = "Keeps the tokens with at least this share of the best one's probability." }),
    stages.edit_arguments(mask_axis),
  }
end

---@param edits Stage
---@param a table the operator's arguments
---@param ... Stage|fun(row: Row) any that follow
---@return Stage[]
function sampling.stages_after(edits, a, ...)
  return {
    edits,
    stages.temperature(a.temperature),
    stages.min_p(a.min_p),
    stages.top_k(a.top_k),
    stages.top_p(a.top_p),
    ...
  }
end

---@param a table the operator's arguments
---@param ... Stage|fun(row: Row) any that follow
---@return Stage[]
function sampling.stages(a, ...)
  return sampling.stages_after(stages.edits(a), a, ...)
end

--- In a group: sets every element of a view.
---@param view Tensor
---@param value any
function sampling.fill(view, value)
  for i in sweep(#view) do
    view[i] = value
  end
end

--- In a group: lists a row's best kept tokens with their log-probabilities, padded with -1 and -inf.
---@param row Row
---@param distribution Distribution
---@param tokens Tensor
---@param logprobs Tensor
function sampling.write_best(row, distribution, tokens, logprobs)
  sampling.fill(tokens, -1)
  sampling.fill(logprobs, -math.huge)
  row:each_ranked(#tokens, function(place, token)
    tokens[place], logprobs[place] = tokens.type(token.index), distribution.log_probability(token)
  end)
end

--- In a group: how many logits of a row are at least a token's, or -1 if the row holds a NaN or +inf.
---@param logits Tensor
---@param token Value
---@return Value
function sampling.raw_rank(logits, token)
  local own, count, greatest = logits[token], sum(i32), maximum(f32)
  for i in sweep(#logits, { unroll = 2 }) do
    local logit = logits[i]
    count:add(i32(logit >= own))
    greatest:add(logit)
  end
  return where(greatest:get() < math.huge, i64(u32(count:get())), -1)
end

return sampling
