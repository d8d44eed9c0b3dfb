-- A sampler's random numbers: Philox4x32-10 with the request's seed as the key, and a counter of the position, a tag
-- for each use, and a number within that use. The tag's word is in domain 3, which no generator reaches.
local ciphers = require "tombola.ciphers"
local stream = require "tombola.stream"

local randomness = { DRAW = 0, PROPOSAL = 1, ACCEPTANCE = 2, RESIDUAL = 3, TILE_NOISE = 4, NOISE = 5 }

local DOMAIN, NAMED = 3 << 30, 1 << 29

--- The tag for a name: the low 29 bits of its 32-bit FNV-1a hash, and bit 29.
---@param name string
---@return integer
function randomness.tag(name)
  local hash = 0x811C9DC5
  for _, byte in ipairs({ name:byte(1, -1) }) do
    hash = (hash ~ byte) * 0x01000193 & 0xFFFFFFFF
  end
  return hash & (NAMED - 1) | NAMED
end

---@param seed Value
---@param position Value
---@param tag integer
---@param number Value|integer
---@return Value[] four u32
function randomness.block(seed, position, tag, number)
  return ciphers.philox4x32({ u32(seed), u32(seed >> 32) },
    { u32(number), u32(DOMAIN | tag), u32(position), u32(position >> 32) })
end

--- A block as two u64.
---@param seed Value
---@param position Value
---@param tag integer
---@param number Value|integer
---@return Value
---@return Value
function randomness.pair(seed, position, tag, number)
  local words = stream.wide(randomness.block(seed, position, tag, number))
  return words[1], words[2]
end

return randomness
