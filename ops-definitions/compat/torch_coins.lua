-- PyTorch's bernoulli_ and dropout on CUDA. Both have more than one layout.
local coins = require "common.coins"
local dtypes = require "common.dtypes"
local fill = require "tombola.fill"
local fills = require "common.fills"
local lists = require "tombola.lists"
local torch = require "compat.common.torch"

--- With a tensor of probabilities, each four elements have a subsequence of their own.
---@param a table
local function toss_each(a)
  local total = fills.total(a)
  fill.blocks {
    n = a.n,
    first = a.first,
    size = 4,
    dense = a.out:is_dense() & a.p.tensor:is_dense(),
    hints = fill.hints("heavy"),
    open = function(block)
      return torch.at(a.gen, block, 0), (1 << 32) - i64(u32(block))
    end,
    emit = function(place, words)
      coins.toss_each(a, place, torch.uniforms(f32, words), function(u, p)
        return p.type(u) <= where(a.out:is(f64), p, p.type(f32(p)))
      end)
    end,
  }
  a.gen:advance(where(total > 0, u64(12), 0))
end

op "torch_bernoulli" {
  doc = "PyTorch's bernoulli_ on CUDA, bit for bit. A scalar p and a tensor give different streams.",
  generator("gen"),
  fills.out(dtypes.numbers, { boolean = true }),
  coins.probability(),
  fills.slice(),
  coins.bad_data(),
  torch.grid_cap(),

  body = function(a)
    local function toss_all(F, store)
      local p = F(a.p.value)
      torch.run(a, dtypes.numbers, 128 // F.bits, function(words)
        return torch.uniforms(F, words)
      end, function(place, uniforms)
        store(place, lists.map(uniforms, function(u)
          return u < p
        end))
      end)
    end
    if a.p.is_tensor then
      toss_each(a)
    elseif a.out:is(f64) then
      toss_all(f64, function(place, heads)
        dtypes.store(place, a.out, { f64 }, heads)
      end)
    else
      toss_all(f32, function(place, heads)
        coins.store(place, a.out, heads)
      end)
    end
  end,
}

--- How many consecutive elements a thread of the out-of-place kernel takes. The whole tensor of which a slice is
--- made counts as dense and aligned.
---@param a table
---@param total Value
---@param element_size Value
---@return Value
local function vector_width(a, total, element_size)
  local sliced = total > a.n
  local width = where(sliced or a.x:is_dense(), 16 // element_size, 1)
  while width > 1 and (total % width ~= 0 or not sliced and i64(a.x.address) % (width * element_size) ~= 0) do
    width = width // 2
  end
  return width
end

op "torch_dropout" {
  doc = "PyTorch's dropout on CUDA, bit for bit. The mask depends on x's size and alignment, and on whether it is out.",
  coins.dropout_arguments(),
  fills.slice(),
  torch.grid_cap(),

  body = function(a)
    local total, element_size = fills.total(a), dtypes.size_of(a.out, dtypes.floats)
    local in_place, dense = a.x.address == a.out.address, coins.dropout_is_dense(a)
    local q = where(a.out:is(f64), 1 - a.p, f64(f32(1 - a.p)))
    local scale = dtypes.by_type(a.out, dtypes.floats, function(T)
      local F = T == f64 and f64 or f32
      -- In place, the scaled mask is first stored in a tensor of x's type.
      return where(a.p == 1, 0, f64(where(in_place, F(T(F(1 / (1 - a.p)))), F(1 / q))))
    end)
    local scales = { f32 = f32(scale), f64 = scale }
    local limit = where(a.p == 0, 2, q)
    local limits = { f32 = f32(-dtypes.round_down(f32, -limit)), f64 = limit }

    local function emit(place, uniforms)
      local kept = lists.map(uniforms, function(u)
        return u < limits[u.type.name]
      end)
      coins.drop(a, place, kept, function(x, keep)
        return x * x.type(keep) * scales[x.type.name]
      end)
    end
    local function spread(F)
      return torch.fill(a, {
        n = a.n,
        first = a.first,
        total = total,
        element_size = where(in_place, element_size, 0),
        size = 128 // F.bits,
        dense = dense,
        values = function(words)
          return torch.uniforms(F, words)
        end,
        emit = emit,
      })
    end

    local threads, width = torch.threads(a, total), vector_width(a, total, element_size)
    local function in_vectors(size)
      local doubled = i64(width == 8)
      fill.blocks {
        n = a.n,
        first = a.first,
        size = size,
        dense = dense,
        hints = fill.hints("medium"),
        emit = emit,
        -- A vector of 8 takes two blocks in a row from its thread.
        open = function(block)
          local vector, half = block >> doubled, block & doubled
          local thread = vector % threads
          return function(step)
            local ahead = i32(half) + i32(step)
            local round = (vector // threads << doubled) + i64(ahead & i32(doubled))
            return { table.unpack(torch.uniforms(f32, torch.at(a.gen, thread, round)(ahead >> doubled)), 1, size) }
          end, ((threads - thread) << doubled) - half
        end,
      }
    end

    local rounds = ceil_div(total, 4 * threads)
    if in_place and a.out:is(f64) then
      rounds = spread(f64)
    elseif in_place or width == 1 then
      rounds = spread(f32)
    elseif width == 2 then
      in_vectors(2)
    else
      in_vectors(4)
    end
    a.gen:advance(where(a.p > 0 and a.p < 1, u64(rounds) * 4, 0))
  end,
}
