-- One random operator, and its host code.
local choose = require("choose")
local combining = require("combining")
local elementwise = require("elementwise")
local expressions = require("expressions")
local hazards = require("hazards")
local kernels = require("kernels")
local signature = require("signature")
local statements = require("statements")
local chance, one, format = choose.chance, choose.one, string.format

local host_rules = statements.rules({ { 8, kernels.launch }, { 4, elementwise } })
for _, rules in ipairs({ combining, hazards }) do
  table.move(rules, 1, #rules, #kernels.group_rules + 1, kernels.group_rules)
end

local function host_code(scope)
  local program, line = scope.program, statements.line
  line(scope, "local %s = u32(a.n)", scope.level.digest)
  if chance(0.03) then
    line(scope, 'expect(%s, "refused with {}", a.n)', expressions.value(scope, "boolean", 1))
  end
  if chance(0.3) then
    local matrix = { name = "space", type = signature.stored_type(scope), length = "a.n", access = "free",
      is_workspace = true, plane = chance(0.2) and "[1]" }
    line(scope, "local space = workspace(%s, a.rows, %sa.n + %d)", matrix.type, matrix.plane and "2, " or "",
      one({ 0, 0, 1, 4 }))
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
  if chance(0.15) then
    elementwise(scope)
  end
  if program.advances then
    line(scope, "a.source:advance(a.n + %d)", math.random(0, 9))
  end
end

-- `size` is about the number of statements.
return function(seed, size)
  math.randomseed(seed)
  local program = { lines = {}, names = 0, budget = math.random(size), matrices = {}, readers = {} }
  local palette = {}
  for position = 1, math.random(3) do
    palette[position] = one(chance(0.4) and { "f32", "i32", "u32" } or expressions.numbers)
  end
  local scope = {
    program = program, palette = palette, rules = host_rules, level = { digest = "digest" },
    index_type = choose.among(palette, expressions.is_integer) or "i32",
    locals = {}, buffers = {}, totals = {}, once = {}, indent = "  ", depth = 0, loops = 0, stagings = 1,
  }
  signature.write(scope)
  statements.line(scope, "body = function(a)")
  host_code(statements.inner(scope))
  statements.line(scope, "end,")
  return format('op "random_%d" {\n%s\n}\n', seed, table.concat(program.lines, "\n"))
end
