-- What the edits do to a row, stored so that a short history writes little. Each allowed token that the bias or the
-- history touches has a *patch* with its new logit. Each tile with such tokens, or with forbidden ones, has a *page*
-- that tells which they are. All other tiles share page 0. Patches are in token order, so counting bits finds one.
--
--   token         0  1  2  3  4  5
--   plain bit     1  0  1  0  0  1     the logit is as it came
--   patched bit   0  1  0  0  1  0     token 1 has the page's first patch, token 4 its second, and 3 is forbidden
local tiles = require "tombola.tiles"

local overlay = {}

overlay.RUN = 2 -- tiles that a GPU thread lays out by itself, between the steps of a prefix sum
overlay.NO_BEST = -0x7f800001 -- the key of -inf

---@class Overlay One row's
---@field pages Tensor of the tiles
---@field words Tensor eight for each page: the plain and the patched bits of each 32 tokens in turn
---@field starts Tensor two for each page: where its patches begin, and a byte for each word's offset from there
---@field bests Tensor for each page, once the patches are settled: the greatest `key_of` their logits
---@field biases Tensor 0, or the `bias_code` of the entry that counts. Once the patches are *settled*, their tokens
---@field values Tensor each token's uses in the output, or once they are settled the bits of its edited logit
---@field is_unused Tensor for each entry of the bias, whether the history lacks its token

--- In host code: room for the overlays of `rows` rows.
---@param edits Edits
---@param rows Value
---@return fun(row: Row): Overlay
function overlay.workspace(edits, rows)
  local a = edits.a
  local count, seen = tiles.count(a.n), a.history_room + (edits.appended and edits.appended.most or 0)
  if edits.has_more then
    seen = where(a.history_window.is_tensor | (a.history_window.value < 0), seen, min(seen, a.history_window.value))
  end
  local room = min(a.biases + where(edits.has_history, seen, 0), a.n)
  local is_dense = edits.has_more and a.given.allowed_tokens | (edits.has_row_mask and a.given.row_mask)
  local most_pages = where(is_dense, count, min(room + (edits.has_more and a.banned_room or 0), count)) + 1
  local all = {
    pages = workspace(i32, rows, count + (overlay.RUN - 1) & -overlay.RUN),
    words = workspace(u32, rows, most_pages * 8), starts = workspace(i32, rows, most_pages * 2 + 2),
    bests = workspace(i32, rows, most_pages),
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

--- An i32 that ranks as a logit does, with NaN above all.
---@param logit Value
---@return Value
function overlay.key_of(logit)
  local bits = bitcast(i32, logit)
  return where(logit ~= logit, i32.highest, bits ~ (bits >> 31 & i32.highest))
end

---@param key Value
---@return Value
function overlay.logit_of(key)
  return bitcast(f32, key ~ (key >> 31 & i32.highest))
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

--- The two words of a page that have a token's bits.
---@param own Overlay
---@param page Value
---@param token Value
---@return Value plain
---@return Value patched
function overlay.words(own, page, token)
  local words = own.words:load((page * 4 + (token >> 5 & 3)) * 2, 2)
  return words[1], words[2]
end

--- The patch of a token that has one, and otherwise the next.
---@param starts Tensor
---@param page Value
---@param word Value the patched bits around the token
---@param token Value
---@return Value
function overlay.find(starts, page, word, token)
  local start = starts:load(page * 2, 2)
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255)) + overlay.earlier(word, token)
end

--- A patch's edit comes in two steps, so that a GPU can read the logit while it waits for the bias.
---@param a table the operator's arguments
---@param row Row
---@param own Overlay
---@return fun(patch: Value): fun(logit: Value, uses: Value): Value
function overlay.adjuster(a, row, own)
  local request = row.request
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
