-- The library's stable sort, with nothing around it.
local sort = require "tombola.sort"

local CAPACITY = 4096

op "sort_rows" {
  doc = "Sorts each row's keys, which are below 2^bits.",
  types = { T = { u32, u64 } },
  input("keys", "T", { "rows", "n" }),
  output("sorted", "T", { "rows", "n" }),
  output("order", i64, { "rows", "n" }),
  scalar("bits", i64),

  body = function(a)
    sort.rows {
      rows = a.rows, n = a.n, key_type = a.T, bits = a.bits,
      key = function(row, i)
        return a.keys[row][i]
      end,
      place = function(row, position, i, key)
        a.sorted[row][position], a.order[row][position] = key, i
      end,
    }
  end,
}

op "sort_in_group" {
  doc = "Orders each row's keys within one group.",
  types = { T = { u32, u64 } },
  input("keys", "T", { "rows", "n" }),
  output("order", i64, { "rows", "n" }),
  scalar("threads", i64),

  body = function(a)
    expect(a.n <= CAPACITY, "the rows are too long")
    for row in groups(a.rows, { threads = a.threads, max_threads = 1024 }) do
      local item = sort.group(CAPACITY, a.n, function(i)
        return a.keys[row][i]
      end)
      for position in sweep(a.n) do
        a.order[row][position] = item(position)
      end
    end
  end,
}

op "sort_tail_in_group" {
  doc = "The same with the hint that keys thin out, which must change nothing.",
  input("keys", u32, { "rows", "n" }),
  output("order", i64, { "rows", "n" }),

  body = function(a)
    expect(a.n <= CAPACITY, "the rows are too long")
    for row in groups(a.rows, { threads = 256 }) do
      local item = sort.group(CAPACITY, a.n, function(i)
        return a.keys[row][i]
      end, { tail = true })
      for position in sweep(a.n) do
        a.order[row][position] = item(position)
      end
    end
  end,
}
