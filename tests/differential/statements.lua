-- Random statements that mean the same in host code, groups, tiles and lanes: locals, branches, loops and accesses.
--
-- A scope holds what is visible. Its `level` is shared by the code that may assign the same locals, and has a digest,
-- into which every local is mixed when it goes out of scope, so that nothing computed is dead. A buffer's `access`
-- keeps the program free of races:
--   read    nothing that runs beside this code writes it
--   free    nothing that runs beside this code touches it
--   own     this iteration has the elements from `at` to itself, provided that `guard` holds
--   update  everything combines into it with the same `method`
local choose = require("choose")
local expressions = require("expressions")
local chance, one, format, value = choose.chance, choose.one, string.format, expressions.value

local statements = {}

local function copy(list)
  return table.move(list, 1, #list, 1, {})
end

function statements.inner(scope, changes)
  local inner = setmetatable(changes or {}, { __index = scope })
  inner.locals, inner.totals = copy(scope.locals), copy(scope.totals)
  inner.buffers = rawget(inner, "buffers") or copy(scope.buffers)
  inner.indent = scope.indent .. "  "
  inner.depth = scope.depth + 1
  inner.at_end = {}
  return inner
end

local function line(scope, ...)
  table.insert(scope.program.lines, scope.indent .. format(...))
  return true
end

local function name(scope, stem)
  scope.program.names = scope.program.names + 1
  return stem .. scope.program.names
end

local function observe(scope, type, text)
  scope.level.is_observed = true
  return line(scope, "%s = mix(%s, %s)", scope.level.digest, scope.level.digest, expressions.bits(type, text))
end

local function declare(scope, type, text)
  local entry = { name = name(scope, "v"), type = type, level = scope.level }
  line(scope, "local %s = %s", entry.name, text)
  table.insert(scope.locals, entry)
  table.insert(scope.at_end, function() observe(scope, type, entry.name) end)
  return true
end

statements.line, statements.name, statements.observe, statements.declare = line, name, observe, declare

function statements.index(scope, text)
  table.insert(scope.locals, { name = text, type = "i64", is_index = true })
end

function statements.finish(scope)
  for _, action in ipairs(scope.at_end) do
    action()
  end
  scope.at_end = {}
end

-- Writes one statement, then up to `most` in all while the program's budget lasts.
function statements.some(scope, most)
  for count = 1, math.random(most) do
    if count > 1 and scope.program.budget <= 0 then
      break
    end
    scope.program.budget = scope.program.budget - 1
    choose.rule(scope.rules, scope)
  end
end

local function block(scope)
  statements.some(scope, 3)
  statements.finish(scope)
end

function statements.may_nest(scope)
  return scope.program.budget > 0 and scope.depth < 7
end

local function new_local(scope)
  local type = chance(0.15) and "boolean" or one(scope.palette)
  return declare(scope, type, value(scope, type, 2))
end

-- A kernel cannot read the host's cells.
local function new_cell(scope)
  if not scope.kernel then
    return false
  end
  local type, cell = chance(0.15) and "boolean" or one(scope.palette), name(scope, "cell")
  line(scope, "local %s = variable(%s)", cell, value(scope, type, 1))
  table.insert(scope.locals, { name = cell .. ":get()", cell = cell, type = type, level = scope.level })
  table.insert(scope.at_end, function() observe(scope, type, cell .. ":get()") end)
  return true
end

local function assignment(scope)
  local x = choose.among(scope.locals, function(entry) return entry.level == scope.level end)
  if not x or x.cell then
    return x and line(scope, "%s:set(%s)", x.cell, value(scope, x.type, 2))
  end
  local y = choose.among(scope.locals, function(entry)
    return entry ~= x and entry.level == scope.level and entry.type == x.type and not entry.cell
  end)
  if y and chance(0.3) then
    return line(scope, "%s, %s = %s, %s", x.name, y.name, y.name, x.name)
  end
  return line(scope, "%s = %s", x.name, value(scope, x.type, 2))
end

local function branch(scope)
  if not statements.may_nest(scope) then
    return false
  end
  line(scope, "if %s then", value(scope, "boolean", 1))
  block(statements.inner(scope))
  if chance(0.15) then
    line(scope, "elseif %s then", value(scope, "boolean", 1))
    block(statements.inner(scope))
  end
  if chance(0.4) then
    line(scope, "else")
    block(statements.inner(scope))
  end
  return line(scope, "end")
end

local function small(scope)
  return format("(i64(%s) & 3)", value(scope, scope.index_type, 1))
end

local function loop(scope)
  if not statements.may_nest(scope) or scope.loops >= 2 then
    return false
  end
  local body = statements.inner(scope, { loops = scope.loops + 1, may_break = true, repeats = true })
  local turn = name(scope, "j")
  local ending = "end"
  local kind = math.random(7)
  body.stagings = (kind >= 4 and 2 or 1) * scope.stagings -- each makes its own scratch
  if kind <= 2 then
    line(scope, "for %s in range(%s) do", turn, chance(0.3) and math.random(0, 3) or small(scope))
  elseif kind == 3 then
    line(scope, "for %s in range(%s - 2, %s, %d) do", turn, small(scope), small(scope), math.random(3))
  elseif kind == 4 then
    line(scope, "for %s = 1, 2 do", turn)
    turn = format("i64(%s)", turn)
  else
    line(scope, "local %s = i64(0)", turn)
    statements.index(scope, turn)
    if kind == 5 then
      line(scope, "while %s < 3 and %s do", turn, value(scope, "boolean", 1))
    elseif kind == 6 then
      line(scope, "while true do")
      line(body, "if %s >= %s then break end", turn, small(scope))
    else
      line(scope, "repeat")
      ending = nil
    end
    line(body, "%s = %s + 1", turn, turn)
  end
  statements.index(body, turn)
  block(body)
  return line(scope, "%s", ending or format("until %s >= 3 or %s", turn, value(body, "boolean", 1)))
end

-- A block that `goto` may leave, from any depth of branches and loops.
local function labelled_block(scope)
  if not statements.may_nest(scope) then
    return false
  end
  local body = statements.inner(scope, { label = name(scope, "skip") })
  line(scope, "do")
  statements.some(body, 2)
  line(body, "if %s then goto %s end", value(body, "boolean", 1), body.label)
  block(body)
  line(body, "::%s::", body.label)
  return line(scope, "end")
end

local function jump(scope)
  local word = chance(0.5) and scope.may_break and "break" or chance(0.5) and scope.label and "goto " .. scope.label
  if not word then
    return false
  end
  line(scope, "if %s then", value(scope, "boolean", 1))
  local inner = statements.inner(scope)
  if chance(0.4) and statements.may_nest(scope) then
    block(inner)
  end
  line(inner, word)
  return line(scope, "end")
end

local function is_writable(buffer)
  return buffer.access == "free" or buffer.access == "own"
end

-- Elements are copied unconverted at times, since that must keep a NaN's bits.
local function element(scope, type, depth)
  local source = chance(0.15) and choose.among(scope.buffers, function(buffer)
    return buffer.type == type and expressions.is_readable(buffer)
  end)
  return source and format("%s[%s]", source.name, expressions.index(scope, source, 1)) or value(scope, type, depth)
end

local function store(scope)
  local buffer = choose.among(scope.buffers, is_writable)
  if not buffer then
    return false
  end
  local text
  if buffer.access == "own" and scope.sweep.run > 1 and chance(0.8) then
    local parts = {}
    for part = 1, scope.sweep.run do
      parts[part] = element(scope, buffer.type, part <= 2 and 1 or -2)
    end
    text = format("%s:store(%s, { %s })", buffer.name, buffer.at, table.concat(parts, ", "))
  else
    text = format("%s[%s] = %s", buffer.name, expressions.index(scope, buffer, 1), element(scope, buffer.type, 2))
  end
  if buffer.guard then
    return line(scope, "if %s then %s end", buffer.guard, text)
  end
  return line(scope, "%s", text)
end

local function load_run(scope)
  local buffer = choose.among(scope.buffers, expressions.is_readable)
  if not buffer then
    return false
  end
  local sweep = scope.sweep
  local count, first
  if sweep and sweep.run > 1 and buffer.length == sweep.length then
    count, first = sweep.run, buffer.at or sweep.place()
  elseif buffer.access ~= "own" and tonumber(buffer.length) and chance(0.3) then
    count = math.random(math.min(tonumber(buffer.length), 5))
    first = format("min(%s, %d)", expressions.index(scope, buffer, 1), buffer.length - count)
  else
    return false
  end
  local run = name(scope, "run")
  line(scope, "local %s = %s:load(%s, %d)", run, buffer.name, first, count)
  for part = 1, count do
    if count <= 4 or chance(4 / count) then
      observe(scope, buffer.type, format("%s[%d]", run, part))
    end
  end
  return true
end

-- Reads through a view that a test has shown to be valid.
local function load_as(scope)
  local buffer = choose.among(scope.buffers, expressions.is_readable)
  if not buffer then
    return false
  end
  local type, test, view = buffer.type, "is_dense()", "dense()"
  if buffer.converts then
    local actual = one(buffer.converts)
    type = one({ actual, "u" .. expressions.width(actual) })
    test, view = format("is(%s)", actual), format("as(%s)", type)
  end
  line(scope, "if %s:%s then", buffer.name, test)
  observe(statements.inner(scope), type, format("%s:%s[%s]", buffer.name, view, expressions.index(scope, buffer, 1)))
  return line(scope, "end") and observe(scope, "i64", format("i64(#%s)", buffer.name))
end

statements.methods = { "add", "add", "min", "max", "union" }

function statements.can_update(buffer)
  return expressions.is_integer(buffer.type) and expressions.width(buffer.type) >= 32 and not buffer.converts
end

local function update(scope)
  local buffer = choose.among(scope.buffers, function(candidate)
    return candidate.access ~= "read" and not candidate.guard and statements.can_update(candidate)
  end)
  return buffer and line(scope, "%s:%s(%s, %s)", buffer.name, buffer.method or one(statements.methods),
    expressions.index(scope, buffer, 1), value(scope, buffer.type, 1))
end

local function accumulate(scope)
  local total = choose.among(scope.totals, function(entry) return entry.level ~= scope.level or chance(0.3) end)
  return total and line(scope, "%s:add(%s)", total.name, value(scope, total.type, 2))
end

-- The sweep's operations in index order wait in `once` for a place outside every loop.
function statements.in_order(scope)
  local action = not scope.repeats and table.remove(scope.once)
  return action and action(scope)
end

function statements.rules(more)
  local rules = {
    { 4, new_local }, { 5, assignment }, { 3, branch }, { 2, loop }, { 10, jump }, { 5, store }, { 3, load_run },
    { 2, update }, { 4, accumulate }, { 10, statements.in_order }, { 1, new_cell }, { 1, load_as },
    { 1, labelled_block },
  }
  return table.move(more, 1, #more, #rules + 1, rules)
end

return statements
