--- Sobol's quasi-random sequence, with Joe and Kuo's direction numbers and in the order of SciPy's. To take single
--- coordinates inside a kernel, use `source:sobol`.
local lists = require "tombola.lists"
local sequence = require "tombola.internal.random.sobol"
local tuning = require "tombola.internal.tuning"

local sobol = {}

-- Rows of the prepared table, after those of the 32 direction numbers.
local SHIFT, REST = 32, 33

-- Which higher bit changes after each of eight slabs, counted from 1. The last depends on where they lie.
local CHANGES = { 1, 2, 1, 3, 1, 2, 1, 4 }

---@class SobolPlan
---@field out Tensor of f32 or f64, with a row for each point and at most 1,111 columns
---@field first Value the number of the first point. The last must be below 2^32
---@field gen Generator
---@field scrambles Value whether `gen` scrambles the points, and then moves on by one block

--- The direction numbers that the call needs, scrambled, and then each dimension's shift.
---@param plan SobolPlan
---@param dimensions Value
---@return Tensor
local function prepare(plan, dimensions)
  local prepared, directions = workspace(u32, REST + 1, dimensions), sequence.directions()
  local bits_used = 64 - leading_zeros(plan.first + #plan.out)
  for i in elements((REST + 1) * dimensions, { name = "directions" }) do -- two axes would copy the table of constants
    local row, dimension = i64(u32(i) // u32(dimensions)), i64(u32(i) % u32(dimensions))
    local word = u32(0)
    if row < SHIFT then
      word = directions[row][dimension]
    end
    if plan.scrambles and (row < bits_used or row >= SHIFT) then
      local scramble = sequence.scramble(plan.gen, dimension)
      word = where(row == SHIFT, scramble.shift, where(row == REST, scramble.rest, sequence.mix(word, scramble.matrix)))
    end
    prepared[row][dimension] = word
  end
  plan.gen:advance(where(plan.scrambles, 4, 0))
  return prepared
end

---@param out Tensor of one type
---@param first Value
---@param prepared Tensor
---@param hints { unroll?: integer, run?: integer } a lane takes a run of dimensions, which must divide their number
local function write_points(out, first, prepared, hints)
  local points, schedule, run = i64(#out), tuning.sobol(), hints.run or 1
  local stop, columns = first + points, i64(#out[0]) // run

  -- The points lie in slabs of 2^bits. A lane finds its element of one slab, and then walks through the next ones. From
  -- one slab to the next, the Gray code changes in bit `bits - 1` and in one higher bit. A CPU's slab is one point.
  local bits = target.gpu and 64 - leading_zeros(schedule.slab_lanes // max(columns, 1)) or 0
  local first_slab, end_slab = first >> bits & -#CHANGES, ceil_div(stop, i64(1) << bits)
  local walks = where(points > 0, ceil_div(end_slab - first_slab, schedule.slabs), 0)
  for walk, i in elements(walks, columns << bits, { name = out.type.name, unroll = hints.unroll or 1 }) do
    local within = target.gpu and i64(u32(i) // u32(columns)) or 0
    local dimension, start = (target.gpu and i - within * columns or i) * run, first_slab + walk * schedule.slabs
    local function row(number)
      return prepared[number]:load(dimension, run)
    end
    local words = lists.map(row(SHIFT), function(shift)
      return variable(shift)
    end)
    local function change_by(directions)
      for j, word in ipairs(words) do
        word:set(word:get() ~ directions[j])
      end
    end
    local code = u32((start << bits) + within)
    code = code ~ code >> 1
    while code ~= 0 do
      change_by(row(i64(31 - leading_zeros(code & -code))))
      code = code & code - 1
    end

    local rest, low_change = row(REST), row(max(bits - 1, 0))
    local function change(higher)
      local directions = row(min(bits + higher, 31))
      for j = 1, target.gpu and run or 0 do
        directions[j] = directions[j] ~ where(bits > 0, low_change[j], 0)
      end
      return directions
    end
    local changes = { change(0), change(1), change(2) }

    for slab in range(start, min(start + schedule.slabs, end_slab), #CHANGES) do
      local last = change(i64(31 - leading_zeros(u32(slab ~ slab + #CHANGES))))
      for step, which in ipairs(CHANGES) do
        local point = u32((slab << bits) - first + within) + u32(i64(step - 1) << bits)
        if point <= u32(points - 1) then
          local fractions = {}
          for j, word in ipairs(words) do
            fractions[j] = sequence.fraction(out.type, word:get(), rest[j])
          end
          out[i64(point)]:store(dimension, fractions)
        end
        change_by(changes[which] or last)
      end
    end
  end
end

--- In host code: fills a tensor with consecutive points.
---@param plan SobolPlan
function sobol.fill(plan)
  local out, first = plan.out, i64(plan.first)
  local dimensions, stop = i64(#out[0]), first + #out
  expect(dimensions <= sequence.DIMENSIONS, "there are {} dimensions, but Sobol's table has {}", dimensions,
    sequence.DIMENSIONS)
  expect((first >= 0) & (stop <= 1 << 32), "the points from {} to below {} leave the sequence, which has 2^32", first,
    stop)
  expect(out:is(f32) | out:is(f64), "Sobol's points are f32 or f64")
  expect(is_unfolded(), "the rows of Sobol's points must be evenly spaced")
  local prepared = prepare(plan, dimensions)
  unfolded(function()
    for _, T in ipairs { f32, f64 } do
      if not target.gpu and T == f32 and out:is(T) and dimensions >= tuning.sobol().wide then
        write_points(out:as(T), first, prepared, { unroll = 2 })
      elseif target.gpu and T == f32 and out:is(T) and dimensions % 4 == 0 then
        write_points(out:as(T), first, prepared, { run = 4 })
      elseif out:is(T) then
        write_points(out:as(T), first, prepared, {})
      end
    end
  end)
end

return strict(sobol, "sobol")
