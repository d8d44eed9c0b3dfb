-- The launches of a sampler: what its stages prepare, the first pass over the logits, and a group for each row.
local Handover = require "tombola.internal.sampler.handover"
local Plan = require "tombola.internal.sampler.plan"
local cdf = require "tombola.internal.cdf"
local explain_plan = require "tombola.internal.sampler.explain"
local logits = require "tombola.internal.sampler.logits"
local measure_tiles = require "tombola.internal.sampler.measure"
local rows = require "tombola.internal.sampler.rows"
local run_rows = require "tombola.internal.sampler.run_row"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"

local pipeline = {}

---@class Side A second task, on the logits as they came, whose tiles the same first pass measures
---@field job Sampling
---@field is_wanted Value
---@field plan? Plan
---@field records? TileRecord

---@param count Value of rows
---@param n Value
---@param needs_sums Value|boolean
---@param needs_moments? Value|boolean
---@return TileRecord
local function new_records(count, n, needs_sums, needs_moments)
  return { maxima = workspace(f32, count, tiles.count(n)), sums = cdf.workspace(where(needs_sums, count, 0), n),
    moments = is_staged(needs_moments) and workspace(u64, where(needs_moments, count, 0), tiles.count(n)) or nil }
end

--- Launches the work of a stage's `prepare`.
---@param job Sampling
---@param visit fun(row: Row)
local function launch_preparation(job, visit)
  local function launch()
    for index in groups(job.a.rows, tuning.sampler_rows("edits", job.a.rows, job.a.n).options) do
      rows.open(job, index, false, function(row, has_request)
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

--- Launches the pass that reads the logits.
---@param launch Launch
---@param side Side?
---@param may_weigh Value|boolean whether some row may want masses
local function launch_first_pass(launch, side, may_weigh)
  local job, maps, are_off = launch.job, launch.maps, true
  for _, map in ipairs(maps) do
    are_off = are_off and map.is_off ~= nil and map.is_off
  end
  local function record_of(records, index)
    return { maxima = records.maxima[index], sums = records.sums[index],
      moments = records.moments and records.moments[index] }
  end
  logits.by_type(job, function(open, bits)
    tiles.pass(job.a.rows, job.a.n, tiles.SIZE, function(index, each_tile)
      rows.open(job, index, false, function(row, has_request)
        if has_request then
          local plain = open(row)
          local measuring = launch.plan:measuring(row, function(planned)
            return planned.stage:value(row)
          end)
          local function unmapped(is_same)
            return not job.logits and { is_same = is_same, read = plain.read } or nil
          end
          measure_tiles({
            { record = record_of(launch.records, index), logits = logits.mapped(plain, row, maps, job.stages[1]),
              unmapped = unmapped(are_off), wanted = true,
              scale = measuring.scale, wants_mass = measuring.wants_masses, min_p = measuring.min_p,
              wants_moments = launch.wants_moments },
            side and { record = record_of(side.records, index), logits = plain, unmapped = unmapped(true),
              wanted = side.is_wanted, scale = f32(softmax.UNIT_SCALE), wants_mass = side.plan.measured_at ~= nil },
          }, each_tile, bits)
        end
      end)
    end, tuning.sampler_share(bits, may_weigh, maps[1] ~= nil or job.logits ~= nil))
  end)
end

--- Launches a form of the rows' kernel.
---@param base Launch
---@param kind "short"|"proposals"|"any"
---@param changes table to the launch
---@param count? Value of rows, if not all
local function launch_rows(base, kind, changes, count)
  local a, handover = base.job.a, changes.handover
  changes.schedule = tuning.sampler_rows(kind, a.rows, a.n, kind == "any" and base.plan:may_sweep(base.job),
    base.plan.scratch_bytes, kind == "any" and handover and handover.is_used)
  run_rows(setmetatable(changes, { __index = base }), count or a.rows)
end

--- Launches the proposals that need no second reading of a row, and then that reading.
---@param base Launch
---@param handover Handover
local function launch_proposals(base, handover)
  local job = base.job
  launch_rows(base, "proposals", { only_proposes = true, handover = handover })
  if base.plan:may_be_on("top_p", job.a.n) then
    handover:launch(base.records, cdf.unit_bits(job.a.n), function(index, visit)
      rows.open(job, index, false, function(row)
        visit(function()
          return logits.mapped(logits.of_any_type(job, row), row, base.maps, job.stages[1])
        end)
      end)
    end)
  end
end

--- Launches a sampler. A GPU kernel needs the registers of its heaviest branch, and each jump over unused code takes
--- time. So there the calls that take only microseconds get kernels without what their scalars rule out.
---@param job Sampling
---@param plan Plan
---@param side Side?
local function launch_forms(job, plan, side)
  local a, first = job.a, plan.maps[1]
  local has_forms = target.gpu and job.draws
  local top_k, is_short = plan:short_top_k(job, tuning.sampler().most_in_short_list)
  is_short = has_forms and top_k ~= nil and is_short
  local is_plain = target.gpu and first ~= nil and first.is_off ~= nil and first.is_off & is_unfolded()
  local has_no_after = not job.after or not job.wants_after
  local is_bare = has_forms and not job.is_compact and is_plain and has_no_after
  local only_proposes = has_forms and has_no_after and plan:only_proposes(a.n) and not is_short
  local handover = not rawequal(only_proposes, false) and Handover.new(boolean(only_proposes), a.rows, a.n) or nil

  local stable, wants_moments = plan.draws.stable, plan:wants_moments(job)
  local is_never_stable = not stable or stable.stage:always(function(on) return not on end)
  local whole = { job = job, plan = plan, maps = plan.maps, wants_moments = wants_moments,
    records = new_records(a.rows, a.n, not is_short, wants_moments),
    peaks = stable and workspace(f32, where(is_short or is_never_stable, i64(0), a.rows), tiles.count(a.n)) }
  local plain = setmetatable({ maps = { table.unpack(plan.maps, 2) } }, { __index = whole })
  local function without_after(base)
    return setmetatable({ job = setmetatable({ wants_after = false }, { __index = job }) }, { __index = base })
  end

  if is_plain then
    unfolded(function() launch_first_pass(plain, side, not is_short) end)
  else
    launch_first_pass(whole, side, not is_short)
  end
  if only_proposes and is_bare then
    unfolded(function() launch_proposals(without_after(plain), handover --[[@as Handover]]) end)
  elseif only_proposes then
    launch_proposals(without_after(whole), handover --[[@as Handover]])
  end
  if is_short and is_bare then
    unfolded(function() launch_rows(without_after(plain), "short", { short_top_k = top_k }) end)
  elseif is_short then
    launch_rows(whole, "short", { short_top_k = top_k })
  else
    local is_done = only_proposes and not (plan:may_be_on("temperature", a.n) | plan:may_be_on("min_p", a.n)
      | plan:may_be_on("top_p", a.n))
    launch_rows(whole, "any", { handover = handover }, where(is_done, i64(0), a.rows))
  end
end

--- In host code: launches a sampler.
---@param job Sampling
---@param side Side?
function pipeline.run(job, side)
  local a, plan = job.a, Plan.new(job)
  explain_plan(job, plan, side ~= nil)
  expect(a.n <= 1 << 31, "a sampler's row has at most 2^31 logits, and this has {}", a.n)
  if job.has_slots then
    expect(a.given.slot or not a.given.requests or a.requests == a.rows,
      "the per-request arguments have {} entries, but logits has {} rows; give as many, or give slot",
      a.requests, a.rows)
  end
  if job.expect_own_seeds then
    job.expect_own_seeds(plan:is_greedy())
  end
  for _, stage in ipairs(job.stages) do
    if stage.prepare then
      stage.prepare(function(visit)
        launch_preparation(job, visit)
      end, rawequal(stage, job.stages[1]) and rawequal(stage, plan.maps[1]))
    end
  end
  if side then
    side.plan, side.records = Plan.new(side.job), new_records(where(side.is_wanted, a.rows, 0), a.n, true)
  end
  launch_forms(job, plan, side)
  if side then
    run_rows({ job = side.job, plan = side.plan, records = side.records, maps = {},
      schedule = tuning.sampler_rows("raw", a.rows, a.n, false, side.plan.scratch_bytes) },
      where(side.is_wanted, a.rows, 0))
  end
end

return pipeline
