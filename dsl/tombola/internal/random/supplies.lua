-- Where a source's words come from. Its distributions are written once, over any supply.
local distributions = require "tombola.distributions"
local gamma = require "tombola.internal.random.gamma"
local lists = require "tombola.lists"
local random_words = require "tombola.internal.random.words"
local stream = require "tombola.stream"

local supplies = {}

-- How many words of an element may come from shared blocks, which is part of the streams' definition. With this many
-- elements in a chunk they take 32 KB of scratch.
local SHARED_WORDS = 8
local CHUNK = 1024

local SPARE_BLOCKS = 128 -- as many as `distributions.below` can ask for

---@class Supply
---@field block fun(): Value[] four fresh u32
---@field word fun(W: Type): Value a u32 or u64
---@field halves fun(): Value, fun(): Value a u64's high half, and a function for its low half, which is seldom needed
---@field attempts fun(W: Type): fun(attempt?: Value): Value a word, and others for `distributions.below` to try
---@field reserve fun(count: integer): fun(number: Value|integer): Value[] sets blocks aside, to encipher on demand
---@field normal fun(T: Type): Value
---@field gamma fun(shape: Value): Value, Value as `distributions.gamma_parts`
---@field skip fun(count: Value|integer)
---@field tabulate? fun(parameters: Value[], make: MakeTable): Tensor? the table, in scratch, if this kernel has one
---@field gen? Generator
---@field element? Value its number, if the words are a generator's

--- A table of u32 that speeds up a distribution.
---@class DrawTable
---@field entries Tensor
---@field size integer
---@field is_filled Value

--- In host code: fills the table if that is wanted, and the distribution's parameters allow it.
---@alias MakeTable fun(is_wanted: Value): DrawTable

--- What a kernel leaves for its twin, which draws from a table.
---@class LoopTables
---@field are_worthwhile Value|false
---@field made? DrawTable
---@field drawn? { words: integer } how many of an element's words came from shared blocks

