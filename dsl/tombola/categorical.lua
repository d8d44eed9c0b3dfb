-- Draws from rows of plain weights, of any scale. Each tile's weights become integers by a power of two that suits its
-- greatest, so one pass is enough and no sum overflows. docs/sampling.md defines the result.
local cdf = require "tombola.internal.cdf"
local tile_maxima = require "tombola.internal.select.tile_maxima"
local tiles = require "tombola.tiles"

local categorical = {}

local TILE_BITS = 30
local NO_WEIGHT, BAD_WEIGHT = -2000, 2000 -- in place of a tile's exponent
local TILES_IN_L1 = 32
local GUIDE_BITS, LEAST_GUIDE_SHIFT = 12, 2
local GUIDE_SIZE = 1 << GUIDE_BITS

---@alias WeightAt fun(index: Value): Value an f32 or f64

---@class Categorical
---@field n Value
---@field exponents Tensor
---@field sums Tensor
local Categorical = {}
Categorical.__index = Categorical

---@param F Type
---@return integer
local function bias_of(F)
  return (1 << (F.bits - F.precision - 1)) - 1
end

--- Splits the bits of a positive float into floor(log2) and a significand whose highest bit is the word's.
---@param F Type
---@param bits Value
---@return Value exponent an i32
---@return Value significand
function categorical.split(F, bits)
  local exponent_bits = F.bits - F.precision
  local field = i32(bits >> (F.precision - 1))
  local aligned = bits << exponent_bits | F.unsigned(min(field, 1)) << (F.bits - 1)
  local zeros = i32(leading_zeros(aligned))
  return max(field, 1) - bias_of(F) - zeros, aligned << zeros
end

--- The bits of a weight, which rank as weights do. Negative weights, infinities and NaNs come out above all others.
---@param weight Value
---@return Value bits
---@return Value limit the bits of a proper weight are below this
function categorical.bits_of(weight)
  local F = weight.type
  local Signed = F == f32 and i32 or i64
  local bits = bitcast(F.unsigned, weight)
  return where(Signed(bits) == Signed.lowest, 0, bits), F.unsigned((2 * bias_of(F) + 1) << (F.precision - 1))
end

--- Two factors, since the power of two itself may be out of range.
---@param weight WeightAt
---@param exponent Value
---@return fun(index: Value): Value
local function as_integers(weight, exponent)
  return function(index)
    local x = weight(index)
    local F, power = x.type, TILE_BITS - exponent
    local function factor(p)
      return bitcast(F, F.unsigned(p + bias_of(F)) << (F.precision - 1))
    end
    return u64(u32(truncate(i32, x * factor(power >> 1) * factor(power - (power >> 1)))))
  end
end

---@param F Type
---@param bits Value of a tile's greatest weight
---@return Value
local function exponent_of(F, bits)
  local exponent = where(bits > 0, (categorical.split(F, bits)), NO_WEIGHT)
  return where(bits >= select(2, categorical.bits_of(F(0))), BAD_WEIGHT, exponent)
end

---@param exponent Value
---@return Value
local function has_weights(exponent)
  return (exponent > NO_WEIGHT) & (exponent < BAD_WEIGHT)
end

---@param weight WeightAt
---@param exponent Value
---@param tile Value
---@param length Value|integer
---@param hints table
---@return Value
local function mass_of(weight, exponent, tile, length, hints)
  local total = sum(u64)
  if has_weights(exponent) then
    local integer = as_integers(weight, exponent)
    for i in sweep(length, hints) do
      total:add(integer(tile * tiles.SIZE + i))
    end
  end
  return total:get()
end

--- In host code.
---@param rows Value
---@param n Value
---@return Categorical
function categorical.new(rows, n)
  return setmetatable({ n = n, exponents = workspace(i32, rows, tiles.count(n)), sums = cdf.workspace(rows, n) },
    Categorical)
end

--- In a tile: measures one tile of a row.
---@param row Value
---@param F Type of the weights
---@param weight WeightAt
---@param tile Value
---@param length Value
---@param hints table
function Categorical:measure(row, F, weight, tile, length, hints)
  local first, greatest = tile * tiles.SIZE, maximum(F.unsigned)
  for i in sweep(length, hints) do
    greatest:add((categorical.bits_of(weight(first + i))))
  end
  local exponent = exponent_of(F, greatest:get())
  self.exponents[row][tile], self.sums[row][tile + 1] = exponent, mass_of(weight, exponent, tile, length, hints)
end

