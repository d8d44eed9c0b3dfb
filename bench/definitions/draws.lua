-- Normals as an author first draws them, to time beside the stock fill.
local random = require "tombola.random"

op "one_normal" {
  doc = "Draws one normal for each element.",
  generator("gen"),
  output("out", f32, { "n" }),

  body = function(a)
    for i, source in random.elements(a.gen, a.n) do
      a.out[i] = source:normal(f32)
    end
  end,
}

op "walk" {
  doc = "Adds up normals in a loop, and scales their sum to a standard normal.",
  generator("gen"),
  output("out", f32, { "n" }),
  scalar("steps", i64, { min = 1 }),

  body = function(a)
    for i, source in random.elements(a.gen, a.n) do
      local place = f32(0)
      for _ in range(a.steps) do
        place = place + source:normal(f32)
      end
      a.out[i] = place / sqrt(f32(a.steps))
    end
  end,
}
