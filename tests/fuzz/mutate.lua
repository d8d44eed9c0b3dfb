-- Damaged copies of the random programs. Most edits keep the syntax, so that they reach what lies behind the parser.
local choose = require("choose")
local expressions = require("expressions")
local lex = require("language.lexer")
local chance, one = choose.chance, choose.one

local mutate = {}

local function words(text)
  local list = {}
  for word in text:gmatch("%S+") do
    list[#list + 1] = word
  end
  return list
end

local operators = words("+ - * / // % ^ & | ~ << >> .. == ~= < <= > >= and or")
local literals = words([=[0 1 -1 3 17 32 64 0.5 1e308 0x7fffffffffffffff 0x8000000000000000 (0/0) math.huge nil true
  false "" "\0" "\z\u{7FFFFFFF}" [==[]]]==] {} {{}} ... a f16 boolean print .5e+1 0xA.8p-1]=])
local statements = { "break", "do break end", "do return end", "goto done", "::done::", ";", "(print)()",
  "local _ENV = {}", "local c <close> = nil", "function a.b:c(...) return ... end", "repeat local z until z == nil",
  "--[==[\n]==]", "_ = 'a\\\nb'", "_ = a[ [[b]] ] 'c' {}", "if false then elseif nil then else end" }

local is_operator = {}
for _, operator in ipairs(operators) do
  is_operator[operator] = true
end

local function similar(token, tokens)
  if is_operator[token.kind] then
    return one(operators)
  elseif token.kind == "literal" or token.kind == "string" or chance(0.15) then
    return one(literals)
  end
  return choose.among(tokens, function(other) return other.kind == token.kind end).text
end

local function edit_token(source)
  local tokens, pieces = lex(source), {}
  local token = one(tokens)
  token.text = chance(0.9) and similar(token, tokens) or chance(0.5) and "" or one(tokens).text .. " " .. token.text
  for position, each in ipairs(tokens) do
    local is_tight = each.space == " " and chance(0.1) and (each.text:find("^[(\"'{),]") or each.kind == "eof")
    pieces[position] = (is_tight and "" or each.space) .. each.text
  end
  return table.concat(pieces)
end

local function edit_lines(source)
  local lines = {}
  for line in source:gmatch("[^\n]*") do
    lines[#lines + 1] = line
  end
  local from, kind = math.random(#lines), math.random(5)
  local to = math.max(1, math.min(#lines, from + math.random(-8, 8)))
  if kind == 1 then
    table.insert(lines, to, table.remove(lines, from))
  elseif kind == 2 then
    table.insert(lines, to, lines[from])
  elseif kind == 3 then
    table.insert(lines, to, one(statements))
  else
    from, to = math.min(from, to), math.max(from, to)
    lines[from] = one({ "for _ in sweep(3) do", "for _ in range(a.n) do", "for _ = 1, 2 do", "if a.n > 2 then",
      "while true do", "for _ in groups(2) do" }) .. " " .. lines[from]
    lines[to] = lines[to] .. (chance(0.5) and " if a.n > 1 then break end" or "") .. " end"
  end
  return table.concat(lines, "\n")
end

local function edit_bytes(source)
  local at = math.random(#source)
  return source:sub(1, at - 1) .. (chance(0.8) and string.char(math.random(0, 255)) .. source:sub(at + 1) or "")
end

local function damaged(source, edits)
  source = source:gsub("\r\n", "\n")
  while edits > 0 do
    local edited = (chance(0.5) and edit_token or edit_lines)(source)
    if load(edited) then
      source, edits = edited, edits - 1
    end
  end
  return chance(0.1) and edit_bytes(source) or source
end

function mutate.definition(seed)
  local source = require("program")(seed, 6)
  return expressions.helpers .. damaged(source, math.random(2))
end

function mutate.lua(seed)
  return damaged(seed % 2 == 0 and require("plain")(seed) or require("program")(seed, 2), math.random(3))
end

return mutate
