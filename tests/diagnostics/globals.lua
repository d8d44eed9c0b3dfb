-- The editor's definitions, the linter's list and the reference must each know every global of the language.
--   lua5.4 globals.lua ROOT
local root = arg[1]
package.path = ("%s/dsl/?.lua;%s/tests/support/?.lua"):format(root, root)
package.loaded.host = {}
local shell = require("shell")
local globals = require("language.sandbox").globals

local editor, linter = {}, {}
assert(loadfile(root .. "/dsl/language/editor.lua", "t", editor))(table.unpack({ 1, 1, 1, 1, 1, 1, 1, 1 }))
assert(loadfile(root .. "/.luacheckrc", "t", linter))()
for _, name in ipairs(linter.read_globals) do
  linter[name] = true
end
local reference = shell.read(root .. "/docs/language.md")

local problems = {}
for name in pairs(globals) do
  if not _G[name] then
    local is_described = reference:find("%f[%w_]" .. name .. "%f[^%w_]") or name:find("^[iu]%d+$")
    problems[#problems + 1] = not editor[name] and "dsl/language/editor.lua lacks " .. name or nil
    problems[#problems + 1] = not linter[name] and ".luacheckrc lacks " .. name or nil
    problems[#problems + 1] = not is_described and "docs/language.md lacks " .. name or nil
  end
end
for name in pairs(editor) do
  problems[#problems + 1] = not globals[name] and "the language has no " .. name or nil
end
assert(#problems == 0, table.concat(problems, "\n"))
