-- Mirostat 2, after Basu et al. (2021): feedback that holds a text's surprisal near a target.
local sampler = require "tombola.sampler"

op "sample_mirostat" {
  doc = "Drops tokens whose surprisal exceeds mu, draws, and moves mu against the error.",
  sampler.arguments(),
  inout("mu", f32, { "requests" }, { doc = "In bits. Start a request at twice tau." }),
  per_row("tau", f32, "requests", { default = 5, finite = true, doc = "The target surprisal, in bits." }),
  per_row("eta", f32, "requests", { default = 0.1, finite = true, doc = "The learning rate." }),
  per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),

  body = function(a)
    local function surprisal(softmax, token)
      return softmax.log_probability(token) / -math.log(2)
    end

    local function truncate_at_mu(row)
      local mu, softmax, best = a.mu[row.request], row:distribution(), row:best_token()
      row:refuse(mu ~= mu, "bad_parameter")
      row:keep(function(token)
        return surprisal(softmax, token) <= mu or token.index == best.index
      end)
    end

    local function learn(row, token)
      local request, observed = row.request, surprisal(row:distribution(), token)
      a.mu[request] = a.mu[request] - a.eta[request] * (observed - a.tau[request])
    end

    sampler.run(a, { sampler.stages.temperature(a.temperature), truncate_at_mu }, learn)
  end,
}
