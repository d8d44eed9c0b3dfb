--- Random numbers inside any kernel. Each element of a call has a source of its own, from which it may draw as often as
--- it likes, in branches and loops too:
---
---     for i, source in random.elements(a.gen, a.n) do
---       a.out[i] = a.x[i] + source:normal(f32)
---     end
---
--- A draw whose parameters are out of range gives NaN, or -1 if it is a count. A plain number that is out of range
--- stops the build. docs/random.md is the guide, and docs/distributions.md defines each draw to the bit.
local counts = require "tombola.internal.random.counts"
local distributions = require "tombola.distributions"
local element_loop = require "tombola.internal.random.element_loop"
local elementary = require "tombola.math"
local gamma = require "tombola.internal.random.gamma"
local lists = require "tombola.lists"
local normal = require "tombola.internal.random.normal"
local parameters = require "tombola.internal.random.parameters"
local sobol = require "tombola.internal.random.sobol"
local stream = require "tombola.stream"
local supplies = require "tombola.internal.random.supplies"

local random = {}

--- The random numbers of one element.
---@class Source
---@field private supply Supply
local Source = {}

---@param supply Supply
---@return Source
local function new_source(supply)
  return setmetatable({ supply = supply }, Source)
end

---@class RandomElementsOptions
---@field name? string of the kernel, for profilers
---@field first? Value the number of the first element, for a slice of a larger tensor
---@field total? Value that tensor's size, by which the generator moves. By default it ends where the slice does
---@field unroll? integer as for `sweep`
---@field width? integer as for `sweep`

--- In host code: launches a kernel with one iteration for each element, hands each a source of its own, and then moves
--- the generator on. Write `for i, source in random.elements(gen, n)`, or for two axes
--- `for row, i, source in random.elements(gen, rows, n)`. These sources use every word that the cipher makes.
---@param gen Generator
---@param rows Value
---@param n Value
---@param options? RandomElementsOptions
---@return any
---@overload fun(gen: Generator, n: Value, options?: RandomElementsOptions): any
function random.elements(gen, rows, n, options)
  if not is_staged(n) and type(n) ~= "number" then
    return element_loop(gen, nil, rows, n or {}, new_source)
  end
  return element_loop(gen, rows, n, options or {}, new_source)
end

--- A source over any cipher. Each draw takes the next block.
---@param blocks fun(number: Value): Value[] returns four u32 that depend on the u32 `number`
---@return Source
function random.from(blocks)
  return new_source(supplies.by_blocks(blocks))
end

--- The source of one element, in a kernel of any shape. Each draw takes a whole block: block `element` past the
--- generator's offset, and then the layers behind it. Opening the same element twice gives the same draws twice.
---@param gen Generator
---@param element Value|integer
---@return Source
function random.source(gen, element)
  gen:use_block(element, "blocks")
  local words = stream.at(gen, element)
  return new_source(supplies.by_blocks(function(number)
    return words(0, number)
  end, gen, i64(element)))
end

--- In host code, after the last kernel that opens a `random.source`: moves the generator past the sources numbered
--- below `elements`. A checked run finds a source that was not passed.
---@param gen Generator
---@param elements Value|integer
function random.advance(gen, elements)
  gen:advance(elements, "blocks")
end

--- Passes over `count` blocks, so that a later kernel can go on where an earlier one stopped.
---@param count Value|integer
---@return Source
function Source:skip(count)
  parameters.integer(count, "the count of skip", 0)
  self.supply.skip(count)
  return self
end

--- A whole block, as four u32 or two u64.
---@param T Type of 32 or 64 bits
---@return Value[]
function Source:words(T)
  if T.bits ~= 32 and T.bits ~= 64 then
    error(("words takes a type of 32 or 64 bits, not %s"):format(T), 2)
  end
  return T.bits == 64 and stream.wide(self.supply.block()) or self.supply.block()
end

--- A word of random bits.
---@param T Type u32 or u64
---@return Value
function Source:bits(T)
  if T ~= u32 and T ~= u64 then
    error(("bits takes u32 or u64, not %s"):format(T), 2)
  end
  return self.supply.word(T)
end

--- A uniform number: 0 <= x < 1.
---@param T Type f32 or f64
---@return Value
function Source:uniform(T)
  return distributions.uniform(self:bits(parameters.float_type(T, "uniform").unsigned))
end

