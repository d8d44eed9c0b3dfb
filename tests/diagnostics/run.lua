-- Runs a file of cases, and compares what tombolac or the checked run says with the exact text in the file.
--   lua5.4 run.lua BIN_FOLDER CASES.txt [update]
-- The file opens with a frame, in which the line "..." stands for a case's source. A case is a line "=== title", its
-- source, a line "---", and the expected text. A title may end in an option for tombolac. If the source compiles,
-- call_checked runs its operator.
local bin, path, update = arg[1], arg[2], arg[3] == "update"
package.path = arg[0]:gsub("run%.lua$", "../support/?.lua")
local shell = require("shell")

local frame, cases = shell.read(path):match("^(.-\n)(=== .*)$")
local folder <close> = shell.temporary_folder()

local function outcome(source, option)
  folder:write("case.lua", (frame:gsub("%f[^\n%z]%.%.%.\n", function() return source end)))
  local status, text = folder:run(bin .. "/tombolac", "case.lua", "-o", "out", "--targets", "checked,v4,sm_90",
    option or "--hints")
  if status == 0 then
    assert(folder:run("cc", "-shared", "out/case.o", "-o", "case.so") == 0)
    text = text .. select(2, folder:run(bin .. "/call_checked", "./case.so"))
    folder:run("rm", "-r", "out")
  elseif status ~= 1 or folder:exists("out/case.o") then
    text = ("%sexit status %d, or output left behind\n"):format(text, status)
  end
  -- The library's lines are free to move.
  text = text:gsub("  in the library at [^\n]*\n[^\n]*\n", ""):gsub("[^%s,]*/dsl", "dsl")
  return (text:gsub("  called from dsl/[^\n]*\n", ""):gsub("  at dsl/[^\n]*\n", "  in the library\n"))
end

local updated, failures = { frame }, 0
local separated = (cases .. "=== "):gsub("\n=== ", "\n\0=== ")
for title, source, expected in separated:gmatch("=== ([^\n]*)\n(.-)%f[^\n]%-%-%-\n(.-)\0") do
  local actual = outcome(source, title:match(" (%-%-%S+)$"))
  if actual ~= expected then
    failures = failures + 1
    io.write("FAILED: ", title, "\nexpected:\n", expected, "got:\n", actual)
  end
  updated[#updated + 1] = ("=== %s\n%s---\n%s"):format(title, source, actual)
end
assert(#updated - 1 == select(2, cases:gsub("%f[^\n%z]=== ", "")), "a case is malformed")
print(("%d cases, %d differ"):format(#updated - 1, failures))
if update then
  shell.write(path, table.concat(updated))
end
os.exit(update or failures == 0, true)
