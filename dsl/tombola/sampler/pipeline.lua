-- The launches of a sampler. The first reads the logits once, and keeps each tile's maximum, and its mass if there is no
-- top-k. The second has one group per row, which takes the cheapest way that fits the row's own parameters: a list of
-- top-k's candidates, proposals, or the whole row.
local Plan = require "tombola.sampler.plan"
local Row = require "tombola.sampler.row"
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

pipeline.MOST_LISTED = 256
local CAPACITY = { entries = 512, tiles = 256, words = 1024 }

---@class Sampling What to do with the kept set
---@field a table the operator's arguments: at least `logits`, `rows` and `n`
---@field stages (Stage|fun(row: Row))[]
---@field draws? boolean whether to draw a token, with `a.seed` and `a.position`
---@field finish? fun(row: Row, token: Value) sees the kept set of a good row
---@field wants_finish? Value otherwise `finish` may be left out, which is faster
---@field close fun(row: Row, token: Value, is_good: Value) the last step of every row that is not skipped
---@field has_slots? boolean whether there are `a.slot` and `a.requests`
---@field wants_whole_weight? boolean for `row.whole_weight`
---@field raw? TileRecord to be measured from the unedited logits, in the same pass
---@field wants_raw? Value
---@field by_type? fun(row: Row, use: fun(read: (fun(index: Value): Value), bits: integer)) in place of `a.logits`
---@field reader? fun(row: Row): fun(index: Value): Value the same, without a branch around the loops

---@param job Sampling
---@param row Row
---@param use fun(read: (fun(index: Value): Value), bits: integer)
local function by_type(job, row, use)
  if job.by_type then
    job.by_type(row, use)
    return
  end
  local logits = job.a.logits[row.index]
  local function as(T)
    use(function(index)
      return f32(logits:as(T)[index])
    end, T.bits)
  end
  if logits:is(f32) then
    as(f32)
  elseif logits:is(bf16) then
    as(bf16)
  else
    as(f16)
  end
end

---@param job Sampling
---@param row Row
---@return fun(index: Value): Value
function pipeline.reader(job, row)
  if job.reader then
    return job.reader(row)
  end
  local logits = job.a.logits[row.index]
  return function(index)
    return logits[index]
  end
end

--- In a group: runs `visit(row, has_request)` unless the row's slot is negative.
---@param job Sampling
---@param index Value
---@param visit fun(row: Row, has_request: Value|boolean)
function pipeline.open_row(job, index, visit)
  local a = job.a
  local request = job.has_slots and a.given.slot and a.slot[index] or index
  if request >= 0 then
    local row = { a = a, index = index, request = request, n = a.n, is_bad = variable(false) }
    visit(setmetatable(row, Row), not job.has_slots or not a.given.requests or request < a.requests)
  end
end

