-- What definitions can see, and how their files load. They get no file, process or clock access beyond
-- `require`, and nothing whose result changes from run to run.

local host = require("host")
local accumulators = require("language.accumulators")
local allocation = require("language.allocation")
local annotations = require("language.annotations")
local arguments = require("language.arguments")
local buffers = require("language.buffers")
local checks = require("language.checks")
local entries = require("language.entries")
local errors = require("language.errors")
local hooks = require("language.hooks")
local iteration = require("language.iteration")
local objects = require("language.objects")
local plan = require("language.plan")
local reductions = require("language.reductions")
local rewrite = require("language.rewriter")
local signature = require("language.signature")
local staging = require("language.staging")
local standard = require("language.standard")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local fail = errors.fail

local sandbox = {}

---@type Operator[]
sandbox.operators = {}

---@type string[] where `require` looks, after the folders of the requiring file and of the definition
sandbox.folders = {}
local definition_folder = "."

---@type table<string, any>
local globals = {
  groups = iteration.groups, sweep = iteration.sweep, range = iteration.range,
  keep_threads = iteration.keep_threads, is_unfolded = staging.is_unfolded, unfolded = staging.unfolded,
  workspace = allocation.workspace, scratch = allocation.scratch, reject = staging.reject, accept = staging.accept,
  elements = require("language.elements"), constants = require("language.constants"),
  variable = accumulators.variable, histogram = accumulators.histogram, list = accumulators.list,
  boolean = types.boolean, strict = arguments.strict, explain = plan.explain, author_line = plan.author_line,
  sealed = function(metatable, name, remedy) return objects.seal(metatable, name, remedy) end,
}
for _, group in ipairs({ reductions, checks, entries.declare, standard, values.builtins }) do
  for name, x in pairs(group) do
    globals[name] = x
  end
end
for _, T in ipairs(types.stored) do
  globals[T.name] = T
end

sandbox.globals = globals

-- `target` or `device`, whose fields exist only while a body is staged.
---@param name string
---@param fields fun(): table
---@return table
local function facts(name, fields)
  return setmetatable({}, {
    is_read_only = true,
    __index = function(_, key)
      if not trace.region then
        fail("'%s' can be read only inside an operator's body", name)
      end
      local known = fields()
      if known[key] == nil then
        fail("'%s' has no field '%s'%s", name, key, errors.suggest(key, known))
      end
      return known[key]
    end,
  })
end

globals.target = facts("target", function() return host.devices[trace.state.gpu and 2 or 1] end)
globals.device = facts("device", function() return { processors = types.i64(buffers.slot(host.abi.processors)) } end)

local defined = {}

function globals.op(name)
  entries.identifier(name, "an operator")
  return arguments.declared(function(definition)
    if trace.region or defined[name] then
      fail(trace.region and "op \"%s\" cannot be defined inside a body" or "op \"%s\" is defined twice", name)
    end
    defined[name] = true
    table.insert(sandbox.operators, signature.operator(name, definition))
  end, "Define", ("op \"%s\""):format(name))
end

for name, x in pairs(globals) do
  if type(x) == "function" and not _G[name] then
    globals[name] = arguments.declared(x, name)
  end
end
for name, x in pairs(globals.approximate) do
  globals.approximate[name] = arguments.declared(x, "approximate." .. name)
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

-- Lua's limits apply to the rewritten text, in which each branch, loop, `and` and `or` nests once more.
---@param message string from Lua's parser
---@return string
local function explained(message)
  if message:find("C stack overflow") or message:find("C levels") then
    return "blocks or expressions nest too deeply for Lua; split them up with locals or functions"
  elseif message:find("^control structure too long") then
    return "the loop that ends here has too long a body for Lua; move parts of it into functions"
  elseif message:find("near '<\\[12]%d%d>'$") then
    return "only strings and comments may go beyond ASCII; look for a no-break space, a curly quote or an accent"
  end
  return message
end

---@param path string
---@param line integer|string
---@param message string
local function refuse(path, line, message)
  error(errors.mistake(path .. ":" .. line, explained(message)))
end

-- Feeds the parser line by line, as it names none when it runs out of stack.
---@param path string
---@param source string
---@param environment table?
---@return function
local function parse(path, source, environment)
  local next_line, lines_read = source:gmatch("[^\n]*\n?"), 0
  local chunk, problem = load(function()
    lines_read = lines_read + 1
    return next_line()
  end, environment and "@" .. path or "=", "t", environment)
  if not chunk then
    local line, message = errors.plain(problem):match("^.-:(%d+): (.*)")
    refuse(path, line or lines_read, message or errors.plain(problem))
  end
  return chunk --[[@as function]]
end

---@param path string
---@param source string
---@param environment table
---@return function
local function compile(path, source, environment)
  parse(path, source)
  local rewritten, line = rewrite(source)
  if line then
    refuse(path, line, rewritten)
  end
  return parse(path, rewritten, environment)(hooks)
end

local modules, LOADING = {}, {}

local withheld = { next = "; use pairs, whose order is fixed" }
for name in ("_G collectgarbage coroutine debug dofile io load loadfile os package"):gmatch("%S+") do
  withheld[name] = "; definitions reach nothing outside but through require, so that builds repeat"
end
for name in ("erf erfc erfinv exp exp2 expm1 lgamma log log1p log2 pow sincos tanh"):gmatch("%S+") do
  withheld[name] = "; it is in the module \"tombola.math\""
end

---@param path string
---@param source string
---@return any
local function run(path, source)
  if source:find("^[\xff\xfe][\xff\xfe]") then
    fail("%s is in UTF-16; save it as UTF-8", path)
  end
  source = source:gsub("^\xef\xbb\xbf", ""):gsub("\r\n?", "\n"):gsub("^#[^\n]*", "")
  errors.sources[path] = source
  table.insert(host.files, path)
  local environment = setmetatable({}, {
    __index = function(_, name)
      return globals[name] or fail("'%s' is not defined%s", name, withheld[name] or errors.suggest(name, globals))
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
  elseif name:find("^language%.") and (home .. "/"):find(errors.library, 1, true) == 1 then
    return (require(name)) -- Tombola's own library may build on the language's internals
  end
  local folders = { home, table.unpack(sandbox.folders) }
  if home ~= definition_folder then
    table.insert(folders, 2, definition_folder)
  end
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

---@param folder string that holds `language` and `tombola`
function sandbox.open_library(folder)
  errors.library, annotations.language = folder .. "/tombola/", folder .. "/language/editor.lua"
  errors.sources[annotations.language] = assert(read(annotations.language))
  table.insert(host.files, annotations.language)
end

---@param path string
function sandbox.load(path)
  local source, problem = read(path)
  definition_folder = path:match("^(.*)/") or "."
  run(path, source or fail("cannot read %s", problem))
end

return sandbox
