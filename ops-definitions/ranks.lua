local keys = require "tombola.keys"
local tiles = require "tombola.tiles"
local selection = require "tombola.select"

op "argmax" {
  doc = "Finds the first maximum along the last axis. NaN ranks above everything.",
  input("x", keys.types, { "rows", "n" }, { strided = true }),
  output("indices", index, { "rows" }, { strided = true }),

  body = function(a)
    expect(a.n > 0 or a.rows == 0, "the rows of x are empty, so they have no maximum")
    selection.expect_room(a, "indices")
    keys.with(a.x, false, function(x)
      selection.best {
        rows = a.rows, n = a.n, keys = x,
        placer = function(row)
          return function(_, i)
            a.indices[row] = i
          end
        end,
      }
    end)
  end,
}

op "in_top_k" {
  doc = "Tells whether fewer than k scores of a row rank strictly above its target's, so ties pass. False for a target "
    .. "that is out of range or whose score is NaN.",
  input("scores", keys.types, { "rows", "n" }, { strided = true }),
  input("targets", index, { "rows" }, { strided = true }),
  output("out", u8, { "rows" }, { strided = true, boolean = true }),
  scalar("k", i64, { min = 0 }),

  body = function(a)
    local has_nan = a.scores:is(f16) | a.scores:is(bf16) | a.scores:is(f32) | a.scores:is(f64)
    keys.with(a.scores, false, function(scores)
      for row in groups(a.rows, tiles.row_groups(a.rows, a.n)) do
        local chosen, passes = a.targets[row], false
        if chosen >= 0 and chosen < a.n then
          local own, above = scores.of(a.scores[row])(chosen), sum(i64)
          scores.by_width(a.scores[row], function(key)
            for i in sweep(a.n, { unroll = 2 }) do
              above:add(i64(key(i) > own))
            end
          end)
          passes = above:get() < a.k and not (has_nan and ~own == 0)
        end
        a.out[row] = u8(passes)
      end
    end)
  end,
}
