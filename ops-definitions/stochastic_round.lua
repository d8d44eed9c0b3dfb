-- Rounding to a narrow float type with no bias, as training in low precision needs.
local distributions = require "tombola.distributions"
local fill = require "tombola.fill"
local fills = require "common.fills"
local lists = require "tombola.lists"

op "stochastic_round" {
  doc = "Rounds each element of x to one of its two neighbours in the type of out, by chances that leave no bias. "
    .. "A value that the type holds is unchanged, and one beyond its range converts as usual. Takes 1 word an element.",
  types = { T = { bf16, f16, f8e4m3, f8e5m2 } },
  generator("gen"),
  fills.out("T"),
  input("x", f32, { "n" }, { strided = true }),
  fills.slice(),

  body = function(a)
    fills.run(a, {
      word = u32,
      others_dense = a.x:is_dense(),
      hints = fill.hints("medium"),
      emit = function(place, words)
        place.store(a.out, lists.map(place.load(a.x), function(x, j)
          return distributions.stochastic_round(a.T, x, words[j])
        end))
      end,
    })
  end,
}
