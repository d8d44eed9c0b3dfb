-- What a staged body costs, from which the loops over elements choose their groups and hints.

local trace = require("language.trace")

local TURNS_ASSUMED = 8 -- of a run-time loop
local HIGHEST = 1 << 16 -- beyond which no choice changes
local FREE = { NONE = true, VARIABLE = true, GET = true, SET = true } -- variables become registers

---@param node Node
---@param hoisted table<Node, true> those found so far
---@return boolean # whether it is arithmetic on host values alone, which the compiler moves to the host
local function is_hoisted(node, hoisted)
  if not node.a or not node.type or node.body or node.a.op == "VARIABLE" or node.op == "LOAD" or node.op == "STORE" then
    return false
  end
  for _, operand in ipairs({ node.a, node.b, node.c }) do
    if operand.region and trace.level(operand.region) and not hoisted[operand] then
      return false
    end
  end
  return true
end

-- About how many instructions a pass through the region takes, leaving out rare branches.
---@param region Region
---@param hoisted table<Node, true>?
---@return number
local function cost_of(region, hoisted)
  local cost = 0
  hoisted = hoisted or {}
  for _, node in ipairs(region) do
    if node.op == "IF" then
      local taken = node.a.op == "RARELY" and 0 or cost_of(node.body, hoisted)
      cost = cost + math.max(taken, cost_of(node.orelse, hoisted))
    elseif node.body and node.op ~= "BREAK" then
      cost = cost + TURNS_ASSUMED * cost_of(node.body, hoisted)
    end
    hoisted[node] = is_hoisted(node, hoisted) or nil
    cost = cost + ((hoisted[node] or FREE[node.op]) and 0 or 1)
  end
  return math.min(math.max(cost, 1), HIGHEST)
end

return cost_of
