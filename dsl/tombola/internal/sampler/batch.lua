-- The rows of a sampler's call: which request each serves, how its logits are read, and the first pass over them, which
-- keeps each tile's maximum, and its mass if there is no top-k.
local Plan = require "tombola.internal.sampler.plan"
local Row = require "tombola.internal.sampler.row"
local candidates = require "tombola.internal.select.candidates"
local cdf = require "tombola.internal.cdf"
local measure_tiles = require "tombola.internal.sampler.measure"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local batch = {}

batch.MOST_LISTED = 256
batch.CAPACITY = { entries = 512, tiles = 256, words = 1024 }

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
---@field reader? Reader in place of `a.logits`

---@alias Reader fun(row: Row): fun(index: Value): Value

--- Runs `use(reader, bits)` for the type that the logits have.
---@param job Sampling
---@param use fun(reader: Reader, bits: integer)
local function by_type(job, use)
  local logits = job.a.logits
  local function as(T)
    use(function(row)
      local view = logits:as(T)[row.index]
      return function(index)
        return f32(view[index])
      end
    end, T.bits)
  end
  if job.reader then
    use(job.reader, 32)
  elseif logits:is(f32) then
    as(f32)
  elseif logits:is(bf16) then
    as(bf16)
  else
    as(f16)
  end
end

--- Reads logits of any type.
---@param job Sampling
---@param row Row
---@return fun(index: Value): Value
function batch.reader(job, row)
  if job.reader then
    return job.reader(row)
  end
  local logits = job.a.logits[row.index]
  local function widened(bits)
    return where(logits:is(bf16), f32(bitcast(bf16, bits)), f32(bitcast(f16, bits)))
  end
  return function(index)
    return logits:is(f32) and logits:as(f32)[index] or widened(logits:as(u16)[index])
  end
end

---@param job Sampling
---@param plan Plan
---@param row Row
---@return Logits
function batch.mapped(job, plan, row)
  return plan:mapped(row, Plan.plain(batch.reader(job, row)))
end

--- In a group: runs `visit(row, has_request)` unless the row's slot is negative.
---@param job Sampling
---@param index Value
---@param visit fun(row: Row, has_request: Value|boolean)
function batch.open_row(job, index, visit)
  local a = job.a
  local request = job.has_slots and a.given.slot and a.slot[index] or index
  if request >= 0 then
    local row = { a = a, index = index, request = request, n = a.n, is_bad = variable(false) }
    visit(setmetatable(row, Row), not job.has_slots or not a.given.requests or request < a.requests)
  end
end

--- In a group: lists at least the k best tokens of a measured row.
---@param row Row with the `best` and `tops` of `candidates.summarise`
---@param record TileRecord
---@param logits Logits
---@param k Value from 1 to MOST_LISTED
---@return Candidates
function batch.list(row, record, logits, k)
  local room = batch.CAPACITY.entries
  return candidates.gather({
    n = row.n, key = logits.read, suspects = logits.suspects, key_bits = 32, word_shift = 2, maxima = record.maxima,
    best = row.best, tops = row.tops, least = f32(-f32.highest),
  }, k, where(k <= room // 4, i64(room // 2), room), batch.CAPACITY, true)
end

---@param record TileRecord
---@param row Row
---@return TileRecord
function batch.record_of(record, row)
  return { maxima = record.maxima[row.index], sums = record.sums[row.index] }
end

--- In host code.
---@param rows Value
---@param n Value
---@return TileRecord
function batch.new_record(rows, n)
  return { maxima = workspace(f32, rows, tiles.count(n)), sums = cdf.workspace(rows, n) }
end

--- In host code: launches the pass that reads the logits.
---@param job Sampling
---@param plan Plan
---@param records TileRecord
---@param may_weigh Value|boolean whether some row may want cdf
function batch.measure(job, plan, records, may_weigh)
  by_type(job, function(reader, bits)
    tiles.pass(job.a.rows, job.a.n, tiles.SIZE, function(index, each_tile)
      batch.open_row(job, index, function(row, has_request)
        if has_request then
          local scale, k = plan:scale_and_k(row)
          local wants_mass = job.wants_whole_weight or job.draws and plan.is_simple and k == 0
          local plain = Plan.plain(reader(row))
          local mapped = plan:mapped(row, plain)
          local function unmapped(is_same)
            return not job.reader and { is_same = is_same, read = plain.read } or nil
          end
          measure_tiles({
            { record = batch.record_of(records, row), logits = mapped, scale = scale, wanted = true,
              unmapped = unmapped(plan:maps_nothing()),
              wants_mass = wants_mass, min_p = not job.wants_whole_weight and plan:value(row, "min_p", f32(0)) or nil },
            job.raw and { record = batch.record_of(job.raw, row), logits = plain, scale = f32(softmax.UNIT_SCALE),
              unmapped = unmapped(true), wanted = job.wants_raw, wants_mass = true },
          }, each_tile, bits)
        end
      end)
    end, bits <= 16 and where(may_weigh, i64(128), 64) or i64((plan.maps[1] or job.reader) and 32 or 16))
  end)
end

--- In a group: takes the tiles' sums to the row's scale, and makes them running sums.
---@param row Row
---@param record TileRecord
---@param counts? fun(best: Value): Value tiles whose best logit fails this get no mass
---@return Value total
function batch.accumulate(row, record, counts)
  return cdf.accumulate(record.sums, function(sum, tile)
    local best = record.maxima[tile]
    return softmax.tile_mass(row, counts and where(counts(best), sum, 0) or sum, best)
  end)
end

return batch
