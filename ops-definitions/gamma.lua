-- The gamma distribution: a rejection sampler, with one source of random numbers for each element.
local elementary = require "tombola.math"
local fill = require "tombola.fill"
local fills = require "common.fills"
local random = require "tombola.random"

op "gamma" {
  doc = "Fills out with gamma numbers, held within the positive normal range. Takes 4 words an element.",
  types = { T = { f32, f64 } },
  generator("gen"),
  fills.out("T"),
  per_row("shape", f64, "n", { above = 0, finite = true, doc = "One value, or one for each element of out." }),
  scalar("scale", f64, { default = 1, above = 0, finite = true }),
  fills.slice(),
  cause("bad_shape", "shape is not positive and finite"),
  status("status", "n"),

  body = function(a)
    local T, total = a.T, fills.total(a)
    local least = elementary.least_normal(T)
    local function in_range(x)
      return min(max(x, least), T.highest)
    end
    local scale, log_scale = in_range(T(a.scale)), T(elementary.log(a.scale))
    local scale_fits = (a.scale >= least) & (a.scale <= T.highest)

    -- The scale can bring back into range what is out of range without it.
    local function draw(source, shape)
      local factor, exponent = source:gamma_parts(in_range(T(shape)))
      local standard = factor
      if shape < 1 then
        standard = factor * elementary.exp(exponent)
      end
      local x = standard * scale
      if rarely((standard < least) & (a.scale > 1)) then
        x = elementary.exp(elementary.log(factor) + log_scale + exponent)
      elseif T == f32 and rarely((shape > T.highest) | not scale_fits) then
        -- The spread of so large a shape is far below the last bit.
        x = T(where(shape > T.highest, shape, f64(standard)) * a.scale)
      end
      return in_range(x)
    end

    for i in elements(a.n, { name = T.name, unroll = fill.hints("heavy").unroll }) do
      local shape = a.shape[i]
      if a.shape:allows(shape) then
        a.out[i] = draw(random.source(a.gen, a.first + i), shape)
      else
        a.out[i] = 0 / 0
        reject(i, "bad_shape")
      end
    end
    random.advance(a.gen, total)
  end,
}
