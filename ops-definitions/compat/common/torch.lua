-- How PyTorch's CUDA kernels spread cuRAND's Philox over a tensor. T threads each own a subsequence. In a round, every
-- thread draws one block, whose values go to elements T apart.
local ciphers = require "tombola.ciphers"
local dtypes = require "common.dtypes"
local elementary = require "tombola.math"
local fill = require "tombola.fill"
local fills = require "common.fills"
local lists = require "tombola.lists"

local torch = {}

---@return table
function torch.grid_cap()
  return scalar("grid_cap", i64, {
    default = 1056,
    min = 1,
    max = 1 << 23,
    doc = "The most blocks of 256 threads that the GPU to be imitated holds at once. 1056 is an H100 SXM or an H200.",
  })
end

---@return table
function torch.release()
  return scalar("release", i32, {
    default = 21100,
    min = 20000,
    max = 999999,
    doc = "The PyTorch to imitate: 21600 is 2.16.0, where exponentials changed.",
  })
end

---@param a table
---@param n Value
---@return Value
function torch.threads(a, n)
  return 256 * min(ceil_div(max(n, 1), 256), a.grid_cap)
end

--- In a kernel: opens the block `round` past the generator's offset, in subsequence `thread` and the ones after it.
---@param gen Generator
---@param thread Value
---@param round Value|integer
---@return fun(step: Value|integer): Value[] words of subsequence thread + step, which must not carry past 32 bits
function torch.at(gen, thread, round)
  local seed, stream, offset = gen:state()
  local number = (offset >> 2) + u64(round)
  -- PyTorch has no streams. Any but 0 moves to subsequences that it does not reach.
  local high = u32(thread >> 32) + u32(stream) + u32(stream >> 32) * 0x9E3779B9
  return function(step)
    local counter = { u32(number), u32(number >> 32), u32(thread) + u32(step), high }
    return ciphers.philox4x32({ u32(seed), u32(seed >> 32) }, counter)
  end
end

--- The 53 bits that cuRAND takes from two words, as an f64.
---@param x Value
---@param y Value
---@return Value
function torch.bits53(x, y)
  return f64(i64(x) ~ i64(y) << 21)
end

--- cuRAND's uniforms, in (0, 1]: four f32 or two f64.
---@param F Type
---@param words Value[]
---@return Value[]
function torch.uniforms(F, words)
  if F == f32 then
    return lists.map(words, function(word)
      return fma(f32(word), 2.0 ^ -32, 2.0 ^ -33)
    end)
  end
  return lists.map({ 1, 3 }, function(j)
    return fma(torch.bits53(words[j], words[j + 1]), 2.0 ^ -53, 2.0 ^ -54)
  end)
end

---@param u Value
---@return Value log approximate on a GPU, in f32
local function fast_log(u)
  return u.type == f32 and target.gpu and approximate.log2(u) * 0x1.62e43p-1 or elementary.log_positive(u)
end

--- -log u, but never 0.
---@param F Type
---@param words Value[]
---@return Value[]
local function exponentials_before_2_16(F, words)
  local half_epsilon = 2.0 ^ -F.precision
  return lists.map(torch.uniforms(F, words), function(u)
    return -where(u >= 1 - half_epsilon, -half_epsilon, fast_log(u))
  end)
end

--- -log(1 - u), by its series for a small u.
---@param word Value
---@return Value
local function exponential_since_2_16(word)
  local small = word < 0xFFFFFF
  local v = fma(f32(where(small, word, ~word)), 2.0 ^ -32, 2.0 ^ -33)
  return where(small, v * fma(v, fma(v, 1 / 3, 0.5), 1), -fast_log(v))
end

--- In host code: calls `action` with the function by which `a.release` makes standard exponentials of a block.
---@param a table
---@param F Type to compute in
---@param tensor Tensor whose type they are meant for
---@param action fun(exponentials: fun(words: Value[]): Value[])
function torch.with_exponentials(a, F, tensor, action)
  if F == f32 and a.release >= 21600 then
    local least = where(tensor:is(f16), f32(2.0 ^ -24), 0)
    action(function(words)
      return lists.map(words, function(word)
        return max(exponential_since_2_16(word), least)
      end)
    end)
  else
    action(function(words)
      return exponentials_before_2_16(F, words)
    end)
  end
end

--- Two u64, each with its high word first.
---@param words Value[]
---@return Value[]
function torch.wide(words)
  return { u64(words[1]) << 32 | u64(words[2]), u64(words[3]) << 32 | u64(words[4]) }
end

---@class TorchFill
---@field n Value how many elements to write
---@field first Value|integer where they start in the whole tensor
---@field total Value the size of that
---@field element_size Value in bytes, or 0 for a kernel that takes a tensor of any size whole
---@field size integer values in a block
---@field dense Value|boolean
---@field values fun(words: Value[]): Value[]
---@field emit fun(place: Place, values: Value[])

