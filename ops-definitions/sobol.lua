-- Quasi-random points.
local sobol = require "tombola.sobol"

op "sobol" {
  doc = "Fills each row of out with a point of Sobol's sequence, in [0, 1). Without a generator the points are "
    .. "SciPy's with scramble=False. A generator scrambles them, and moves on by 4 words: to continue a scrambled "
    .. "sequence in another call, give that a copy of the generator as it was.",
  generator("gen", { default = false, doc = "Scrambles the points." }),
  output("out", { f32, f64 }, { "points", "dimensions" }, { doc = "At most 1,111 dimensions." }),
  scalar("first", i64, { default = 0, min = 0, max = 1 << 32, doc = "The number of the first point." }),

  body = function(a)
    sobol.fill {
      first = a.first,
      gen = a.gen,
      scrambles = a.given.gen | a.given.gen_state,
      out = a.out,
    }
  end,
}
