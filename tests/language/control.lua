-- Staged branches and loops, and the locals that pass through them.
local known = require("support.known")

local function cases(opaque, is)
  local n, steps = opaque(u32, 27), 0
  while n ~= 1 do
    if n & 1 == 1 then
      n = 3 * n + 1
    else
      n = n // 2
    end
    steps = steps + 1
  end
  is(steps, 111)

  local x, y = opaque(i32, 1071), i32(462)
  repeat
    x, y = y, x % y
  until y == 0
  is(x, 21)

  local total = 0
  for i in range(opaque(i64, -3), 10, 4) do
    for j in range(10) do
      if j > i then
        break
      end
      total = total + 1
    end
  end
  is(total, 18)

  local first = -1
  for candidate = 2, 9 do
    if opaque(i32, 35) % candidate == 0 then
      first = candidate
      break
    end
  end
  is(first, 5)

  local sign
  if opaque(f32, -2) > 0 then
    sign = 1
  elseif opaque(f32, -2) < 0 then
    sign = -1
  else
    sign = 0
  end
  is(sign, -1)
end

known.in_lanes("lanes_branch_and_loop", cases)
known.in_group("groups_branch_and_loop", cases)

known.in_group("logic_skips_its_right_side", function(opaque, is)
  local one, beyond = scratch(i32, 1), opaque(i64, 1 << 40)
  one[0] = 7
  is(beyond < 1 and one[beyond] == 7, false)
  is(beyond >= 1 or one[beyond] == 7, true)
end)

known.in_lanes("a_choice_passes_over_a_plain_false", function(opaque, is)
  local off, x, missing = false, opaque(i32, 7), nil
  is(x > 9 and x or off and 1 or 2, 2)
  is(x > 9 and x or missing or x + 1, 8)
  is(x < 9 and x or off and 1 or missing or 2, 7)
end)

known.in_lanes("a_statement_may_open_with_a_parenthesis", function(opaque, is)
  local cell = { opaque(i32, 7) }
  (is)(cell[1], 7)
end)

local function sign_and_size(x)
  if x < 0 then
    return -1, -x
  elseif x == 0 then
    return 0, 0
  end
  return 1, x
end

local function least_factor(n)
  local factor = i32(2)
  while true do
    for _ = 1, 2 do
      if n % factor == 0 then
        return factor
      end
      factor = factor + 1
    end
  end
end

local function halved_unless_odd(x)
  local half
  if x & 1 == 1 then
    return x
  else
    half = x >> 1
  end
  x = f32(half) -- a local may change its type once the other paths have left
  return i32(x)
end

local function jumps(opaque, is)
  for x, wanted in pairs({ [-2.5] = { -1, 2.5 }, [0] = { 0, 0 }, [7] = { 1, 7 } }) do
    local sign, size = sign_and_size(opaque(f32, x))
    is(sign, wanted[1])
    is(size, wanted[2])
  end
  is(least_factor(opaque(i32, 91)), 7)
  is(least_factor(opaque(i32, 10)), 2)
  is(halved_unless_odd(opaque(i32, 10)) + halved_unless_odd(opaque(i32, 101)), 106)

  local total = i64(0)
  for i in range(opaque(i64, 10)) do
    for j in range(4) do
      if j > i then
        goto continue
      end
      total = total + 1
    end
    total = total + 100
    ::continue::
  end
  is(total, 1 + 2 + 3 + 7 * 104)
end

known.in_lanes("lanes_return_and_continue", jumps)
known.in_group("groups_return_and_continue", jumps)

known.in_group("a_sweep_appends_after_a_continue", function(opaque, is)
  local odd = list(64, { i64 })
  for i in sweep(opaque(i64, 100)) do
    if i & 1 == 0 then
      goto continue
    end
    odd:append(i)
    ::continue::
  end
  is(odd:count(), 50)
  is(odd[1][49], 99)
end)
