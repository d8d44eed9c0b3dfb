-- The floors: kernels that only move memory. The benchmark tries several shares for a group, and keeps the fastest.

---@return table
local function share()
  return scalar("share", i64, { min = 1024, doc = "Words for each group, rounded down to a multiple of 1,024." })
end

--- Launches one group for each share of the words.
---@param a table
---@param work fun(group: Value, start: Value, count: Value)
local function each_share(a, work)
  local turns = a.share >> 10
  for group in groups(ceil_div(a.n, turns * 1024)) do
    local start = group * turns * 1024
    work(group, start, min(turns * 1024, a.n - start))
  end
end

op "read" {
  doc = "Finds the largest word of each share.",
  input("x", i32, { "n" }),
  output("largest", i32, { "shares" }),
  share(),

  body = function(a)
    expect(a.shares == ceil_div(a.n, (a.share >> 10) * 1024), "largest must have one element for each share")
    each_share(a, function(group, start, count)
      local largest, x = maximum(i32), a.x:from(start)
      for i in sweep(count, { unroll = 4 }) do
        largest:add(x[i])
      end
      a.largest[group] = largest:get()
    end)
  end,
}

op "write" {
  doc = "Writes each word's index.",
  output("out", i32, { "n" }),
  share(),

  body = function(a)
    each_share(a, function(_, start, count)
      local out = a.out:from(start)
      for i in sweep(count, { unroll = 4 }) do
        out[i] = i32(start + i)
      end
    end)
  end,
}

op "copy" {
  doc = "Copies x.",
  input("x", i32, { "n" }),
  output("out", i32, { "n" }),
  share(),

  body = function(a)
    each_share(a, function(_, start, count)
      local x, out = a.x:from(start), a.out:from(start)
      for i in sweep(count, { unroll = 4 }) do
        out[i] = x[i]
      end
    end)
  end,
}