--- A twin's elements are cheap, so it takes longer chunks, as far as their words leave room.
---@param tables LoopTables
---@param is_twin boolean
---@return integer elements
function supplies.chunk_size(tables, is_twin)
  return is_twin and CHUNK * math.max(4 // math.max(tables.drawn.words, 1), 1) or CHUNK
end

---@param W Type u32 or u64
---@param block Value[]
---@return Value[]
local function as_words(W, block)
  return W == u64 and stream.wide(block) or block
end

---@param W Type u32 or u64
---@param next_block fun(number: integer): Value[]
---@return Value[] words four, from as many blocks as that takes
local function four_words(W, next_block)
  local words = as_words(W, next_block(0))
  if #words < 4 then
    words[3], words[4] = table.unpack(as_words(W, next_block(1)))
  end
  return words
end

--- Each draw takes a whole block, and leaves the words that it does not need.
---@param blocks fun(number: Value): Value[]
---@param gen? Generator
---@param element? Value
---@return Supply
function supplies.by_blocks(blocks, gen, element)
  local taken, supply = variable(u32(0)), { gen = gen, element = element }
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
  function supply.reserve(count)
    local first = taken:get()
    supply.skip(count)
    return function(number)
      return blocks(first + u32(number))
    end
  end
  function supply.attempts(W)
    return function()
      return supply.word(W)
    end
  end
  function supply.halves()
    local words = supply.block()
    return words[2], function()
      return words[1]
    end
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

--- What one block makes: four or two values of one type.
---@class BlockKind
---@field type Type
---@field of fun(block: Value[]): Value[]

---@param T Type
---@return BlockKind words if T is u32 or u64, and otherwise normals
local function kind_of(T)
  return {
    type = T,
    of = function(block)
      local values = as_words(T.unsigned, block)
      for j = 1, T.is_float and #values or 0, 2 do
        values[j], values[j + 1] = distributions.normal_pair(values[j], values[j + 1])
      end
      return values
    end,
  }
end

--- Hands out the values of one block after another. While the lanes of a vector draw in step, as in a counted loop,
--- `left` is the same in all of them, and the test is one scalar branch.
---@param kind BlockKind
---@param next_block fun(): Value[]
---@return fun(): Value
local function queue(kind, next_block)
  local left, cells = variable(i32(0)), {}
  for j = 1, 128 // kind.type.bits do
    cells[j] = variable(kind.type(0))
  end
  return function()
    if left:get() == 0 then
      for j, value in ipairs(kind.of(next_block())) do
        cells[j]:set(value)
      end
      left:set(#cells)
    end
    local value = cells[1]:get()
    for j = 2, #cells do
      cells[j - 1]:set(cells[j]:get())
    end
    left:set(left:get() - 1)
    return value
  end
end

--- One value for each element of a chunk, made ahead of its sweep as a fill would make them.
---@param kind BlockKind
---@param chunk Chunk
---@param place ChunkPlace
---@param layer integer
---@return Value
local function shared(kind, chunk, place, layer)
  local size = 128 // kind.type.bits
  -- Normals travel as their bits, which spares the store its test for NaN.
  return bitcast(kind.type, chunk.before(function()
    local values = scratch(kind.type.unsigned, chunk.size + size)
    local skipped = place.is_aligned and 0 or place.first % size
    local blocks = stream.from(place.gen, place.first // size)
    for step in sweep(ceil_div(chunk.count + skipped, size), place.hints(kind.type)) do
      values:store(step * size, lists.map(kind.of(blocks(step, layer)), function(value)
        return kind.type.is_float and number_bits(value) or value
      end))
    end
    return values:from(skipped)
  end)[chunk.index])
end

--- Where a chunk lies in the generator's stream.
---@class ChunkPlace
---@field gen Generator
---@field first Value the number of its first element
---@field is_aligned boolean whether that is sure to be a multiple of 4
---@field hints fun(T: Type): table for a sweep that makes shared values of that type

--- An element's own blocks, from some layer up, and the queues that they feed.
---@class Track
---@field reserve fun(count: integer): fun(number: Value|integer): Value[]
---@field queues table<Type, fun(): Value>

---@param blocks fun(layer: Value): Value[]
---@param first_layer integer
---@return Track
local function new_track(blocks, first_layer)
  local layer, track = variable(u64(first_layer)), { queues = {} }
  -- A rejection loop reserves all the blocks that it might need. The layer, and so the key, then stays the same in all
  -- lanes however often each one tries.
  function track.reserve(count)
    local first = layer:get()
    layer:set(first + count)
    return function(number)
      return blocks(first + u64(number))
    end
  end
  for _, T in ipairs { u32, u64, f32, f64 } do
    track.queues[T] = queue(kind_of(T), function()
      return track.reserve(1)(0)
    end)
  end
  return track
end

--- Every word of a block is used. The first draws that all elements make come from blocks that neighbours share:
---
---     layer 0, -1, -2, ...     | 0 1 2 3 | 4 5 6 7 | ...     a layer for each such draw; element numbers, by block
---     layer 1, 2, 3, ...       |    0    |    1    | ...     later ones, and those in counted loops
---     layer 2^62, ...          |    0    |    1    | ...     those under a condition
---
--- The last have a track of their own, or they would put the queues of neighbouring lanes out of step, and nearly every
--- draw would then wait for some lane's refill.
---@param chunk Chunk
---@param place ChunkPlace
---@param tables LoopTables
---@return Supply
function supplies.packed(chunk, place, tables)
  local chunk_blocks = chunk.before(function()
    return stream.from(place.gen, place.first)
  end)
  local function own_block(layer)
    return chunk_blocks(chunk.index, layer)
  end
  local steady, conditional = new_track(own_block, 1), new_track(own_block, 1 << 62)
  local function track()
    if chunk.is_in_inner_sweep() then
      error("an element's source cannot be shared by the iterations of a sweep; loop with range(n), or give each "
        .. "iteration a source of its own with random.elements(gen, rows, n)", 3)
    end
    if chunk.is_in_ranges_only() then
      return steady
    end
    chunk.note_divergence()
    return conditional
  end

  local so_far = { draws = 0, words = 0, has_table = false }
  local function next_value(T)
    if not chunk.is_unconditional() or so_far.words + T.bits // 32 > SHARED_WORDS then
      return track().queues[T]()
    end
    so_far.draws, so_far.words = so_far.draws + 1, so_far.words + T.bits // 32
    return shared(kind_of(T), chunk, place, 1 - so_far.draws)
  end

  local supply = { gen = place.gen, element = place.first + chunk.index, word = next_value, normal = next_value }
  function supply.reserve(count)
    return track().reserve(count)
  end
  function supply.block()
    return supply.reserve(1)(0)
  end
  function supply.attempts(W)
    local first, spare_blocks = next_value(W), supply.reserve(SPARE_BLOCKS)
    return function(attempt)
      return attempt == nil and first or as_words(W, spare_blocks(attempt - 1))[1]
    end
  end
  function supply.halves()
    local high, low_block = next_value(u32), supply.reserve(1)
    return high, function()
      return low_block(0)[1]
    end
  end
  function supply.gamma(shape)
    local T, above_zero = shape.type, random_words.above_zero
    local x, u = next_value(T), above_zero(next_value(T.unsigned))
    local size = T.bits // 32
    local spare_blocks = supply.reserve(size * gamma.MOST_ATTEMPTS)
    return gamma.squeezed(shape, x, u, function(attempt)
      local words = four_words(T.unsigned, function(j)
        return spare_blocks(size * attempt + j)
      end)
      return distributions.normal_pair(words[1], words[2]), above_zero(words[3]), above_zero(words[4])
    end)
  end
  function supply.tabulate(parameters, make)
    local applies = target.gpu and chunk.is_unconditional() and not so_far.has_table -- scratch has room for one
    for _, parameter in ipairs(parameters) do
      applies = applies and chunk.is_from_host(parameter)
    end
    if not applies then
      return nil
    end
    so_far.has_table = true
    if not chunk.offer_twin then
      return chunk.before_chunks(function()
        local copy = scratch(u32, tables.made.size)
        for i in sweep(tables.made.size, { width = 4, unroll = 4 }) do
          copy[i] = tables.made.entries[i]
        end
        return copy
      end)
    end
    chunk.offer_twin(function()
      tables.made, tables.drawn = make(tables.are_worthwhile), so_far
      return tables.made.is_filled
    end)
  end
  function supply.skip()
    error("skip is for a random.source; each loop over random.elements draws new numbers by itself", 3)
  end
  return supply
end

return supplies
