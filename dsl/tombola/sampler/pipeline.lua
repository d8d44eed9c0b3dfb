-- The launches of a sampler. After the first pass, one group per row takes the cheapest way that fits the row's own
-- parameters: a list of top-k's candidates, proposals, or the whole row.
local Plan = require "tombola.sampler.plan"
local Spread = require "tombola.sampler.spread"
local batch = require "tombola.sampler.batch"
local candidates = require "tombola.candidates"
local list_view = require "tombola.sampler.list_view"
local masses = require "tombola.masses"
local proposals = require "tombola.sampler.proposals"
local randomness = require "tombola.sampler.randomness"
local softmax = require "tombola.sampler.softmax"
local stages = require "tombola.sampler.stages"
local tiles = require "tombola.tiles"
local whole_view = require "tombola.sampler.whole_view"

local pipeline = {}

local CLOSED = -4 -- in place of a proposed token

---@param job Sampling
---@return Value|boolean
local function finishes(job)
  return (job.finish or false) and (job.wants_finish == nil or job.wants_finish)
end

---@param row Row
---@return Value
local function number_for_draw(row)
  return (randomness.pair(row.seed, row.position, randomness.DRAW, 0))
end

--- Runs the stages on a view, draws unless there is a token already, and finishes.
---@param job Sampling
---@param plan Plan
---@param row Row with a view, to which the leading top-k has been applied
---@param token Value
---@return Value token
local function run_stages(job, plan, row, token)
  plan:apply(row)
  if job.draws and token < 0 and not row.is_bad:get() then
    token = row.view.draw(row:weigher(), row.for_draw or number_for_draw(row))
  end
  if finishes(job) and not row.is_bad:get() then
    job.finish(row, token)
  end
  return token
end

---@class Way One of the ways to a token, with a launch of its own
---@field takes fun(k: Value, index: Value): Value whether a row is its business
---@field knows? fun(k: Value, index: Value): Value the token if earlier launches have settled it, and otherwise -1
---@field open? fun(row: Row) does what needs no measurement, which a GPU overlaps with the launch before
---@field run fun(row: Row, record: TileRecord, logits: Logits, k: Value): Value gives the token
---@field lists? boolean whether it gathers candidates
---@field hands_on? Tensor receives the token, or what stands for it, of each row that a later launch must close

--- Checks a row, and runs a way on it if it is good.
---@param job Sampling
---@param plan Plan
---@param way Way
---@param row Row
---@param record TileRecord
---@param k Value
---@return Value token
local function run_way(job, plan, way, row, record, k)
  local token = i64(-1)
  -- Parameters come first: a GPU reads them while the launch before is still running.
  plan:open(row)
  plan:check(row)
  if job.draws then
    row.seed, row.position = job.a.seed[row.request], job.a.position[row.request]
  end
  if way.open then
    way.open(row)
  end
  row.unit_bits = masses.unit_bits(row.n)
  plan:call("check_tokens", row)
  if way.lists then
    row.best, row.tops = candidates.summarise(record.maxima, tiles.count(row.n))
  else
    row.best = softmax.best(record, row.n)
  end
  if rarely(not (abs(row.best) < math.huge)) then
    row:refuse(row.best ~= -math.huge, "bad_logit")
    row:refuse(true, "nothing_allowed")
  end
  row.whole_weight = job.wants_whole_weight and batch.accumulate(row, record) or nil
  if not row.is_bad:get() then
    token = way.run(row, record, batch.mapped(job, plan, row), k)
  end
  return token
end

---@param job Sampling
---@param plan Plan
---@param records TileRecord
---@param options table of the launch
---@param way Way
local function launch(job, plan, records, options, way)
  for index in groups(job.a.rows, options) do
    local left = variable(i64(CLOSED))
    batch.open_row(job, index, function(opened, has_request)
      local token, is_taken = i64(-1), true
      if has_request then
        local scale, k = plan:scale_and_k(opened)
        is_taken = way.takes(k, index)
        if is_taken then
          token = way.knows and way.knows(k, index) or token
          if not way.knows or token < 0 then
            local row = opened:copy()
            row.scale = scale
            token = run_way(job, plan, way, row, batch.record_of(records, row), k)
          end
        end
      else
        opened:refuse(true, "bad_slot")
      end
      local is_good = not opened.is_bad:get()
      if way.hands_on and is_taken and is_good and (token < 0 or finishes(job)) then
        left:set(token)
      elseif is_taken then
        if is_good then
          accept(index)
        end
        job.close(opened, where(is_good, token, -1), is_good)
      end
    end)
    if way.hands_on then
      way.hands_on[index] = left:get()
    end
  end
end

---@param plan Plan
---@param row Row
---@param record TileRecord
---@param logits Logits
---@param threads Value
---@return Proposing
local function proposing(plan, row, record, logits, threads)
  return {
    row = row, record = record, read = logits.read, threads = threads, top_p = plan:value(row, "top_p", f32(1)),
    passes_min_p = stages.min_p_test(row, row.least_power), has_min_p = plan:value(row, "min_p", f32(0)) > 0,
  }
