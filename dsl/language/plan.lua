-- What `tombolac --emit plan` prints: the lines that libraries add with `explain`, and then an operator's kernels.

local host = require("host")
local errors = require("language.errors")
local trace = require("language.trace")

local plan = {}

-- The innermost line outside Tombola's library.
---@param position string as host.position gives it
---@return string? # "file:line"
local function authors_part(position)
  for place in position:gmatch("[^\n]+") do
    if not errors.in_library(place) then
      return place
    end
  end
end

---@return string
function plan.author_line()
  return authors_part(host.position()) or ""
end

---@param text string
---@param line string?
---@return string
local function entry(text, line)
  return ("  %s%s\n"):format(text, line and line ~= "" and (" (%s)"):format(line) or "")
end

---@param text string
---@param line string?
function plan.explain(text, line)
  if not trace.region then
    errors.fail("explain can be called only inside an operator's body")
  elseif trace.state.variants == 1 then -- each further type variant would say it again
    table.insert(trace.state.plan, entry(text, line))
  end
end

---@param region Region
---@return integer
local function size_of(region)
  local size = #region
  for _, node in ipairs(region) do
    size = size + size_of(node.body or {}) + size_of(node.orelse or {})
  end
  return size
end

-- Adds a line for each kernel, in the order of their launches.
---@param region Region of host code
---@param is_certain boolean whether every call gets here
function plan.list_kernels(region, is_certain)
  for _, node in ipairs(region) do
    if node.op == "KERNEL" then
      local text = ("kernel%s: %d instructions%s"):format(node.text and " " .. node.text or "", size_of(node.body),
        is_certain and "" or ", in some calls")
      table.insert(trace.state.plan, entry(text, authors_part(node.position or "")))
    else
      plan.list_kernels(node.body or {}, false)
      plan.list_kernels(node.orelse or {}, false)
    end
  end
end

return plan
