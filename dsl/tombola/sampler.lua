-- Token samplers, composed from stages into one fused operator. docs/samplers.md is the guide.
local pipeline = require "tombola.internal.sampler.pipeline"
local selection = require "tombola.select"

local sampler = {}

sampler.stages = require "tombola.internal.sampler.stages"

--- The logits, as the first entry of a signature.
---@return table
function sampler.logits()
  return input("logits", { f16, bf16, f32 }, { "rows", "n" }, { doc = "Never modified." })
end

--- The entries that say which request a row serves, and what became of it.
---@return table[]
function sampler.batch()
  return {
    input("slot", index, { "rows" }, { optional = true, strided = true,
      doc = "Each row's entry in the per-request arguments. By default, its own number. A negative slot skips it." }),
    dimension("requests", { begins_with = "rows", unless = "slot" }),
    status("status", "rows"),
    cause("bad_slot", "the slot is past the last request"),
    cause("bad_parameter", "a parameter of the request is out of range"),
    cause("bad_token", "a token id is past the end of the logits"),
    cause("bad_logit", "a logit is NaN or +inf"),
    cause("nothing_allowed", "no token is allowed"),
  }
end

--- The entries that every sampler's signature starts with. Per-request arguments use the dimension "requests".
---@return table[]
function sampler.arguments()
  return {
    sampler.logits(),
    output("tokens", index, { "rows" }, { strided = true }),
    per_row("seed", u64, "requests"),
    per_row("position", u64, "requests", { doc = "Which token of the request this is. Each gets its own randomness." }),
    sampler.batch(),
  }
end

--- In host code: what `sampler.run` launches, for an operator that has more to add to it.
---@param a table the operator's arguments
---@param stages (Stage|fun(row: Row))[]
---@return Sampling
function sampler.job(a, stages)
  selection.expect_room(a, "tokens")
  return {
    a = a, stages = stages, draws = true, has_slots = true,
    close = function(row, token)
      a.tokens[row.index] = token
    end,
  }
end

--- In host code: runs the stages in order on every row, and draws a token from what they leave.
---@param a table the operator's arguments
---@param stages (Stage|fun(row: Row))[]
---@param after? fun(row: Row, token: Token) sees the kept set and the token of each good row
function sampler.run(a, stages, after)
  local job = sampler.job(a, stages)
  job.finish = after and function(row, token)
    after(row, row:token(token))
  end
  pipeline.run(job)
end

return sampler
