-- What a staged body costs, from which the loops over elements choose their groups and hints.

local TURNS_ASSUMED = 8 -- of a run-time loop
local HIGHEST = 1 << 16 -- beyond which no choice changes

-- About how many instructions a pass through the region takes, leaving out rare branches.
---@param region Region
---@return number
local function cost_of(region)
  local cost = 0
  for _, node in ipairs(region) do
    if node.op == "IF" then
      cost = cost + math.max(node.a.op == "RARELY" and 0 or cost_of(node.body), cost_of(node.orelse))
    elseif node.body and node.op ~= "BREAK" then
      cost = cost + TURNS_ASSUMED * cost_of(node.body)
    end
    cost = cost + 1
  end
  return math.min(cost, HIGHEST)
end

return cost_of
