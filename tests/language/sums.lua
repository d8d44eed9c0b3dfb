-- Exact sums against a model, and accumulators of the whole call.
local exact = require("support.exact")
local known = require("support.known")

local NAN, INFINITY = 0 / 0, math.huge

for _, T in ipairs({ f32, f64 }) do
  local COUNT, LENGTH = 60, 27
  local cases, sums = exact.cases(T, COUNT, LENGTH), {}
  for case, terms in ipairs(cases) do
    sums[case] = exact.sum(T, terms)
  end
  local terms, expected = constants(T, cases), constants(T, sums)

  local function bits(x)
    return bitcast(T.unsigned, x)
  end
  local function check(case, total)
    assert(bits(total) == bits(expected[case]), "case {} gives {}, expected {}", case, total, expected[case])
    return u64(bits(total))
  end

  known.in_group("sums_of_" .. T.name .. "_are_exact", function(opaque, is)
    local digest = sum(u64)
    for case in sweep(COUNT, { team = 8 }) do
      local total = sum(T)
      total:add(terms[case][0])
      for i in sweep(opaque(i64, LENGTH - 1)) do
        total:add(terms[case][i + 1])
      end
      digest:add(check(case, total:get()))
    end
    local wanted = 0
    for _, x in ipairs(sums) do
      wanted = wanted + string.unpack(T == f32 and "I4" or "i8", string.pack(T == f32 and "f" or "d", x))
    end
    is(digest:get(), wanted)
    local special = constants(T, { { 1, INFINITY }, { -INFINITY, T.highest }, { INFINITY, -INFINITY }, { NAN, 1 },
      { -0.0, -0.0 }, { T.highest, T.highest } })
    local results = constants(T, { INFINITY, -INFINITY, NAN, NAN, 0, INFINITY })
    local wrong = i32(0)
    for case in range(opaque(i64, 6)) do
      local total = sum(T)
      for i in sweep(2) do
        total:add(special[case][i])
      end
      wrong = wrong + i32(bits(total:get()) ~= bits(results[case]))
    end
    is(wrong, 0)
  end)

  op("sums_of_" .. T.name .. "_are_exact_across_groups") {
    output("digests", u64, { "rows" }),
    body = function(a)
      for case in range(a.rows, COUNT, 3) do
        local total = sum(T)
        for part in groups(ceil_div(LENGTH, 5), { threads = 32 }) do
          for i in sweep(min(LENGTH - 5 * part, 5)) do
            total:add(terms[case][5 * part + i])
          end
        end
        for _ in groups(1) do
          a.digests:add(0, check(case, total:get()))
        end
      end
    end,
  }
end

op "accumulators_span_the_call" {
  output("digests", u64, { "rows" }),
  body = function(a)
    local n = 20000 + (a.rows >> 60)
    local total, bits, running, places = sum(i64), union(u32), prefix_sum(i64), workspace(i64, n)
    local least, most, zero, poisoned, untouched = minimum(f32), maximum(i32), minimum(f64), minimum(f32), maximum(f64)
    for _ in range(2) do
      for i in elements(n) do
        total:add(i)
        bits:add(u32(1) << i // 1000)
        least:add(f32(abs(i - 12345)) - 2.5)
        most:add(i32(-7 - abs(i - 19000)))
        zero:add(where(i == 3, -0.0, f64(i + 1)))
        poisoned:add(where(i == 17000, NAN, f32(-i)))
        if i % 3 == 0 then
          goto continue
        end
        places[i] = running:add(2)
        ::continue::
      end
    end
    for row in elements(a.rows) do
      local is, digest = select(2, known.checker(row >> 60))
      is(total:get(), 19999 * 20000)
      is(bits:get(), 0xfffff)
      is(least:get(), -2.5)
      is(most:get(), -7)
      is(zero:get(), 0.0)
      is(poisoned:get(), NAN)
      is(untouched:get(), -INFINITY)
      is(running:get(), 4 * 13333)
      is(places[1], 2 * 13333)
      is(places[19999], 4 * 13333 - 2)
      a.digests[row] = digest[1]
    end
  end,
}

-- Each term has a digit of nearly the greatest size, which a CPU first sums in 32 bits.
known.in_group("many_large_digits_do_not_overflow", function(opaque, is)
  local once, thrice, x = sum(f32), sum(f32), opaque(f32, 0x1.fffffep16)
  for _ in sweep(opaque(i64, 1 << 14)) do
    once:add(x)
  end
  for _ in sweep(opaque(i64, 1 << 13)) do
    thrice:add(-x)
    thrice:add(-x)
    thrice:add(-2 * 0x1.fffffep15)
  end
  is(once:get(), 0x1.fffffep30)
  is(thrice:get(), -3 * 0x1.fffffep29)
end)

-- The launch that adds up the terms is made before the body gets to `:allows`.
op "a_prefix_sum_sees_a_parameter_as_its_kernel_does" {
  output("digests", u64, { "rows" }),
  per_row("p", i32, "rows", { min = 0, max = 1 }),
  body = function(a)
    local running = prefix_sum(i32)
    for row in elements(a.rows) do
      a.digests[row] = u64(running:add(a.p[row]))
    end
    for _ in groups(1) do
      a.digests:add(0, u64(a.p:allows(a.p[0])))
    end
  end,
}
