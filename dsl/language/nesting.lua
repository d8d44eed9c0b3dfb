-- Staging out of order: code that belongs ahead of a kernel or a sweep, and is known only once its body runs.

local trace = require("language.trace")

local nesting = {}

-- Stages `action` just ahead of a kernel or sweep, whose body is still open.
---@param loop Node
---@param action fun(): any
---@return any # what the action returns
function nesting.before(loop, action)
  local region, resume = loop.outer --[[@as Region]], trace.region
  assert(table.remove(region) == loop)
  trace.region = region
  local result = action()
  trace.region = resume
  table.insert(region, loop)
  return result
end

return nesting
