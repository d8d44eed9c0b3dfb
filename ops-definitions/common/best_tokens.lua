-- The pair of outputs for a row's best tokens and their log-probabilities.
local sampling = require "common.sampling"
local selection = require "tombola.select"

--- In host code.
---@param a table with `top_tokens`, `top_logprobs` and their dimension `top_n`
---@param prefix ""|"raw_" before each of those names
---@return { is_wanted: Value, write: fun(row: Row, distribution: Distribution), mark_bad: fun(row: Row) }
return function(a, prefix)
  local tokens, logprobs, count = prefix .. "top_tokens", prefix .. "top_logprobs", a[prefix .. "top_n"]
  local is_wanted = count > 0
  expect(a.given[tokens] == a.given[logprobs], ("%s and %s must be given together"):format(tokens, logprobs))
  selection.expect_room(a, tokens)
  local function pad(row, logprob)
    sampling.fill(a[tokens][row.index], -1)
    sampling.fill(a[logprobs][row.index], logprob)
  end
  return {
    is_wanted = is_wanted,
    write = function(row, distribution)
      if is_wanted then
        pad(row, -math.huge)
        row:each_ranked(count, function(place, token)
          a[tokens][row.index][place], a[logprobs][row.index][place] = token.index, distribution.log_probability(token)
        end)
      end
    end,
    mark_bad = function(row)
      if is_wanted then
        pad(row, sampling.NOT_A_NUMBER)
      end
    end,
  }
end
