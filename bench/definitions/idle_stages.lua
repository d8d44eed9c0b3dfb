-- One sampler, and the same with a stage that changes nothing at each place of its list: plain, empty_0, ..., off_3.
local sampler = require "tombola.sampler"
local stages = sampler.stages

--- Each gives the stages to insert. The compiler cannot see that `keep` and `off` do nothing: their parameters say so.
local idle = {}

function idle.empty()
  return { function() end }
end

function idle.keep(a)
  return {
    function(row)
      local floor = a.floor[row.request]
      row:keep(function(token)
        return token.logit >= floor
      end)
    end,
  }
end

function idle.off(a)
  return { stages.top_p(a.idle_top_p), stages.min_p(a.idle_min_p), stages.top_k(a.idle_top_k) }
end

---@param name string
---@param inserted? fun(a: table): Stage[]
---@param place? integer how many of the plain stages come first
local function define(name, inserted, place)
  op(name) {
    doc = "Samples after temperature, top-k and top-p.",
    sampler.arguments(),
    per_row("temperature", f32, "requests", { default = 1, min = 0, finite = true }),
    per_row("top_k", i64, "requests", { default = 0 }),
    per_row("top_p", f32, "requests", { default = 1, min = 0, max = 1 }),
    per_row("floor", f32, "requests", { default = -math.huge }),
    per_row("idle_top_k", i64, "requests", { default = 0 }),
    per_row("idle_top_p", f32, "requests", { default = 1, min = 0, max = 1 }),
    per_row("idle_min_p", f32, "requests", { default = 0, min = 0, max = 1 }),

    body = function(a)
      local all = { stages.temperature(a.temperature), stages.top_k(a.top_k), stages.top_p(a.top_p) }
      for offset, stage in ipairs(inserted and inserted(a) or {}) do
        table.insert(all, place + offset, stage)
      end
      sampler.run(a, all)
    end,
  }
end

define("plain")
for _, kind in ipairs { "empty", "keep", "off" } do
  for place = 0, 3 do
    define(kind .. "_" .. place, idle[kind], place)
  end
end
