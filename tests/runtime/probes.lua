-- Small operators, each of which shows one thing that the runtime does.

op "scale" {
  doc = "out = x * factor, through any strides.",
  types = { T = { f32, f64 } },
  input("x", "T", { "rows", "n" }, { strided = true }),
  output("out", "T", { "rows", "n" }, { strided = true, alias = "x" }),
  per_row("factor", f32, "rows", { default = 2 }),
  body = function(a)
    for row in groups(a.rows) do
      for i in sweep(a.n) do
        a.out[row][i] = a.x[row][i] * a.T(a.factor[row])
      end
    end
  end,
}

op "weigh" {
  doc = "out = weight * length, for parameters whose limits the body does not test, though it has a cause.",
  ragged("x", i32, { "rows", "n" }),
  per_row("weight", f32, "rows", { min = 1, max = 4 }),
  per_row("tested", i32, "rows", { min = 0, default = 0 }),
  output("out", f32, { "rows" }),
  cause("unlucky", "tested is 13"),
  body = function(a)
    for row in elements(a.rows) do
      if a.tested[row] == 13 then
        reject(row, "unlucky")
      end
      local tested = a.tested[row]
      a.out[row] = where(a.tested:allows(tested), a.weight[row] * f32(a.x_length[row]), f32(tested))
    end
  end,
}

op "hoard" {
  doc = "Takes a workspace of rows x length, and one of rows x length x depth.",
  scalar("rows", i64),
  scalar("length", i64),
  scalar("depth", i64),
  body = function(a)
    workspace(i32, a.rows, a.length)
    workspace(i32, a.rows, a.length, a.depth)
  end,
}

op "churn" {
  doc = "Takes each state through many steps: much work on little memory.",
  inout("states", u64, { "n" }),
  scalar("steps", i64),
  body = function(a)
    for i in groups(a.n) do
      local state = a.states[i]
      for _ in range(a.steps) do
        state = (state ~ state >> 7) * 5 + 1
      end
      a.states[i] = state
    end
  end,
}

op "echo" {
  doc = "Writes the scalars as generated code sees them.",
  output("out", u64, { 7 }, { any_sign = true }),
  scalar("small", i8, { min = -5, max = 5 }),
  scalar("count", u64, { default = 7 }),
  scalar("wide", any_integer, { optional = true }),
  scalar("ratio", f32, { above = 0, max = 1, default = 0.5 }),
  scalar("real", f64, { finite = true, default = -1 }),
  scalar("flag", boolean, { default = true }),
  body = function(a)
    expect(a.count ~= 13, "count is {}, small is {} and ratio is {}", a.count, a.small, a.ratio)
    for _ in groups(1) do
      a.out[0] = u64(i64(a.small))
      a.out[1] = a.count
      a.out[2] = a.wide.bits
      a.out[3] = where(a.wide.negative, u64(1), u64(0))
      a.out[4] = u64(bitcast(u32, a.ratio))
      a.out[5] = bitcast(u64, a.real)
      a.out[6] = where(a.flag, u64(1), u64(0))
    end
  end,
}

op "reverse" {
  doc = "Reverses each row, in two launches with a workspace between them.",
  input("x", i32, { "rows", "n" }),
  output("out", i32, { "rows", "n" }, { alias = "x" }),
  body = function(a)
    local held = workspace(i32, a.rows * a.n)
    for row in groups(a.rows) do
      for i in sweep(a.n) do
        held[row * a.n + i] = a.x[row][i]
      end
    end
    for row in groups(a.rows) do
      for i in sweep(a.n) do
        a.out[row][i] = held[row * a.n + a.n - 1 - i]
      end
    end
  end,
}

for _, name in ipairs({ "total", "other_total" }) do
  op(name) {
    doc = "Sums each row. A negative sum is bad data.",
    input("x", i32, { "rows", "n" }),
    output("out", i32, { "rows" }),
    status("status", "rows"),
    cause("negative", "the sum is negative"),
    body = function(a)
      for row in groups(a.rows) do
        local found = sum(i32)
        for i in sweep(a.n) do
          found:add(a.x[row][i])
        end
        a.out[row] = max(found:get(), -1)
        if found:get() < 0 then
          reject(row, "negative")
        end
      end
    end,
  }
