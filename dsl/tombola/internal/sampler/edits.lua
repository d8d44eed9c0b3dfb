-- The stage for a grammar mask, a sparse bias and the penalties of a token history. A launch ahead of the others turns
-- the last two into patches.
local Stage = require "tombola.internal.sampler.stage"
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
      doc = "Packed bits: bit t % 32 of word t / 32 is 1 if token t is allowed. Tokens past its end are not." }),
    ragged("bias_tokens", index, { "requests", "biases" }, { optional = true, doc = "Negative entries are padding." }),
    input("bias_values", f32, { "requests", "biases" }, { optional = true,
      doc = "Added to the logits of bias_tokens." }),
    ragged("history", index, { "requests", "history_room" }, { optional = true,
      doc = "The prompt, then the output so far. Entries that are not from 0 to n - 1 are skipped." }),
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

local NEUTRAL = { repetition_penalty = 1, frequency_penalty = 0, presence_penalty = 0 }

--- In host code: refuses what the call shows to be wrong.
---@param a table
---@return Value has_penalty whether some row may have one
local function check_call(a)
  -- Masks may be padded, or cover only the tokens ahead of the logits' padding. But none has half a word a token.
  expect(not a.given.mask or a.n <= 1 or a.mask_words < where(a.n < 64, a.n, a.n >> 1),
    "mask has {} entries a row for {} tokens, but it takes packed bits: 32 tokens in each of {} words",
    a.mask_words, a.n, ceil_div(a.n, 32))
  expect(not a.given.mask or a.mask_words > 0 or a.n == 0, "the rows of mask are empty")
  expect(a.given.bias_tokens == a.given.bias_values, "bias_tokens and bias_values must be given together")
  expect(a.biases + a.history_room < 1 << 30, "history and bias_tokens must have fewer than 2^30 entries a row")
  for _, name in ipairs({ "history", "bias_tokens" }) do
    expect(a.given[name] or not a.given[name .. "_length"], ("%s_length is given, but %s is not"):format(name, name))
  end
  local has_penalty = boolean(false)
  for name, neutral in pairs(NEUTRAL) do
    local is_set = (a[name].value ~= neutral) & not a[name].is_tensor
    expect(a.given.history or not is_set, name .. " is {}, but there is no history for it to act on", a[name].value)
    has_penalty = has_penalty | is_set | a[name].is_tensor
  end
  return has_penalty
end

--- Refuses a row's bad lengths and penalties, and penalties that have no history to act on.
---@param row Row
local function check_row(row)
  local a = row.job.a
  local is_proper = select(2, build_overlay.length_of(row, "history", a.history_room))
    & select(2, build_overlay.length_of(row, "bias_tokens", a.biases))
    & ((not a.given.history) | a.prompt_length:allows(a.prompt_length[row.request]))
  for name, neutral in pairs(NEUTRAL) do
    local value = a[name][row.request]
    is_proper = is_proper & where(a.given.history, a[name]:allows(value), value == neutral)
  end
  row.job.refuse(row, not is_proper, "bad_parameter")
end

--- Edits a logit, given a way to its patched value. The first two branches only load, so that a GPU's waits overlap.
---@param row Row
---@param own Patches
---@param is_patched Value
---@param patched_value fun(logit: Value, patch: Value): Value
---@return OfToken
local function editor(row, own, is_patched, patched_value)
  local mask = overlay.mask_of(row)
  return function(logit, token)
    local allowed, unpatched = u32(ALL), u32(ALL)
    if row.job.a.given.mask then
      allowed = mask(token >> 5)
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

--- A row whose patches hold their edited logits. Passes read the plain logits under a mask, and the patches apart.
---@param row Row
---@param own Patches
---@param is_patched Value
---@param is_off Value
---@param plain Logits
---@return Logits
local function overlaid(row, own, is_patched, is_off, plain)
  local has_mask, mask, source = row.job.a.given.mask, overlay.mask_of(row), {}
  local function value_of(patch)
    return bitcast(f32, own.values[patch])
  end
  local function page_of(tile)
    return i64(is_patched and own.pages[tile] or i32(0))
  end
  local edit = editor(row, own, is_patched, function(_, patch)
    return value_of(patch)
  end)
  function source.read(token)
    local logit = plain.read(token)
    if target.gpu or not is_off then -- a GPU has other kernels for that case
      logit = edit(logit, token)
    end
    return logit
  end

  function source.open_word(first)
    local is_in_row, page = first < row.n, page_of(first >> tiles.SHIFT)
    local allowed = has_mask & is_in_row and mask(first >> 5) or u32(ALL)
    local function plain_bits()
      return allowed & (page > 0 and overlay.word(own, page, first) or u32(ALL))
    end
    return {
      plain = plain.read, plain_bits = plain_bits,
      edited = function(marks)
        local patched, start = allowed & ~plain_bits(), page > 0 and overlay.find(own, page, u32(0), first) or i64(0)
        return marks & allowed | patched, function(token)
          local logit, is_special = plain.read(token), overlay.has_bit(patched, token)
          return where(is_special, is_special and value_of(start + overlay.earlier(patched, token)) or f32(0), logit)
        end
      end,
    }
  end

  local function plain_word(tile, page, word)
    local function masked()
      return has_mask and mask(tile * 4 + word) or u32(ALL)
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
      local token = tile * tiles.SIZE + i
      local logit = plain.read(token)
      visit(where(overlay.has_bit(plain_word(tile, page, i >> 5), i), logit, DROPPED), token)
    end
    for j in sweep(stop - first, { width = 1 }) do
      visit(value_of(i64(first) + j), i64(own.biases[i64(first) + j]))
    end
  end
  function source.each(tile, length, hints, visit)
    if target.gpu then
      each_edited(tile, length, hints, visit)
    elseif is_off then
      plain.each(tile, length, hints, visit)
    else
      each_edited(tile, length, { unroll = hints.unroll and math.min(hints.unroll, 4) }, visit)
    end
  end
  return source
end

--- In host code: the stage.
---@param a table the operator's arguments
---@return Stage
function edits.stage(a)
  local has_history = check_call(a) & a.given.history
  local is_patched = has_history | a.given.bias_tokens
  local rows = where(is_patched, a.rows, 0)
  local patches_of, has_bad_token = overlay.workspace(a, rows, has_history), workspace(u8, rows)

  local stage = { kind = "map", is_edits = true, is_off = not (is_patched | a.given.mask) }
  stage.checked = { a.history_length, a.bias_tokens_length, a.prompt_length, a.repetition_penalty, a.frequency_penalty,
    a.presence_penalty }
  local has_tensor = boolean(false)
  for _, argument in ipairs(stage.checked) do
    has_tensor = has_tensor | argument.is_tensor
  end

  function stage.prepare(each_row, is_first)
    if is_patched and a.n > 0 then
      each_row(function(row)
        has_bad_token[row.index] = u8(build_overlay.build(row, patches_of(row), is_first))
      end)
    end
  end
  function stage.check(row)
    if rarely(has_tensor) then
      check_row(row)
    end
  end
  function stage.check_prepared(row)
    row.job.refuse(row, is_patched and a.n > 0 and has_bad_token[row.index] == 1, "bad_token")
  end
  function stage.mapper(row)
    local own = patches_of(row)
    local adjuster = overlay.adjuster(row, own)
    return editor(row, own, is_patched, function(logit, patch)
      return adjuster(patch)(logit, own.values[patch])
    end)
  end
  function stage.overlay(row, plain)
    return overlaid(row, patches_of(row), is_patched, stage.is_off, plain)
  end
  return Stage.new(stage)
end

return edits
