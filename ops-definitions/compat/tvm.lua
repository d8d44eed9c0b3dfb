-- The operators of Apache TVM's topi.random, as of v0.19. Arithmetic rounds at every step, as on its plain x86 target.
local dtypes = require "common.dtypes"
local elementary = require "tombola.math"
local fills = require "common.fills"
local lists = require "tombola.lists"
local tvm = require "compat.common.tvm"

local FLOATS = { f32, f64 }

op "tvm_split" {
  doc = "TVM's threefry_split.",
  tvm.state_in(),
  tvm.state_out("left"),
  tvm.state_out("right"),

  body = function(a)
    for _ in groups(1, { name = "children", threads = 32 }) do
      local left, right = tvm.split(a.gen:load(0, 10))
      a.left:store(0, left)
      a.right:store(0, right)
    end
  end,
}

op "tvm_generate" {
  doc = "TVM's threefry_generate. A short request is not a prefix of a long one.",
  tvm.state_in(),
  tvm.state_out("next"),
  fills.out(u64, { any_sign = true }),

  body = function(a)
    tvm.generate(a, a.n, a.out:is_dense(), function(place, words)
      place.store(a.out, words)
    end)
  end,
}

op "tvm_uniform" {
  doc = "TVM's uniform. Rounding can give high itself.",
  tvm.state_in(),
  tvm.state_out("next"),
  fills.out(FLOATS),
  scalar("low", f64, { default = 0, finite = true }),
  scalar("high", f64, { default = 1, finite = true }),

  body = function(a)
    expect(a.low < a.high, "low is {}, but must be below high, which is {}", a.low, a.high)
    local low = { f32 = f32(a.low), f64 = a.low }
    local span = { f32 = f32(a.high) - low.f32, f64 = a.high - a.low }
    tvm.generate(a, a.n, a.out:is_dense(), function(place, words)
      dtypes.switch(a.out, FLOATS, function(T)
        place.store(a.out:as(T), lists.map(words, function(word)
          return tvm.uniform(T, word) * span[T.name] + low[T.name]
        end))
      end)
    end)
  end,
}

op "tvm_normal" {
  doc = "TVM's normal, to within the rounding of the log and sin that it takes from the host's library.",
  tvm.state_in(),
  tvm.state_out("next"),
  fills.out(FLOATS),
  scalar("mean", f64, { default = 0, finite = true }),
  scalar("scale", f64, { default = 1, min = 0, finite = true, doc = "The standard deviation." }),

  body = function(a)
    local words = tvm.words(a, 2 * a.n)
    dtypes.switch(a.out, FLOATS, function(T)
      local mean, scale = T(a.mean), T(a.scale)
      for i in elements(a.n, { name = "box_muller", unroll = 1 }) do
        local radius = sqrt(-2 * elementary.log_positive(1 - tvm.uniform(T, words[i])))
        local sine = elementary.sincos_small(2 * math.pi * tvm.uniform(T, words[a.n + i]))
        a.out:as(T)[i] = radius * sine * scale + mean
      end
    end)
  end,
}

op "tvm_multinomial" {
  doc = "TVM's multinomial: with replacement, in f32, and with no check of the weights. It can pick a zero weight.",
  tvm.state_in(),
  tvm.state_out("next"),
  input("probs", { f16, bf16, f64, f32 }, { "rows", "classes" }, { strided = true, doc = "Negative ones count as 0." }),
  output("indices", index, { "rows", "samples" }, { strided = true }),

  body = function(a)
    local draws = a.rows * a.samples
    expect(a.classes > 0 or draws == 0, "probs has no classes")
    expect(a.indices:is(i64) or a.classes <= 1 << 31, "indices is i32, which is too narrow for {} classes", a.classes)
    local words, running = tvm.words(a, draws), workspace(f32, a.rows, a.classes)

    -- Both sums run from left to right, so a row cannot be shared.
    for row in elements(a.rows, { name = "running_sums", width = 1 }) do
      local total, so_far = f32(0), f32(0)
      for class in range(a.classes) do
        total = total + max(a.probs[row][class], 0)
      end
      for class in range(a.classes) do
        so_far = so_far + max(a.probs[row][class], 0) / total
        running[row][class] = so_far
      end
    end

    for draw in elements(draws, { name = "search", width = 1 }) do
      local row, u = draw // a.samples, tvm.uniform(f32, words[draw])
      local low, high = i64(0), a.classes - 1
      while low < high do
        local middle = (low + high) // 2
        if running[row][middle] > u then
          high = middle
        else
          low = middle + 1
        end
      end
      -- TVM takes the least positive margin, counts any other as 1, and gives a tie to class 0.
      local margin = running[row][low] - u
      a.indices[row][draw % a.samples] = where(margin > 0 and margin < 1, low, 0)
    end
  end,
}
