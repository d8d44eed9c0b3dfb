-- One random operator: its signature and host code. Every operator has the dimensions `rows` and `n`, and may rely on
-- both being at least 1. The driver reads the rest from the descriptor.
local choose = require("choose")
local expressions = require("expressions")
local kernels = require("kernels")
local statements = require("statements")
local chance, one, format = choose.chance, choose.one, string.format

local host_rules = statements.rules({ { 8, kernels.launch } })

local function stored_type(scope)
  return chance(0.15) and one(expressions.halves) or one(chance(0.8) and scope.palette or expressions.numbers)
end

local function add_matrix(scope, entry, name, access)
  local matrix = { name = "a." .. name, type = stored_type(scope), length = "a.n", access = access }
  local declared = matrix.type
  if chance(0.06) then
    matrix.converts = true
    matrix.type, declared = table.unpack(one({ { "i64", "index" }, { "f32", "{ f16, bf16, f32 }" } }))
  end
  statements.line(scope, '%s("%s", %s, { "rows", "n" }%s),', entry, name, declared,
    chance(0.12) and ", { strided = true }" or "")
  table.insert(scope.program.matrices, matrix)
end

local function add_value(scope, type, name)
  table.insert(scope.locals, { name = name, type = type })
end

local function signature(scope)
  local program, line = scope.program, statements.line
  for number = 1, math.random(2) do
    add_matrix(scope, "input", "x" .. number, "read")
  end
  for number = 1, math.random(2) do
    add_matrix(scope, "inout", "y" .. number, "free")
  end
  line(scope, 'inout("digests", u32, { "rows" }),')
  for number = 1, math.random(2) do
    local type = chance(0.1) and "boolean" or one(scope.palette)
    line(scope, 'scalar("s%d", %s),', number, type)
    add_value(scope, type, "a.s" .. number)
  end
  add_value(scope, "i64", "a.n")
  if chance(0.3) then
    local type = one({ "i32", "i64", "u64", "f32", "f64" })
    line(scope, 'per_row("p", %s, "rows"),', type)
    table.insert(program.per_row, { name = "a.p[%s]", type = type })
    add_value(scope, "boolean", "a.p.is_tensor")
  end
  if chance(0.05) then
    line(scope, 'scalar("wide", any_integer, { optional = true }),')
    add_value(scope, "u64", "a.wide.bits")
    add_value(scope, "boolean", "a.wide.negative")
    add_value(scope, "boolean", "a.given.wide")
  end
  if chance(0.08) then
    program.reports = true
    line(scope, 'cause("odd", "the row is odd"),')
    line(scope, 'status("status", "rows"),')
  end
end

local function host_code(scope)
  local program, line = scope.program, statements.line
  line(scope, "local %s = u32(a.n)", scope.level.digest)
  if chance(0.03) then
    line(scope, 'expect(%s, "refused with {}", a.n)', expressions.value(scope, "boolean", 1))
  end
  if chance(0.3) then
    local matrix = { name = "space", type = stored_type(scope), length = "a.n", access = "free", is_workspace = true }
    line(scope, "local space = workspace(%s, a.rows, a.n + %d)", matrix.type, one({ 0, 0, 1, 4 }))
    table.insert(program.matrices, matrix)
  end
  while chance(0.3) do
    local type = chance(0.2) and "boolean" or one(scope.palette)
    statements.declare(scope, type, expressions.value(scope, type, 2))
  end
  statements.finish(scope)
  kernels.launch(scope, true)
  if program.budget > 0 and chance(0.6) then
    statements.some(scope, 2)
    statements.finish(scope)
    kernels.launch(scope)
  end
end

-- `size` is about the number of statements.
return function(seed, size)
  math.randomseed(seed)
  local program = { lines = {}, names = 0, budget = math.random(size), matrices = {}, per_row = {} }
  local palette = {}
  for position = 1, math.random(3) do
    palette[position] = one(chance(0.4) and { "f32", "i32", "u32" } or expressions.numbers)
  end
  local scope = {
    program = program, palette = palette, rules = host_rules, level = { digest = "digest" },
    index_type = choose.among(palette, expressions.is_integer) or "i32",
    locals = {}, buffers = {}, totals = {}, once = {}, indent = "  ", depth = 0, loops = 0,
  }
  signature(scope)
  statements.line(scope, "body = function(a)")
  host_code(statements.inner(scope))
  statements.line(scope, "end,")
  return format('op "random_%d" {\n%s\n}\n', seed, table.concat(program.lines, "\n"))
end
