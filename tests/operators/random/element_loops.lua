-- Operators that draw through random.elements, as a user's would.
local count_table = require "tombola.internal.random.count_table"
local elementary = require "tombola.math"
local random = require "tombola.random"

op "mixed_draws" {
  doc = "Draws outside any branch, past the limit of shared words, in a branch that some elements take, and in a loop.",
  generator("gen"),
  output("out", f64, { "n", 18 }),
  scalar("first", i64),
  scalar("total", i64, { optional = true }),

  body = function(a)
    local total = where(a.given.total, a.total, a.first + a.n)
    for i, source in random.elements(a.gen, a.n, { first = a.first, total = total }) do
      local out = a.out[i]
      out[0], out[1], out[2] = f64(source:normal(f32)), source:uniform(f64), source:normal(f64)
      for j = 3, 6 do
        out[j] = f64(source:bits(u32))
      end
      out[7] = (a.first + i) % 3 == 0 and f64(source:bits(u32)) or -1
      for turn in range(5) do
        out[8 + 2 * turn] = f64(source:normal(f32))
        out[9 + 2 * turn] = f64(source:bits(u32))
      end
    end
  end,
}

op "two_loops" {
  doc = "Fills out with words in two axes, and then xors the words of a second loop into it.",
  generator("gen"),
  output("out", u32, { "rows", "n" }),

  body = function(a)
    for row, i, source in random.elements(a.gen, a.rows, a.n) do
      a.out[row][i] = source:bits(u32)
    end
    for row, i, source in random.elements(a.gen, a.rows, a.n) do
      a.out[row][i] = a.out[row][i] ~ source:bits(u32)
    end
  end,
}

op "counts_of_words" {
  doc = "Gives the count that each chosen word leads to: a Poisson's with the mean p if trials is negative.",
  input("words", u64, { "n" }),
  output("out", i64, { "n" }),
  scalar("trials", i64),
  scalar("p", f64),

  body = function(a)
    for i in elements(a.n, { unroll = 1 }) do
      local source = random.from(function()
        return { u32(a.words[i]), u32(a.words[i] >> 32), u32(0), u32(0) }
      end)
      a.out[i] = a.trials < 0 and source:poisson(a.p) or source:binomial(a.trials, a.p)
    end
  end,
}

op "counts_by_table" {
  doc = "Gives the Poisson count that a GPU's table has for each high half of a word, or -1 where it is not sure.",
  input("words", u32, { "n" }),
  output("out", i32, { "n" }),
  scalar("rate", f64),

  body = function(a)
    local function start()
      return elementary.exp(-a.rate), function()
        return a.rate
      end
    end
    local entries = count_table.make({ start = start }, boolean(true), boolean(true)).entries
    for i in elements(a.n, { unroll = 1, width = 1 }) do
      a.out[i] = count_table.look_up(entries, a.words[i], function()
        return i32(-1)
      end)
    end
  end,
}

op "sums_of_counts" {
  doc = "Sums up counts between other draws. A rate in a tensor keeps a GPU from making a table.",
  generator("gen"),
  output("before", i64, { "rows", "n" }),
  output("total", f64, {}),
  per_row("rate", f64, "rows"),

  body = function(a)
    local running, total = prefix_sum(i64), sum(f64)
    local function draw(rate_of)
      for row, i, source in random.elements(a.gen, a.rows, a.n) do
        total:add(f64(source:uniform(f32)))
        a.before[row][i] = running:add(source:poisson(rate_of(row)) + i64(source:bits(u32) & 3))
      end
    end
    if a.rate.is_tensor then
      draw(function(row) return a.rate[row] end)
    else
      local rate = a.rate.value
      draw(function() return rate end)
    end
    for _ in groups(1) do
      a.total[0] = total:get()
    end
  end,
}

op "with_parameter" {
  doc = "Gives each row's parameter to the draws that no stock fill shows as they are.",
  generator("gen"),
  input("parameters", f32, { "n" }),
  output("out", f32, { "n", 11 }),

  body = function(a)
    for i, source in random.elements(a.gen, a.n, { unroll = 1 }) do
      local x = a.parameters[i]
      local shares = source:dirichlet { x, 1, 2 }
      a.out[i]:store(0, {
        shares[1], shares[2], shares[3], source:gamma(x), source:beta(x, 1), source:lognormal(0, x),
        source:truncated_normal(0, x, 1, 2), f32(source:poisson(x)), f32(source:binomial(10, x)),
        source:sobol(f32, i64(floor(x))), f32(source:stochastic_round(bf16, x)),
      })
    end
  end,
}

op "sobol_draws" {
  doc = "Takes each coordinate from an element's source.",
  generator("gen"),
  output("out", f64, { "points", "dimensions" }),
  scalar("first", i64),

  body = function(a)
    for point, source in random.elements(a.gen, a.points, { first = a.first }) do
      for dimension in range(a.dimensions) do
        a.out[point][dimension] = source:sobol(f64, dimension)
      end
    end
  end,
}

op "two_dice" {
  doc = "Draws twice below a count at which half of the words are unfit.",
  generator("gen"),
  output("out", u32, { "n", 2 }),

  body = function(a)
    for i, source in random.elements(a.gen, a.n) do
      a.out[i]:store(0, { source:below(u32(0x80000001)), source:below(u32(0x80000001)) })
    end
  end,
}
