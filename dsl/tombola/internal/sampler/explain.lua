-- Puts the planner's decisions into words, for `tombolac --emit plan`.
local routes = require "tombola.internal.sampler.routes"
local tuning = require "tombola.internal.tuning"

local MERGES = { temperature = true, min_p = true, top_k = true }
local A_PASS = "a pass over the live tiles"

local FIXED_COSTS = {
  best = "the best logit: free",
  best_token = "the best token: reads one tile",
  token = "a token: reads one logit",
  ranked = "each_ranked: lists the best tokens, from the tiles whose maxima may hold them",
  write = "a write: " .. A_PASS,
}

--- Why a step's function must see every token.
---@param step Step
---@return string
local function obstacle(step)
  return (", since its function %s"):format(step.obstacle)
end

---@param has_masses boolean
---@return string
local function total_cost(has_masses)
  return has_masses and "from the first pass while no token is dropped, and otherwise " .. A_PASS
    or A_PASS .. ", after a map or at a temperature that the first pass does not weigh at"
end

---@param step Step
---@param has_masses boolean whether the first pass weighs the tiles as this step would
---@return string?
local function step_cost(step, has_masses)
  local kind = step.kind
  if kind == "total" then
    return (step.needs_moment and "the entropy: " or "the distribution: ") .. total_cost(has_masses)
  elseif kind == "each" then
    return "each: " .. (step.is_postponed and "shares the pass of the next"
      or step.has_bounds and A_PASS .. ", less any whose maxima show that they add nothing"
      or A_PASS .. obstacle(step))
  elseif kind == "keep" or kind == "map" then
    return kind .. ": " .. (step.has_bounds and "settled from the tiles' maxima; reads only the tiles left in doubt"
      or A_PASS .. obstacle(step))
  elseif kind == "count" or kind == "mass" then
    return ("a cut by %s: %s%s"):format(kind,
      step.captured and "one or two passes over the live tiles, since the maxima do not bound a key"
        or "reads the tiles whose maxima reach its edge",
      kind == "mass" and "; the total is " .. total_cost(has_masses) or "")
  end
  return FIXED_COSTS[kind]
end

---@param plan Plan
---@param number integer
---@param has_masses boolean
---@return string?
local function stage_cost(plan, number, has_masses)
  local planned = plan.stages[number]
  local kind = planned.kind
  if planned.is_fused then
    return "fused into the first pass" .. (planned.stage.prepare and ", after a launch that finds its tokens" or "")
  elseif kind == "map" then
    return "not in the first pass, since an earlier stage or its own function uses the row"
  elseif planned.is_check then
    return "reads no logit"
  elseif kind == "temperature" then
    return "a factor, with no pass" .. (plan.measured_at == number and "; the first pass weighs the tiles at it" or "")
  elseif kind == "min_p" then
    return "a floor, with no pass; later passes skip the tiles below it"
  elseif kind == "top_k" then
    for later = number + 1, #plan.stages do
      if not MERGES[plan.stages[later].kind] or plan.stages[later].reads then
        break
      elseif plan.stages[later].kind == "top_k" then
        return ("merged with the cut of stage %d"):format(later)
      end
    end
    return "a cut by count: reads the tiles whose maxima reach its edge"
  elseif kind == "top_p" then
    return planned.is_lazy and "waits for the draw, which needs no edge unless top-k is on"
      or "a cut by mass: reads the tiles whose maxima reach its edge; the total is " .. total_cost(has_masses)
  elseif kind == "draw" then
    return ("by %s"):format(planned.stage.method == "stable" and "Gumbel's maximum" or planned.stage.method)
  end
end

---@param plan Plan
---@param line string of the sampler, where the steps of the library's stages stand too
---@param default_draw? string its text
local function explain_stages(plan, line, default_draw)
  local temperature, is_mapped = 0, plan.has_fused_function
  for number, planned in ipairs(plan.stages) do
    local stage = planned.stage or { name = "after" }
    if planned.kind == "after" and default_draw then
      explain(default_draw)
      default_draw = nil
    end
    local cost = stage_cost(plan, number, plan.measured_at == temperature and not is_mapped)
    explain(("  %d. %s%s%s"):format(number, stage.name or "a function", cost and ": " .. cost or "",
      planned.guard and (cost and "; " or ": ") .. "costs nothing where it is off" or ""), stage.line or planned.line)
    for _, step in ipairs(planned.steps) do
      local text = step_cost(step, plan.measured_at == temperature and not is_mapped)
      if text then
        explain("       " .. text, step.line ~= line and step.line or nil)
      end
      if step.copy ~= nil then
        explain("       copies the row, since what that function reads is overwritten later")
      end
      is_mapped = is_mapped or step.kind == "map" and not planned.guard
    end
    temperature = planned.kind == "temperature" and number or temperature
  end
  if default_draw then
    explain(default_draw)
  end
end

--- In host code.
---@param job Sampling
---@param plan Plan
---@param has_raw boolean
return function(job, plan, has_raw)
  local line, most = author_line(), tuning.sampler().most_in_short_list
  explain("a sampler", line)
  explain("  the first pass reads the logits, for each tile's maximum"
    .. (plan.measured_at and ", and its mass in the rows that need it" or ""))
  if plan.first_copy ~= nil then
    explain("  copies the row, since what a fused map reads is overwritten later")
  end
  explain("  a pass runs over a short list instead, once the kept tokens fit one")
  explain_stages(plan, line, job.draws and not (plan.draws.inversion or plan.draws.proposals)
    and ("  the draw%s: by inversion, in %s"):format(plan.draws.stable and " otherwise" or "", A_PASS) or nil)
  if has_raw then
    explain("  raw: shares the first pass, and has a kernel of its own")
  end
  if target.gpu and job.draws and routes.first_top_k(plan) then
    explain(("  a row whose top-k is at most %d, with no pass before it, gets a smaller kernel")
      :format(most))
  end
end
