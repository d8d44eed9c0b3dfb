-- A row's softmax in steps, with the bits that a sampler gets where no filter is on. It serves operators that need no
-- stages, or that see only a part of each row: what the parts come to are integers, which add up in any order.
--
--     local measured = softmax.measure { logits = a.logits, temperature = function(row) return a.temperature[row] end }
--     for row in groups(a.rows) do
--       local scale = softmax.scale(measured:greatest(row), a.temperature[row], a.n)
--       local total, moment = measured:sums(row, scale)
--       a.entropy[row] = softmax.entropy(scale, total, moment)
--     end
local cdf = require "tombola.internal.cdf"
local logits = require "tombola.internal.sampler.logits"
local measure_tiles = require "tombola.internal.sampler.measure"
local rank = require "tombola.internal.sampler.rank"
local stable = require "tombola.internal.sampler.stable"
local tiles = require "tombola.tiles"
local tuning = require "tombola.internal.tuning"
local weights = require "tombola.internal.sampler.softmax"

local softmax = {}

local DROPPED = -math.huge

--- Which logits to measure, and how.
---@class SoftmaxJob
---@field logits Tensor [rows, n] of f16, bf16 or f32, with n at most 2^31
---@field is_allowed? fun(row: Value, index: Value): Value otherwise the token's logit counts as -inf
---@field is_masked? Value in host code: otherwise `is_allowed` is not asked
---@field temperature? fun(row: Value): Value an f32. Without it, only `greatest` may be asked for
---@field rows? Value how many rows to measure, if not all

--- What one pass has noted of each tile of each row.
---@class Measured
---@field private job SoftmaxJob
---@field private record TileRecord
local Measured = {}

---@param job SoftmaxJob
---@return Value n
local function length_of(job)
  return #job.logits[0]
end

--- In host code: launches the pass that reads the logits.
---@param job SoftmaxJob
---@return Measured
function softmax.measure(job)
  local rows, n, weighs = i64(job.rows or #job.logits), length_of(job), job.temperature ~= nil
  expect(n <= 1 << 31, "a row has at most 2^31 logits, and this has {}", n)
  local record = { maxima = workspace(f32, rows, tiles.count(n)), sums = cdf.workspace(weighs and rows or i64(0), n),
    moments = workspace(u64, weighs and rows or i64(0), tiles.count(n)) }
  local function launch(is_allowed)
    logits.by_type({ a = job } --[[@as any]], function(open, bits)
      tiles.pass(rows, n, tiles.SIZE, function(row, each_tile)
        local plain = open({ index = row } --[[@as any]]).read
        local read = is_allowed and function(index)
          return where(is_allowed(row, index), plain(index), DROPPED)
        end or plain
        measure_tiles({ {
          record = { maxima = record.maxima[row], sums = record.sums[row], moments = record.moments[row] },
          logits = logits.from(read), unmapped = { is_same = true, read = read }, wanted = true,
          scale = weighs and weights.cooled(nil, job.temperature(row)) or f32(1), wants_mass = weighs,
          wants_moments = weighs,
        } }, each_tile, bits)
      end, tuning.sampler_share(bits, weighs, is_allowed ~= nil))
    end)
  end
  if job.is_allowed and (job.is_masked == nil or job.is_masked) then
    launch(job.is_allowed)
  else
    launch()
  end
  return setmetatable({ job = job, record = record }, Measured)
end

--- How a row's logits become weights.
---@param greatest Value the greatest logit of the whole row, which must be finite
---@param temperature Value an f32; 0 counts as 1
---@param n Value the length of the whole row
---@return Scale
function softmax.scale(greatest, temperature, n)
  return { best = f32(greatest), scale = weights.cooled(nil, f32(temperature)), unit_bits = cdf.unit_bits(i64(n)) }
end

--- Minus the log-probability of a token that has the greatest logit.
---@param scale Scale
---@param total Value of the whole row
---@return Value
function softmax.log_total(scale, total)
  return weights.log_total(scale, total)
end

--- A logit's log-probability, in nats.
---@param scale Scale
---@param log_total Value
---@param logit Value an f32
---@return Value
function softmax.log_probability(scale, log_total, logit)
  return weights.log_probabilities(scale, log_total)(logit)
end

--- Makes a cheap function from a logit to its probability, within 2e-7 of e to the power of its second result. That is
--- the log-probability, but no less than -88, where the probability is 0.
---@param scale Scale
---@param log_total Value
---@return fun(logit: Value): Value, Value
function softmax.probabilities(scale, log_total)
  return weights.probabilities(scale, log_total)
end

--- The entropy of a row, in nats.
---@param scale Scale
---@param total Value of the whole row
---@param moment Value the same
---@return Value
function softmax.entropy(scale, total, moment)
  return weights.entropy(weights.log_total(scale, total), total, moment)
end

--- The token of a result of `stable_draw`.
---@param winner Value
---@return Value
function softmax.token_of(winner)
  return i64(rank.index(winner))
end

--- One logit, as an f32. It is -inf for a token that is not allowed, or not there.
---@param row Value
---@param index Value
---@return Value
function Measured:logit(row, index)
  local job = self.job
  local is_there = u64(index) < u64(length_of(job))
  if job.is_allowed and (job.is_masked == nil or job.is_masked) then
    is_there = is_there and job.is_allowed(row, index)
  end
  return is_there and f32(job.logits[row][index]) or f32(DROPPED)
end

--- In a group: the greatest logit of a row, or NaN if it holds one.
---@param row Value
---@return Value
function Measured:greatest(row)
  local greatest, maxima = maximum(f32), self.record.maxima[row]
  tiles.glance(#maxima, 8, function(tile)
    greatest:add(maxima[tile])
  end)
  return greatest:get()
end

--- In a group: two u64, which add up over a row's parts. Parts from multiples of 128 give the whole row's bits.
---@param row Value
---@param scale Scale
---@return Value total
---@return Value moment which entropy needs
function Measured:sums(row, scale)
  local record, total, moment = self.record, sum(u64), sum(u64)
  for tile in sweep(#record.maxima[row], { width = target.gpu and 1 or nil }) do
    local best, own = record.maxima[row][tile], record.sums[row][tile + 1]
    total:add(weights.tile_mass(scale, own, best))
    moment:add(weights.tile_moment(scale, own, record.moments[row][tile], best))
  end
  return total:get(), moment:get()
end

--- In a group: the stable draw, as an i64 of which the greatest among a row's parts wins. It is `i64.lowest` if no
--- token is allowed.
---@param row Value
---@param scale Scale
---@param first Value the token of this part's first logit
---@param noise { seed: Value, position: Value, is_on: Value } while it is off, the best token wins
---@return Value winner
function Measured:stable_draw(row, scale, first, noise)
  local part = { maxima = self.record.maxima[row], n = length_of(self.job), first = i64(first) }
  function part.read(index)
    return self:logit(row, index)
  end
  return stable.of_tiles(part, scale, noise)
end

Measured.__index = strict(Measured, "measured")

return strict(softmax, "softmax")
