--- Sobol's quasi-random sequence, with Joe and Kuo's direction numbers and in the order of SciPy's. To take single
--- coordinates inside a kernel, use `source:sobol`.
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
  for row, dimension in elements(REST + 1, dimensions, { name = "directions" }) do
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
---@param unroll integer
local function write_points(out, first, prepared, unroll)
  local points, dimensions, schedule = i64(#out), i64(#out[0]), tuning.sobol()
  local stop = first + points

  -- The points lie in slabs of 2^bits. A lane finds its element of one slab, and then walks through the next ones. From
  -- one slab to the next, the Gray code changes in bit `bits - 1` and in one higher bit. A CPU's slab is one point.
  local bits = target.gpu and 64 - leading_zeros(schedule.slab_elements // max(dimensions, 1)) or 0
  local first_slab, end_slab = first >> bits & -#CHANGES, ceil_div(stop, i64(1) << bits)
  local runs = where(points > 0, ceil_div(end_slab - first_slab, schedule.slabs), 0)
  for run, i in elements(runs, dimensions << bits, { name = out.type.name, unroll = unroll }) do
    local within = target.gpu and i64(u32(i) // u32(dimensions)) or 0
    local dimension, start = target.gpu and i - within * dimensions or i, first_slab + run * schedule.slabs
    local word = prepared[SHIFT][dimension] ~ sequence.word(u32((start << bits) + within), function(bit)
      return prepared[bit][dimension]
    end)
    local rest, low_change = prepared[REST][dimension], bits > 0 and prepared[bits - 1][dimension] or 0
    local function change(higher)
      return low_change ~ prepared[min(bits + higher, 31)][dimension]
    end
    local changes = { change(0), change(1), change(2) }

    for slab in range(start, min(start + schedule.slabs, end_slab), #CHANGES) do
      local last = change(i64(31 - leading_zeros(u32(slab ~ slab + #CHANGES))))
      for step, which in ipairs(CHANGES) do
        local point = u32((slab << bits) - first + within) + u32(i64(step - 1) << bits)
        if point <= u32(points - 1) then
          out[i64(point)][dimension] = sequence.fraction(out.type, word, rest)
        end
        word = word ~ (changes[which] or last)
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
        write_points(out:as(T), first, prepared, 2)
      elseif out:is(T) then
        write_points(out:as(T), first, prepared, 1)
      end
    end
  end)
end

return strict(sobol, "sobol")
