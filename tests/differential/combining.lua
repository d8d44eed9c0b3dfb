-- Rules for groups and tiles, whose sweeps combine their iterations: accumulators, prefix sums, ranks and lists.
local choose = require("choose")
local expressions = require("expressions")
local kernels = require("kernels")
local statements = require("statements")
local chance, one, format, value = choose.chance, choose.one, string.format, expressions.value
local line, name = statements.line, statements.name
local sweep, tiles, reserve = kernels.sweep, kernels.tiles, kernels.reserve
local observe_all, adopt_scratch = kernels.observe_all, kernels.adopt_scratch

local function either_sweep(scope, once)
  return chance(0.25) and tiles(scope, once) or sweep(scope, once)
end

-- An action for `once`, which at times stands under a condition of its own.
local function ordered(action)
  return { function(place)
    if chance(0.4) then
      return action(place)
    end
    line(place, "if %s then", value(place, "boolean", 1))
    local inner = statements.inner(place)
    action(inner)
    statements.finish(inner)
    return line(place, "end")
  end }
end

local words = { "i32", "u32", "i64", "u64" }

local function accumulator(scope)
  local kind = one({ "sum", "minimum", "maximum", "union" })
  local type = one(words)
  if kind == "sum" and chance(0.3) then
    type = one({ "f32", "f32", "f64" })
  elseif (kind == "minimum" or kind == "maximum") and chance(0.5) then
    type = one({ "f32", "f32", "f64" })
  end
  local total = { name = name(scope, "total"), type = type, level = scope.level }
  line(scope, "local %s = %s(%s)", total.name, kind, type)
  table.insert(scope.totals, total)
  table.insert(scope.at_end, function() statements.observe(scope, type, total.name .. ":get()") end)
  local function add(place)
    return line(place, "%s:add(%s(%s))", total.name, type, value(place, chance(0.25) and "u32" or type, 1))
  end
  local _ = kind == "sum" and add(scope) -- which each block of a cluster runs, and which must count once
  either_sweep(scope, ordered(add))
  return chance(0.5) or statements.declare(scope, type, total.name .. ":get()")
end

local function read_total(scope)
  local total = choose.among(scope.totals, function(entry) return entry.level == scope.level end)
  return total and statements.declare(scope, total.type, total.name .. ":get()")
end

-- What works in a sweep works in the sequential code around it too.
local function before_and_after(scope, action, middle)
  local _ = chance(0.15) and action(scope)
  middle()
  return chance(0.15) and action(scope)
end

local function prefix_sum(scope)
  local sums = {}
  for position = 1, chance(0.2) and 2 or 1 do
    local type, running = one(words), name(scope, "running")
    line(scope, "local %s = prefix_sum(%s)", running, type)
    sums[position] = { type = type, name = running, add = function(place)
      return statements.declare(place, type, format("%s:add(%s)", running, chance(0.2) and 1 or value(place, type, 1)))
    end }
  end
  for _ = 1, chance(0.2) and 2 or 1 do
    before_and_after(scope, sums[1].add, function()
      sweep(scope, { ordered(sums[1].add)[1], sums[2] and ordered(sums[2].add)[1] })
    end)
  end
  for _, sum in ipairs(sums) do
    statements.declare(scope, sum.type, sum.name .. ":get()")
  end
  return true
end

-- Stores at the places that a count gives, which the compiler may pack into one access.
local function compaction(scope)
  local type, size = chance(0.1) and one(expressions.storage) or one(scope.palette), one({ 5, 40, 100 })
  if not reserve(scope, 8 * (2 * size + 3)) then
    return false
  end
  local buffer = { name = name(scope, "packed"), type = type, length = tostring(2 * size + 3), access = "free" }
  local count = name(scope, "count")
  line(scope, "local %s, %s = scratch(%s, %s), prefix_sum(%s)", buffer.name, count, type, buffer.length,
    chance(0.7) and "i64" or one(words))
  kernels.fill(scope, buffer)
  table.remove(scope.buffers)
  sweep(scope, ordered(function(place)
    local at = name(place, "at")
    line(place, "local %s = %s:add(%d)", at, count, chance(0.9) and 1 or 2)
    local test = one({ "P < N", "P < N", "P < N and C", "(P < N) & C", "P >= 2 and P < N" })
    local offset = one({ "P", "P", "P + 3", "1 + (a.n & 1) + P", "2 * P", "N - P" })
    local parts = { P = at, N = size, C = value(place, "boolean", 0) }
    return line(place, "if %s then %s[%s] = %s end", (test:gsub("%u", parts)), buffer.name,
      (offset:gsub("%u", { P = format("i64(%s)", at), N = size })), value(place, type, 0))
  end))
  return observe_all(scope, type, buffer.name, buffer.length)
