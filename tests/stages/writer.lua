-- Writes one stage list twice: as a definition, and as a *twin* in C that calls the model. Expressions are Lua text, in
-- a subset that a few substitutions turn into C. A number with a point is an f32.
local Writer = {}
Writer.__index = Writer

local TO_C = {
  { "row:distribution%(%)%.entropy%(%)", "row_entropy(row)" },
  { "a%.([%w_]+)%[row%.request%]", "a->%1" },
  { "row:distribution%(%)%.([%w_]+)%(", "%1(row_distribution(row), " },
  { "(softmax%d+)%.([%w_]+)%(", "%2(%1, " },
  { "row:([%w_]+)%(%)", "row_%1(row)" },
  { "row:([%w_]+)%(", "row_%1(row, " },
  { "row%.n", "row->n" },
  { "math%.huge", "INFINITY" },
  { "%d+%.%d+", "%0F" },
  { "%f[%w]abs%(", "fabsf(" },
  { "%f[%w]floor%(", "floorf(" },
  { "%f[%w]sqrt%(", "sqrtf(" },
  { "%f[%w]and ", "&& " },
  { "%f[%w]or ", "|| " },
  { "%f[%w]not ", "!" },
  { "~=", "!=" },
  { "//", "/" },
}

function Writer.to_c(expression)
  for _, rule in ipairs(TO_C) do
    expression = expression:gsub(rule[1], rule[2])
  end
  return expression
end

function Writer.new()
  return setmetatable({ lua = {}, c = {}, depth = 0, names = 0 }, Writer)
end

function Writer:name(stem)
  self.names = self.names + 1
  return stem .. self.names
end

-- Adds a line to each text that has one. Each $1, $2, ... stands for an expression.
function Writer:line(lua, c, ...)
  local expressions = { ... }
  local function add(lines, template, translate)
    lines[#lines + 1] = template and ("  "):rep(self.depth) .. template:gsub("%$(%d)", function(number)
      return translate(expressions[tonumber(number)])
    end) or nil
  end
  add(self.lua, lua, tostring)
  add(self.c, c, Writer.to_c)
end

function Writer:open(...)
  self:line(...)
  self.depth = self.depth + 1
end

function Writer:close(...)
  self.depth = self.depth - 1
  self:line(...)
end

-- A new local, whose name is returned.
function Writer:declare(stem, expression)
  local name = self:name(stem)
  self:line("local $1 = $2", "__auto_type $1 = $2;", name, expression)
  return name
end

return Writer
