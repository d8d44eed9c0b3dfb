-- Fractions made from random words: an f32 from a u32, and an f64 from a u64.
local words = {}

--- Refuses anything but a random word.
---@param word Value
---@return Type float
---@return Type signed
function words.types_of(word)
  if not is_staged(word) or word.type ~= u32 and word.type ~= u64 then
    error("a random word is a u32 or a u64", 3)
  elseif word.type == u32 then
    return f32, i32
  end
  return f64, i64
end

--- The word's top 24 or 53 bits, as a fraction in [0, 1).
---@param word Value
---@param scale number a power of 2 to multiply by
---@return Value
function words.fraction(word, scale)
  local T, Signed = words.types_of(word)
  return T(Signed(word >> (T.bits - T.precision))) * (scale * 2.0 ^ -T.precision)
end

--- In (0, 1], from all of the word's bits but the last.
---@param word Value
---@return Value
function words.above_zero(word)
  local T, Signed = words.types_of(word)
  return fma(T(Signed(word >> 1)), 2.0 ^ (1 - T.bits), 2.0 ^ -T.bits)
end

--- (word + 1/2) / 2^bits, with the word read as signed: in [-1/2, 1/2] and never 0. A word from the upper half gives
--- u - 1 in place of u. Floats are densest around 0, so every bit counts at both ends of the words' range.
---@param word Value
---@param scale number a power of 2 to multiply by
---@return Value
function words.centred(word, scale)
  local T, Signed = words.types_of(word)
  return fma(T(Signed(word)), scale * 2.0 ^ -T.bits, scale * 2.0 ^ (-T.bits - 1))
end

return words
