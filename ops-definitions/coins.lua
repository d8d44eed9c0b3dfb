-- Operators that toss one coin an element.
local coins = require "common.coins"
local distributions = require "tombola.distributions"
local dtypes = require "common.dtypes"
local fill = require "tombola.fill"
local fills = require "common.fills"
local lists = require "tombola.lists"

op "bernoulli" {
  doc = "Fills out with 1 by chance p, rounded up to a multiple of 2^-32, and otherwise 0. Takes 1 word an element.",
  generator("gen"),
  fills.out(dtypes.numbers, { boolean = true }),
  coins.probability(),
  fills.slice(),
  coins.bad_data(),

  body = function(a)
    if a.p.is_tensor then
      fills.run(a, {
        word = u32,
        name = "each_element",
        others_dense = a.p.tensor:is_dense(),
        hints = fill.hints("medium"),
        emit = function(place, words)
          coins.toss_each(a, place, words, function(word, p)
            return distributions.chance(p)(word)
          end)
        end,
      })
    else
      local toss = distributions.chance(a.p.value)
      fills.run(a, {
        word = u32,
        emit = function(place, words)
          coins.store(place, a.out, lists.map(words, toss))
        end,
      })
    end
  end,
}

op "dropout" {
  doc = "Zeroes each element of x by chance p, and scales the rest by 1 / (1 - p). Takes 1 word an element.",
  coins.dropout_arguments(),
  fills.slice(),

  body = function(a)
    local dropped = distributions.chance(a.p)
    local scale = { f64 = 1 / (1 - a.p) }
    scale.f32 = f32(scale.f64)
    fills.run(a, {
      word = u32,
      others_dense = coins.dropout_is_dense(a),
      emit = function(place, words)
        local kept = lists.map(words, function(word)
          return not dropped(word)
        end)
        coins.drop(a, place, kept, function(x, keep)
          return where(keep, x * scale[x.type.name], 0)
        end)
      end,
    })
  end,
}