--- In a group: lists at least the k best tokens of a measured row.
---@param row Row with its `best`
---@param record TileRecord
---@param read fun(index: Value): Value
---@param k Value from 1 to MOST_LISTED
---@return Candidates
function pipeline.list(row, record, read, k)
  return candidates.gather({
    n = row.n, key = read, key_bits = 32, word_shift = 2, maxima = record.maxima, best = row.best,
    least = f32(-f32.highest),
  }, k, where(k <= CAPACITY.entries // 4, i64(CAPACITY.entries // 2), CAPACITY.entries), CAPACITY)
end

---@param record TileRecord
---@param row Row
---@return TileRecord
function pipeline.record_of(record, row)
  return { maxima = record.maxima[row.index], sums = record.sums[row.index] }
end

--- In host code.
---@param rows Value
---@param n Value
---@return TileRecord
function pipeline.new_record(rows, n)
  return { maxima = workspace(f32, rows, tiles.count(n)), sums = masses.workspace(rows, n) }
end

---@param job Sampling
---@param plan Plan
---@param records TileRecord
local function measure(job, plan, records)
  tiles.pass(job.a.rows, job.a.n, tiles.SIZE, function(index, each_tile)
    pipeline.open_row(job, index, function(row, has_request)
      if has_request then
        local scale, k = plan:scale_and_k(row)
        local wants_mass = job.wants_whole_weight or job.draws and plan.is_simple and k == 0
        by_type(job, row, function(read, bits)
          local plain = Plan.plain(read)
          local mapped = plan:mapped(row, plain)
          each_tile(bits, tiles.SIZE, function(tile, length, hints)
            local function record(into, logits, with_scale, with_mass)
              softmax.measure(pipeline.record_of(into, row), tile, function(visit)
                logits.each(tile, length, hints, visit)
              end, with_scale, with_mass)
            end
            record(records, mapped, scale, wants_mass)
            if job.raw and job.wants_raw then
              record(job.raw, plain, f32(softmax.UNIT_SCALE), true)
            end
          end)
        end)
      end
    end)
  end)
end

--- In a group: takes the tiles' sums to the row's scale, and makes them running sums.
---@param row Row
---@param record TileRecord
---@return Value total
function pipeline.accumulate(row, record)
  return masses.accumulate(record.sums, function(sum, tile)
    return softmax.tile_mass(row, sum, record.maxima[tile])
  end)
end

---@param job Sampling
---@param plan Plan
---@param row Row
---@param record TileRecord
---@param threads Value
---@return Value token or -1
local function propose(job, plan, row, record, threads)
  local min_p = plan:value(row, "min_p", f32(0))
  pipeline.accumulate(row, record)
  return proposals.draw {
    row = row, record = record, threads = threads,
    read = plan:mapped(row, Plan.plain(pipeline.reader(job, row))).read,
    by_type = function(use)
      use(plan:mapped(row, Plan.plain(pipeline.reader(job, row))).read, 32)
    end,
    passes_min_p = stages.min_p_test(row, min_p), has_min_p = min_p > 0, top_p = plan:value(row, "top_p", f32(1)),
  }
end

--- Runs the stages on a view, draws unless there is a token already, and finishes.
---@param job Sampling
---@param plan Plan
---@param start Row
---@param view View
---@param k Value
---@param token Value
---@return Value token
local function run_stages(job, plan, start, view, k, token)
  local row = start:copy(view)
  row:keep_first(k)
  plan:apply(row)
  if job.draws and token < 0 and not row.is_bad:get() then
    local a = job.a
    local random = randomness.pair(a.seed[row.request], a.position[row.request], randomness.DRAW, 0)
    token = view.draw(row:weigher(), random)
  end
  if job.finish and (job.wants_finish or job.wants_finish == nil) and not row.is_bad:get() then
    job.finish(row, token)
  end
  return token
end

---@param job Sampling
---@param plan Plan
---@param start Row with good parameters
---@param record TileRecord
---@param threads Value
---@return Value token
local function sample_row(job, plan, start, record, threads)
  local row = start:copy()
  row.unit_bits = masses.unit_bits(row.n)
  local token, scale, k = i64(-1), plan:scale_and_k(row)
  row.scale, row.best = scale, softmax.best(record, row.n)
  row:refuse(not (row.best < math.huge), "bad_logit")
  row:refuse(row.best == -math.huge, "nothing_allowed")
  row.whole_weight = job.wants_whole_weight and pipeline.accumulate(row, record) or nil

  if not row.is_bad:get() then
    local read = plan:mapped(row, Plan.plain(pipeline.reader(job, row))).read
    if k > 0 and k <= pipeline.MOST_LISTED then
      token = run_stages(job, plan, row, list_view(pipeline.list(row, record, read, k), CAPACITY.entries), k, token)
    else
      if job.draws and plan.is_simple and k == 0 then
        token = propose(job, plan, row, record, threads)
      end
      if token < 0 or job.finish and (job.wants_finish or job.wants_finish == nil) then
        token = run_stages(job, plan, row, whole_view(read, row.n, record), k, token)
      end
    end
  end
  return token
end

--- In host code: launches a sampler.
---@param job Sampling
function pipeline.run(job)
  local a, plan = job.a, Plan.new(job.stages)
  local records, launch = pipeline.new_record(a.rows, a.n), tiles.row_groups(a.rows, a.n)
  if job.has_slots then
    expect(a.given.slot or not a.given.requests or a.requests == a.rows,
      "the per-request arguments have {} entries, but logits has {} rows; give as many, or give slot", a.requests, a.rows)
  end

  plan:call("prepare", function(visit)
    for index in groups(a.rows, launch) do
      pipeline.open_row(job, index, function(row, has_request)
        if has_request then
          visit(row)
        end
      end)
    end
  end)
  measure(job, plan, records)

  for index in groups(a.rows, launch) do
    pipeline.open_row(job, index, function(row, has_request)
      local token = i64(-1)
      if has_request then
        plan:call("check", row)
        plan:call("check_tokens", row)
      else
        row:refuse(true, "bad_slot")
      end
      if not row.is_bad:get() then
        token = sample_row(job, plan, row, pipeline.record_of(records, row), launch.threads)
      end
      local is_good = not row.is_bad:get()
      if is_good then
        accept(index)
      end
      job.close(row, where(is_good, token, -1), is_good)
    end)
  end
end

return pipeline
