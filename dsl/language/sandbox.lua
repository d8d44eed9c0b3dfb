-- What definitions can see, and how their files load. They get no file, process or clock access beyond
-- `require`, and nothing whose result changes from run to run.

local accumulators = require("language.accumulators")
local buffers = require("language.buffers")
local checks = require("language.checks")
local errors = require("language.errors")
local hooks = require("language.hooks")
local iteration = require("language.iteration")
local rewrite = require("language.rewriter")
local signature = require("language.signature")
local staging = require("language.staging")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local fail = errors.fail

local sandbox = {}

---@type Operator[]
sandbox.operators = {}

---@type string[] every file that was read, for the depfile
sandbox.files = {}

---@type string[] where `require` looks, after the folder of the requiring file
sandbox.folders = {}

local globals = {
  groups = iteration.groups, sweep = iteration.sweep, range = iteration.range,
  workspace = buffers.workspace, scratch = buffers.scratch, reject = staging.reject, accept = staging.accept,
  boolean = types.boolean, math = {}, string = {}, table = {}, utf8 = utf8,
}
for _, group in ipairs({ accumulators, checks, signature.declare, values.builtins }) do
  for name, x in pairs(group) do
    globals[name] = x
  end
end
for _, T in ipairs(types.stored) do
  globals[T.name] = T
end
for name in ("error ipairs pcall rawequal rawget rawlen rawset select setmetatable tonumber type xpcall"):gmatch("%S+") do
  globals[name] = _G[name]
end
local withheld = { random = true, randomseed = true, dump = true }
for _, library in ipairs({ "math", "string", "table" }) do
  for name, x in pairs(_G[library]) do
    globals[library][name] = not withheld[name] and x or nil
  end
end

for _, name in ipairs({ "insert", "remove", "sort" }) do
  globals.table[name] = function(t, ...)
    return table[name](hooks.target(t), ...)
  end
end

function globals.table.move(from, first, last, at, to)
  return table.move(from, first, last, at, hooks.target(to or from))
end

function globals.table.pack(...)
  return trace.own(table.pack(...))
end

function globals.getmetatable(x)
  return type(x) == "table" and not trace.is_staged(x) and not types.is_type(x) and getmetatable(x) or nil
end

function globals.tostring(x)
  return (type(x) == "table" or type(x) == "function") and values.describe(x) or tostring(x)
end

---@param key any
---@return integer, any
local function key_order(key)
  if types.is_type(key) then
    return 4, key.id
  end
  local class = ({ number = 1, string = 2, boolean = 3 })[type(key)]
  if not class then
    fail("pairs cannot visit %s as a key in a fixed order, and builds must repeat; use a list", values.describe(key))
  end
  return class, class == 3 and tostring(key) or key
end

function globals.pairs(t)
  local keys, at = {}, 0
  for key in pairs(t) do
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    local a_class, a_key = key_order(a)
    local b_class, b_key = key_order(b)
    return a_class < b_class or a_class == b_class and a_key < b_key
  end)
  return function()
    repeat
      at = at + 1
    until keys[at] == nil or t[keys[at]] ~= nil
    if keys[at] ~= nil then
      return keys[at], t[keys[at]]
    end
  end
end

globals.target = setmetatable({}, {
  __index = function(_, name)
    if name ~= "gpu" or not trace.region then
      fail("'target' has only the field 'gpu', inside an operator's body")
    end
    return trace.state.gpu
  end,
})

local defined = {}

function globals.op(name)
  signature.identifier(name, "an operator")
  return function(definition)
    if trace.region or defined[name] then
      fail(trace.region and "op \"%s\" cannot be defined inside a body" or "op \"%s\" is defined twice", name)
    end
    defined[name] = true
    table.insert(sandbox.operators, signature.operator(name, definition))
  end
end

---@param path string
---@return string?, string?
local function read(path)
  local file <close>, problem = io.open(path, "rb")
  if not file then
    return nil, problem
  end
  local text, reason = file:read("a")
  return text, reason and path .. ": " .. reason
end

---@param path string
---@param source string
---@param environment table
---@return function
local function compile(path, source, environment)
  local chunk, problem = load(source, "=", "t")
  if chunk then
    chunk, problem = load(rewrite(source), "@" .. path, "t", environment)
  end
  if not chunk then
    local line, message = tostring(problem):match("^.-:(%d+): (.*)")
    error(errors.mistake(("%s:%d"):format(path, line or 1), message or tostring(problem)))
  end
  return chunk(hooks)
end

local modules, LOADING = {}, {}

---@param path string
---@param source string
---@return any
local function run(path, source)
  source = source:gsub("^\xef\xbb\xbf", ""):gsub("\r\n?", "\n"):gsub("^#[^\n]*", "")
  errors.sources[path] = source
  table.insert(sandbox.files, path)
  local environment = setmetatable({}, {
    __index = function(_, name)
      return globals[name] or fail("'%s' is not defined%s", tostring(name), errors.suggest(name, globals))
    end,
  })
  environment.require = function(name)
    return sandbox.require(name, path:match("^(.*)/") or ".")
  end
  return compile(path, source, environment)()
end

---@param name any
---@param home string the requiring file's folder
---@return any
function sandbox.require(name, home)
  if type(name) ~= "string" or not name:find("^[^./\\%z][^/\\%z]*$") then
    fail("require takes a module name such as \"tombola.math\", not %s", values.describe(name))
  end
  local folders = { home, table.unpack(sandbox.folders) }
  for _, folder in ipairs(folders) do
    local path = ("%s/%s.lua"):format(folder, (name:gsub("%.", "/")))
    local source = modules[path] == nil and not name:find("^language%.") and read(path)
    if modules[path] == LOADING then
      fail("module '%s' requires itself", name)
    elseif source then
      -- A module's top level is build-time code, even when a body is what requires it.
      local region = trace.region
      modules[path], trace.region = LOADING, nil
      modules[path] = run(path, source) or true
      trace.region = region
    end
    if modules[path] then
      return modules[path]
    end
  end
  return fail("cannot find module '%s' in %s; add its folder with -I", name, table.concat(folders, ", "))
end

---@param path string
function sandbox.load(path)
  local source, problem = read(path)
  run(path, source or fail("cannot read %s", problem))
end

return sandbox
