-- The direction numbers of Sobol's sequence as constants, by bit and dimension.
local published = require "tombola.internal.random.joe_kuo"

--- The 32 direction numbers of one dimension, by Bratley and Fox's recurrence.
---@param entry string of the published table
---@return integer[]
local function expand(entry)
  local numbers, polynomial = {}, nil
  for digits in entry:gmatch("%d+") do
    if polynomial then
      numbers[#numbers + 1] = tonumber(digits) << 31 - #numbers
    end
    polynomial = polynomial or tonumber(digits)
  end
  local degree = #numbers
  for bit = degree + 1, 32 do
    local number = numbers[bit - degree] >> degree
    for back = 1, degree do
      number = number ~ numbers[bit - back] * (polynomial >> degree - back & 1)
    end
    numbers[bit] = number
  end
  return numbers
end

local by_bit = {}
for bit = 1, 32 do
  by_bit[bit] = { 1 << 32 - bit } -- the first dimension, which the table leaves out
end
for entry in published:gmatch("[^;]+;") do
  for bit, number in ipairs(expand(entry)) do
    table.insert(by_bit[bit], number)
  end
end

local directions = constants(u32, by_bit)
return directions
