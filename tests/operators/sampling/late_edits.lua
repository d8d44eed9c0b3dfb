-- `sample` with a map ahead of its edits, which therefore cannot be applied to the logits in memory.
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"

op "sample_scaled" {
  sampler.arguments(),
  sampling.parameters(),
  sampler.stages.more_edit_arguments(),
  scalar("gain", f32),

  body = function(a)
    local stages = sampling.stages(a, sampler.stages.draw("proposals"))
    table.insert(stages, 1, sampler.stages.map(function()
      return function(logit)
        return logit * a.gain
      end
    end))
    sampler.run(a, stages)
  end,
}
