-- JAX's partitionable Threefry stream, in which element i is one cipher call on the counter i.
local ciphers = require "tombola.ciphers"
local fill = require "tombola.fill"
local lists = require "tombola.lists"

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

return jax
