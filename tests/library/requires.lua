-- The stock operators and the examples are written with what a user has: none of them requires an internal module.
--   lua5.4 requires.lua ROOT
local root = arg[1]
package.path = root .. "/tests/support/?.lua"
local shell = require("shell")

local problems, count = {}, 0
local command = ("cd %s && find ops-definitions examples bench -name '*.lua'"):format(shell.quote(root))
local paths <close> = assert(io.popen(command))
for path in paths:lines() do
  for argument in shell.read(root .. "/" .. path):gsub("%-%-[^\n]*", ""):gmatch("%f[%w_]require%f[^%w_]([^\n]*)") do
    local name = argument:match('^ ?%(?"([%w_.]+)"%)?$') or argument:match('^%("([%w_.]+)"%)')
    count = count + 1
    if not name or name:find("^tombola%.internal%.") or name:find("^language%.") then
      problems[#problems + 1] = ("%s requires %s, which is not public"):format(path, name or "a computed name")
    end
  end
end
assert(count > 0, "found no definition that requires anything")
assert(#problems == 0, table.concat(problems, "\n"))
