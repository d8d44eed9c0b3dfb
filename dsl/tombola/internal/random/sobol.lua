-- Sobol's sequence, in Gray-code order. Coordinate d of point p is the xor of d's direction numbers over the set bits
-- of p ~ p >> 1, read as a fraction of 32 bits.
local stream = require "tombola.stream"

local sobol = {}

sobol.DIMENSIONS = 1111

-- The scramble of dimension d is layer FIRST_LAYER - d behind the call's first block.
local FIRST_LAYER = -(1 << 32)

--- The direction numbers, by bit and dimension. They take a while to make, so only a definition that uses them does.
---@return Tensor
function sobol.directions()
  return (require "tombola.internal.random.sobol_directions")
end

--- The xor of `direction(bit)` over the set bits of the point's Gray code.
---@param point Value u32
---@param direction fun(bit: Value): Value
---@return Value u32
function sobol.word(point, direction)
  local code, word, bit = point ~ point >> 1, u32(0), i64(0)
  while code ~= 0 do
    word, code, bit = word ~ direction(bit) & -(code & 1), code >> 1, bit + 1
  end
  return word
end

--- What scrambles one dimension.
---@class Scramble
---@field matrix Value u32: the first column of a lower triangular Toeplitz matrix, whose diagonal is 1
---@field shift Value u32, to xor
---@field rest Value u32, whose top bits extend the shift to the 53 of an f64

---@param gen Generator
---@param dimension Value i64
---@return Scramble
function sobol.scramble(gen, dimension)
  local words = stream.at(gen, 0)(0, FIRST_LAYER - dimension)
  return { matrix = words[1] | 1 << 31, shift = words[2], rest = words[3] }
end

--- Multiplies a word by a scramble's matrix: Tezuka's i-binomial scramble, which has the variance of Owen's. It is
--- linear, so it can act on the direction numbers in place of the points.
---@param word Value
---@param matrix Value
---@return Value
function sobol.mix(word, matrix)
  local mixed = u32(0)
  while word ~= 0 do
    mixed, word, matrix = mixed ~ matrix & u32(i32(word) >> 31), word << 1, matrix >> 1
  end
  return mixed
end

--- In [0, 1).
---@param T Type f32 or f64
---@param word Value
---@param rest Value
---@return Value
function sobol.fraction(T, word, rest)
  if T == f32 then
    return f32(i32(word >> 8)) * 2.0 ^ -24
  end
  -- Processors convert signed integers more quickly, so this takes 1/2 out and puts it back.
  return fma(f64(i32(word ~ 1 << 31)), 2.0 ^ -32, fma(f64(i32(rest >> 11)), 2.0 ^ -53, 0.5))
end

return sobol
