-- The stage for a grammar mask, a sparse bias and the penalties of a token history.
--
-- A launch ahead of the others sets a bit for each token that the bias or the history touches, and gives each a
-- *patch*. Patches are in token order, so counting bits finds one, and a tile's patches stand together.
local tiles = require "tombola.tiles"

local edits = {}

local DROPPED = -math.huge
local IN_HISTORY = 1 << 31 -- beside the count of a token's uses in the output

--- The arguments that `edits.stage` reads.
---@return table[]
function edits.arguments()
  return {
    input("mask", u32, { "requests", "mask_words" }, { optional = true, any_sign = true,
      doc = "Bit t % 32 of word t / 32 is 1 if token t is allowed." }),
    ragged("bias_tokens", index, { "requests", "biases" }, { optional = true, doc = "Negative entries are padding." }),
    input("bias_values", f32, { "requests", "biases" }, { optional = true,
      doc = "Added to the logits of bias_tokens." }),
    ragged("history", index, { "requests", "history_room" }, { optional = true,
      doc = "The prompt, then the output so far. Negative entries are padding." }),
    per_row("prompt_length", i64, "requests", { default = 0, min = 0,
      doc = "The frequency and presence penalties skip this much of the history." }),
    per_row("repetition_penalty", f32, "requests", { default = 1, above = 0, finite = true,
      doc = "Divides the positive logits of the tokens in history, and multiplies the others." }),
    per_row("frequency_penalty", f32, "requests", { default = 0, finite = true,
      doc = "Taken off a logit for each use of the token in the output." }),
    per_row("presence_penalty", f32, "requests", { default = 0, finite = true,
      doc = "Taken off the logits of the tokens in the output." }),
  }
end

--- How many entries of a ragged argument count, and whether its length is proper.
---@param row Row
---@param name string
---@param room Value
---@return Value
---@return Value
local function length_of(row, name, room)
  local length = row.a.given[name] and row.a[name .. "_length"][row.request] or i64(0)
  return max(min(length, room), 0), (length >= 0) & (length <= room)
end

---@class Patches One row's
---@field touched Tensor a bit per token, four words a tile
---@field starts Tensor for each tile, where its patches begin, and a byte for each word's offset from there
---@field biases Tensor 1 + the last entry of the bias that names the token, or 0
---@field tallies Tensor
---@field logits Tensor the bits of the edited values. Until then: twice the token, plus 1 if it is in the history

---@param patches Patches
---@param token Value
---@return Value
local function patch_of(patches, token)
  local earlier = patches.touched[token >> 5] & (u32(1) << i32(token)) - 1
  local start = patches.starts:load((token >> 7) * 2, 2)
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255) + i32(popcount(earlier)))
end

---@param words Tensor
---@param token Value
---@return Value
local function has_bit(words, token)
  return words[token >> 5] & u32(1) << i32(token) ~= 0
end

---@param row Row
---@param patches Patches
---@return fun(logit: Value, patch: Value): Value
local function adjuster(row, patches)
  local a, request = row.a, row.request
  local repetition, frequency = a.repetition_penalty[request], a.frequency_penalty[request]
  local presence = a.presence_penalty[request]
  return function(logit, patch)
    local bias, tally = patches.biases[patch] - 1, patches.tallies[patch]
    if bias >= 0 then
      logit = logit + a.bias_values[request][bias]
    end
    if tally >= IN_HISTORY then
      logit = where(logit > 0, logit / repetition, logit * repetition)
    end
    return where(tally > IN_HISTORY, logit - frequency * f32(i32(tally - IN_HISTORY)) - presence, logit)
  end
end

---@param row Row
---@return fun(logit: Value, token: Value): Value
local function masker(row)
  local mask = row.a.mask[row.request]
  return function(logit, token)
    if row.a.given.mask then
      logit = where(has_bit(mask, token), logit, DROPPED)
    end
    return logit
  end
end

