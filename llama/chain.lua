-- llama.cpp's default sampler chain, on its own array of candidates.
local sampler = require "tombola.sampler"
local stages = sampler.stages

---@param name string
---@param highest? number
---@return table
local function setting(name, highest)
  return per_row(name, f32, "requests", { min = 0, max = highest, finite = true })
end

op "sample_like_llama" {
  doc = "Samples as llama.cpp's default chain does, and describes the tokens that it keeps.",
  input("logits", f32, { "rows", "n" }, { strided = true, doc = "A view of the logits in candidates." }),
  input("candidates", f32, { "rows", "words" }, { doc = "Three words a token: its ID, its logit, and one more." }),
  output("tokens", index, { "rows" }),
  output("kept", u32, { "rows", "kept_words" }, { doc = "A bit for each token." }),
  output("kept_logits", f32, { "rows", "n" }, { doc = "After all stages. Written for kept tokens only." }),
  output("kept_probs", f32, { "rows", "n" }, { doc = "Written for kept tokens only." }),
  per_row("seed", u64, "requests"),
  per_row("position", u64, "requests"),
  sampler.batch(),
  stages.edit_arguments(),
  stages.more_edit_arguments(),
  input("dry_breakers", i32, { "requests", "breakers" }, { optional = true }),
  per_row("dry_window", i64, "requests"),
  per_row("dry_multiplier", f32, "requests", { finite = true }),
  setting("dry_base"),
  per_row("dry_allowed_length", i64, "requests"),
  setting("top_n_sigma"),
  per_row("top_k", i64, "requests"),
  setting("typ_p", 1),
  setting("top_p", 1),
  setting("min_p", 1),
  setting("xtc_probability", 1),
  setting("xtc_threshold", 1),
  setting("temp"),
  setting("dynatemp_range"),
  setting("dynatemp_exponent"),
  per_row("min_keep", i64, "requests", { min = 0 }),

  body = function(a)
    expect(a.words == 3 * a.n, "candidates has {} words, but there are {} logits", a.words, a.n)
    local at_least = { min_keep = a.min_keep }
    sampler.run(a, {
      stages.edits(a),
      stages.dry(a, { multiplier = a.dry_multiplier, base = a.dry_base, allowed_length = a.dry_allowed_length,
        window = a.dry_window, breakers = a.dry_breakers }),
      stages.top_n_sigma(a.top_n_sigma),
      stages.top_k(a.top_k),
      stages.typical(a.typ_p, at_least),
      stages.top_p(a.top_p, at_least),
      stages.min_p(a.min_p, at_least),
      stages.xtc(a.xtc_probability, a.xtc_threshold, at_least),
      stages.dynamic_temperature(a.temp, a.dynatemp_range, a.dynatemp_exponent),
    }, {
      -- Whole candidates load as dense vectors, where logits alone would be gathered.
      logits = function(row)
        local words = a.candidates[row.index]
        return function(index)
          return words:load(3 * index, 3)[2]
        end
      end,
      after = function(row)
        local softmax = row:distribution()
        row:write_mask(a.kept[row.index])
        row:each(function(token)
          a.kept_logits[row.index][token.index] = token.logit
          a.kept_probs[row.index][token.index] = softmax.probability(token)
        end)
      end,
    })
  end,
}
