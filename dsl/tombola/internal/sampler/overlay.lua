-- Each allowed token that a row's bias or history touches has a *patch*. Each tile with patches has a *page*: its words
-- of the mask, with those tokens' bits cleared. Patches and pages are in token order, so counting bits finds a patch.
-- All other tiles share page 0, whose bits are all set, so that a short history writes little.
local tiles = require "tombola.tiles"

local overlay = {}

overlay.RUN = 2 -- tiles that a GPU thread lays out by itself, between the steps of a prefix sum

---@class Pages
---@field words Tensor four for each page
---@field starts Tensor two for each page: where its patches begin, and a byte for each word's offset from there

---@class Patches: Pages One row's
---@field pages Tensor of the tiles
---@field biases Tensor 0, or the `bias_code` of the entry that counts. Once the patches are *settled*, their tokens
---@field values Tensor each token's uses in the output, or once they are settled the bits of its edited logit
---@field is_unused Tensor for each entry of the bias, whether the history lacks its token

--- In host code: room for the patches of `rows` rows.
---@param a table the operator's arguments
---@param rows Value
---@param has_history Value
---@return fun(row: Row): Patches
function overlay.workspace(a, rows, has_history)
  local room, count = min(a.biases + where(has_history, a.history_room, 0), a.n), tiles.count(a.n)
  local most_pages = min(room, count) + 1
  local all = {
    pages = workspace(i32, rows, count + (overlay.RUN - 1) & -overlay.RUN),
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

--- Reads a row's mask by words. It may end before the row does, and allows nothing from there on.
---@param row Row
---@return fun(word: Value): Value
function overlay.mask_of(row)
  local a = row.job.a
  local mask, last = a.mask[row.request], i32(min(a.mask_words, i32.highest)) - 1
  return function(word)
    return where(i32(word) <= last, mask[min(i32(word), last)], 0)
  end
end

--- Of a token's entries in the bias, that with the greatest code counts: a ban, and otherwise the last.
---@param entry Value
---@param bias Value
---@param is_unused Value 1 if the history lacks the token
---@return Value
function overlay.bias_code(entry, bias, is_unused)
  return u32(bias == -math.huge) << 31 | u32(entry + 1) << 1 | u32(is_unused)
end

---@param word Value
---@param token Value
---@return Value
function overlay.has_bit(word, token)
  return word & u32(1) << i32(token) ~= 0
end

--- How many of a word's bits come before a token's.
---@param word Value
---@param token Value
---@return Value
function overlay.earlier(word, token)
  return i64(popcount(word & (u32(1) << i32(token)) - 1))
end

--- The word of a page that has a token's bit.
---@param pages Pages
---@param page Value
---@param token Value
---@return Value
function overlay.word(pages, page, token)
  return pages.words[page * 4 + (token >> 5 & 3)]
end

--- The patch of a token that has one, and otherwise the next.
---@param pages Pages
---@param page Value
---@param word Value the bits of the token's word that have overlay
---@param token Value
---@return Value
function overlay.find(pages, page, word, token)
  local start = pages.starts:load(page * 2, 2)
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255)) + overlay.earlier(word, token)
end

--- A patch's edit comes in two steps, so that a GPU can read the logit while it waits for the bias.
---@param row Row
---@param own Patches
---@return fun(patch: Value): fun(logit: Value, uses: Value): Value
function overlay.adjuster(row, own)
  local a, request = row.job.a, row.request
  local repetition, frequency = a.repetition_penalty[request], a.frequency_penalty[request]
  local presence = a.presence_penalty[request]
  return function(patch)
    local code = own.biases[patch]
    local bias = code > 0 and a.bias_values[request][(code << 1 >> 2) - 1] or f32(0)
    return function(logit, uses)
      logit = where(code > 0, logit + bias, logit)
      if code & 1 == 0 then
        logit = where(logit > 0, logit / repetition, logit * repetition)
      end
      return where(uses > 0, logit - frequency * f32(i32(uses)) - presence, logit)
    end
  end
end

return overlay
