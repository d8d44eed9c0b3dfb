-- Walker's alias method: build a table once, and then draw from fixed weights in constant time. The table has a column
-- for each class. A draw picks a column, and then by a coin either the column's own class or its alias.
local random = require "tombola.random"

--- Vose's algorithm. Columns hold a mass of 1, and each light one is topped up from a heavy one.
---@param a table
---@param row Value
---@param mass Tensor of each class, which averages 1
---@param stack Tensor room for the light classes, from the front, and the heavy ones, from the back
local function pair_up(a, row, mass, stack)
  local light, heavy = i64(0), a.classes
  for class in range(a.classes) do
    if mass[class] < 1 then
      stack[light], light = class, light + 1
    else
      stack[heavy - 1], heavy = class, heavy - 1
    end
  end
  while light > 0 and heavy < a.classes do
    local taker, giver = stack[light - 1], stack[heavy]
    a.threshold[row][taker], a.alias[row][taker] = f32(mass[taker]), i32(giver)
    mass[giver] = mass[giver] - (1 - mass[taker])
    if mass[giver] < 1 then
      stack[light - 1], heavy = giver, heavy + 1
    else
      light = light - 1
    end
  end
end

op "alias_build" {
  doc = "Makes an alias table of each row of weights. A bad row gets a table that draws -1.",
  input("weights", f32, { "rows", "classes" }),
  output("threshold", f32, { "rows", "classes" }, { doc = "The chance that a column gives its own class." }),
  output("alias", i32, { "rows", "classes" }, { doc = "The class that it gives otherwise." }),
  cause("bad_weights", "a weight is negative or not finite, or all are 0"),
  status("status", "rows"),

  body = function(a)
    expect(a.classes <= i32.highest, "weights has {} classes, too many for alias", a.classes)
    local mass, stack = workspace(f64, a.rows, a.classes), workspace(i64, a.rows, a.classes)
    -- The pairing is sequential, so each row is one element.
    for row in elements(a.rows, { width = 1 }) do
      local total, least = f64(0), f32(0)
      for class in range(a.classes) do
        total, least = total + f64(a.weights[row][class]), min(least, a.weights[row][class])
      end
      local is_good = least >= 0 and total > 0 and total < math.huge
      for class in range(a.classes) do
        mass[row][class] = f64(a.weights[row][class]) / total * f64(a.classes)
        a.threshold[row][class], a.alias[row][class] = f32(is_good), where(is_good, i32(class), -1)
      end
      if is_good then
        pair_up(a, row, mass[row], stack[row])
      else
        reject(row, "bad_weights")
      end
    end
  end,
}

op "alias_draw" {
  doc = "Fills each row of out with classes drawn from that row's alias table.",
  generator("gen"),
  input("threshold", f32, { "rows", "classes" }),
  input("alias", i32, { "rows", "classes" }),
  output("out", i32, { "rows", "samples" }),

  body = function(a)
    expect(a.classes > 0 and a.classes <= i32.highest, "the table has {} classes", a.classes)
    for row, sample, source in random.elements(a.gen, a.rows, a.samples) do
      local column = source:below(i32(a.classes))
      a.out[row][sample] = where(source:bernoulli(a.threshold[row][column]), column, a.alias[row][column])
    end
  end,
}
