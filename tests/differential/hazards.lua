-- A rule for groups and tiles that needs every kind of barrier. Its sweeps read what other threads wrote, and the next
-- one overwrites it, while some threads are held back so that a missing barrier shows.
local choose = require("choose")
local expressions = require("expressions")
local kernels = require("kernels")
local statements = require("statements")
local chance, one, format, line, name = choose.chance, choose.one, string.format, statements.line, statements.name

local function exchange(scope)
  local size, type = scope.is_piece and 8 or one({ 64, 100, 128, 300 }), one({ "u32", "u32", "u64" })
  if scope.is_piece and chance(0.8) or not kernels.reserve(scope, 16 * size + 16) then
    return false
  end
  local cells, sums = name(scope, "cells"), name(scope, "sums")
  local function pass(statement)
    local late = one({ "k >= %d", "k < %d" }):format(size // 2)
    -- The delay leads to an index, or the compiler could put the access before it.
    line(scope, "for k in sweep(%s) do local i = k + (%s and delay(u32(k + a.n)) or 0) %s end", kernels.blurred(size),
      late, statement)
  end
  line(scope, "local %s, %s = scratch(%s, %d), scratch(%s, %d)", cells, sums, type, size, type, size)
  line(scope, "for k in sweep(%d) do %s[k] = 0 end", size, sums)
  local repeats = chance(0.4)
  line(scope, repeats and "for turn in range(a.n %% 2 + 2) do" or "for turn = 1, 2 do")
  pass(format("%s[i] = %s(i * 0x7fffffff + turn) * 0x9e3779b1 + %s", cells, type, expressions.value(scope, type, -2)))
  pass(format("%s:add(i %% 3, %s[%d - i] * %s(i + turn))", sums, cells, size - 1, type))
  line(scope, "end")
  return kernels.observe_all(scope, type, sums, size)
end

return { { 2, exchange } }
