-- The body of a random user stage: a few statements that look at the row, and a few that change it.
local choose = require "choose"
local expressions = require "expressions"

local parameter, level = expressions.parameter, expressions.level

-- As in model.h. The first three places are for `after`.
local FIRST_SEEN, MOST_SEEN = 3, 16

-- Stores a value, so that each of its bits is compared.
local function report(out, scope, value)
  out.seen = (out.seen or FIRST_SEEN - 1) + 1
  if out.seen < MOST_SEEN and not scope.without.stores and choose.chance(0.5) then
    out:line("a.seen[row.index][$1] = f32($2)", "row->seen[$1] = f32($2);", tostring(out.seen), value)
  end
end

local function remember(out, scope, kind, expression)
  local name = out:declare(({ levels = "level", counts = "count", flags = "flag" })[kind], expression)
  table.insert(scope[kind], name)
  if kind ~= "flags" then
    report(out, scope, name)
  end
  return name
end

local function add_softmax(out, scope)
  table.insert(scope.softmaxes, out:declare("softmax", "row:distribution()"))
  return scope.softmaxes[#scope.softmaxes]
end

local function add_best_token(out, scope)
  table.insert(scope.best_tokens, out:declare("best", "row:best_token()"))
  report(out, scope, scope.best_tokens[#scope.best_tokens] .. ".index")
  return true
end

local ACCUMULATORS = {
  ["sum(f32)"] = { "long double $1 = 0;", "$1 += $2;" },
  ["sum(i64)"] = { "int64_t $1 = 0;", "$1 += $2;" },
  ["minimum(f32)"] = { "float $1 = INFINITY;", "$1 = min($1, $2);" },
  ["maximum(i64)"] = { "int64_t $1 = INT64_MIN;", "$1 = max($1, $2);" },
}

-- One `each`, which adds every { accumulator, term, condition }. Returns the locals that hold the results.
local function gather(out, ...)
  local terms, names = { ... }, {}
  for place, term in ipairs(terms) do
    names[place] = out:name("accumulator")
    out:line("local $1 = " .. term[1], ACCUMULATORS[term[1]][1], names[place])
  end
  out:open("row:each(function(t)", "EACH(row, t) {")
  for place, term in ipairs(terms) do
    local lua, c = "$1:add($2)", ACCUMULATORS[term[1]][2]
    if term[3] then
      lua, c = "if $3 then " .. lua .. " end", "if ($3) " .. c
    end
    out:line(lua, c, names[place], term[2], term[3])
  end
  out:close("end)", "}")
  for place, term in ipairs(terms) do
    local result = out:name("result")
    out:line("local $1 = $2:get()", ("__auto_type $1 = %s($2);"):format(term[1]:match("%((.*)%)")),
      result, names[place])
    names[place] = result
  end
  return table.unpack(names)
end

local STATISTICS = {
  { 2, function(out, scope)
    local spread = "row:best_logit() - row:distribution().entropy()"
    return not scope.without.entropy and remember(out, scope, "levels", spread)
  end },
  { 3, function(out, scope)
    local count, total = gather(out, { "sum(i64)", "1" }, { "sum(f32)", "t.logit - row:best_logit()" })
    local mean = remember(out, scope, "levels", ("row:best_logit() + %s / f32(%s)"):format(total, count))
    if choose.chance(0.5) then
      local squares = gather(out, { "sum(f32)", ("(t.logit - %s) * (t.logit - %s)"):format(mean, mean) })
      remember(out, scope, "levels", ("row:best_logit() - sqrt(%s / f32(%s))"):format(squares, count))
    end
    return true
  end },
  { 2, function(out, scope)
    local softmax = choose.one(scope.softmaxes) or add_softmax(out, scope)
    local entropy = gather(out, { "sum(f32)", ("%s.probability(t) * -%s.log_probability(t)"):format(softmax, softmax) })
    return remember(out, scope, "levels", "row:best_logit() - " .. entropy)
  end },
  { 2, function(out, scope)
    local count = gather(out, { "sum(i64)", "1", expressions.test(scope) })
    return remember(out, scope, "counts", count .. " // 2 + 1")
  end },
  { 2, function(out, scope)
    local passing = ("where(%s, t.logit, math.huge)"):format(expressions.test(scope))
    local lowest, last = gather(out, { "minimum(f32)", passing },
      { "maximum(i64)", "t.index", choose.chance(0.5) and expressions.test(scope) or nil })
    remember(out, scope, "counts", ("max(%s, 0)"):format(last))
    return remember(out, scope, "levels", ("min(%s, row:best_logit())"):format(lowest))
  end },
}

-- A function that was given to the row earlier must not see the new value.
local function reassign(out, scope)
  local name = choose.one(scope.levels)
  if name and choose.chance(0.3) then
    out:line("if $3 then $1 = $2 end", "if ($3) $1 = $2;", name, level(scope), expressions.flag(scope))
  elseif name then
    out:line("$1 = $2", "$1 = $2;", name, choose.chance(0.5) and name .. " - 2.0" or level(scope))
  end
  return name
end

local LOOKS = {
  { 4, function(out, scope) return remember(out, scope, "levels", level(scope)) end },
  { 4, add_softmax },
  { 2, add_best_token },
  { 4, function(out, scope) return choose.rule(STATISTICS, out, scope) end },
  { 1, reassign },
  { 1, function(out, scope)
    local token = out:declare("token", ("row:token(%s)"):format(expressions.index(scope)))
    report(out, scope, token .. ".logit")
    report(out, scope, ("%s.log_probability(%s)"):format(add_softmax(out, scope), token))
    return true
  end },
  { 1, function(out, scope)
    local name, use = out:name("uniform"), choose.one { '"coin"', '"die"' }
    out:line("local $1 = row:random($2):uniform(f32)", "float $1 = row_uniform(row, $2);", name, use)
    return remember(out, scope, "flags", name .. " < 0.5")
  end },
}

local function keep_prefix(out, scope, method, amount)
  if choose.chance(0.5) then
    out:line(("row:%s($1)"):format(method), ("row_%s(row, $1, NULL);"):format(method), amount)
  else
    -- With a key, the first token may weigh nothing, and then a mass of 0 has two readings.
    out:line(("row:%s($1, function(t) return $2 end)"):format(method),
      ("row_%s(row, $1, VALUES(row, t, $2));"):format(method),
      method == "keep_mass" and ("max(%s, 0.001)"):format(amount) or amount, expressions.key(scope))
  end
  return true
end

local CHANGES = {
  { 10, function(out, scope)
    local body = choose.one { "return $1", "if not ($1) then return false end return true" }
    out:line(("row:keep(function(t) %s end)"):format(body), "row_keep(row, VALUES(row, t, $1));",
      expressions.filter(scope))
    return true
  end },
  { 3, function(out, scope) return keep_prefix(out, scope, "keep_first", expressions.count(scope)) end },
  { 3, function(out, scope) return keep_prefix(out, scope, "keep_mass", parameter "mass") end },
  { 4, function(out, scope)
    out:line("row:map(function(t) return $1 end)", "row_map(row, VALUES(row, t, $1));", expressions.map(scope))
    -- They belong to the logits before the map.
    scope.softmaxes, scope.best_tokens = {}, {}
    return true
  end },
  { 1, function(out, scope)
    out:line('row:refuse($1, "bad_parameter")', "row_refuse(row, $1, BAD_PARAMETER);",
      ("%s and %s > 3.0"):format(expressions.flag(scope), level(scope)))
    return true
  end },
}

return function(out, without)
  local scope = { levels = {}, counts = {}, flags = {}, softmaxes = {}, best_tokens = {}, without = without }
  for _ = 1, choose.one { 0, 1, 1, 1, 1, 1, 1, 1, 2, 2 } do
    out:line(nil, "row->is_leading = false;")
    for _ = 1, math.random(0, 3) do
      choose.rule(LOOKS, out, scope)
    end
    choose.rule(CHANGES, out, scope)
    out:line(nil, "if (row->cause) return;")
    if choose.chance(0.5) then
      reassign(out, scope)
    end
  end
end
