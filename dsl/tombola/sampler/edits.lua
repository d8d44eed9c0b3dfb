-- The stage for a grammar mask, a sparse bias and the penalties of a token history.
--
-- A launch ahead of the others gives a *patch* to each allowed token that the bias or the history touches, and clears
-- its bit in a copy of the mask. Patches are in token order, so counting bits finds one, and a tile's patches stand together.
local tiles = require "tombola.tiles"

local edits = {}

local DROPPED = -math.huge
local IN_PROMPT = 1 << 31 -- beside the count of a token's uses in the output
local WINDOW_TILES = 1024 -- the patches of so many tiles are made at a time, in scratch
local NEAR_TALLIES = 512 -- and so many of them are counted there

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
---@field plain Tensor a bit for each token that the mask allows and that has no patch, four words a tile
---@field starts Tensor for each tile, where its patches begin, and a byte for each word's offset from there
---@field biases Tensor 1 + the last entry of the bias that names the token, or 0
---@field tallies Tensor
---@field logits Tensor the bits of the edited values, and until then the tokens

---@param starts Tensor
---@param patched Value the bits of the token's word that have patches
---@param token Value
---@return Value
local function patch_of(starts, patched, token)
  local start, earlier = starts:load((token >> 7) * 2, 2), patched & (u32(1) << i32(token)) - 1
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255) + i32(popcount(earlier)))
end

---@param word Value
---@param token Value
---@return Value
local function has_bit(word, token)
  return word & u32(1) << i32(token) ~= 0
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
    if tally > 0 then
      logit = where(logit > 0, logit / repetition, logit * repetition)
    end
    local uses = i32(tally & (IN_PROMPT - 1))
    return where(uses > 0, logit - frequency * f32(uses) - presence, logit)
  end
end

--- In a group: gives each touched token of a window its patch, from patch `base` on.
---@param patches Patches
---@param window { touched: Tensor, starts: Tensor }
---@param first_tile Value
---@param count Value of tiles
---@param base Value
---@return Value base of the next window
local function lay_out(patches, window, first_tile, count, base)
  local running = prefix_sum(i32)
  for tile in sweep(count, { width = 1 }) do
    local words, within, size = window.touched:load(tile * 4, 4), i32(0), i32(0)
    for j, word in ipairs(words) do
      within, size = within | size << 8 * (j - 1), size + i32(popcount(word))
    end
    local start = { base + running:add(size), within }
    window.starts:store(tile * 2, start)
    patches.starts:store((first_tile + tile) * 2, start)
  end
  for word in sweep(count * 4, { width = 1 }) do
    local bits = window.touched[word]
    if bits ~= 0 then
      local patch = patch_of(window.starts, bits, word * 32)
      while bits ~= 0 do
        patches.logits[patch] = u32(first_tile * tiles.SIZE + word * 32) + u32(popcount((bits - 1) & ~bits))
        bits, patch = bits & (bits - 1), patch + 1
      end
    end
  end
  for step in sweep(running:get(), { width = target.gpu and 1 or nil }) do
    patches.biases[i64(base) + step], patches.tallies[i64(base) + step] = 0, 0
  end
  return base + running:get()
end

