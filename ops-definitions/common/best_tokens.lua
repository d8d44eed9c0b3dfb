-- The pair of outputs for a row's best tokens and their log-probabilities.
local sampling = require "common.sampling"
local selection = require "tombola.select"

--- In host code.
---@param a table with `top_tokens`, `top_logprobs` and their dimension `top_n`
---@param prefix ""|"raw_" before each of those names
---@return { is_wanted: Value, write: fun(row: Row, distribution: Distribution), mark_bad: fun(row: Row) }
return function(a, prefix)
  local tokens, logprobs, is_wanted = prefix .. "top_tokens", prefix .. "top_logprobs", a[prefix .. "top_n"] > 0
  expect(a.given[tokens] == a.given[logprobs], ("%s and %s must be given together"):format(tokens, logprobs))
  selection.expect_room(a, tokens)
  return {
    is_wanted = is_wanted,
    write = function(row, distribution)
      if is_wanted then
        sampling.write_best(row, distribution, a[tokens][row.index], a[logprobs][row.index])
      end
    end,
    mark_bad = function(row)
      if is_wanted then
        sampling.fill(a[tokens][row.index], -1)
        sampling.fill(a[logprobs][row.index], sampling.NOT_A_NUMBER)
      end
    end,
  }
end
