-- Writes a random list of stages for each seed: STEM.lua defines the samplers, and STEM.c tests each against its twin.
--   lua5.4 generate.lua STEM FIRST_SEED COUNT [WITHOUT]
-- WITHOUT cuts a failure down. It lists, with commas, places in the list such as 2, and any of: after, draw, entropy,
-- functions (as parameters), nested (token, best_token and distribution inside a token's function), stores.
local folder = arg[0]:gsub("generate%.lua$", "")
package.path = ("%s?.lua;%s../differential/?.lua"):format(folder, folder)
local Writer = require "writer"
local choose = require "choose"
local expressions = require "expressions"
local user_stage = require "user_stage"

local stem, first, count, without = arg[1], tonumber(arg[2]), tonumber(arg[3]), {}
for word in (arg[4] or ""):gmatch("[^,]+") do
  without[tonumber(word) or word] = true
end

local ROLES = { "temperature", "count", "mass", "least", "gap", "floor", "slope", "index", "on" }
local IS_INTEGER = { count = true, index = true, on = true }

local FILTERS = {
  temperature = { role = "temperature", numbers = { "0.5", "0.75", "1.0", "2.0" },
    of_row = "min(abs(row:best_logit()) * 0.25 + 0.25, 2.0)" },
  min_p = { role = "least", numbers = { "0.0", "0.0625" }, of_row = "a.least1[row.request] * 0.5" },
  top_k = { role = "count", numbers = { "0", "1", "40", "300" }, of_row = "row.n // 3" },
  top_p = { role = "mass", numbers = { "0.875", "1.0" }, of_row = "where(row:best_logit() > 1.0, f32(0.5), 0.96875)" },
}

local function add_filter(out, name, is_stock)
  local filter, c = FILTERS[name], ("stage_%s(row, $1);"):format(name)
  if not (is_stock or without.functions) and choose.chance(0.15) then
    out:line(("stages.%s(function(row) return $1 end),"):format(name), c, filter.of_row)
  elseif choose.chance(0.15) then
    out:line(("stages.%s($1),"):format(name), c, choose.one(filter.numbers))
  else
    local parameter = expressions.parameter(filter.role)
    out:line(("stages.%s(%s),"):format(name, parameter:match("[^%[]*")), c, parameter)
  end
end

local function add_stage(out, kind, is_stock)
  if kind == "edits" then
    out:line("stages.edits(a),", "stage_edits(row, a);")
  elseif kind == "map" then
    local map = expressions.plain_map {}
    local of_logit = map:gsub("%f[%w]t%.", "")
    out:line("stages.map(function(row) return function(logit, index) return $1 end end),",
      "row_map(row, VALUES(row, t, $2));", of_logit, map)
  elseif kind == "user" then
    out:open("function(row)", "{")
    user_stage(out, without)
    out:close("end,", "}")
  else
    out:line(nil, "row->is_leading = false;")
    add_filter(out, kind, is_stock)
  end
  out:line(nil, kind ~= "edits" and kind ~= "map" and "row->is_past_maps = true;" or nil)
  out:line(nil, "if (row->cause) return;")
end

-- The kinds of the stages, and whether they stand in the stock sampler's order.
local function choose_kinds()
  local kinds, is_stock = {}, choose.chance(0.15)
  local function maybe(chance, kind)
    kinds[#kinds + 1] = choose.chance(chance) and kind or nil
  end
  maybe(0.1, "map")
  maybe(0.2, "edits")
  maybe(0.1, "map")
  if is_stock then
    for _, kind in ipairs { "temperature", "min_p", "top_k", "top_p" } do
      maybe(0.7, kind)
    end
    return kinds, true
  end
  for _ = 1, math.random(4) do
    maybe(0.04, not table.concat(kinds):find("edits") and "edits" or "map")
    kinds[#kinds + 1] = choose.one { "user", "user", "user", "user", "user", "temperature", "temperature", "min_p",
      "top_k", "top_p", "map" }
  end
  maybe(0.3, "temperature")
  return kinds, false
end

local function add_after(out, lists_kept)
  out:open("}, function(row, token)")
  out:line(nil, "token token = row_token(row, row->token);")
  local softmax = out:declare("softmax", "row:distribution()")
  local values = { softmax .. ".log_probability(token)", "token.logit", softmax .. ".probability(token)" }
  for place, value in ipairs(values) do
    out:line("a.seen[row.index][$1] = $2", "row->seen[$1] = $2;", tostring(place - 1), value)
  end
  if lists_kept then
    out:line("row:each(function(t) a.logprobs[row.index][t.index] = $1 end)",
      "EACH(row, t) row->logprobs[t.index] = $1;", softmax .. ".log_probability(t)")
  end
  out:close("end)")
end

-- The definition and the twin of one seed.
local function list_of(seed)
  math.randomseed(seed)
  local out, kinds, is_stock = Writer.new(), choose_kinds()
  local after, draw = choose.one { "none", "token", "kept", "kept" }, is_stock and choose.chance(0.7) and "proposals"
  draw = draw or choose.chance(0.2) and "stable"
  local has_edits = false
  out.depth = 2
  out:open("sampler.run(a, {")
  for place, kind in ipairs(kinds) do
    math.randomseed(seed, place) -- so that leaving one stage out spares the others
    if not without[place] then
      has_edits = has_edits or kind == "edits"
      add_stage(out, kind, is_stock)
    end
  end
  draw = not without.draw and draw
  out:line(draw and ('stages.draw("%s"),'):format(draw) or nil, ("draw_by_%s(row);"):format(draw or "inversion"))
  out.depth = 2
  if after == "none" or without.after then
    out:line("})")
  else
    add_after(out, after == "kept")
  end

  local name = "seed_" .. seed
  local definition = ('op "%s" {\n  arguments(),%s%s\n  body = function(a)\n%s\n  end,\n}\n'):format(name,
    has_edits and "\n  stages.edit_arguments()," or "",
    after == "kept" and '\n  output("logprobs", f32, { "rows", "n" }),' or "", table.concat(out.lua, "\n"))
  return definition, ("STAGE_LIST(%s, %d) {\n%s\n}\n"):format(name, seed, table.concat(out.c, "\n"))
end

local definitions, twins = assert(io.open(stem .. ".lua", "w")), assert(io.open(stem .. ".c", "w"))
definitions:write('local sampler = require "tombola.sampler"\nlocal stages = sampler.stages\n\n',
  'local function arguments()\n  return {\n    sampler.arguments(),\n    output("seen", f32, { "rows", 16 }),\n')
for _, role in ipairs(ROLES) do
  for number = 1, 2 do
    local type = IS_INTEGER[role] and "i64" or "f32"
    definitions:write(('    per_row("%s%d", %s, "requests"),\n'):format(role, number, type))
  end
end
definitions:write("  }\nend\n")
twins:write('#include "twin.h"\n')
for seed = first, first + count - 1 do
  local definition, twin = list_of(seed)
  definitions:write("\n", definition)
  twins:write("\n", twin)
end
assert(definitions:close())
assert(twins:close())
