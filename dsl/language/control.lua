-- Branches and loops. Each acts as plain Lua until it meets a staged condition. Then both arms of a branch are run, one
-- after the other, and a loop's body is run once and recorded as a LOOP. A staged value never changes, so a local that
-- differs between the paths gets a VARIABLE where they meet:
--
--   if c then x = y end     =>     VARIABLE v;  IF c  SET v, y  ELSE  SET v, x  END;  x is now GET v

local errors = require("language.errors")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, is_staged, fail = trace.emit, trace.is_staged, errors.fail

local control = {}

---@class Path one way to reach a meeting point
---@field region Region where its assignments go
---@field values any[]
---@field left Exit? where it has jumped to

---@class Flow what branches and loops share
---@field names { [1]: string, [2]: integer? }[] each assigned local, and the line that assigns it
---@field get fun(): ...
---@field set fun(...)
---@field start Region?
---@field before any[]? what the locals held at its start
---@field time integer? how many instructions came before it

local function nothing() end
local no_names = {}

---@param name { [1]: string, [2]: integer? }
---@param format string
---@param ... any
---@return any # never
local function fail_for(name, format, ...)
  if name[2] then
    errors.fail_on_line(name[2], format, name[1], ...)
  end
  return fail(format, name[1], ...)
end

---@param x any
---@return any
function control.negate(x)
  if is_staged(objects.condition(x)) then
    return x ~ true
  end
  return not x
end

---@param flow Flow
---@return any[]
local function snapshot(flow)
  local current = { flow.get() }
  for i = 1, #flow.names do
    if is_staged(current[i]) then
      trace.check_visible(current[i])
    end
  end
  return current
end

---@param node Node
---@param T Type
---@param carried boolean?
---@return Node
local function declare(node, T, carried)
  local variable = { op = "VARIABLE", type = T, immediate = carried and 1 or 0, position = node.position }
  node.variables = node.variables or {}
  table.insert(node.variables, variable)
  return variable
end

---@param name table
---@param T Type
---@param x any
---@return Node
local function assignable(name, T, x)
  if is_staged(x) and x.type ~= T then
    fail_for(name, "'%s' is %s on one path and %s on another; give it one type, as in %s(...)", T.name, x.type.name,
      x.type.name)
  elseif not is_staged(x) and type(x) ~= "number" and type(x) ~= "boolean" then
    fail_for(name, "'%s' depends on a staged condition, so it must be a number or a boolean on every path, not %s",
      values.describe(x))
  end
  return values.typed(T, x)
end

---@param name table
---@param paths Path[]
---@param i integer
---@return Type
local function meeting_type(name, paths, i)
  local T
  for _, path in ipairs(paths) do
    local x = path.values[i]
    if is_staged(x) then
      return x.type
    end
    T = T or values.natural_type(x)
  end
  for _, path in ipairs(paths) do
    if math.type(path.values[i]) == "float" then
      fail_for(name, "'%s' depends on a staged condition and needs a type, as in f32(%s)", path.values[i])
    end
  end
  return T or types.i64
end

