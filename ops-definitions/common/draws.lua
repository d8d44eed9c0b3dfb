-- What the fills share that take one draw from each element's source, with parameters that are one value or a tensor.
local dtypes = require "common.dtypes"
local fill = require "tombola.fill"
local fills = require "common.fills"
local lists = require "tombola.lists"
local random = require "tombola.random"

local draws = {}

--- A parameter of the distribution.
---@param name string
---@param options table as for `per_row`
---@param T? Type by default f64
---@return table
function draws.parameter(name, options, T)
  options.doc = (options.doc and options.doc .. " " or "") .. "One value, or one for each element of out."
  return per_row(name, T or f64, "n", options)
end

--- The arguments that follow the parameters.
---@param cause_name string
---@param text string what is wrong with an element that it marks
---@return table
function draws.rest(cause_name, text)
  return { fills.slice(), cause(cause_name, text), status("status", "n") }
end

---@class FillDistribution
---@field parameters PerRow[]
---@field limits string what `prepare` tests beyond each parameter's own limits, for a refusal
---@field cause string
---@field prepare fun(...: Value): Value, ... whether the parameters are in range, and what `draw` needs of them
---@field draw fun(source: Source, ...: Value): Value
---@field store fun(out: Tensor, i: Value, x: Value, is_valid: Value)
---@field has_costly_setup? boolean whether parameters of one value deserve a kernel of their own, for a dense `out`

---@param a table
---@param distribution FillDistribution
---@param name string
---@param out Tensor
---@param hints table
---@param prepared fun(i: Value): Value|boolean, ...
local function launch(a, distribution, name, out, hints, prepared)
  local options = { name = name, first = a.first, total = fills.total(a), unroll = hints.unroll, width = hints.width }
  for i, source in random.elements(a.gen, a.n, options) do
    local values = { prepared(i) }
    distribution.store(out, i, distribution.draw(source, table.unpack(values, 2)), values[1])
    if rarely(not values[1]) then
      reject(i, distribution.cause)
    end
  end
end

--- In host code: fills `a.out`. Parameters that are out of range are refused if each is one value, and otherwise mark
--- their element.
---@param a table
---@param distribution FillDistribution
function draws.fill(a, distribution)
  local any_tensor = false
  for _, parameter in ipairs(distribution.parameters) do
    any_tensor = parameter.is_tensor | any_tensor
  end
  local fixed = { distribution.prepare(table.unpack(lists.map(distribution.parameters, function(parameter)
    return parameter.value
  end))) }
  expect(any_tensor | fixed[1], distribution.limits)

  if distribution.has_costly_setup and not any_tensor and a.out:is_dense() then
    launch(a, distribution, "one_value", a.out:dense(), {}, function()
      return true, table.unpack(fixed, 2)
    end)
  else
    launch(a, distribution, "each_element", a.out, fill.hints("heavy"), function(i)
      local entries, are_allowed = {}, true
      for number, parameter in ipairs(distribution.parameters) do
        entries[number] = parameter[i]
        are_allowed = parameter:allows(entries[number]) & are_allowed
      end
      local prepared = { distribution.prepare(table.unpack(entries)) }
      return prepared[1] & are_allowed, table.unpack(prepared, 2)
    end)
  end
end

--- Makes a `store` for a float tensor, which marks a bad element with NaN.
---@param types Type[] that it may have
---@return fun(out: Tensor, i: Value, x: Value, is_valid: Value)
function draws.float_store(types)
  return function(out, i, x, is_valid)
    dtypes.switch(out, types, function(T)
      out:as(T)[i] = T(where(is_valid, x, 0 / 0))
    end)
  end
end

--- Whether x can be a shape of a beta or a Dirichlet whose type is T.
---@param T Type
---@param x Value an f64
---@return Value
function draws.is_shape(T, x)
  return (x >= (T == f32 and 1e-30 or 1e-300)) & (x <= (T == f32 and 1e30 or 1e300))
end

draws.SHAPE_LIMITS = "between 1e-30 and 1e30 for f32, or between 1e-300 and 1e300 for f64"

return draws
