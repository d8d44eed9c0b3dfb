-- Log-probabilities of the logits as they came, before every stage. Their tiles are measured in the sampler's first
-- pass, and one more launch reports them.
local Plan = require "tombola.internal.sampler.plan"
local batch = require "tombola.internal.sampler.batch"
local candidates = require "tombola.internal.select.candidates"
local cdf = require "tombola.internal.cdf"
local pipeline = require "tombola.internal.sampler.pipeline"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

local raw = {}

---@class RawRow
---@field index Value
---@field is_good Value
---@field is_proper Value whether it is good, and its raw logits have a distribution
---@field read fun(token: Value): Value
---@field log_probability fun(logit: Value): Value
---@field list fun(k: Value): Candidates

--- In host code: runs a sampler, and then, if `wanted`, `report` in a group for each row that is not skipped.
---@param job Sampling
---@param wanted Value
---@param report fun(row: RawRow)
function raw.run(job, wanted, report)
  local a, close = job.a, job.close
  local rows = where(wanted, a.rows, 0)
  local records, good = batch.new_record(rows, a.n), workspace(u8, rows)
  job.raw, job.wants_raw = records, wanted
  function job.close(row, token, is_good)
    if wanted then
      good[row.index] = u8(is_good)
    end
    close(row, token, is_good)
  end
  pipeline.run(job)

  for index in groups(rows, tiles.listing_row_groups(a.rows, a.n)) do
    batch.open_row(job, index, function(opened)
      local row = opened:copy()
      local record, read, is_good = batch.record_of(records, row), batch.reader(job, row), good[index] == 1
      row.best, row.tops = candidates.summarise(record.maxima, where(is_good, tiles.count(a.n), 0))
      row.scale, row.unit_bits = f32(softmax.UNIT_SCALE), cdf.unit_bits(a.n)
      local is_proper = abs(row.best) < math.huge
      report {
        index = index, is_good = is_good, is_proper = is_proper, read = read,
        log_probability = softmax.log_probabilities(row, is_proper and batch.accumulate(row, record) or u64(1)),
        list = function(k)
          return batch.list(row, record, Plan.plain(read), k)
        end,
      }
    end)
  end
end

return raw
