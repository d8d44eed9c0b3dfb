-- A random signature. Every operator has the dimensions `rows` and `n`, and may rely on both being at least 1. The
-- driver reads the rest from the descriptor.
--
-- Plain tensors become `program.matrices`. What is read in a way of its own goes into `program.readers`, as a type and
-- a function from the names of a row and a column to an expression.
local choose = require("choose")
local expressions = require("expressions")
local statements = require("statements")
local chance, one, format, line = choose.chance, choose.one, string.format, statements.line

local signature = {}

function signature.stored_type(scope)
  return chance(0.15) and one(expressions.storage) or one(chance(0.8) and scope.palette or expressions.numbers)
end

local function add_matrix(scope, entry, name, access)
  local matrix = { name = "a." .. name, type = signature.stored_type(scope), length = "a.n", access = access }
  local declared, shape, options = matrix.type, '{ "rows", "n" }', {}
  if chance(0.08) then
    matrix.converts = one({ { "i32", "i64" }, { "f16", "bf16", "f32" } })
    matrix.type, declared = matrix.converts[#matrix.converts], format("{ %s }", table.concat(matrix.converts, ", "))
  end
  if chance(0.08) then
    shape, matrix.plane = '{ "rows", 3, "n" }', format("[%d]", math.random(0, 2))
  end
  options[#options + 1] = chance(0.12) and "strided = true" or nil
  options[#options + 1] = chance(0.1) and expressions.is_integer(matrix.type) and "any_sign = true" or nil
  line(scope, '%s("%s", %s, %s, { %s }),', entry, name, declared, shape, table.concat(options, ", "))
  if access == "free" and chance(0.15) then
    matrix.twin = matrix.name .. "_twin"
    line(scope, 'inout("%s_twin", %s, %s, { alias = "%s", like = "%s", %s }),', name, declared, shape, name, name,
      table.concat(options, ", "))
  end
  table.insert(scope.program.matrices, matrix)
end

local function add_value(scope, type, name)
  table.insert(scope.locals, { name = name, type = type })
end

local function add_reader(scope, type, pattern)
  table.insert(scope.program.readers, { type = type, read = function(row, column)
    return (pattern:gsub("%u+", { ROW = row, COLUMN = column }))
  end })
end

local function add_scalar(scope, name)
  local type = chance(0.1) and "boolean" or one(scope.palette)
  local options = type ~= "boolean" and chance(0.2) and one({ "min = 1, max = 100", "above = 0, default = 3" })
  line(scope, 'scalar("%s", %s, { %s }),', name, type, options or "")
  add_value(scope, type, "a." .. name)
end

local rare_entries = {
  { 0.3, function(scope)
    local type = one({ "i32", "i64", "u64", "f32", "f64", "u8", "boolean" })
    line(scope, 'per_row("p", %s, "rows"%s),', type, type == "boolean" and "" or ", { max = 100 }")
    add_reader(scope, type, "a.p[ROW]")
    add_reader(scope, "boolean", "(a.p.is_tensor & a.p:allows(a.p[ROW]))")
    add_reader(scope, "boolean", "(a.p.is_tensor and a.p.tensor[ROW] > 1)")
    add_value(scope, type, "a.p.value")
  end },
  { 0.05, function(scope)
    line(scope, 'scalar("wide", any_integer, { optional = true }),')
    add_value(scope, "u64", "a.wide.bits")
    add_value(scope, "boolean", "a.wide.negative")
    add_value(scope, "boolean", "a.given.wide")
  end },
  { 0.03, function(scope)
    line(scope, "types = { T = { %s, %s } },", one({ "f16", "i8", "u64" }), one({ "f32", "bf16", "i32" }))
    line(scope, 'input("variant", "T", { "rows", "n" }),')
    add_reader(scope, "f32", "(f32(a.variant[ROW][COLUMN]) + a.T.bits)")
  end },
  { 0.06, function(scope)
    local type = one(scope.palette)
    line(scope, 'input("spare", %s, { "rows", "n" }, { optional = true }),', type)
    add_reader(scope, "boolean", "(a.given.spare and a.spare[ROW][COLUMN] > 1)")
  end },
  { 0.04, function(scope)
    line(scope, 'input("side", i32, { "rows", "m" }, { optional = true }),')
    add_reader(scope, "i64", "(a.given.m and i64(a.side[ROW][COLUMN % a.m]) or a.m)")
  end },
  { 0.05, function(scope)
    line(scope, 'ragged("jagged", i32, { "rows", "n" }),')
    add_reader(scope, "boolean", "(COLUMN < a.jagged_length[ROW] and a.jagged[ROW][COLUMN] & 1 == 0)")
    add_reader(scope, "u64", "(a.jagged[ROW].address - a.jagged.address)")
  end },
  { 0.06, function(scope)
    scope.program.advances = true
    line(scope, 'generator("source"),')
    add_reader(scope, "u64", "all_three(a.source:state())")
  end },
  { 0.08, function(scope)
    scope.program.reports = true
    line(scope, 'cause("odd", "the row is odd"),')
    line(scope, 'status("status", "rows"),')
  end },
}

function signature.write(scope)
  for number = 1, math.random(2) do
    add_matrix(scope, "input", "x" .. number, "read")
  end
  for number = 1, math.random(2) do
    add_matrix(scope, "inout", "y" .. number, "free")
  end
  line(scope, 'inout("digests", u32, { "rows" }),')
  for number = 1, math.random(2) do
    add_scalar(scope, "s" .. number)
  end
  add_value(scope, "i64", "a.n")
  for _, entry in ipairs(rare_entries) do
    if chance(entry[1]) then
      entry[2](scope)
    end
  end
end

return signature
