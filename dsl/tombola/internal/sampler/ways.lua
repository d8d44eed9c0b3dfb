-- The ways from a measured row to its token: a list of top-k's candidates, proposals, or the whole row. Each is a
-- launch with one group per row.
local batch = require "tombola.internal.sampler.batch"
local candidates = require "tombola.internal.select.candidates"
local list_view = require "tombola.internal.sampler.list_view"
local cdf = require "tombola.internal.cdf"
local proposals = require "tombola.internal.sampler.proposals"
local randomness = require "tombola.internal.sampler.randomness"
local softmax = require "tombola.internal.sampler.softmax"
local stages = require "tombola.internal.sampler.stages"
local tiles = require "tombola.tiles"
local whole_view = require "tombola.internal.sampler.whole_view"

local ways = {}

local CLOSED = -4 -- in place of a proposed token

---@param job Sampling
---@return Value|boolean
function ways.finishes(job)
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
  if ways.finishes(job) and not row.is_bad:get() then
    job.finish(row, token)
  end
  return token
end

---@class Way One of the ways to a token, with a launch of its own
---@field options table of the launch
---@field takes fun(k: Value, index: Value): Value whether a row is its business
---@field knows? fun(k: Value, index: Value): Value the token if earlier launches have settled it, and otherwise -1
---@field open? fun(row: Row) does what needs no measurement, which a GPU overlaps with the launch before
---@field run fun(row: Row, record: TileRecord, logits: Logits, k: Value): Value gives the token
---@field lists? boolean whether it gathers candidates
---@field hands_on? Tensor receives the token, or what stands for it, of each row that a later launch must close

---@class Handover What earlier launches leave for the last
---@field proposed? Tensor each row's token, or what became of it
---@field spread? Spread
---@field was_listed? Tensor
---@field has_lists Value|boolean whether that is written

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
  row.unit_bits = cdf.unit_bits(row.n)
  plan:call("check_tokens", row)
  if way.lists then
    row.best, row.tops = candidates.summarise(record.maxima, tiles.count(row.n))
  else
    row.best = softmax.best(record, row.n)
  end
  if rarely((row.best ~= row.best) | (abs(row.best) == math.huge)) then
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
---@param way Way
function ways.launch(job, plan, records, way)
  for index in groups(job.a.rows, way.options) do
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
      if way.hands_on and is_taken and is_good and (token < 0 or ways.finishes(job)) then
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
    row = row, record = record, logits = logits, threads = threads, top_p = plan:value(row, "top_p", f32(1)),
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
function ways.launch_proposals(job, plan, records, proposed, spread)
  local options = tiles.light_row_groups(job.a.rows, job.a.n)
  ways.launch(job, plan, records, {
    options = options,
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
          row.unit_bits = cdf.unit_bits(row.n)
          visit(row, batch.record_of(records, row), batch.mapped(job, plan, row))
        end
      end)
    end)
  end
end

--- The way for a top-k that fits a list.
---@param job Sampling
---@param plan Plan
---@param handover Handover
---@return Way
function ways.by_list(job, plan, handover)
  return {
    options = tiles.listing_row_groups(job.a.rows, job.a.n),
    lists = true,
    open = function(row)
      row.for_draw = job.draws and number_for_draw(row) or nil
    end,
    takes = function(k, index)
      local fits = (k > 0) & (k <= batch.MOST_LISTED)
      if handover.was_listed then
        handover.was_listed[index] = u8(fits)
      end
      return fits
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
---@param handover Handover
---@return Way
function ways.last(job, plan, handover)
  local proposed, spread, options = handover.proposed, handover.spread, tiles.row_groups(job.a.rows, job.a.n)
  -- The whole call may have to wait for one row that is read in full here.
  options.threads = max(options.threads, min(job.a.n // 256, 512))
  local function proposed_token(index)
    local token = proposed and proposed[index] or i64(proposals.UNJUDGED)
    if spread and token == proposals.SUBMITTED then
      token = spread:winner(index)
      token = where(token < 0, proposals.UNJUDGED, token)
    end
    return token
  end
  return {
    options = options,
    takes = function(k, index)
      local is_done = handover.was_listed and handover.has_lists and handover.was_listed[index] == 1
      return not is_done and (k > batch.MOST_LISTED or k == 0 and (not proposed or proposed[index] ~= CLOSED))
    end,
    knows = spread and function(k, index)
      return (k == 0 and not ways.finishes(job)) and proposed_token(index) or i64(-1)
    end,
    run = function(row, record, logits, k)
      local token = i64(proposals.ALL_FAILED)
      if job.draws and plan.is_simple and k == 0 then
        local task = proposing(plan, row, record, logits, options.threads)
        task.is_near_edge = spread and proposed and proposed[row.index] == proposals.SUBMITTED
        token = proposed_token(row.index)
        if not proposed then
          batch.accumulate(row, record, task.passes_min_p)
        end
        if token == proposals.UNJUDGED then
          token = proposals.draw(task)
        end
      end
      if token < 0 or ways.finishes(job) then
        local whole = row:copy(whole_view(logits.read, row.n, record))
        whole:keep_first(k)
        token = run_stages(job, plan, whole, token)
      end
      return token
    end,
  }
end

return ways
