-- Random permutations. Short keys make the sort fast, and the ties that they cause are shuffled exactly.
local permutations = require "common.permutations"
local random = require "tombola.random"

op "randperm" {
  doc = "Fills each row of out with 0 to n - 1 in a random order, all equally likely. Takes 4 words an element.",
  generator("gen"),
  output("out", index, { "rows", "n" }, { strided = true }),

  body = function(a)
    permutations.expect_room(a.out, a.n)
    -- Whole bytes, with at least 16 possible keys for each element while 32 bits allow it.
    local bits = min(ceil_div(68 - i64(leading_zeros(max(a.n, 1) - 1)), 8) * 8, 32)
    permutations.by_keys {
      rows = a.rows,
      n = a.n,
      row = function(row)
        return a.out[row]
      end,
      key_type = u32,
      bits = bits,
      key = function(row, i)
        return random.source(a.gen, row * a.n + i):bits(u32) >> (32 - bits)
      end,
      chooser = function(row, position)
        local source = random.source(a.gen, row * a.n + position):skip(1)
        return function(count)
          return source:below(count)
        end
      end,
    }
    random.advance(a.gen, a.rows * a.n)
  end,
}
