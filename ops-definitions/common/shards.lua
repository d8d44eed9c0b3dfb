-- What the operators share that may see only a *shard* of each row: the tokens from `first` on, of a longer vocabulary.
local shards = {}

---@return table
function shards.first()
  return scalar("first", i64, { default = 0, min = 0, max = 1 << 31, doc = "The token of this shard's first logit." })
end

---@return table
function shards.mask()
  return input("mask", u32, { "rows", "mask_words" }, { optional = true, any_sign = true,
    doc = "Over the whole vocabulary: bit t % 32 of word t / 32 is 1 if token t is allowed." })
end

--- The entries for the tokens whose log-probabilities are wanted.
---@param is_optional? boolean
---@return table[]
function shards.targets(is_optional)
  return {
    input("targets", index, { "chosen" }, { strided = true, optional = is_optional,
      doc = "One token for each row, or several along a last axis. Negative entries are padding." }),
    dimension("chosen", { begins_with = "rows" }),
  }
end

--- In host code: how many targets each row has.
---@param a table
---@return Value
function shards.targets_per_row(a)
  local count = a.chosen // a.rows
  expect(count * a.rows == a.chosen, "targets has {} entries, which {} rows cannot share equally", a.chosen, a.rows)
  return count
end

--- In host code: the job of measuring the shard under its mask.
---@param a table
---@param vocabulary? Value
---@return SoftmaxJob
function shards.job(a, vocabulary)
  if vocabulary ~= nil then
    expect(a.first + a.n <= vocabulary, "the shard ends at token {}, past the vocabulary of {}",
      a.first + a.n, vocabulary)
    expect(not a.given.mask or vocabulary <= 1 or a.mask_words < where(vocabulary < 64, vocabulary, vocabulary >> 1),
      "mask has {} entries a row for {} tokens, but it takes packed bits", a.mask_words, vocabulary)
  end
  expect(not a.given.mask or a.mask_words > 0, "the rows of mask are empty")
  -- In 32 bits, since a GPU thread has many tokens in flight.
  local first, last_word = u32(a.first), u32(min(a.mask_words - 1, i32.highest))
  return {
    logits = a.logits, is_masked = a.given.mask,
    is_allowed = function(row, index)
      local token = first + u32(index)
      return (a.mask[row][i64(min(token >> 5, last_word))] >> token & 1 == 1) & (token >> 5 <= last_word)
    end,
  }
end

return shards
