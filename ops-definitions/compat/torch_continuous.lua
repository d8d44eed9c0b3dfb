-- PyTorch's uniform_, normal_ and exponential_ on CUDA.
local dtypes = require "common.dtypes"
local elementary = require "tombola.math"
local fills = require "common.fills"
local lists = require "tombola.lists"
local torch = require "compat.common.torch"

op "torch_uniform" {
  doc = "PyTorch's rand and uniform_ on CUDA, bit for bit.",
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("low", f64, { default = 0, finite = true }),
  scalar("high", f64, { default = 1, finite = true }),
  fills.slice(),
  torch.grid_cap(),

  body = function(a)
    expect(a.low < a.high, "low is {}, but must be below high, which is {}", a.low, a.high)
    dtypes.expect_in_range(a, "low")
    dtypes.expect_in_range(a, "high")
    local width = a.high - a.low
    expect(width <= dtypes.largest_of(a.out), "high - low is {}, too much for the type of out", width)

    dtypes.by_arithmetic(a.out, function(F, types)
      local function rounded(x)
        return dtypes.by_type(a.out, types, function(T)
          return F(T(F(x)))
        end)
      end
      local low, high = rounded(a.low), rounded(a.high)
      local span = rounded(high - low)
      torch.run(a, types, 128 // F.bits, function(words)
        return torch.uniforms(F, words)
      end, function(place, uniforms)
        dtypes.switch(a.out, types, function(T)
          place.store(a.out:as(T), lists.map(uniforms, function(u)
            local x = fma(u, span, low)
            return dtypes.number(T, where(F(T(x)) == high, low, x))
          end))
        end)
      end)
    end)
  end,
}

local CUDA_LOG = {
  -0x1.0aa04ep-3, 0x1.2073ecp-3, -0x1.f19b98p-4, 0x1.1e52aap-3, -0x1.55b172p-3,
  0x1.99da16p-3, -0x1.fffe44p-3, 0x1.5554fp-2, -0.5,
}

--- CUDA 13's logf, for positive normal x.
---@param x Value
---@return Value
local function cuda_log(x)
  local bits = i32(number_bits(x))
  local e = (bits - 0x3F2AAAAB) >> 23
  local t = bitcast(f32, bits - (e << 23)) - 1
  return fma(f32(e), 0x1.62e43p-1, fma(elementary.polynomial(CUDA_LOG, t) * t, t, t))
end

--- curand_normal4.
---@param words Value[]
---@return Value[]
local function four_normals(words)
  local uniforms, normals = torch.uniforms(f32, words), {}
  for j = 1, 3, 2 do
    local radius, angle = sqrt(-2 * cuda_log(uniforms[j])), fma(f32(words[j + 1]), 0x1.921fb6p-30, 0x1.921fb6p-31)
    local sine, cosine
    if target.gpu then
      sine, cosine = approximate.sin(angle), approximate.cos(angle)
    else
      sine, cosine = elementary.sincos_small(angle)
    end
    normals[j], normals[j + 1] = radius * sine, radius * cosine
  end
  return normals
end

--- curand_normal2_double.
---@param words Value[]
---@return Value[]
local function two_normals(words)
  local radius = sqrt(-2 * elementary.log_positive(torch.uniforms(f64, words)[1]))
  local half_turns = fma(torch.bits53(words[3], words[4]), 2.0 ^ -52, 2.0 ^ -53)
  local whole = round(half_turns)
  local sine, cosine = elementary.half_circle(half_turns - whole)
  radius = where(whole == 1, -radius, radius)
  return { radius * sine, radius * cosine }
end

--- Fills `a.out` with `change` of each value that `draw` makes of a block.
---@param a table
---@param types Type[] that share one type to compute in
---@param draw fun(words: Value[]): Value[]
---@param change fun(x: Value): Value
local function fill_floats(a, types, draw, change)
  torch.run(a, types, types[1] == f64 and 2 or 4, draw, function(place, values)
    dtypes.store(place, a.out, types, lists.map(values, change))
  end)
end

op "torch_normal" {
  doc = "PyTorch's randn and normal_ on CUDA. Within 1e-5 of std on a CPU or in f64, and otherwise bit for bit.",
  same_bits = false,
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("mean", f64, { default = 0, finite = true }),
  scalar("std", f64, { default = 1, min = 0, finite = true }),
  fills.slice(),
  torch.grid_cap(),

  body = function(a)
    dtypes.expect_in_range(a, "mean")
    dtypes.expect_in_range(a, "std")
    dtypes.by_arithmetic(a.out, function(F, types)
      local mean, std = F(a.mean), F(a.std)
      fill_floats(a, types, F == f32 and four_normals or two_normals, function(z)
        return fma(z, std, mean)
      end)
    end)
  end,
}

op "torch_exponential" {
  doc = "PyTorch's exponential_ on CUDA. Within 1e-5 of the mean on a CPU or in f64, and otherwise bit for bit.",
  same_bits = false,
  generator("gen"),
  fills.out(dtypes.floats),
  scalar("rate", f64, { default = 1, above = 0, finite = true }),
  fills.slice(),
  torch.grid_cap(),
  torch.release(),

  body = function(a)
    dtypes.by_arithmetic(a.out, function(F, types)
      local mean = 1 / F(a.rate)
      torch.with_exponentials(a, F, a.out, function(exponentials)
        fill_floats(a, types, exponentials, function(x)
          return mean * x
        end)
      end)
    end)
  end,
}
