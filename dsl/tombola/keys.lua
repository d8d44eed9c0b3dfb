-- Keys for the elements of a tensor of any number type: unsigned integers that rank as the values do, with NaN above
-- everything and -0 equal to +0. Types of one width share their code, and differ in a few run-time constants.
local keys = {}

--- The element types that `keys.with` takes, for a signature.
keys.types = { i8, u8, i16, u16, i32, u32, i64, u64, f16, bf16, f32, f64 }

local UNSIGNED = { [8] = u8, [16] = u16, [32] = u32, [64] = u64 }

---@alias UseKeys fun(read: (fun(index: Value): Value), bits: integer, to_key?: fun(greatest: Value): Value)

--- The keys of one tensor. `tombola.select` needs nothing else to read it at full speed.
---@class Keys
---@field tensor Tensor
---@field type Type u32 or u64
---@field of fun(view: Tensor): fun(index: Value): Value opens a row of the tensor
---@field by_width fun(view: Tensor, use: fun(key: KeyAt, bits: integer)) one loop a type
---@field for_maxima fun(view: Tensor, use: UseKeys) the same, but it may compare f32 and convert the greatest
---@field by_float_type fun(view: Tensor, use: fun(typed: Tensor), otherwise: fun()) `use` if it ranks as floats do
---@field is_narrow Value whether elements have at most 16 bits
---@field has_one_type? boolean whether the elements' type is known at build time
---@field element_of? fun(key: Value, Bits: Type): Value, Value its bits, and whether only they have that key
---@field switch fun(action: fun(Bits: Type)) runs `action` with the unsigned type of the tensor's width

--- `value(T)` for the tensor's type.
---@param tensor Tensor
---@param value fun(T: Type): Value|boolean
---@return Value
local function by_type(tensor, value)
  local result = value(keys.types[1])
  for j = 2, #keys.types do
    result = where(tensor:is(keys.types[j]), value(keys.types[j]), result)
  end
  return result
end

---@param view Tensor of f32, bf16 or f16
---@param use fun(typed: Tensor)
local function by_float_type(view, use)
  if view:is(f32) then
    use(view:as(f32))
  elseif view:is(bf16) then
    use(view:as(bf16))
  else
    use(view:as(f16))
  end
end

---@param tensor Tensor
---@param reversed Value|boolean
---@param widths integer[] that the tensor may have, the widest first
---@return Keys
local function keys_for(tensor, reversed, widths)
  local Key, Signed = UNSIGNED[widths[1]], widths[1] == 64 and i64 or i32
  local sign = Key(1) << (Key.bits - 1)
  local function constant(value)
    return by_type(tensor, function(T)
      return (T.bits == 64) == (Key == u64) and value(T) or Key(0)
    end)
  end
  local width = constant(function(T)
    return Key(T.bits)
  end)
  -- Elements are moved to the top of a key. Integers never count as negative floats, nor as NaN.
  local negative_below = Signed(constant(function(T)
    return T.is_float and Key(0) or sign
  end))
  local nan_above = constant(function(T)
    return T.is_float and (sign - 1) >> (Key.bits - T.bits + T.precision - 1) << (Key.bits - T.bits + T.precision - 1)
      or sign
  end)
  local reversal = where(reversed, ~Key(0), Key(0))
  local flip = reversal ~ constant(function(T)
    return (T.is_float or T.is_signed) and sign or Key(0)
  end)

  local function key_of(element)
    local bits = Key(element) << (Key.bits - element.type.bits)
    local magnitude = bits & (sign - 1)
    return where(magnitude > nan_above, ~reversal, where(Signed(bits) < negative_below, -magnitude, bits) ~ flip)
  end

  local function switch(action, from)
    local result
    if from == #widths or width == widths[from] then
      result = action(UNSIGNED[widths[from]])
    else
      result = switch(action, from + 1)
    end
    return result
  end

  local result = { tensor = tensor, type = Key, is_narrow = width <= 16 }
  function result.element_of(key, Bits)
    local signed = key ~ flip
    local bits = where(Signed(signed) < negative_below, -signed | sign, signed)
    return Bits(bits >> (Key.bits - Bits.bits)), (key ~= ~reversal) & (signed ~= 0)
  end
  function result.switch(action)
    switch(action, 1)
  end
  function result.of(view)
    return function(index)
      return switch(function(Bits)
        return key_of(view:as(Bits)[index])
      end, 1)
    end
  end
  function result.by_width(view, use)
    result.switch(function(Bits)
      use(function(index)
        return key_of(view:as(Bits)[index])
      end, Bits.bits)
    end)
  end
  function result.by_float_type(view, use, otherwise)
    local is_float = Key == u64 and tensor:is(f64)
    if Key == u32 then
      is_float = tensor:is(f32) | tensor:is(bf16) | tensor:is(f16)
    end
    if not is_float or reversed or not view:is_dense() then
      otherwise()
    elseif Key == u64 then
      use(view:dense():as(f64))
    else
      by_float_type(view:dense(), use)
    end
  end
  function result.for_maxima(view, use)
    local function as_floats(T)
      use(function(index)
        return f32(view:as(T)[index])
      end, T.bits, function(greatest)
        return key_of(bitcast(T.unsigned, T(greatest)))
      end)
    end
    local Other = target.gpu and f16 or f32 -- a GPU makes the keys of f32 as fast as it can read them
    if Key == u64 or reversed or not (tensor:is(Other) | tensor:is(bf16)) then
      result.by_width(view, use)
    elseif tensor:is(Other) then
      as_floats(Other)
    else
      as_floats(bf16)
    end
  end
  return result
