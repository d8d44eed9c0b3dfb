-- Token samplers, planned from a list of stages into one operator. docs/samplers.md is the guide.
local Stage = require "tombola.internal.sampler.stage"
local pipeline = require "tombola.internal.sampler.pipeline"
local randomness = require "tombola.internal.sampler.randomness"
local rows = require "tombola.internal.sampler.rows"
local selection = require "tombola.select"
local softmax = require "tombola.internal.sampler.softmax"

local sampler = {}

--- The library's stages.
sampler.stages = require "tombola.sampler.stages"

---@class SamplerOptions
---@field after? fun(row: Row, token: Token) sees the kept set of each good row, and its token if one is drawn
---@field wants_after? Value in host code: otherwise `after` is left out, which is faster
---@field on_bad? fun(row: Row) marks the outputs of a bad row. It has only `index`, `request` and `n`
---@field raw? fun(row: Row, token: Token) as `after`, but on the logits as they came, at no further reading of them
---@field wants_raw? Value in host code: otherwise `raw` is left out
---@field on_bad_raw? fun(row: Row) in place of `raw`, if the row is bad or its raw logits have no distribution
---@field logits? fun(row: Row): fun(index: Value): Value computes a row's f32 logits, in place of `a.logits`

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
    cause("bad_slot", "the slot is past the last request, or rows that write to their request share it"),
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
    per_row("seed", u64, "requests", { doc = "Rows with the same seed and position draw alike." }),
    per_row("position", u64, "requests", { doc = "Which token of the request this is. Each gets its own randomness." }),
    sampler.batch(),
  }
end

--- In host code: refuses a call in which all rows would draw the same random numbers.
---@param a table the operator's arguments, with `rows` and the per-row `seed` and `position`
---@param is_greedy? Value whether no random number matters
function sampler.expect_own_seeds(a, is_greedy)
  expect(a.rows <= 1 or a.seed.is_tensor or a.position.is_tensor or is_greedy or false,
    "all {} rows would share one seed and one position, and so their randomness; give a seed for each request", a.rows)
end

--- Two uniform u64 of a request's randomness, as docs/sampling.md defines `block(tag, 0)`.
---@param seed Value
---@param position Value
---@param use "acceptance"|"residual" the test of a speculative draft, or the draw after the last that passed
---@return Value
---@return Value
function sampler.random_pair(seed, position, use)
  return randomness.pair(seed, position, randomness[use:upper()], 0)
end

--- The least integer weight, and at least 1, that reaches the share p of a total: what top-p keeps.
---@param total Value a u64
---@param p Value an f32 from 0 to below 1
---@return Value
function sampler.share(total, p)
  return softmax.share(total, p)
end

---@param a table
---@param name string
---@return boolean whether the signature has that argument
local function has(a, name)
  return not rawequal(rawget(a, name), nil)
end

---@param hook? fun(row: Row, token: Token)
---@param token_of? fun(row: Row, drawn: Value): Value
---@return fun(row: Row, drawn: Value)?
local function with_token(hook, token_of)
  return hook and function(row, drawn)
    hook(row, token_of and row:token(token_of(row, drawn)) or nil)
  end
end

---@param a table
---@param stages (Stage|fun(row: Row))[]
---@param options SamplerOptions
---@param draws boolean
local function launch(a, stages, options, draws)
  local list, has_edits = Stage.list(stages, sampler.stages), false
  for _, stage in ipairs(list) do
    has_edits = has_edits or stage.is_edits
    if stage.kind == "draw" and not draws then
      error("sampler.filter draws no token, so its stages cannot declare a draw")
    end
  end
  if has(a, "bias_tokens_length") and has(a, "prompt_length") and not has_edits then
    error("the signature has stages.edit_arguments(), which callers may pass, but no stage is stages.edits(a)")
  end
  local wants_raw = options.raw ~= nil and (options.wants_raw == nil or options.wants_raw)
  local is_good = options.raw and workspace(u8, where(wants_raw, a.rows, 0))

  local job = { a = a, stages = list, draws = draws, has_slots = has(a, "slot"), logits = options.logits,
    refuse = rows.refuse, checks_limits = true, wants_after = options.wants_after == nil or options.wants_after,
    after = with_token(options.after, draws and function(_, drawn) return drawn end or nil) }
  function job.seed_of(row)
    return a.seed[row.request], a.position[row.request]
  end
  job.expect_own_seeds = draws and function(is_greedy)
    sampler.expect_own_seeds(a, is_greedy)
  end
  function job.close(row, token, is_good_row)
    if draws then
      a.tokens[row.index] = token
    end
    if wants_raw then
      is_good[row.index] = u8(is_good_row)
    end
    if is_good_row then
      accept(row.index)
    elseif options.on_bad then
      options.on_bad(row)
    end
  end

  -- What is wrong with the raw logits alone shows in the raw outputs, and not in the row's status.
  pipeline.run(job, options.raw and { is_wanted = wants_raw, job = {
    a = a, stages = {}, draws = false, has_slots = job.has_slots, logits = options.logits, seed_of = job.seed_of,
    checks_limits = false, wants_after = true,
    after = with_token(options.raw, draws and function(row) return a.tokens[row.index] end or nil),
    takes = function(row)
      return is_good[row.index] == 1
    end,
    refuse = function(row, condition)
      row.is_bad:set(row.is_bad:get() | condition)
    end,
    close = function(row, _, is_good_row)
      if options.on_bad_raw and not is_good_row then
        options.on_bad_raw(row)
      end
    end,
  } })
end

--- In host code: runs the stages in order on every row, and draws a token from what they leave.
---@param a table the operator's arguments, which start with `sampler.arguments()`
---@param stages (Stage|fun(row: Row))[]
---@param after? SamplerOptions|fun(row: Row, token: Token) sees the kept set and the token of each good row
function sampler.run(a, stages, after)
  selection.expect_room(a, "tokens")
  launch(a, stages, type(after) == "table" and after or { after = after }, true)
end

--- In host code: runs the stages without a draw, for an operator that reports on the kept set.
---@param a table the operator's arguments: `logits` and the causes of `sampler.batch()`, with or without its `slot`
---@param stages (Stage|fun(row: Row))[]
---@param after SamplerOptions|fun(row: Row) sees the kept set of each good row
function sampler.filter(a, stages, after)
  launch(a, stages, type(after) == "table" and after or { after = after }, false)
end

return strict(sampler, "sampler")
