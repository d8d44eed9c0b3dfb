local sampler = require "tombola.sampler"
local sampling = require "common.sampling"
local selection = require "tombola.select"
local stages = sampler.stages

local fill, NOT_A_NUMBER = sampling.fill, sampling.NOT_A_NUMBER

--- The log-probabilities of the drawn token and of the best ones, in the final distribution or in the raw one.
---@param a table
---@param prefix ""|"raw_"
---@return { is_wanted: Value, write: fun(row: Row, token: Token), mark_bad: fun(row: Row) }
local function log_probabilities(a, prefix)
  local own, tokens, best = prefix .. "logprob", prefix .. "top_tokens", prefix .. "top_logprobs"
  local count = a[prefix .. "top_n"]
  local has_best = count > 0
  expect(a.given[tokens] == a.given[best], ("%s and %s must be given together"):format(tokens, best))
  selection.expect_room(a, tokens)
  local function pad(row, logprob)
    fill(a[tokens][row.index], -1)
    fill(a[best][row.index], logprob)
  end
  return {
    is_wanted = a.given[own] | has_best,
    write = function(row, token)
      local log_probability = row:distribution().log_probability
      if a.given[own] then
        a[own][row.index] = log_probability(token)
      end
      if has_best then
        pad(row, -math.huge)
        row:each_ranked(count, function(place, ranked)
          a[tokens][row.index][place], a[best][row.index][place] = ranked.index, log_probability(ranked)
        end)
      end
    end,
    mark_bad = function(row)
      if a.given[own] then
        a[own][row.index] = NOT_A_NUMBER
      end
      if has_best then
        pad(row, NOT_A_NUMBER)
      end
    end,
  }
end

op "sample" {
  doc = "Samples the next token of a language model: mask, bias, penalties, temperature, min-p, top-k, top-p, draw. "
    .. "The token depends only on the row's values, its parameters, seed and position.",
  sampler.arguments(),
  sampling.parameters(),
  output("logprob", f32, { "rows" }, { optional = true, strided = true,
    doc = "The token's log-probability in the distribution that it was drawn from." }),
  output("raw_logprob", f32, { "rows" }, { optional = true, strided = true,
    doc = "The same before mask, bias, penalties, temperature and filters." }),
  output("top_tokens", index, { "rows", "top_n" }, { optional = true, doc = "The best kept tokens, padded with -1." }),
  output("top_logprobs", f32, { "rows", "top_n" }, { optional = true }),
  output("raw_top_tokens", index, { "rows", "raw_top_n" }, { optional = true, doc = "The best of the unedited row." }),
  output("raw_top_logprobs", f32, { "rows", "raw_top_n" }, { optional = true }),
  output("kept", u32, { "rows", "kept_words" }, { optional = true, any_sign = true,
    doc = "The kept set, in the format of mask." }),
  per_row("stable", boolean, "requests", { default = false,
    doc = "Draws by Gumbel's maximum, whose token seldom changes when the logits move in their last bits." }),

  body = function(a)
    expect(not a.given.kept or a.kept_words >= ceil_div(a.n, 32), "kept has {} words a row, but {} tokens need {}",
      a.kept_words, a.n, ceil_div(a.n, 32))
    local final, raw = log_probabilities(a, ""), log_probabilities(a, "raw_")

    sampler.run(a, sampling.stages(a, stages.draw("stable", a.stable), stages.draw("proposals")), {
      wants_after = final.is_wanted | a.given.kept,
      after = function(row, token)
        if a.given.kept then
          row:write_mask(a.kept[row.index])
        end
        final.write(row, token)
      end,
      on_bad = function(row)
        if a.given.kept then
          fill(a.kept[row.index], u32.highest)
        end
        final.mark_bad(row)
      end,
      wants_raw = raw.is_wanted, raw = raw.write, on_bad_raw = raw.mark_bad,
    })
  end,
}