end

op "peek" {
  doc = "Writes the generator's state and takes 8 words. `spoil` makes row 0 bad.",
  generator("gen"),
  output("out", u64, { 3 }),
  scalar("spoil", boolean, { default = false }),
  cause("spoiled", "spoiled on request"),
  body = function(a)
    for row in groups(1) do
      local seed, stream, offset = a.gen:state()
      a.out[0] = seed
      a.out[1] = stream
      a.out[2] = offset
      if a.spoil then
        reject(row, "spoiled")
      end
    end
    a.gen:advance(8)
  end,
}

op "stripe" {
  doc = "out[i] = the low byte of i + i / 2^32.",
  output("out", u8, { "n" }),
  body = function(a)
    for part in groups(ceil_div(a.n, 65536)) do
      local first = part * 65536
      for i in sweep(min(a.n - first, 65536)) do
        a.out[first + i] = u8(first + i + (first >> 32))
      end
    end
  end,
}

op "roll_call" {
  doc = "Launches `count` groups. Every 2^20th, and each of the last 8, adds its number to out[0].",
  inout("out", i64, { 1 }),
  scalar("count", i64),
  body = function(a)
    for group in groups(a.count) do
      if group & 0xfffff == 0 or group >= a.count - 8 then
        a.out:add(0, group)
      end
    end
  end,
}

op "relay" {
  doc = "out[i] = x[n - 1 - i] + 1. A GPU reads x before the first launch has ended; `alone` leaves that launch out.",
  input("x", i32, { "n" }),
  output("out", i32, { "n" }),
  scalar("alone", boolean, { default = false }),
  body = function(a)
    local one = workspace(i32, 1)
    for _ in groups(i64(not a.alone)) do
      one[0] = 1
    end
    for i in groups(a.n, { threads = 64 }) do
      local value = a.x[a.n - 1 - i]
      a.out[i] = value + (a.alone and i32(1) or one[0])
    end
  end,
}

op "first_column" {
  doc = "Copies the first element of each row, through the shorter code unless `careful` finds folds.",
  input("x", i32, { "rows", "n" }),
  output("out", i32, { "rows" }),
  scalar("careful", boolean),
  body = function(a)
    local function copy()
      for row in groups(a.rows) do
        a.out[row] = a.x[row][0]
      end
    end
    if a.careful and not is_unfolded() then
      copy()
    else
      unfolded(copy)
    end
  end,
}

op "pick" {
  doc = "Copies each request's seed, and ignores the rest.",
  input("x", f32, { "rows", "n" }),
  output("out", u64, { "requests" }, { any_sign = true }),
  per_row("seed", u64, "requests"),
  input("slot", i32, { "rows" }, { optional = true }),
  input("draws", f32, { "all" }, { optional = true }),
  dimension("requests", { begins_with = "rows", unless = "slot" }),
  dimension("all", { ends_with = "rows" }),
  body = function(a)
    for request in groups(a.requests) do
      a.out[request] = a.seed[request]
    end
  end,
}

-- One kernel for each way in which the length of a sweep may call for a cluster, or not.
op "lengths" {
  inout("x", i32, { "rows", "n" }),
  body = function(a)
    local function launch(options, over)
      for row in groups(a.rows, options) do
        local x, sum_of_x = a.x[row], sum(i32)
        over(i64(x[0]), function(length, first)
          for i in sweep(length) do
            sum_of_x:add(x[(first or 0) + i])
          end
        end)
        x[0] = sum_of_x:get()
      end
    end
    launch({}, function(_, add) add(a.n) end)
    launch({}, function(read, add) add(min(read, a.n // 2)) end)
    launch({}, function(_, add)
      for tile in sweep(a.n // 128) do add(128, tile * 128) end
    end)
    launch({ blocks = 3 }, function(read, add) add(read) end)
    launch({}, function(read, add) add(read) end)
    launch({}, function(_, add) add(min(a.n, 4096)) end)
    launch({}, function(read, add)
      if rarely(read == 0) then add(a.n) end
    end)
    launch({}, function(_, add)
      if a.rows > 1 then add(a.n) end
    end)
  end,
}
