-- Random parallel structure: launches, tiles and sweeps, with their scratch. On entering each, every writable buffer is
-- given one kind of access, and the next sweep picks afresh. That yields the hazards between sweeps that need barriers.
local choose = require("choose")
local expressions = require("expressions")
local statements = require("statements")
local chance, one, format, value = choose.chance, choose.one, string.format, expressions.value
local line, name = statements.line, statements.name

local kernels = { MOST_TILES = 300 }
local lane_rules = statements.rules({})

local function changed(buffer, changes)
  return setmetatable(changes, { __index = buffer })
end

local function hints()
  local list = {}
  if chance(0.35) then
    list[#list + 1] = "unroll = " .. one({ 1, 1, 1, 2, 2, 2, 4, chance(0.3) and 8 or 1 })
  end
  if chance(0.35) then
    list[#list + 1] = "width = " .. (chance(0.1) and "target.gpu and 2 or " or "")
      .. one({ 1, 1, 2, 2, 4, 4, 8, chance(0.3) and 16 or 1 })
  end
  if chance(0.2) then
    list[#list + 1] = "streaming = true"
  end
  return list[1] and format(", { %s }", table.concat(list, ", ")) or ""
end

-- At times hides a length from the compiler, which then takes the sweep for a long one, and lets it span a cluster.
function kernels.blurred(length)
  return chance(0.4) and format("a.n - a.n + %s", length) or length
end

local function new_level(scope, changes)
  changes.level = { digest = name(scope, "digest") }
  changes.may_break, changes.repeats, changes.label = false, false, false
  changes.once = changes.once or {}
  return statements.inner(scope, changes)
end

-- How the iterations of a sweep see a buffer. `own` returns a private view, or nil.
local function shared_view(buffer, own)
  if buffer.twin and chance(0.5) then
    buffer = changed(buffer, { name = buffer.twin, twin = buffer.name })
  end
  if buffer.access ~= "free" then
    return buffer
  elseif statements.can_update(buffer) and chance(0.25) then
    return changed(buffer, { access = "update", method = one(statements.methods) })
  end
  return chance(0.6) and own(buffer) or changed(buffer, { access = "read" })
end

-- Iteration `index` of the result covers `run` elements, and each call of `place` maps iterations to distinct ones.
local function sweep_shape(scope, length, index)
  local run, shift = 1, 0
  local count = length
  local kind = math.random(10)
  if kind <= 2 then
    run = one({ 2, 2, 3, 4, 4, 4, 5, 8, 16 })
    count = format("%s // %d", length, run)
  elseif kind == 3 then
    shift = math.random(5)
    count = format("%s - %d", length, shift)
  elseif kind == 4 then
    count = format("min(i64(%s), %s)", value(scope, scope.index_type, 1), length)
  end
  if scope.is_piece and length ~= scope.length then
    count = format("min(%s, 70)", count) -- or the work would grow with the square of the length
  end
  local shape = { length = length, count = count, run = run }
  function shape.place()
    local step = run > 1 and format("%s * %d", index, run) or index
    if chance(0.25) then
      return format("%s - %d - %s", length, run, step)
    elseif chance(0.05) and run == 1 then
      return format("(%s + 37) %% %s", index, length)
    end
    return shift > 0 and format("%s + %d", step, math.random(0, shift)) or step
  end
  function shape.index()
    return run > 1 and format("%s + %d", shape.place(), math.random(0, run - 1)) or shape.place()
  end
  return shape
end

-- Writes the body of a sweep or a tile, and adds its digest to the enclosing one if anything went into it.
local function sweep_body(scope, body, header, index, fill)
  local lines = scope.program.lines
  local start = #lines + 1
  line(scope, "%s", header)
  statements.index(body, index)
  fill()
  while statements.in_order(body) do
  end
  statements.finish(body)
  local total = body.level.is_observed and name(scope, "digests")
  if total then
    table.insert(lines, start + 1, format("%slocal %s = u32(%s)", body.indent, body.level.digest, index))
    table.insert(lines, start, format("%slocal %s = sum(u32)", scope.indent, total))
    line(body, "%s:add(%s)", total, body.level.digest)
  end
  line(scope, "end")
  return not total or statements.observe(scope, "u32", total .. ":get()")
end

local function some_length(scope)
  return chance(0.5) and scope.length or one(scope.buffers).length
end

local function sweep(scope, once)
  local index = name(scope, "k")
  local shape = sweep_shape(scope, some_length(scope), index)
  local buffers = {}
  for position, buffer in ipairs(scope.buffers) do
    buffers[position] = shared_view(buffer, function(view)
      if view.length == shape.length then
        return changed(view, { access = "own", at = shape.place() })
      end
      return shape.run == 1 and changed(view, { access = "own", at = index, guard = index .. " < " .. view.length })
    end)
  end
  local body = new_level(scope, { sweep = shape, buffers = buffers, rules = lane_rules, once = once })
  return sweep_body(scope, body, format("for %s in sweep(%s%s) do", index, kernels.blurred(shape.count), hints()),
    index, function()
      statements.some(body, 4)
    end)
end

-- Gives `body` the piece number `index`, of `size` elements, of the buffers that it comes to own.
local function take_pieces(body, buffers, length, index, size)
  body.length, body.is_piece = name(body, "length"), true
  line(body, "local %s = min(%s - %s * %s, %s)", body.length, length, index, size, size)
  local function piece(buffer)
    if buffer.length == length then
      local view = name(body, "piece")
      line(body, "local %s = %s:from(%s * %s)", view, buffer.name, index, size)
      return changed(buffer, { name = view, length = body.length, twin = false })
    end
  end
  for position, buffer in ipairs(buffers) do
    body.buffers[position] = buffer.access == "read" and chance(0.7) and piece(buffer) or shared_view(buffer, piece)
  end
end

-- The actions of `once` go anywhere in a tile, and those of `in_sweep` into one of its sweeps.
local function tiles(scope, once, in_sweep)
  if scope.in_tile then
    return false
  end
  local index, length, size = name(scope, "tile"), some_length(scope), one({ 3, 8, 16, 32, 33, 64, 100, 128, 300 })
  local team = one({ 1, 2, 4, 8, 16, 32, 0 })
  local header = format("for %s in sweep(min(ceil_div(%s, %d), %d)%s) do", index, length, size,
    one({ 40, 70, kernels.MOST_TILES }), team > 0 and format(", { team = %d }", team) or "")
  local body = new_level(scope, { in_tile = index, once = once, copies = scope.threads // (team > 0 and team or 32) })
  return sweep_body(scope, body, header, index, function()
    take_pieces(body, scope.buffers, length, index, size)
    statements.some(body, 2)
    sweep(body, in_sweep)
    if chance(0.5) then
      statements.some(body, 2)
    end
  end)
end

-- Counts against the limit on scratch, of which a GPU needs a copy for each team.
local function reserve(scope, bytes)
  bytes = (bytes + 16) * scope.copies * scope.stagings
  if scope.kernel.scratch + bytes > 40000 then
    return false
  end
  scope.kernel.scratch = scope.kernel.scratch + bytes
  return true
end

function kernels.fill(scope, buffer)
  local index = name(scope, "k")
  local shape = { length = buffer.length, run = 1, index = function() return index end }
  local body = new_level(scope, { sweep = shape, buffers = {} })
  for position, other in ipairs(scope.buffers) do
    body.buffers[position] = other.access == "free" and changed(other, { access = "read" }) or other
  end
  statements.index(body, index)
  line(scope, "for %s in sweep(%s%s) do", index, kernels.blurred(buffer.length), hints())
  line(body, "%s[%s] = %s", buffer.name, index, value(body, buffer.type, 0))
  line(scope, "end")
  table.insert(scope.buffers, buffer)
end

-- A sweep that brings every element of a buffer into the digest.
local function observe_all(scope, type, view, count, in_any_order)
  local index, total = name(scope, "k"), name(scope, "digests")
  line(scope, "local %s = sum(u32)", total)
  local element = format("%s[%s]", view, chance(0.5) and index or format("%s - 1 - %s", count, index))
  line(scope, "for %s in sweep(%s) do %s:add(mix(u32(%s), %s)) end", index, kernels.blurred(count), total,
    in_any_order and 0 or index, expressions.bits(type, element))
  return statements.observe(scope, "u32", total .. ":get()")
end

local function adopt_scratch(scope, buffer)
  table.insert(scope.at_end, function()
    return chance(0.7) and observe_all(scope, buffer.type, buffer.name, buffer.length)
  end)
end

local function scratch(scope)
  local type = chance(0.1) and one(expressions.storage) or chance(0.3) and "i32" or one(scope.palette)
  local size = one({ 1, 5, 16, 32, 33, 64, 100, scope.is_piece and 8 or 256, scope.is_piece and 40 or 1100 })
  local planes = chance(0.1) and 2 or 1
  if not reserve(scope, planes * size * expressions.width(type) // 8) then
    return false
  end
  local buffer = { name = name(scope, "scratch"), type = type, length = tostring(size), access = "free" }
  line(scope, planes == 1 and "local %s = scratch(%s, %d)" or "local %s = scratch(%s, 2, %d)[1]", buffer.name, type,
    size)
  kernels.fill(scope, buffer)
  adopt_scratch(scope, buffer)
  return sweep(scope)
end

local function constant_table(scope)
  local type, size, entries = one(scope.palette), one({ 1, 5, 16, 33, 100 }), {}
  for position = 1, size do
    entries[position] = expressions.literal(type)
  end
  local buffer = { name = name(scope, "table"), type = type, length = tostring(size), access = "read" }
  line(scope, chance(0.7) and "local %s = constants(%s, { %s })" or "local %s = constants(%s, { { %s }, { %s } })[1]",
    buffer.name, type, table.concat(entries, ", "), table.concat(entries, ", "))
  table.insert(scope.buffers, buffer)
  return sweep(scope)
end

local function keep_threads(scope)
  return not scope.in_tile and line(scope, "keep_threads(%s)", chance(0.6) and one({ 1, 32, 33, 64, 100, 2000 })
    or one({ "a.n", format("i64(%s)", value(scope, scope.index_type, 1)) })) and sweep(scope)
end

kernels.sweep, kernels.tiles, kernels.reserve = sweep, tiles, reserve
kernels.observe_all, kernels.adopt_scratch = observe_all, adopt_scratch
kernels.new_level, kernels.shared_view = new_level, shared_view
kernels.changed, kernels.lane_rules = changed, lane_rules

kernels.group_rules = statements.rules({ { 8, sweep }, { 4, tiles }, { 5, scratch }, { 3, keep_threads },
  { 1, constant_table } })

local function launch_options(scope)
  local threads = one({ 32, 32, 64, 64, 64, 96, 128, 256, 1024, 0 })
  -- The driver's rows are too short for the compiler to choose a cluster. Few threads keep racecheck quick.
  local most = math.max(1024 // math.max(threads, 64), 2)
  local blocks = ", blocks = " .. one({ 2, math.random(2, most), most, format("min(a.n, %d)", most) })
  blocks = chance(0.7) and blocks or ""
  if threads == 0 then
    return "", 256
  elseif chance(0.15) then
    return format(", { threads = 32 * (1 + i64(%s) %% %d), max_threads = %d%s }", value(scope, scope.index_type, 0),
      threads // 32, threads, blocks), threads
  end
  return format(", { threads = %d%s }", threads, blocks), threads
end

-- `matrices` are the buffers of rows by n elements. The launch that is `first` always runs, and fills the workspace.
function kernels.launch(scope, first)
  local program = scope.program
  local options, threads = launch_options(scope)
  local row, part = name(scope, "row"), not first and chance(0.25) and name(scope, "part")
  local size = one({ 50, 128, 1000 })
  local body = new_level(scope, {
    rules = kernels.group_rules, length = "a.n", kernel = { scratch = 0 }, row = row,
    threads = math.max(threads, 128), copies = threads == 32 and 4 or 1, -- small groups share a block
  })
  if part then
    line(scope, "for %s, %s in groups(a.rows, ceil_div(a.n, %d)%s) do", row, part, size, options)
  else
    line(scope, "for %s in groups(a.rows%s) do", row, options)
  end
  line(body, "local %s = u32(%s)", body.level.digest, part or row)
  if chance(0.1) then -- a long kernel is split into functions on a CPU, and has one form for any blocks on a GPU
    line(body, "for _ = 1, 5000 do local _ = %s + 1 end", row)
  end
  statements.index(body, row)
  for _, matrix in ipairs(program.matrices) do
    local function view(tensor, index)
      return tensor and format("%s[%s]%s", tensor, index, matrix.plane or "")
    end
    local buffer = changed(matrix, { name = view(matrix.name, row), twin = view(matrix.twin, row) })
    if matrix.is_workspace and first then
      kernels.fill(body, buffer)
    else
      local shared = chance(0.25) and shared_view(buffer, function() end)
      if shared then
        buffer = changed(shared, { name = view(matrix.name, one({ "0", "a.rows - 1 - " .. row })), twin = false })
      end
      table.insert(body.buffers, buffer)
    end
  end
  if part then
    statements.index(body, part)
    take_pieces(body, table.move(body.buffers, 1, #body.buffers, 1, {}), "a.n", part, size)
  end
  statements.some(body, 3)
  if not program.has_swept or chance(0.3) then
    program.has_swept = sweep(body)
  end
  if program.reports and first then
    line(body, "if %s then reject(%s, \"odd\") %s end", value(body, "boolean", 1), row,
      chance(0.5) and format("else accept(%s)", row) or "")
  end
  statements.finish(body)
  line(body, "a.digests:add(%s, mix(%s, %s))", row, body.level.digest, scope.level.digest)
  return line(scope, "end")
end

return kernels
