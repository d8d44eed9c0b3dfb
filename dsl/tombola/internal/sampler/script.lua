-- What a sampler's functions do to a row, as a list of steps. The planner learns them in a rehearsal, which stages the
-- functions on a row that only takes notes, and keeps none of the code. The real staging then meets the same steps in
-- the same order, each with what the planner has decided for it.
local Kept = require "tombola.internal.sampler.kept"
local capture = require "language.capture"

---@class Step
---@field kind "refuse"|"best"|"best_token"|"token"|"total"|"each"|"write"|"ranked"|"keep"|"map"|"count"|"mass"
---@field captured? Captured its function
---@field has_bounds? boolean whether the tiles' maxima tell something of that function
---@field obstacle? string or else why not
---@field has_gap? boolean whether a map's bounds are too wide to tell a tile's next maximum
---@field stage? integer the number of the stage that takes it
---@field line? string where its author wrote it
---@field clock integer how long the kernel's history was
---@field conditions Value[] of the host code, without which the step is not reached
---@field copy? Tensor receives the row after the step, since what its function reads is written later
---@field needs_moment? boolean a total that an entropy takes
---@field is_last? boolean whether nothing reads the row after it
---@field is_postponed? boolean whether an `each` joins the pass of the next

---@class Script
---@field steps Step[]
---@field is_rehearsal boolean
---@field done integer
---@field postponed Captured[]
local Script = {}
Script.__index = Script

--- Steps that leave the row as it is.
Script.ONLY_READS = { refuse = true, best = true, best_token = true, token = true, total = true, each = true,
  write = true, ranked = true }

---@param steps? Step[] those of a rehearsal. Without them, this is one
---@return Script
function Script.new(steps)
  return setmetatable({ steps = steps or {}, is_rehearsal = not steps, done = 0, postponed = {} }, Script)
end

---@param kind string
---@param captured? Captured
---@return boolean
local function has_bounds(kind, captured)
  local logits, indices = { low = f32(0), high = f32(1) }, { low = i64(0), high = i64(1) }
  if captured and kind == "each" then
    return not rawequal(captured:may_add({ logits, indices }, { logits, indices }), true)
  end
  return captured ~= nil and kind ~= "write" and captured:bounds({ logits, indices }) ~= nil
end

---@param kind string
---@param captured? Captured
---@return Step
function Script:step(kind, captured)
  if kind == "refuse" and not self.is_rehearsal then
    return { kind = kind, clock = 0, conditions = {} }
  elseif self.is_rehearsal then
    capture.note(self.steps, #self.steps + 1, { kind = kind, captured = captured, clock = #capture.history(),
      line = author_line(),
      has_bounds = has_bounds(kind, captured), conditions = capture.host_conditions() })
    local step = self.steps[#self.steps]
    capture.note(step, "obstacle", captured and not step.has_bounds and kind ~= "write" and captured:obstacle() or nil)
    capture.note(step, "has_gap", captured and kind == "map" and captured:has_gap())
    return step
  end
  repeat
    capture.note(self, "done", self.done + 1)
  until (self.steps[self.done] or {}).kind ~= "refuse"
  if (self.steps[self.done] or {}).kind ~= kind then
    error("a stage runs several times at build time, and must call the same methods each time")
  end
  return self.steps[self.done]
end

--- The functions that run in the pass of an `each`: none if it is postponed, and else those that were, and its own.
---@param step Step
---@param captured Captured
---@return Captured[]
function Script:sharing_pass(step, captured)
  local visitors = self.postponed
  capture.note(visitors, #visitors + 1, captured)
  if step.is_postponed then
    return {}
  end
  capture.note(self, "postponed", {})
  return visitors
end

local function nothing() end

local function number()
  return i64(0)
end

--- A whole row's tokens, for a call in which no step is reached that takes a pass. Such steps leave no code.
---@param kept Kept
---@return Kept
function Script.without_passes(kept)
  local copy, masses = kept:copy(), kept.masses or { total = u64(1), moment = u64(0) }
  for _, name in ipairs({ "keep", "map", "store", "each", "each_ranked", "write_mask" }) do
    copy[name] = nothing
  end
  copy.take, copy.take_loosely, copy.edge_of_first = number, number, number
  copy.total, copy.moment = function() return masses.total end, function() return masses.moment end
  return copy
end

--- In a rehearsal: a row's tokens, to which nothing happens.
---@return Kept
function Script.stand_in()
  local kept = Script.without_passes(setmetatable({ best = f32(0), scale = f32(1), unit_bits = i32(0),
    is_tempered = true, maps = 0, wide = { changes = 0 }, clear = nothing, best_index = number }, Kept))
  function kept.reader()
    return function(index) return f32(index) end
  end
  function kept.each_ranked(_, count, visit)
    for place in sweep(count) do
      visit(place, f32(0), place)
    end
  end
  function kept.write_mask(_, words)
    words[0] = 0
  end
  return kept
end

return Script
