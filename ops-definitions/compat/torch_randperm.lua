-- PyTorch's randperm on CUDA: a sort by keys long enough that nine calls in ten have no tie.
local lists = require "tombola.lists"
local permutations = require "common.permutations"
local remainder = require "compat.common.remainder"
local torch = require "compat.common.torch"

---@param n Value
---@return Value
local function key_bits(n)
  local size, log_nine_tenths = f64(n), -0.10536051565782628
  local keys = size - (6 * size * size + 1) / (12 * log_nine_tenths)
  return min(((bitcast(i64, keys) - 1) >> 52) - 1022, 64)
end

op "torch_randperm" {
  doc = "PyTorch's randperm on CUDA, bit for bit.",
  generator("gen"),
  output("out", index, { 1, "n" }, { strided = true }),
  torch.grid_cap(),

  body = function(a)
    permutations.expect_room(a.out, a.n)
    local bits, keys = key_bits(a.n), workspace(u64, a.n)
    local reduce, mask = remainder(where(bits <= 32, u64(u32.highest), u64.highest)), u64(u64.highest) >> (64 - bits)
    local rounds = torch.fill(a, {
      n = a.n,
      first = 0,
      total = a.n,
      element_size = i64(8),
      size = 2,
      dense = true,
      values = torch.wide,
      emit = function(place, words)
        place.store(keys, lists.map(words, function(word)
          return reduce(word) & mask
        end))
      end,
    })

    permutations.by_keys {
      rows = 1,
      n = a.n,
      row = function()
        return a.out[0]
      end,
      key_type = u64,
      bits = bits,
      key = function(_, i)
        return keys[i]
      end,
      chooser = function(_, position)
        local taken = variable(i64(0))
        return function(count)
          local word = lists.pick(torch.at(a.gen, position, rounds + taken:get() // 4)(0), taken:get() % 4)
          taken:set(taken:get() + 1)
          return i64(word) % count
        end
      end,
    }
    a.gen:advance(u64(rounds + ceil_div(a.n, 4)) * 4)
  end,
}
