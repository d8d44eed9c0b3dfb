-- Where a source's words come from. Its distributions are written once, over any supply.
local distributions = require "tombola.distributions"
local stream = require "tombola.stream"

local supplies = {}

---@class Supply
---@field block fun(): Value[] four fresh u32
---@field word fun(W: Type): Value a u32 or u64
---@field normal fun(T: Type): Value
---@field gamma fun(shape: Value): Value, Value as `distributions.gamma_parts`
---@field skip fun(count: Value|integer)

---@param W Type u32 or u64
---@param block Value[]
---@return Value[]
local function as_words(W, block)
  return W == u64 and stream.wide(block) or block
end

---@param W Type u32 or u64
---@param next_block fun(): Value[]
---@return Value[] words four, from as many blocks as that takes
local function four_words(W, next_block)
  local words = as_words(W, next_block())
  if #words < 4 then
    words[3], words[4] = table.unpack(as_words(W, next_block()))
  end
  return words
end

--- Each draw takes a whole block, and leaves the words that it does not need.
---@param blocks fun(number: Value): Value[]
---@return Supply
function supplies.by_blocks(blocks)
  local taken, supply = variable(u32(0)), {}
  function supply.skip(count)
    taken:set(taken:get() + u32(count))
  end
  function supply.block()
    local words = blocks(taken:get())
    if type(words) ~= "table" or is_staged(words) or #words ~= 4 or not is_staged(words[1]) or words[1].type ~= u32 then
      error("the function given to random.from must return a list of four u32", 2)
    end
    supply.skip(1)
    return words
  end
  function supply.word(W)
    return as_words(W, supply.block())[1]
  end
  function supply.normal(T)
    local words = as_words(T.unsigned, supply.block())
    return (distributions.normal_pair(words[1], words[2]))
  end
  function supply.gamma(shape)
    return distributions.gamma_parts(shape, function()
      return four_words(shape.type.unsigned, supply.block)
    end)
  end
  return supply
end

return supplies
