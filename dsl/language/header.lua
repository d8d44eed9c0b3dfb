-- The C header and the Markdown reference for a set of operators.

local errors = require("language.errors")
local types = require("language.types")

local header = {}

local WIDTH = 110

---@param x number|boolean
---@return string
local function literal(x)
  if math.type(x) == "integer" and x > 1 << 20 and x & x - 1 == 0 then
    return ("2^%.0f"):format(math.log(x --[[@as integer]], 2))
  end
  return math.type(x) == "float" and ("%.9g"):format(x) or tostring(x)
end

---@param argument Argument
---@return string # what the caller may pass
local function summary(argument)
  local options, names, notes = argument.options, {}, {}
  for i, T in ipairs(argument.types or {}) do
    names[i] = T.name
  end
  local tensor = ("%s [%s]"):format(argument.like and "like " .. argument.like.name or table.concat(names, "|"),
    table.concat(argument.axes, ", "))
  local scalar = argument.either_sign and "integer" or argument.scalar == types.boolean and "0 or 1"
    or argument.scalar and argument.scalar.name
  notes[1] = argument.kind == "generator" and "generator" or argument.kind == "scalar" and scalar
    or argument.kind == "per_row" and ("%s, or per row %s"):format(scalar, tensor) or argument.kind .. " " .. tensor
  for _, limit in ipairs({ { "min", ">=" }, { "above", ">" }, { "max", "<=" }, { "below", "<" },
    { "default", "default" } }) do
    notes[#notes + 1] = options[limit[1]] ~= nil and limit[2] .. " " .. literal(options[limit[1]]) or nil
  end
  notes[#notes + 1] = options.finite and "finite" or nil
  notes[#notes + 1] = options.any_sign and "signed or unsigned" or nil
  notes[#notes + 1] = options.strided and "any strides" or nil
  notes[#notes + 1] = argument.alias and "may be " .. argument.alias.name or nil
  notes[#notes + 1] = options.optional and options.default == nil and "optional" or nil
  return table.concat(notes, ", ")
end

-- Whatever the text holds, it stays inside the comment.
---@param text string
---@param indent string
---@return string
local function comment(text, indent)
  text = text:gsub("%*/", "* /"):gsub("/%*", "/ *"):gsub("%?%f[^?]", "? "):gsub("\\", "\\."):gsub("\\%.(%S)", "\\%1")
  local lines, line = {}, indent .. "/*"
  for word in text:gmatch("[^%s%c]+") do
    if #line + #word + 4 > WIDTH and #line > #indent + 2 then
      lines[#lines + 1], line = line, indent .. " *"
    end
    line = line .. " " .. word
  end
  lines[#lines + 1] = line .. " */\n"
  return table.concat(lines, "\n")
end

-- Functions of the C library that an operator might well be named after.
local libc = {}
for word in ([[abort abs accept access acos acosh alarm asin asinh atan atan2 atanh bind brk bsearch cbrt ceil clock
  clone close conj connect copysign cos cosh div drand48 dup erf erfc exit exp exp10 exp2 expm1 fabs fdim floor fma
  fmax fmin fmod fork free frexp gamma hypot index j0 j1 jn kill ldexp lgamma link listen log log10 log1p log2 logb
  lrint lround modf nan nice open pause pipe poll pow qsort raise rand rand_r random read remainder remove rename
  rewind rint round select send signal significand sin sincos sinh sleep splice sqrt srand srandom stat swab sync
  system tan tanh tee tgamma time times trunc truncate wait write y0 y1 yn]]):gmatch("%S+") do
  libc[word] = true
end

---@param name string an operator's, with the prefix
---@return string
local function function_name(name)
  return libc[name] and name .. "_op" or name
end

local CALLS = [[
TOMBOLA_API extern const tombola_operator @_operator;

static inline tombola_status $(tombola_context *context, const @_args *args) {
  return tombola_call(context, &@_operator, args, sizeof *args);
}

static inline tombola_status @_workspace_size(tombola_context *context,
    const @_args *args, size_t *bytes) {
  return tombola_workspace_size(context, &@_operator, args, sizeof *args, bytes);
}

]]

---@param operator Operator
---@param name string
---@return string
local function declarations(operator, name)
  local parts = { comment(name .. ": " .. operator.doc, ""), ("typedef struct %s_args {\n"):format(name) }
  for _, argument in ipairs(operator.arguments) do
    local c_type = argument.kind == "generator" and "tombola_generator *" or argument.scalar and "tombola_value "
      or "const DLTensor *"
    parts[#parts + 1] = comment(("%s. %s"):format(summary(argument), argument.options.doc or ""), "  ")
    parts[#parts + 1] = ("  %s%s;\n"):format(c_type, argument.name)
  end
  parts[#parts + 1] = ("} %s_args;\n\n"):format(name)
  if #operator.causes > 0 then
    parts[#parts + 1] = "enum {\n"
    for number, cause in ipairs(operator.causes) do
      parts[#parts + 1] = comment(cause.options.doc, "  ")
        .. ("  %s = %d,\n"):format((name .. "_" .. cause.name):upper(), number)
    end
    parts[#parts + 1] = "};\n\n"
  end
  return table.concat(parts) .. CALLS:gsub("[@$]", { ["@"] = name, ["$"] = function_name(name) })
end

---@param operators Operator[]
---@param prefix string
function header.check_names(operators, prefix)
  local owners = {}
  local function claim(name, position)
    if owners[name] then
      local message = ("the C name '%s' is already taken, at %s"):format(name, owners[name]:match("[^\n]*"))
      error(errors.mistake(position, message))
    end
    owners[name] = position
  end
  for _, operator in ipairs(operators) do
    claim(function_name(prefix .. operator.name), operator.position)
    for _, suffix in ipairs({ "_args", "_operator", "_workspace_size" }) do
      claim(prefix .. operator.name .. suffix, operator.position)
    end
    for _, cause in ipairs(operator.causes) do
      claim((prefix .. operator.name .. "_" .. cause.name):upper(), cause.position)
    end
  end
end

local FRAME = [[
/* Generated by tombolac. Change the definitions, not this file. */
#ifndef TOMBOLA_GENERATED_%s
#define TOMBOLA_GENERATED_%s

#include <tombola/tombola.h>

#ifdef __cplusplus
extern "C" {
#endif

%s#ifdef __cplusplus
}
#endif
#endif
]]

---@param operators Operator[]
---@param prefix string
---@return string
function header.c(operators, prefix)
  local parts = {}
  for i, operator in ipairs(operators) do
    parts[i] = declarations(operator, prefix .. operator.name)
  end
  local guard = prefix .. operators[1].name .. "_" .. #operators
  return FRAME:format(guard, guard, table.concat(parts))
end

---@param text string
---@return string
local function cell(text)
  return (text:gsub("%s+", " "):gsub("|", "\\|"))
end

---@param operators Operator[]
---@param prefix string
---@return string
function header.markdown(operators, prefix)
  local lines = { "# Operator reference", "", "Generated from the definitions by `tombolac --emit reference`. The "
    .. "first axis of a shape stands for any number of leading axes. A per-row tensor of an unsigned type may also be "
    .. "signed." }
  for _, operator in ipairs(operators) do
    lines[#lines + 1] = ("\n## %s%s\n\n%s\n"):format(prefix, operator.name, (operator.doc:gsub("\n +", "\n")))
    lines[#lines + 1] = "| argument | takes | meaning |\n| --- | --- | --- |"
    for _, argument in ipairs(operator.arguments) do
      lines[#lines + 1] = ("| `%s` | %s | %s |"):format(argument.name, cell(summary(argument)),
        cell(argument.options.doc or ""))
    end
    lines[#lines + 1] = #operator.causes > 0 and "\n| status | bad data |\n| --- | --- |" or nil
    for number, cause in ipairs(operator.causes) do
      lines[#lines + 1] = ("| %d, `%s` | %s |"):format(number, cause.name, cell(cause.options.doc))
    end
  end
  return table.concat(lines, "\n") .. "\n"
end

return header
