-- Whatever a public module really holds is in its section of the reference, however it was defined.
--   lua5.4 exports.lua ROOT TOMBOLAC
local root, tombolac = arg[1], arg[2]
package.path = root .. "/tests/support/?.lua"
local shell = require("shell")

local lines = { "local missing = {}" }
local reference = shell.read(root .. "/docs/library.md") .. "\n## "
for name, start in reference:gmatch("\n## `([%w_.]+)`()") do
  local documented = {}
  for member in reference:match("(.-)\n## ", start):gmatch("\n#### `[%w_]+[.:]([%w_]+)") do
    documented[#documented + 1] = ("[%q] = true"):format(member)
  end
  for member in reference:gmatch("\n#### `" .. name:match("[^.]*$") .. "%.([%w_]+)") do -- taken in from another module
    documented[#documented + 1] = ("[%q] = true"):format(member)
  end
  lines[#lines + 1] = ([[
for member in pairs(require %q) do
  missing[#missing + 1] = not ({ %s })[member] and not member:find("^_") and %q .. "." .. member or nil
end]]):format(name, table.concat(documented, ", "), name)
end
assert(#lines > 1, "docs/library.md has no modules")
lines[#lines + 1] = 'error("undocumented: [" .. table.concat(missing, ", ") .. "]")'

local folder <close> = shell.temporary_folder()
folder:write("exports.lua", table.concat(lines, "\n"))
local _, output = folder:run(tombolac, "exports.lua", "--emit", "header")
assert(output:find("error: undocumented: []", 1, true), output)
