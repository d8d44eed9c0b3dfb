-- The walk over tokens, and the rewriting of expressions. rewriter.lua adds statements, and jumps.lua jumps.

local priority = { -- left and right, as in the Lua manual
  ["or"] = { 1, 1 }, ["and"] = { 2, 2 },
  ["<"] = { 3, 3 }, [">"] = { 3, 3 }, ["<="] = { 3, 3 }, [">="] = { 3, 3 }, ["~="] = { 3, 3 }, ["=="] = { 3, 3 },
  ["|"] = { 4, 4 }, ["~"] = { 5, 5 }, ["&"] = { 6, 6 }, ["<<"] = { 7, 7 }, [">>"] = { 7, 7 }, [".."] = { 9, 8 },
  ["+"] = { 10, 10 }, ["-"] = { 10, 10 }, ["*"] = { 11, 11 }, ["/"] = { 11, 11 }, ["//"] = { 11, 11 },
  ["%"] = { 11, 11 }, ["^"] = { 14, 13 },
}
local UNARY_PRIORITY = 12
local unary = { ["not"] = true, ["-"] = true, ["#"] = true, ["~"] = true }
local comparisons = {
  ["<"] = "less", [">"] = "greater", ["<="] = "at_most", [">="] = "at_least", ["=="] = "equal", ["~="] = "unequal",
}
local logic = { ["and"] = "both", ["or"] = "either" }
local logic_before_or = { ["and"] = "guard", ["or"] = "alternative" }

local makers = { workspace = true, scratch = true, histogram = true, list = true, constants = true }
local MAKER_WITHIN = 40 -- tokens from the start of an expression

---@class Parser
---@field tokens Lexeme[]
---@field at integer
---@field locals Local[]
---@field constructs Construct[]
---@field fn integer
---@field varargs integer uses of `...` so far in this function
---@field numbers integer how many names have been made up
---@field assignments { variable: Local, line: integer }[] all so far
---@field owner Lexeme the keyword of the function that is being read
---@field exits string[] those that the statement being read may jump to
---@field labels table<string, string> the exit of each
local Parser = {}
Parser.__index = Parser
Parser.HOOKS = "_Hooks_"
Parser.ends_block = { ["end"] = true, ["else"] = true, ["elseif"] = true, ["until"] = true, eof = true }

---@param token Lexeme
---@param text string
local function prefix(token, text)
  token.before = text .. (token.before or "")
end

---@param token Lexeme
---@param text string
local function suffix(token, text)
  token.after = (token.after or "") .. text
end

Parser.prefix, Parser.suffix = prefix, suffix

---@return Lexeme
function Parser:peek()
  return self.tokens[self.at]
end

---@return Lexeme
function Parser:previous()
  return self.tokens[self.at - 1]
end

---@return Lexeme
function Parser:take()
  self.at = self.at + 1
  return self.tokens[self.at - 1]
end

---@param kind string
---@return Lexeme?
function Parser:accept(kind)
  return self:peek().kind == kind and self:take() or nil
end

---@return integer
function Parser:new_number()
  self.numbers = self.numbers + 1
  return self.numbers
end

-- Wraps the text from `first` to the last token taken in a call of a hook.
---@param first Lexeme
---@param hook string
function Parser:wrap(first, hook)
  prefix(first, (" %s.%s("):format(Parser.HOOKS, hook))
  suffix(self:previous(), ")")
end

-- Expressions

-- An expression that is assigned to a name. A buffer that it makes takes that name.
---@param name Lexeme?
function Parser:named_expression(name)
  local first, start = self:peek(), self.at
  self:expression()
  for at = start, name and name.kind == "name" and math.min(self.at - 2, start + MAKER_WITHIN) or 0 do
    if makers[self.tokens[at].text] and self.tokens[at + 1].kind == "(" then
      prefix(first, (" %s.named(%q, "):format(Parser.HOOKS, name and name.text))
      return suffix(self:previous(), ")")
    end
  end
end

---@param names Lexeme[]? that they are assigned to
function Parser:expressions(names)
  local count = 0
  repeat
    count = count + 1
    self:named_expression(names and names[count])
  until not self:accept(",")
end

function Parser:constructor()
  local first, entries = self:take(), 0
  while not self:accept("}") do
    local name, start = nil, self.at
    if self:accept("[") then
      local key = self:peek()
      self:expression()
      self:wrap(key, "key")
      self.at = self.at + 2
    elseif self:peek().kind == "name" and self.tokens[self.at + 1].kind == "=" then
      name, self.at = self:peek(), self.at + 2
    end
    local is_positional = self.at == start
    self:named_expression(name)
    local is_spread = self.tokens[start].kind == "..." or (self.tokens[start + 2] or {}).text == "unpack"
    entries = entries + (is_positional and not is_spread and 1 or 0)
    local _ = self:accept(",") or self:accept(";")
  end
  suffix(self:previous(), (", %d"):format(entries))
  self:wrap(first, "table")
end

---@param is_statement boolean? so that it may be what is assigned
---@return Lexeme? owner the last token of the indexed value, if the expression ends in an index
function Parser:suffixed(is_statement)
  local first = self:peek()
  if self:take().kind == "(" then
    self:expression()
    self:take()
  end
  local owner
  while true do
    local last, token = self:previous(), self:peek()
    if token.kind == "." or token.kind == ":" then
      owner, self.at = last, self.at + 2
    elseif self:accept("[") then
      self:expression()
      local bracket = self:take()
      owner = last
      if not (is_statement and (self:peek().kind == "=" or self:peek().kind == ",")) then
        token.text, bracket.text = ",", ""
        self:wrap(first, "at")
      end
    elseif self:accept("(") then
      if not self:accept(")") then
        self:expressions()
        self:take()
      end
    elseif token.kind == "{" then
      self:constructor()
      prefix(token, "(")
      suffix(self:previous(), ")")
    elseif not self:accept("string") then
      return owner
    end
  end
end

function Parser:operand()
  local token = self:peek()
  if unary[token.kind] then
    self:take()
    self:expression(UNARY_PRIORITY)
    if token.kind == "not" then
      token.text = ""
      self:wrap(token, "negate")
    end
  elseif token.kind == "{" then
    self:constructor()
  elseif self:accept("function") then
    self:function_body(token)
  elseif token.kind == "name" or token.kind == "(" then
    self:suffixed()
  elseif self:take().kind == "..." then
    self.varargs = self.varargs + 1
  end
end

---@param limit integer?
function Parser:expression(limit)
  local first = self:peek()
  self:operand()
  while priority[self:peek().kind] and priority[self:peek().kind][1] > (limit or 0) do
    local operator, varargs = self:take(), self.varargs
    self:expression(priority[operator.kind][2])
    if comparisons[operator.kind] then
      operator.text = ","
      self:wrap(first, comparisons[operator.kind])
    elseif logic[operator.kind] then
      local passes = self.varargs > varargs
      operator.text = passes and ", function(...) return (" or ", function() return ("
      suffix(self:previous(), passes and ") end, ..." or ") end")
      self:wrap(first, (self:peek().kind == "or" and logic_before_or or logic)[operator.kind])
    end
  end
end

return Parser
