-- Log-probabilities, entropy and the stable draw, for rows whose logits are split over ranks. Each rank calls:
--
--     shard_maxima,  then an all-reduce of `maxima` by maximum,
--     shard_summary, then an all-gather of `summary`,
--     shard_merge.
local sampler = require "tombola.sampler"
local shards = require "common.shards"
local softmax = require "tombola.softmax"

local DROPPED, NOT_A_NUMBER = -math.huge, 0 / 0
local TOTAL, MOMENT, WINNER, WINNING_LOGIT, LENGTH, SUMMARY = 0, 1, 2, 3, 4, 5
local HAS_NOISE = 1 << 32 -- beside the bits of the winning logit

---@return table
local function temperature()
  return per_row("temperature", f32, "rows", { default = 1, min = 0, finite = true, doc = "0 is greedy." })
end

---@return table
local function vocabulary()
  return scalar("vocabulary", i64, { min = 1, max = 1 << 31, doc = "The length of a whole row." })
end

---@return table
local function reduced_maxima()
  return input("maxima", f32, { "rows", "maxima_n" }, { doc = "From shard_maxima, the greatest over all shards." })
end

--- In host code.
---@param a table
---@return Value
local function targets_per_row(a)
  local count = shards.targets_per_row(a)
  expect(a.maxima_n == count + 1 or a.rows == 0, "maxima has {} columns, and needs {}: one more than a row has targets",
    a.maxima_n, count + 1)
  return count
end

op "shard_maxima" {
  doc = "The first step for logits that are split over ranks: finds each row's greatest logit in this shard, and "
    .. "the logits of the targets that lie in it.",
  sampler.logits(),
  output("maxima", f32, { "rows", "maxima_n" }, { doc = "The greatest logit, then that of each target." }),
  shards.first(),
  shards.targets(true),
  shards.mask(),

  body = function(a)
    local per_row, measured = targets_per_row(a), softmax.measure(shards.job(a))
    -- Not every collective's maximum passes a NaN on, and +inf is as bad.
    local function reducible(logit)
      return where(logit == logit, logit, math.huge)
    end
    for row in groups(a.rows, { threads = 128, blocks = 1, name = "rows" }) do
      a.maxima[row][0] = reducible(measured:greatest(row))
      for j in sweep(per_row, { width = 1 }) do
        a.maxima[row][j + 1] = reducible(measured:logit(row, a.targets[row * per_row + j] - a.first))
      end
    end
  end,
}

op "shard_summary" {
  doc = "The second step: sums this shard's weights, and makes its part of the stable draw.",
  sampler.logits(),
  reduced_maxima(),
  output("summary", i64, { "rows", SUMMARY }),
  shards.first(),
  vocabulary(),
  temperature(),
  shards.mask(),
  per_row("seed", u64, "rows", { optional = true, doc = "With position, if tokens are to be drawn." }),
  per_row("position", u64, "rows", { optional = true }),

  body = function(a)
    expect(a.given.seed == a.given.position, "seed and position must be given together")
    expect(a.maxima_n > 0 or a.rows == 0, "the rows of maxima are empty")
    sampler.expect_own_seeds(a, not a.given.seed or not a.temperature.is_tensor and a.temperature.value == 0)
    local job = shards.job(a, a.vocabulary)
    function job.temperature(row)
      return a.temperature[row]
    end
    local measured = softmax.measure(job)
    for row in groups(a.rows, { threads = 256, blocks = 1, name = "rows" }) do
      local greatest, is_greedy = a.maxima[row][0], a.temperature[row] == 0
      local total, moment, winner, logit = u64(0), u64(0), i64(i64.lowest), f32(DROPPED)
      if abs(greatest) < math.huge and a.temperature:allows(a.temperature[row]) then
        local scale = softmax.scale(greatest, a.temperature[row], a.vocabulary)
        total, moment = measured:sums(row, scale)
        if a.given.seed or is_greedy then
          winner = measured:stable_draw(row, scale, a.first,
            { seed = a.seed[row], position = a.position[row], is_on = not is_greedy })
          logit = measured:logit(row, softmax.token_of(winner) - a.first)
        end
      end
      local summary = a.summary[row]
      summary[TOTAL], summary[MOMENT], summary[WINNER], summary[LENGTH] = i64(total), i64(moment), winner, a.n
      summary[WINNING_LOGIT] = i64(bitcast(u32, logit)) | where(a.given.seed, i64(HAS_NOISE), 0)
    end
  end,
}

