-- Operators that use the random library as a user's would.
local ciphers = require "tombola.ciphers"
local distributions = require "tombola.distributions"
local random = require "tombola.random"

op "odd_then_any" {
  doc = "Draws words until one is odd, and then one more.",
  generator("gen"),
  output("out", u32, { "n", 2 }),

  body = function(a)
    for _ in groups(1) do
      for i in sweep(a.n) do
        local source, word = random.source(a.gen, i), u32(0)
        while word & 1 == 0 do
          word = source:bits(u32)
        end
        a.out[i]:store(0, { word, source:bits(u32) })
      end
    end
    random.advance(a.gen, a.n)
  end,
}

op "one_of_each" {
  doc = "Draws from each distribution in turn, outside any sweep.",
  generator("gen"),
  output("out", f64, { "n", 7 }),

  body = function(a)
    for i in groups(a.n, { threads = 32 }) do
      local source = random.source(a.gen, i)
      local draws = {
        source:uniform(f32),
        source:normal(f32),
        source:exponential(f64),
        source:gumbel(f32),
        source:bernoulli(0.25),
        source:below(i32(1024)),
        random.from(function(number)
          return ciphers.philox4x32({ u32(0), u32(0) }, { number, u32(0), u32(0), u32(0) })
        end):bits(u32),
      }
      for j, draw in ipairs(draws) do
        a.out[i][j - 1] = f64(draw)
      end
    end
    random.advance(a.gen, a.n)
  end,
}

op "from_words" {
  doc = "Gives the uniform, the cosine's normal at angle 0, the exponential and the Gumbel of chosen words.",
  types = { W = { u32, u64 } },
  input("words", "W", { "n" }),
  output("out", f64, { "n", 4 }),

  body = function(a)
    for i in groups(a.n, { threads = 32 }) do
      local word = a.words[i]
      local _, normal = distributions.normal_pair(word, a.W(0))
      local draws = { distributions.uniform(word), normal, distributions.exponential(word), distributions.gumbel(word) }
      for j, draw in ipairs(draws) do
        a.out[i][j - 1] = f64(draw)
      end
    end
  end,
}

op "at_the_edges" {
  doc = "Draws a gamma and an integer with each row's parameters, and then from a cipher that gives only zeros.",
  generator("gen"),
  input("parameters", f32, { "n" }),
  output("out", f32, { "n", 4 }),

  body = function(a)
    for _ in groups(1) do
      for i in sweep(a.n) do
        local source, x = random.source(a.gen, i), a.parameters[i]
        local stuck = random.from(function(number)
          return { number & 0, u32(0x80000000), u32(0xFFFFFFFF), u32(0) }
        end)
        a.out[i]:store(0, { source:gamma(x), f32(source:below(i32(x))), stuck:gamma(f32(1)), f32(stuck:below(i32(3))) })
      end
    end
    random.advance(a.gen, a.n)
  end,
}

op "in_rounds" {
  doc = "Fills each row in a launch of its own, and moves the generator after each.",
  generator("gen"),
  output("out", u32, { "rows", "n" }),

  body = function(a)
    for row in range(a.rows) do
      for i in groups(a.n, { threads = 32 }) do
        a.out[row][i] = random.source(a.gen, i):bits(u32)
      end
      random.advance(a.gen, a.n)
    end
  end,
}
