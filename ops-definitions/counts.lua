-- Fills of counts, each the quantile of one 64-bit uniform.
local draws = require "common.draws"
local dtypes = require "common.dtypes"
local fills = require "common.fills"

local TYPES = { i32, f32, f64, i64 }

--- Marks a bad element with -1, or in a float type with NaN.
---@param out Tensor
---@param i Value
---@param count Value
---@param is_valid Value
local function store_count(out, i, count, is_valid)
  dtypes.switch(out, { u32, u64, f32, f64 }, function(T)
    local x = where(is_valid, count, -1)
    if T.is_float then
      -- Most processors have no vector instruction that converts 64 bits.
      x = where(is_valid, rarely(count > i32.highest) and T(count) or T(i32(count)), 0 / 0)
    end
    out:as(T)[i] = T(x)
  end)
end

op "poisson" {
  doc = "Fills out with Poisson counts. A float type rounds those that it cannot hold. Takes 4 words an element.",
  generator("gen"),
  fills.out(TYPES),
  draws.parameter("rate", { min = 0, max = 2.0 ^ 52, doc = "The mean: at most 2e9 if out is i32." }),
  draws.rest("bad_rate", "rate is negative, NaN or too large"),

  body = function(a)
    local most = where(a.out:is(i32), f64(2e9), 2.0 ^ 52)
    draws.fill(a, {
      parameters = { a.rate },
      limits = "rate may be at most 2e9 when out is i32",
      cause = "bad_rate",
      has_costly_setup = true,
      prepare = function(rate)
        return (rate >= 0) & (rate <= most), rate
      end,
      draw = function(source, rate)
        return source:poisson(rate)
      end,
      store = store_count,
    })
  end,
}

op "binomial" {
  doc = "Fills out with how many of count trials succeed. A float type rounds those that it cannot hold. Takes 4 words "
    .. "an element.",
  generator("gen"),
  fills.out(TYPES),
  draws.parameter("count", { min = 0, max = 1 << 53, doc = "The trials: below 2^31 if out is i32." }, i64),
  draws.parameter("p", { min = 0, max = 1, doc = "The chance of each." }),
  draws.rest("bad_parameter", "count is negative or too large, or p is not between 0 and 1"),

  body = function(a)
    local most = where(a.out:is(i32), i32.highest, 1 << 53)
    draws.fill(a, {
      parameters = { a.count, a.p },
      limits = "count must be below 2^31 when out is i32",
      cause = "bad_parameter",
      has_costly_setup = true,
      prepare = function(count, p)
        return (count >= 0) & (count <= most) & a.p:allows(p), count, p
      end,
      draw = function(source, count, p)
        return source:binomial(count, p)
      end,
      store = store_count,
    })
  end,
}
