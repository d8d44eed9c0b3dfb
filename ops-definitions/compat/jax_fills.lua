-- jax.random's keys and elementwise distributions, for 32-bit types.
local fills = require "common.fills"
local jax = require "compat.common.jax"
local remainder = require "compat.common.remainder"
local xla = require "compat.common.xla"

op "jax_split" {
  doc = "jax.random.split: each row of out is a new key.",
  jax.key(),
  output("out", u32, { "n", 2 }, { any_sign = true }),

  body = function(a)
    for i in elements(a.n, { name = "children" }) do
      a.out[i]:store(0, jax.child(a.key:load(0, 2), i))
    end
  end,
}

op "jax_fold_in" {
  doc = "jax.random.fold_in. The result is also child `data` of a split.",
  jax.key(),
  output("out", u32, { 2 }, { any_sign = true, alias = "key" }),
  scalar("data", any_integer, { doc = "Only its low 32 bits count." }),

  body = function(a)
    for _ in groups(1, { name = "child", threads = 32 }) do
      a.out:store(0, jax.child(a.key:load(0, 2), a.data.bits & 0xFFFFFFFF))
    end
  end,
}

op "jax_bits" {
  doc = "jax.random.bits.",
  jax.key(),
  fills.out(u32, { any_sign = true }),

  body = function(a)
    jax.fill(a, function(bits)
      return bits
    end)
  end,
}

op "jax_uniform" {
  doc = "jax.random.uniform. Rounding can give high itself.",
  jax.key(),
  fills.out(f32),
  scalar("low", f32, { default = 0, finite = true }),
  scalar("high", f32, { default = 1, finite = true }),

  body = function(a)
    expect(a.low < a.high, "low is {}, but must be below high, which is {}", a.low, a.high)
    jax.fill(a, function(bits)
      return jax.uniform(bits, a.low, a.high)
    end)
  end,
}

op "jax_normal" {
  doc = "jax.random.normal, as XLA computes it on a CPU with FMA.",
  jax.key(),
  fills.out(f32),
  xla.release(),

  body = function(a)
    xla.with_draws(a, function(draws)
      jax.fill(a, draws.normal, { has_rare_branch = true })
    end)
  end,
}

op "jax_gumbel" {
  doc = "jax.random.gumbel in its default mode, as XLA computes it on a CPU with FMA.",
  jax.key(),
  fills.out(f32),
  xla.release(),

  body = function(a)
    xla.with_draws(a, function(draws)
      jax.fill(a, draws.gumbel)
    end)
  end,
}

op "jax_bernoulli" {
  doc = "jax.random.bernoulli in its default mode.",
  jax.key(),
  fills.out(u8, { boolean = true }),
  per_row("p", f32, "n", { min = 0, max = 1, doc = "The chance of a 1: one value, or one for each element." }),
  cause("bad_p", "p is not between 0 and 1"),
  status("status", "n"),

  body = function(a)
    jax.fill(a, jax.fraction, {
      emit = function(place, fractions)
        local i = place.index
        local p = a.p[i]
        place.store(a.out, { where(a.p:allows(p), u8(fractions[1] < p), u8.highest) })
        if not a.p:allows(p) then
          reject(i, "bad_p")
        end
      end,
    })
  end,
}

op "jax_randint" {
  doc = "jax.random.randint, with its modulo bias. The bounds are clipped to the type, and high <= low gives low.",
  jax.key(),
  fills.out { i32, u32 },
  scalar("low", i64, { default = 0 }),
  scalar("high", i64),

  body = function(a)
    local lowest = where(a.out:is(i32), i64(i32.lowest), 0)
    local highest = lowest + u32.highest
    local low, high = min(max(a.low, lowest), highest), min(max(a.high, lowest), highest)
    local count = where(high > low, u32(high - low) + u32(a.high > highest), 1)
    local reduce, root = remainder(count), (1 << 16) % count
    local weight = root * root % count
    jax.fill(a, function(upper, lower)
      return u32(low) + reduce(reduce(upper) * weight + reduce(lower))
    end, {
      keys = function(key)
        return { jax.child(key, 0), jax.child(key, 1) }
      end,
      emit = function(place, values)
        place.store(a.out:as(u32), values)
      end,
    })
  end,
}
