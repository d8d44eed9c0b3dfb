-- Groups that span several blocks on a GPU, with each way in which those share scratch and totals. Lengths are opaque
-- where a sweep is to span the blocks, and plain where each block is to run it for itself.
local known = require("support.known")

local N = 3000

local function in_cluster(name, cases)
  known.in_group(name, function(opaque, is)
    cases(opaque(i64, N), is)
  end, { threads = 64, blocks = 16 })
end

local function total_of(length, term)
  local total = sum(i64)
  for i in sweep(length) do
    total:add(i64(term(i)))
  end
  return total:get()
end

in_cluster("blocks_add_what_they_all_compute_once", function(n, is)
  local total, exact = sum(i64), sum(f32)
  total:add(1000000)
  exact:add(2.0 ^ -100)
  for i in sweep(10) do
    total:add(i)
    exact:add(2.0 ^ -100)
  end
  for i in sweep(n) do
    total:add(1)
    exact:add(where(i % 2 == 0, f32(2.0 ^ 100), -2.0 ^ 100))
  end
  is(total:get(), 1000000 + 45 + N)
  is(exact:get(), 11 * 2.0 ^ -100)
end)

in_cluster("blocks_merge_their_histograms", function(n, is)
  local masses, lowest = scratch(u64, 300), scratch(i64, 300)
  for i in sweep(300) do
    masses[i], lowest[i] = 7, 2000
  end
  for _ in range(2) do
    for i in sweep(n) do
      masses:add(i % 300, 0xffffffff)
      lowest:min(i % 300, N - i)
    end
  end
  is(masses[299], 7 + 20 * 0xffffffff)
  is(total_of(300, function(i) return lowest[i] end), 300 * 301 // 2)
end)

in_cluster("blocks_share_scratch_that_they_use_in_several_ways", function(n, is)
  local cells = scratch(i64, 4)
  cells:store(0, { 5, 0, 0, 0 })
  for i in sweep(n) do
    cells:add(1, cells[0])
    cells:max(2, i << 32)
    if i == N - 1 then
      cells[3] = 9
    end
  end
  is(total_of(n, function(i) return cells[i % 4] end), N // 4 * (5 + 5 * N + (N - 1 << 32) + 9))
end)

in_cluster("blocks_append_to_one_list_and_then_leave", function(n, is)
  local any_order, in_order = list(200, { i32 }, { ordered = false }), list(200, { i32 })
  for i in sweep(n) do
    if i % 30 == 29 then
      any_order:append(i32(i))
      in_order:append(i32(i))
    end
  end
  is(in_order[1][99], N - 1)
  keep_threads(any_order:count()) -- more than a block has, so all stay
  is(total_of(n, function(i) return in_order[1][i // 30] - i32(i) end), 100 * 435)
  keep_threads(any_order:count() // 3)
  is(any_order:count(), 100)
  is(total_of(n, function(i) return any_order[1][i % 100] end), 30 * (30 * 5050 - 100))
end)

-- The later ones become functions of their own.
in_cluster("a_kernel_has_very_many_sweeps", function(n, is)
  local total, counts, running = sum(i64), histogram(2), prefix_sum(i64)
  for _ = 1, 128 do
    for _ in sweep(1) do end
  end
  for i in sweep(n) do
    total:add(running:add(2))
    counts:add(i % 2, 1)
  end
  is(total:get(), N * (N - 1))
  is(running:get(), 2 * N)
  is(counts[1], N // 2)
end)
