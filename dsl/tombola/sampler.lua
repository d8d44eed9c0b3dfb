-- Token samplers, planned from a list of stages into one operator. docs/samplers.md is the guide.
local Stage = require "tombola.internal.sampler.stage"
local pipeline = require "tombola.internal.sampler.pipeline"
local randomness = require "tombola.internal.sampler.randomness"
local recall = require "tombola.internal.sampler.recall"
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
---@field advance? Advance for rows that are ahead of their request's position
---@field layout? RowLayout for an operator that has no slot, token and status for each row
---@field recalls? boolean lets later kernels ask for the distributions of `after` and `raw`, their third argument

---@class Advance
---@field of fun(row: Row): Value a u64 that is added to the position
---@field varies Value in host code: whether rows may differ in it

---@class RowLayout Takes the place of the arguments `slot`, `tokens` and `status`, and of the check on seeds
---@field count Value of rows, in host code
---@field request fun(index: Value): Value a proper request, or a negative number that skips the row
---@field put fun(index: Value, token: Value) takes each row's token, or -1 for a bad row
---@field reject fun(index: Value, cause: string) hears of a bad row's cause
---@field second_logits? Tensor of the same type: it has the rows past the last of `a.logits`

---@class Recalled A good row's distribution, with the bits that `row:distribution()` gave
---@field probability fun(index: Value): Value
---@field log_probability fun(index: Value): Value

---@alias Recall fun(row_index: Value): Recalled in a later kernel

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

--- Makes a job's `after`.
---@param job Sampling
---@param hook? fun(row: Row, token: Token?, distribution: Distribution?)
---@param token_of? fun(row: Row, drawn: Value): Value
---@param recalls? boolean
---@return Recall?
local function set_after(job, hook, token_of, recalls)
  local save, recalled
  if hook and recalls then
    save, recalled = recall.new(job)
  end
  job.after = hook and function(row, drawn)
    local distribution = save and row:distribution()
    hook(row, token_of and row:token(token_of(row, drawn)) or nil, distribution)
    if save then
      save(row, distribution.total)
    end
  end
  return recalled
end

---@param a table
---@param stages (Stage|fun(row: Row))[]
---@param draws boolean
---@return Stage[]
local function checked_stages(a, stages, draws)
  local list, has_edits = Stage.list(stages, sampler.stages), false
  for _, stage in ipairs(list) do
    has_edits = has_edits or stage.is_edits == true
    if stage.kind == "draw" and not draws then
      error("sampler.filter draws no token, so its stages cannot declare a draw")
    end
  end
  if has(a, "bias_tokens_length") and has(a, "prompt_length") and not has_edits then
    error("the signature has stages.edit_arguments(), which callers may pass, but no stage is stages.edits(a)")
  end
  return list
end

--- The task on the logits as they came. What is wrong with those alone shows in the raw outputs, not in the status.
---@param job Sampling
---@param options SamplerOptions
---@param outcomes Tensor each row's token, or -1 if it is bad
---@return Sampling
local function raw_job(job, options, outcomes)
  return {
    a = job.a, stages = {}, draws = false, has_slots = job.has_slots, layout = job.layout, logits = job.logits,
    seed_of = job.seed_of, checks_limits = false, wants_after = true,
    takes = function(row)
      return outcomes[row.index] >= 0
    end,
    refuse = function(row, condition)
      row.cause:set(row.cause:get() | i32(condition))
    end,
    close = function(row, _, is_good)
      if options.on_bad_raw and not is_good then
        options.on_bad_raw(row)
      end
    end,
  }
end

---@param a table
---@param stages (Stage|fun(row: Row))[]
---@param options SamplerOptions
---@param draws boolean
---@return Recall? final
---@return Recall? raw
local function launch(a, stages, options, draws)
  local layout, advance = options.layout, options.advance
  local job = { a = layout and setmetatable({ rows = layout.count }, { __index = a }) or a, layout = layout,
    stages = checked_stages(a, stages, draws), draws = draws, has_slots = not layout and has(a, "slot"),
    logits = options.logits, refuse = rows.refuse, checks_limits = true,
    wants_after = options.wants_after == nil or options.wants_after }
  local wants_raw = options.raw ~= nil and (options.wants_raw == nil or options.wants_raw)
  local outcomes = options.raw and workspace(i32, where(wants_raw, job.a.rows, 0)) --[[@as Tensor]]

  function job.seed_of(row)
    local position = a.position[row.request]
    return a.seed[row.request], advance and position + advance.of(row) or position
  end
  job.expect_own_seeds = draws and not layout and function(is_greedy)
    sampler.expect_own_seeds(a, (advance ~= nil and advance.varies) | is_greedy)
  end
  function job.close(row, token, is_good)
    if layout then
      layout.put(row.index, token)
    elseif draws then
      a.tokens[row.index] = token
    end
    if wants_raw then
      outcomes[row.index] = where(is_good, i32(max(token, 0)), -1)
    end
    if rarely(not is_good) then
      rows.report(row)
      if options.on_bad then
        options.on_bad(row)
      end
    elseif not layout then
      accept(row.index)
    end
  end

  local side = options.raw and { is_wanted = wants_raw, job = raw_job(job, options, outcomes) }
  local final = set_after(job, options.after, draws and function(_, drawn)
    return drawn
  end or nil, options.recalls)
  local raw = side and set_after(side.job, options.raw, draws and function(row)
    return outcomes[row.index]
  end or nil, options.recalls)
  pipeline.run(job, side)
  return final, raw
end

--- In host code: runs the stages in order on every row, and draws a token from what they leave.
---@param a table the operator's arguments, which start with `sampler.arguments()`
---@param stages (Stage|fun(row: Row))[]
---@param after? SamplerOptions|fun(row: Row, token: Token) sees the kept set and the token of each good row
---@return Recall? final with the option `recalls`
---@return Recall? raw
function sampler.run(a, stages, after)
  selection.expect_room(a, "tokens")
  return launch(a, stages, type(after) == "table" and after or { after = after }, true)
end

--- In host code: runs the stages without a draw, for an operator that reports on the kept set.
---@param a table the operator's arguments: `logits` and the causes of `sampler.batch()`, with or without its `slot`
---@param stages (Stage|fun(row: Row))[]
---@param after SamplerOptions|fun(row: Row) sees the kept set of each good row
---@return Recall? final with the option `recalls`
---@return Recall? raw
function sampler.filter(a, stages, after)
  return launch(a, stages, type(after) == "table" and after or { after = after }, false)
end

return strict(sampler, "sampler")
