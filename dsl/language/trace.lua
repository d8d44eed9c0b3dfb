-- Records the instructions that a body stages. They gather as a tree: a *region* is a list of instructions, and a
-- branch, a loop or a kernel is an instruction that holds regions. The tree can still be changed after a region has
-- closed, which control flow needs. `finish` then lays it out as the flat IR of compiler/ir/ir.h.

local host = require("host")
local errors = require("language.errors")

local fail = errors.fail

---@class Node an instruction; one with a result is a staged value
---@field op string
---@field type Type?
---@field a Node?
---@field b Node?
---@field c Node?
---@field immediate integer?
---@field text string?
---@field bytes string? in place of a text
---@field position string?
---@field region Region? none for constants, which are laid out at each use
---@field body Region?
---@field orelse Region?
---@field variables Node[]? declared just before it
---@field exact boolean? if a NaN, its bits are the same on every target. Not so after a choice, which ptxas may turn
--- into a minimum or a maximum
---@field constant any the plain value, if it has one
---@field ref integer?
---@field outer Region? where a KERNEL or SWEEP stands; as a value, it lives in its body
---@field at_end fun()[]? of a KERNEL: each stages code after the author's
---@field prefixes table[]? of a KERNEL: the prefix sums of the whole call that it adds to
---@field rule (fun(range: Range): Range)? bounds it, given the bounds of `argument`; see bounds.lua
---@field argument Node?
---@field holds_ordered string? an operation in index order that stands inside this IF

---@class Region
---@field [integer] Node
---@field owner Node?
---@field parent Region?
---@field open boolean?
---@field exit Region? its BREAK's assignments; whatever follows a BREAK is dropped
---@field left Exit? where every path through it has jumped to

local MAX_INSTRUCTIONS = 500000
local MAX_DEPTH = 150
local TOO_DEEP = ("staged branches and loops nest more than %d deep"):format(MAX_DEPTH)

local trace = {}

-- values.lua fills in the operators.
trace.Value = {}

---@type Region? where instructions go; nil outside a body
trace.region = nil

---@type table what the running body is staged for, and what it has used
trace.state = {}

local births = setmetatable({}, { __mode = "k" })

---@param state table
function trace.begin(state)
  state.count, state.slots, state.prologue = 0, {}, { open = true }
  trace.state, trace.region = state, { open = true }
end

---@param x any
---@return boolean
function trace.is_staged(x)
  return getmetatable(x) == trace.Value
end

-- Notes that `t` was made here, so that this region may write to it.
---@generic T: table
---@param t T
---@return T
function trace.own(t)
  births[t] = trace.region
  return t
end

---@param t table
---@return Region?
function trace.birth(t)
  return births[t]
end

---@param node Node?
function trace.check_visible(node)
  if node and node.region and not node.region.open then
    fail("this value was made inside a staged branch, loop or kernel that has ended (at %s); pass it out through "
      .. "a local, an accumulator or a buffer", node.position:match("[^\n]*"))
  end
end

