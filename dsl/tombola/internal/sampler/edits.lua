-- The stage for a grammar mask, a sparse bias and the penalties of a token history. A launch ahead of the others turns
-- the last two into patches.
local overlay = require "tombola.internal.sampler.overlay"
local build_overlay = require "tombola.internal.sampler.build_overlay"
local tiles = require "tombola.tiles"

local edits = {}

local DROPPED, ALL = -math.huge, u32.highest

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
  local rows = where(is_patched, a.rows, 0)
  local patches_of, has_bad_token = overlay.workspace(a, rows), workspace(u8, rows)

  local stage = { is_off = not (is_patched | a.given.mask) }
  stage.checked = { a.history_length, a.bias_tokens_length, a.prompt_length, a.repetition_penalty, a.frequency_penalty,
    a.presence_penalty }

  function stage.prepare(each_row, is_first)
    if is_patched and a.n > 0 then
      each_row(function(row)
        has_bad_token[row.index] = u8(build_overlay.build(row, patches_of(row), is_first))
      end)
    end
  end

  function stage.allows(row)
    local is_proper = select(2, build_overlay.length_of(row, "history", a.history_room))
      & select(2, build_overlay.length_of(row, "bias_tokens", a.biases))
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

  --- Edits a logit, given a way to its patched value. The first two branches only load, so that a GPU's waits overlap.
  local function editor(row, patched_value)
    local mask, own = a.mask[row.request], patches_of(row)
    return function(logit, token)
      local allowed, unpatched = u32(ALL), u32(ALL)
      if a.given.mask then
        allowed = mask[token >> 5]
      end
      if is_patched then
        unpatched = overlay.word(own, i64(own.pages[token >> tiles.SHIFT]), token)
      end
      local patched = allowed & ~unpatched
      if overlay.has_bit(patched, token) then
        logit = patched_value(logit, overlay.find(own, i64(own.pages[token >> tiles.SHIFT]), patched, token))
      end
      return where(overlay.has_bit(allowed, token), logit, DROPPED)
    end
  end

  function stage.mapper(row)
    local own = patches_of(row)
    local adjuster = overlay.adjuster(row, own)
    return editor(row, function(logit, patch)
      return adjuster(patch)(logit, own.values[patch])
    end)
  end

  function stage.first(row, plain)
    local own, source, mask = patches_of(row), {}, a.mask[row.request]
    local function value_of(patch)
      return bitcast(f32, own.values[patch])
    end
    local function page_of(tile)
      return i64(is_patched and own.pages[tile] or i32(0))
    end
    local edit = editor(row, function(_, patch)
      return value_of(patch)
    end)
    function source.read(token)
      local logit = plain.read(token)
      if target.gpu or not stage.is_off then -- a GPU has other kernels for that case
        logit = edit(logit, token)
      end
      return logit
    end
    function source.suspects(first, mark)
      local is_in_row, page = first < row.n, page_of(first >> tiles.SHIFT)
      local allowed = a.given.mask & is_in_row and mask[first >> 5] or u32(ALL)
      local passing, patched, start = mark(plain.read), u32(0), i64(0)
      if (page > 0) & is_in_row then
        patched, start = allowed & ~overlay.word(own, page, first), overlay.find(own, page, u32(0), first)
      end
      return passing & allowed | patched, function(token)
        local logit, is_special = plain.read(token), overlay.has_bit(patched, token)
        return where(is_special, is_special and value_of(start + overlay.earlier(patched, token)) or f32(0), logit)
      end
    end
    local function plain_word(tile, page, word)
      local function masked()
        return a.given.mask and mask[tile * 4 + word] or u32(ALL)
      end
      if target.gpu then -- the tiles of a warp would wait for each other in two branches
        return masked() & (page > 0 and own.words[page * 4 + word] or u32(ALL))
      end
      return page > 0 and own.words[page * 4 + word] or masked()
    end
    local function each_edited(tile, length, hints, visit)
      local page, first, stop = page_of(tile), i32(0), i32(0)
      if page > 0 then
        first, stop = own.starts[page * 2], own.starts[page * 2 + 2]
      end
      for i in sweep(length, hints) do
        local logit = plain.read(tile * tiles.SIZE + i)
        visit(where(overlay.has_bit(plain_word(tile, page, i >> 5), i), logit, DROPPED))
      end
      for j in sweep(stop - first, { width = 1 }) do
        visit(value_of(i64(first) + j))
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
