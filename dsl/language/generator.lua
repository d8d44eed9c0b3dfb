-- The staged form of a generator, and the rules that keep a call from leaving numbers for the next one to repeat.

local host = require("host")
local arguments = require("language.arguments")
local buffers = require("language.buffers")
local checks = require("language.checks")
local control = require("language.control")
local errors = require("language.errors")
local iteration = require("language.iteration")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, slot, abi, i64, u64 = trace.emit, buffers.slot, host.abi, types.i64, types.u64

local WORDS_IN = { words = 1, blocks = 4 }

local NEVER_ADVANCED = "the generator is read but never advanced, so every call would draw the same numbers; loop with "
  .. "random.elements(a.gen, n), or after the last kernel that draws call random.advance(a.gen, elements)"
local NOT_PASSED = "the generator must move past this source before it moves for anything else, or its numbers would "
  .. "be drawn again; call random.advance(a.gen, elements) after this kernel, and not a.gen:advance, which counts words"

local generator = {}

---@return Node # the words that host code has passed so far in this call
local function passed()
  return emit({ op = "SLOT", type = u64, immediate = abi.advance })
end

---@type table<Node, Node> by kernel
local passed_before = setmetatable({}, { __mode = "k" })

---@return Node # the same, at the launch of the kernel that is being staged
local function passed_at_launch()
  local kernel = trace.level() --[[@as Node]]
  while kernel.op ~= "KERNEL" do
    kernel = trace.level(kernel.outer) --[[@as Node]]
  end
  passed_before[kernel] = passed_before[kernel] or trace.insert(kernel.outer, #kernel.outer, passed)
  return passed_before[kernel]
end

---@param words any the state tensor: seed, stream and offset
---@param is_tensor fun(): any whether the call passed that
---@return table generator
---@return fun() verify for when the body has run
function generator.new(words, is_tensor)
  local methods, first_read, open_source, has_advanced = {}, nil, nil, false
  -- Host code runs twice, and the second run finds the first one's total here.
  local planned = passed()
  emit({ op = "SET_SLOT", a = u64(0), immediate = abi.advance })

  function methods.state()
    trace.need_kernel("a generator's state")
    first_read = first_read or errors.mistake(host.position(), NEVER_ADVANCED)
    local function read(word, otherwise)
      return control.choose(is_tensor(), function() return words[word] end, function() return otherwise end)
    end
    -- A state tensor moves with each advance, and the host's generator only after the call.
    return read(0, slot(abi.seed)), read(1, slot(abi.stream)), read(2, slot(abi.offset) + passed_at_launch()) & ~3
  end

  function methods.use_block(_, block, unit)
    trace.need_kernel("a block of the generator")
    block = values.index(block, "the number of a block")
    open_source = open_source or unit == "blocks" and errors.mistake(host.position(), NOT_PASSED)
    if trace.state.checked then
      local left = planned - passed_at_launch() >> 2
      checks.assert(values.less(u64(block), left), "block {} of the generator is used, but only {} are passed "
        .. "afterwards, so another call would repeat it", block, left)
    end
  end

  function methods.advance(_, count, unit)
    trace.need_host("advancing a generator")
    unit = unit or "words"
    if open_source and unit ~= "blocks" then
      error(open_source)
    end
    open_source, has_advanced = nil, true
    count = u64(values.index(count, "the number of " .. unit)) * WORDS_IN[unit] + 3 & ~3
    emit({ op = "SET_SLOT", a = passed() + count, immediate = abi.advance })
    control.each(iteration.groups(i64(is_tensor()), { threads = 32, name = "advance_generator" }), function()
      words[2] = words[2] + count
    end)
  end

  local function verify()
    local mistake = not has_advanced and first_read or open_source
    if mistake then
      error(mistake)
    end
  end
  return setmetatable({}, objects.seal({ __index = arguments.methods(methods, "Generator", "generator") },
    "the generator", "draw from it with tombola.random", "Generator")), verify
end

return generator
