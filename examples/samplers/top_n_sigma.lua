-- Top-n-sigma, after Tang et al. (2024): the bulk of the logits is noise, and the few that matter stand out from it.
local sampler = require "tombola.sampler"

op "sample_top_n_sigma" {
  doc = "Samples among the logits within `sigmas` standard deviations of the greatest. -inf counts for nothing.",
  sampler.arguments(),
  per_row("sigmas", f32, "requests", { default = 1, min = 0, finite = true, doc = "0 is off." }),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),

  body = function(a)
    local function top_n_sigma(row)
      local sigmas, best = a.sigmas[row.request], row:best_logit()
      local count, total, squares = sum(i64), sum(f32), sum(f32)
      row:each(function(token)
        count:add(1)
        total:add(token.logit - best)
      end)
      local mean = total:get() / f32(count:get())
      row:each(function(token)
        local deviation = token.logit - best - mean
        squares:add(deviation * deviation)
      end)
      local sigma = sqrt(squares:get() / f32(count:get()))

      row:keep(function(token)
        return sigmas == 0 or best - token.logit <= sigmas * sigma
      end)
    end

    sampler.run(a, { top_n_sigma, sampler.stages.temperature(a.temperature) })
  end,
}
