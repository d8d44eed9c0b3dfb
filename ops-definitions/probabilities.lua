-- The distribution that `sample` draws from, whole or for chosen tokens.
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"

local fill, NOT_A_NUMBER = sampling.fill, sampling.NOT_A_NUMBER
local ZEROS_AT_ONCE = 8192

op "sample_probs" {
  doc = "Writes the distribution that sample draws from, given the same parameters.",
  sampler.logits(),
  output("probs", { f16, bf16, f32 }, { "rows", "n" }),
  sampler.batch(),
  sampling.parameters(),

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

  body = function(a)
    local per_row = a.chosen // a.rows
    expect(per_row * a.rows == a.chosen, "targets has {} entries, which {} rows cannot share equally", a.chosen, a.rows)
    expect(a.given.out or a.given.raw_out, "out and raw_out are both left out; give at least one")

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
    local function report(out)
      return function(row)
        local log_probability = row:distribution().log_probability
        each_target(row, function(place, token)
          out[place] = log_probability(row:token(token))
        end)
      end
    end
    local function mark_bad(name)
      return function(row)
        if a.given[name] then
          each_target(row, function(place)
            a[name][place] = NOT_A_NUMBER
          end)
        end
      end
    end

    sampler.filter(a, sampling.stages(a, check_targets), {
      wants_after = a.given.out, after = report(a.out), on_bad = mark_bad("out"),
      wants_raw = a.given.raw_out, raw = report(a.raw_out), on_bad_raw = mark_bad("raw_out"),
    })
  end,
}
