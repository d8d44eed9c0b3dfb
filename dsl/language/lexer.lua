-- Splits Lua source, which `load` has already accepted, into tokens. Each token keeps the white space and
-- comments before it, so joining them gives the source back with every line in place.

---@class Lexeme
---@field kind string "name", "literal", "eof", or the keyword or symbol itself
---@field text string
---@field space string
---@field line integer
---@field before string? text that the rewriter inserts
---@field after string?
---@field is_unstructured boolean? of `function`: it has a label in the middle of a block
---@field returns_early boolean? of `function`: it returns from inside a branch or a loop

local keywords = {}
for word in ([[and break do else elseif end false for function goto if in local nil not or repeat return then
  true until while]]):gmatch("%a+") do
  keywords[word] = true
end

local long_symbols = {}
for symbol in ("... .. == ~= <= >= << >> // ::"):gmatch("%S+") do
  long_symbols[symbol] = true
end

---@param source string
---@param at integer
---@return integer? last the end of the long bracket that opens at `at`, if one does
local function long_bracket_end(source, at)
  local level = source:match("^%[(=*)%[", at)
  return level and select(2, source:find("]" .. level .. "]", at, true))
end

---@param source string
---@param at integer
---@return integer
local function skip_space(source, at)
  while true do
    at = source:find("%S", at) or #source + 1
    if source:sub(at, at + 1) ~= "--" then
      return at
    end
    at = (long_bracket_end(source, at + 2) or source:find("\n", at, true) or #source) + 1
  end
end

---@param source string
---@param at integer
---@return integer
local function string_end(source, at)
  local stop = "[\\" .. source:sub(at, at) .. "]"
  at = assert(source:find(stop, at + 1))
  while source:sub(at, at) == "\\" do
    at = assert(source:find(stop, at + 2))
  end
  return at
end

---@param source string
---@param at integer
---@return integer
local function number_end(source, at)
  local exponent = source:find("^0[xX]", at) and "^[pP][+-]" or "^[eE][+-]"
  while source:find("^[%w.]", at) do
    at = at + (source:find(exponent, at) and 2 or 1)
  end
  return at - 1
end

---@param source string
---@param at integer
---@return string kind, integer last
local function scan(source, at)
  local word = source:match("^[%a_][%w_]*", at)
  if word then
    return keywords[word] and word or "name", at + #word - 1
  elseif source:find("^%.?%d", at) then
    return "literal", number_end(source, at)
  elseif source:find("^[\"']", at) then
    return "string", string_end(source, at)
  end
  local last = long_bracket_end(source, at)
  if last then
    return "string", last
  end
  for length = 3, 2, -1 do
    local symbol = source:sub(at, at + length - 1)
    if long_symbols[symbol] then
      return symbol, at + #symbol - 1
    end
  end
  return source:sub(at, at), at
end

---@param source string with "\n" line ends
---@return Lexeme[]
return function(source)
  local tokens, at, line = {}, 1, 1
  repeat
    local first = skip_space(source, at)
    local kind, last = "eof", #source
    if first <= #source then
      kind, last = scan(source, first)
    end
    local space, text = source:sub(at, first - 1), source:sub(first, last)
    line = line + select(2, space:gsub("\n", ""))
    tokens[#tokens + 1] = { kind = kind, text = text, space = space, line = line }
    if kind == "string" then
      line = line + select(2, text:gsub("\n", ""))
    end
    at = last + 1
  until kind == "eof"
  return tokens
end
