-- SGLang's filters, for tombola.sglang.
local sampler = require "tombola.sampler"
local stages = sampler.stages

op "sample_like_sglang" {
  doc = "Samples among the tokens that top-k, top-p and min-p all keep, each judged on the whole row.",
  sampler.arguments(),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),
  per_row("top_k", i64, "requests", { default = 0 }),
  per_row("top_p", f32, "requests", { default = 1, min = 0, max = 1 }),
  per_row("min_p", f32, "requests", { default = 0, min = 0, max = 1 }),
  output("probs", f32, { "rows", "n" }, { optional = true, doc = "The distribution that the token was drawn from." }),

  body = function(a)
    if a.given.probs then
      for row, i in elements(a.rows, a.n) do
        a.probs[row][i] = 0
      end
    end
    local function write_probs(row)
      local softmax = row:distribution()
      row:each(function(token)
        a.probs[row.index][token.index] = softmax.probability(token)
      end)
    end
    sampler.run(a, { stages.temperature(a.temperature), stages.top_k_top_p(a.top_k, a.top_p), stages.min_p(a.min_p) },
      { after = write_probs, wants_after = a.given.probs })
  end,
}
