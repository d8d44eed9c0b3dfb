-- XTC, "exclude top choices": now and then, take away the obvious continuations and leave the least obvious good one.
local sampler = require "tombola.sampler"
local stages = sampler.stages

op "sample_xtc" {
  doc = "With the given chance, drops every token whose probability reaches `threshold`, but the last of them in rank.",
  sampler.arguments(),
  per_row("threshold", f32, "requests", { default = 0.1, min = 0, max = 1 }),
  per_row("chance", f32, "requests", { default = 0.5, min = 0, max = 1 }),
  per_row("min_p", f32, "requests", { default = 0.02, min = 0, max = 1 }),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),

  body = function(a)
    local function xtc(row)
      local threshold, softmax = a.threshold[row.request], row:distribution()
      local excludes = row:random("xtc"):bernoulli(a.chance[row.request])

      local lowest, latest = minimum(f32), maximum(i64)
      row:each(function(token)
        lowest:add(where(softmax.probability(token) >= threshold, token.logit, math.huge))
      end)
      local edge = lowest:get()
      row:each(function(token)
        latest:add(where(token.logit == edge, token.index, -1))
      end)
      local survivor = latest:get()

      row:keep(function(token)
        return not excludes or token.logit < edge or token.index == survivor
      end)
    end

    sampler.run(a, { stages.min_p(a.min_p), xtc, stages.temperature(a.temperature) })
  end,
}
