local best_tokens = require "common.best_tokens"
local sampler = require "tombola.sampler"
local sampling = require "common.sampling"
local stages = sampler.stages

local fill, NOT_A_NUMBER = sampling.fill, sampling.NOT_A_NUMBER

--- The log-probabilities of the drawn token and of the best ones, in the final distribution or in the raw one.
---@param a table
---@param prefix ""|"raw_"
---@return { is_wanted: Value, write: fun(row: Row, token: Token), mark_bad: fun(row: Row) }
local function log_probabilities(a, prefix)
  local own, best = prefix .. "logprob", best_tokens(a, prefix)
  return {
    is_wanted = a.given[own] | best.is_wanted,
    write = function(row, token)
      local distribution = row:distribution()
      if a.given[own] then
        a[own][row.index] = distribution.log_probability(token)
      end
      best.write(row, distribution)
    end,
    mark_bad = function(row)
      if a.given[own] then
        a[own][row.index] = NOT_A_NUMBER
      end
      best.mark_bad(row)
    end,
  }
end

--- In host code: launches a group for each row that was not skipped.
---@param a table
---@param options table
---@param visit fun(row: Value, token: Value) the token is -1 for a bad row
local function each_drawn(a, options, visit)
  for row in groups(a.rows, options) do
    if not a.given.slot or a.slot[row] >= 0 then
      visit(row, a.tokens[row])
    end
  end
end

--- In a group: turns a good row's kept set into the outputs that tell of it.
---@param a table
---@param row Value
---@param words Tensor in the format of a mask
local function report_kept(a, row, words)
  local place = prefix_sum(i64)
  for word in sweep(max(#words, a.kept_words), { width = 1 }) do
    local bits = word < #words and words[word] or u32(0)
    local at = place:add(i64(popcount(bits)))
    if word < a.kept_words then
      a.kept[row][word] = bits
    end
    while bits ~= 0 and at < a.kept_room do
      a.kept_tokens[row][at] = word * 32 + i64(popcount((bits - 1) & ~bits))
      bits, at = bits & (bits - 1), at + 1
    end
  end
  local count = place:get()
  for j in sweep(a.kept_room - min(count, a.kept_room)) do
    a.kept_tokens[row][count + j] = -1
  end
  if a.given.kept_count then
    a.kept_count[row] = count
  end
end

---@param a table
---@param row Value
local function mark_kept_bad(a, row)
  fill(a.kept[row], u32.highest)
  fill(a.kept_tokens[row], -1)
  if a.given.kept_count then
    a.kept_count[row] = -1
  end
end

op "sample" {
  doc = "Samples the next token of a language model: mask, bias, penalties, temperature, min-p, top-k, top-p, draw. "
    .. "The token depends only on the row's values, its parameters, seed and position.",
  sampler.arguments(),
  sampling.parameters(),
  output("logprob", f32, { "rows" }, { optional = true, strided = true,
    doc = "The token's log-probability in the distribution that it was drawn from." }),
  output("raw_logprob", f32, { "rows" }, { optional = true, strided = true,
    doc = "The same before mask, bias, penalties, temperature and filters." }),
  output("top_tokens", index, { "rows", "top_n" }, { optional = true, doc = "The best kept tokens, padded with -1." }),
  output("top_logprobs", f32, { "rows", "top_n" }, { optional = true }),
  output("raw_top_tokens", index, { "rows", "raw_top_n" }, { optional = true, doc = "The best of the unedited row." }),
  output("raw_top_logprobs", f32, { "rows", "raw_top_n" }, { optional = true }),
  output("kept", u32, { "rows", "kept_words" }, { optional = true, any_sign = true,
    doc = "The kept set, in the format of mask." }),
  per_row("stable", boolean, "requests", { default = false,
    doc = "Draws by Gumbel's maximum, whose token seldom changes when the logits move in their last bits." }),
  stages.more_edit_arguments(),
  per_row("row_position", u64, "rows", { default = 0, doc = "Added to position, for each row whatever its slot." }),
  output("raw_rank", index, { "rows" }, { optional = true, strided = true,
    doc = "How many of the unedited logits are at least the token's, so 1 for the best." }),
  output("kept_tokens", index, { "rows", "kept_room" }, { optional = true,
    doc = "The kept tokens in ascending order, as many as fit, padded with -1." }),
  output("kept_count", index, { "rows" }, { optional = true, strided = true, doc = "How many tokens were kept." }),

  body = function(a)
    local words = ceil_div(a.n, 32)
    expect(not a.given.kept or a.kept_words >= words, "kept has {} words a row, but {} tokens need {}",
      a.kept_words, a.n, words)
    local final, raw = log_probabilities(a, ""), log_probabilities(a, "raw_")
    local wants_kept = a.given.kept | a.given.kept_tokens | a.given.kept_count
    local kept = workspace(u32, where(wants_kept, a.rows, 0), words)

    sampler.run(a, sampling.stages(a, stages.draw("stable", a.stable), stages.draw("proposals")), {
      advance = { varies = a.row_position.is_tensor, of = function(row) return a.row_position[row.index] end },
      wants_after = final.is_wanted | wants_kept,
      after = function(row, token)
        if wants_kept then
          row:write_mask(kept[row.index])
        end
        final.write(row, token)
      end,
      on_bad = final.mark_bad,
      wants_raw = raw.is_wanted, raw = raw.write, on_bad_raw = raw.mark_bad,
    })

    if wants_kept then
      each_drawn(a, { name = "kept", threads = 1024, blocks = 1 }, function(row, token)
        if token >= 0 then
          report_kept(a, row, kept[row])
        else
          mark_kept_bad(a, row)
        end
      end)
    end
    if a.given.raw_rank then
      each_drawn(a, { name = "raw_rank", threads = 512 }, function(row, token)
        a.raw_rank[row] = token >= 0 and sampling.raw_rank(a.logits[row], token) or i64(-1)
      end)
    end
  end,
}
