-- Checks of a draw's parameters: their types, and the ranges of those that are plain numbers.
local parameters = {}

--- Refuses a plain number outside [low, high]. A staged one is the draw's to test.
---@param x Value
---@param name string
---@param low number
---@param high number
function parameters.within(x, name, low, high)
  if type(x) == "number" and not (x >= low and x <= high) then
    error(("%s must lie between %g and %g, and is %s"):format(name, low, high, x), 3)
  end
end

--- Refuses any type but f32 and f64.
---@param T Type
---@param draw string
---@return Type T
function parameters.float_type(T, draw)
  if T ~= f32 and T ~= f64 then
    error(("%s draws an f32 or an f64, not %s; convert its result if you need another type"):format(draw, T), 3)
  end
  return T
end

--- Gives plain numbers the type of the staged ones, which must all be f32 or all be f64.
---@param draw string
---@param ... Value
---@return Value ...
function parameters.floats(draw, ...)
  local given, T = { ... }, nil
  for _, x in ipairs(given) do
    if type(x) == "boolean" or is_staged(x) and (x.type ~= f32 and x.type ~= f64 or T and x.type ~= T) then
      error(("%s takes f32 or f64 parameters of one type, and got %s; convert it"):format(draw, x), 3)
    end
    T = is_staged(x) and x.type or T
  end
  if not T then
    error(("%s cannot tell its type from plain numbers; give one its type, as in f32(...)"):format(draw), 3)
  end
  for j, x in ipairs(given) do
    given[j] = T(x)
  end
  return table.unpack(given)
end

--- The same for a parameter whose type does not decide the result's. A plain number becomes an f64.
---@param x Value
---@param draw string
---@return Value
function parameters.float(x, draw)
  return parameters.floats(draw, type(x) == "number" and f64(x) or x)
end

--- Refuses anything but an integer, and a plain one below `least`. A plain one becomes an i64.
---@param x Value
---@param name string
---@param least integer
---@return Value
function parameters.integer(x, name, least)
  if is_staged(x) and x.type.is_integer then
    return x
  elseif type(x) ~= "number" or not math.tointeger(x) or x < least then
    error(("%s must be an integer of at least %d, not %s"):format(name, least, x), 3)
  end
  return i64(x)
end

--- Whether x can be a shape of a beta or a Dirichlet. Beyond these limits, E / x or a sum of gammas could overflow.
---@param x Value f32 or f64
---@return Value
function parameters.is_shape(x)
  local limit = x.type == f32 and 1e30 or 1e300
  return (x >= (x.type == f32 and 1e-30 or 1e-300)) & (x <= limit)
end

return parameters