end

--- In host code: runs `action(keys)` with the keys for a tensor whose type is one of `keys.types`.
---@param tensor Tensor
---@param reversed Value|boolean whether lower values rank first
---@param action fun(keys: Keys)
function keys.with(tensor, reversed, action)
  if tensor:is(i64) | tensor:is(u64) | tensor:is(f64) then
    action(keys_for(tensor, reversed, { 64 }))
  else
    action(keys_for(tensor, reversed, { 32, 16, 8 }))
  end
end

--- The key of an f32.
---@param value Value
---@return Value key a u32
function keys.of_float(value)
  if is_staged(value) and value.type ~= f32 then
    error(("keys.of_float takes an f32, not %s; convert it"):format(value.type), 2)
  end
  local bits = bitcast(u32, f32(value) + 0) -- which has one NaN and one zero
  return bits ~ (u32(i32(bits) >> 31) | 0x80000000)
end

--- The keys for a tensor that is f16, bf16 or f32, with less code than `keys.with` makes. It has no `element_of`.
---@param tensor Tensor
---@param Only? Type its type, if the host code has tested that
---@return Keys
function keys.of_floats(tensor, Only)
  if Only and Only ~= f16 and Only ~= bf16 and Only ~= f32 then
    error(("keys.of_floats is for f16, bf16 and f32, not %s; use keys.with"):format(Only), 2)
  end
  for _, T in ipairs(Only and {} or keys.types) do
    if T ~= f16 and T ~= bf16 and T ~= f32 and is_staged(tensor:is(T)) then
      expect(not tensor:is(T), "keys.of_floats is for f16, bf16 and f32, and this tensor is " .. T.name)
    end
  end
  local result = { tensor = tensor, type = u32, is_narrow = Only and Only ~= f32 or not Only and not tensor:is(f32) }
  result.has_one_type = Only ~= nil
  function result.by_float_type(view, use)
    if Only then
      use(view:as(Only))
    else
      by_float_type(view, use)
    end
  end
  function result.of(view)
    return function(index)
      return keys.of_float(f32((Only and view:as(Only) or view)[index]))
    end
  end
  function result.by_width(view, use)
    result.by_float_type(view, function(typed)
      use(function(index)
        return keys.of_float(f32(typed[index]))
      end, typed.type.bits)
    end)
  end
  result.for_maxima = result.by_width
  function result.switch(action)
    if result.is_narrow then
      action(u16)
    else
      action(u32)
    end
  end
  return result
end

return strict(keys, "keys")
