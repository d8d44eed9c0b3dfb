-- Published rules for which tokens to keep, as part of `sampler.stages`. docs/stages.md defines them exactly.
local Guard = require "tombola.internal.sampler.guard"
local Stage = require "tombola.internal.sampler.stage"
local elementary = require "tombola.math"
local softmax = require "tombola.internal.sampler.softmax"

local stages = {}

---@class KeepOptions
---@field min_keep? StageParameter the stage keeps at least so many tokens

---@class TypicalOptions: KeepOptions
---@field ties? boolean also keeps the tokens that are just as typical as the last, as Transformers does

--- Refuses the row unless a parameter is from 0 to 1.
---@param row Row
---@param value Value
---@return Value
local function fraction(row, value)
  value = f32(value)
  row:refuse(not ((value >= 0) & (value <= 1)), "bad_parameter")
  return value
end

---@param options? KeepOptions
---@return StageParameter?
local function min_keep_of(options)
  return (options or {}).min_keep
end

--- Keeps the tokens that both top-k and top-p would keep of the row as it is, as SGLang does.
---@param k StageParameter off unless 0 < k < n
---@param p StageParameter 1 is off
---@return Stage
function stages.top_k_top_p(k, p)
  local function is_on(given)
    return (i64(given.k) > 0) | (f32(given.p) ~= 1)
  end
  return Guard.stage({ k = k, p = p }, is_on, function(row, given)
    local share, weight = fraction(row, given.p), u64(0)
    if share < 1 then
      weight = softmax.share(row:distribution().total, share)
    end
    row:keep_first(given.k)
    row:keep_weight(weight)
  end)
end

--- Locally typical sampling (Meister et al., 2023): keeps the tokens whose surprisal is nearest to the entropy, until
--- their probability reaches p. 1 is off.
---@param p StageParameter
---@param options? TypicalOptions
---@return Stage
function stages.typical(p, options)
  local function is_on(given)
    return f32(given.p) ~= 1
  end
  return Guard.stage({ p = p, min_keep = min_keep_of(options) }, is_on, function(row, given)
    local distribution = row:distribution()
    local entropy = distribution.entropy()
    row:keep_mass(fraction(row, given.p), function(token)
      return -abs(distribution.log_probability(token) + entropy)
    end, { min_keep = given.min_keep, ties = options and options.ties })
  end)
end

--- Keeps the tokens of at least some probability, and always the best ones.
---@param epsilon StageParameter
---@param options? KeepOptions
---@param least_of fun(epsilon: Value, distribution: Distribution): Value
---@return Stage
local function by_probability(epsilon, options, least_of)
  local function is_on(given)
    return f32(given.epsilon) ~= 0
  end
  return Guard.stage({ epsilon = epsilon, min_keep = min_keep_of(options) }, is_on, function(row, given)
    local distribution, best = row:distribution(), row:best_logit()
    local least = least_of(fraction(row, given.epsilon), distribution)
    row:keep(function(token)
      return (distribution.probability(token) >= least) | (token.logit >= best)
    end, given.min_keep ~= nil and { min_keep = where(given.min_keep > 1, given.min_keep, 0), ties = true } or nil)
  end)
end

--- Epsilon sampling (Hewitt et al., 2022): drops the tokens whose probability is below `epsilon`. 0 is off.
---@param epsilon StageParameter
---@param options? KeepOptions
---@return Stage
function stages.epsilon(epsilon, options)
  return by_probability(epsilon, options, function(least) return least end)
end

--- Eta sampling (Hewitt et al., 2022): the same, but below `sqrt(epsilon) * exp(-entropy)` if that is less. 0 is off.
---@param epsilon StageParameter
---@param options? KeepOptions
---@return Stage
function stages.eta(epsilon, options)
  return by_probability(epsilon, options, function(least, distribution)
    return min(least, sqrt(least) * elementary.exp(-distribution.entropy()))
  end)
end

