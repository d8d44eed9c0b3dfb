-- Fills from continuous distributions that take one word an element, or two for f64. f16 and bf16 are computed in f32.
local distributions = require "tombola.distributions"
local dtypes = require "common.dtypes"
local fills = require "common.fills"

--- The f64 just below x.
---@param x Value
---@return Value
local function just_below(x)
  local bits = bitcast(i64, x)
  return where(x == 0, -0x1p-1074, bitcast(f64, where(x > 0, bits - 1, bits + 1)))
end

op "uniform" {
  doc = "Fills out with uniform numbers: low <= x < high, after rounding. Takes 1 word an element, or 2 for f64.",
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("low", f64, { default = 0, finite = true }),
  scalar("high", f64, { default = 1, finite = true }),
  fills.slice(),

  body = function(a)
    expect(a.low < a.high, "low is {}, but must be below high, which is {}", a.low, a.high)
    dtypes.expect_in_range(a, "low")
    dtypes.expect_in_range(a, "high")
    local least = dtypes.by_type(a.out, dtypes.floats, function(T)
      return -dtypes.round_down(T, -a.low)
    end)
    local greatest = dtypes.by_type(a.out, dtypes.floats, function(T)
      return dtypes.round_down(T, just_below(a.high))
    end)
    expect(least <= greatest, "the type of out has no value from low, {}, to below high, {}", a.low, a.high)

    fills.floats(a, function(F)
      -- Half the span cannot overflow.
      local start, half_span = F(a.low), F(a.high * 0.5 - a.low * 0.5)
      local function sample(word)
        return fma(distributions.uniform(word, 2), half_span, start)
      end
      -- The word's scale can go into the span, unless that underflows.
      local step = half_span * 2.0 ^ (1 - F.precision)
      local function by_steps(word)
        return fma(distributions.uniform(word, 1 << F.precision), step, start)
      end
      return {
        values = fills.each(sample),
        quick = { values = fills.each(by_steps), is_same = step * 2.0 ^ (F.precision - 1) == half_span },
        lowest = F(least),
        highest = F(greatest),
        may_stray = start < F(least) or sample(~F.unsigned(0)) > F(greatest),
      }
    end)
  end,
}

op "normal" {
  doc = "Fills out with normal numbers, held within the finite range. Takes 1 word an element, or 2 for f64.",
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("mean", f64, { default = 0, finite = true }),
  scalar("std", f64, { default = 1, min = 0, finite = true, doc = "The standard deviation." }),
  fills.slice(),

  body = function(a)
    dtypes.expect_in_range(a, "mean")
    dtypes.expect_in_range(a, "std")
    fills.floats(a, function(F)
      local mean, std, largest = F(a.mean), F(a.std), F(dtypes.largest_of(a.out))
      local values = fills.each_normal(function(z)
        return fma(z, std, mean)
      end)
      return { values = values, lowest = -largest, highest = largest, may_stray = abs(mean) + 10 * std > largest }
    end)
  end,
}

op "exponential" {
  doc = "Fills out with exponential numbers, held above 0 and finite. Takes 1 word an element, or 2 for f64.",
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("rate", f64, { default = 1, above = 0, finite = true, doc = "One over the mean." }),
  fills.slice(),

  body = function(a)
    fills.floats(a, function(F)
      local mean, least, largest = F(1 / a.rate), F(dtypes.least_of(a.out)), F(dtypes.largest_of(a.out))
      local function sample(word)
        return distributions.exponential(word) * mean
      end
      local may_stray = (46 * mean > largest) | (mean * 2.0 ^ (-F.bits - 2) < least)
      return { values = fills.each(sample), lowest = least, highest = largest, may_stray = may_stray }
    end)
  end,
}

op "gumbel" {
  doc = "Fills out with standard Gumbel numbers. Takes 1 word an element, or 2 for f64.",
  generator("gen"),
  fills.out(dtypes.floats),
  fills.slice(),

  body = function(a)
    fills.floats(a, function()
      return { values = fills.each(distributions.gumbel) }
    end)
  end,
}
