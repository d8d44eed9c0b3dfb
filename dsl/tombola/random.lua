-- Random numbers inside any kernel. Each element of a call has a source of its own, from which it may draw as often as
-- it likes, in branches and loops too:
--
--     a.out[i] = random.source(a.gen, i):normal(f32)      -- in a kernel
--     random.advance(a.gen, a.n)                          -- in host code, afterwards
--
-- Element i owns block i past the generator's offset, and the layers behind it. Every draw takes the next of these.
local distributions = require "tombola.distributions"
local stream = require "tombola.stream"

local random = {}

---@class Source
---@field blocks fun(number: Value): Value[]
---@field taken Variable
local Source = {}
Source.__index = Source

--- A source over any cipher. `blocks(number)` returns four u32 that depend on the u32 `number`.
---@param blocks fun(number: Value): Value[]
---@return Source
function random.from(blocks)
  return setmetatable({ blocks = blocks, taken = variable(u32(0)) }, Source)
end

--- The source of one element. Opening the same element twice gives the same draws twice.
---@param gen Generator
---@param element Value|integer
---@return Source
function random.source(gen, element)
  local words = stream.at(gen, element)
  return random.from(function(number)
    return words(0, number)
  end)
end

--- In host code, after the last kernel that draws: moves the generator past the sources of `elements` elements.
---@param gen Generator
---@param elements Value|integer
function random.advance(gen, elements)
  gen:advance(4 * elements)
end

--- Passes over `count` blocks, so that a later kernel can go on where an earlier one stopped.
---@param count Value|integer
---@return Source
function Source:skip(count)
  self.taken:set(self.taken:get() + u32(count))
  return self
end

--- The next block, as four u32 or two u64.
---@param T Type of 32 or 64 bits
---@return Value[]
function Source:words(T)
  if type(T) ~= "table" or (T.bits ~= 32 and T.bits ~= 64) then
    error("a draw needs a type of 32 or 64 bits, as in source:normal(f32)", 3)
  end
  local words = self.blocks(self.taken:get())
  self:skip(1)
  return T.bits == 64 and stream.wide(words) or words
end

---@param T Type u32 or u64
---@return Value
function Source:bits(T)
  return self:words(T)[1]
end

---@param T Type f32 or f64
---@return Value x 0 <= x < 1
function Source:uniform(T)
  return distributions.uniform(self:words(T)[1])
end

---@param T Type f32 or f64
---@return Value
function Source:normal(T)
  local words = self:words(T)
  return (distributions.normal_pair(words[1], words[2]))
end

---@param T Type f32 or f64
---@return Value x above 0
function Source:exponential(T)
  return distributions.exponential(self:words(T)[1])
end

---@param T Type f32 or f64
---@return Value
function Source:gumbel(T)
  return distributions.gumbel(self:words(T)[1])
end

---@param p Value|number
---@return Value boolean true with probability p
function Source:bernoulli(p)
  return distributions.chance(is_staged(p) and p or f64(p))(self:bits(u32))
end

---@param count Value|integer above 0, and of 32 or 64 bits
---@return Value x 0 <= x < count, of count's type
function Source:below(count)
  local T = is_staged(count) and count.type or i64
  return T(distributions.below(T.unsigned(count))(function()
    return { self:bits(T) }
  end)[1])
end

---@param shape Value a positive, finite f32 or f64
---@return Value
function Source:gamma(shape)
  return distributions.gamma(shape, function()
    local words = self:words(shape.type)
    if #words < 4 then
      words[3], words[4] = table.unpack(self:words(shape.type))
    end
    return words
  end)
end

return random