end

local function rank(scope)
  local size = one({ 1, 2, 16, 256 })
  if not reserve(scope, 4 * size) then
    return false
  end
  local buffer = { name = name(scope, "bins"), type = "i32", length = tostring(size), access = "free" }
  line(scope, "local %s = histogram(%d)", buffer.name, size)
  local function digit(place)
    return format("i64(%s) & %d", value(place, place.index_type, 1), size - 1)
  end
  local function take(place)
    return statements.declare(place, "i32", format("%s:rank(%s)", buffer.name, digit(place)))
  end
  before_and_after(scope, take, function()
    if chance(0.7) then
      return sweep(scope, ordered(take))
    end
    -- Out of order, each digit still gets the same set of ranks.
    local total = name(scope, "ranks")
    line(scope, "local %s = sum(u32)", total)
    either_sweep(scope, ordered(function(place)
      return line(place, "do local d = %s %s:add(mix(u32(d), u32(%s:rank(d, { ordered = false })) << 8)) end",
        digit(place), total, buffer.name)
    end))
    statements.observe(scope, "u32", total .. ":get()")
  end)
  table.insert(scope.buffers, buffer)
  adopt_scratch(scope, buffer)
  return true
end

-- Each tile counts in its own piece of the group's scratch.
local function rank_in_tiles(scope)
  local size = one({ 1, 4, 16 })
  if scope.in_tile or not reserve(scope, 4 * size * kernels.MOST_TILES) then
    return false
  end
  local buffer = { name = name(scope, "bins"), type = "i32", length = size * kernels.MOST_TILES, access = "free" }
  line(scope, "local %s = histogram(%d)", buffer.name, buffer.length)
  adopt_scratch(scope, buffer)
  return tiles(scope, {}, ordered(function(place)
    return statements.declare(place, "i32", format("%s:rank(%s * %d + (i64(%s) & %d))", buffer.name, place.in_tile,
      size, value(place, place.index_type, 1), size - 1))
  end))
end

local function list(scope)
  local capacity, types, is_ordered = one({ 1, 7, 40, 300 }), { one(scope.palette) }, chance(0.6)
  types[2] = chance(0.4) and one(scope.palette) or nil
  if not reserve(scope, 16 * capacity + 32) then
    return false
  end
  local entries = name(scope, "list")
  line(scope, "local %s = list(%d, { %s }%s)", entries, capacity, table.concat(types, ", "),
    is_ordered and "" or ", { ordered = false }")
  local function append(place)
    local second = types[2] and ", " .. value(place, types[2], 0) or ""
    local text = format("%s:append(%s%s)", entries, value(place, types[1], 1), second)
    return line(place, not is_ordered and chance(0.2) and "for _ in range(2) do %s end" or "%s", text)
  end
  before_and_after(scope, append, function()
    (is_ordered and sweep or either_sweep)(scope, ordered(append))
  end)
  local count = name(scope, "count")
  line(scope, "local %s = i64(%s:count())", count, entries)
  statements.observe(scope, "i64", count)
  statements.declare(scope, "boolean", entries .. ":overflowed()")
  if not is_ordered then
    line(scope, "%s = where(%s:overflowed(), 0, %s)", count, entries, count)
  end
  for column, type in ipairs(types) do
    observe_all(scope, type, format("%s[%d]", entries, column), count, not is_ordered)
  end
  return true
end

return { { 4, accumulator }, { 2, read_total }, { 2, prefix_sum }, { 2, compaction }, { 2, rank },
  { 1, rank_in_tiles }, { 2, list } }
