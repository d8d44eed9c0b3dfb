-- Lua cannot overload its control flow or comparisons, so definitions are rewritten to call the hooks in
-- hooks.lua. Text is only added around tokens, which keeps every line in place, and on plain values each
-- hook does what Lua would. With H for the hooks:
--
--   a < b, a and b     H.less(a, b), H.both(a, function() return (b) end)
--   if c then A end    do local C = H.branch(locals) if C:test((c)) then A end C:finish() end
--   while c do A end   do local C = H.loop(locals) while C:test((c)) do A end C:finish() end
--   t[k] = v           H.keyed_target(t)[k] = v
--   t[k]               H.at(t, k)
--
-- `locals` are the outer locals that the construct assigns, with functions that read and write them.

local lex = require("language.lexer")
require("language.jumps")

---@class Parser
local Parser = require("language.parser")
local H, prefix, suffix = Parser.HOOKS, Parser.prefix, Parser.suffix

---@class Local
---@field name string
---@field fn integer how many functions enclose it
---@field place integer among the locals in scope
---@field depth integer how many constructs enclose it
---@field anchor Lexeme where a note of its region can be inserted
---@field side "before"|"after"
---@field birth string? the name of that note

---@class Construct
---@field name string
---@field fn integer
---@field is_loop boolean
---@field head Lexeme
---@field assigned Local[]
---@field lines table<Local, integer>

---@param names Lexeme[]
---@param anchor Lexeme
---@param side "before"|"after"
function Parser:declare(names, anchor, side)
  for _, name in ipairs(names) do
    local variable = { name = name.text, fn = self.fn, place = #self.locals + 1, depth = #self.constructs,
      anchor = anchor, side = side }
    table.insert(self.locals, variable)
  end
end

---@param count integer
function Parser:close_scope(count)
  for i = #self.locals, count + 1, -1 do
    self.locals[i] = nil
  end
end

