--- Turns random words, from any cipher, into samples. A u32 word gives an f32 and a u64 word an f64. Each function
--- says which ends of its range it can reach. To draw in an operator, start with `tombola.random`.
local elementary = require "tombola.math"
local gamma = require "tombola.internal.random.gamma"
local lists = require "tombola.lists"
local normal = require "tombola.internal.random.normal"
local random_words = require "tombola.internal.random.words"

local distributions = {}

local centred, types_of = random_words.centred, random_words.types_of

-- A word is unfit less than half of the time, so only a broken cipher gets this far.
local MOST_ATTEMPTS = 128

--- In [0, 1), from the word's top 24 or 53 bits.
---@param word Value
---@param scale? integer a power of 2 to multiply by
---@return Value
function distributions.uniform(word, scale)
  if scale and (scale < 1 or scale & scale - 1 ~= 0) then
    error(("the scale of a uniform must be a power of 2, not %s"):format(scale), 2)
  end
  return random_words.fraction(word, scale or 1)
end

--- Two independent standard normals, by Box and Muller's method. They reach 6.66 (f32) or 9.41 (f64), and can be 0.
--- The radius carries a sign, so the angle need only cover half a circle and takes no reduction.
---@param radius_word Value
---@param angle_word Value
---@return Value
---@return Value
function distributions.normal_pair(radius_word, angle_word)
  local T = types_of(radius_word)
  local size = sqrt(elementary.log_positive(abs(centred(radius_word, 2))) * -2)
  local radius = bitcast(T, number_bits(size) ~ radius_word & T.unsigned(1) << (T.bits - 1))
  local sine, cosine = elementary.half_circle(centred(angle_word, 1))
  return radius * sine, radius * cosine
end

--- The standard normal whose quantile is (word + 1/2) / 2^bits, so it grows with the word, as quasi-random points and
--- paired runs need. It reaches 6.34 (f32) or 9.16 (f64).
---@param word Value
---@return Value
function distributions.normal_quantile(word)
  return normal.quantile(word)
end

--- exp(mean + std * z), held within the positive normal range.
---@param z Value a standard normal
---@param mean Value finite, and of z's type
---@param std Value the same
---@return Value
function distributions.lognormal(z, mean, std)
  return normal.exponentiated(z, mean, std)
end

--- -log u, for u = (word + 1/2) / 2^bits. Every bit counts at both ends: it lies in [2^-33, 22.9] or [2^-65, 45.1].
---@param word Value
---@return Value
function distributions.exponential(word)
  local near = centred(word, 1)
  local upper = near < 0
  local u = where(upper, near + 1, near)
  local lost = where(upper, (u - 1) - near, 0)
  return lost - elementary.log_positive(u)
end

--- A standard Gumbel, in [-3.2, 22.9] or [-3.9, 45.1].
---@param word Value
---@return Value
function distributions.gumbel(word)
  return -elementary.log_positive(distributions.exponential(word))
end

--- Makes a test of u32 words that passes with probability p, rounded up to a multiple of 2^-32.
---@param p Value an f32 or f64 in [0, 1]
---@return fun(word: Value): Value
function distributions.chance(p)
  if not (is_staged(p) and p.type.is_float) then
    error("a chance is an f32 or an f64; give it its type, as in f64(0.5)", 2)
  end
  local passing = -floor(p * -2.0 ^ 32)
  local certain, limit = passing >= 2.0 ^ 32, u32(passing)
  return function(word)
    return certain | (word < limit)
  end
end

--- Makes a sampler of integers below `count`, with no bias, by D. Lemire's method (2019). The sampler calls
--- `draw(attempt)` for a list of words, and returns as many integers, each from the first fit word in its position.
---@param count Value a u32 or u64; 0 stands for 2^bits
---@return fun(draw: fun(attempt?: Value): Value[]): Value[]
function distributions.below(count)
  types_of(count)
  local threshold, whole = (0 - count) % count, count == 0
  return function(draw)
    local words = lists.map(draw(), function(word)
      return variable(word)
    end)
    local function any_unfit()
      local least = words[1]:get() * count
      for j = 2, #words do
        least = min(least, words[j]:get() * count)
      end
      return least < threshold
    end

    local attempt = u32(0)
    while any_unfit() & (attempt < MOST_ATTEMPTS) do
      attempt = attempt + 1
      for j, fresh in ipairs(draw(attempt)) do
        words[j]:set(where(words[j]:get() * count < threshold, fresh, words[j]:get()))
      end
    end
    return lists.map(words, function(word)
      return where(whole, word:get(), (mul_wide(word:get(), count)))
    end)
  end
end

--- A gamma with scale 1 as `factor * exp(exponent)`, which cannot underflow. The factor is NaN if the shape is
--- negative, infinite or NaN.
---@param shape Value an f32 or f64
---@param draw fun(): Value[] gives four fresh words of the shape's width at each call
---@return Value factor
---@return Value exponent 0 for a shape of 1 or more
function distributions.gamma_parts(shape, draw)
  if not (is_staged(shape) and shape.type.is_float) then
    error("the shape of a gamma is an f32 or an f64; give it its type, as in f32(2.5)", 2)
  end
  return gamma.plain(shape, function()
    local words = draw()
    return distributions.normal_pair(words[1], words[2]), distributions.exponential(words[3]), words[4]
  end, distributions.exponential)
end

--- A gamma with scale 1, by Marsaglia and Tsang's rejection method (2000). It can underflow to 0 for a tiny shape, and
--- is NaN for one that is negative, infinite or NaN.
---@param shape Value an f32 or f64
---@param draw fun(): Value[] gives four fresh words of the shape's width at each call
---@return Value
function distributions.gamma(shape, draw)
  return gamma.join(distributions.gamma_parts(shape, draw))
end

--- x rounded to one of its two neighbours in a narrower type. It goes away from 0 if the word, as a fraction, is below
--- the share of the way that x has come. A value beyond the type's range converts as usual.
---@param T Type f16, bf16, f8e4m3 or f8e5m2
---@param x Value an f32
---@param word Value a u32
---@return Value
function distributions.stochastic_round(T, x, word)
  if not (T.is_float and T.bits < 32 and is_staged(x) and x.type == f32 and types_of(word) == f32) then
    error(("stochastic_round takes an f32 to f16, bf16, f8e4m3 or f8e5m2, not %s to %s"):format(x, T), 2)
  end
  local bits = number_bits(min(abs(x), T.highest))
  local rounded
  if T == bf16 then
    -- The exponents are the same, so a carry out of the dropped bits does it.
    rounded = bits + (~word >> 16) & 0xFFFF0000
  else
    local binade = max(bits & 0x7F800000, number_bits(f32(elementary.least_normal(T))))
    local spacing = binade - (T.precision - 1 << 23)
    local steps = bitcast(f32, bits) * bitcast(f32, 0x7F000000 - spacing)
    local whole = floor(steps)
    local goes_up = i32(word >> 1) < truncate(i32, (steps - whole) * 2.0 ^ 31)
    rounded = number_bits(where(goes_up, whole + 1, whole) * bitcast(f32, spacing))
  end
  return T(where(abs(x) <= T.highest, bitcast(f32, rounded | bitcast(u32, x) & 0x80000000), x))
end

return strict(distributions, "distributions")
