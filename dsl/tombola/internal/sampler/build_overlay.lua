-- Makes a row's patches. It takes a *window* of the row at a time, where each tile has a page of its own in scratch.
-- The bits of those pages mark the tokens that have patches.
local cdf = require "tombola.internal.cdf"
local overlay = require "tombola.internal.sampler.overlay"
local tiles = require "tombola.tiles"

local build_overlay = {}

local WINDOW_TILES = 1024
local NEAR_TALLIES = 512 -- so many of a window's patches are counted in scratch
local PAGE_SHIFT = 20 -- one sum counts a window's pages above this bit, and its patches below

---@class Window: Pages
---@field first_tile Value
---@field count Value of tiles
---@field first Value token
---@field size Value in tokens

--- How many entries of a ragged argument count, and whether its length is proper.
---@param row Row
---@param name string
---@param room Value
---@return Value
---@return Value
function build_overlay.length_of(row, name, room)
  local length = row.job.a.given[name] and row.job.a[name .. "_length"][row.request] or i64(0)
  return max(min(length, room), 0), (length >= 0) & (length <= room)
end

--- In one lane: parts the tokens that the mask allows in some tiles of a window.
---@param row Row
---@param window Window
---@param first Value the first tile's first word
---@param count integer of tiles
---@return Value[] patched
---@return Value[] plain
local function part_words(row, window, first, count)
  local patched, plain = window.words:load(first, count * 4), {}
  local mask = overlay.mask_of(row)
  local function read_mask(word, is_needed)
    local allowed = u32(u32.highest)
    if is_needed then
      allowed = mask(window.first_tile * 4 + first + (word - 1))
    end
    return allowed
  end
  for j = 1, count * 4, 4 do
    -- A GPU saves a read where nothing is marked, and a CPU would only guess the branch wrong.
    local is_marked = patched[j] | patched[j + 1] | patched[j + 2] | patched[j + 3] ~= 0
    local is_needed = row.job.a.given.mask & (not target.gpu or is_marked)
    for word = j, j + 3 do
      plain[word] = read_mask(word, is_needed)
    end
  end
  for word, allowed in ipairs(plain) do
    patched[word], plain[word] = allowed & patched[word], allowed & ~patched[word]
  end
  window.words:store(first, patched)
  return patched, plain
end

