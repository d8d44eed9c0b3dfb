-- Indices whose form the compiler reads, to choose a kind of access.
local known = require("support.known")

known.in_group("shift_counts_wrap_in_an_index", function(opaque, is)
  local numbers, total = scratch(i64, 512), sum(i64)
  for i in sweep(512) do
    numbers[i] = i + opaque(i64, 0)
  end
  for i in sweep(opaque(i64, 512), { width = 4 }) do
    total:add(numbers[i >> i64(64)] + numbers[i >> i64(65)])
  end
  is(total:get(), 511 * 256 + 255 * 256)
end)

known.in_group("lanes_share_what_they_look_up_by_a_shared_index", function(opaque, is)
  local pages, words = scratch(i32, 4), scratch(i64, 16)
  local shared, half_shared, shifted = sum(i64), sum(i64), sum(i64)
  pages:store(0, { opaque(i32, 3), 0, 3, 1 })
  for i in sweep(16) do
    words[i] = i * i + opaque(i64, 0)
  end
  for i in sweep(opaque(i64, 512), { width = 8 }) do
    local page = i64(pages[i >> 7])
    shared:add(words[page * 4 + (i >> 5 & 3)])
    half_shared:add(words[page * 4 + (i >> 1 & 3)] * (i & 7))
    shifted:add(words[(i + 2 >> 2 & 3) + page] * (i & 3))
  end
  is(shared:get(), 32 * (734 + 14 + 734 + 126))
  is(half_shared:get(), 16 * (5678 + 158 + 5678 + 1102))
  is(shifted:get(), 8 * 6 * (86 + 14 + 86 + 30))
end)

known.in_group("a_place_taken_before_a_sweep_is_the_same_in_every_lane", function(opaque, is)
  local cells, count = histogram(64), prefix_sum(i64)
  local place = count:add(1)
  for i in sweep(opaque(i64, 64)) do
    if i == opaque(i64, 5) then
      cells[place] = 7
    end
  end
  is(cells[0], 7)
  is(cells[5], 0)
end)

known.in_group("a_scratch_may_be_narrower_than_its_sweep", function(opaque, is)
  local cell, count = scratch(u32, 1), opaque(i64, 1)
  cell[0] = opaque(u32, 5)
  for i in sweep(count, { unroll = 4 }) do
    cell:add(i, cell[i] * 3)
  end
  is(cell[0], 20)
end)

op "elements_visit_each_place_once" {
  output("digests", u64, { "rows" }),
  body = function(a)
    for n in range(a.rows - 1, 600, 101) do
      local visits, order, wrong = workspace(i64, 70, n), prefix_sum(i64), sum(i64)
      for row, i in elements(70, n) do
        visits[row][i] = order:add(1)
      end
      for place in elements(70 * n) do
        wrong:add(i64(visits[place // n][place % n] ~= place))
      end
      for _ in groups(1) do
        assert(wrong:get() == 0 and order:get() == 70 * n, "rows of {}", n)
        a.digests:add(0, u64(wrong:get() + order:get()))
      end
    end
  end,
}
