-- Samplers whose functions use the row and their locals in the ways that are easiest to get wrong.
local sampler = require "tombola.sampler"
local stages = sampler.stages

--- Defines a sampler that also writes its kept set.
local function define(name, stages_of, after)
  op(name) {
    sampler.arguments(),
    output("kept", u32, { "rows", "words" }),
    inout("notes", f32, { "requests", "room" }),
    per_row("which", i64, "requests", { default = 0 }),

    body = function(a)
      sampler.run(a, stages_of(a), function(row, token)
        if after then
          after(a, row, token)
        end
        row:write_mask(a.kept[row.index])
      end)
    end,
  }
end

define("near_best", function(a)
  return {
    function(row)
      row:keep(function(token) return token.logit >= row:best_logit() - 1.5 end)
    end,
    stages.temperature(function(row) return a.notes[row.request][0] * (row:best_logit() - 2) end),
  }
end)

define("changing_local", function()
  return {
    function(row)
      local least, cell = f32(1), variable(i64(3))
      row:keep(function(token) return token.logit >= least and token.index ~= cell:get() end)
      least = f32(2)
      cell:set(1)
    end,
  }
end)

define("looks_up", function(a)
  return {
    function(row)
      a.notes[row.request][0] = row:token(a.which[row.request]).logit
      row:keep(function(token) return row:token(token.index + 1).logit > 1 or token.index == row:best_token().index end)
    end,
  }
end)

-- `after` overwrites what the filter and the map have read.
define("overwrites", function(a)
  return {
    stages.map(function(row)
      return function(logit, index) return logit + a.notes[row.request][index] end
    end),
    function(row)
      row:keep(function(token) return a.notes[row.request][token.index] == 0 end)
    end,
  }
end, function(a, row)
  for i in sweep(a.n) do
    a.notes[row.request][i] = -math.huge
  end
end)

define("old_distribution", function(a)
  return {
    function(row)
      local softmax = row:distribution()
      row:map(function(token) return -token.logit end)
      row:keep(function(token) return softmax.probability(token) > 0.2 end)
      a.notes[row.request][0] = softmax.probability(row:best_token())
    end,
  }
end)
