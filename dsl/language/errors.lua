-- An author's mistakes. Each is shown with its file, line, source text and callers.

local host = require("host")

local errors = {}

---@type table<string, string> the text of each loaded file
errors.sources = {}

local Mistake = {}

---@param position string as host.position gives it
---@param message string
---@return table
function errors.mistake(position, message)
  return setmetatable({ position = position, message = message }, Mistake)
end

---@param format string
---@param ... any
function errors.fail(format, ...)
  error(errors.mistake(host.position(), format:format(...)))
end

-- For a mistake that comes to light after its line has run.
---@param line integer in the running file
---@param format string
---@param ... any
function errors.fail_on_line(line, format, ...)
  error(errors.mistake(host.position():gsub(":%d+%f[\n\0]", ":" .. line, 1), format:format(...)))
end

-- The handler for xpcall: it gives Lua's own errors a position too.
---@param problem any
---@return table
function errors.locate(problem)
  if getmetatable(problem) == Mistake then
    return problem
  end
  return errors.mistake(host.position(), (tostring(problem):gsub("^[^\n]-:%d+: ", "", 1)))
end

---@param place string "file:line"
---@return string
local function quote(place)
  local file, line = place:match("^(.*):(%d+)$")
  local remaining = tonumber(line)
  for text in (errors.sources[file] or ""):gmatch("[^\n]*") do
    remaining = remaining - 1
    if remaining == 0 then
      return ("\n%5d | %s"):format(line, text:match("^%s*(.*)"):sub(1, 200))
    end
  end
  return ""
end

---@param mistake table
---@return string
function errors.describe(mistake)
  local text
  for place in mistake.position:gmatch("[^\n]+") do
    text = text and ("%s\n  called from %s%s"):format(text, place, quote(place))
      or ("%s: error: %s%s"):format(place, mistake.message, quote(place))
  end
  return text or "tombolac: error: " .. mistake.message
end

---@param a string
---@param b string
---@return integer edits insertions, deletions and replacements
local function distance(a, b)
  local row = {}
  for j = 0, #b do
    row[j] = j
  end
  for i = 1, #a do
    local diagonal = row[0]
    row[0] = i
    for j = 1, #b do
      local replaced = diagonal + (a:byte(i) == b:byte(j) and 0 or 1)
      diagonal, row[j] = row[j], math.min(row[j] + 1, row[j - 1] + 1, replaced)
    end
  end
  return row[#b]
end

---@param name any
---@param known table keyed by name
---@return string hint to append to a message, or ""
function errors.suggest(name, known)
  name = tostring(name):sub(1, 64)
  local best, least = nil, math.min(#name // 2, 3) + 1
  for candidate in next, known do
    local edits = type(candidate) == "string" and distance(name, candidate:sub(1, 64)) or math.huge
    if edits < least or (edits == least and best and candidate < best) then
      best, least = candidate, edits
    end
  end
  return best and ("; did you mean '%s'?"):format(best) or ""
end

---@param options any
---@param known table<string, boolean>
---@param owner string
---@return table
function errors.check_options(options, known, owner)
  if options ~= nil and type(options) ~= "table" then
    errors.fail("the options of %s must be a table, not %s", owner, tostring(options))
  end
  local unknown = {}
  for name in next, options or {} do
    unknown[#unknown + 1] = not known[name] and tostring(name) or nil
  end
  table.sort(unknown)
  if unknown[1] then
    errors.fail("%s has no option '%s'%s", owner, unknown[1], errors.suggest(unknown[1], known))
  end
  return options or {}
end

return errors
