-- Fills that are made from the normal distribution. f16 and bf16 are computed in f32.
local distributions = require "tombola.distributions"
local draws = require "common.draws"
local dtypes = require "common.dtypes"
local elementary = require "tombola.math"
local fills = require "common.fills"

op "lognormal" {
  doc = "Fills out with exp(mean + std * z) for standard normals z, held above 0 and finite. Takes 4 words an element.",
  generator("gen"),
  fills.out(dtypes.floats),
  draws.parameter("mean", { default = 0, finite = true, doc = "Of the logarithm." }),
  draws.parameter("std", { default = 1, min = 0, finite = true, doc = "Of the logarithm." }),
  draws.rest("bad_parameter", "mean or std is not finite, or std is negative"),

  body = function(a)
    local limits = "mean and std must lie within the range of f32 unless out is f64"
    local function is_valid(F, mean, std)
      return (abs(F(mean)) < math.huge) & (std >= 0) & (F(std) < math.huge)
    end
    local least, largest = dtypes.least_of(a.out), dtypes.largest_of(a.out)

    if a.mean.is_tensor or a.std.is_tensor then
      dtypes.by_arithmetic(a.out, function(F, types)
        draws.fill(a, {
          parameters = { a.mean, a.std },
          limits = limits,
          cause = "bad_parameter",
          prepare = function(mean, std)
            return is_valid(F, mean, std), F(mean), F(std)
          end,
          draw = function(source, mean, std)
            return min(max(source:lognormal(mean, std), F(least)), F(largest))
          end,
          store = draws.float_store(types),
        })
      end)
    else
      -- An element's first normal is that of the `normal` fill, whose kernel gives the same bits more quickly.
      fills.floats(a, function(F)
        expect(is_valid(F, a.mean.value, a.std.value), limits)
        local values = fills.each_normal(function(z)
          return distributions.lognormal(z, F(a.mean.value), F(a.std.value))
        end)
        return { values = values, advance = 4, lowest = F(least), highest = F(largest), may_stray = not a.out:is(F) }
      end)
    end
  end,
}

op "truncated_normal" {
  doc = "Fills out with normal numbers, given that low <= x <= high, which holds after rounding too. The interval may "
    .. "lie far in a tail. Takes 4 words an element.",
  generator("gen"),
  fills.out(dtypes.floats),
  draws.parameter("mean", { default = 0, finite = true, doc = "Of the normal before it is cut." }),
  draws.parameter("std", { default = 1, above = 0, finite = true, doc = "Of the normal before it is cut." }),
  draws.parameter("low", { default = -math.huge, doc = "A value, and not a number of deviations." }),
  draws.parameter("high", { default = math.huge, doc = "Above low." }),
  draws.rest("bad_parameter", "mean or std is not finite, std is not positive, or no value lies from low to high"),

  body = function(a)
    dtypes.by_arithmetic(a.out, function(F, types)
      local largest, round_down = dtypes.largest_of(a.out), dtypes.rounding_down(a.out, types)
      draws.fill(a, {
        parameters = { a.mean, a.std, a.low, a.high },
        limits = "low must be below high, with a value of out's type between them, and mean and std must lie within "
          .. "the range of f32 unless out is f64",
        cause = "bad_parameter",
        has_costly_setup = F == f32,
        prepare = function(mean, std, low, high)
          local least, greatest = -round_down(min(-low, largest)), round_down(min(high, largest))
          local fits = (abs(F(mean)) < math.huge) & (std >= elementary.least_normal(F)) & (F(std) < math.huge)
          return fits & (low < high) & (least <= greatest), F(mean), F(std), F(low), F(high), F(least), F(greatest)
        end,
        draw = function(source, mean, std, low, high, least, greatest)
          return min(max(source:truncated_normal(mean, std, low, high), least), greatest)
        end,
        store = draws.float_store(types),
      })
    end)
  end,
}