--- A standard normal. Scale it yourself: `mean + std * source:normal(f32)`.
---@param T Type f32 or f64
---@return Value
function Source:normal(T)
  return self.supply.normal(parameters.float_type(T, "normal"))
end

--- An exponential with mean 1. It is never 0.
---@param T Type f32 or f64
---@return Value
function Source:exponential(T)
  return distributions.exponential(self:bits(parameters.float_type(T, "exponential").unsigned))
end

--- A standard Gumbel.
---@param T Type f32 or f64
---@return Value
function Source:gumbel(T)
  return distributions.gumbel(self:bits(parameters.float_type(T, "gumbel").unsigned))
end

--- True by chance p, rounded up to a multiple of 2^-32. A p of 0 or less, or NaN, gives false.
---@param p Value an f32, an f64 or a plain number
---@return Value
function Source:bernoulli(p)
  parameters.within(p, "p", 0, 1)
  return distributions.chance(parameters.float(p, "bernoulli"))(self:bits(u32))
end

--- An integer from 0 to `count - 1`, with no bias, of the count's type. A count below 1 gives 0.
---@param count Value|integer of 32 or 64 bits
---@return Value
function Source:below(count)
  local T = parameters.integer(count, "the count of below", 1).type
  if T.bits < 32 then
    error(("below takes a count of 32 or 64 bits, not %s"):format(T), 2)
  end
  local word = self.supply.attempts(T.unsigned)
  return T(distributions.below(T.unsigned(max(T(count), 1)))(function(attempt)
    return { word(attempt) }
  end)[1])
end

--- A gamma with scale 1 as `factor * exp(exponent)`, for arithmetic that must not underflow.
---@param shape Value an f32 or f64, finite and not negative
---@return Value factor
---@return Value exponent 0 for a shape of 1 or more
function Source:gamma_parts(shape)
  return self.supply.gamma(parameters.floats("gamma", shape))
end

--- A gamma with scale 1, of the shape's type. It can underflow to 0 for a tiny shape.
---@param shape Value an f32 or f64, finite and not negative
---@return Value
function Source:gamma(shape)
  return gamma.join(self:gamma_parts(shape))
end

--- The logarithm of a gamma with scale 1, which stays finite where the gamma itself would underflow.
---@param shape Value an f32 or f64, finite and not negative
---@return Value
function Source:log_gamma(shape)
  local factor, exponent = self:gamma_parts(shape)
  local is_valid = factor > 0
  return where(is_valid, elementary.log_positive(where(is_valid, factor, 1)) + exponent, factor)
end

--- A beta, strictly between 0 and 1. One of the shapes may be a plain number.
---@param a Value an f32 from 1e-30 to 1e30, or an f64 from 1e-300 to 1e300
---@param b Value the same
---@return Value
function Source:beta(a, b)
  parameters.within(a, "a", 1e-300, 1e300)
  parameters.within(b, "b", 1e-300, 1e300)
  a, b = parameters.floats("beta", a, b)
  local T, is_valid = a.type, parameters.is_shape(a) & parameters.is_shape(b)
  local a_factor, a_exponent = self:gamma_parts(a)
  local b_factor, b_exponent = self:gamma_parts(b)
  -- Dividing both gammas by the larger exponential leaves nothing that can overflow.
  if a_exponent ~= b_exponent then
    local ratio, a_leads = elementary.exp(-abs(a_exponent - b_exponent)), a_exponent > b_exponent
    a_factor, b_factor = where(a_leads, a_factor, a_factor * ratio), where(a_leads, b_factor * ratio, b_factor)
  end
  local x = min(max(a_factor / (a_factor + b_factor), elementary.least_normal(T)), 1 - 2.0 ^ -T.precision)
  return where(is_valid, x, 0 / 0)
end

--- A Dirichlet vector: as many positive numbers as there are concentrations, which sum to 1. The list's length is fixed
--- at build time, and all but one of its entries may be plain numbers.
---@param concentration Value[] each as for `beta`
---@return Value[]
function Source:dirichlet(concentration)
  for _, shape in ipairs(concentration) do
    parameters.within(shape, "a concentration", 1e-300, 1e300)
  end
  local shapes, logs = { parameters.floats("dirichlet", table.unpack(concentration)) }, {}
  local T, is_valid = shapes[1].type, true
  local greatest, total = T(-math.huge), T(0)
  for j, shape in ipairs(shapes) do
    logs[j] = self:log_gamma(shape)
    greatest, is_valid = max(greatest, logs[j]), parameters.is_shape(shape) & is_valid
  end
  local weights = lists.map(logs, function(log)
    return elementary.exp(log - greatest)
  end)
  for _, weight in ipairs(weights) do
    total = total + weight
  end
  return lists.map(weights, function(weight)
    return where(is_valid, max(weight / total, elementary.least_normal(T)), 0 / 0)
  end)