--- In a group: builds a row's patches.
---@param row Row
---@param patches Patches
---@return Value has_bad_token
local function build(row, patches)
  local a, request, beyond = row.a, row.request, maximum(i64)
  local used, biases = length_of(row, "history", a.history_room), length_of(row, "bias_tokens", a.biases)
  local window = { touched = scratch(u32, WINDOW_TILES * 4), starts = scratch(i32, WINDOW_TILES * 2) }
  local near_tallies, mask = scratch(u32, NEAR_TALLIES), a.mask[request]
  local prompt, tile_count, made = max(min(a.prompt_length[request], used), 0), tiles.count(row.n), i32(0)

  for first_tile in range(0, tile_count, WINDOW_TILES) do
    local count, first, base = min(tile_count - first_tile, WINDOW_TILES), first_tile * tiles.SIZE, made
    local size = min(row.n - first, WINDOW_TILES * tiles.SIZE)
    local function each_entry(name, start, stop, visit)
      local tokens = a[name][request]
      tiles.glance(stop - start, name == "history" and 4 or 1, function(step, is_new)
        local token = tokens[start + step]
        beyond:add(token)
        if (u64(token - first) < u64(size)) & is_new then
          visit(i64(i32(token - first)), start + step)
        end
      end)
    end
    local function touch(place)
      window.touched:union(place >> 5, u32(1) << place)
    end
    local function tally(how, amount)
      return function(place)
        local word = window.touched[place >> 5]
        if has_bit(word, place) then
          local patch = patch_of(window.starts, word, place)
          if patch - i64(base) < NEAR_TALLIES then
            near_tallies[how](near_tallies, patch - i64(base), amount)
          else
            patches.tallies[how](patches.tallies, patch, amount)
          end
        end
      end
    end

    for word in sweep(count * 4, { width = target.gpu and 4 or nil }) do
      window.touched[word] = 0
    end
    for patch in sweep(NEAR_TALLIES) do
      near_tallies[patch] = 0
    end
    each_entry("history", 0, used, touch)
    each_entry("bias_tokens", 0, biases, touch)
    for word in sweep((size + 31) >> 5, { unroll = 2, streaming = true }) do
      local allowed, touched = u32(u32.highest), window.touched[word]
      if a.given.mask then
        allowed = mask[first_tile * 4 + word]
      end
      window.touched[word], patches.plain[first_tile * 4 + word] = allowed & touched, allowed & ~touched
    end
    made = lay_out(patches, window, first_tile, count, base)
    each_entry("history", 0, prompt, tally("union", IN_PROMPT))
    each_entry("history", prompt, used, tally("add", 1))
    each_entry("bias_tokens", 0, biases, function(place, entry)
      local word = window.touched[place >> 5]
      if has_bit(word, place) then
        patches.biases:max(patch_of(window.starts, word, place), i32(entry) + 1)
      end
    end)
    for patch in sweep(min(made - base, NEAR_TALLIES), { width = 1 }) do
      patches.tallies[i64(base) + patch] = near_tallies[patch]
    end
  end
  patches.starts[tile_count * 2] = made

  local adjust, logits = adjuster(row, patches), a.logits[row.index]
  for patch in sweep(made, { width = 1, unroll = 2 }) do
    patches.logits[patch] = bitcast(u32, adjust(logits[i64(patches.logits[patch])], patch))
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
  local plain_bits, starts = workspace(u32, rows, count * 4), workspace(i32, rows, count * 2 + 2)
  local biases, tallies, logits = workspace(i32, rows, room), workspace(u32, rows, room), workspace(u32, rows, room)
  local has_bad_token = workspace(u8, rows)

  local function patches_of(row)
    local r = row.index
    return { plain = plain_bits[r], starts = starts[r], biases = biases[r], tallies = tallies[r], logits = logits[r] }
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

  function stage.allows(row)
    local is_proper = select(2, length_of(row, "history", a.history_room))
      & select(2, length_of(row, "bias_tokens", a.biases))
    if a.given.history then
      for _, name in ipairs({ "prompt_length", "repetition_penalty", "frequency_penalty", "presence_penalty" }) do
        is_proper = is_proper & a[name]:allows(a[name][row.request])
      end
    end
    return is_proper
  end

  function stage.check_tokens(row)
    row:refuse(is_patched and a.n > 0 and has_bad_token[row.index] == 1, "bad_token")
  end

  --- Reads a token's words of allowed and of patched bits. The branches only load, so that a GPU waits once.
  local function word_reader(row)
    local mask, plain = a.mask[row.request], plain_bits[row.index]
    return function(token)
      local allowed, unpatched = u32(u32.highest), u32(u32.highest)
      if a.given.mask then
        allowed = mask[token >> 5]
      end
      if is_patched then
        unpatched = plain[token >> 5]
      end
      return allowed, allowed & ~unpatched
    end
  end

  function stage.mapper(row)
    local patches = patches_of(row)
    local adjust, words_of = adjuster(row, patches), word_reader(row)
    return function(logit, token)
      local allowed, patched = words_of(token)
      if has_bit(patched, token) then
        logit = adjust(logit, patch_of(patches.starts, patched, token))
      end
      return where(has_bit(allowed, token), logit, DROPPED)
    end
  end

  function stage.first(row, plain)
    local patches, source, mask, words_of = patches_of(row), {}, a.mask[row.request], word_reader(row)
    function source.read(token)
      local logit, allowed, patched = plain.read(token), words_of(token)
      if has_bit(patched, token) then
        logit = bitcast(f32, patches.logits[patch_of(patches.starts, patched, token)])
      end
      return where(has_bit(allowed, token), logit, DROPPED)
    end
    function source.roughly(token)
      local logit, allowed, patched = plain.read(token), words_of(token)
      return where(has_bit(patched, token), math.huge, where(has_bit(allowed, token), logit, DROPPED))
    end
    local function each_edited(tile, length, hints, visit)
      local first, stop = i32(0), i32(0)
      if is_patched then
        first, stop = patches.starts[tile * 2], patches.starts[tile * 2 + 2]
      end
      for i in sweep(length, hints) do
        local logit, word = plain.read(tile * tiles.SIZE + i), u32(u32.highest)
        if is_patched then
          word = patches.plain:from(tile * 4)[i >> 5]
        elseif a.given.mask then
          word = mask:from(tile * 4)[i >> 5]
        end
        visit(where(has_bit(word, i), logit, DROPPED))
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
