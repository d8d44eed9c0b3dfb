-- Locally typical sampling, after Meister et al. (2023): prefer the tokens that surprise about as much as expected.
local sampler = require "tombola.sampler"
local stages = sampler.stages

op "sample_typical" {
  doc = "Keeps the tokens whose surprisal is nearest the entropy, until their mass exceeds typical_p.",
  sampler.arguments(),
  per_row("typical_p", f32, "requests", { default = 0.95, min = 0, max = 1 }),
  per_row("top_k", i64, "requests", { default = 0 }),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),

  body = function(a)
    local function typical(row)
      local softmax, terms = row:distribution(), sum(f32)
      row:each(function(token)
        terms:add(softmax.probability(token) * -softmax.log_probability(token))
      end)
      local entropy = terms:get()

      -- `keep_mass` stops at a mass that equals its argument, so it gets the least bit more than typical_p.
      row:keep_mass(a.typical_p[row.request] * (1 + 2 ^ -23), function(token)
        return -abs(-softmax.log_probability(token) - entropy)
      end)
    end

    sampler.run(a, { stages.top_k(a.top_k), typical, stages.temperature(a.temperature) })
  end,
}
