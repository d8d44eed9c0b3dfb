-- Gives a *patch* to each allowed token that a row's bias or history touches, and clears its bit in a copy of the mask.
-- Patches are in token order, so counting bits finds one, and a tile's patches stand together.
local masses = require "tombola.masses"
local tiles = require "tombola.tiles"

local patching = {}

local IN_PROMPT = 1 << 31
local WINDOW_TILES = 1024 -- the patches of so many tiles are made at a time, in scratch
local NEAR_TALLIES = 512 -- and so many of them are counted there

--- How many entries of a ragged argument count, and whether its length is proper.
---@param row Row
---@param name string
---@param room Value
---@return Value
---@return Value
function patching.length_of(row, name, room)
  local length = row.a.given[name] and row.a[name .. "_length"][row.request] or i64(0)
  return max(min(length, room), 0), (length >= 0) & (length <= room)
end

---@class Patches One row's
---@field plain Tensor a bit for each token that the mask allows and that has no patch, four words a tile
---@field starts Tensor for each tile, where its patches begin, and a byte for each word's offset from there
---@field biases Tensor 1 + the last entry of the bias that names the token, or 0
---@field tallies Tensor each token's uses in the output, and IN_PROMPT if it has any before
---@field logits Tensor the bits of the edited values

---@param starts Tensor
---@param patched Value the bits of the token's word that have patches
---@param token Value
---@return Value
function patching.find(starts, patched, token)
  local start, earlier = starts:load((token >> 7) * 2, 2), patched & (u32(1) << i32(token)) - 1
  return i64(start[1] + (start[2] >> (i32(token) >> 2 & 24) & 255) + i32(popcount(earlier)))
end

---@param word Value
---@param token Value
---@return Value
function patching.has_bit(word, token)
  return word & u32(1) << i32(token) ~= 0
end

---@param row Row
---@param patches Patches
---@return fun(logit: Value, patch: Value): Value
function patching.adjuster(row, patches)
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
  for step in sweep(running:get(), { width = target.gpu and 1 or nil }) do
    patches.biases[i64(base) + step], patches.tallies[i64(base) + step] = 0, 0
  end
  return base + running:get()
end

--- In one lane: the inverse of `find`.
---@param window { touched: Tensor, starts: Tensor }
---@param count Value of tiles
---@param patch Value an i32
---@return Value place of the token in the window
local function place_of(window, count, patch)
  local tile = masses.bisect(function(i)
    return window.starts[i * 2 + 2]
  end, i32(count), patch)
  local skipped, within, word = patch - window.starts[tile * 2], window.starts[tile * 2 + 1], i32(0)
  for j = 1, 3 do
    word = word + i32((within >> 8 * j & 255) <= skipped)
  end
  local bits, bit = window.touched[tile * 4 + word], i32(0)
  skipped = skipped - (within >> 8 * word & 255)
  for _, step in ipairs({ 16, 8, 4, 2, 1 }) do
    bit = bit + where(i32(popcount(bits & (u32(1) << bit + step) - 1)) <= skipped, i32(step), 0)
  end
  return i64((tile * 4 + word) * 32 + bit)
end

--- In a group: builds a row's patches.
---@param row Row
---@param patches Patches
---@return Value has_bad_token
function patching.build(row, patches)
  local a, request, beyond = row.a, row.request, maximum(i64)
  local used = patching.length_of(row, "history", a.history_room)
  local biases = patching.length_of(row, "bias_tokens", a.biases)
  local window = { touched = scratch(u32, WINDOW_TILES * 4), starts = scratch(i32, WINDOW_TILES * 2) }
  local near_tallies, mask = scratch(u32, NEAR_TALLIES), a.mask[request]
  local prompt, tile_count, made = max(min(a.prompt_length[request], used), 0), tiles.count(row.n), i32(0)
  local adjust, logits = patching.adjuster(row, patches), a.logits[row.index]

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
        if patching.has_bit(word, place) then
          local patch = patching.find(window.starts, word, place)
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
      if patching.has_bit(word, place) then
        patches.biases:max(patching.find(window.starts, word, place), i32(entry) + 1)
      end
    end)
    for patch in sweep(min(made - base, NEAR_TALLIES), { width = 1 }) do
      patches.tallies[i64(base) + patch] = near_tallies[patch]
    end
    for step in sweep(made - base, { width = 1 }) do
      local patch = base + i32(step)
      patches.logits[patch] = bitcast(u32, adjust(logits[first + place_of(window, count, patch)], i64(patch)))
    end
  end
  patches.starts[tile_count * 2] = made
  return beyond:get() >= row.n
end

return patching