end

--- For a GPU: launches the proposals that need no second reading of a row, and then that reading, spread out. Most
--- rows end here, in far less code than the last launch has.
---@param job Sampling
---@param plan Plan
---@param records TileRecord
---@param proposed Tensor receives each row's token, or what became of it
---@param spread? Spread
local function launch_proposals(job, plan, records, proposed, spread)
  local options = tiles.light_row_groups(job.a.rows, job.a.n)
  launch(job, plan, records, options, {
    takes = function(k)
      return k == 0
    end,
    open = function(row)
      row.proposal_pairs = proposals.pairs(row)
    end,
    run = function(row, record, logits)
      local task = proposing(plan, row, record, logits, options.threads)
      task.spread = spread
      batch.accumulate(row, record, task.passes_min_p)
      return proposals.draw_quickly(task)
    end,
    hands_on = proposed,
  })
  if spread and plan:may("top_p", f32, f32(1), function(p) return p < 1 end) then
    spread:launch(function(index, visit)
      batch.open_row(job, index, function(opened)
        if proposed[index] == proposals.SUBMITTED then
          local row = opened:copy()
          row.unit_bits = masses.unit_bits(row.n)
          visit(row, batch.record_of(records, row), batch.mapped(job, plan, row).read)
        end
      end)
    end)
  end
end

--- The way for a top-k that fits a list.
---@param job Sampling
---@param plan Plan
---@return Way
local function list_way(job, plan)
  return {
    lists = true,
    open = function(row)
      row.for_draw = job.draws and number_for_draw(row) or nil
    end,
    takes = function(k)
      return (k > 0) & (k <= batch.MOST_LISTED)
    end,
    run = function(row, record, logits, k)
      local view = list_view(batch.list(row, record, logits, k), batch.CAPACITY.entries, k)
      return run_stages(job, plan, row:copy(view), i64(-1))
    end,
  }
end

--- The way that can take any row.
---@param job Sampling
---@param plan Plan
---@param proposed? Tensor what `launch_proposals` left
---@param spread? Spread
---@param threads Value
---@return Way
local function last_way(job, plan, proposed, spread, threads)
  local function proposed_token(index)
    local token = proposed and proposed[index] or i64(proposals.UNJUDGED)
    if spread and token == proposals.SUBMITTED then
      token = spread:winner(index)
      token = where(token < 0, proposals.UNJUDGED, token)
    end
    return token
  end
  return {
    takes = function(k, index)
      return k > batch.MOST_LISTED or k == 0 and (not proposed or proposed[index] ~= CLOSED)
    end,
    knows = spread and function(k, index)
      return (k == 0 and not finishes(job)) and proposed_token(index) or i64(-1)
    end,
    run = function(row, record, logits, k)
      local token = i64(proposals.ALL_FAILED)
      if job.draws and plan.is_simple and k == 0 then
        local task = proposing(plan, row, record, logits, threads)
        task.is_near_edge = spread and proposed[row.index] == proposals.SUBMITTED
        token = proposed_token(row.index)
        if not proposed then
          batch.accumulate(row, record, task.passes_min_p)
        end
        if token == proposals.UNJUDGED then
          token = proposals.draw(task)
        end
      end
      if token < 0 or finishes(job) then
        local whole = row:copy(whole_view(logits.read, row.n, record))
        whole:keep_first(k)
        token = run_stages(job, plan, whole, token)
      end
      return token
    end,
  }
end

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
    for index in groups(a.rows, tiles.listing_row_groups(a.rows, a.n)) do
      batch.open_row(job, index, function(row, has_request)
        if has_request then
          visit(row)
        end
      end)
    end
  end)

  local listed, unbounded, wide, filtered = ways_needed(job, plan)
  -- The whole call may have to wait for one row that the last launch reads in full.
  local last_options = tiles.row_groups(a.rows, a.n)
  last_options.threads = max(last_options.threads, min(a.n // 256, 512))
  plan:specialised(function(own_plan)
    batch.measure(job, own_plan, records, unbounded)
    if proposed and unbounded then
      launch_proposals(job, own_plan, records, proposed, spread)
    end
    local function launch_the_rest(own_job)
      if listed then
        launch(own_job, own_plan, records, tiles.listing_row_groups(a.rows, a.n), list_way(own_job, own_plan))
      end
      if wide or unbounded and (not proposed or filtered or finishes(own_job)) then
        launch(own_job, own_plan, records, last_options, last_way(own_job, own_plan, proposed, spread, last_options.threads))
      end
    end
    -- The plainest calls get kernels of half the size, which the driver compiles in half the time.
    if own_plan.off and job.wants_finish ~= nil and not job.wants_finish then
      launch_the_rest(setmetatable({ finish = false }, { __index = job }))
    else
      launch_the_rest(job)
    end
  end)
end

return pipeline