--- Top-n-sigma (Tang et al., 2024): keeps the logits within so many standard deviations of the greatest. It is off from
--- 0 down.
---@param sigmas StageParameter
---@return Stage
function stages.top_n_sigma(sigmas)
  local function is_on(given)
    local value = f32(given.sigmas)
    return (value > 0) | (value ~= value)
  end
  return Guard.stage({ sigmas = sigmas }, is_on, function(row, given)
    local best, count, gaps, squares = row:best_logit(), sum(i32), sum(f32), sum(f32)
    row:refuse(not ((f32(given.sigmas) > 0) & (f32(given.sigmas) < math.huge)), "bad_parameter")
    row:each(function(token)
      local gap = best - token.logit
      count:add(1)
      gaps:add(gap)
      squares:add(gap * gap)
    end)
    local size = f64(u32(count:get()))
    local mean = f64(gaps:get()) / size
    local reach = f32(given.sigmas) * f32(sqrt(max(0, f64(squares:get()) / size - mean * mean)))
    -- The sums overflow if tokens were masked with a huge finite logit. Then nothing stands out.
    reach = where(reach == reach, reach, math.huge)
    row:keep(function(token)
      return (best - token.logit <= reach) | (reach == math.huge)
    end)
  end)
end

--- XTC, "exclude top choices": with the given chance, drops the tokens whose probability reaches `threshold`, except
--- the last of them. It is off at a chance of 0, and where it would leave fewer than `min_keep`.
---@param chance StageParameter
---@param threshold StageParameter
---@param options? KeepOptions
---@return Stage
function stages.xtc(chance, threshold, options)
  local function is_on(given)
    return f32(given.chance) ~= 0
  end
  local parameters = { chance = chance, threshold = threshold, min_keep = min_keep_of(options) }
  return Guard.stage(parameters, is_on, function(row, given)
    local least, edge, survivor = fraction(row, given.threshold), f32(math.huge), i64(-1)
    if is_on(given) and row:random("xtc"):bernoulli(fraction(row, given.chance)) then
      local distribution = row:distribution()
      local last = row:last_token(function(token)
        return distribution.probability(token) >= least
      end)
      local excludes = last.index >= 0
      if given.min_keep ~= nil and excludes and given.min_keep > 1 then
        local left = sum(i64)
        row:each(function(token)
          left:add(i64((token.logit < last.logit) | (token.index == last.index)))
        end)
        excludes = left:get() >= i64(given.min_keep)
      end
      edge, survivor = where(excludes, last.logit, edge), where(excludes, last.index, survivor)
    end
    row:keep(function(token)
      return (survivor < 0) | (token.logit < edge) | (token.index == survivor)
    end)
  end)
end

--- A temperature from `temperature - range` (but not below 0) for a certain row, to `temperature + range` for a uniform
--- one. It moves between them as `(entropy / log(count)) ^ exponent`. At a range of 0 it is `temperature`.
---@param temperature StageParameter
---@param range StageParameter
---@param exponent StageParameter
---@return Stage
function stages.dynamic_temperature(temperature, range, exponent)
  local guard = Guard.new({ temperature = temperature, range = range, exponent = exponent }, function(given)
    return f32(given.range) ~= 0
  end)
  local parameter = guard:around(function(row, given)
    local middle, spread, power, count = f32(given.temperature), f32(given.range), f32(given.exponent), sum(i64)
    row:refuse(not ((middle >= 0) & (spread > 0) & (power >= 0) & (power < math.huge)), "bad_parameter")
    local entropy, result = row:distribution().entropy(), middle
    row:each(function()
      count:add(1)
    end)
    if count:get() > 1 then
      local coldest, evenness = max(middle - spread, 0), entropy / elementary.log(f32(count:get()))
      result = coldest + (middle + spread - coldest) * elementary.pow(max(min(evenness, 1), 0), power)
    end
    return result
  end)
  return Stage.new({ kind = "temperature", guard = guard, parameter = parameter, type = f32, highest = f32.highest })
end

return strict(stages, "stages")
