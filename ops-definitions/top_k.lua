local keys = require "tombola.keys"
local selection = require "tombola.select"

op "top_k" {
  doc = "Finds the k best entries along the last axis, k being the outputs' last extent. NaN ranks above everything, "
    .. "-0 equals +0, and ties go to the lower index. With k = n this is a stable sort.",
  input("x", keys.types, { "rows", "n" }, { strided = true }),
  output("values", keys.types, { "rows", "k" }, { strided = true, like = "x", optional = true }),
  output("indices", index, { "rows", "k" }, { strided = true, optional = true }),
  scalar("largest", boolean, { default = true, doc = "Otherwise the smallest values win." }),
  scalar("sorted", boolean, { default = true, doc = "Otherwise the winners come in index order." }),

  body = function(a)
    expect(a.given.values or a.given.indices, "values and indices are both left out; give at least one")
    expect(a.k <= a.n, "k, the outputs' last extent, is {}, but x has only {} entries in a row", a.k, a.n)
    selection.expect_room(a, "indices")
    keys.with(a.x, not a.largest, function(x)
      selection.rows {
        rows = a.rows, n = a.n, k = a.k, sorted = a.sorted, keys = x,
        placer = function(row)
          return function(position, i, key)
            if a.given.indices then
              a.indices[row][position] = i
            end
            if a.given.values then
              x.switch(function(Bits)
                local bits, is_known = Bits(0), false
                if key ~= nil and target.gpu then -- which would wait long for each winner's memory
                  bits, is_known = x.element_of(key, Bits)
                end
                a.values:as(Bits)[row][position] = is_known and bits or a.x:as(Bits)[row][i]
              end)
            end
          end
        end,
      }
    end)
  end,
}