--- In a group: builds a row's patches.
---@param row Row
---@param patches Patches
---@return Value has_bad_token
local function build(row, patches)
  local a, request, beyond = row.a, row.request, maximum(i64)
  local used, biases = length_of(row, "history", a.history_room), length_of(row, "bias_tokens", a.biases)
  -- Bad tokens are clamped, not passed over, so that a GPU can have several lookups in flight.
  local function each_entry(name, length, visit)
    local tokens = a[name][request]
    for entry in sweep(length, { width = 1, unroll = name == "history" and 4 or 1 }) do
      local token = tokens[entry]
      beyond:add(token)
      visit(entry, min(max(token, 0), row.n - 1), u64(token) < u64(row.n))
    end
  end
  local function each_of_both(visit)
    each_entry("history", used, function(...)
      visit(true, ...)
    end)
    each_entry("bias_tokens", biases, function(...)
      visit(false, ...)
    end)
  end

  for word in sweep(#patches.touched) do
    patches.touched[word] = 0
  end
  for patch in sweep(min(used + biases, row.n)) do
    patches.biases[patch], patches.tallies[patch], patches.logits[patch] = 0, 0, 0
  end
  each_of_both(function(_, _, token, is_proper)
    if is_proper then
      patches.touched:union(token >> 5, u32(1) << token)
    end
  end)

  local running = prefix_sum(i32)
  for tile in sweep(tiles.count(row.n), { width = 1 }) do
    local within, size = i32(0), i32(0)
    for j, word in ipairs(patches.touched:load(tile * 4, 4)) do
      within, size = within | size << 8 * (j - 1), size + i32(popcount(word))
    end
    patches.starts:store(tile * 2, { running:add(size), within })
  end
  patches.starts[tiles.count(row.n) * 2] = running:get()

  local prompt = a.prompt_length[request]
  each_of_both(function(is_history, entry, token, is_proper)
    local patch = patch_of(patches, token)
    if is_proper then
      patches.logits:max(patch, u32(token) * 2 + (is_history and 1 or 0))
      if not is_history then
        patches.biases:max(patch, i32(entry) + 1)
      elseif entry >= prompt then
        patches.tallies:add(patch, 1)
      end
    end
  end)

  local adjust, masked, logits = adjuster(row, patches), masker(row), a.logits[row.index]
  for patch in sweep(running:get(), { width = 1, unroll = 4 }) do
    local token = i64(patches.logits[patch] >> 1)
    patches.tallies[patch] = patches.tallies[patch] | patches.logits[patch] << 31
    patches.logits[patch] = bitcast(u32, masked(adjust(logits[token], patch), token))
  end
  return beyond:get() >= row.n
end

--- In host code: the stage. It is fastest as the first.
---@param a table the operator's arguments
---@return Stage
function edits.stage(a)
  expect(not a.given.mask or a.mask_words >= ceil_div(a.n, 32), "mask has {} words a row, but {} tokens need {}",
    a.mask_words, a.n, ceil_div(a.n, 32))
  expect(a.given.bias_tokens == a.given.bias_values, "bias_tokens and bias_values must be given together")
  expect(a.biases + a.history_room < 1 << 31, "history and bias_tokens must have fewer than 2^31 entries a row")

  local is_patched = a.given.history | a.given.bias_tokens
  expect(not is_patched or a.n <= 1 << 31, "a history or a bias needs at most 2^31 tokens, and there are {}", a.n)
  local rows, room, count = where(is_patched, a.rows, 0), min(a.biases + a.history_room, a.n), tiles.count(a.n)
  local touched, starts = workspace(u32, rows, count * 4), workspace(i32, rows, count * 2 + 2)
  local biases, tallies, logits = workspace(i32, rows, room), workspace(u32, rows, room), workspace(u32, rows, room)
  local has_bad_token = workspace(u8, rows)

  local function patches_of(row)
    local r = row.index
    return { touched = touched[r], starts = starts[r], biases = biases[r], tallies = tallies[r], logits = logits[r] }
  end

  local stage = { is_off = not (is_patched | a.given.mask) }
  stage.checked = { a.history_length, a.bias_tokens_length, a.prompt_length, a.repetition_penalty, a.frequency_penalty,
    a.presence_penalty }

  function stage.prepare(each_row)
    if is_patched and a.n > 0 then
      each_row(function(row)
        has_bad_token[row.index] = u8(build(row, patches_of(row)))
      end)
    end
  end

  function stage.check(row)
    local is_proper = select(2, length_of(row, "history", a.history_room))
      & select(2, length_of(row, "bias_tokens", a.biases))
    if a.given.history then
      for _, name in ipairs({ "prompt_length", "repetition_penalty", "frequency_penalty", "presence_penalty" }) do
        is_proper = is_proper & a[name]:allows(a[name][row.request])
      end
    end
    row:refuse(not is_proper, "bad_parameter")
  end

  function stage.check_tokens(row)
    row:refuse(is_patched and a.n > 0 and has_bad_token[row.index] == 1, "bad_token")
  end

  function stage.mapper(row)
    local patches, masked = patches_of(row), masker(row)
    local adjust = adjuster(row, patches)
    return function(logit, token)
      if is_patched and has_bit(patches.touched, token) then
        logit = adjust(logit, patch_of(patches, token))
      end
      return masked(logit, token)
    end
  end

  function stage.first(row, plain)
    local patches, masked = patches_of(row), masker(row)
    local source, mask = {}, a.mask[row.request]
    function source.read(token)
      local logit = masked(plain.read(token), token)
      if is_patched and has_bit(patches.touched, token) then
        logit = bitcast(f32, patches.logits[patch_of(patches, token)])
      end
      return logit
    end
    local function each_edited(tile, length, hints, visit)
      -- All is loaded before anything is used, so that a GPU waits for memory once.
      local first = is_patched and patches.starts[tile * 2] or 0
      local stop = is_patched and patches.starts[tile * 2 + 2] or 0
      for i in sweep(length, hints) do
        local token = tile * tiles.SIZE + i
        local logit, allowed = plain.read(token), a.given.mask and mask[token >> 5] or u32.highest
        local patched = is_patched and patches.touched[token >> 5] or 0
        visit(where(allowed & ~patched & u32(1) << i32(token) ~= 0, logit, DROPPED))
      end
      for j in sweep(stop - first, { width = 1 }) do
        visit(bitcast(f32, patches.logits[i64(first) + j]))
      end
    end
    function source.each(tile, length, hints, visit)
      if target.gpu then
        each_edited(tile, length, hints, visit)
      elseif stage.is_off then
        plain.each(tile, length, hints, visit)
      else
        each_edited(tile, length, { unroll = hints.unroll and 4 }, visit)
      end
    end
    return source
  end

  return stage
end

return edits
