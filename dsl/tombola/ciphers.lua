-- The counter-based ciphers of Random123, from Salmon, Moraes, Dror and Shaw, "Parallel random numbers: as easy as
-- 1, 2, 3" (2011), which is the source of every constant here. Each takes a key and a counter, as lists of staged
-- words, and returns a list of words as long as the counter.
local ciphers = {}

---@alias Cipher fun(key: Value[], counter: Value[]): Value[]

---@param multipliers integer[]
---@param key_steps integer[]
---@return Cipher
local function philox(multipliers, key_steps)
  return function(key, counter)
    local k0, k1 = key[1], key[2]
    local x0, x1, x2, x3 = table.unpack(counter)
    for _ = 1, 10 do
      local p_high, p_low = mul_wide(x0, multipliers[1])
      local q_high, q_low = mul_wide(x2, multipliers[2])
      x0, x1, x2, x3 = q_high ~ (x1 ~ k0), q_low, p_high ~ (x3 ~ k1), p_low
      k0, k1 = k0 + key_steps[1], k1 + key_steps[2]
    end
    return { x0, x1, x2, x3 }
  end
end

--- Philox4x32-10: a key of 2 u32 and a counter of 4.
ciphers.philox4x32 = philox({ 0xD2511F53, 0xCD9E8D57 }, { 0x9E3779B9, 0xBB67AE85 })

--- Philox4x64-10: a key of 2 u64 and a counter of 4.
ciphers.philox4x64 = philox({ 0xD2E7470EE14C6C93, 0xCA5A826395121157 }, { 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B })

---@class ThreefryShape
---@field parity integer
---@field rotations integer[][] for each pair of words, by round

---@type ThreefryShape
ciphers.shape2x32 = { parity = 0x1BD11BDA, rotations = { { 13, 15, 26, 6, 17, 29, 16, 24 } } }

---@type ThreefryShape
ciphers.shape4x64 = {
  parity = 0x1BD11BDAA9FC1A22,
  rotations = { { 14, 52, 23, 5, 25, 46, 58, 32 }, { 16, 57, 40, 37, 33, 12, 22, 32 } },
}

---@param a Value
---@param b Value
---@param rotation integer
---@return Value, Value
local function standard_mix(a, b, rotation)
  local total = a + b
  return total, total ~ rotl(b, rotation)
end

--- Builds a Threefry of 20 rounds. `variant` serves systems that depart from the standard one.
---@param shape ThreefryShape
---@param variant? { mix: (fun(a: Value, b: Value, rotation: integer): Value, Value), omit_last_key: boolean }
---@return Cipher
function ciphers.threefry(shape, variant)
  local mix = variant and variant.mix or standard_mix
  local size = 2 * #shape.rotations
  return function(key, counter)
    local schedule, x = { table.unpack(key) }, { table.unpack(counter) }
    schedule[size + 1] = shape.parity
    for j = 1, size do
      schedule[size + 1] = schedule[size + 1] ~ key[j]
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
      for pair, rotations in ipairs(shape.rotations) do
        x[2 * pair - 1], x[2 * pair] = mix(x[2 * pair - 1], x[2 * pair], rotations[turn % 8 + 1])
      end
      x[2], x[size] = x[size], x[2]
    end
    if not (variant and variant.omit_last_key) then
      add_key(5)
    end
    return x
  end
end

--- Threefry2x32-20: a key and a counter of 2 u32.
ciphers.threefry2x32 = ciphers.threefry(ciphers.shape2x32)

--- Threefry4x64-20: a key and a counter of 4 u64.
ciphers.threefry4x64 = ciphers.threefry(ciphers.shape4x64)

return ciphers
