-- With p the row's distribution at temperature T, and H its entropy:
--
--     d log p[t] / d x[i] = ((i == t) - p[i]) / T            d H / d x[i] = -p[i] (log p[i] + H) / T
--
-- So every logit gets p (offset + slope log p), for two numbers a row, and each target a little more.
local shards = require "common.shards"
local softmax = require "tombola.softmax"

local LOGITS = { f16, bf16, f32 }
local AT_ONCE = 8192

---@class Gradient Of one row
---@field greatest Value
---@field log_total Value
---@field offset Value NaN for a bad row
---@field slope Value

---@param a table
---@param row Value
---@param gradient Gradient
---@return fun(logit: Value): Value
local function as_non_target(a, row, gradient)
  local probability = softmax.probabilities(softmax.scale(gradient.greatest, a.temperature[row], 1), gradient.log_total)
  return function(logit)
    local p, log_p = probability(logit)
    return p * fma(log_p, gradient.slope, gradient.offset)
  end
end

--- In a group: a row's greatest logit, log-total and entropy, as saved or else as measured.
---@param a table
---@param row Value
---@param measured Measured
---@return Value greatest
---@return Value log_total
---@return Value entropy
local function statistics_of(a, row, measured)
  if a.given.normalizer then
    return a.normalizer[row][0], a.normalizer[row][1], a.given.grad_entropy and a.entropy[row] or f32(0)
  end
  local scale = softmax.scale(measured:greatest(row), a.temperature[row], a.n)
  local total, moment = measured:sums(row, scale)
  return scale.best, softmax.log_total(scale, total), softmax.entropy(scale, total, moment)
end

op "logprobs_backward" {
  doc = "Gives the gradient of the logits, from those of logprobs' out and entropy, for a temperature and a mask. "
    .. "With what logprobs or shard_merge saved, it reads the logits once.",
  input("logits", LOGITS, { "rows", "n" }),
  shards.targets(),
  output("grad_logits", LOGITS, { "rows", "n" }, { like = "logits", alias = "logits", doc = "May be logits itself." }),
  input("grad_out", f32, { "chosen" }, { optional = true, strided = true,
    doc = "A target that is padding, or whose log-probability is -inf, adds nothing." }),
  input("grad_entropy", f32, { "rows" }, { optional = true, strided = true }),
  per_row("temperature", f32, "rows", { default = 1, above = 0, finite = true }),
  shards.mask(),
  input("normalizer", f32, { "rows", 2 }, { optional = true, doc = "As saved. Otherwise logits is read twice." }),
  input("entropy", f32, { "rows" }, { optional = true, strided = true,
    doc = "As saved. It is needed with normalizer and grad_entropy." }),
  shards.first(),
  scalar("vocabulary", i64, { optional = true, min = 1, max = 1 << 31,
    doc = "If the logits are a shard: the length of a whole row. It needs normalizer and out." }),
  input("out", f32, { "chosen" }, { optional = true, strided = true,
    doc = "As saved. It tells a shard which targets of the others are -inf." }),
  status("status", "rows"),
  cause("bad_parameter", "the temperature is not positive and finite"),
  cause("bad_token", "a target is past the end of the vocabulary"),
  cause("bad_logit", "a logit is NaN or +inf, or every logit is -inf"),

  body = function(a)
    local vocabulary = where(a.given.vocabulary, a.vocabulary, a.n)
    local per_row, job = shards.targets_per_row(a), shards.job(a, vocabulary)
    expect(a.given.grad_out or a.given.grad_entropy, "grad_out and grad_entropy are both left out; give at least one")
    expect(a.given.entropy or not (a.given.normalizer and a.given.grad_entropy),
      "with normalizer, grad_entropy also needs the saved entropy")
    expect(vocabulary == a.n or a.given.normalizer and (a.given.out or not a.given.grad_out),
      "a shard needs the normalizer and the out that shard_merge gave")
    job.rows = where(a.given.normalizer, 0, a.rows)
    function job.temperature(row)
      return a.temperature[row]
    end
    local measured = softmax.measure(job)

    -- The targets' gradients are worked out first, since the logits may be written over.
    local gradients, of_targets = workspace(f32, a.rows, 4), workspace(f32, a.chosen)
    local function each_target(row, visit)
      for j in sweep(where(a.given.grad_out, per_row, 0), { width = 1 }) do
        visit(row * per_row + j, a.targets[row * per_row + j])
      end
    end
    for row in groups(a.rows, { threads = where(a.given.normalizer, i64(32), 256), max_threads = 256, blocks = 1,
      name = "rows" }) do
      local greatest, log_total, entropy = statistics_of(a, row, measured)
      local temperature, pull, last = a.temperature[row], sum(f32), maximum(i64)
      local function pull_of(place, token)
        local is_own = u64(token - a.first) < u64(a.n)
        local logit = is_own and measured:logit(row, token - a.first) or a.given.out and a.out[place] or f32(0)
        return where((token >= 0) & (logit > -math.huge), a.grad_out[place], 0)
      end
      each_target(row, function(place, token)
        pull:add(pull_of(place, token))
        last:add(token)
      end)
      local slope = (a.given.grad_entropy and -a.grad_entropy[row] or f32(0)) / temperature
      local offset = slope * entropy - pull:get() / temperature
      if not a.temperature:allows(temperature) then
        reject(row, "bad_parameter")
        offset = f32(0 / 0)
      elseif last:get() >= vocabulary then
        reject(row, "bad_token")
        offset = f32(0 / 0)
      elseif greatest ~= greatest or abs(greatest) == math.huge then
        reject(row, "bad_logit")
        offset = f32(0 / 0)
      else
        accept(row)
      end
      gradients[row]:store(0, { greatest, log_total, offset, slope })
      local rest = as_non_target(a, row, { greatest = greatest, log_total = log_total, offset = offset, slope = slope })
      each_target(row, function(place, token)
        local own = f32(0)
        for other in range(row * per_row, (row + 1) * per_row) do
          if a.targets[other] == token then
            own = own + pull_of(other, token)
          end
        end
        of_targets[place] = rest(measured:logit(row, token - a.first)) + own / temperature
      end)
    end

    local function write_all(T, is_masked)
      for row, part in groups(a.rows, ceil_div(a.n, AT_ONCE), { threads = 256, blocks = 1, name = "logits" }) do
        local saved, first = gradients[row]:load(0, 4), part * AT_ONCE
        local gradient_of = as_non_target(a, row,
          { greatest = saved[1], log_total = saved[2], offset = saved[3], slope = saved[4] })
        local logits, out = a.logits:as(T)[row]:from(first), a.grad_logits:as(T)[row]:from(first)
        for i in sweep(min(a.n - first, AT_ONCE), { width = 128 // T.bits, unroll = T.bits // 8 }) do
          local logit = f32(logits[i])
          out[i] = T(gradient_of(is_masked and where(job.is_allowed(row, first + i), logit, -math.huge) or logit))
        end
      end
    end
    for _, T in ipairs(LOGITS) do
      if a.logits:is(T) and a.given.mask then
        write_all(T, true)
      elseif a.logits:is(T) then
        write_all(T, false)
      end
    end

    for row in groups(where(a.given.grad_out, a.rows, 0), { threads = 32, blocks = 1, name = "targets" }) do
      for place in range(row * per_row, (row + 1) * per_row) do
        local column = a.targets[place] - a.first
        if u64(column) < u64(a.n) then
          a.grad_logits[row][column] = of_targets[place]
        end
      end
    end
  end,
}
