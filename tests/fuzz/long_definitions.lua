-- Definitions of any length, for scripts/compile-time.
local long = {}

local function stirred(x, j)
  return rotl(x * 0x9e3779b1, j % 31 + 1) ~ x >> 3
end

local function operator(name, body)
  op(name) { inout("x", u32, { "rows", "n" }), body = body }
end

local function pass(a, x, change)
  for i in sweep(a.n) do
    x[i] = change(x[i])
  end
end

local function launch(a, change)
  for row in groups(a.rows) do
    pass(a, a.x[row], change)
  end
end

local function in_one_sweep(count, piece)
  operator("one_sweep", function(a)
    launch(a, function(x)
      for j = 1, count do
        x = piece(x, j)
      end
      return x
    end)
  end)
end

function long.arithmetic(count)
  in_one_sweep(5 * count, stirred)
end

function long.branches(count)
  in_one_sweep(count, function(x, j)
    if x & 3 == j % 4 then
      x = stirred(x, j)
    end
    return x
  end)
end

function long.loops(count)
  in_one_sweep(count, function(x, j)
    while x & 3 == j % 4 do
      x = stirred(x, j)
    end
    return x
  end)
end

function long.sweeps(count)
  operator("one_kernel", function(a)
    for row in groups(a.rows) do
      local x = a.x[row]
      for j = 1, count do
        pass(a, x, function(element) return stirred(element, j) end)
      end
    end
  end)
end

function long.launches(count)
  operator("one_operator", function(a)
    for j = 1, count do
      launch(a, function(element) return stirred(element, j) end)
    end
  end)
end

function long.operators(count)
  for j = 1, count do
    operator("number_" .. j, function(a)
      launch(a, function(element) return stirred(element, j) end)
    end)
  end
end

return long
