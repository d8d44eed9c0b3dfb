-- Chains of wide products, whose halves AVX-512 keeps in 64-bit lanes and AVX2 in crossed order, and stores of them.
-- These have no known answers: each target must agree with the interpreter.

local function round(words, key)
  local p_high, p_low = mul_wide(words[1], 0xD2511F53)
  local q_high, q_low = mul_wide(words[3], words[2] ~ words[4])
  return { q_high ~ (words[2] ~ key), q_low, p_high ~ (words[4] ~ 7), p_low }
end

local FINISHES = {
  { "plain", function(word) return word end },
  { "scaled", function(word) return number_bits(fma(f32(i32(word >> 8)), 0.3, 0.5)) end },
  { "unequal", function(word, key, part) return word * (key + part) end },
  { "varying", function(word, _, _, i) return word - u32(i) end },
  { "widened", function(word) return u32(u64(word) * 3 >> 2) end },
  { "multiplied", function(word, key, _, i) return (mul_wide(word + key, u32(i) + key)) end },
}

for number, finish in ipairs(FINISHES) do
  op("products_" .. finish[1]) {
    inout("x", u32, { "rows", "n" }),
    body = function(a)
      for row in groups(a.rows) do
        local key = u32(row + a.n) * 0x9E3779B9
        for i in sweep(a.n // 4, { unroll = 1 << (number - 1) % 4 }) do
          local words = round(round(round(a.x[row]:load(4 * i, 4), key), key + 1), key + 2)
          for part, word in ipairs(words) do
            words[part] = finish[2](word, key, part, i)
          end
          a.x[row]:store(4 * i, words)
        end
      end
    end,
  }
end
