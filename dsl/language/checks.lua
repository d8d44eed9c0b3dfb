-- Tests at run time. `expect` refuses a call, in all code. `assert` and `print` act only in a checked run, and so are
-- not staged for compiled code. A message is text with marks in it, which the runtime replaces by the staged values.

local control = require("language.control")
local fail = require("language.errors").fail
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local BAD_ARGUMENT, CHECK_FAILED = 1, 7 -- tombola_status

local checks = {}

---@param x any
---@param staged Node[] receives x if it is staged
---@return string # x as text, or the byte that tombola_refuse replaces
local function placeholder(x, staged)
  if not trace.is_staged(x) then
    return ((type(x) == "string" and x or values.describe(x)):gsub("[\1-\3]", " "))
  end
  local T = x.type.is_float and types.f64 or x.type.is_signed and types.i64 or types.u64
  staged[#staged + 1] = values.canonical(T(x))
  return T == types.i64 and "\1" or T == types.u64 and "\2" or "\3"
end

---@param condition any
---@param status integer
---@param text any
---@param ... any
local function fail_unless(condition, status, text, ...)
  if type(text) ~= "string" then
    fail("the message must be a string, not %s", values.describe(text))
  end
  local arguments = table.pack(...)
  if select(2, text:gsub("{}", "")) ~= arguments.n then
    fail("the message has %d {} for %d values", select(2, text:gsub("{}", "")), arguments.n)
  end
  control.choose(control.negate(condition), function()
    local staged, used = {}, 0
    text = placeholder(text, staged):gsub("{}", function()
      used = used + 1
      return placeholder(arguments[used], staged)
    end)
    trace.emit({ op = "FAIL", a = trace.list(staged), text = text, immediate = status })
  end)
end

---@param condition any
---@param text string with {} for each value
---@param ... any
function checks.expect(condition, text, ...)
  trace.need_host("expect")
  fail_unless(condition, BAD_ARGUMENT, text, ...)
end

-- On a plain condition this is Lua's assert.
---@param condition any
---@param ... any
---@return any ...
function checks.assert(condition, ...)
  if not (trace.is_staged(condition) and condition.type == types.boolean) then
    return assert(condition, ...)
  elseif trace.state.checked then
    fail_unless(condition, CHECK_FAILED, ... or "assertion failed", table.unpack({ ... }, 2, select("#", ...)))
  end
end

-- Outside a body this prints at build time.
---@param ... any
function checks.print(...)
  if trace.region and not trace.state.checked then
    return
  end
  local staged, words = {}, {}
  for i = 1, select("#", ...) do
    words[i] = placeholder((select(i, ...)), staged)
  end
  if trace.region then
    trace.emit({ op = "PRINT", a = trace.list(staged), text = table.concat(words, "\t") })
  else
    io.stderr:write(table.concat(words, "\t"), "\n")
  end
end

return checks
