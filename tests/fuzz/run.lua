-- Runs a fuzzer on a range of seeds. Inputs that fail are kept in the current folder.
--   lua5.4 run.lua rewriter|text|calls TOMBOLAC FIRST_SEED COUNT
local here = arg[0]:gsub("run%.lua$", "")
package.path = ("@?.lua;@../support/?.lua;@../differential/?.lua;@../../dsl/?.lua"):gsub("@", { ["@"] = here })
local name, tombolac, first, count = arg[1], arg[2], tonumber(arg[3]), tonumber(arg[4])
local lex = require("language.lexer")
local rewrite = require("language.rewriter")
local shell = require("shell")

local folder <close> = shell.temporary_folder()

-- Lua that loads must still load once rewritten, with its lines in place.
local function try_rewriter(source)
  source = source:gsub("\r\n?", "\n")
  if not load(source) then
    return "refused"
  end
  local pieces = {}
  for position, token in ipairs(lex(source)) do
    pieces[position] = token.space .. token.text
  end
  assert(table.concat(pieces) == source, "the tokens do not join up to the source")
  local rewritten, refused_line = rewrite(source)
  if refused_line then
    return "refused"
  end
  assert(load(rewritten))
  assert(select(2, rewritten:gsub("\n", "")) == select(2, source:gsub("\n", "")) + 1, "lines have moved")
  return "accepted"
end

-- Any text gives outputs or a diagnostic.
local function try_compiler(source, seed)
  folder:write("case.lua", source)
  local status, text = folder:run("timeout", "120", tombolac, "case.lua", "-o", "out", "--hints", "--time-limit", "2",
    "--targets", "checked," .. ({ "baseline,sm_90", "v3,sm_75", "v4" })[seed % 3 + 1])
  if status ~= 0 and not (status == 1 and text:find("%f[^\n%z][^\n]*: error: %S")) then
    error(("exit status %d: %s"):format(status, text), 0)
  end
  assert(not text:find("a bug in tombolac"), text)
  return status == 0 and "accepted" or "refused"
end

local fuzzers = {
  rewriter = { make = require("mutate").lua, try = try_rewriter },
  text = { make = require("mutate").definition, try = try_compiler },
  calls = { make = require("calls"), try = try_compiler },
}

local outcomes = { accepted = 0, refused = 0, failed = 0 }
for seed = first, first + count - 1 do
  local source = fuzzers[name].make(seed)
  local ok, outcome = pcall(fuzzers[name].try, source, seed)
  if not ok then
    local path = ("%s_%d.lua"):format(name, seed)
    shell.write(path, source)
    print(("FAILED %s: %s"):format(path, outcome:sub(1, 600)))
    outcome = "failed"
  end
  outcomes[outcome] = outcomes[outcome] + 1
end
print(("%s: %d accepted, %d refused, %d failed"):format(name, outcomes.accepted, outcomes.refused, outcomes.failed))
-- A fuzzer whose inputs are all refused tests the first check alone.
os.exit(outcomes.failed == 0 and outcomes.accepted > 0, true)
