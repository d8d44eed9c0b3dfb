--- The counter-based ciphers of Random123, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
--- 1, 2, 3" (2011), which is the source of every constant here. Each takes a key and a counter, as lists of staged
--- words, and returns a list of words as long as the counter.
local lists = require "tombola.lists"

local ciphers = {}

--- Refuses a list of the wrong length or type. Plain integers become words.
---@param words Value[]
---@param Word Type
---@param count integer
---@param what string
---@return Value[]
local function checked_words(words, Word, count, what)
  local is_right = #words == count
  for _, word in ipairs(words) do
    is_right = is_right and (not is_staged(word) or word.type == Word)
  end
  if not is_right then
    error(("the %s of this cipher is a list of %d %s"):format(what, count, Word), 3)
  end
  return lists.map(words, function(word)
    return Word(word)
  end)
end

---@param Word Type
---@param multipliers integer[]
---@param key_steps integer[]
---@param key Value[]
---@param counter Value[]
---@return Value[]
local function philox(Word, multipliers, key_steps, key, counter)
  local k0, k1 = table.unpack(checked_words(key, Word, 2, "key"))
  local x0, x1, x2, x3 = table.unpack(checked_words(counter, Word, 4, "counter"))
  for _ = 1, 10 do
    local p_high, p_low = mul_wide(x0, multipliers[1])
    local q_high, q_low = mul_wide(x2, multipliers[2])
    x0, x1, x2, x3 = q_high ~ (x1 ~ k0), q_low, p_high ~ (x3 ~ k1), p_low
    k0, k1 = k0 + key_steps[1], k1 + key_steps[2]
  end
  return { x0, x1, x2, x3 }
end

--- Philox4x32-10.
---@param key Value[] 2 u32
---@param counter Value[] 4 u32
---@return Value[]
function ciphers.philox4x32(key, counter)
  return philox(u32, { 0xD2511F53, 0xCD9E8D57 }, { 0x9E3779B9, 0xBB67AE85 }, key, counter)
end

--- Philox4x64-10.
---@param key Value[] 2 u64
---@param counter Value[] 4 u64
---@return Value[]
function ciphers.philox4x64(key, counter)
  local multipliers, key_steps = { 0xD2E7470EE14C6C93, 0xCA5A826395121157 }, { 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B }
  return philox(u64, multipliers, key_steps, key, counter)
end

--- How another system departs from the standard Threefry.
---@class ThreefryVariant
---@field mix? fun(a: Value, b: Value, rotation: integer): Value, Value in place of `a + b` and `(a + b) ~ rotl(b, r)`
---@field omit_last_key? boolean leaves out the addition after the last round

---@param a Value
---@param b Value
---@param rotation integer
---@return Value, Value
local function standard_mix(a, b, rotation)
  local total = a + b
  return total, total ~ rotl(b, rotation)
end

---@param Word Type
---@param parity integer
---@param rotations integer[][] for each pair of words, by round
---@param key Value[]
---@param counter Value[]
---@param variant ThreefryVariant
---@return Value[]
local function threefry(Word, parity, rotations, key, counter, variant)
  local mix, size = variant.mix or standard_mix, 2 * #rotations
  local schedule, x = checked_words(key, Word, size, "key"), checked_words(counter, Word, size, "counter")
  schedule[size + 1] = Word(parity)
  for j = 1, size do
    schedule[size + 1] = schedule[size + 1] ~ schedule[j]
  end
  local function add_key(number)
    for j = 1, size do
      local word = schedule[(number + j - 1) % (size + 1) + 1]
      x[j] = x[j] + (j == size and word + number or word)
    end
  end

  for turn = 0, 19 do
    if turn % 4 == 0 then
      add_key(turn // 4)
    end
    for pair, by_round in ipairs(rotations) do
      x[2 * pair - 1], x[2 * pair] = mix(x[2 * pair - 1], x[2 * pair], by_round[turn % 8 + 1])
    end
    x[2], x[size] = x[size], x[2]
  end
  if not variant.omit_last_key then
    add_key(5)
  end
  return x
end

--- Threefry2x32-20.
---@param key Value[] 2 u32
---@param counter Value[] 2 u32
---@return Value[]
function ciphers.threefry2x32(key, counter)
  return threefry(u32, 0x1BD11BDA, { { 13, 15, 26, 6, 17, 29, 16, 24 } }, key, counter, {})
end

--- Threefry4x64-20.
---@param key Value[] 4 u64
---@param counter Value[] 4 u64
---@param variant? ThreefryVariant
---@return Value[]
function ciphers.threefry4x64(key, counter, variant)
  local rotations = { { 14, 52, 23, 5, 25, 46, 58, 32 }, { 16, 57, 40, 37, 33, 12, 22, 32 } }
  return threefry(u64, 0x1BD11BDAA9FC1A22, rotations, key, counter, variant or {})
end

return strict(ciphers, "ciphers")
