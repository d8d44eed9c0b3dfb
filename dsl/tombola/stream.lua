--- The native stream: Philox4x32-10, with the generator's seed as the key and this counter, low word first:
---
---     bits 0..61: block number (offset / 4)     62..63: domain     64..127: the generator's stream
---
--- Domain 0 is the stream itself. Domain 1 holds its layers: further blocks behind each block, for draws that need more
--- words than one block has. Domain 2 makes child generators, and 3 belongs to the token samplers.
local ciphers = require "tombola.ciphers"

local stream = {}

-- The counter has no bits to spare, so layer k adds k times this to the key: the fraction of sqrt(2), made odd.
local LAYER_STEP = 0x6A09E667F3BCC909

local HIGH_MASK = (1 << 30) - 1

--- Gives the four u32 of the block `step` further on, or of a layer behind it. Layer 0 is the stream itself.
---@alias Blocks fun(step: Value|integer, layer?: Value|integer): Value[]

---@param gen Generator
---@param block Value|integer
---@param carries boolean whether a step may carry into the high word of the block number
---@return Blocks
---@return Value room
local function open(gen, block, carries)
  local seed, id, offset = gen:state()
  local number = (offset >> 2) + u64(block)
  local start, room = u32(number), (1 << 32) - i64(u32(number))
  return function(step, layer)
    gen:use_block(block + (is_staged(step) and i64(step) or step))
    assert(i64(step) < (carries and 1 << 32 or room), "step {} is beyond the room that stream.at gave", step)
    local key, low = seed, start + u32(step)
    local high = (carries and u32(number >> 32) + u32(low < start) or u32(number >> 32)) & HIGH_MASK
    if layer ~= nil then
      key, high = seed + u64(layer) * LAYER_STEP, high | u32(layer ~= 0) << 30
    end
    return ciphers.philox4x32({ u32(key), u32(key >> 32) }, { low, high, u32(id), u32(id >> 32) })
  end, room
end

--- In a kernel: opens the stream `block` blocks past the generator's offset. Steps may go up to 2^32 - 1. Afterwards
--- move the generator with `gen:advance(words)`, at four words to a block.
---@param gen Generator
---@param block Value|integer
---@return Blocks
function stream.from(gen, block)
  return (open(gen, i64(block), true))
end

--- The same, for steps that never carry into the block number's high word, which saves a few instructions.
---@param gen Generator
---@param block Value|integer
---@return Blocks
---@return Value room `step` must stay below this, which is at least 1. A checked run tests that
function stream.at(gen, block)
  return open(gen, i64(block), false)
end

--- Joins pairs of u32 into u64, the low half first.
---@param words Value[] an even number of u32
---@return Value[]
function stream.wide(words)
  local result = {}
  for j = 1, #words do
    if #words % 2 == 1 or not is_staged(words[j]) or words[j].type ~= u32 then
      error("stream.wide takes an even number of u32", 2)
    elseif j % 2 == 0 then
      result[j // 2] = u64(words[j - 1]) | u64(words[j]) << 32
    end
  end
  return result
end

return strict(stream, "stream")
