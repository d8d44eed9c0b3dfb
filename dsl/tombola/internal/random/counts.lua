-- Poisson and binomial counts by inversion: the count is the quantile of one 64-bit uniform. There is no rejection, so
-- the lanes of a vector finish together.
--
-- A small mean adds up probabilities from 0. A large one takes the normal's quantile and corrects it by a series, as in
-- M. Giles, "Approximation of the inverse Poisson cumulative distribution function" (2016). f64 defines the result.
-- An f32 estimate comes first, and stands whenever it is further from the next count than its error can be. A GPU
-- that draws many counts of one small mean has a table in its place.
local count_table = require "tombola.internal.random.count_table"
local elementary = require "tombola.math"
local normal = require "tombola.internal.random.normal"
local words = require "tombola.internal.random.words"

local counts = {}

--- A Poisson distribution, or a binomial one with p at most 1/2, in one float type.
---@class CountLaw
---@field mean Value
---@field variance Value
---@field skew Value|number 1 - 2p, which is 1 for a Poisson
---@field start fun(): Value, fun(k: Value|integer): Value the chance of 0, and k P(k) / P(k - 1)

-- The Cornish-Fisher expansion, with Sheppard's correction for whole numbers. The count is the floor of
--
--     mean + 1/2 + std z + term_1 + term_2 / std + term_3 / std^2 + ...
--
-- Term j is skew (j odd) or z (j even) times a polynomial in z^2, whose coefficients are polynomials in skew^2.
-- Both have their highest powers first.
local SERIES = {
  { { 1 / 6 }, { -1 / 6 } },
  { { 1 / 144, -1 / 48 }, { -7 / 144, 1 / 48 } },
  { { -1 / 2160, 1 / 240 }, { -7 / 6480, 7 / 720 }, { 1 / 405, -1 / 45 } },
  {
    { 1 / 69120, -1 / 1280, -13 / 23040 },
    { 1 / 2430, -59 / 17280, -1 / 1920 },
    { -433 / 622080, 349 / 34560, 181 / 23040 },
  },
  {
    { 1 / 544320, 13 / 90720, 5 / 12096 },
    { -1 / 26880, 97 / 120960, 43 / 48384 },
    { -923 / 6531840, -2591 / 1088640, -493 / 48384 },
    { 23 / 102060, -37 / 17010, 1 / 756 },
  },
  {
    { -139 / 348364800, -997 / 38707200, -2507 / 12902400, -97 / 2580480 },
    { -1451 / 3135283200, -58283 / 348364800, -72343 / 116121600, -1283 / 23224320 },
    { 289517 / 9405849600, 608771 / 1045094400, 266929 / 38707200, 34817 / 23224320 },
    { 289717 / 9405849600, 1107901 / 1045094400, 158167 / 116121600, -4511 / 7741440 },
  },
}

local SUMMED = 256 -- below this mean, the sum of chances defines the count

local FACTORIALS = { 1.0 }
for k = 2, 32 do
  FACTORIALS[k] = FACTORIALS[k - 1] * k
end

