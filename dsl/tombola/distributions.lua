-- Turns random words, from any cipher, into samples. A u32 word gives an f32 and a u64 word an f64. Each function
-- says which ends of its range it can reach.
local elementary = require "tombola.math"
local lists = require "tombola.lists"

local distributions = {}

---@param word Value
---@return Type float
---@return Type signed
local function types_of(word)
  if word.type == u32 then
    return f32, i32
  elseif word.type == u64 then
    return f64, i64
  end
  error("a random word is a u32 or a u64", 3)
end

--- (word + 1/2) / 2^bits, with the word read as signed: in [-1/2, 1/2] and never 0. Floats are densest around 0, so
--- every bit of the word counts there.
---@param word Value
---@param scale integer a power of 2 to multiply by
---@return Value
local function centred(word, scale)
  local T, Signed = types_of(word)
  return fma(T(Signed(word)), scale * 2.0 ^ -T.bits, scale * 2.0 ^ (-T.bits - 1))
end

--- In [0, 1), from the word's top 24 or 53 bits.
---@param word Value
---@param scale? integer a power of 2 to multiply by
---@return Value
function distributions.uniform(word, scale)
  local T, Signed = types_of(word)
  return T(Signed(word >> (T.bits - T.precision))) * ((scale or 1) * 2.0 ^ -T.precision)
end

--- Two independent standard normals, by Box and Muller's method. They reach 6.66 (f32) or 9.41 (f64), and can be 0.
--- The radius carries a sign, so the angle need only cover half a circle and takes no reduction.
---@param radius_word Value
---@param angle_word Value
---@return Value, Value
function distributions.normal_pair(radius_word, angle_word)
  local T = types_of(radius_word)
  local size = sqrt(elementary.log_positive(abs(centred(radius_word, 2))) * -2)
  local radius = bitcast(T, number_bits(size) ~ radius_word & T.unsigned(1) << (T.bits - 1))
  local sine, cosine = elementary.half_circle(centred(angle_word, 1))
  return radius * sine, radius * cosine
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
    while any_unfit() do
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

--- Gamma with scale 1, by Marsaglia and Tsang's rejection method (2000). It can underflow to 0 for a tiny shape.
---@param shape Value a positive, finite f32 or f64
---@param draw fun(): Value[] gives four fresh words of the shape's width at each call
---@return Value
function distributions.gamma(shape, draw)
  local T = shape.type
  local d = where(shape < 1, shape + 1, shape) - 1 / 3
  local c = (1 / 3) / sqrt(d)
  local result, spare = T(0), T.unsigned(0) -- luacheck: ignore 311 (the loop needs their types)
  repeat
    local words = draw()
    local x = distributions.normal_pair(words[1], words[2])
    local t = c * x
    local growth = t * fma(t, t + 3, 3)
    -- The log of the chance to accept. Its terms cancel for small t, and then a series takes over.
    local direct = fma(d, fma(elementary.log1p(t), 3, -growth), x * x * 0.5)
    local series = (x * t) * (x * t) * elementary.polynomial({ 1 / 21, -1 / 18, 1 / 15, -1 / 12 }, t)
    local small = abs(t) < (T == f32 and 2.0 ^ -5 or 2.0 ^ -10)
    result, spare = where(small, fma(d, growth, d), d * ((1 + t) * (1 + t) * (1 + t))), words[4]
    -- For t <= -1 the log is -infinity or NaN, and the test fails as it should.
    local accepted = -distributions.exponential(words[3]) < where(small, series, direct)
  until accepted
  if shape < 1 then
    result = result * elementary.exp(-distributions.exponential(spare) / shape)
  end
  return result
end

return distributions
