-- Tests the rewriter and the builder, which the interpreter shares with the back ends, against stock Lua. A random
-- function of three integers runs here, unrewritten, and the definition asserts the same results: at build time for
-- plain arguments, and in its checked run for staged ones. A second function uses what only plain values may do.
-- Tokens are joined with random space, line breaks and comments, and parentheses are left out where Lua allows.
local choose = require("choose")
local chance, one, format = choose.chance, choose.one, string.format

local gaps = { "\n", "\t", " --[[ if x then ]] ", " -- end or not\n", " --[==[ ]] while\n ]==] ", "\r\n" }

-- Each space in `pattern` is a place for a gap.
local function text(pattern, ...)
  return format(pattern:gsub(" ", function() return chance(0.04) and one(gaps) or " " end), ...)
end

local function variable(scope, kind, assignable)
  local seen, visible = {}, {}
  for position = #scope, 1, -1 do
    local entry = scope[position]
    if not seen[entry.name] and entry.kind == kind
      and not (assignable and (entry.fixed or position <= scope.outer)) then
      visible[#visible + 1] = entry.name
    end
    seen[entry.name] = true
  end
  return visible[1] and one(visible)
end

local integer, condition, block

local function chain(scope, depth, operand, operators)
  local result = operand(scope, depth - 1)
  while chance(0.45) do
    result = text("%s %s %s", result, one(operators), operand(scope, depth - 1))
  end
  return result
end

local function inner(scope, changes)
  local copy = table.move(scope, 1, #scope, 1, changes or {})
  return setmetatable(copy, { __index = scope })
end

local function closure(scope, depth)
  local body = inner(scope, { outer = scope.anything and 0 or #scope, may_break = false, label = false })
  local statements = block(body, depth)
  return text("(function(...) %s return %s + select('#', ...) end)(%s, nil)", statements, integer(body, depth),
    integer(scope, depth))
end

local integer_atoms = {
  { 12, function(scope) return variable(scope, "integer") end },
  { 4, function() return one({ "0", "1", "2", "7", "0x10", "0Xe", "(1e1 // 1 | 0)", "#'if a<b'", "#[[--\"]]" }) end },
  { 3, function(scope, depth) return depth > 0 and text("(%s)", integer(scope, depth)) end },
  { 2, function(scope, depth) return depth > 0 and text(one({ "- (%s)", "~ (%s)", "(%s << 3)" }),
    integer(scope, depth)) end },
  { 1, function(scope, depth)
    return depth > 0 and text(one({ "(%s // (%s | 1))", "(%s %% (%s | 1))" }), integer(scope, depth),
      integer(scope, depth))
  end },
  { 2, function(scope, depth)
    return depth > 0 and text(one({ "({ %s, [2] = %s })[1]", "({ when = %s; %s }).when", "object:first(%s, %s)",
      "object.second { %s, %s }" }), integer(scope, depth), integer(scope, depth))
  end },
  { 1, function(scope, depth) return depth > 0 and closure(scope, depth - 1) end },
  { 2, function(scope, depth)
    local earlier = chance(0.3) and text("(%s) and %s or ", condition(scope, 0), integer(scope, 0)) or ""
    return depth > 0 and text("(%s(%s) and %s or %s)", earlier, condition(scope, depth), integer(scope, depth),
      integer(scope, depth))
  end },
  { 2, function(scope, depth)
    return scope.anything and depth > 0 and text(one({ "((%s) and nil or %s or %s)",
      "(select(2, %s and two(), %s or two(), %s))" }), condition(scope, depth), integer(scope, depth),
        integer(scope, depth))
  end },
  { 1, function(scope, depth)
    return scope.anything and text(one({ "select('#', %s and two())", "select('#', %s or two())",
      "#tostring(%s or nil)" }),
      condition(scope, depth))
  end },
}

function integer(scope, depth)
  return chain(scope, depth, function(...) return choose.rule(integer_atoms, ...) end, { "+", "-", "*", "&", "|", "~" })
end

local comparisons = { "==", "~=", "<", "<=", ">", ">=" }

local condition_atoms = {
  { 8, function(scope, depth)
    return text("%s & 3 %s %s & 3", variable(scope, "integer") or "1", one(comparisons), variable(scope, "integer")
      or depth)
  end },
  { 4, function(scope, depth) return text("%s %s %s", integer(scope, depth), one(comparisons),
    integer(scope, depth)) end },
  { 3, function(scope) return variable(scope, "boolean") end },
  { 1, function() return one({ "true", "false" }) end },
  { 3, function(scope, depth) return depth > 0 and text(one({ "(%s)", "not (%s)", "not not (%s)" }),
    condition(scope, depth)) end },
  { 1, function(scope, depth)
    return depth > 0 and text("%s < %s %s (%s)", integer(scope, 0), integer(scope, 0), one({ "==", "~=" }),
      condition(scope, depth))
  end },
  { 3, function(scope, depth)
    return scope.anything and text(one({ "boxed(%s) %s boxed(%s)", "'' .. (%s) %s (%s) .. ''",
      "2 ^ -(%s & 1) %s (%s) / 4" }),
      integer(scope, depth), one(comparisons), integer(scope, depth))
  end },
}

function condition(scope, depth)
  return chain(scope, depth, function(...) return choose.rule(condition_atoms, ...) end, { "and", "or" })
end

local names = { "x", "y", "z", "w", "_", "iff", "ends", "or_else", "a1" }

local function declare(scope, kind, fixed)
  scope[#scope + 1] = { name = one(names), kind = kind, fixed = fixed }
  return scope[#scope].name
end

local function fresh(scope)
  scope.count.names = scope.count.names + 1
  return "fuel" .. scope.count.names
end

local statement_rules = {
  { 4, function(scope)
    local first, second, fixed = integer(scope, 2), condition(scope, 1), chance(0.15)
    if chance(0.4) then
      return text("local %s, %s = %s, %s", declare(scope, "integer"), declare(scope, "boolean"), first, second)
    end
    return text("local %s %s = %s", declare(scope, "integer", fixed), fixed and "<const>" or "", first)
  end },
  { 6, function(scope)
    local x, y = variable(scope, "integer", true), variable(scope, "integer", true)
    if x ~= y and chance(0.3) then
      return text("%s, %s = %s, %s", x, y, integer(scope, 1), x)
    end
    return x and text("%s = %s", x, integer(scope, 2))
  end },
  { 2, function(scope)
    local x = variable(scope, "boolean", true)
    return x and text("%s = %s", x, condition(scope, 2))
  end },
  { 4, function(scope) return scope.outer == 0 and text("total = total * 31 + (%s)", integer(scope, 1)) end },
  { 5, function(scope, depth)
    if depth <= 0 then
      return nil
    end
    local result = text("if %s then %s", condition(scope, 2), block(inner(scope), depth))
    while chance(0.25) do
      result = text("%s elseif %s then %s", result, condition(scope, 1), block(inner(scope), depth))
    end
    return chance(0.5) and text("%s else %s end", result, block(inner(scope), depth)) or text("%s end", result)
  end },
  { 1, function(scope, depth) return depth > 0 and text("do %s end", block(inner(scope), depth)) end },
  { 4, function(scope, depth)
    if depth <= 0 then
      return nil
    end
    local body, fuel, kind = inner(scope, { may_break = true }), fresh(scope), math.random(6)
    if kind == 5 then
      body.label = one({ "continue", "next" })
      return text("for %s in steps(3) do %s ::%s:: end", declare(body, "integer", true), block(body, depth), body.label)
    elseif kind == 6 then
      body.label = "continue"
      return text("local %s = 0 while true do %s = %s + 1 if %s > (%s) & 3 then break end %s ::continue:: end", fuel,
        fuel, fuel, fuel, variable(scope, "integer") or 2, block(body, depth))
    elseif kind == 1 then
      return text("local %s = 0 while %s < 3 and (%s) do %s = %s + 1 %s end", fuel, fuel, condition(scope, 1), fuel,
        fuel,
        block(body, depth))
    elseif kind == 2 then
      local statements = block(body, depth)
      return text("local %s = 0 repeat %s = %s + 1 %s until %s or %s > 2", fuel, fuel, fuel, statements,
        condition(body, 1), fuel)
    end
    local header = kind == 3 and text("in steps((%s) & 3)", integer(scope, 1)) or "= 2, 1, -1"
    return text("for %s %s do %s end", declare(body, "integer", true), header, block(body, depth))
  end },
  { 4, function(scope) return scope.may_break and text("if %s then break end", condition(scope, 1)) end },
  { 4, function(scope)
    return scope.label and text(one({ "if %s then goto %s end", "if %s then do goto %s end else end" }),
      condition(scope, 1), scope.label)
  end },
  { 2, function(scope, depth)
    local body = inner(scope, { label = fresh(scope) })
    local ending = scope.anything and chance(0.3) and "two()" or "" -- so that the label stands in mid-block
    return depth > 0 and text("do if %s then goto %s end do %s end ::%s:: %s end", condition(scope, 1), body.label,
      block(body, depth), body.label, ending)
  end },
  { 2, function(scope)
    return text("if %s then return %s + %s end", condition(scope, 2), scope.outer == 0 and "total" or "1",
      integer(scope, 1))
  end },
  { 2, function(scope)
    return scope.anything and text("object[tostring(%s)], object.last = %s, two() total = total"
      .. " + (object['true'] or 5)", condition(scope, 1), integer(scope, 1))
  end },
  { 1, function(scope) -- a statement that opens with a parenthesis, after one that cannot be called
    return text(one({ "local unused = { %s } (two)()", "local unused = %s < 2 (two)()" }), integer(scope, 1))
  end },
}

function block(scope, depth)
  local parts = {}
  for position = 1, math.random(depth + 1) do
    parts[position] = choose.rule(statement_rules, scope, depth - 1)
  end
  return table.concat(parts, one({ "\n", " ", "; " }))
end

local prelude = [[
local object = { first = function(_, x) return x end, second = function(list) return list[2] end }
local function two() return 1, 2 end
local box = { __eq = function(x, y) return x[1] & 1 == y[1] & 1 end, __lt = function(x, y) return x[1] > y[1] and 0 end,
  __le = function(x, y) return x[1] >= y[1] or nil end }
local function boxed(x) return setmetatable({ x }, box) end
local function plain_steps(count) return function(_, i) if i + 1 < count then return i + 1 end end, nil, -1 end
]]

local function random_function(anything)
  local scope = { outer = 0, anything = anything, count = { names = 0 } }
  for position, name in ipairs({ "x", "y", "z" }) do
    scope[position] = { name = name, kind = "integer" }
  end
  local body = inner(scope)
  local statements = block(body, 4)
  return format("function(steps, x, y, z)\nlocal total = 0\ndo %s\ntotal = total ~ (%s) end\n"
    .. "return total + x * 3 + y * 5 + z\nend", statements, integer(body, 1))
end

local CASES = 12
local arguments = "i * 0x9e3779b97f4a7c15 // 1024, i - 5, i * i // 3"

local template = [[
do
%slocal staged = %s
local anything = %s
local expected, also_expected = { [0] = %s }, { [0] = %s }
for i = 0, #expected do
  assert(rawequal(staged(plain_steps, ARGUMENTS), expected[i]), "the rewritten function differs from plain Lua")
  assert(rawequal(anything(plain_steps, ARGUMENTS), also_expected[i]), "the rewritten function differs from plain Lua")
end
op "plain_%d" {
  output("results", i64, { "rows", "n" }),
  body = function(a)
    for row in groups(a.rows) do
      for column in sweep(a.n, { unroll = 1 }) do
        local i = column %% (#expected + 1)
        local result, wanted = i64(staged(range, ARGUMENTS)), i64(0)
        for case = 0, #expected do
          wanted = where(i == case, expected[case], wanted)
        end
        assert(result == wanted, "staged code gives {} and plain Lua {}", result, wanted)
        a.results[row][column] = result
      end
    end
  end,
}
end
]]

local function results(source)
  local run = assert(load(format("%slocal f = %s\nreturn function(i) return f(plain_steps, %s) end", prelude, source,
    arguments)))()
  local list = {}
  for i = 0, CASES - 1 do
    list[i + 1] = format("0x%x", run(i))
  end
  return table.concat(list, ", ")
end

return function(seed)
  math.randomseed(seed)
  local staged, anything = random_function(false), random_function(true)
  return format(template:gsub("ARGUMENTS", arguments), prelude, staged, anything, results(staged), results(anything),
    seed)
end
