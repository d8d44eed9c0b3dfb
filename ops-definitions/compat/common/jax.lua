-- JAX's partitionable Threefry stream, in which element i is one cipher call on the counter i, and the f32 functions
-- of XLA's CPU back end, whose coefficients and order of operations decide the last bit of a normal or a Gumbel.
local ciphers = require "tombola.ciphers"
local fill = require "tombola.fill"
local lists = require "tombola.lists"
local polynomial = require("tombola.math").polynomial

local jax = {}

---@return table
function jax.key()
  return input("key", u32, { 2 }, { any_sign = true, doc = "As jax.random.key_data gives it." })
end

--- Child `i + step` of a key, where adding the step must not carry past 32 bits.
---@param key Value[]
---@param i Value|integer
---@param step? Value
---@return Value[]
function jax.child(key, i, step)
  return ciphers.threefry2x32(key, { u32(i >> 32), u32(i64(i)) + u32(step or 0) })
end

---@param key Value[]
---@param i Value
---@param step? Value
---@return Value
function jax.bits(key, i, step)
  local words = jax.child(key, i, step)
  return words[1] ~ words[2]
end

---@class JaxFill
---@field keys? fun(key: Value[]): Value[][]
---@field emit? fun(place: Place, values: Value[])
---@field has_rare_branch? boolean in `value`. A GPU thread then takes it for one of its four elements, not for all

--- In host code: fills `a.out`, with `emit` given each element's bits from every key that `keys` derives.
---@param a table
---@param value fun(...: Value): Value
---@param options? JaxFill
function jax.fill(a, value, options)
  options = options or {}
  local size = target.gpu and options.has_rare_branch and 4 or 1
  fill.blocks {
    n = a.n,
    size = size,
    dense = a.out:is_dense(),
    hints = target.gpu and { width = 4 // size } or { unroll = 4 },
    open = function(i)
      local key = a.key:load(0, 2)
      local keys = options.keys and options.keys(key) or { key }
      return function(step)
        local bits = {}
        for j = 1, size do
          bits[j] = lists.map(keys, function(each)
            return jax.bits(each, i * size, step * size + (j - 1))
          end)
        end
        return lists.map(bits, function(each)
          return value(table.unpack(each))
        end)
      end, ((1 << 32) - i64(u32(i * size))) // size
    end,
    emit = options.emit or function(place, values)
      place.store(a.out, values)
    end,
  }
end

--- In [0, 1), from the top 23 bits.
---@param bits Value
---@return Value
function jax.fraction(bits)
  return bitcast(f32, bits >> 9 | 0x3F800000) - 1
end

--- In [low, high]: rounding can reach `high`.
---@param bits Value
---@param low Value
---@param high Value
---@return Value
function jax.uniform(bits, low, high)
  return max(fma(jax.fraction(bits), high - low, low), low)
end

---@param patterns integer[] the bits of f32 coefficients, highest first
---@param x Value
---@return Value
local function horner(patterns, x)
  return polynomial(lists.map(patterns, function(pattern)
    return bitcast(f32, u32(pattern))
  end), x)
end

---@param x Value positive and normal
---@return Value
local function log(x)
  -- x is (1 + t) * 2^e, with 1 + t from sqrt(1/2) up. Here e keeps the factor 2^23 of its field, which rounds nothing.
  local bits = number_bits(x)
  local field = bits - 0x3F3504F3 & 0xFF800000
  local t, e = bitcast(f32, bits - field) - 1, f32(i32(field))
  local square = t * t
  local cube = square * t
  local thirds = {
    horner({ 0x3D9021BB, 0xBDEBD1B8, 0x3DEF251A }, t),
    horner({ 0xBDFE5D4F, 0x3E11E9BF, 0xBE2AAE50 }, t),
    horner({ 0x3E4CCEAC, 0xBE7FFFFC, 0x3EAAAAAA }, t),
  }
  local y = fma(polynomial(thirds, cube), cube, e * -0x1.bd0106p-36)
  return fma(e, 0x1.63p-24, fma(square, -0.5, t) + y)
end

---@param z Value above -1
---@return Value
local function log1p(z)
  local above = horner({ 0x383DE04B, 0x3EFF40C5, 0x40D284FA, 0x41EF4B9C, 0x4273CC76, 0x426473AD, 0x41A05101 }, z)
  local below = horner({ 0x3F800000, 0x417101AD, 0x42A6185B, 0x435DC32D, 0x439A8CA3, 0x43586D8A, 0x42707982 }, z)
  local square = z * z
  return where(abs(z) >= 0x1.a8279ap-2, log(z + 1), z + fma(square, -0.5, (z * square) * (above / below)))
end

local ERFINV_MIDDLE =
  { 0x32F16588, 0x34B84B36, 0xB66C7357, 0xB6935AC1, 0x396532DB, 0xBAA45408, 0xBB88E4EF, 0x3E7C8F63, 0x3FC02E2F }
local ERFINV_TAIL =
  { 0xB951F09B, 0x38D3B56B, 0x3AB0DC72, 0xBB70BDE7, 0x3BBC127B, 0xBBF9C5D7, 0x3C1AA57E, 0x3F8036DB, 0x40354F7E }

---@param bits Value
---@return Value
function jax.normal(bits)
  local x = fma(jax.fraction(bits), 2, -1 + 2.0 ^ -24)
  local w = -log1p(-(x * x))
  local ratio = horner(ERFINV_MIDDLE, w - 2.5)
  if rarely(w >= 5) then
    ratio = horner(ERFINV_TAIL, sqrt(w) - 3)
  end
  return bitcast(f32, number_bits(0x1.6a09e6p+0 * (x * ratio))) -- stored without a test for NaN
end

---@param bits Value
---@return Value
function jax.gumbel(bits)
  return -log(-log(jax.uniform(bits, f32(2.0 ^ -126), f32(1))))
end

return jax
