-- Lets the first pass apply an author's leading stage, if all that it does is one `row:map` or `row:keep` that needs
-- nothing of the row. The tiles' maxima are then right from the start, and no later pass has to mend them.
local Script = require "tombola.internal.sampler.script"
local Stage = require "tombola.internal.sampler.stage"
local capture = require "language.capture"
local rows = require "tombola.internal.sampler.rows"

local fusion = {}

--- Whether a function that stands ahead of all readers of the row can be fused.
---@param job Sampling
---@param own Step[] its steps
---@param events Event[] what it does outside them
---@param all Step[] of the sampler
---@return boolean
function fusion.is_allowed(job, own, events, all)
  -- A change is its own step and two refusals. What bounds settle costs less than it would in the first pass.
  local is_allowed = #own == 3 and (own[1].has_gap or own[1].kind == "keep" and not own[1].has_bounds)
  for _, event in ipairs(events) do
    is_allowed = is_allowed and event.kind == "read" and not event.is_scratch
  end
  for _, stage in ipairs(job.stages) do
    is_allowed = is_allowed and stage.method ~= "proposals"
  end
  -- A total depends, in its last bits, on whether a filter has dropped anything. The first pass does not tell that.
  for _, step in ipairs(is_allowed and own[1].kind == "keep" and all or {}) do
    is_allowed = is_allowed and step.kind ~= "total"
  end
  return is_allowed
end

--- That function as a map.
---@param apply fun(row: Row)
---@return Stage
function fusion.as_map(apply)
  local function mapper(row)
    local kept, found = Script.stand_in(), {}
    kept.is_tempered = false
    for _, method in ipairs({ "map", "keep" }) do
      kept[method] = function(_, captured)
        capture.note(found, method, captured)
      end
    end
    local silent = rows.with(row, kept)
    silent.script = { step = function() return {} end } --[[@as any]]
    apply(silent)
    return function(logit, index)
      local changed = found.map and found.map:call(logit, index)
        or where(found.keep:call(logit, index), logit, -math.huge)
      return where(abs(logit) < math.huge, changed, logit) -- a bad logit stays one
    end
  end
  return Stage.new({ kind = "map", mapper = mapper })
end

return fusion
