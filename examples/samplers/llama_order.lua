-- llama.cpp's order. The filters see the model's own distribution, and the temperature only reshapes what they leave.
local sampler = require "tombola.sampler"
local stages = sampler.stages

op "sample_llama_order" {
  doc = "Samples after top-k, top-p, min-p and temperature, in that order.",
  sampler.arguments(),
  per_row("top_k", i64, "requests", { default = 40 }),
  per_row("top_p", f32, "requests", { default = 0.95, min = 0, max = 1 }),
  per_row("min_p", f32, "requests", { default = 0.05, min = 0, max = 1 }),
  per_row("temperature", f32, "requests", { default = 0.8, min = 0, finite = true }),

  body = function(a)
    sampler.run(a, {
      stages.top_k(a.top_k),
      stages.top_p(a.top_p),
      stages.min_p(a.min_p),
      stages.temperature(a.temperature),
    })
  end,
}
