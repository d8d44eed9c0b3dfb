-- What the order of reads and writes in a rehearsal allows, and what it demands.
local Script = require "tombola.internal.sampler.script"

local hazards = {}

local NEEDS_ORDER = { read = { write = true }, write = { read = true, write = true }, add = { total = true } }

--- Whether any of some later events must stay behind what a function does.
---@param captured Captured
---@param later Event[]
---@param first integer
---@param last integer
---@return boolean
local function conflicts(captured, later, first, last)
  for _, own in ipairs(captured.events) do
    for number = first, last do
      if rawequal(later[number].object, own.object) and (NEEDS_ORDER[own.kind] or {})[later[number].kind] then
        return true
      end
    end
  end
  return false
end

--- A wide row runs a filter or map again in each later pass. Tells whether what it reads may have changed by then.
---@param step Step
---@param steps Step[]
---@param number integer of the last of those that is not later than `step`
---@param history Event[]
---@param draw_clock integer
---@return boolean
function hazards.is_overwritten(step, steps, number, history, draw_clock)
  local last_use = draw_clock
  for later_number = number + 1, #steps do
    local later, next_step = steps[later_number], steps[later_number + 1]
    if later.captured and conflicts(step.captured, later.captured.events, 1, #later.captured.events) then
      return true
    elseif later.kind == "ranked" or later.kind == "write" then -- which write while they read the row
      last_use = math.max(last_use, next_step and next_step.clock or #history)
    elseif later.kind ~= "refuse" and later.kind ~= "best" then
      last_use = math.max(last_use, later.clock)
    end
  end
  return conflicts(step.captured, history, step.clock + 1, last_use)
end

--- Whether an `each` can wait for the next one, and share its pass.
---@param steps Step[]
---@param number integer
---@param history Event[]
---@return boolean
function hazards.can_postpone(steps, number, history)
  local step = steps[number]
  for next_number = number + 1, #steps do
    local later = steps[next_number]
    if later.kind == "each" then
      return later.stage == step.stage and rawequal(later.captured.home, step.captured.home)
        and later.has_bounds == step.has_bounds and not conflicts(step.captured, history, step.clock + 1, later.clock)
        and not conflicts(step.captured, later.captured.events, 1, #later.captured.events)
    elseif not Script.ONLY_READS[later.kind] or later.kind == "write" then
      break
    end
  end
  return false
end

return hazards
