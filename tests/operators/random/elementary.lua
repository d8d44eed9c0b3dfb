-- Applies one function of tombola.math to a tensor. The order is that of the table in test_math.c.
local elementary = require "tombola.math"
local fill = require "tombola.fill"

local functions = {
  elementary.exp,
  elementary.log,
  elementary.log1p,
  function(x)
    return (elementary.sincos(x))
  end,
  function(x)
    return (select(2, elementary.sincos(x)))
  end,
  elementary.erfinv,
  elementary.lgamma,
  elementary.exp2,
  elementary.expm1,
  elementary.log2,
  elementary.tanh,
  elementary.erf,
  elementary.erfc,
}

op "apply" {
  doc = "Applies a function to each element.",
  types = { T = { f32, f64 } },
  input("x", "T", { "n" }),
  output("y", "T", { "n" }),
  scalar("which", i32),

  body = function(a)
    for number, apply in ipairs(functions) do
      for _ in groups(i64(a.which == number - 1)) do
        for i in sweep(a.n, fill.hints("heavy")) do
          a.y[i] = apply(a.x[i])
        end
      end
    end
  end,
}

op "to_the_power" {
  doc = "Raises each element of x to that of y.",
  types = { T = { f32, f64 } },
  input("x", "T", { "n" }),
  input("y", "T", { "n" }),
  output("z", "T", { "n" }),

  body = function(a)
    for _ in groups(1) do
      for i in sweep(a.n, fill.hints("heavy")) do
        a.z[i] = elementary.pow(a.x[i], a.y[i])
      end
    end
  end,
}