--- For `tiles.pass`. A CPU would wait for each tile's exponent before it could weigh the tile, so it finds many first.
---@param row Value
---@param F Type
---@param weight WeightAt
---@return ManyTiles?
function Categorical:measure_many(row, F, weight)
  local exponents, sums = self.exponents[row], self.sums[row]
  local find_exponents = F == f32 and tile_maxima.maxima(u32, tiles.SIZE, function(index)
    return (categorical.bits_of(weight(index)))
  end, function(tile, bits)
    exponents[tile] = exponent_of(F, bits)
  end)
  return find_exponents and function(first, count)
    local hints = select(2, tiles.hints(F.bits, tiles.SIZE))
    for start in range(first, first + count, TILES_IN_L1) do
      local some = min(first + count - start, TILES_IN_L1)
      find_exponents(start, some)
      for step in sweep(some) do
        sums[start + step + 1] = mass_of(weight, exponents[start + step], start + step, tiles.SIZE, hints)
      end
    end
  end or nil
end

--- In a group: readies a measured row for drawing.
---@param row Value
---@return Value has_bad_weight
---@return Value has_no_weight
function Categorical:close(row)
  local exponents, greatest = self.exponents[row], maximum(i32)
  tiles.glance(#exponents, 8, function(tile)
    greatest:add(exponents[tile])
  end)
  local highest, room = max(greatest:get(), NO_WEIGHT), cdf.unit_bits(self.n) - (TILE_BITS + 1)
  cdf.accumulate(self.sums[row], function(mass, tile)
    local shift = room + exponents[tile] - highest
    return mass << max(shift, 0) >> min(max(-shift, 0), 63)
  end)
  return highest == BAD_WEIGHT, highest == NO_WEIGHT
end

--- In a group or tile: draws from a closed row with two uniform u64.
---@param row Value
---@param weight WeightAt
---@param for_tile Value
---@param for_entry Value
---@return Value index
function Categorical:draw(row, weight, for_tile, for_entry)
  return cdf.draw(self.sums[row], self.n, function(tile)
    return as_integers(weight, self.exponents[row][tile])
  end, for_tile, for_entry)
end

--- In a tile: writes the running sums within a measured tile, which `open_table` needs.
---@param row Value
---@param weight WeightAt
---@param tile Value
---@param within Tensor the row's n u64
function Categorical:tabulate(row, weight, tile, within)
  local first, exponent, running = tile * tiles.SIZE, self.exponents[row][tile], prefix_sum(u64)
  if has_weights(exponent) then
    local integer = as_integers(weight, exponent)
    for i in sweep(tiles.length(self.n, tile)) do
      local own = integer(first + i)
      within[first + i] = running:add(own) + own
    end
  end
end

--- In a group: copies every 2^shift-th running sum to scratch, where the threads of a warp can search different tiles
--- at once. In global memory they would take turns, a cache line each.
---@param row Value
---@param within Tensor
---@return Value shift above tiles.SHIFT if the row is too long for a guide
---@return fun(tile: Value, part: Value): Value sum_through
function Categorical:guide(row, within)
  local count = i32(min(tiles.count(self.n), GUIDE_SIZE + 1))
  local shift = max(32 - i32(leading_zeros(count - 1)) + tiles.SHIFT - GUIDE_BITS, LEAST_GUIDE_SHIFT)
  local part_bits, pitch = max(tiles.SHIFT - shift, 0), count | 1 -- an odd pitch spreads both axes over the banks
  local guide = scratch(u64, GUIDE_SIZE + (tiles.SIZE >> LEAST_GUIDE_SHIFT))
  for entry in sweep(where(shift <= tiles.SHIFT, count << part_bits, 0), { width = 1, unroll = 4 }) do
    local tile = i32(entry) >> part_bits
    if has_weights(self.exponents[row][tile]) then
      guide[(i32(entry) - (tile << part_bits)) * pitch + tile] = within[min((entry + 1) << shift, self.n) - 1]
    end
  end
  return shift, function(tile, part)
    return guide[part * pitch + tile]
  end
end

--- In a group: readies a tabulated row for many draws.
---@param row Value
---@param within Tensor
---@return fun(for_tile: Value, for_entry: Value): Value look_up in one lane: what `draw` gives
function Categorical:open_table(row, within)
  local sums, count = self.sums[row], tiles.count(self.n)
  local shift, sum_through
  if target.gpu then
    shift, sum_through = self:guide(row, within)
  end
  return function(for_tile, for_entry)
    local tile = cdf.bisect(function(i)
      return sums[i + 1]
    end, i32(count), cdf.below(for_tile, sums[count]))
    local first, length = i64(tile) * tiles.SIZE, i32(tiles.SIZE)
    local point
    if target.gpu and shift <= tiles.SHIFT then
      local parts = i32(tiles.SIZE) >> shift
      point, length = cdf.below(for_entry, sum_through(tile, parts - 1)), i32(1) << shift
      first = first + i64(cdf.bisect(function(part)
        return sum_through(tile, part)
      end, parts, point) << shift)
    else
      point = cdf.below(for_entry, within[min(first + tiles.SIZE, self.n) - 1])
    end
    local rest = within:from(first)
    return first + i64(cdf.bisect(function(i)
      return rest[i]
    end, i32(min(self.n - first, i64(length))), point))
  end
end

return categorical
