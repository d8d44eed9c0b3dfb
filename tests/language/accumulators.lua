-- The ways in which iterations combine.
local known = require("support.known")

local NAN, INFINITY = 0 / 0, math.huge

known.in_group("totals_start_as_identities", function(opaque, is)
  local none = opaque(i64, -3)
  local cases = {
    { sum(u32), 0 }, { union(i64), 0 }, { minimum(u64), u64.highest }, { maximum(i32), i32.lowest },
    { minimum(f32), INFINITY }, { maximum(f64), -INFINITY },
  }
  for _ in sweep(none) do
    for _, case in ipairs(cases) do
      case[1]:add(1)
    end
  end
  for _, case in ipairs(cases) do
    is(case[1]:get(), case[2])
  end
end)

known.in_group("totals_combine", function(opaque, is)
  local total, bits, least, zero, poisoned = sum(i64), union(u32), minimum(i32), maximum(f32), minimum(f64)
  for i in sweep(opaque(i64, 1001)) do
    total:add(i)
    if i % 100 == 0 then
      bits:add(u32(1) << i // 100)
    end
    least:add(i32((i - 700) * (i - 700) - 5))
    zero:add(-f32(i))
    poisoned:add(where(i == 333, NAN, f64(i)))
  end
  is(total:get(), 500500)
  is(bits:get(), 0x7ff)
  is(least:get(), -5)
  is(zero:get(), 0.0)
  is(poisoned:get(), NAN)
end)

known.in_group("float_sums_are_exact", function(opaque, is)
  local total = sum(f32)
  for i in sweep(opaque(i64, 300), { unroll = 1 }) do
    total:add(where(i == 0, 1e30, where(i == 299, -1e30, f32(0x1p-149))))
  end
  is(total:get(), 298 * 0x1p-149)
end)

known.in_group("lists_keep_index_order", function(opaque, is)
  local running, places, multiples = prefix_sum(i32), scratch(i32, 200), list(20, { i64 })
  for i in sweep(opaque(i64, 200)) do
    places[i] = running:add(i32(i))
    if i % 7 == 3 then
      multiples:append(i)
    end
  end
  is(places[0], 0)
  is(places[101], 5050)
  is(running:get(), 19900)
  is(multiples:count(), 20)
  is(multiples:overflowed(), true)
  is(multiples[1][19], 136)
end)

known.in_group("packed_stores_under_a_narrower_mask", function(opaque, is)
  local count, words, bytes = prefix_sum(i32), scratch(u32, 80), scratch(u8, 80)
  for i in sweep(80) do
    words[i], bytes[i] = 0, 0
  end
  for i in sweep(opaque(i64, 203), { unroll = 2 }) do
    if i % 3 == 1 then
      local place = 5 + i64(count:add(1))
      if i % 2 == 0 then
        words[place], bytes[place] = u32(i), u8(i)
      end
    end
  end
  is(count:get(), 68)
  is(words[5], 0)
  is(words[6], 4)
  is(bytes[38], 100)
  is(bytes[39], 0)
  is(words[72], 202)
  is(words[73], 0)
end)

known.in_group("appends_spoil_only_what_follows_them", function(opaque, is)
  local rows, count, total = scratch(u32, 2, 8, { appended = true }), prefix_sum(i32), sum(u32)
  for j = 0, 7 do
    rows[0][j], rows[1][j] = 0, 1000 + j
  end
  for i in sweep(opaque(i64, 203), { unroll = 2 }) do
    if i % 29 == 0 or i == 30 then
      rows[0][count:add(1)] = u32(i)
    end
  end
  local none = prefix_sum(i32)
  for i in sweep(opaque(i64, 64)) do
    if i < opaque(i64, 0) then
      rows[1][none:add(1)] = 0
    end
  end
  for i in sweep(8) do
    total:add(rows[1][i])
  end
  is(count:get(), 8)
  is(rows[0][0], 0)
  is(rows[0][2], 30)
  is(rows[0][7], 174)
  is(total:get(), 8028)
end)

known.in_group("ranks_count_earlier_iterations", function(opaque, is)
  local bins, ranks = histogram(3), scratch(i32, 200)
  for i in sweep(opaque(i64, 200)) do
    ranks[i] = bins:rank(i % 3)
  end
  is(ranks[2], 0)
  is(ranks[199], 66)
  is(bins[1], 67)
  is(bins[2], 66)
end)

known.in_group("tiles_have_their_own_totals", function(opaque, is)
  local sums, everything = scratch(i64, 10), sum(i64)
  for tile in sweep(opaque(i64, 10), { team = 8 }) do
    local own = sum(i64)
    for i in sweep(tile * 10) do
      own:add(i)
      everything:add(1)
    end
    sums[tile] = own:get()
  end
  is(sums[0], 0)
  is(sums[9], 4005)
  is(everything:get(), 450)
end)

known.in_group("tiles_of_one_warp_count_to_different_lengths", function(opaque, is)
  local total = sum(i64)
  for tile in sweep(opaque(i64, 8), { team = 4 }) do
    local count, places = prefix_sum(i64), sum(i64)
    for _ in sweep(3 * tile) do
      places:add(count:add(1))
    end
    total:add(places:get())
  end
  is(total:get(), 3 + 15 + 36 + 66 + 105 + 153 + 210)
end)

known.in_group("terms_under_a_condition", function(opaque, is)
  local count, total, bits = sum(i32), sum(u32), union(u32)
  for i in sweep(opaque(i64, 1030), { width = 4, unroll = 2 }) do
    count:add(i32(i % 3 == 0))
    total:add(where(i % 2 == 1, u32(i), 0))
    bits:add(where(i % 32 < 12, u32(1) << i, 0))
  end
  is(count:get(), 344)
  is(total:get(), 515 * 515)
  is(bits:get(), 0xfff)
end)

-- Most threads of the warp have no tile, and must not be waited for.
for _, team in ipairs({ 1, 2, 32 }) do
  known.in_group("a_few_tiles_count_in_teams_of_" .. team, function(opaque, is)
    local total, count = sum(i32), opaque(i64, 5)
    for tile in sweep(opaque(i64, 3), { team = team }) do
      local counted, summed, bins = prefix_sum(i32), prefix_sum(i32), histogram(2)
      for i in sweep(count) do
        total:add(counted:add(1) + summed:add(i32(tile + i)))
      end
      for i in sweep(count) do
        total:add(bins:rank(i & 1))
      end
    end
    is(total:get(), 3 * 10 + (3 * 10 + 3 * 10) + 3 * 4)
  end)
end