-- Sets the locals to what they hold after `node`, whichever of the paths led there.
---@param flow Flow
---@param node Node
---@param all_paths Path[]
local function meet(flow, node, all_paths)
  local paths, merged, left = {}, {}, all_paths[1].left
  for _, path in ipairs(all_paths) do
    paths[#paths + 1] = not (path.left and path.left.word == "return") and path or nil -- its locals are dead
    left = path.left == left and left or nil
  end
  trace.region.left = left or trace.region.left
  if #paths == 0 then
    return flow.set(table.unpack(flow.before, 1, #flow.names))
  end
  for i, name in ipairs(flow.names) do
    local first, same = paths[1].values[i], true
    for _, path in ipairs(paths) do
      same = same and rawequal(path.values[i], first)
    end
    if same and not (is_staged(first) and first.region and not first.region.open) then
      merged[i] = first
    else
      local T = meeting_type(name, paths, i)
      local variable = declare(node, T)
      for _, path in ipairs(paths) do
        local resume = trace.region
        trace.region, path.region.open = path.region, true -- typing a half-precision literal takes instructions
        local x = assignable(name, T, path.values[i])
        trace.region, path.region.open = resume, false
        emit({ op = "SET", type = T, a = variable, b = x }, path.region)
      end
      merged[i] = emit({ op = "GET", type = T, a = variable })
    end
  end
  flow.set(table.unpack(merged, 1, #flow.names))
end

---@class Branch: Flow
---@field taken boolean? a plain condition held
---@field staged { node: Node, before: any[], taken: any[]? }[]? the open IFs; each later one is in an ELSE
local Branch = {}
Branch.__index = Branch

---@return Branch
function control.branch(names, get, set)
  local branch = { names = names or no_names, get = get or nothing, set = set or nothing, start = trace.region,
    time = trace.state.count }
  return setmetatable(branch, Branch)
end

---@param condition any
---@return boolean # whether to run the arm
function Branch:test(condition)
  if not is_staged(objects.condition(condition)) then
    self.taken = condition and true or false
    return self.taken
  end
  local node = emit({ op = "IF", a = condition })
  self.staged = self.staged or {}
  table.insert(self.staged, { node = node, before = { self.get() } })
  node.body = trace.enter(node)
  return true
end

---@return boolean # whether to go on to the next arm
function Branch:otherwise()
  local open = self.staged and self.staged[#self.staged]
  if open and not open.taken then
    open.taken = snapshot(self)
    trace.leave()
    open.node.orelse = trace.enter(open.node)
    self.set(table.unpack(open.before, 1, #self.names))
  end
  return not self.taken
end

function Branch:finish()
  self:otherwise()
  for i = #(self.staged or no_names), 1, -1 do
    local node = self.staged[i].node
    local paths = { { region = node.body, values = self.staged[i].taken, left = node.body.left },
      { region = node.orelse, values = snapshot(self), left = node.orelse.left } }
    self.before = self.staged[i].before
    trace.leave()
    if node.body.exit and node.orelse.exit then
      paths = { { region = node.body, values = self.staged[i].before } }
    elseif node.body.exit or node.orelse.exit then
      table.remove(paths, node.body.exit and 1 or 2)
    end
    meet(self, node, paths)
  end
end

-- `if` as an expression, for code that is not rewritten.
---@param condition any
---@param yes fun(): any
---@param no (fun(): any)?
---@return any
function control.choose(condition, yes, no)
  local result
  local branch = control.branch({ { "the result" } }, function() return result end, function(x) result = x end)
  if branch:test(condition) then
    result = yes()
  end
  if branch:otherwise() and no then
    result = no()
  end
  branch:finish()
  return result
end

---@class Loop: Flow
---@field block Node? a LOOP that runs once, so that unrolled turns can break out of it
---@field turning Node? the LOOP that really repeats
---@field carried Node[]
---@field exits Path[]
---@field parallel Node? the KERNEL or SWEEP that this `for` stands for
local Loop = {}
Loop.__index = Loop

---@return Loop
function control.loop(names, get, set)
  local loop = { names = names or no_names, get = get or nothing, set = set or nothing, start = trace.region,
    time = trace.state.count, exits = {} }
  loop.before = trace.region and { loop.get() }
  return setmetatable(loop, Loop)
end

-- Puts the statement that is being staged, and all that follows it in the loop, inside a block.
function Loop:open_block()
  local inner = trace.region --[[@as Region]]
  while inner.parent ~= self.start do
    inner = inner.parent --[[@as Region]]
  end
  local statement = table.remove(self.start)
  if statement.holds_ordered then
    fail("%s works in index order, so it cannot stand in a branch that leaves a loop", statement.holds_ordered)
  end
  self.block = emit({ op = "LOOP" }, self.start)
  self.block.body = { statement, owner = self.block, parent = self.start, open = true }
  statement.region, inner.parent = self.block.body, self.block.body
end

---@return boolean # whether Lua itself should break
function Loop:leave()
  if self.parallel then
    fail("'break' cannot leave %s, whose iterations are independent; 'goto continue' skips the rest of one",
      self.parallel.op == "KERNEL" and "a kernel" or "a sweep")
  elseif not self.turning and trace.region == (self.block and self.block.body or self.start) then
    return true
  elseif not self.turning and not self.block then
    self:open_block()
  end
  self:exit()
  return false
end

function Loop:exit()
  local region = trace.region --[[@as Region]]
  if not region.exit then
    region.exit = { open = false }
    table.insert(self.exits, { region = region.exit, values = snapshot(self), left = region.left })
    emit({ op = "BREAK", body = region.exit })
  end
end

---@param condition any
function Loop:leave_unless(condition)
  control.choose(control.negate(condition), function()
    self:leave()
  end)
end

function Loop:begin_turning()
  local initial, current = snapshot(self), {}
  local anchor = emit({ op = "NONE" })
  self.carried = {}
  for i, name in ipairs(self.names) do
    local T = values.natural_type(initial[i])
      or fail_for(name, "'%s' changes in a staged loop, so it needs a typed value before it, as in f32(0), not %s",
        values.describe(initial[i]))
    self.carried[i] = declare(anchor, T, true)
    emit({ op = "SET", type = T, a = self.carried[i], b = values.typed(T, initial[i]) })
  end
  self.turning = emit({ op = "LOOP" })
  self.turning.body = trace.enter(self.turning)
  for i, variable in ipairs(self.carried) do
    current[i] = emit({ op = "GET", type = variable.type, a = variable })
  end
  self.set(table.unpack(current))
end

function Loop:end_turning()
  local current = snapshot(self)
  for i, variable in ipairs(self.carried) do
    emit({ op = "SET", type = variable.type, a = variable, b = assignable(self.names[i], variable.type, current[i]) })
  end
  trace.leave()
end

-- The first staged test stays outside the repeating part, and the next one ends it, so no condition is
-- staged twice over. `while true` turns staged once a staged `break` has been seen.
---@param condition any
---@param is_literal boolean?
---@return boolean # whether to run the body
function Loop:test(condition, is_literal)
  if self.turning then
    self:leave_unless(condition)
    self:end_turning()
    return false
  elseif is_staged(objects.condition(condition)) or (condition and is_literal and self.block) then
    self:leave_unless(condition)
    self:begin_turning()
  end
  return condition and true or false
end

function Loop:done(condition, is_literal)
  return not self:test(control.negate(condition), is_literal)
end

function Loop:finish()
  if self.block then
    if self.turning then
      emit({ op = "BREAK", body = {} })
    else
      self:exit()
    end
    trace.leave()
  end
  local node = self.block or self.turning
  if node then
    if #self.exits == 0 then
      fail("this loop never ends")
    end
    meet(self, node, self.exits)
  end
end

-- What groups, sweep and range return: `enter` gives the loop variables, and `leave` closes the region.
control.Iteration = {
  __call = function()
    fail("groups, elements, sweep and range belong in a 'for ... in' loop")
  end,
}

function Loop:over(iteration, ...)
  if getmetatable(iteration) ~= control.Iteration then
    return iteration, ...
  end
  local entered = false
  return function()
    entered = not entered
    return (entered and iteration.enter or iteration.leave)(self)
  end
end

-- Stages a parallel region, in which the outer locals must keep their values.
---@param node Node
---@return fun() leave
function Loop:open_parallel(node)
  local before = { self.get() }
  self.parallel, node.body = node, trace.enter(node)
  return function()
    local after = { self.get() }
    for i, name in ipairs(self.names) do
      if not rawequal(before[i], after[i]) then
        fail_for(name, "'%s' is read-only inside %s; use %s", node.op == "KERNEL" and "a kernel" or "a sweep",
          node.op == "KERNEL" and "workspace to pass results on" or "an accumulator, such as sum or maximum")
      end
    end
    trace.leave()
  end
end

-- Runs a staged `for` from code that is not rewritten. `body` takes and returns one carried value.
---@param iteration table
---@param body fun(index: any, carried: any): any
---@param carried any
---@return any
function control.each(iteration, body, carried)
  local loop = carried == nil and control.loop()
    or control.loop({ { "the result" } }, function() return carried end, function(x) carried = x end)
  for index in loop:over(iteration) do
    carried = body(index, carried)
  end
  loop:finish()
  return carried
end

return control