--- In a group: gives each marked token of a window its patch, and each tile that has some its page.
---@param row Row
---@param own Patches
---@param window Window
---@param first_patch Value
---@param first_page Value
---@return Value next_patch
---@return Value next_page
local function lay_out(row, own, window, first_patch, first_page)
  local running, run = prefix_sum(i32), target.gpu and overlay.RUN or 1
  local function after(counts)
    return first_patch + (counts & (1 << PAGE_SHIFT) - 1), first_page + (counts >> PAGE_SHIFT)
  end
  for step in sweep((window.count + (run - 1)) // run, { width = 1 }) do
    local words, plain = part_words(row, window, step * (run * 4), run)
    local sizes, offsets, total = {}, {}, i32(0)
    for j = 1, run do
      local bytes, size = i32(0), i32(0)
      for word = 0, 3 do
        bytes, size = bytes | size << 8 * word, size + i32(popcount(words[j * 4 - 3 + word]))
      end
      offsets[j], sizes[j] = bytes, size + (min(size, 1) << PAGE_SHIFT)
      total = total + sizes[j]
    end
    local before, starts, pages = running:add(total), {}, {}
    for j = 1, run do
      local start, page = after(before)
      if sizes[j] > 0 then
        own.words:store(i64(page) * 4, { table.unpack(plain, j * 4 - 3, j * 4) })
        own.starts:store(i64(page) * 2, { start, offsets[j] })
      end
      starts[j * 2 - 1], starts[j * 2] = start, offsets[j]
      pages[j], before = where(sizes[j] > 0, page, 0), before + sizes[j]
    end
    window.starts:store(step * (run * 2), starts)
    own.pages:store(window.first_tile + step * run, pages)
  end
  return after(running:get())
end

--- In one lane: the inverse of `overlay.find`.
---@param window Window
---@param patch Value an i32
---@return Value token
local function token_of(window, patch)
  local tile = cdf.bisect(function(i)
    return window.starts[i * 2 + 2]
  end, i32(window.count), patch)
  local skipped, offsets, word = patch - window.starts[tile * 2], window.starts[tile * 2 + 1], i32(0)
  for j = 1, 3 do
    word = word + i32((offsets >> 8 * j & 255) <= skipped)
  end
  local bits, bit = window.words[tile * 4 + word], i32(0)
  skipped = skipped - (offsets >> 8 * word & 255)
  for _, step in ipairs({ 16, 8, 4, 2, 1 }) do
    bit = bit + where(i32(popcount(bits & (u32(1) << bit + step) - 1)) <= skipped, i32(step), 0)
  end
  return window.first + i64((tile * 4 + word) * 32 + bit)
end

--- In a group: builds a row's patches.
---@param row Row
---@param own Patches
---@param settles boolean whether to apply the edits to the logits in memory, which no earlier stage then changes
---@return Value has_bad_token
function build_overlay.build(row, own, settles)
  local a, request, greatest = row.job.a, row.request, maximum(i64)
  local has_penalty = (a.repetition_penalty[request] ~= 1) | (a.frequency_penalty[request] ~= 0)
    | (a.presence_penalty[request] ~= 0)
  local used = where(has_penalty, (build_overlay.length_of(row, "history", a.history_room)), 0)
  local biases = build_overlay.length_of(row, "bias_tokens", a.biases)
  local words, starts = scratch(u32, WINDOW_TILES * 4), scratch(i32, WINDOW_TILES * 2)
  local near_tallies = scratch(u32, NEAR_TALLIES)
  local prompt, tile_count = max(min(a.prompt_length[request], used), 0), tiles.count(row.n)
  local adjuster, logits, made, next_page = overlay.adjuster(row, own), a.logits[row.index], i32(0), i32(1)

  for first_tile in range(0, tile_count, WINDOW_TILES) do
    local first, base = first_tile * tiles.SIZE, made
    local window = { words = words, starts = starts, first_tile = first_tile, first = first,
      count = min(tile_count - first_tile, WINDOW_TILES), size = min(row.n - first, WINDOW_TILES * tiles.SIZE) }

    local function each_entry(name, start, stop, visit)
      local tokens = a[name][request]
      tiles.glance(stop - start, name == "history" and 4 or 1, function(step, is_new)
        local token = tokens[start + step]
        if name == "bias_tokens" then
          greatest:add(token)
        end
        if (u64(token - first) < u64(window.size)) & is_new then
          visit(i64(i32(token - first)), start + step)
        end
      end)
    end
    local function mark(place)
      words:union(place >> 5, u32(1) << place)
    end
    local function each_patched(name, start, stop, visit)
      each_entry(name, start, stop, function(place, entry)
        local word = words[place >> 5]
        if overlay.has_bit(word, place) then
          visit(overlay.find(window, place >> tiles.SHIFT, word, place), entry)
        end
      end)
    end

    for word in sweep((window.count + (overlay.RUN - 1) & -overlay.RUN) * 4, { width = target.gpu and 4 or nil }) do
      words[word] = 0
    end
    for patch in sweep(NEAR_TALLIES) do
      near_tallies[patch] = 0
    end
    each_entry("history", 0, used, mark)
    -- Any other patch is of a token in the history, so the prompt, which may be long, is read only once.
    each_entry("bias_tokens", 0, biases, function(place, entry)
      own.is_unused[entry] = u8(not overlay.has_bit(words[place >> 5], place))
    end)
    each_entry("bias_tokens", 0, biases, mark)
    made, next_page = lay_out(row, own, window, base, next_page)

    for step in sweep(made - base, { width = target.gpu and 1 or nil }) do
      own.biases[i64(base) + step], own.values[i64(base) + step] = 0, 0
    end
    each_patched("history", prompt, used, function(patch)
      if patch - i64(base) < NEAR_TALLIES then
        near_tallies:add(patch - i64(base), 1)
      else
        own.values:add(patch, 1)
      end
    end)
    each_patched("bias_tokens", 0, biases, function(patch, entry)
      own.biases:max(patch, overlay.bias_code(entry, a.bias_values[request][entry], own.is_unused[entry]))
    end)
    for step in sweep(made - base, { width = target.gpu and 1 or nil }) do
      local patch = i64(base) + step
      local value = step < NEAR_TALLIES and near_tallies[step] or own.values[patch]
      if settles then
        local adjust, token = adjuster(patch), token_of(window, i32(patch))
        value, own.biases[patch] = bitcast(u32, adjust(logits[token], value)), u32(token)
      end
      own.values[patch] = value
    end
  end

  own.words:store(0, { u32.highest, u32.highest, u32.highest, u32.highest })
  own.starts[next_page * 2] = made
  return greatest:get() >= row.n
end

return build_overlay
