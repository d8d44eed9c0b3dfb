-- Float operations: one rounding each, subnormals kept, signed zeros, and NaNs that show as one pattern.
local known = require("support.known")

local NAN, INFINITY = 0 / 0, math.huge

known.in_lanes("floats_round_once", function(opaque, is)
  local x = opaque(f32, 1 + 0x1p-12)
  is(x * x - (1 + 0x1p-11), 0)
  is(fma(x, x, -(1 + 0x1p-11)), 0x1p-24)
  -- The product is a tie that only the addend breaks, so this fails where f64 stands in for the fused operation.
  is(fma(x, x, opaque(f32, 0x1p-80)), 1 + 0x1p-11 + 0x1p-23)
  local y = opaque(f64, 1 + 0x1p-27)
  is(fma(y, y, -(1 + 0x1p-26)), 0x1p-54)
  is(opaque(f32, 1) / 3, 0x1.555556p-2)
  is(sqrt(opaque(f32, 2)), 0x1.6a09e6p0)
  is(opaque(f32, 0x1p-126) * 0.5, 0x1p-127)
  is(opaque(f32, 0x1p-149) + opaque(f32, 0x1p-149), 0x1p-148)
  is(opaque(f64, 0x1p-1074) > 0, true)
end)

known.in_lanes("floats_round_to_integers", function(opaque, is)
  for _, T in ipairs({ f32, f64 }) do
    is(round(opaque(T, 2.5)), 2)
    is(round(opaque(T, 3.5)), 4)
    is(round(opaque(T, -0.5)), -0.0)
    is(round(opaque(T, 0x1p23 + 1)), 0x1p23 + 1)
    is(ceil(opaque(T, -0.25)), -0.0)
    is(ceil(opaque(T, 2.25)), 3)
    is(floor(opaque(T, -0.25)), -1)
    is(floor(opaque(T, -0.0)), -0.0)
    is(floor(opaque(T, -INFINITY)), -INFINITY)
  end
end)

known.in_lanes("nans_and_zeros", function(opaque, is)
  local odd_nan = bitcast(f32, opaque(u32, 0xffc12345))
  is(bitcast(u32, odd_nan), 0xffc12345)
  is(bitcast(u32, odd_nan + 1), 0x7fc00000)
  is(bitcast(u64, sqrt(opaque(f64, -1))), 0x7ff8000000000000)
  is(bitcast(u16, f16(odd_nan)), 0x7e00)
  is(bitcast(u16, bf16(odd_nan)), 0x7fc0)
  is(odd_nan == opaque(f32, NAN), false)
  is(odd_nan ~= opaque(f32, NAN), true)
  is(odd_nan >= 0, false)
  is(min(odd_nan, 1), 1)
  is(max(1, odd_nan), NAN)
  is(min(opaque(f32, 0.0), -0.0), -0.0)
  is(max(opaque(f32, 0.0), -0.0), -0.0)
  is(-opaque(f64, 0.0), -0.0)
  is(abs(opaque(f32, -0.0)), 0.0)
end)

-- ptxas turns these into its own minimum and maximum, which give another NaN.
known.in_lanes("a_picked_nan_is_canonical", function(opaque, is)
  local quiet, signalling = bitcast(f32, opaque(u32, 0xffc12345)), bitcast(f32, opaque(u32, 0x7f812345))
  local clamped = signalling
  if clamped < 2 then
    clamped = 2
  end
  is(bitcast(u32, quiet), 0xffc12345)
  is(bitcast(u32, where(quiet > 1, 1, quiet)), 0x7fc00000)
  is(bitcast(u32, clamped), 0x7fc00000)
  is(min(signalling, 1), 1)
  is(max(bitcast(f64, opaque(u64, 0x7ff0000000000001)), 1), 1)
end)

known.in_lanes("a_picked_zero_keeps_its_sign", function(opaque, is)
  local plus, minus = opaque(f32, 0.0), opaque(f32, -0.0)
  is(where(minus < 0, 0, minus), -0.0)
  is(where(plus > -0.0, -0.0, plus), 0.0)
  is(min(minus, 0.0), 0.0)
  is(max(0.0, minus), -0.0)
end)
