-- jax.random.permutation.
local jax = require "compat.common.jax"
local permutations = require "common.permutations"
local sort = require "tombola.sort"

op "jax_permutation" {
  doc = "jax.random.permutation of 0 to n - 1: a few stable sorts by 32-bit keys.",
  jax.key(),
  output("out", index, { 1, "n" }, { strided = true }),

  body = function(a)
    local n = a.n
    expect(n <= u32.highest, "out has {} elements, but may have at most 2^32 - 1", n)
    permutations.expect_room(a.out, n)
    -- The least number for which n^3 <= (2^32 - 1)^passes.
    local passes = 1 + i64(n > 1625) + i64(n > 2642245)
    local keys, orders = workspace(u32, 3, 2), workspace(u32, passes - 1, n)
    for _ in groups(1, { name = "split_keys", threads = 32 }) do
      local key = a.key:load(0, 2)
      for pass = 0, 2 do
        keys[pass]:store(0, jax.child(key, 1))
        key = jax.child(key, 0)
      end
    end

    for pass in range(passes) do
      sort.rows {
        rows = 1,
        n = n,
        key_type = u32,
        bits = 32,
        key = function(_, i)
          return jax.bits(keys[pass]:load(0, 2), 0, i)
        end,
        place = function(_, position, i)
          local item = u32(i)
          if pass > 0 then
            item = orders[pass - 1][i]
          end
          if pass == passes - 1 then
            a.out[0][position] = i64(item)
          else
            orders[pass][position] = item
          end
        end,
      }
    end
  end,
}