--- Everything in the series but the mean, as a polynomial in z. With the same parameters for all elements, the host
--- then works out its coefficients.
---@param law CountLaw
---@param terms integer
---@return Value[] coefficients highest first
---@return Value std
---@return Value inverse of std
local function series(law, terms)
  local T, std = law.mean.type, sqrt(law.variance)
  local inverse, skew = 1 / std, T(law.skew)
  local by_power, scale = { T(0.5), std }, T(1)
  for j = 1, terms do
    local factor = j % 2 == 1 and scale * skew or scale
    for k, in_skew in ipairs(SERIES[j]) do
      local place, coefficient = j + 4 - 2 * k, elementary.polynomial(in_skew, skew * skew)
      by_power[place] = by_power[place] ~= nil and fma(coefficient, factor, by_power[place]) or coefficient * factor
    end
    scale = scale * inverse
  end
  local coefficients = {}
  for place, coefficient in ipairs(by_power) do
    coefficients[#by_power + 1 - place] = coefficient
  end
  return coefficients, std, inverse
end

--- The f32 estimate for a mean below 12. The sum of chances is off by less than 2^-16, its inputs' rounding included.
---@param law CountLaw
---@param word Value u32
---@return Value count i32
---@return Value is_sure
local function estimate_by_sum(law, word)
  local margin = 2.0 ^ -16
  local scaled, growth = law.start() -- `scaled` is k! P(k)
  -- Each sum is taken from u + margin. The differences whose sign bit is clear give the count, and none of them may be
  -- within twice the margin. As unsigned bits the negative ones are the greatest, so the least is the one to test.
  local top, so_far = fma(words.fraction(word, 1 << 24), 2.0 ^ -24, margin), scaled
  local rest = number_bits(top - so_far)
  local count, nearest = 1 + (i32(rest) >> 31), rest
  for k = 1, #FACTORIALS do
    if k % 4 == 0 and i32(rest) < 0 then
      break
    end
    scaled = scaled * growth(k)
    so_far = fma(scaled, 1 / FACTORIALS[k], so_far)
    rest = number_bits(top - so_far)
    count, nearest = count + 1 + (i32(rest) >> 31), min(nearest, rest)
  end
  return count, (nearest > number_bits(f32(2 * margin))) & (count <= #FACTORIALS)
end

--- The f32 estimate for a mean from 12 to 2^20.
---@param law CountLaw
---@param word Value u32
---@return Value count i32
---@return Value is_sure
local function estimate_by_series(law, word)
  local z = normal.quantile(word)
  local coefficients, std, inverse = series(law, 3)
  local x, size = law.mean + elementary.polynomial(coefficients, z), fma(z, z, 2)
  -- The margin covers the terms left out, the error of z, and the rounding of the mean. Beyond 4.2 the word's low half
  -- begins to count.
  local margin = elementary.polynomial({ inverse * inverse * inverse * 0.001, 0, std * 6e-7, law.mean * 3e-7 }, size)
  return truncate(i32, x), (abs(x - round(x)) > margin) & (abs(z) < 4.2) & (x > 1)
end

---@param law CountLaw in f64
---@param word Value u64
---@return Value count i64
local function by_sum(law, word)
  local chance, growth = law.start()
  local count, rest = f64(0), words.fraction(word, 1) - chance
  -- Rounding can leave the sum just short of 1, so the loop also ends once the chances no longer count.
  while (rest >= 0) & ((chance > 2.0 ^ -60) | (count < law.mean)) do
    count = count + 1
    chance = chance * (growth(count) / count)
    rest = rest - chance
  end
  return i64(truncate(i32, count))
end

--- A distribution of counts. Its functions use nothing staged but the parameters, so that host code can call them too.
---@class CountFamily
---@field parameters Value[]
---@field is_valid fun(): Value
---@field law_in fun(F: Type): CountLaw a valid one in any case
---@field mean_error? fun(mean: Value): Value what rounding to f64 took from the mean

---@param supply Supply
---@param family CountFamily
---@param flip Value|integer a u32 to xor with both halves of the word
---@return Value count i64
---@return Value|true is_valid
local function quantile(supply, family, flip)
  local high, low = supply.halves()
  high = high ~ flip
  local entries = supply.tabulate and supply.tabulate(family.parameters, function(is_wanted)
    local law = family.law_in(f64)
    return count_table.make(law, is_wanted, family.is_valid() & (law.mean < SUMMED))
  end)
  local function whole_word()
    return u64(high) << 32 | u64(low() ~ flip)
  end
  if entries then
    return i64(count_table.look_up(entries, high, function()
      return i32(by_sum(family.law_in(f64), whole_word()))
    end)), true
  end

  local rough = family.law_in(f32)
  local estimate, is_sure = i32(0), false
  if rough.mean < 12 then
    estimate, is_sure = estimate_by_sum(rough, high)
  elseif rough.mean < 2.0 ^ 20 then
    estimate, is_sure = estimate_by_series(rough, high)
  end
  local count = i64(estimate)
  if rarely(not is_sure) then
    local law, word = family.law_in(f64), whole_word()
    if law.mean < SUMMED then
      count = by_sum(law, word)
    else
      local whole = floor(law.mean)
      local rest = law.mean - whole + (family.mean_error ~= nil and family.mean_error(law.mean) or 0)
      local deviation = elementary.polynomial((series(law, 6)), normal.quantile(word))
      count = i64(whole) + i64(truncate(i32, floor(rest + deviation)))
    end
  end
  return count, family.is_valid()
end

---@param supply Supply
---@param rate Value an f32 or f64
---@return Value count an i64, which is -1 unless the rate is from 0 to 2^52
function counts.poisson(supply, rate)
  local function is_valid()
    return (rate >= 0) & (rate <= 2.0 ^ 52)
  end
  local function law_in(F)
    local mean = F(where(is_valid(), rate, 0))
    return {
      mean = mean,
      variance = mean,
      skew = 1,
      start = function()
        return elementary.exp(-mean), function()
          return mean
        end
      end,
    }
  end
  local count, is_drawn = quantile(supply, { parameters = { rate }, is_valid = is_valid, law_in = law_in }, 0)
  return where(is_drawn, count, -1)
end

---@param supply Supply
---@param count Value an integer
---@param p Value an f32 or f64
---@return Value count an i64, which is -1 unless the count is from 0 to 2^53 and p from 0 to 1
function counts.binomial(supply, count, p)
  -- Above one half it counts the failures, from the word's other end.
  local function checked()
    local is_valid = (u64(i64(count)) <= 1 << 53) & (p >= 0) & (p <= 1)
    local flipped = is_valid & (p > 0.5)
    return where(is_valid, i64(count), 0), where(flipped, 1 - p, where(is_valid, p, 0)), flipped, is_valid
  end
  local family = { parameters = { count, p } }
  function family.is_valid()
    return (select(4, checked()))
  end
  function family.law_in(F)
    local trials, lesser = checked()
    local n, chance = F(trials), F(lesser)
    local mean = n * chance
    return {
      mean = mean,
      variance = mean * (1 - chance),
      skew = fma(chance, -2, 1),
      start = function()
        local odds = chance / (1 - chance)
        local first = (n + 1) * odds
        return elementary.exp(n * elementary.log1p(-chance)), function(k)
          return fma(odds, -k, first)
        end
      end,
    }
  end
  function family.mean_error(mean)
    local trials, lesser = checked()
    return fma(f64(trials), f64(lesser), -mean)
  end
  local trials, _, flipped = checked()
  local found, is_valid = quantile(supply, family, where(flipped, u32(u32.highest), 0))
  found = min(found, trials)
  return where(is_valid, where(flipped, trials - found, found), -1)
end

return counts
