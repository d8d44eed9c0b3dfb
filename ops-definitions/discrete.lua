-- Fills of raw bits and of integers.
local bounds = require "common.bounds"
local distributions = require "tombola.distributions"
local dtypes = require "common.dtypes"
local fills = require "common.fills"
local lists = require "tombola.lists"

op "bits" {
  doc = "Fills out with the stream's own words. Takes 1 word an element, or 2 for u64, the low half first.",
  types = { T = { u32, u64 } },
  generator("gen"),
  fills.out("T", { any_sign = true }),
  fills.slice(),

  body = function(a)
    fills.run(a, {
      word = a.T,
      emit = function(place, words)
        place.store(a.out, words)
      end,
    })
  end,
}

op "randint" {
  doc = "Fills out with integers, low <= x < high, all equally likely. Takes 1 word an element, or 2 for 64-bit types.",
  generator("gen"),
  fills.out(dtypes.numbers),
  scalar("low", any_integer, { optional = true, doc = "By default 0." }),
  scalar("high", any_integer, { optional = true, doc = "With both bounds left out: an integer type's whole range." }),
  fills.slice(),

  body = function(a)
    local lowest, highest = bounds.of_type(a.out, dtypes.numbers)
    expect(a.given.high or not a.given.low, "high is required when low is given")
    expect(a.given.high or not dtypes.is_any(a.out, dtypes.floats), "high is required when out holds floats")
    bounds.check(a, lowest, highest)
    local low = where(a.given.high, a.low.bits, u64(lowest))
    local count = where(a.given.high, a.high.bits, highest + 1) - low

    local function run(Signed, types)
      local start = Signed(low)
      fills.run(a, {
        word = Signed.unsigned,
        retrying = distributions.below(Signed.unsigned(count)),
        emit = function(place, steps)
          dtypes.store(place, a.out, types, lists.map(steps, function(step)
            return start + Signed(step)
          end))
        end,
      })
    end
    if dtypes.is_any(a.out, { i64, u64, f64 }) then
      run(i64, { u64, f64 })
    else
      run(i32, { u32, u8, u16, f32, f16, bf16 })
    end
  end,
}
