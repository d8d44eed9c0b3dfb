-- The stage for a grammar mask, a sparse bias and the penalties of a token history. A launch ahead of the others turns
-- the last two into patches.
local patching = require "tombola.sampler.patching"
local tiles = require "tombola.tiles"

local edits = {}

local DROPPED = -math.huge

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
        has_bad_token[row.index] = u8(patching.build(row, patches_of(row)))
      end)
    end
  end

  function stage.allows(row)
    local is_proper = select(2, patching.length_of(row, "history", a.history_room))
      & select(2, patching.length_of(row, "bias_tokens", a.biases))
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
    local adjust, words_of = patching.adjuster(row, patches), word_reader(row)
    return function(logit, token)
      local allowed, patched = words_of(token)
      if patching.has_bit(patched, token) then
        logit = adjust(logit, patching.find(patches.starts, patched, token))
      end
      return where(patching.has_bit(allowed, token), logit, DROPPED)
    end
  end

  function stage.first(row, plain)
    local patches, source, mask, words_of = patches_of(row), {}, a.mask[row.request], word_reader(row)
    function source.read(token)
      local logit = plain.read(token)
      if target.gpu or not stage.is_off then -- a GPU has other kernels for that case
        local allowed, patched = words_of(token)
        if patching.has_bit(patched, token) then
          logit = bitcast(f32, patches.logits[patching.find(patches.starts, patched, token)])
        end
        logit = where(patching.has_bit(allowed, token), logit, DROPPED)
      end
      return logit
    end
    function source.roughly(token)
      local logit, allowed, patched = plain.read(token), words_of(token)
      return where(patching.has_bit(patched, token), math.huge, where(patching.has_bit(allowed, token), logit, DROPPED))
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
        visit(where(patching.has_bit(word, i), logit, DROPPED))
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
