-- The splittable generator of Apache TVM's topi.random, as of v0.19. Its state is ten u64:
--
--     0..3 key     4..5 path     6..7 counter (only 7 counts)     8..9 one bit, at the path's next position
local ciphers = require "tombola.ciphers"
local fill = require "tombola.fill"
local lists = require "tombola.lists"

local tvm = {}

local TOP = 1 << 63

--- TVM's cipher is not Threefry: its mix reads the new sum, and the last key addition is missing.
---@param key Value[]
---@param counter Value[]
---@return Value[]
function tvm.cipher(key, counter)
  return ciphers.threefry4x64(key, counter, {
    omit_last_key = true,
    mix = function(a, b, rotation)
      return a + b, (a + b + b) ~ rotl(b, rotation)
    end,
  })
end

---@param name string
---@return table
function tvm.state_out(name)
  return output(name, u64, { 10 }, { any_sign = true, alias = "gen", doc = "A new generator. May be gen itself." })
end

---@return table
function tvm.state_in()
  return input("gen", u64, { 10 }, { any_sign = true, doc = "From tombola_tvm_key, or an earlier call. Use it once." })
end

---@param condition Value
---@param chosen (Value|integer)[]
---@param otherwise Value[]
---@return Value[]
local function either(condition, chosen, otherwise)
  return lists.map(otherwise, function(word, j)
    return where(condition, chosen[j], word)
  end)
end

--- The two children of a generator whose path has room. TVM looks at word 8 alone to tell.
---@param g Value[]
---@return Value[] left
---@return Value[] right
local function branches(g)
  local left = { table.unpack(g) }
  left[9], left[10] = g[9] >> 1, u64(g[9] == 1) << 63
  local right = { table.unpack(left) }
  right[5], right[6] = g[5] | g[9], g[6] | g[10]
  return left, right
end

---@param g Value[]
---@return Value[] left
---@return Value[] right
function tvm.split(g)
  local k = tvm.cipher({ table.unpack(g, 1, 4) }, { table.unpack(g, 5, 8) })
  local left, right = branches(g)
  return either(g[9] == 0, { k[1], k[2], k[3], k[4], 0, 0, 0, 0, TOP >> 1, 0 }, left),
    either(g[9] == 0, { k[1], k[2], k[3], k[4], TOP, 0, 0, 0, TOP >> 1, 0 }, right)
end

--- The generator that a request for n words draws from: g, unless its counter would overflow.
---@param g Value[]
---@param n Value
---@return Value[]
local function with_room(g, n)
  local _, right = branches(g)
  right[7], right[8] = u64(0), u64(0)
  -- TVM leaves the last two words of this counter undefined.
  local ones = u64(u64.highest)
  local k = tvm.cipher({ table.unpack(g, 1, 4) }, { ones, ones, ones, ones })
  local fresh = either(g[9] == 0, { k[1], k[2], k[3], k[4], 0, 0, 0, 0, TOP, 0 }, right)
  return either(g[8] >= ones - u64(n), fresh, g)
end

--- In host code: draws n words from `a.gen`, and writes `a.next`.
---@param a table
---@param n Value
---@param dense Value|boolean
---@param emit fun(place: Place, words: Value[])
function tvm.generate(a, n, dense, emit)
  local current = workspace(u64, 8)
  for _ in groups(1, { name = "next_generator", threads = 32 }) do
    local t = with_room(a.gen:load(0, 10), n)
    current:store(0, { table.unpack(t, 1, 8) })
    t[7], t[8] = u64(0), t[8] + u64(ceil_div(n, 4) * 4)
    a.next:store(0, t)
  end

  fill.blocks {
    n = n,
    size = 4,
    dense = dense,
    hints = fill.hints("medium"),
    emit = emit,
    open = function(block)
      local t, partial = current:load(0, 8), block == n // 4
      -- A whole block adds its number to every word of the counter, and a partial one its position to the last.
      local start = lists.map({ table.unpack(t, 5, 8) }, function(word, j)
        return word + u64(where(partial, j == 4 and 4 * block or 0, block))
      end)
      return function(step)
        return tvm.cipher({ table.unpack(t, 1, 4) }, lists.map(start, function(word)
          return word + u64(step)
        end))
      end
    end,
  }
end

--- In [0, 1): bits 9 to 31 of the word for f32, and its top 52 for f64.
---@param T Type
---@param word Value
---@return Value
function tvm.uniform(T, word)
  return bitcast(T, T.unsigned(word) >> (T.bits - T.precision + 1) | number_bits(T(1))) - 1
end

--- In host code: draws n words into a workspace.
---@param a table
---@param n Value
---@return Tensor
function tvm.words(a, n)
  local words = workspace(u64, n)
  tvm.generate(a, n, true, function(place, block)
    place.store(words, block)
  end)
  return words
end

return tvm