op "shard_merge" {
  doc = "The last step: gives what logprobs, and sample with stable = 1, give for the whole rows with no filter. The "
    .. "bits are the same if every shard starts at a multiple of 128.",
  reduced_maxima(),
  input("summaries", i64, { "summary_rows", SUMMARY }, { doc = "All shards' summaries, in any order of shards." }),
  vocabulary(),
  temperature(),
  shards.targets(true),
  output("tokens", index, { "rows" }, { optional = true, strided = true }),
  output("logprob", f32, { "rows" }, { optional = true, strided = true, doc = "The token's log-probability." }),
  output("out", f32, { "chosen" }, { optional = true, strided = true, doc = "The targets' log-probabilities." }),
  output("entropy", f32, { "rows" }, { optional = true, strided = true, doc = "In nats." }),
  output("normalizer", f32, { "rows", 2 }, { optional = true, doc = "For logprobs_backward." }),
  status("status", "rows"),
  cause("bad_shards", "the shards' lengths do not add up to the vocabulary, or a token is wanted and one had no seed"),
  cause("bad_parameter", "the temperature is negative or not finite"),
  cause("bad_token", "a target is past the end of the vocabulary"),
  cause("bad_logit", "a logit is NaN or +inf"),
  cause("nothing_allowed", "no token is allowed"),

  body = function(a)
    local per_row, count = targets_per_row(a), a.summary_rows // a.rows
    expect(count * a.rows == a.summary_rows, "summaries has {} rows, which is no multiple of {}",
      a.summary_rows, a.rows)
    expect(a.given.targets or not a.given.out, "out needs targets")
    for row in groups(a.rows, { threads = 32, blocks = 1, name = "rows" }) do
      local total, moment, winner, logit, length = u64(0), u64(0), i64(i64.lowest), f32(DROPPED), i64(0)
      local has_noise, last = boolean(true), maximum(i64)
      for shard in range(count) do
        local summary = a.summaries[shard * a.rows + row]
        total, moment, length = total + u64(summary[TOTAL]), moment + u64(summary[MOMENT]), length + summary[LENGTH]
        has_noise = has_noise & (summary[WINNING_LOGIT] >= HAS_NOISE)
        if summary[WINNER] > winner then
          winner, logit = summary[WINNER], bitcast(f32, u32(summary[WINNING_LOGIT]))
        end
      end
      for j in sweep(per_row, { width = 1 }) do
        last:add(a.targets[row * per_row + j])
      end

      local greatest, is_greedy, is_good = a.maxima[row][0], a.temperature[row] == 0, boolean(false)
      if length ~= a.vocabulary or (a.given.tokens or a.given.logprob) and not (has_noise or is_greedy) then
        reject(row, "bad_shards")
      elseif not a.temperature:allows(a.temperature[row]) then
        reject(row, "bad_parameter")
      elseif last:get() >= a.vocabulary then
        reject(row, "bad_token")
      elseif greatest ~= greatest or greatest == math.huge then
        reject(row, "bad_logit")
      elseif greatest == DROPPED then
        reject(row, "nothing_allowed")
      else
        accept(row)
        is_good = boolean(true)
      end

      local scale, token = softmax.scale(greatest, a.temperature[row], a.vocabulary), softmax.token_of(winner)
      local log_total = where(is_good, where(is_greedy, 0, softmax.log_total(scale, total)), NOT_A_NUMBER)
      if a.given.tokens then
        a.tokens[row] = where(is_good, token, -1)
      end
      if a.given.logprob then
        a.logprob[row] = softmax.log_probability(scale, log_total, logit)
      end
      if a.given.entropy then
        a.entropy[row] = where(is_good & not is_greedy, softmax.entropy(scale, total, moment), log_total)
      end
      if a.given.normalizer then
        a.normalizer[row][0], a.normalizer[row][1] = where(is_good, greatest, NOT_A_NUMBER), log_total
      end
      for j in sweep(where(a.given.out, per_row, 0), { width = 1 }) do
        local is_kept = not is_greedy or a.targets[row * per_row + j] == token
        local target_logit = where(is_kept, a.maxima[row][j + 1], DROPPED)
        a.out[row * per_row + j] = softmax.log_probability(scale, log_total, target_logit)
      end
    end
  end,
}
