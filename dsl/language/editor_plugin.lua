-- A plug-in for lua-language-server; docs/debugging.md says how to turn it on. It runs in the editor, never in
-- tombolac. It shows the server annotations that a definition does not spell out: the fields of each body's `a`, read
-- from the text of the signature, and the types of a sampler stage's `row` and `token`. The text is only searched,
-- since it is being typed and need not run.

---@type string the folder that holds `language` and `tombola`
local library = debug.getinfo(1, "S").source:match("^@(.*)/language/")

local classes = { input = "Tensor", output = "Tensor", inout = "Tensor", ragged = "Tensor", status = "Tensor",
  per_row = "PerRow", scalar = "Value", generator = "Generator" }

---@param text string
---@return string # of the same length
local function without_comments(text)
  return (text:gsub("%-%-[^\n]*", function(comment) return (" "):rep(#comment) end))
end

---@param module string
---@param folder string of the definition
---@return string?
local function read_module(module, folder)
  for _, root in ipairs({ folder, library }) do
    local file = io.open(("%s/%s.lua"):format(root, (module:gsub("%.", "/"))))
    if file then
      local text = file:read("a")
      file:close()
      return without_comments(text)
    end
  end
end

---@param entries string part of a signature
---@param fields table<string, string> receives the class of each name
local function add_entries(entries, fields)
  for kind, arguments in entries:gmatch("([%w_]+)(%b())") do
    local name, rest = arguments:match("^%(%s*[\"']([%w_]+)[\"'](.*)")
    if name and classes[kind] then
      fields[name] = rest:find("any_integer") and "AnyInteger" or classes[kind]
      fields[name .. "_length"] = kind == "ragged" and "PerRow" or fields[name .. "_length"]
      -- Dimensions are the bare words in quotes, once the options are gone.
      for word in rest:gsub("[%w_]+%s*=%s*%b\"\"", ""):gmatch('"([%a_][%w_]*)"') do
        fields[word] = fields[word] or "Value"
      end
    end
  end
end

-- Follows calls such as `sampler.arguments()`, and names of lists, to the entries that they stand for.
---@param entries string
---@param text string the file that holds them
---@param folder string
---@param fields table<string, string>
---@param depth integer
local function add_signature(entries, text, folder, fields, depth)
  add_entries(entries, fields)
  for path in (depth < 4 and entries:gsub('%b""', "") or ""):gmatch("[%a_][%w_.]*") do
    local owner, name = path:match("^([%w_]+)%..-([%w_]+)$")
    local module = owner and text:match("local%s+" .. owner .. "%s*=%s*require[%s(]*[\"']([%w_.]+)")
    local source = module and read_module(module, folder) or text
    local found = source:match("function%s+" .. (name and "[%w_]+%." .. name or path) .. "(%(.-\nend)")
      or not name and source:match("local%s+" .. path .. "%s*=%s*(%b{})")
    if found then
      add_signature(found, source, folder, fields, depth + 1)
    end
  end
end

---@param name string
---@param fields table<string, string>
---@return string
local function declarations(name, fields)
  local own, given = { "", "---@class " .. name, "---@field given " .. name .. ".Given" }, {}
  for field, class in pairs(fields) do
    own[#own + 1] = ("---@field %s %s"):format(field, class)
    given[#given + 1] = class ~= "Type" and ("---@field %s Value"):format(field) or nil
  end
  return ("%s\n---@field [string] Value\n\n---@class %s.Given\n%s\n---@field [string] Value\n"):format(
    table.concat(own, "\n"), name, table.concat(given, "\n"))
end

---@param uri string
---@param original string
---@return { start: integer, finish: integer, text: string }[] insertions
function OnSetText(uri, original) -- luacheck: globals OnSetText
  local text, insertions, ending = without_comments(original), {}, {}
  local folder = uri:gsub("^file://", ""):gsub("%%(%x%x)", function(hex) return string.char(tonumber(hex, 16)) end)
    :match("^(.*)/")
  local function annotate(at, lines)
    insertions[#insertions + 1] = { start = at, finish = at - 1, text = "\n" .. lines }
  end

  for entries, at, parameter in text:gmatch("%f[%w_]op%f[ (\"'](.-)()body%s*=%s*function%s*%(%s*([%w_]+)") do
    local class, fields = ("Arguments.%s.%d"):format(uri:gsub("%W", "_"), #ending + 1), {}
    add_signature(entries:match("{(.*)") or "", text, folder, fields, 0)
    for name in (entries:match("types%s*=%s*(%b{})") or ""):gmatch("([%w_]+)%s*=") do
      fields[name] = "Type"
    end
    annotate(at, ("---@param %s %s\n"):format(parameter, class))
    ending[#ending + 1] = declarations(class, fields)
  end

  -- A function that is written in a call gets these types from the callee. A named one has nothing to get them from.
  local stages = text:find("[\"']tombola%.sampler[\"']") and text or ""
  for at, parameters, after in stages:gmatch("()local function [%w_]+(%b())()") do
    local is_index = text:match("%f[%w_]row%f[^%w_](.?)", after) == "]" -- as in a.x[row]
    local lines = (parameters:find("%f[%w_]row%f[^%w_]") and not is_index and "---@param row Row\n" or "")
      .. (parameters:find("%f[%w_]token%f[^%w_]") and "---@param token Token\n" or "")
    if lines ~= "" and not original:sub(1, tonumber(at)):find("@param[^\n]*\n%s*l$") then
      annotate(at, lines)
    end
  end
  insertions[#insertions + 1] = { start = #text + 1, finish = #text, text = "\n" .. table.concat(ending) }
  return insertions
end
