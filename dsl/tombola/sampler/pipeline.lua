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
  return job.finish ~= nil and (job.wants_finish == nil or job.wants_finish)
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
    local random = randomness.pair(row.seed, row.position, randomness.DRAW, 0)
    token = row.view.draw(row:weigher(), random)
  end
  if finishes(job) and not row.is_bad:get() then
    job.finish(row, token)
  end
  return token
end

---@class Way One of the ways to a token, with a launch of its own
---@field takes fun(k: Value, index: Value): Value whether a row is its business
---@field run fun(row: Row, record: TileRecord, read: (fun(index: Value): Value), k: Value): Value gives the token
---@field lists? boolean whether it gathers candidates
---@field hands_on? fun(index: Value, token: Value, is_good: Value): Value whether a later launch closes the row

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
  plan:call("check", row)
  plan:check_limits(row)
  plan:call("check_tokens", row)
  if job.draws then
    row.seed, row.position = job.a.seed[row.request], job.a.position[row.request]
  end
  row.unit_bits = masses.unit_bits(row.n)
  if way.lists then
    row.best, row.tops = candidates.summarise(record.maxima, tiles.count(row.n))
  else
    row.best = softmax.best(record, row.n)
  end
  row:refuse((row.best ~= row.best) | (row.best == math.huge), "bad_logit")
  row:refuse(row.best == -math.huge, "nothing_allowed")
  row.whole_weight = job.wants_whole_weight and batch.accumulate(row, record) or nil
  if not row.is_bad:get() then
    token = way.run(row, record, batch.mapped_reader(job, plan, row), k)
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
    batch.open_row(job, index, function(opened, has_request)
      local token, is_taken = i64(-1), true
      if has_request then
        local scale, k = plan:scale_and_k(opened)
        is_taken = way.takes(k, index)
        if is_taken then
          local row = opened:copy()
          row.scale = scale
          token = run_way(job, plan, way, row, batch.record_of(records, row), k)
        end
      else
        opened:refuse(true, "bad_slot")
      end
      local is_good = not opened.is_bad:get()
      if is_taken and not (way.hands_on and way.hands_on(index, token, is_good)) then
        if is_good then
          accept(index)
        end
        job.close(opened, where(is_good, token, -1), is_good)
      end
    end)
  end
end

---@param plan Plan
---@param row Row
---@param record TileRecord
---@param read fun(index: Value): Value
---@param spread? Spread
---@return Proposing
local function proposing(plan, row, record, read, spread)
  local min_p = plan:value(row, "min_p", f32(0))
  return {
    row = row, record = record, read = read, spread = spread, threads = tiles.row_groups(row.a.rows, row.n).threads,
    top_p = plan:value(row, "top_p", f32(1)), passes_min_p = stages.min_p_test(row, min_p), has_min_p = min_p > 0,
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
  local rows, n = job.a.rows, job.a.n
  launch(job, plan, records, tiles.row_groups(rows, n), {
    takes = function(k)
      return k == 0
    end,
    run = function(row, record, read)
      local task = proposing(plan, row, record, read, spread)
      batch.accumulate(row, record, task.passes_min_p)
      return proposals.draw_quickly(task)
    end,
    hands_on = function(index, token, is_good)
      local is_unfinished = is_good and (token < 0 or finishes(job))
      proposed[index] = where(is_unfinished, token, CLOSED)
      return is_unfinished
    end,
  })
  if spread and plan:may("top_p", f32, f32(1), function(p) return p < 1 end) then
    spread:launch(function(index, visit)
      batch.open_row(job, index, function(opened, has_request)
        if has_request and select(2, plan:scale_and_k(opened)) == 0 and proposed[index] == proposals.SUBMITTED then
          local row = opened:copy()
          row.unit_bits = masses.unit_bits(n)
          local top_p = plan:value(row, "top_p", f32(1))
          visit(row, batch.record_of(records, row), batch.mapped_reader(job, plan, row), top_p)
        end
      end)
    end)
  end
end

--- The way that can take any row.
---@param job Sampling
---@param plan Plan
---@param proposed? Tensor what `launch_proposals` left
---@param spread? Spread
---@return Way
local function last_way(job, plan, proposed, spread)
  return {
    takes = function(k, index)
      return k > batch.MOST_LISTED or k == 0 and (not proposed or proposed[index] ~= CLOSED)
    end,
    run = function(row, record, read, k)
      local token = i64(proposals.ALL_FAILED)
      if job.draws and plan.is_simple and k == 0 then
        local task = proposing(plan, row, record, read, spread)
        token = proposed and proposed[row.index] or i64(proposals.UNJUDGED)
        if not proposed then
          batch.accumulate(row, record, task.passes_min_p)
        end
        if token == proposals.UNJUDGED or token == proposals.SUBMITTED then
          token = proposals.draw(task, token == proposals.SUBMITTED)
        end
      end
      if token < 0 or finishes(job) then
        local whole = row:copy(whole_view(read, row.n, record))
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
  local records, options = batch.new_record(a.rows, a.n), tiles.row_groups(a.rows, a.n)
  local proposed = target.gpu and job.draws and plan.is_simple and workspace(i64, a.rows) or nil
  local spread = proposed and plan.leading.top_p and Spread.new(a.rows, a.n) or nil
  if job.has_slots then
    expect(a.given.slot or not a.given.requests or a.requests == a.rows,
      "the per-request arguments have {} entries, but logits has {} rows; give as many, or give slot",
      a.requests, a.rows)
  end

  plan:call("prepare", function(visit)
    for index in groups(a.rows, options) do
      batch.open_row(job, index, function(row, has_request)
        if has_request then
          visit(row)
        end
      end)
    end
  end)

  local listed, unbounded, wide, filtered = ways_needed(job, plan)
  plan:specialised(function(own_plan)
    batch.measure(job, own_plan, records)
    if listed then
      launch(job, own_plan, records, options, {
        lists = true,
        takes = function(k)
          return (k > 0) & (k <= batch.MOST_LISTED)
        end,
        run = function(row, record, read, k)
          local view = list_view(batch.list(row, record, read, k), batch.CAPACITY.entries, k)
          return run_stages(job, plan, row:copy(view), i64(-1))
        end,
      })
    end
    if proposed and unbounded then
      launch_proposals(job, own_plan, records, proposed, spread)
    end
    if wide or unbounded and (not proposed or filtered or finishes(job)) then
      launch(job, own_plan, records, options, last_way(job, own_plan, proposed, spread))
    end
  end)
end

return pipeline
