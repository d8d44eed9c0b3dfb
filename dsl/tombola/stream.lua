-- The native stream: Philox4x32-10, with the generator's seed as the key and this counter, low word first:
--
--     bits 0..61: block number (offset / 4)     62..63: domain     64..127: the generator's stream
--
-- Domain 0 is the stream itself. Domain 1 holds its layers: further blocks behind each block, for loops that need more
-- words than they were promised. Domain 2 makes child generators, and 3 belongs to the token samplers.
local ciphers = require "tombola.ciphers"

local stream = {}

local BLOCK_MASK = (1 << 62) - 1

-- The counter has no bits to spare, so layer k adds k times this to the key: the fraction of sqrt(2), made odd.
local LAYER_STEP = 0x6A09E667F3BCC909

---@alias Blocks fun(step: Value|integer, layer?: Value): Value[]

--- In a kernel: opens the stream `block` blocks past the generator's offset. The function returned gives the four
--- words of the block `step` further on, or of a layer (u32, 0 being the stream itself) behind it.
---@param gen Generator
---@param block Value|integer
---@return Blocks
---@return Value room `step` must stay below this, which is at least 1. So steps never carry, and cost less
function stream.at(gen, block)
  local seed, id, offset = gen:state()
  local number = ((offset >> 2) + u64(block)) & BLOCK_MASK
  local function words(step, layer)
    local key, high = seed, u32(number >> 32)
    if is_staged(layer) then
      key, high = seed + u64(layer) * LAYER_STEP, high | min(layer, 1) << 30
    end
    return ciphers.philox4x32({ u32(key), u32(key >> 32) }, { u32(number) + u32(step), high, u32(id), u32(id >> 32) })
  end
  return words, (1 << 32) - i64(u32(number))
end

--- Joins pairs of u32 into u64, the low half first.
---@param words Value[]
---@return Value[]
function stream.wide(words)
  local result = {}
  for j = 1, #words // 2 do
    result[j] = u64(words[2 * j - 1]) | u64(words[2 * j]) << 32
  end
  return result
end

return stream
