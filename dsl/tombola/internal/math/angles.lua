-- The sine and the cosine, with the reduction of an angle of any size.
local floats = require "tombola.internal.math.floats"

local angles = {}

local format_of, polynomial = floats.format_of, floats.polynomial

--- Payne and Hanek's reduction: multiplies a large, finite, positive x by just those bits of 1 / (2 pi) that decide
--- the fraction of a turn.
---@param x Value
---@return Value r within pi / 4 of zero
---@return Value quadrant
local function reduce_large_angle(x)
  local T, c, Signed = format_of(x)
  local Word, width, fraction_bits = T.unsigned, T.bits, T.precision - 1
  local bits = number_bits(x)
  local significand = bits & ((1 << fraction_bits) - 1) | (1 << fraction_bits)
  local skipped = (bits >> fraction_bits) - (floats.exponent_bias(T) + fraction_bits - width)
  local first_word, shift = skipped // width, skipped % width

  local words = {}
  for j = 1, 4 do
    words[j] = Word(c.turns_per_radian[j])
    for first = 1, #c.turns_per_radian - 4 do
      words[j] = where(first_word == first, c.turns_per_radian[first + j], words[j])
    end
  end
  for j = 1, 3 do
    words[j] = words[j] << shift | words[j + 1] >> 1 >> (width - 1 - shift)
  end
  local carried, middle = mul_wide(significand, words[2])
  local low = middle + (mul_wide(significand, words[3]))
  -- `low` is read as signed below, so its top bit carries too.
  local high = significand * words[1] + carried + Word(low < middle) + (low >> (width - 1))

  local quadrant = (high + (1 << (width - 3))) >> (width - 2)
  local rest = Signed(high - (quadrant << (width - 2)))
  local head = T(rest)
  local tail = fma(T(Signed(low)), 2.0 ^ -width, T(rest - truncate(Signed, head)))
  local r = fma(head, c.half_pi[1], fma(head, c.half_pi[2], tail * c.half_pi[1]))
  return r * 2.0 ^ (2 - width), Signed(quadrant)
end

--- `sincos` for |x| up to 2^15 (f32) or 2^30 (f64), or with `any_size` for every x.
---@param x Value
---@param any_size boolean
---@return Value, Value
function angles.sincos(x, any_size)
  local T, c = format_of(x)
  local size, limit = abs(x), T == f32 and 2.0 ^ 15 or 2.0 ^ 30
  local k, quadrant = floats.nearest_multiple(min(size, limit), 2 / math.pi)
  local r = fma(k, -c.half_pi[3], fma(k, -c.half_pi[2], fma(k, -c.half_pi[1], size)))
  if any_size and size > limit then
    r, quadrant = reduce_large_angle(size)
    r = where(size < math.huge, r, floats.not_a_number(T))
  end
  local z = r * r
  local sine, cosine = fma(polynomial(c.sin, z) * z, r, r), fma(polynomial(c.cos, z), z, 1)
  local odd = quadrant & 1 == 1
  sine, cosine = where(odd, cosine, sine), where(odd, sine, cosine)
  sine = where((quadrant & 2 == 2) ~= (x < 0), -sine, sine)
  return where(x == 0, x, sine), where((quadrant + 1) & 2 == 2, -cosine, cosine)
end

return angles