--- The place of one block's values, in dense views. Only those that are `inside` the output are stored.
---@param starts Value[] for each value, an index that may be read
---@param inside Value[]
---@param step Value
---@return Place
local function spread_at(starts, inside, step)
  local indices = lists.map(starts, function(start)
    return start + step
  end)
  return {
    index = indices[1],
    load = function(view)
      return lists.map(indices, function(i)
        return view:dense()[i]
      end)
    end,
    store = function(view, values)
      for lane, i in ipairs(indices) do
        if inside[lane] then
          view:dense()[i] = values[lane]
        end
      end
    end,
  }
end

--- Runs one PyTorch kernel, which covers `length` elements from element `start` of the output, and may overhang it.
---@param a table
---@param plan TorchFill
---@param start Value
---@param length Value
---@param rounds_before Value
local function launch(a, plan, start, length, rounds_before)
  local threads = torch.threads(a, length)
  local span = plan.size * threads
  local low, high = max(start, 0), min(start + length, plan.n)
  local first_round, share = (low - start) // span, fill.share((high - low) // plan.size)
  local rounds = where(low < high, ceil_div(high - start, span) - first_round, 0)

  -- Threads agree on which of their values fall inside the output, except across these two cuts.
  local low_cut, high_cut = (low - start) % threads, (high - start) % threads
  local cuts, parts = { i64(0), min(low_cut, high_cut), max(low_cut, high_cut), threads }, { i64(0) }
  for j = 1, 3 do
    parts[j + 1] = parts[j] + ceil_div(cuts[j + 1] - cuts[j], share)
  end

  for turn, part in groups(rounds, parts[4], { name = "rounds_of_" .. plan.size, blocks = 1 }) do
    local round, stretch = first_round + turn, i32(part >= parts[2]) + i32(part >= parts[3])
    local function own(list, first)
      return lists.pick({ table.unpack(list, first, first + 2) }, stretch)
    end
    local thread = own(cuts, 1) + (part - own(parts, 1)) * share
    local index, count = start + round * span + thread, min(share, own(cuts, 2) - thread)
    local starts, inside, some_start = {}, {}, i64(-1)
    for lane = 1, plan.size do
      starts[lane] = index + (lane - 1) * threads
      inside[lane] = (starts[lane] >= low) & (starts[lane] < high)
      some_start = where(inside[lane], starts[lane], some_start)
    end
    local words = torch.at(a.gen, thread, rounds_before + round)

    if some_start >= 0 and plan.dense then
      local readable = lists.map(starts, function(i, lane)
        return where(inside[lane], i, some_start)
      end)
      for step in sweep(count, fill.hints("medium")) do
        plan.emit(spread_at(readable, inside, step), plan.values(words(step)))
      end
    elseif some_start >= 0 then
      for step in sweep(count, { width = 1 }) do
        local values = plan.values(words(step))
        for lane in range(plan.size) do
          local i = index + lane * threads + step
          if i >= low and i < high then
            plan.emit(fill.element_at(i), { lists.pick(values, lane) })
          end
        end
      end
    end
  end
end

--- In host code: makes a fill. PyTorch halves a tensor until 32 bits can index each piece, and fills them in turn.
---@param a table
---@param plan TorchFill
---@return Value rounds how many blocks each subsequence has used
function torch.fill(a, plan)
  expect(plan.total <= 1 << 44, "total is {}, but may be at most 2^44", plan.total)
  local function rounds_for(n)
    return ceil_div(n, plan.size * torch.threads(a, n))
  end
  local most = where(plan.element_size > 0, ((1 << 31) - 2) // plan.element_size + 1, plan.total)
  local rounds, done = where(plan.total > most, rounds_for(plan.total), 0), i64(0)
  while done < plan.total do
    local start, length = i64(0), plan.total
    while length > most do
      local half = length // 2
      start, length = where(done < start + half, start, start + half), where(done < start + half, half, length - half)
    end
    launch(a, plan, start - plan.first, length, rounds)
    rounds, done = rounds + rounds_for(length), done + length
  end
  return rounds
end

--- Fills a slice of `a.out`, and advances the generator.
---@param a table
---@param types Type[] what `a.out` may hold
---@param size integer
---@param values fun(words: Value[]): Value[]
---@param emit fun(place: Place, values: Value[])
function torch.run(a, types, size, values, emit)
  local rounds = torch.fill(a, {
    n = a.n,
    first = a.first,
    total = fills.total(a),
    element_size = dtypes.size_of(a.out, types),
    size = size,
    dense = a.out:is_dense(),
    values = values,
    emit = emit,
  })
  a.gen:advance(u64(rounds) * 4)
end

return torch
