-- Chains that hold all of the published stages. Each gives the log-probabilities that its stages leave.
local elementary = require "tombola.math"
local sampler = require "tombola.sampler"
local stages = sampler.stages

local function parameters(defaults)
  local entries = {}
  for name, default in pairs(defaults) do
    table.insert(entries, per_row(name, math.type(default) == "integer" and i64 or f32, "requests",
      { default = default }))
  end
  return { entries, output("logprobs", f32, { "rows", "n" }) }
end

local function run(a, list)
  for row, i in elements(a.rows, a.n) do
    a.logprobs[row][i] = -math.huge
  end
  sampler.run(a, list, function(row)
    local softmax = row:distribution()
    row:each(function(token)
      a.logprobs[row.index][token.index] = softmax.log_probability(token)
    end)
  end)
end

op "like_transformers" {
  sampler.arguments(),
  ragged("history", index, { "requests", "history_room" }, { optional = true }),
  input("sequences", i32, { "requests", "count", "length" }, { optional = true }),
  parameters({ ngram = 0, temperature = 1.0, top_k = 0, top_p = 1.0, min_p = 0.0, typical = 1.0, epsilon = 0.0,
    eta = 0.0, min_keep = 1 }),

  body = function(a)
    local least = { min_keep = a.min_keep }
    run(a, {
      stages.ban_ngrams(a, a.ngram),
      stages.temperature(a.temperature),
      stages.top_k(a.top_k, { ties = true }),
      stages.ban_sequences(a, a.sequences), -- late, so that the first pass cannot apply it
      stages.top_p(a.top_p, least),
      stages.min_p(a.min_p, least),
      stages.typical(a.typical, { min_keep = a.min_keep, ties = true }),
      stages.epsilon(a.epsilon, least),
      stages.eta(a.eta),
    })
  end,
}

op "like_llama" {
  sampler.arguments(),
  stages.edit_arguments(),
  input("breakers", i32, { "requests", "breaker_count" }, { optional = true }),
  parameters({ dry = 0.0, base = 1.75, allowed_length = 2, window = -1, sigmas = 0.0, top_k = 0, top_p = 1.0,
    chance = 0.0, threshold = 0.1, min_keep = 0, temperature = 1.0, range = 0.0, exponent = 1.0 }),

  body = function(a)
    run(a, {
      stages.edits(a),
      stages.dry(a, { multiplier = a.dry, base = a.base, allowed_length = a.allowed_length, window = a.window,
        breakers = a.breakers }),
      stages.top_n_sigma(a.sigmas),
      stages.top_k_top_p(a.top_k, a.top_p),
      stages.xtc(a.chance, a.threshold, { min_keep = a.min_keep }),
      stages.dynamic_temperature(a.temperature, a.range, a.exponent),
    })
  end,
}

-- A leading map, which joins the first pass, and a filter that the planner settles by its rules for these operations.
op "by_bounds" {
  sampler.arguments(),
  parameters({ rule = 0, least = 0.0, shift = 0 }),

  body = function(a)
    run(a, {
      function(row)
        row:map(function(token)
          return where(token.index % 3 == 0, f32(-9), token.logit)
        end)
      end,
      function(row)
        local rule, least, shift = a.rule[row.request], a.least[row.request], a.shift[row.request]
        row:keep(function(token)
          local x = token.logit
          return where(rule == 0, elementary.exp(x) >= least, where(rule == 1, elementary.tanh(-x) > least,
            where(rule == 2, elementary.log(x) ~= elementary.log(x), where(rule == 3, fma(x, -2, 1) < least,
              (token.index + shift < 0) | (shift - token.index == 200)))))
        end)
      end,
    })
  end,
}

-- A leading filter that bounds cannot settle joins the first pass, where no total is taken. This gives the kept logits.
op "by_hash" {
  sampler.arguments(),
  parameters({}),

  body = function(a)
    local function odd_ones(row)
      row:keep(function(token) return token.index * 3 & 1 == 1 end)
    end
    sampler.run(a, { odd_ones }, function(row)
      row:each(function(token)
        a.logprobs[row.index][token.index] = token.logit
      end)
    end)
  end,
}
