-- `sample` with a map ahead of its edits, which therefore cannot be applied to the logits in memory.
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"

op "sample_doubled" {
  sampler.arguments(),
  sampling.parameters(),

  body = function(a)
    local stages = sampling.stages(a)
    table.insert(stages, 1, sampler.stages.map(function()
      return function(logit)
        return logit * 2
      end
    end))
    sampler.run(a, stages)
  end,
}
