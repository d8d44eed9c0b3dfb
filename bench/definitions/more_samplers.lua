-- Published samplers as a newcomer writes them from docs/samplers.md, with no thought for speed.
local elementary = require "tombola.math"
local sampler = require "tombola.sampler"
local stages = sampler.stages

--- An operator that runs `list(a, temperature)`.
local function define(name, list)
  op("sample_" .. name) {
    sampler.arguments(),
    per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),
    body = function(a)
      sampler.run(a, list(a, stages.temperature(a.temperature)))
    end,
  }
end

-- Top-a: a floor that grows with the square of the best probability.
define("top_a", function(_, temperature)
  return { temperature, function(row)
    local softmax = row:distribution()
    local best = softmax.probability(row:best_token())
    row:keep(function(token)
      return softmax.probability(token) >= 0.2 * best * best
    end)
  end }
end)

-- p-less (Tan et al., 2025): the floor is the chance that two draws agree.
define("p_less", function(_, temperature)
  return { temperature, function(row)
    local softmax, squares, best = row:distribution(), sum(f32), row:best_logit()
    row:each(function(token)
      local p = softmax.probability(token)
      squares:add(p * p)
    end)
    local least = squares:get()
    row:keep(function(token)
      return softmax.probability(token) >= least or token.logit == best
    end)
  end }
end)

-- Top-H (Baghaei Potraghloo et al., 2025), as Transformers has it: of the best 100, a share of their entropy.
define("top_h", function(_, temperature)
  return { temperature, stages.top_k(100), function(row)
    local softmax, terms = row:distribution(), scratch(f32, 100)
    for place in sweep(100) do
      terms[place] = math.huge
    end
    row:each_ranked(100, function(place, token)
      terms[place] = -softmax.probability(token) * softmax.log_probability(token)
    end)
    local left, count = 0.4 * softmax.entropy(), i64(0)
    while count < 100 and terms[count] <= left do
      left, count = left - terms[count], count + 1
    end
    row:keep_first(max(count, 1))
  end }
end)

-- Min-k (Ding et al., 2026): cuts at the steepest fall of the sorted logits, weighed by 1 / rank. Here, in the best 64.
define("min_k", function(_, temperature)
  return { function(row)
    local sorted = scratch(f32, 64)
    for place in sweep(64) do
      sorted[place] = -math.huge
    end
    row:each_ranked(64, function(place, token)
      sorted[place] = token.logit
    end)
    local steepest, count = f32(0), i64(1)
    for rank in range(1, 64) do
      local fall = (sorted[rank - 1] - sorted[rank]) / f32(rank)
      if fall > steepest then
        steepest, count = fall, rank
      end
    end
    row:keep_first(count)
  end, temperature }
end)

-- Quadratic smoothing: the best tokens move together, and the rest fall away.
define("smoothing", function(_, temperature)
  return { function(row)
    local best = row:best_logit()
    row:map(function(token)
      local gap = token.logit - best
      return best - 0.3 * gap * gap
    end)
  end, temperature }
end)

-- Adaptive-p, with a fixed target: favours the tokens whose probability is near it.
define("adaptive_p", function(_, temperature)
  return { temperature, stages.min_p(0.05), function(row)
    local softmax = row:distribution()
    row:map(function(token)
      local distance = abs(softmax.probability(token) - 0.3) / 0.3
      return 5 - 10 * distance * distance / (1 + distance)
    end)
  end }
end)

-- Min-p, written with exp.
define("own_min_p", function(_, temperature)
  return { temperature, function(row)
    local best = row:best_logit()
    row:keep(function(token)
      return elementary.exp(token.logit - best) >= 0.05
    end)
  end }
end)

-- Gemma 2's soft cap, ahead of the usual filters.
define("soft_cap", function(_, temperature)
  return { function(row)
    row:map(function(token)
      return 30 * elementary.tanh(token.logit / 30)
    end)
  end, temperature, stages.top_k(50), stages.top_p(0.9) }
end)

-- A green-list watermark (Kirchenbauer et al., 2023): a keyed quarter of the tokens gets a bonus.
define("green_list", function(_, temperature)
  return { function(row)
    row:map(function(token)
      local mixed = u32(token.index) * 0x9e3779b1 + 0x7f4a7c15
      mixed = (mixed ~ mixed >> 15) * 0x85ebca6b
      return mixed >> 30 == 0 and token.logit + 2 or token.logit
    end)
  end, temperature, stages.top_k(50), stages.top_p(0.9) }
end)
