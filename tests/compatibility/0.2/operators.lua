-- Definitions as a user of version 0.2 writes them, with what that version added.
local elementary = require "tombola.math"
local random = require "tombola.random"
local sampler = require "tombola.sampler"
local stages = sampler.stages

local function ramp(x)
  if x < 0 then
    return f32(0)
  end
  return elementary.tanh(x)
end

op "keep_lucky" {
  generator("gen"),
  input("x", f32, { "n" }),
  output("noisy", f32, { "n" }),
  output("kept", f32, { "n" }),
  output("summary", f64, { 2 }),

  body = function(a)
    local shifts, place, total = constants(f32, { -1, 0, 0.5, 2 }), prefix_sum(i64), sum(f64)
    for i, source in random.elements(a.gen, a.n) do
      a.noisy[i] = ramp(a.x[i] + source:normal(f32) + shifts[i & 3]) * f32(source:poisson(3))
    end
    for i in elements(a.n) do
      if a.noisy[i] == 0 then
        goto continue
      end
      a.kept[place:add(1)] = ceil(a.noisy[i])
      total:add(f64(a.noisy[i]))
      ::continue::
    end
    for _ in groups(1) do
      a.summary[0], a.summary[1] = f64(place:get()), total:get()
    end
  end,
}

op "sample_published" {
  sampler.arguments(),
  per_row("stable", boolean, "requests", { default = false }),

  body = function(a)
    sampler.run(a, {
      stages.top_n_sigma(2.5),
      stages.min_p(0.01, { min_keep = 3 }),
      stages.temperature(1.5),
      stages.draw("stable", a.stable),
    })
  end,
}
