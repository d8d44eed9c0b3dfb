-- Definitions as a user of version 0.1 writes them: the language, the random library and the sampler's stages.
local elementary = require "tombola.math"
local random = require "tombola.random"
local sampler = require "tombola.sampler"

op "draw_each" {
  doc = "Writes one draw of each kind into each row, the first by rejection.",
  generator("gen"),
  output("out", f32, { "rows", 6 }),

  body = function(a)
    for _ in groups(1) do
      for row in sweep(a.rows) do
        local source = random.source(a.gen, row)
        local x = source:normal(f32)
        while x < 1 do
          x = source:normal(f32)
        end
        a.out[row][0] = elementary.log(x)
        a.out[row][1] = source:uniform(f32)
        a.out[row][2] = source:exponential(f32)
        a.out[row][3] = source:gamma(f32(2.5))
        a.out[row][4] = f32(source:below(1000))
        a.out[row][5] = where(source:bernoulli(0.5), source:gumbel(f32), 0)
      end
    end
    random.advance(a.gen, a.rows)
  end,
}

op "summarize" {
  doc = "Of the values above a limit: their count, sum and greatest, the last index, and the count at odd places.",
  types = { T = { f32, f64 } },
  input("x", "T", { "rows", "n" }, { strided = true }),
  per_row("limit", f32, "rows", { default = 0 }),
  output("out", f32, { "rows", 5 }),
  cause("none_above", "no value is above the limit"),
  status("status", "rows"),

  body = function(a)
    expect(a.n <= 1024, "x has {} columns", a.n)
    local above = workspace(u8, a.rows * a.n)
    for row in groups(a.rows) do
      for i in sweep(a.n) do
        above[row * a.n + i] = u8(f32(a.x[row][i]) > a.limit[row])
      end
    end
    for row in groups(a.rows, { threads = 64 }) do
      local places, total, greatest, parity = list(1024, { i32 }), sum(f32), maximum(f32), histogram(2)
      for i in sweep(a.n) do
        if above[row * a.n + i] == 1 then
          places:append(i32(i))
          total:add(f32(a.x[row][i]))
          greatest:add(f32(a.x[row][i]))
          parity:add(i % 2, 1)
        end
      end
      if places:count() == 0 then
        reject(row, "none_above")
      else
        local last = places[1][places:count() - 1]
        a.out[row]:store(0, { f32(places:count()), total:get(), greatest:get(), f32(last), f32(parity[1]) })
      end
    end
  end,
}

op "sample_varied" {
  doc = "Top-k, then by a coin only the even tokens, top-p, and temperature last. Sums each request's probabilities.",
  sampler.arguments(),
  inout("mass", f32, { "requests" }),

  body = function(a)
    local function maybe_even(row)
      local heads = row:random("coin"):bernoulli(0.5)
      row:keep(function(token)
        return not heads or token.index % 2 == 0
      end)
    end
    local stages = sampler.stages
    sampler.run(a, { stages.top_k(40), maybe_even, stages.top_p(0.9), stages.temperature(0.7) }, function(row, token)
      a.mass[row.request] = a.mass[row.request] + row:distribution().probability(token)
    end)
  end,
}