---@param node table
---@param region Region? a region to append to, where the caller knows the operands to be visible
---@return any
function trace.emit(node, region)
  if not trace.region then
    fail("staged code can run only inside an operator's body")
  elseif not region then
    trace.check_visible(node.a)
    trace.check_visible(node.b)
    trace.check_visible(node.c)
    region = trace.region
  end
  local state = trace.state
  state.count = state.count + 1
  if state.count > MAX_INSTRUCTIONS then
    fail("the operator has more than %d instructions; use range() for a long loop, as a numeric for unrolls",
      MAX_INSTRUCTIONS)
  end
  node.region, node.position = region, host.position()
  region[#region + 1] = node
  return setmetatable(node, trace.Value)
end

---@param values Node[]
---@return Node?
function trace.list(values)
  local list
  for i = #values, 1, -1 do
    list = trace.emit({ op = "LIST", a = values[i], b = list })
  end
  return list
end

---@param owner Node
---@return Region
function trace.enter(owner)
  local depth, outer = 0, trace.region
  while outer do
    depth, outer = depth + 1, outer.parent
  end
  if depth > MAX_DEPTH then
    fail(TOO_DEEP)
  end
  trace.region = { owner = owner, parent = trace.region, open = true }
  return trace.region
end

function trace.leave()
  trace.region.open = false
  trace.region = trace.region.parent
end

-- Runs `action` as if it had stood just before instruction number `place` of a region that is still open.
---@param region Region
---@param place integer
---@param action fun(): any
---@return any
function trace.insert(region, place, action)
  local resume, rest = trace.region, table.move(region, place, #region, 1, {})
  for i = #region, place, -1 do
    region[i] = nil
  end
  trace.region = region
  local result = action()
  table.move(rest, 1, #rest, #region + 1, region)
  trace.region = resume
  return result
end

local parallel = { KERNEL = true, TILES = true, SWEEP = true }

---@param region Region? the current one by default
---@return Node? # the innermost KERNEL, TILES or SWEEP
function trace.level(region)
  region = region or trace.region
  while region and not (region.owner and parallel[region.owner.op]) do
    region = region.parent
  end
  return region and region.owner
end

---@param what string
function trace.need_kernel(what)
  if not trace.level() then
    fail("%s belongs in a kernel; host code sees only shapes and scalars. Put it inside 'for ... in groups(n)'", what)
  end
end

---@param what string
function trace.need_host(what)
  if trace.level() then
    fail("%s belongs in host code; move it out of 'for ... in groups(n)'", what)
  end
end

---@class Layout
---@field code string[]
---@field strings string[]
---@field offsets table<string, integer>
---@field size integer
local Layout = {}
Layout.__index = Layout

---@param text string?
---@return integer
function Layout:intern(text)
  text = text or ""
  if not self.offsets[text] then
    self.offsets[text], self.size = self.size, self.size + #text + 1
    table.insert(self.strings, text .. "\0")
  end
  return self.offsets[text]
end

---@param node Node?
---@return integer
function Layout:operand(node)
  if node and node.op == "CONST" then
    self:add(node)
  end
  return node and node.ref or 0
end

---@param node Node
function Layout:add(node)
  local a, b, c = self:operand(node.a), self:operand(node.b), self:operand(node.c)
  node.ref = #self.code
  table.insert(self.code, string.pack("=I2I2I4I4I4I4I4i8", host.opcodes[node.op], node.type and node.type.ir or 0,
    a, b, c, self:intern(node.position), self:intern(node.bytes or node.text and node.text:gsub("%z", " ")),
    node.immediate or 0))
end

---@param region Region
---@param depth integer which a staged `break` may have raised, by putting a loop around the region
function Layout:add_region(region, depth)
  if depth > MAX_DEPTH + 1 and region.owner then
    error(errors.mistake(region.owner.position, TOO_DEEP))
  end
  for _, node in ipairs(region) do
    if node.op == "BREAK" then
      self:add_region(node.body, depth)
      return self:add(node)
    end
    for _, variable in ipairs(node.variables or {}) do
      self:add(variable)
    end
    self:add(node)
    if node.body then
      self:add_region(node.body, depth + 1)
      if node.op == "IF" then
        self:add({ op = "ELSE" })
        self:add_region(node.orelse, depth + 1)
      end
      self:add({ op = "END" })
    end
  end
end

---@return { code: string, strings: string }
function trace.finish()
  local layout = setmetatable({ code = {}, strings = {}, offsets = {}, size = 0 }, Layout)
  layout:add({ op = "NONE" })
  layout:add_region(trace.state.prologue, 1)
  layout:add_region(trace.region, 1)
  trace.state.prologue.open = false
  trace.leave()
  return { code = table.concat(layout.code), strings = table.concat(layout.strings) }
end

return trace
