-- The distribution that `sample` draws from, whole or for chosen tokens.
local best_tokens = require "common.best_tokens"
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"
local shards = require "common.shards"

local fill, NOT_A_NUMBER = sampling.fill, sampling.NOT_A_NUMBER
local ZEROS_AT_ONCE = 8192

op "sample_probs" {
  doc = "Writes the distribution that sample draws from, given the same parameters.",
  sampler.logits(),
  output("probs", { f16, bf16, f32 }, { "rows", "n" }),
  sampler.batch(),
  sampling.parameters(),
  sampler.stages.more_edit_arguments(),

  body = function(a)
    -- Most tokens are dropped, and the row's own group would be slow to say so of each.
    for row, part in groups(a.rows, ceil_div(a.n, ZEROS_AT_ONCE), { name = "clear", blocks = 1 }) do
      local probs, is_skipped = a.probs[row]:from(part * ZEROS_AT_ONCE), a.given.slot and a.slot[row] < 0
      for i in sweep(where(is_skipped, 0, min(#probs, ZEROS_AT_ONCE)), { unroll = 2 }) do
        probs[i] = 0
      end
    end
    sampler.filter(a, sampling.stages(a), {
      after = function(row)
        local probability, probs = row:distribution().probability, a.probs[row.index]
        row:each(function(token)
          probs[token.index] = probability(token)
        end, { dropped = true })
      end,
      on_bad = function(row)
        fill(a.probs[row.index], NOT_A_NUMBER)
      end,
    })
  end,
}

op "logprobs" {
  doc = "Gives chosen tokens' log-probabilities, with the same parameters and the same bits as sample's.",
  sampler.logits(),
  input("targets", index, { "chosen" }, { strided = true,
    doc = "One token for each row, or several along a last axis. Negative entries are padding, and get -inf." }),
  dimension("chosen", { begins_with = "rows" }),
  output("out", f32, { "chosen" }, { optional = true, strided = true, doc = "-inf for a token that is not kept." }),
  output("raw_out", f32, { "chosen" }, { optional = true, strided = true,
    doc = "The same before mask, bias, penalties, temperature and filters." }),
  sampler.batch(),
  sampling.parameters(),
  output("entropy", f32, { "rows" }, { optional = true, strided = true, doc = "Of the final distribution, in nats." }),
  output("normalizer", f32, { "rows", 2 }, { optional = true, doc = "What logprobs_backward needs to know of a row." }),
  output("raw_rank", index, { "chosen" }, { optional = true, strided = true,
    doc = "How many unedited logits are at least the target's; 0 for padding." }),
  output("top_tokens", index, { "rows", "top_n" }, { optional = true, doc = "The best kept tokens, padded with -1." }),
  output("top_logprobs", f32, { "rows", "top_n" }, { optional = true }),
  output("raw_top_tokens", index, { "rows", "raw_top_n" }, { optional = true, doc = "The best of the unedited row." }),
  output("raw_top_logprobs", f32, { "rows", "raw_top_n" }, { optional = true }),
  sampler.stages.more_edit_arguments(),

  body = function(a)
    local per_row, best, raw_best = shards.targets_per_row(a), best_tokens(a, ""), best_tokens(a, "raw_")
    local wants_final = a.given.out | a.given.entropy | a.given.normalizer | best.is_wanted
    local wants_raw = a.given.raw_out | a.given.raw_rank | raw_best.is_wanted
    expect(wants_final or wants_raw, "out, raw_out and all other outputs are left out; give at least one")
    expect(a.n < 1 << 31 or not a.raw_rank:is(i32), "raw_rank is i32, which cannot hold {}", a.n)

    local function each_target(row, visit)
      for j in sweep(per_row, { width = 1 }) do
        visit(row.index * per_row + j, a.targets[row.index * per_row + j])
      end
    end
    local function check_targets(row)
      local greatest = maximum(i64)
      each_target(row, function(_, token)
        greatest:add(token)
      end)
      row:refuse(greatest:get() >= a.n, "bad_token")
    end
    local function write_targets(row, name, value_of)
      if a.given[name] then
        each_target(row, function(place, token)
          a[name][place] = value_of(token)
        end)
      end
    end
    local function write_statistics(row, entropy, greatest, log_total)
      if a.given.entropy then
        a.entropy[row.index] = entropy()
      end
      if a.given.normalizer then
        a.normalizer[row.index][0], a.normalizer[row.index][1] = greatest, log_total
      end
    end
    local function not_a_number()
      return NOT_A_NUMBER
    end

    local function report(row)
      local distribution = row:distribution()
      write_targets(row, "out", function(token)
        return distribution.log_probability(row:token(token))
      end)
      write_statistics(row, distribution.entropy, distribution.greatest, distribution.log_total)
      best.write(row, distribution)
    end
    local function report_raw(row)
      local distribution = row:distribution()
      write_targets(row, "raw_out", function(token)
        return distribution.log_probability(row:token(token))
      end)
      for place in range(row.index * per_row, (row.index + i64(a.given.raw_rank)) * per_row) do
        local target, count = a.targets[place], sum(i64)
        local logit = where(target < 0, math.huge, row:token(target).logit)
        row:each(function(token)
          if token.logit >= logit then
            count:add(1)
          end
        end)
        a.raw_rank[place] = where(logit == -math.huge, a.n, count:get())
      end
      raw_best.write(row, distribution)
    end

    sampler.filter(a, sampling.stages(a, check_targets), {
      wants_after = wants_final, after = report,
      on_bad = function(row)
        write_targets(row, "out", not_a_number)
        write_statistics(row, not_a_number, NOT_A_NUMBER, NOT_A_NUMBER)
        best.mark_bad(row)
      end,
      wants_raw = wants_raw, raw = report_raw,
      on_bad_raw = function(row)
        write_targets(row, "raw_out", not_a_number)
        write_targets(row, "raw_rank", function() return -1 end)
        raw_best.mark_bad(row)
      end,
    })
  end,
}
