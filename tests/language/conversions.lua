-- Conversions: integers wrap, floats saturate, and nothing rounds twice.
local known = require("support.known")

local NAN, INFINITY = 0 / 0, math.huge

known.in_lanes("integers_convert", function(opaque, is)
  is(u64(opaque(i8, -1)), 0xffffffffffffffff)
  is(i64(opaque(u8, 255)), 255)
  is(i8(opaque(u32, 0x180)), -128)
  is(f32(opaque(i32, 5) > 0), 1)
  is(f32(opaque(u32, 0xffffffff)), 0x1p32)
  is(f32(opaque(i32, 16777217)), 16777216)
  is(f32(opaque(u64, 0x8000008000000001)), 0x1.000002p63)
  is(f32(opaque(i64, -0x4000004000000001)), -0x1.000002p62)
  is(f64(opaque(u64, 0x8000000000000401)), 0x1.0000000000001p63)
end)

for _, T in ipairs({ f32, f64 }) do
  known.in_lanes(T.name .. "_saturates", function(opaque, is)
    for _, I in ipairs({ i8, u16, i32, u32, i64, u64 }) do
      is(I(opaque(T, NAN)), 0)
      is(I(opaque(T, INFINITY)), I.highest)
      is(I(opaque(T, -1e30)), I.lowest)
      is(I(opaque(T, -0.75)), 0)
    end
    is(i32(opaque(T, 0x1p31)), i32.highest)
    is(u32(opaque(T, 0x1p31)), 0x80000000)
    is(u64(opaque(T, 0x1p63)), 0x8000000000000000)
    is(truncate(i32, opaque(T, -7.9)), -7)
  end)
end

known.in_lanes("halves_convert", function(opaque, is)
  local function f16_bits(T, x) return bitcast(u16, f16(opaque(T, x))) end
  local function bf16_bits(T, x) return bitcast(u16, bf16(opaque(T, x))) end
  is(f16_bits(f32, 1 + 0x1p-11), 0x3c00)
  is(f16_bits(f32, 1 + 0x3p-11), 0x3c02)
  is(f16_bits(f32, 65519), 0x7bff)
  is(f16_bits(f32, -65520), 0xfc00)
  is(f16_bits(f32, 0x1p-25), 0)
  is(f16_bits(f32, 0x3p-25), 2)
  is(f16_bits(f32, 0x1.ffcp-15), 0x0400)
  is(f16_bits(f64, 1 + 0x1p-11 + 0x1p-40), 0x3c01)
  is(bf16_bits(f32, 1 + 0x1p-8), 0x3f80)
  is(bf16_bits(f32, f32.highest), 0x7f80)
  is(bf16_bits(f32, -0x1p-133), 0x8001)
  is(bf16_bits(i64, 0x4040000000000001), 0x5e81)
  is(f32(bitcast(f16, opaque(u16, 0x8001))), -0x1p-24)
  is(f32(bitcast(f16, opaque(u16, 0x7bff))), 65504)
  is(f32(bitcast(f16, opaque(u16, 0xfc00))), -INFINITY)
  is(f64(bitcast(bf16, opaque(u16, 0x4049))), 3.140625)
  is(f32(opaque(f64, 0x1p-150 + 0x1p-200)), 0x1p-149)
end)

-- The value of each 8-bit float that is not negative, from the formats' definition.
for T, last in pairs({ [f8e4m3] = 0x7e, [f8e5m2] = 0x7b }) do
  local fraction_bits, bias, list = T.precision - 1, T == f8e4m3 and 7 or 15, {}
  for bits = 0, last do
    local field, fraction = bits >> fraction_bits, bits % (1 << fraction_bits) / (1 << fraction_bits)
    list[bits + 1] = field == 0 and fraction * 2.0 ^ (1 - bias) or (1 + fraction) * 2.0 ^ (field - bias)
  end
  local numbers = constants(f32, list)

  known.in_group(T.name .. "_rounds_to_nearest_even", function(opaque, is)
    local right = sum(i32)
    for i in sweep(opaque(i64, 2 * last)) do
      local below, sign, sign_bit = i >> 1, where(i & 1 == 1, f32(-1), 1), u8(i << 7)
      local middle = (numbers[below] + numbers[below + 1]) * sign / 2
      local function gives(x, bits)
        right:add(i32(bitcast(u8, T(x)) == u8(bits) | sign_bit))
      end
      right:add(i32(f32(bitcast(T, u8(below) | sign_bit)) == numbers[below] * sign))
      gives(numbers[below] * sign, below)
      gives(middle, below + (below & 1))
      gives(middle * (1 - 0x1p-23), below)
      gives(f64(middle) * (1 + 0x1p-50), below + 1)
    end
    is(right:get(), 10 * last)
    is(f32(bitcast(T, opaque(u8, last))), T.highest)
    is(f32(bitcast(T, opaque(u8, 0xff))), 0 / 0)
    is(bitcast(u8, T(opaque(f32, 0 / 0))), T == f8e4m3 and 0x7f or 0x7e)
    is(f32(T(opaque(f32, -1e6))), T == f8e4m3 and -448 or -math.huge)
    is(f32(T(opaque(f32, math.huge))), T == f8e4m3 and 448 or math.huge)
  end)
end

known.in_lanes("the_highest_u64_is_not_negative", function(_, is)
  is(f64(u64.highest), 0x1p64)
  is(u64.highest // 3, 0x5555555555555555)
  is(u64.highest > 1, true)
end)
