-- The distribution that `sample` draws from, whole or for chosen tokens.
local pipeline = require "tombola.internal.sampler.pipeline"
local raw = require "tombola.internal.sampler.raw"
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"

local fill, NOT_A_NUMBER = sampling.fill, sampling.NOT_A_NUMBER

op "sample_probs" {
  doc = "Writes the distribution that sample draws from, given the same parameters.",
  sampler.logits(),
  output("probs", { f16, bf16, f32 }, { "rows", "n" }),
  sampler.batch(),
  sampling.parameters(),

  body = function(a)
    pipeline.run {
      a = a, stages = sampling.stages(a), has_slots = true,
      finish = function(row)
        local distribution, probs = row:distribution(), a.probs[row.index]
        fill(probs, 0)
        row:each(function(token)
          probs[token.index] = distribution.probability(token)
        end)
      end,
      close = function(row, _, is_good)
        if not is_good then
          fill(a.probs[row.index], NOT_A_NUMBER)
        end
      end,
    }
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
    local function report(row, out, is_proper, log_probability)
      each_target(row, function(place, token)
        out[place] = not is_proper and f32(NOT_A_NUMBER) or token < 0 and f32(-math.huge) or log_probability(token)
      end)
    end

    local stages = sampling.stages(a)
    table.insert(stages, {
      check_tokens = function(row)
        local greatest = maximum(i64)
        each_target(row, function(_, token)
          greatest:add(token)
        end)
        row:refuse(greatest:get() >= a.n, "bad_token")
      end,
    })
    raw.run({
      a = a, stages = stages, has_slots = true, wants_finish = a.given.out,
      finish = function(row)
        local distribution = row:distribution()
        report(row, a.out, true, function(token)
          return distribution.log_probability(row:token(token))
        end)
      end,
      close = function(row, _, is_good)
        if a.given.out and not is_good then
          report(row, a.out, false)
        end
      end,
    }, a.given.raw_out, function(row)
      report(row, a.raw_out, row.is_proper, function(token)
        return row.log_probability(row.read(token))
      end)
    end)
  end,
}
