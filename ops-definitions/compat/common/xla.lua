-- JAX's normals and Gumbels, with the f32 functions of XLA's CPU back end. Their coefficients and their order of
-- operations decide the last bit, and both changed in JAX 0.12.1.
local jax = require "compat.common.jax"
local lists = require "tombola.lists"
local polynomial = require("tombola.math").polynomial

local xla = {}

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
local function older_log(x)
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
local function older_log1p(z)
  local above = horner({ 0x383DE04B, 0x3EFF40C5, 0x40D284FA, 0x41EF4B9C, 0x4273CC76, 0x426473AD, 0x41A05101 }, z)
  local below = horner({ 0x3F800000, 0x417101AD, 0x42A6185B, 0x435DC32D, 0x439A8CA3, 0x43586D8A, 0x42707982 }, z)
  local square = z * z
  return where(abs(z) >= 0x1.a8279ap-2, older_log(z + 1), z + fma(square, -0.5, (z * square) * (above / below)))
end

local OLDER_MIDDLE =
  { 0x32F16588, 0x34B84B36, 0xB66C7357, 0xB6935AC1, 0x396532DB, 0xBAA45408, 0xBB88E4EF, 0x3E7C8F63, 0x3FC02E2F }
local OLDER_TAIL =
  { 0xB951F09B, 0x38D3B56B, 0x3AB0DC72, 0xBB70BDE7, 0x3BBC127B, 0xBBF9C5D7, 0x3C1AA57E, 0x3F8036DB, 0x40354F7E }

---@param x Value between -1 and 1
---@return Value
local function older_erfinv(x)
  local w = -older_log1p(-(x * x))
  local ratio = horner(OLDER_MIDDLE, w - 2.5)
  if rarely(w >= 5) then
    ratio = horner(OLDER_TAIL, sqrt(w) - 3)
  end
  return x * ratio
end

---@param x Value positive and normal
---@return Value
local function newer_log(x)
  -- As in the older one, but 1 + t starts just above sqrt(1/2).
  local bits = number_bits(x)
  local field = bits - 0x3F3504F4 & 0xFF800000
  local t, e = bitcast(f32, bits - field) - 1, f32(i32(field))
  local square = t * t
  local above = fma(t, horner({ 0x3A8FDD37, 0xBE91AD82 }, square), horner({ 0xBC0E3FD5, 0xBEC00001 }, square))
  local below = fma(t, 0x1.11ad7cp+0, horner({ 0x3EB5CBDB, 0x3F400000 }, square))
  return fma(e, 0x1.62e43p-24, fma(square, above / below, t))
end

local NEWER_MIDDLE =
  { 0x33C9C2AC, 0x33AE6999, 0xB6B22A8F, 0x3781359D, 0x39539BFC, 0xBAF94A37, 0xBA226CAB, 0x3E803742, 0x3FA8475A }
local NEWER_TAIL =
  { 0xB748BA2A, 0x3861A2D0, 0xB85AD823, 0xB963214F, 0x3A96DB41, 0xBB61E712, 0x3BE032BA, 0x3B2E7E75, 0xBE2B35F1 }

---@param x Value between -1 and 1
---@return Value
local function newer_erfinv(x)
  local w = -newer_log((1 - abs(x)) * (1 + abs(x)))
  local result = x * horner(NEWER_MIDDLE, w - 1.75)
  if w >= 3.5 then
    -- The tail's polynomial is added to sqrt w, which is split in two for more precision.
    local root = sqrt(w)
    local head = bitcast(f32, number_bits(root) & 0xFFFFF000)
    local size = horner(NEWER_TAIL, root - 3) + fma(-head, head, w) / (root + head) + head
    result = where(x < 0, -size, size)
  end
  return result
end

---@class JaxDraws
---@field normal fun(bits: Value): Value
---@field gumbel fun(bits: Value): Value

---@param log fun(x: Value): Value
---@param erfinv fun(x: Value): Value
---@return JaxDraws
local function draws(log, erfinv)
  return {
    normal = function(bits)
      local x = fma(jax.fraction(bits), 2, -1 + 2.0 ^ -24)
      return bitcast(f32, number_bits(0x1.6a09e6p+0 * erfinv(x))) -- stored without a test for NaN
    end,
    gumbel = function(bits)
      return -log(-log(jax.uniform(bits, f32(2.0 ^ -126), f32(1))))
    end,
  }
end

---@return table
function xla.release()
  return scalar("release", i32, {
    default = 1102,
    min = 1000,
    max = 999999,
    doc = "The JAX to imitate: 1201 is 0.12.1, where the last bits changed.",
  })
end

--- In host code: calls `action` with the draws of `a.release`.
---@param a table
---@param action fun(draws: JaxDraws)
function xla.with_draws(a, action)
  if a.release >= 1201 then
    action(draws(newer_log, newer_erfinv))
  else
    action(draws(older_log, older_erfinv))
  end
end

return xla
