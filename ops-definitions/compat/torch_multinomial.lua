-- PyTorch's multinomial on CUDA, without replacement: the classes with the highest weight over an exponential.
local dtypes = require "common.dtypes"
local selection = require "tombola.select"
local torch = require "compat.common.torch"

--- What exponential_ gives for a tensor like the weights, before it is rounded to their type.
---@param a table
---@param F Type
---@param types Type[]
---@return Tensor
local function draw_exponentials(a, F, types)
  local total = a.rows * a.classes
  local exponentials = workspace(F, total)
  torch.with_exponentials(a, F, a.weights, function(values)
    local rounds = torch.fill(a, {
      n = total,
      first = 0,
      total = total,
      element_size = dtypes.size_of(a.weights, types),
      size = 128 // F.bits,
      dense = true,
      values = values,
      emit = function(place, block)
        place.store(exponentials, block)
      end,
    })
    a.gen:advance(4 * rounds)
  end)
  return exponentials
end

--- Writes the bits of each class's score to `keys`, and whether each row's weights are valid to `good`.
---@param a table
---@param exponentials Tensor
---@param types Type[]
---@param keys Tensor
---@param good Tensor
local function score(a, exponentials, types, keys, good)
  local F = exponentials.type
  for row in groups(a.rows, { threads = ceil_div(a.classes, 128) * 32, max_threads = 1024 }) do
    local least, greatest = minimum(F), maximum(F)
    dtypes.switch(a.weights, types, function(T)
      for class in sweep(a.classes) do
        local weight = F(a.weights:as(T)[row][class])
        least:add(weight)
        greatest:add(weight)
        local ratio = T(abs(weight) / F(T(exponentials[row * a.classes + class])))
        keys[row][class] = u64(bitcast(F.unsigned, F(ratio))) << (64 - F.bits)
      end
    end)
    local proper = least:get() >= 0 and greatest:get() < math.huge
    good[row] = u8(proper and greatest:get() > 0)
    if not proper then
      reject(row, "bad_weight")
    elseif greatest:get() == 0 then
      reject(row, "no_weight")
    else
      accept(row)
    end
  end
end

op "torch_multinomial" {
  doc = "PyTorch's multinomial on CUDA, without replacement or for one sample. On a CPU or in f64 it can differ at "
    .. "near ties, and otherwise it is bit for bit. It draws zero weights once the positive ones run out.",
  same_bits = false,
  generator("gen"),
  input("weights", dtypes.floats, { "rows", "classes" }, { strided = true }),
  output("indices", index, { "rows", "samples" }, { strided = true }),
  scalar("replacement", boolean, { default = false, doc = "May be true only for one sample." }),
  cause("bad_weight", "a weight is negative, NaN or infinite"),
  cause("no_weight", "every weight is zero"),
  status("status", "rows"),
  torch.grid_cap(),
  torch.release(),

  body = function(a)
    local rows, classes, samples = a.rows, a.classes, a.samples
    expect(not a.replacement or samples <= 1, "replacement is not supported for more than one sample")
    expect(classes <= 1 << 24, "weights has {} classes, but PyTorch takes at most 2^24", classes)
    expect(samples <= classes, "indices asks for {} samples of only {} classes", samples, classes)
    if samples > 0 then
      local keys, good = workspace(u64, rows, classes), workspace(u8, rows)
      dtypes.by_arithmetic(a.weights, function(F, types)
        score(a, draw_exponentials(a, F, types), types, keys, good)
      end)
      selection.rows {
        rows = rows,
        n = classes,
        k = samples,
        sorted = true,
        key_type = u64,
        keys = function(row)
          return function(class)
            return keys[row][class]
          end
        end,
        placer = function(row)
          return function(position, class)
            a.indices[row][position] = where(good[row] == 1, class, -1)
          end
        end,
      }
    end
  end,
}
