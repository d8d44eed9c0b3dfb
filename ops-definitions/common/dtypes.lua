-- Element types that are chosen at run time. Operators make one kernel for all the types that share their
-- arithmetic, and branch only where they load or store.
local elementary = require "tombola.math"
local lists = require "tombola.lists"

local dtypes = {}

dtypes.floats = { f16, bf16, f32, f64 }
dtypes.numbers = { i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 }

local SIGNED = { u8 = i8, u16 = i16, u32 = i32, u64 = i64 }

---@param tensor Tensor
---@param types Type[]
---@return Value boolean
function dtypes.is_any(tensor, types)
  local result = tensor:is(types[1])
  for j = 2, #types do
    result = result | tensor:is(types[j])
  end
  return result
end

--- `value(T)` for the tensor's type. It is computed for every type, so keep it to host code.
---@param tensor Tensor
---@param types Type[]
---@param value fun(T: Type): Value
---@return Value
function dtypes.by_type(tensor, types, value)
  local result = value(types[1])
  for j = 2, #types do
    result = where(tensor:is(types[j]), value(types[j]), result)
  end
  return result
end

--- The size of a tensor's elements.
---@param tensor Tensor
---@param types Type[]
---@return Value bytes i64
function dtypes.size_of(tensor, types)
  return dtypes.by_type(tensor, types, function(T)
    return i64(T.bits // 8)
  end)
end

--- Runs `action(T)` for the tensor's type, which must be in `types`. Signed integers count as unsigned.
---@param tensor Tensor
---@param types Type[] floats and unsigned types, the commonest first
---@param action fun(T: Type)
function dtypes.switch(tensor, types, action)
  local T = types[1]
  if #types == 1 then
    action(T)
  elseif dtypes.is_any(tensor, { T, SIGNED[T.name] }) then
    action(T)
  else
    dtypes.switch(tensor, { table.unpack(types, 2) }, action)
  end
end

--- Converts anything but NaN, in a way that spares a store its test for one. f16 and bf16 are reached through f32.
---@param T Type
---@param x Value
---@return Value
function dtypes.number(T, x)
  return T.is_float and bitcast(T, number_bits(T(T.is_half and f32(x) or x))) or T(x)
end

--- An element of a view whose type is in `types`, converted to F.
---@param view Tensor
---@param types Type[] the commonest first
---@param i Value
---@param F Type
---@return Value
function dtypes.read(view, types, i, F)
  if #types == 1 then
    return F(view:as(types[1])[i])
  end
  return view:is(types[1]) and F(view:as(types[1])[i]) or dtypes.read(view, { table.unpack(types, 2) }, i, F)
end

--- Converts values, of which none is NaN, to the tensor's type, and stores them.
---@param place Place
---@param tensor Tensor
---@param types Type[] as for `switch`
---@param values Value[]
function dtypes.store(place, tensor, types, values)
  dtypes.switch(tensor, types, function(T)
    place.store(tensor:as(T), lists.map(values, function(value)
      return dtypes.number(T, value)
    end))
  end)
end

--- Runs `action(F, types)` with the type in which a float tensor's values are computed, and the types that share it.
---@param tensor Tensor
---@param action fun(F: Type, types: Type[])
function dtypes.by_arithmetic(tensor, action)
  if tensor:is(f64) then
    action(f64, { f64 })
  else
    action(f32, { f32, f16, bf16 })
  end
end

--- The largest finite value of a float tensor's type, as an f64.
---@param tensor Tensor
---@return Value
function dtypes.largest_of(tensor)
  return dtypes.by_type(tensor, dtypes.floats, function(T)
    return f64(T.highest)
  end)
end

--- The least positive value of a float tensor's type, a subnormal, as an f64.
---@param tensor Tensor
---@return Value
function dtypes.least_of(tensor)
  return dtypes.by_type(tensor, dtypes.floats, function(T)
    return f64(elementary.least_normal(T) * 2.0 ^ (1 - T.precision))
  end)
end

--- Refuses a scalar argument that is beyond the range of the float tensor `out`.
---@param a table the operator's arguments
---@param name string
function dtypes.expect_in_range(a, name)
  local largest = dtypes.largest_of(a.out)
  expect(abs(a[name]) <= largest, name .. " is {}, but the type of out ends at {}", a[name], largest)
end

---@param x Value a finite f64
---@param least_normal Value|number of a narrower float type
---@param epsilon Value|number the distance from 1 to its next value
---@return Value
local function round_down(x, least_normal, epsilon)
  local binade = bitcast(f64, bitcast(u64, x) & 0x7FF0000000000000)
  local spacing = max(binade, least_normal) * epsilon
  return floor(x / spacing) * spacing
end

--- The greatest value of the float type T that is at most the f64 `x`, as an f64.
---@param T Type
---@param x Value
---@return Value
function dtypes.round_down(T, x)
  return T == f64 and x or round_down(x, elementary.least_normal(T), 2.0 ^ (1 - T.precision))
end

--- In host code: makes the same function for a tensor's type.
---@param tensor Tensor
---@param types Type[] f64 alone, or narrower floats
---@return fun(x: Value): Value
function dtypes.rounding_down(tensor, types)
  local least_normal = dtypes.by_type(tensor, types, function(T)
    return f64(elementary.least_normal(T))
  end)
  local epsilon = dtypes.by_type(tensor, types, function(T)
    return f64(2.0 ^ (1 - T.precision))
  end)
  return function(x)
    return types[1] == f64 and x or round_down(x, least_normal, epsilon)
  end
end

return dtypes
