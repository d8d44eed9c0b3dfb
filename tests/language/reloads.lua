-- Tiles that read twice. A GPU keeps the first reading in registers, which must happen only if the second is the same.
local SIZE = 32
local hints = { width = 4, unroll = 2, streaming = true }

local function digest(read, options)
  local total = sum(u32)
  for i in sweep(SIZE, options or hints) do
    total:add(u32(read(i)) * (2 * u32(i) + 1))
  end
  return total:get()
end

local function twice(name, T, both)
  op(name) {
    input("x", T, { "rows", "n" }),
    input("y", T, { "rows", "n" }),
    inout("z", T, { "rows", "n" }),
    output("digests", u32, { "rows" }),
    body = function(a)
      for row in groups(a.rows, { threads = 64 }) do
        local total = sum(u32)
        for tile in sweep((a.n - 1) // SIZE, { team = 4 }) do
          local first = tile * SIZE
          local one, other = both(a.x[row]:from(first), a.y[row]:from(first), a.z[row]:from(first), tile)
          total:add(one ~ rotl(other, 9))
        end
        a.digests[row] = total:get()
      end
    end,
  }
end

local function of(view, shift)
  return function(i)
    return view[i + (shift or 0)]
  end
end

for _, T in ipairs({ u8, u16, u32, u64 }) do
  twice("the_same_" .. T.name, T, function(x)
    return digest(of(x)), digest(of(x))
  end)
end

twice("one_further_on", u32, function(x)
  return digest(of(x)), digest(of(x, 1))
end)

twice("another_tensor", u32, function(x, y)
  return digest(of(x)), digest(of(y))
end)

twice("in_other_lanes", u32, function(x)
  return digest(of(x)), digest(of(x), { width = 8 })
end)

twice("after_a_write", u32, function(x, _, z)
  local before = digest(of(z))
  z[5] = x[0]
  return before, digest(of(z))
end)

twice("after_a_reading_that_may_not_happen", u32, function(x, _, _, tile)
  return tile % 3 == 0 and digest(of(x)) or u32(0), digest(of(x))
end)

twice("in_either_arm_of_a_branch", u32, function(x, _, _, tile)
  local one, other = u32(0), u32(0)
  if tile % 3 == 0 then
    one = digest(of(x))
  else
    other = digest(of(x))
  end
  return one, other
end)

for name, flips in pairs({ under_the_same_branch = false, under_the_other_branch = true }) do
  twice(name, u32, function(x, y, _, tile)
    local function either(first, second)
      return function(i)
        local element
        if (tile + i) % 3 == 0 then
          element = first[i]
        else
          element = second[i]
        end
        return element
      end
    end
    return digest(either(x, y)), digest(flips and either(y, x) or either(x, y))
  end)
end
