-- Random expressions for a stage. A *scope* lists the stage's locals by kind, and says which features are left out.
-- A *level* is a finite f32 near the row's best logits, and `t` is the token that a function is given.
local choose = require "choose"

local expressions = {}

-- One of the two per-request arguments of a role. check.c knows what values each role takes.
function expressions.parameter(role)
  return ("a.%s%d[row.request]"):format(role, math.random(2))
end
local parameter = expressions.parameter

local function best_logit(scope)
  local token = choose.chance(0.3) and choose.one(scope.best_tokens)
  return token and token .. ".logit" or "row:best_logit()"
end

-- Any number, also outside the row.
function expressions.index(scope)
  local token = choose.chance(0.3) and choose.one(scope.best_tokens)
  return token and token .. ".index + 1" or parameter "index"
end

function expressions.level(scope)
  return choose.rule {
    { 4, function() return choose.one(scope.levels) end },
    { 4, function() return ("(%s - %s)"):format(best_logit(scope), parameter "gap") end },
    { 1, function() return ("(%s - 1.5)"):format(best_logit(scope)) end },
    { 1, function() return best_logit(scope) end },
    { 1, function()
      return not scope.without.nested and ("max(row:token(%s).logit, -20.0)"):format(expressions.index(scope))
    end },
  }
end
local level = expressions.level

function expressions.count(scope)
  return choose.chance(0.4) and choose.one(scope.counts) or parameter "count"
end

function expressions.flag(scope)
  return choose.chance(0.6) and choose.one(scope.flags) or ("(%s ~= 0)"):format(parameter "on")
end

-- Inside a function of a token.
local function softmax(scope)
  return choose.one(scope.softmaxes) or not scope.without.nested and choose.chance(0.2) and "row:distribution()"
end

-- A rule that fills a template's $L, $G and so on. It fails if the scope has nothing for one of them, or if $N marks
-- it as nested and that is left out.
local function from(weight, template)
  return {
    weight,
    function(scope)
      local is_possible = true
      local makers = { L = level, B = best_logit, C = expressions.count, F = expressions.flag, D = softmax }
      local roles = { G = "gap", M = "least", S = "slope", I = "index", O = "floor" }
      local text = template:gsub("%$(%u)", function(letter)
        if letter == "N" then
          is_possible = is_possible and not scope.without.nested
          return ""
        end
        local filling = roles[letter] and parameter(roles[letter]) or makers[letter](scope)
        is_possible = is_possible and filling
        return filling or ""
      end)
      return is_possible and text
    end,
  }
end

-- These pass every logit from some value up, which a planner may use.
local FLOORS = {
  from(4, "t.logit >= $L"),
  from(1, "$L - 0.25 < t.logit"),
  from(2, "$B - t.logit <= $G"),
  from(1, "t.logit >= min($O, $B)"),
  from(1, "(t.logit - $B) * 2.0 + $G >= 0.0"),
  from(1, "not (t.logit < $L)"),
  from(3, "$D.probability(t) >= $M * 0.01"),
  from(2, "$D.log_probability(t) >= -4.0 - $G"),
  from(2, "$D.log_probability(t) / -0.6875 <= 6.0 + $G"),
}

-- These do not, though several look as if they might.
local OTHER_TESTS = {
  from(2, "(t.logit - $L) * $S >= 0.0"),
  from(1, "(t.logit - $L) / $S >= -1.0"),
  from(2, "t.logit < $L"),
  from(1, "$L - t.logit >= 0.5"),
  from(2, "(t.logit >= $L - 1.0 and t.logit < $B)"),
  from(2, "abs(t.logit - $L) <= $G"),
  from(1, "(t.logit - $L) * (t.logit - $L) >= 0.25"),
  from(1, "t.logit - floor(t.logit) < 0.5"),
  from(1, "1.0 / (t.logit - $L) <= 1.0"),
  from(1, "t.logit ~= $B"),
  from(1, "t.logit == $B"),
  from(1, "t.logit + f32(t.index % 4) >= $L"),
  from(1, "where(t.index % 2 == 0, t.logit, t.logit - 2.0) >= $L"),
  from(2, "$D.probability(t) <= $M"),
  from(1, "t.index % 3 ~= 0"),
  from(1, "t.index // 128 % 5 == 1"),
  from(1, "t.index < $C"),
  from(1, "t.index >= row.n - $C"),
  from(1, "t.index ~= $I"),
  from(1, "$Nt.logit >= row:token(t.index - 1).logit"),
  from(1, "$Nt.index >= row:best_token().index"),
}

function expressions.test(scope)
  local function simple()
    return choose.rule(choose.chance(0.55) and FLOORS or OTHER_TESTS, scope)
  end
  return choose.rule {
    { 6, simple },
    { 1, function() return ("(%s and %s)"):format(simple(), simple()) end },
    { 1, function() return ("(%s or %s)"):format(simple(), simple()) end },
    { 2, function() return ("(not %s or %s)"):format(expressions.flag(scope), simple()) end },
  }
end

-- A test that usually spares the best token, so that most rows live to the end of their list.
function expressions.filter(scope)
  local test, best = expressions.test(scope), choose.one(scope.best_tokens)
  if choose.chance(0.45) then
    return test
  end
  return best and ("%s or t.index == %s.index"):format(test, best) or ("%s or t.logit == row:best_logit()"):format(test)
end

-- These need nothing of the row, so they may lead a list.
local PLAIN_MAPS = {
  from(2, "t.logit * 1.25"),
  from(2, "t.logit * $S"),
  from(1, "t.logit - min($G, 8.0)"),
  from(1, "floor(t.logit * 2.0) * 0.5"),
  from(1, "max(t.logit, -3.0)"),
  from(1, "-abs(t.logit + 1.0)"),
  from(1, "t.logit + f32(t.index % 7) * 0.25"),
  from(1, "where(t.index % 5 == 1, -math.huge, t.logit)"),
  from(1, "where(t.index == $I, t.logit + 9.0, t.logit)"),
}

local MAPS = {
  { 10, function(scope) return choose.rule(PLAIN_MAPS, scope) end },
  from(2, "min(t.logit, $L)"),
  from(2, "(t.logit - $B) * 0.5"),
  from(1, "-abs(t.logit - $L)"),
  from(1, "$L - t.logit"),
  from(2, "$D.log_probability(t)"),
  from(1, "$D.probability(t) * 8.0"),
  from(1, "where($F, t.logit * 2.0, t.logit)"),
  from(1, "where(t.index == $I and $F, t.logit / 0.0, t.logit)"),
  { 3, function(scope) return ("where(%s, t.logit, t.logit - 3.0)"):format(expressions.test(scope)) end },
  { 1, function(scope) return ("where(%s, t.logit, -math.huge)"):format(expressions.filter(scope)) end },
}

local KEYS = {
  from(1, "t.logit"),
  from(1, "-t.logit"),
  from(3, "-abs(t.logit - $L)"),
  from(1, "floor(t.logit)"),
  from(1, "f32(t.index % 11)"),
  from(1, "f32(t.index)"),
  from(1, "t.logit * $S"),
  from(1, "where(t.index % 2 == 0, math.huge, t.logit)"),
  from(1, "$D.probability(t)"),
  from(2, "-abs($D.log_probability(t) + $G)"),
}

for name, rules in pairs { plain_map = PLAIN_MAPS, map = MAPS, key = KEYS } do
  expressions[name] = function(scope)
    return choose.rule(rules, scope)
  end
end

return expressions
