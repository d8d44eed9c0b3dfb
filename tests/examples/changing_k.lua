-- A sampler whose last step sends its row's next call another way.
local sampler = require "tombola.sampler"

op "changing_k" {
  sampler.arguments(),
  inout("k", i32, { "requests" }),
  input("change", i32, { "requests" }),

  body = function(a)
    local function k_of(row)
      return a.k[row.request]
    end
    sampler.run(a, { sampler.stages.top_k(k_of) }, function(row)
      a.k[row.request] = k_of(row) + a.change[row.request]
    end)
  end,
}
