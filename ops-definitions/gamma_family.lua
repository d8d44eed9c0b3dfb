-- Fills that are made from gamma numbers, and stay right for shapes so small that the gammas themselves underflow.
local draws = require "common.draws"
local elementary = require "tombola.math"
local fill = require "tombola.fill"
local fills = require "common.fills"
local random = require "tombola.random"

op "log_gamma" {
  doc = "Fills out with the logarithms of gamma numbers whose scale is 1. Takes 4 words an element.",
  types = { T = { f32, f64 } },
  generator("gen"),
  fills.out("T"),
  draws.parameter("shape", { above = 0, finite = true }),
  draws.rest("bad_shape", "shape is not " .. draws.SHAPE_LIMITS),

  body = function(a)
    draws.fill(a, {
      parameters = { a.shape },
      limits = "shape must lie " .. draws.SHAPE_LIMITS,
      cause = "bad_shape",
      prepare = function(shape)
        return draws.is_shape(a.T, shape), a.T(shape)
      end,
      draw = function(source, shape)
        return source:log_gamma(shape)
      end,
      store = draws.float_store { a.T },
    })
  end,
}

op "beta" {
  doc = "Fills out with beta numbers, held strictly between 0 and 1. Takes 4 words an element.",
  types = { T = { f32, f64 } },
  generator("gen"),
  fills.out("T"),
  draws.parameter("a", { above = 0, finite = true }),
  draws.parameter("b", { above = 0, finite = true }),
  draws.rest("bad_shape", "a or b is not " .. draws.SHAPE_LIMITS),

  body = function(a)
    draws.fill(a, {
      parameters = { a.a, a.b },
      limits = "a and b must lie " .. draws.SHAPE_LIMITS,
      cause = "bad_shape",
      prepare = function(first, second)
        return draws.is_shape(a.T, first) & draws.is_shape(a.T, second), a.T(first), a.T(second)
      end,
      draw = function(source, first, second)
        return source:beta(first, second)
      end,
      store = draws.float_store { a.T },
    })
  end,
}

-- Up to this many classes a row is one element, and beyond it each class is. That is part of the stream's definition.
local SHORT_ROW = 32

--- A row holds its log-gammas first. Their exponentials are taken less the greatest, so that the sum cannot underflow.
---@param a table
---@param log_gamma fun(source: Source, row: Value, class: Value): Value NaN for a bad concentration
local function short_rows(a, log_gamma)
  local hints = fill.hints("heavy")
  local options = { name = "short_rows", first = a.first, total = fills.total(a), unroll = hints.unroll }
  for row, source in random.elements(a.gen, a.n, options) do
    local greatest, total = a.T(a.T.lowest), a.T(0)
    for class in range(a.classes) do
      local log = log_gamma(source, row, class)
      local lesser = elementary.exp(-abs(log - greatest))
      total, greatest = where(log > greatest, fma(total, lesser, 1), total + lesser), max(log, greatest)
      a.out[row][class] = log
    end
    local scale, least = 1 / total, elementary.least_normal(a.T)
    for class in range(a.classes) do
      a.out[row][class] = max(least, elementary.exp(a.out[row][class] - greatest) * scale)
    end
    if rarely(total ~= total) then
      reject(row, "bad_concentration")
    end
  end
end

--- The same, with a launch for the log-gammas, and then a group for each row.
---@param a table
---@param log_gamma fun(source: Source, row: Value, class: Value): Value
local function long_rows(a, log_gamma)
  local hints = fill.hints("heavy")
  local options = { name = "log_gammas", first = a.first * a.classes, total = fills.total(a) * a.classes,
    unroll = hints.unroll }
  for row, class, source in random.elements(a.gen, a.n, a.classes, options) do
    a.out[row][class] = log_gamma(source, row, class)
  end
  for row in groups(a.n, { name = "long_rows", threads = ceil_div(a.classes, 256) * 32, max_threads = 1024 }) do
    local logs, greatest, total = a.out[row], maximum(a.T), sum(a.T)
    for class in sweep(a.classes) do
      greatest:add(logs[class])
    end
    local top = greatest:get()
    for class in sweep(a.classes) do
      local weight = elementary.exp(logs[class] - top)
      logs[class] = weight
      total:add(weight)
    end
    local scale = 1 / total:get()
    for class in sweep(a.classes) do
      logs[class] = max(elementary.least_normal(a.T), logs[class] * scale)
    end
    if top ~= top then
      reject(row, "bad_concentration")
    end
  end
end

op "dirichlet" {
  doc = "Fills each row of out with positive numbers that sum to 1, from the Dirichlet distribution. Takes 4 words a "
    .. "row, or 4 an element if a row has more than 32. first and total count rows.",
  types = { T = { f32, f64 } },
  generator("gen"),
  output("out", "T", { "n", "classes" }),
  per_row("concentration", f64, "entries", { above = 0, finite = true,
    doc = "One value, one for each class, or one for each element of out." }),
  dimension("entries", { ends_with = "classes" }),
  draws.rest("bad_concentration", "a concentration is not " .. draws.SHAPE_LIMITS),

  body = function(a)
    local T, is_shared = a.T, a.entries == a.classes
    expect(not a.concentration.is_tensor or is_shared or a.entries == a.n * a.classes,
      "concentration has {} entries, but out has {} rows of {} classes", a.entries, a.n, a.classes)
    expect(a.concentration.is_tensor or draws.is_shape(T, a.concentration.value),
      "concentration must lie " .. draws.SHAPE_LIMITS)
    local function log_gamma(source, row, class)
      local shape = is_shared and a.concentration[class] or a.concentration[row * a.classes + class]
      return source:log_gamma(where(a.concentration:allows(shape) & draws.is_shape(T, shape), T(shape), 0 / 0))
    end
    if a.classes <= SHORT_ROW then
      short_rows(a, log_gamma)
    else
      long_rows(a, log_gamma)
    end
  end,
}
