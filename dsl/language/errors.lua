-- An author's mistakes. Each is shown with its file, line, source text and callers.

local host = require("host")

local errors = {}

---@type table<string, string> the text of each loaded file
errors.sources = {}

---@type string? the start of the path of each of Tombola's own modules
errors.library = nil

local Mistake = {}

---@param position string as host.position gives it
---@param message string
---@return table
function errors.mistake(position, message)
  return setmetatable({ position = position, message = message }, Mistake)
end

---@param format string
---@param ... any
---@return any # never returns, and so may follow an `or`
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

---@param position string as host.position gave it
---@param format string
---@param ... any
function errors.fail_at(position, format, ...)
  error(errors.mistake(position, format:format(...)))
end

-- These run an author's own operations, so that Lua's errors in them are the author's.
local acts_for_author = { hooks = true, standard = true, checks = true }

-- The handler for xpcall: it gives Lua's own errors a position too.
---@param problem any
---@return table
function errors.locate(problem)
  if getmetatable(problem) == Mistake then
    return problem
  end
  local is_text = type(problem) == "string" or type(problem) == "number"
  local message = is_text and tostring(problem) or "error was called with a " .. type(problem) .. " for its message"
  local module, line, text = message:match("^language%.([%w_]+):(%d+): (.*)")
  if module and not acts_for_author[module] and (text:find("^attempt to") or text:find("^bad argument")) then
    return errors.mistake(host.position(), ("%s (a bug in tombolac, at language.%s:%s)"):format(text, module, line))
  end
  return errors.mistake(host.position(), (message:gsub("^[^\n]-:%d+: ", "", 1)))
end

-- What an author's pcall sees of an error.
---@param problem any
---@return any
function errors.plain(problem)
  return getmetatable(problem) == Mistake and problem.message or problem
end

---@type table<string, string[]>
local lines = {}

---@param file string
---@return string[] # without their indentation
function errors.lines(file)
  if not lines[file] then
    local list = {}
    for text in errors.sources[file]:gmatch("[^\n]*") do
      list[#list + 1] = text:match("^%s*(.*)"):sub(1, 200)
    end
    lines[file] = list
  end
  return lines[file]
end

---@param path string
---@return boolean
function errors.in_library(path)
  return errors.library ~= nil and path:sub(1, #errors.library) == errors.library
end

---@param place string "file:line"
---@return string? text, string? line
local function source_line(place)
  local file, line = place:match("^(.*):(%d+)$")
  return errors.sources[file] and errors.lines(file)[tonumber(line)], line
end

-- A name for something that the running line makes.
---@param kind string
---@return string
function errors.named_by_line(kind)
  local place = host.position():match("[^\n]*"):match("[^/]*$")
  return place == "" and kind or ("%s at %s"):format(kind, place)
end

---@param mistake table
---@param kind string? "error" by default
---@return string
function errors.describe(mistake, kind)
  local authors, library = {}, {}
  for place in mistake.position:gmatch("[^\n]+") do
    -- How the library came to call the author's function says nothing about the mistake.
    local places = not errors.in_library(place) and authors or not authors[1] and library or {}
    places[#places + 1] = place ~= places[#places] and place or nil
  end
  if not authors[1] then
    authors, library = library, {}
  end
  local parts = { ("%s: %s: %s"):format(authors[1] or "tombolac", kind or "error", mistake.message) }
  for i, place in ipairs(table.move(library, 1, #library, #authors + 1, { table.unpack(authors) })) do
    local text, line = source_line(place)
    parts[#parts + 1] = i > 1 and (i <= #authors and "  called from " or "  in the library at ") .. place or nil
    parts[#parts + 1] = text and text ~= "" and ("%5d | %s"):format(line, text) or nil
  end
  return table.concat(parts, "\n")
end

---@param a string
---@param b string
---@return integer edits insertions, deletions, replacements and swaps of neighbours
local function distance(a, b)
  local rows = {}
  for i = 0, #a do
    rows[i] = { [0] = i }
    for j = 1, #b do
      local edits = i == 0 and j
        or math.min(rows[i - 1][j] + 1, rows[i][j - 1] + 1, rows[i - 1][j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      local swapped = i > 1 and j > 1 and a:sub(i - 1, i) == b:sub(j - 1, j):reverse()
      rows[i][j] = swapped and math.min(edits, rows[i - 2][j - 2] + 1) or edits
    end
  end
  return rows[#a][#b]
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

return errors
