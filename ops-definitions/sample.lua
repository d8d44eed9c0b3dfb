local batch = require "tombola.internal.sampler.batch"
local candidates = require "tombola.internal.select.candidates"
local order = require "tombola.internal.select.order"
local raw = require "tombola.internal.sampler.raw"
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"
local selection = require "tombola.select"

local fill, NOT_A_NUMBER, MOST_LISTED = sampling.fill, sampling.NOT_A_NUMBER, batch.MOST_LISTED

--- The pair of outputs for the best tokens and their log-probabilities.
---@param a table
---@param prefix string
---@return table
local function top_outputs(a, prefix)
  local tokens, logprobs, count = prefix .. "top_tokens", prefix .. "top_logprobs", a[prefix .. "top_n"]
  expect(a.given[tokens] == a.given[logprobs], ("%s and %s must be given together"):format(tokens, logprobs))
  expect(count <= MOST_LISTED, tokens .. " has {} columns, and the limit is {}", count, MOST_LISTED)
  selection.expect_room(a, tokens)
  return {
    count = count,
    pad = function(row, logprob)
      if count > 0 then
        fill(a[tokens][row], -1)
        fill(a[logprobs][row], logprob)
      end
    end,
    put = function(row, rank, token, logprob)
      a[tokens][row][rank], a[logprobs][row][rank] = token, logprob
    end,
  }
end

---@param row Row
---@param outputs table
---@param distribution Distribution
local function report_best(row, outputs, distribution)
  local best = list(MOST_LISTED, { f32, i64, f32 }, { ordered = false })
  row:keep_first(outputs.count)
  row:each(function(token)
    best:append(token.stored, token.index, distribution.log_probability(token))
  end)
  outputs.pad(row.index, -math.huge)
  for j in sweep(best:count(), { width = 1 }) do
    local own, rank = { key = best[1][j], index = best[2][j] - 1 }, i64(0)
    for other in range(best:count()) do
      rank = rank + i64(order.within(own, best[1][other], best[2][other]))
    end
    outputs.put(row.index, rank, best[2][j], best[3][j])
  end
end

---@param row RawRow
---@param outputs table
local function report_raw_best(row, outputs)
  outputs.pad(row.index, where(row.is_proper, f32(-math.huge), NOT_A_NUMBER))
  if row.is_proper and outputs.count > 0 then
    local best = row.list(outputs.count)
    candidates.rank(best, function(rank, _, j)
      if rank < outputs.count then
        outputs.put(row.index, rank, best.index(j), row.log_probability(best.keys[j]))
      end
    end)
  end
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

  body = function(a)
    expect(not a.given.kept or a.kept_words >= ceil_div(a.n, 32), "kept has {} words a row, but {} tokens need {}",
      a.kept_words, a.n, ceil_div(a.n, 32))
    local final_best, raw_best = top_outputs(a, ""), top_outputs(a, "raw_")
    local job = sampler.job(a, sampling.stages(a))

    job.wants_finish = a.given.logprob | a.given.kept | (a.top_n > 0)
    function job.finish(row, token)
      local distribution = row:distribution()
      if a.given.logprob then
        a.logprob[row.index] = distribution.log_probability(row:token(token))
      end
      if a.given.kept then
        row.view.write_mask(a.kept[row.index])
      end
      if a.top_n > 0 then
        report_best(row:copy(), final_best, distribution)
      end
    end

    function job.close(row, token, is_good)
      a.tokens[row.index] = token
      if not is_good then
        final_best.pad(row.index, NOT_A_NUMBER)
        if a.given.logprob then
          a.logprob[row.index] = NOT_A_NUMBER
        end
        if a.given.kept then
          fill(a.kept[row.index], u32.highest)
        end
      end
    end

    raw.run(job, a.given.raw_logprob | (a.raw_top_n > 0), function(row)
      if a.given.raw_logprob then
        a.raw_logprob[row.index] = row.is_proper and row.log_probability(row.read(a.tokens[row.index]))
          or f32(NOT_A_NUMBER)
      end
      report_raw_best(row, raw_best)
    end)
  end,
}
