-- The pass that reads the logits: it records each tile's greatest logit, and if asked the sum of its weights.
local tile_maxima = require "tombola.internal.select.tile_maxima"
local softmax = require "tombola.internal.sampler.softmax"
local tiles = require "tombola.tiles"

---@class TileRecord
---@field maxima Tensor
---@field sums Tensor tile t's is element t + 1
---@field moments? Tensor

---@class Measurement
---@field record TileRecord
---@field logits Logits
---@field unmapped? { is_same: Value|boolean, read: fun(index: Value): Value } a cheaper way to the logits
---@field scale Value
---@field wanted Value|boolean
---@field wants_mass Value|boolean
---@field wants_moments? Value|boolean with the masses
---@field min_p? Value tiles that it drops may be given no mass

---@param job Measurement
---@param tile Value
---@param length Value
---@param hints table
---@return Value best
local function record_best(job, tile, length, hints)
  local greatest, each = maximum(f32), job.logits.each_rival or job.logits.each
  each(tile, length, hints, function(logit)
    greatest:add(logit)
  end)
  local best = greatest:get()
  job.record.maxima[tile] = best
  return best
end

---@param job Measurement
---@param tile Value
---@param length Value
---@param hints table
---@param best Value
local function record_mass(job, tile, length, hints, best)
  local function each(visit)
    job.logits.each(tile, length, hints, visit)
  end
  if job.wants_moments then
    job.record.sums[tile + 1], job.record.moments[tile] = softmax.tile_sums(each, best, job.scale)
  else
    local total = sum(u64)
    each(function(logit)
      total:add(softmax.tile_weight(logit, best, job.scale))
    end)
    job.record.sums[tile + 1] = total:get()
  end
end

--- A CPU would wait for each tile's maximum before it could weigh the tile, so it finds all of a piece's maxima first.
---@param job Measurement
---@param each_tile fun(visit: OneTile, visit_many?: ManyTiles)
local function in_two_passes(job, each_tile)
  local function visit(tile, length, hints)
    record_best(job, tile, length, hints)
  end
  local function record(tile, best)
    job.record.maxima[tile] = best
  end
  if job.unmapped and job.unmapped.is_same then
    each_tile(visit, tile_maxima.maxima(f32, tiles.SIZE, job.unmapped.read, record))
  else
    each_tile(visit, job.logits.open_rivals and tile_maxima.by_tile(f32, tiles.SIZE, job.logits.open_rivals, record))
  end
  if job.wants_mass then
    -- What min-p drops beside the piece's best, it drops beside the row's.
    local greatest, least = maximum(f32), softmax.least_power(job.min_p or f32(0))
    each_tile(function(tile)
      greatest:add(job.record.maxima[tile])
    end)
    local piece_best = greatest:get()
    each_tile(function(tile, length, hints)
      local best = job.record.maxima[tile]
      if (best - piece_best) * job.scale < least then
        job.record.sums[tile + 1] = 0
      else
        record_mass(job, tile, length, hints, best)
      end
    end)
  end
end

--- In a group of `tiles.pass`: makes the measurements on its piece of a row.
---@param jobs Measurement[] the first is always wanted
---@param each_tile EachTile
---@param bits integer
return function(jobs, each_tile, bits)
  if target.gpu then
    each_tile(bits, function(tile, length, hints)
      local first_best = record_best(jobs[1], tile, length, hints)
      for number, job in ipairs(jobs) do
        if job.wanted then
          local best = first_best
          if job.logits ~= jobs[1].logits then
            best = record_best(job, tile, length, hints)
          elseif number > 1 then
            job.record.maxima[tile] = best
          end
          if job.wants_mass then
            record_mass(job, tile, length, hints, best)
          end
        end
      end
    end)
    return
  end
  for _, job in ipairs(jobs) do
    if job.wanted then
      in_two_passes(job, function(...)
        each_tile(bits, ...)
      end)
    end
  end
end
