-- A rule for host code: a loop over `elements`, which may add to accumulators of the whole call, and a launch that
-- reads those.
local choose = require("choose")
local expressions = require("expressions")
local kernels = require("kernels")
local statements = require("statements")
local chance, one, format, value = choose.chance, choose.one, string.format, expressions.value
local line, name, changed = statements.line, statements.name, kernels.changed

local function new_total(scope, kind)
  local takes_floats = kind ~= "union" and kind ~= "prefix_sum"
  local type = takes_floats and chance(0.6) and one({ "f32", "f32", "f64" }) or one({ "i32", "u32", "i64", "u64" })
  local total = { name = name(scope, "whole"), type = type }
  line(scope, "local %s = %s(%s)", total.name, kind, type)
  return total
end

local function add(scope, total)
  return format("%s:add(%s)", total.name, value(scope, total.type, 2))
end

local function loop(scope, total, running)
  local row, index = name(scope, "row"), name(scope, "k")
  local shape = { length = "a.n", run = 1, index = function() return index end }
  local body = kernels.new_level(scope, { rules = kernels.lane_rules, sweep = shape, row = row, buffers = {},
    kernel = {} })
  local options = one({ "", "", "", ", { unroll = 1 }", ", { width = 2 }" })
  if chance(0.7) then
    line(scope, "for %s, %s in elements(a.rows, a.n%s) do", row, index, options)
  else
    line(scope, "for flat in elements(a.rows * a.n%s) do", options)
    line(body, "local %s, %s = flat // a.n, flat %% a.n", row, index)
  end
  line(body, "local %s = u32(%s)", body.level.digest, index)
  statements.index(body, index)

  -- The terms of a prefix sum may not depend on what the kernel writes, so those buffers come into view after it.
  local written = {}
  for _, matrix in ipairs(scope.program.matrices) do
    local whole = changed(matrix, { name = format("%s[%s]%s", matrix.name, row, matrix.plane or ""), twin = false })
    local view = kernels.shared_view(whole, function(own) return changed(own, { access = "own", at = index }) end)
    table.insert(running and view.access ~= "read" and written or body.buffers, view)
  end
  statements.some(body, 3)
  if running then
    statements.declare(body, running.type, chance(0.5) and add(body, running)
      or format("%s and %s or 0", value(body, "boolean", 1), add(body, running)))
  end
  table.move(written, 1, #written, #body.buffers + 1, body.buffers)
  body.totals[#body.totals + 1] = total
  statements.some(body, 3)
  local _ = total and line(body, "%s", add(body, total))
  statements.finish(body)
  line(body, "a.digests:add(%s, %s)", row, body.level.digest)
  line(scope, "end")
end

return function(scope)
  local total = chance(0.7) and new_total(scope, one({ "sum", "sum", "minimum", "maximum", "union" })) or nil
  local running = chance(0.4) and new_total(scope, "prefix_sum") or nil
  for _ = 1, chance(0.2) and 2 or 1 do
    loop(scope, total, running)
  end
  for _, read in pairs({ total, running }) do
    line(scope, "for row in %s(a.rows) do a.digests:add(row, %s) end", one({ "groups", "elements" }),
      expressions.bits(read.type, read.name .. ":get()"))
  end
  return true
end
