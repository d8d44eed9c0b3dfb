-- The filters of Transformers' `generate`, in its order, for tombola.transformers.
local sampler = require "tombola.sampler"
local stages = sampler.stages

op "sample_like_transformers" {
  doc = "Samples after temperature, top-k with its ties, top-p, min-p, typical, epsilon and eta, in that order.",
  sampler.arguments(),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),
  per_row("top_k", i64, "requests", { default = 0 }),
  per_row("top_p", f32, "requests", { default = 1, min = 0, max = 1 }),
  per_row("min_p", f32, "requests", { default = 0, min = 0, max = 1 }),
  per_row("typical_p", f32, "requests", { default = 1, min = 0, max = 1 }),
  per_row("epsilon_cutoff", f32, "requests", { default = 0, min = 0, max = 1 }),
  per_row("eta_cutoff", f32, "requests", { default = 0, min = 0, max = 1 }),

  body = function(a)
    sampler.run(a, {
      stages.temperature(a.temperature),
      stages.top_k(a.top_k, { ties = true }),
      stages.top_p(a.top_p),
      stages.min_p(a.min_p),
      stages.typical(a.typical_p, { ties = true }),
      stages.epsilon(a.epsilon_cutoff),
      stages.eta(a.eta_cutoff),
    })
  end,
}
