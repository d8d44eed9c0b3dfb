-- The pass that copies the tokens in a range of ranks, a *bracket*, from a wide row's live tiles to the list. As a
-- *survey* it also weighs what lies above the bracket.
local on_cpu = require "tombola.internal.sampler.gather_cpu"
local on_gpu = require "tombola.internal.sampler.gather_gpu"

---@class Gathering
---@field wide Wide
---@field list TokenList
---@field prefix Prefix for its key and weights
---@field low Value
---@field high Value
---@field room Value|integer how much of the list to use
---@field surveys Value|boolean
---@field scale? Scale of the weights, for a survey
---@field is_open? boolean whether no token ranks above `high`

---@class Survey
---@field above Accumulator
---@field total Accumulator of the live tiles, for a cut by weight
---@field least? Accumulator on a CPU: the least rank in the bracket, if the list has overflowed
---@field greatest? Accumulator

--- In a group.
---@param job Gathering
---@return Value size how many tokens the bracket has, or if they are more than `room`, some more
---@return Survey
return function(job)
  local survey = { above = sum(u64), total = sum(u64) }
  local size = (target.gpu and on_gpu or on_cpu)(job, survey)
  job.list.count:set(min(size, job.room))
  return size, survey
end
