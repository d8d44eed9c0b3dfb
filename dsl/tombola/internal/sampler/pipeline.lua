-- The launches of a sampler. After the first pass, each row takes the cheapest way that fits its own parameters.
local Plan = require "tombola.internal.sampler.plan"
local Spread = require "tombola.internal.sampler.spread"
local batch = require "tombola.internal.sampler.batch"
local tiles = require "tombola.tiles"
local ways = require "tombola.internal.sampler.ways"

local pipeline = {}

--- In host code: whether some row may need each way. Scalar parameters rule most of them out.
---@param job Sampling
---@param plan Plan
---@return Value|boolean listed
---@return Value|boolean unbounded top-k is off
---@return Value|boolean wide top-k is too large for a list
---@return Value|boolean filtered min-p or top-p is on
local function ways_needed(job, plan)
  local n = job.a.n
  local function k_may(test)
    return plan:may("top_k", i64, i64(0), test)
  end
  local greedy = plan:may("temperature", f32, f32(1), function(t) return t == 0 end)
  local warm = plan:may("temperature", f32, f32(1), function(t) return t ~= 0 end)
  return greedy or k_may(function(k) return (k > 0) & (k < n) & (k <= batch.MOST_LISTED) end),
    warm and k_may(function(k) return (k <= 0) | (k >= n) end),
    warm and k_may(function(k) return (k < n) & (k > batch.MOST_LISTED) end),
    plan:may("min_p", f32, f32(0), function(p) return p > 0 end)
      or plan:may("top_p", f32, f32(1), function(p) return p < 1 end)
end

--- In host code: launches the work of a stage's `prepare`.
---@param job Sampling
---@param visit fun(row: Row)
local function launch_preparation(job, visit)
  local function launch()
    for index in groups(job.a.rows, tiles.busy_row_groups(job.a.rows, job.a.n)) do
      batch.open_row(job, index, function(row, has_request)
        if has_request then
          visit(row)
        end
      end)
    end
  end
  if target.gpu and is_unfolded() then
    unfolded(launch)
  else
    launch()
  end
end

--- In host code: launches a sampler.
---@param job Sampling
function pipeline.run(job)
  local a, plan = job.a, Plan.new(job.stages)
  local records = batch.new_record(a.rows, a.n)
  local proposed = target.gpu and job.draws and plan.is_simple and workspace(i64, a.rows) or nil
  local spread = proposed and plan.leading.top_p and Spread.new(a.rows, a.n) or nil
  if job.has_slots then
    expect(a.given.slot or not a.given.requests or a.requests == a.rows,
      "the per-request arguments have {} entries, but logits has {} rows; give as many, or give slot",
      a.requests, a.rows)
  end

  plan:call("prepare", function(visit)
    launch_preparation(job, visit)
  end)

  local listed, unbounded, wide, filtered = ways_needed(job, plan)
  -- A finish may change what a function of the row makes of k, so the last launch is told which rows are done.
  local was_listed = job.finish and plan:computes_k() and workspace(u8, a.rows) or nil
  local handover = { proposed = proposed, spread = spread, was_listed = was_listed, has_lists = listed }
  plan:specialised(function(own_plan)
    batch.measure(job, own_plan, records, unbounded)
    if proposed and unbounded then
      ways.launch_proposals(job, own_plan, records, proposed, spread)
    end
    -- Without folds and a finish a kernel has half the size. It starts sooner, and the driver compiles it faster.
    local function launch(way, has_lean_form)
      local function launch_for(own_job)
        ways.launch(own_job, own_plan, records, way(own_job, own_plan, handover))
      end
      if target.gpu and has_lean_form and job.wants_finish ~= nil and not job.wants_finish and is_unfolded() then
        unfolded(function()
          launch_for(setmetatable({ finish = false }, { __index = job }))
        end)
      else
        launch_for(job)
      end
    end
    if listed then
      launch(ways.by_list, true)
    end
    if wide or unbounded and (not proposed or filtered or ways.finishes(job)) then
      launch(ways.last, own_plan.off ~= nil)
    end
  end)
end

return pipeline
