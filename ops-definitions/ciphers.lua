-- Random123's ciphers in counter mode, with no generator.
local ciphers = require "tombola.ciphers"
local fill = require "tombola.fill"

--- Adds a block number to a counter of several words, the lowest first.
---@param counter Tensor
---@param size integer
---@param block Value
---@return Value[]
local function counter_plus(counter, size, block)
  local words, carry = {}, u64(block)
  for j = 1, size do
    local word = counter[j - 1]
    words[j] = word + word.type(carry)
    carry = u64(words[j] < word) + (word.type == u32 and carry >> 32 or 0)
  end
  return words
end

---@param name string
---@param title string
---@param Word Type
---@param key_size integer
---@param size integer
local function cipher_operator(name, title, Word, key_size, size)
  op(name) {
    doc = "Fills out with " .. title .. ". Block i enciphers counter + i, and the last block may be partial.",
    input("key", Word, { key_size }, { any_sign = true }),
    input("counter", Word, { size }, { any_sign = true, doc = "One number, the lowest word first." }),
    output("out", Word, { "n" }, { any_sign = true, strided = true }),

    body = function(a)
      fill.blocks {
        n = a.n,
        size = size,
        dense = a.out:is_dense(),
        hints = fill.hints(Word == u32 and "light" or "medium"), -- a lane of u64 takes twice the registers
        open = function(block)
          local key, counter = a.key:load(0, key_size), counter_plus(a.counter, size, block)
          -- The steps stop short of a carry out of the lowest word.
          return function(step)
            return ciphers[name](key, { counter[1] + Word(step), table.unpack(counter, 2) })
          end, i64(min(~counter[1], 1 << 30)) + 1
        end,
        emit = function(place, words)
          place.store(a.out, words)
        end,
      }
    end,
  }
end

cipher_operator("threefry2x32", "Threefry2x32-20", u32, 2, 2)
cipher_operator("threefry4x64", "Threefry4x64-20", u64, 4, 4)
cipher_operator("philox4x32", "Philox4x32-10", u32, 2, 4)
cipher_operator("philox4x64", "Philox4x64-10", u64, 2, 4)
