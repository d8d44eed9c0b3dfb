-- The rewriting of `return`, `goto` and the blocks that they leave. exits.lua says what the calls do. With E for an
-- exit, and S for a statement that may jump to it:
--
--   return x        do if E:jump(x) then return E:results() end end
--   S rest          do local G = H.branch(locals) do S if E:skips(G) then goto end end rest ::end:: end G:finish() end
--   S, in a loop    S if E:breaks(loop) then break end
--
-- A label in the middle of a block would be hidden by that `do`. A function that has one is left as it is, and its
-- jumps are refused under a staged condition.

---@class Parser
local Parser = require("language.parser")
local H, prefix, suffix = Parser.HOOKS, Parser.prefix, Parser.suffix

local RETURN = "_Return_"

---@class Statement
---@field first Lexeme
---@field last Lexeme
---@field label string? if it is one
---@field exits string[] those that it may jump to
---@field locals integer how many are in scope before it
---@field assignments integer how many came before it

-- Sets `is_unstructured` on the keyword of each function that has a label in the middle of a block.
function Parser:find_unstructured_functions()
  local open, at = { {} }, 1
  while self.tokens[at] do
    local token = self.tokens[at]
    if token.kind == "function" or token.kind == "do" or token.kind == "if" or token.kind == "repeat" then
      open[#open + 1] = token.kind == "function" and token or open[#open]
    elseif token.kind == "end" or token.kind == "until" then
      open[#open] = nil
    elseif token.kind == "::" then
      while self.tokens[at].kind == "::" or self.tokens[at].kind == ";" do
        at = at + (self.tokens[at].kind == "::" and 3 or 1)
      end
      open[#open].is_unstructured = open[#open].is_unstructured or not Parser.ends_block[self.tokens[at].kind]
      at = at - 1
    end
    at = at + 1
  end
end

---@param label string
---@return string
function Parser:exit_of(label)
  self.labels[label] = self.labels[label] or ("_Goto%d_"):format(self:new_number())
  return self.labels[label]
end

function Parser:jump()
  local head, outermost = self:take(), self:outermost()
  local first, label = self:peek(), head.kind == "goto" and self:take().text
  local has_values = not label and not Parser.ends_block[first.kind] and first.kind ~= ";"
  if has_values then
    self:expressions()
  end
  if self.owner.is_unstructured or not (label or outermost ~= "nil" or self.owner.returns_early) then
    if has_values then
      self:wrap(first, "pass") -- a tail call would drop this line from error messages
    end
    prefix(head, outermost ~= "nil" and (" %s.jump(%q, %s) "):format(H, head.kind, outermost) or "")
  elseif label then
    prefix(head, (" do if %s:jump() then "):format(self:exit_of(label)))
    suffix(self:previous(), " end end ")
    table.insert(self.exits, self:exit_of(label))
  else
    self.owner.returns_early, head.text = true, (" do if %s:jump("):format(RETURN)
    suffix(self:previous(), (") then return %s:results() end end "):format(RETURN))
    table.insert(self.exits, RETURN)
  end
end

-- Once a function's body has been read.
---@param opening Lexeme the parenthesis after its parameters
---@param closing Lexeme its `end`
function Parser:close_function(opening, closing)
  if self.owner.returns_early then
    suffix(opening, (" local %s = %s.exit('return'); "):format(RETURN, H))
    prefix(closing, (" return %s.pass(%s:finish()) "):format(H, RETURN))
  end
end

---@param statement Statement
---@return string # the outer locals that are assigned from there on, as H.branch takes them
function Parser:assigned_since(statement)
  local construct = { assigned = {}, lines = {} }
  for i = statement.assignments + 1, #self.assignments do
    local variable = self.assignments[i].variable
    if variable.fn == self.fn and variable.place <= statement.locals and not construct.lines[variable] then
      construct.lines[variable] = self.assignments[i].line
      table.insert(construct.assigned, variable)
    end
  end
  return Parser.locals_text(construct)
end

-- Once a block has been read: makes each jump skip what follows it, and passes on those that go further.
---@param statements Statement[]
---@param loop Construct? whose body this is
function Parser:close_block(statements, loop)
  local own, labels, last = {}, {}, #statements
  while last > 0 and (statements[last].first.kind == "::" or statements[last].first.kind == ";") do
    local name = statements[last].label
    labels[name and self:exit_of(name) or ""], last = true, last - 1
  end
  local guarded, rest = nil, ("_Rest%d_"):format(self:new_number())
  for i, statement in ipairs(statements) do
    local seen = {}
    for _, exit in ipairs(statement.exits) do
      if not seen[exit] then
        local leaves_loop = loop and not labels[exit]
        if leaves_loop then
          suffix(statement.last, (" if %s:breaks(%s) then break end "):format(exit, loop and loop.name))
        elseif i < last then
          suffix(statement.last, (" if %s:skips(_Guard_) then goto %s end "):format(exit, rest))
        end
        guarded = guarded or (labels[exit] or i < last and not leaves_loop) and statement or nil
        seen[exit] = true
        if not own[exit] then
          table.insert(labels[exit] and own or self.exits, exit)
          own[exit] = labels[exit]
        end
      end
    end
  end
  if guarded then
    local opening, closing = " do ", (" ::%s:: end _Guard_:finish() "):format(rest)
    for _, exit in ipairs(own) do
      opening, closing = ("%slocal %s = %s.exit('goto') "):format(opening, exit, H), closing .. exit .. ":finish() "
    end
    prefix(guarded.first, ("%slocal _Guard_ = %s.branch(%s) do "):format(opening, H, self:assigned_since(guarded)))
    suffix(statements[#statements].last, closing .. "end ")
  end
end
