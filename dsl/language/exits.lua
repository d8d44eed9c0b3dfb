-- `return`, and `goto` to the end of a block, from under a staged condition. Staging cannot really leave, as the other
-- arm is still to be recorded. So the jump sets a run-time flag, and what it skips is staged under a test of that:
--
--   if c then return x end            if c then left, result = true, x end
--   rest()                     =>     if not left then rest(); left, result = true, y end
--   return y                          return result
--
-- In a loop the test is `if left then break end`. rewriter.lua puts the calls in place.

local host = require("host")
local control = require("language.control")
local errors = require("language.errors")
local objects = require("language.objects")
local trace = require("language.trace")
local types = require("language.types")
local values = require("language.values")

local emit, fail = trace.emit, errors.fail

---@class Jump one that is staged
---@field values table the results
---@field stores Node[] one for each of them
---@field position string
---@field region Region
---@field time integer how many instructions came before it

---@class Exit the end of one call of a function, or of one pass through a block with a label
---@field word "return"|"goto"
---@field start Region?
---@field first integer? where its code begins in `start`
---@field flag Node? set once it has been taken
---@field jumps Jump[]
---@field seen table<Flow, integer> the time up to which each enclosing construct has dealt with them
local Exit = {}
Exit.__index = Exit

---@param ... any the results
---@return boolean # whether Lua itself should jump
function Exit:jump(...)
  self.values = table.pack(...)
  if trace.region == self.start then
    return true
  elseif trace.level() ~= trace.level(self.start) then
    fail("'%s' cannot leave %s, whose iterations are independent; 'goto continue' skips the rest of one", self.word,
      trace.level().op == "KERNEL" and "a kernel" or "a sweep")
  end
  self.flag = self.flag or { op = "VARIABLE", type = types.boolean }
  self.jumps, self.seen = self.jumps or {}, self.seen or {}
  local stores = {}
  for i = 1, self.values.n do
    trace.check_visible(trace.is_staged(self.values[i]) and self.values[i] or nil)
    stores[i] = emit({ op = "NONE" }) -- becomes a SET once all the results are known, and with them their type
  end
  local set = emit({ op = "SET", type = types.boolean, a = self.flag, b = values.typed(types.boolean, true) })
  table.insert(self.jumps, { values = self.values, stores = stores, position = set.position,
    region = trace.region, time = trace.state.count })
  trace.region.left = self
  return false
end

function Exit:results()
  return table.unpack(self.values, 1, self.values.n)
end

---@param flow Flow
---@return Jump[]? # those that have been recorded inside it since it last asked
function Exit:news_for(flow)
  if not self.flag then
    return nil
  end
  local since, news = self.seen[flow] or flow.time, {}
  for i = #self.jumps, 1, -1 do
    if self.jumps[i].time <= since then
      break
    end
    news[#news + 1] = self.jumps[i]
  end
  self.seen[flow] = trace.state.count
  return news[1] and news
end

-- Whether one of these jumps was made. If they make up one whole arm of a branch, its condition says so, and that tells
-- later analyses more than the flag would.
---@param jumps Jump[]
---@return any
function Exit:is_taken(jumps)
  local arm
  for _, jump in ipairs(jumps) do
    local region = jump.region
    while region.parent and region.parent ~= trace.region do
      region = region.parent --[[@as Region]]
    end
    arm = (arm == nil or arm == region) and region
  end
  if arm and arm.left == self and arm.owner and arm.owner.op == "IF" then
    return arm == arm.owner.body and arm.owner.a or control.negate(arm.owner.a)
  end
  return emit({ op = "GET", type = types.boolean, a = self.flag })
end

-- After a statement that may have jumped: stages the rest of its block in the ELSE of `branch`.
---@param branch Branch
---@return boolean # whether every path has jumped, so that Lua should skip the rest
function Exit:skips(branch)
  local news = self:news_for(branch)
  if not news then
    return false
  elseif trace.region.left == self then
    return true
  end
  branch:test(self:is_taken(news))
  trace.region.left = self
  branch:otherwise()
  return false
end

-- The same in the body of a loop that the jump leaves.
---@param loop Loop
---@return boolean # whether Lua itself should break
function Exit:breaks(loop)
  local news = self:news_for(loop)
  if not news then
    return false
  elseif trace.region.left == self then
    return loop:leave()
  end
  control.choose(self:is_taken(news), function()
    trace.region.left = self
    loop:leave()
  end)
  return false
end

---@param i integer
---@return Type? # nil if every path gives the same value, which then needs no variable
function Exit:result_type(i)
  local first, same, T = self.jumps[1].values[i], true, nil
  for _, jump in ipairs(self.jumps) do
    same = same and rawequal(jump.values[i], first)
    T = trace.is_staged(jump.values[i]) and jump.values[i].type or T
  end
  if same and not (T and first.region and not first.region.open) then
    return nil
  end
  for _, jump in ipairs(self.jumps) do
    local x = jump.values[i]
    T = T or math.type(x) ~= "float" and values.natural_type(x) or nil
  end
  for _, jump in ipairs(self.jumps) do
    local x = jump.values[i]
    local is_plain = type(x) == "number" or type(x) == "boolean"
    local problem = not is_plain and not trace.is_staged(x)
        and ("must be a number or a boolean on every path, not %s"):format(objects.describe(x))
      or is_plain and (not T or T.is_storage or math.type(x) == "float" and not T.is_float)
        and ("needs a type, as in f32(%s)"):format(x)
      or not is_plain and x.type ~= T and ("is %s on one path and %s on another"):format(x.type.name, T.name)
    if problem then
      errors.fail_at(jump.position, "this result depends on a staged condition, so it %s", problem)
    end
  end
  return T
end

---@return any ... the function's results
function Exit:finish()
  if not self.flag then
    return
  end
  local has_returned = trace.region.left == self
  trace.region.left = not has_returned and trace.region.left or nil
  if not has_returned then
    table.insert(self.jumps, { values = { n = 0 }, stores = {}, position = host.position(),
      region = trace.region, time = trace.state.count })
  end
  local results, count = {}, 0
  self.flag.variables = {} -- the results are declared with it
  trace.insert(self.start, self.first, function() emit(self.flag) end)
  for _, jump in ipairs(self.jumps) do
    count = math.max(count, jump.values.n)
  end
  for i = 1, count do
    local T = self:result_type(i)
    results[i] = self.jumps[1].values[i]
    if T then
      local variable = { op = "VARIABLE", type = T }
      table.insert(self.flag.variables, variable)
      for _, jump in ipairs(self.jumps) do
        local store = jump.stores[i]
        store.op, store.type, store.a, store.b = "SET", T, variable, values.typed(T, jump.values[i])
      end
      results[i] = emit({ op = "GET", type = T, a = variable })
    end
  end
  return table.unpack(results, 1, count)
end

---@param word "return"|"goto"
---@return Exit
return function(word)
  return setmetatable({ word = word, start = trace.region, first = trace.region and #trace.region + 1 }, Exit)
end
