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

--- In host code: fills `a.out`, with `emit` given each element's bits from every key that `keys` derives.
---@param a table
---@param value fun(...: Value): Value
---@param options? { keys?: (fun(key: Value[]): Value[][]), emit?: fun(place: Place, values: Value[]) }
function jax.fill(a, value, options)
  options = options or {}
  fill.blocks {
    n = a.n,
    size = 1,
    dense = a.out:is_dense(),
    hints = target.gpu and { width = 4 } or { unroll = 4 },
    open = function(i)
      local key = a.key:load(0, 2)
      local keys = options.keys and options.keys(key) or { key }
      return function(step)
        return { value(table.unpack(lists.map(keys, function(each)
          return jax.bits(each, i, step)
        end))) }
      end, (1 << 32) - i64(u32(i))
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
  local bits = number_bits(x)
  local m, e = bitcast(f32, bits & 0x007FFFFF | 0x3F000000), f32(i32(bits >> 23) - 126)
  local small = m < 0x1.6a09e6p-1
  local t = (m - 1) + where(small, m, 0)
  e = where(small, e - 1, e)
  local square = t * t
  local cube = square * t
  local thirds = {
    horner({ 0x3D9021BB, 0xBDEBD1B8, 0x3DEF251A }, t),
    horner({ 0xBDFE5D4F, 0x3E11E9BF, 0xBE2AAE50 }, t),
    horner({ 0x3E4CCEAC, 0xBE7FFFFC, 0x3EAAAAAA }, t),
  }
  local y = fma(polynomial(thirds, cube), cube, e * -0x1.bd0106p-13)
  return fma(e, 0x1.63p-1, fma(square, -0.5, t) + y)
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
  local x = jax.uniform(bits, f32(-1 + 2.0 ^ -24), f32(1))
  local w = -log1p(-(x * x))
  local ratio = horner(ERFINV_MIDDLE, w - 2.5)
  if w >= 5 then
    ratio = horner(ERFINV_TAIL, sqrt(w) - 3)
  end
  return 0x1.6a09e6p+0 * (x * ratio)
end

---@param bits Value
---@return Value
function jax.gumbel(bits)
  return -log(-log(jax.uniform(bits, f32(2.0 ^ -126), f32(1))))
end

return jax
