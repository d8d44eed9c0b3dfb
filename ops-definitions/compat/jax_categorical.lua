-- jax.random.categorical: the argmax of logits with Gumbel noise.
local fill = require "tombola.fill"
local jax = require "compat.common.jax"
local xla = require "compat.common.xla"

--- An integer that is greatest for the first class with the highest noisy logit, NaN being above everything.
---@param a table
---@param gumbel fun(bits: Value): Value
---@param key Value[]
---@param row Value
---@param sample Value
---@param class Value
---@return Value
local function rank(a, gumbel, key, row, sample, class)
  local score = a.logits[row][class] + gumbel(jax.bits(key, sample * a.classes + class)) + 0
  local bits = bitcast(i32, score)
  return i64(bits ~ (bits >> 31 & i32.highest)) << 32 | i64(~u32(class))
end

--- A lane takes a short row, and a group a long one.
---@param a table
---@param gumbel fun(bits: Value): Value
local function choose_classes(a, gumbel)
  if a.classes <= 64 then
    for sample in elements(a.n, { name = "short_rows", unroll = 1 }) do
      local key, row, best = a.key:load(0, 2), sample % a.rows, i64(i64.lowest)
      for class in range(a.classes) do
        best = max(best, rank(a, gumbel, key, row, sample, class))
      end
      a.out[sample] = i64(~u32(best))
    end
  else
    local threads = min(ceil_div(a.classes, 128) * 32, 1024)
    for sample in groups(a.n, { name = "long_rows", threads = threads, max_threads = 1024 }) do
      local key, row, best = a.key:load(0, 2), sample % a.rows, maximum(i64)
      for class in sweep(a.classes, fill.hints("heavy")) do
        best:add(rank(a, gumbel, key, row, sample, class))
      end
      a.out[sample] = i64(~u32(best:get()))
    end
  end
end

op "jax_categorical" {
  doc = "jax.random.categorical with replacement, over the last axis of logits.",
  jax.key(),
  input("logits", f32, { "rows", "classes" }, { strided = true }),
  output("out", index, { "n" }, { strided = true, doc = "Any sample axes, then the leading axes of logits." }),
  dimension("n", { ends_with = "rows" }),
  xla.release(),

  body = function(a)
    expect(a.n % a.rows == 0, "out has {} elements, which is not a multiple of the {} rows of logits", a.n, a.rows)
    expect(a.classes > 0 or a.n == 0, "logits has no classes")
    expect(a.classes <= 1 << 31, "logits has {} classes, but may have at most 2^31", a.classes)

    xla.with_draws(a, function(draws)
      choose_classes(a, draws.gumbel)
    end)
  end,
}