---@return Lexeme[]
function Parser:names()
  local names = {}
  repeat
    names[#names + 1] = self:accept("name") or self:accept("...")
    if self:accept("<") then
      self.at = self.at + 2
    end
  until not self:accept(",")
  return names
end

---@param keyword Lexeme
---@param is_method boolean?
function Parser:function_body(keyword, is_method)
  local scope, varargs, owner, exits = #self.locals, self.varargs, self.owner, self.exits
  self.fn, self.owner, self.exits = self.fn + 1, keyword, {}
  self:take()
  local names = self:names()
  if is_method then
    names[#names + 1] = { kind = "name", text = "self", space = "", line = 0 }
  end
  local opening = self:take()
  self:declare(names, opening, "after")
  self:block()
  self:close_function(opening, self:take())
  self:close_scope(scope)
  self.fn, self.varargs, self.owner, self.exits = self.fn - 1, varargs, owner, exits
end

-- Constructs

---@param is_loop boolean
---@return Construct
function Parser:open(is_loop)
  local name = ("_Construct%d_"):format(#self.constructs + 1)
  local construct = { name = name, fn = self.fn, is_loop = is_loop, head = self:take(), assigned = {}, lines = {} }
  table.insert(self.constructs, construct)
  return construct
end

---@param construct { assigned: Local[], lines: table<Local, integer> }
---@return string
function Parser.locals_text(construct)
  local names, notes = {}, {}
  for i, variable in ipairs(construct.assigned) do
    names[i], notes[i] = variable.name, ("{%q,%d}"):format(variable.name, construct.lines[variable])
  end
  local list = table.concat(names, ",")
  return #names == 0 and ""
    or ("{%s}, function() return %s end, function(...) %s = ... end"):format(table.concat(notes, ","), list, list)
end

function Parser:close()
  local construct = table.remove(self.constructs)
  prefix(construct.head, ("do local %s = %s.%s(%s) "):format(construct.name, H,
    construct.is_loop and "loop" or "branch", Parser.locals_text(construct)))
  suffix(self:previous(), (" %s:finish() end "):format(construct.name))
end

---@return string name of this function's outermost open construct, or "nil"
function Parser:outermost()
  for _, construct in ipairs(self.constructs) do
    if construct.fn == self.fn then
      return construct.name
    end
  end
  return "nil"
end

---@param construct Construct
---@param method string
function Parser:condition(construct, method)
  local first = self:peek()
  self:expression()
  local is_literal = first == self:previous() and (first.kind == "true" or first.kind == "false")
  prefix(first, (" %s:%s(("):format(construct.name, method))
  suffix(self:previous(), is_literal and "), true)" or "))")
end

function Parser:if_statement()
  local construct = self:open(false)
  repeat
    self:condition(construct, "test")
    self:take()
    self:block()
    local another = self:accept("elseif")
    if another then
      another.text = ("end if %s:otherwise() and "):format(construct.name)
    end
  until not another
  if self:accept("else") then
    self:previous().text = ("end if %s:otherwise() then "):format(construct.name)
    self:block()
  end
  self:take()
  self:close()
end

function Parser:while_statement()
  local construct = self:open(true)
  self:condition(construct, "test")
  self:take()
  self:block(construct)
  self:take()
  self:close()
end

function Parser:repeat_statement()
  local construct, scope = self:open(true), #self.locals
  self:statements(construct)
  self:take()
  self:condition(construct, "done")
  self:close_scope(scope)
  self:close()
end

function Parser:for_statement()
  local construct, scope = self:open(true), #self.locals
  local names = self:names()
  if self:take().kind == "=" then
    repeat
      local first = self:peek()
      self:expression()
      self:wrap(first, "bound")
    until not self:accept(",")
  else
    local first = self:peek()
    self:expressions()
    prefix(first, (" %s:over("):format(construct.name))
    suffix(self:previous(), ")")
  end
  self:declare(names, self:take(), "after")
  self:block(construct)
  self:take()
  self:close_scope(scope)
  self:close()
end

-- Statements

---@param name Lexeme
---@return string check a statement to run first, or ""
function Parser:note_assignment(name)
  for i = #self.locals, 1, -1 do
    local variable = self.locals[i]
    if variable.name == name.text then
      table.insert(self.assignments, { variable = variable, line = name.line })
      for depth = variable.depth + 1, #self.constructs do
        local construct = self.constructs[depth]
        if construct.fn == self.fn and not construct.lines[variable] then
          construct.lines[variable] = name.line
          table.insert(construct.assigned, variable)
        end
      end
      if variable.fn == self.fn then
        return ""
      elseif not variable.birth then
        variable.birth = ("_Birth%d_"):format(self:new_number())
        local insert = variable.side == "before" and prefix or suffix
        insert(variable.anchor, (" local %s = %s.region(); "):format(variable.birth, H))
      end
      return (" %s.upvalue(%q, %s, %s); "):format(H, name.text, variable.birth, self:outermost())
    end
  end
  return (" %s.global(%q); "):format(H, name.text)
end

function Parser:assignment_or_call()
  local start, checks, names = self:peek(), "", {}
  repeat
    local first = self:peek()
    local owner = self:suffixed(true)
    local next_kind = self:peek().kind
    names[#names + 1] = self:previous()
    if next_kind ~= "=" and next_kind ~= "," then
      return
    elseif owner then
      prefix(first, (" %s.%s("):format(H, self:previous().kind == "]" and "keyed_target" or "target"))
      suffix(owner, ")")
    else
      checks = checks .. self:note_assignment(first)
    end
  until self:take().kind == "="
  self:expressions(names)
  prefix(start, checks)
end

function Parser:local_statement()
  local head = self:take()
  local keyword = self:accept("function")
  if keyword then
    self:declare({ self:take() }, head, "before")
    return self:function_body(keyword)
  end
  local names = self:names()
  if self:accept("=") then
    self:expressions(names)
  end
  self:declare(names, head, "before")
end

function Parser:function_statement()
  local head, name, is_method = self:take(), self:take(), false
  while self:peek().kind ~= "(" do
    is_method = self:take().kind == ":"
    self:take()
  end
  prefix(head, name == self:previous() and self:note_assignment(name) or (" %s.target(%s); "):format(H, name.text))
  self:function_body(head, is_method)
end

function Parser:break_statement()
  for i = #self.constructs, 1, -1 do
    if self.constructs[i].is_loop then
      self:take().text = ("if %s:leave() then break end "):format(self.constructs[i].name)
      return
    end
  end
end

function Parser:do_statement()
  self:take()
  self:block()
  self:take()
end

function Parser:label()
  self.at = self.at + 3
end

local statements = {
  ["if"] = Parser.if_statement, ["while"] = Parser.while_statement, ["repeat"] = Parser.repeat_statement,
  ["for"] = Parser.for_statement, ["local"] = Parser.local_statement, ["function"] = Parser.function_statement,
  ["return"] = Parser.jump, ["goto"] = Parser.jump, ["break"] = Parser.break_statement,
  ["do"] = Parser.do_statement, ["::"] = Parser.label, [";"] = Parser.take,
}

---@param loop Construct? whose body they are
function Parser:statements(loop)
  local list, exits = {}, self.exits
  while not Parser.ends_block[self:peek().kind] do
    local first = self:peek()
    local statement = { first = first, exits = {}, locals = #self.locals, assignments = #self.assignments,
      label = first.kind == "::" and self.tokens[self.at + 1].text or nil }
    self.exits = statement.exits
    local parse = statements[first.kind] or Parser.assignment_or_call
    parse(self)
    if first.kind == "(" then
      prefix(first, ";") -- the statement before may now end in a call
    end
    list[#list + 1], statement.last = statement, self:previous()
  end
  self.exits = exits
  self:close_block(list, loop)
end

---@param loop Construct?
function Parser:block(loop)
  local scope = #self.locals
  self:statements(loop)
  self:close_scope(scope)
end

---@param source string valid Lua
---@return string text a chunk that takes the hooks and returns the file's main function, or a refusal
---@return integer? line of the refusal
return function(source)
  local tokens = lex(source)
  for _, token in ipairs(tokens) do
    if token.kind == "name" and token.text:find("^_%u%l+%d*_$") then
      return ("names of the form of '%s' are reserved"):format(token.text), token.line
    end
  end
  local state = { tokens = tokens, at = 1, locals = {}, constructs = {}, fn = 0, varargs = 0, numbers = 0,
    assignments = {}, exits = {}, labels = {}, owner = { is_unstructured = true } } -- a file's top level is not staged
  setmetatable(state, Parser):find_unstructured_functions()
  state:block()
  local pieces = { ("local %s = ... return function(...) "):format(H) }
  for _, token in ipairs(tokens) do
    pieces[#pieces + 1] = token.space .. (token.before or "") .. token.text .. (token.after or "")
  end
  return table.concat(pieces) .. "\nend"
end
