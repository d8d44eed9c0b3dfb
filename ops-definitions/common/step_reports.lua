-- The log-probability outputs of `sample_speculative`. Which rows count is known only at the end, so each row's best
-- tokens wait in workspace, and a last kernel picks the rows that gave tokens.
local sampling = require "common.sampling"
local selection = require "tombola.select"

local step_reports = {}

local NOT_A_NUMBER = sampling.NOT_A_NUMBER

--- The entries of the signature.
---@return table[]
function step_reports.arguments()
  local steps = { "groups", "steps" }
  local function best(prefix, doc)
    local shape = { "groups", "steps", prefix .. "top_n" }
    return { output(prefix .. "top_tokens", index, shape, { optional = true, doc = doc }),
      output(prefix .. "top_logprobs", f32, shape, { optional = true }) }
  end
  return {
    output("logprob", f32, steps, { optional = true,
      doc = "Each token's log-probability in its row's final distribution, padded with -inf." }),
    output("raw_logprob", f32, steps, { optional = true, doc = "The same in the unedited row." }),
    best("", "The best kept tokens of each token's row, padded with -1."),
    best("raw_", "The best of the unedited row."),
    output("raw_rank", index, steps, { optional = true,
      doc = "How many of the row's unedited logits are at least the token's, padded with -1." }),
  }
end

---@class StepReport Of the final distributions, or of the raw ones
---@field a table
---@field prefix ""|"raw_"
---@field is_wanted Value
---@field best_tokens Tensor
---@field best_logprobs Tensor
---@field is_noted Tensor whether a row has a distribution
local StepReport = {}
StepReport.__index = StepReport

--- In host code.
---@param a table
---@param prefix ""|"raw_"
---@return StepReport
function step_reports.new(a, prefix)
  local tokens, logprobs, count = prefix .. "top_tokens", prefix .. "top_logprobs", a[prefix .. "top_n"]
  expect(a.given[tokens] == a.given[logprobs], ("%s and %s must be given together"):format(tokens, logprobs))
  selection.expect_room(a, tokens)
  return setmetatable({ a = a, prefix = prefix, is_wanted = a.given[prefix .. "logprob"] | (count > 0),
    best_tokens = workspace(i32, a.rows, count), best_logprobs = workspace(f32, a.rows, count),
    is_noted = workspace(u8, a.rows) }, StepReport)
end

--- In a sampler's `after` or `raw`.
---@param row Row
---@param distribution Distribution
function StepReport:note(row, distribution)
  if row.index < self.a.rows then
    self.is_noted[row.index] = 1
    if self.a[self.prefix .. "top_n"] > 0 then
      sampling.write_best(row, distribution, self.best_tokens[row.index], self.best_logprobs[row.index])
    end
  end
end

---@param row Row
function StepReport:note_bad(row)
  if row.index < self.a.rows then
    self.is_noted[row.index] = 0
  end
end

--- In a group: writes the outputs of one step.
---@param group Value
---@param step Value
---@param row Value that gave its token, or -1 past the last
---@param recall Recall
function StepReport:write(group, step, row, recall)
  local a, prefix = self.a, self.prefix
  local has_values = row >= 0 and self.is_noted[row] == 1
  local padding = where((row >= 0) | (a.count[group] < 0), f32(NOT_A_NUMBER), -math.huge)
  if a.given[prefix .. "logprob"] then
    a[prefix .. "logprob"][group][step] = has_values and recall(row).log_probability(a.tokens[group][step]) or padding
  end
  for place in sweep(a[prefix .. "top_n"], { width = 1 }) do
    a[prefix .. "top_tokens"][group][step][place] = has_values and i64(self.best_tokens[row][place]) or i64(-1)
    a[prefix .. "top_logprobs"][group][step][place] = has_values and self.best_logprobs[row][place] or padding
  end
end

return step_reports
