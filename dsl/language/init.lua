-- The front end: it turns definitions into IR. compiler/frontend/frontend.c calls the functions at the end.
--
-- A definition is not parsed into IR, but run. A *staged* value stands for one that is known only when the operator is
-- called, and each operation on it records an instruction. To *stage* code is to run it for that record.
--
--   loading a file      sandbox (the globals, require), standard (what is left of Lua's library)
--   making `if` stage   lexer, parser, rewriter and jumps add calls of hooks to the source text
--   declarations        entries and signature; from those, descriptor for the runtime and header for C
--   staging a body      staging makes its `a`, with generator; trace holds the instructions; plan tells of them
--   numbers             types, values, conversions
--   control flow        control (branches and loops), exits (return, goto), iteration and elements (kernels, sweeps)
--   memory              buffers, allocation, constants
--   combining           accumulators, exact_sum, reductions, slice
--   mistakes            errors; objects and arguments refuse them at build time, and checks at run time
--
-- A new global is declared in editor.lua, joins the table in sandbox.lua, and is listed in .luacheckrc and in
-- docs/language.md. The test diagnostics.globals names whichever is missing.

local host = require("host")
require("language.conversions")
local descriptor = require("language.descriptor")
local errors = require("language.errors")
local header = require("language.header")
local sandbox = require("language.sandbox")
local signature = require("language.signature")
local staging = require("language.staging")
local types = require("language.types")

---@class Request
---@field files string[]
---@field folders string[]
---@field prefix string
---@field types string? names, separated by commas
---@field hosts boolean[] which programs to stage, by TOMBOLA_HOST_ number plus one

---@param list string
---@return table<string, boolean>
local function wanted_types(list)
  local wanted = {}
  for name in list:gmatch("[^,]+") do
    if not types.is_stored(types[name]) then
      errors.fail("--types: '%s' is not an element type", name)
    end
    wanted[name] = true
  end
  return wanted
end

---@param request Request
---@return table
local function translate(request)
  if not request.prefix:find("^[A-Za-z][A-Za-z0-9_]*$") and request.prefix ~= "" then
    errors.fail("--prefix: '%s' is not the start of a C name", request.prefix)
  end
  sandbox.folders = request.folders
  sandbox.open_library(request.folders[#request.folders])
  for _, path in ipairs(request.files) do
    host.restart_clock(path)
    sandbox.load(path)
  end
  if #sandbox.operators == 0 then
    errors.fail("%s defines no operator; one begins with op \"name\" { ... }", table.concat(request.files, ", "))
  end
  header.check_names(sandbox.operators, request.prefix)
  local operators, plans = {}, {}
  for i, operator in ipairs(sandbox.operators) do
    if request.types then
      signature.narrow(operator, wanted_types(request.types))
    end
    local programs = {}
    for number, wanted in ipairs(request.hosts) do
      host.restart_clock(operator.position:match("[^\n]*"))
      programs[number] = false
      if wanted then
        local program, plan = staging.stage(operator, number % 2 == 0, number > 2)
        programs[number] = program
        plans[#plans + 1] = ("%s, %s%s:\n%s"):format(operator.name, number > 2 and "checked " or "",
          number % 2 == 0 and "GPU" or "CPU", plan)
      end
    end
    operators[i] = { symbol = request.prefix .. operator.name, words = descriptor.words(operator), programs = programs }
  end
  return { operators = operators, files = host.files, header = header.c(sandbox.operators, request.prefix),
    reference = header.markdown(sandbox.operators, request.prefix), plan = table.concat(plans, "\n") }
end

return {
  ---@param request Request
  ---@return table|string # the result, or the diagnostic
  translate = function(request)
    local ok, result = xpcall(translate, errors.locate, request)
    return ok and result or errors.describe(errors.locate(result))
  end,
  describe = function(position, kind, message)
    return errors.describe(errors.mistake(position, message), kind)
  end,
}