end

--- exp(mean + std * z) for a standard normal z, held within the positive normal range. One parameter may be plain.
---@param mean Value a finite f32 or f64
---@param std Value finite and not negative
---@return Value
function Source:lognormal(mean, std)
  parameters.within(mean, "mean", f64.lowest, f64.highest)
  parameters.within(std, "std", 0, f64.highest)
  mean, std = parameters.floats("lognormal", mean, std)
  local x = distributions.lognormal(self:normal(mean.type), mean, std)
  return where((abs(mean) < math.huge) & (std >= 0) & (std < math.huge), x, 0 / 0)
end

--- A normal, given that low <= x <= high. The interval may lie far in a tail, and its ends may be infinite. All but one
--- of the parameters may be plain numbers.
---@param mean Value a finite f32 or f64
---@param std Value positive and finite
---@param low Value
---@param high Value at least `low`
---@return Value
function Source:truncated_normal(mean, std, low, high)
  parameters.within(mean, "mean", f64.lowest, f64.highest)
  parameters.within(std, "std", 0x1p-1074, f64.highest)
  parameters.within(low, "low", -math.huge, not is_staged(high) and high or math.huge)
  mean, std, low, high = parameters.floats("truncated_normal", mean, std, low, high)
  local is_valid = (abs(mean) < math.huge) & (std > 0) & (std < math.huge)
    & (low <= high) & (low < math.huge) & (high > -math.huge)
  return normal.truncated(self.supply, is_valid, mean, std, low, high)
end

--- A Poisson count, as an i64.
---@param rate Value an f32, an f64 or a plain number, from 0 to 2^52
---@return Value
function Source:poisson(rate)
  parameters.within(rate, "rate", 0, 2.0 ^ 52)
  return counts.poisson(self.supply, parameters.float(rate, "poisson"))
end

--- How many of `count` trials succeed, each by chance p, as an i64.
---@param count Value|integer from 0 to 2^53
---@param p Value an f32, an f64 or a plain number, from 0 to 1
---@return Value
function Source:binomial(count, p)
  parameters.within(p, "p", 0, 1)
  parameters.within(count, "count", 0, 1 << 53)
  count = parameters.integer(count, "the count of binomial", 0)
  return counts.binomial(self.supply, count, parameters.float(p, "binomial"))
end

--- x rounded to one of its two neighbours in a narrower type, by chances that leave no bias. A value that the type
--- holds is unchanged, and one beyond its range converts as usual.
---@param T Type f16, bf16, f8e4m3 or f8e5m2
---@param x Value an f32
---@return Value
function Source:stochastic_round(T, x)
  return distributions.stochastic_round(T, x, self:bits(u32))
end

--- One coordinate of the element's point in a scrambled Sobol sequence, in [0, 1). The element's number, which must be
--- below 2^32, picks the point. All elements of a call share the scramble, so together they cover the unit cube more
--- evenly than uniforms would. The same dimension gives the same number again. It is NaN outside the limits.
---@param T Type f32 or f64
---@param dimension Value|integer from 0 to 1,110
---@return Value
function Source:sobol(T, dimension)
  parameters.float_type(T, "sobol")
  parameters.within(dimension, "dimension", 0, sobol.DIMENSIONS - 1)
  local gen, point = self.supply.gen, self.supply.element
  if gen == nil then
    error("sobol needs a source that belongs to a generator", 2)
  end
  dimension = i64(parameters.integer(dimension, "the dimension of sobol", 0))
  local is_known, directions = u64(dimension) < sobol.DIMENSIONS, sobol.directions()
  dimension = where(is_known, dimension, 0)
  local scramble, word = sobol.scramble(gen, dimension), sobol.word(u32(point), function(bit)
    return directions[bit][dimension]
  end)
  local x = sobol.fraction(T, sobol.mix(word, scramble.matrix) ~ scramble.shift, scramble.rest)
  return where(is_known & (u64(point) < 1 << 32), x, 0 / 0)
end

Source.__index = strict(Source, "source")
sealed(Source, "a source", "draw from it, as in source:uniform(f32)")

return strict(random, "random")
