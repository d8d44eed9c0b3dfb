local sampler = require "tombola.sampler"

op "sample_odd" {
  doc = "Samples among the tokens whose number is odd.",
  sampler.arguments(),
  body = function(a)
    sampler.run(a, {
      function(row)
        row:keep(function(token)
          return token.index % 2 == 1
        end)
      end,
    })
  end,
}
