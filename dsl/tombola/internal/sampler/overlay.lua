-- Each allowed token that a row's bias or history touches has a *patch*. Each tile with patches has a *page*: its words
-- of the mask, with those tokens' bits cleared. Patches and pages are in token order, so counting bits finds a patch.
-- All other tiles share page 0, whose bits are all set, so that a short history writes little.
local tiles = require "tombola.tiles"

local patches = {}

patches.RUN = 2 -- tiles that a GPU thread lays out by itself, between the steps of a prefix sum

---@class Pages
---@field words Tensor four for each page
---@field starts Tensor two for each page: where its patches begin, and a byte for each word's offset from there

---@class Patches: Pages One row's
---@field pages Tensor of the tiles
---@field biases Tensor 0, or 2 * (1 + the last entry of the bias that names the token), and 1 if the history does not
---@field values Tensor each token's uses in the output, or once they are *settled* the bits of its edited logit
---@field is_unused Tensor for each entry of the bias, whether the history lacks its token

--- In host code: room for the patches of `rows` rows.
---@param a table the operator's arguments
---@param rows Value
---@return fun(row: Row): Patches
function patches.workspace(a, rows)
  local room, count = min(a.biases + a.history_room, a.n), tiles.count(a.n)
  local most_pages = min(room, count) + 1
  local all = {
    pages = workspace(i32, rows, count + (patches.RUN - 1) & -patches.RUN),
    words = workspace(u32, rows, most_pages * 4), starts = workspace(i32, rows, most_pages * 2 + 2),
    biases = workspace(u32, rows, room), values = workspace(u32, rows, room), is_unused = workspace(u8, rows, a.biases),
  }
  return function(row)
    local own = {}
    for name, buffer in pairs(all) do
      own[name] = buffer[row.index]
    end
    return own
  end
end

---@param word Value
---@param token Value
---@return Value
function patches.has_bit(word, token)
  return word & u32(1) << i32(token) ~= 0
end

--- How many of a word's bits come before a token's.
---@param word Value
---@param token Value
---@return Value
function patches.earlier(word, token)
  return i64(popcount(word & (u32(1) << i32(token)) - 1))
end

--- The word of a page that has a token's bit.
---@param pages Pages
---@param page Value
---@param token Value
---@return Value
function patches.word(pages, page, token)
  return pages.words[page * 4 + (token >> 5 & 3)]
end

--- The patch of a token that has one, and otherwise the next.
---@param pages Pages
---@param page Value
---@param word Value the bits of the token's word that have patches
---@param token Value
---@return Value
function patches.find(pages, page, word, token)
  local start = pages.starts:load(page * 2, 2)
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255)) + patches.earlier(word, token)
end

--- A patch's edit comes in two steps, so that a GPU can read the logit while it waits for the bias.
---@param row Row
---@param own Patches
---@return fun(patch: Value): fun(logit: Value, uses: Value): Value
function patches.adjuster(row, own)
  local a, request = row.a, row.request
  local repetition, frequency = a.repetition_penalty[request], a.frequency_penalty[request]
  local presence = a.presence_penalty[request]
  return function(patch)
    local code = own.biases[patch]
    local bias = code > 0 and a.bias_values[request][(code >> 1) - 1] or f32(0)
    return function(logit, uses)
      logit = where(code > 0, logit + bias, logit)
      if code & 1 == 0 then
        logit = where(logit > 0, logit / repetition, logit * repetition)
      end
      return where(uses > 0, logit - frequency * f32(i32(uses)) - presence, logit)
    end
  end
end

return patches
