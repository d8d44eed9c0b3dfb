/* The sampler beside llama.cpp's own default chain, on GPT-2's logits. */
#include "default_chain.h"
#include "recording.h"
#include "support.h"

#include <gguf.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { VOCABULARY = 50257, OPEN_ROW = 2, BREAKER = 262 };

static llama_token_data data[VOCABULARY];

static llama_token_data_array candidates_after(struct llama_sampler *sampler, int row) {
  static const recording *gpt2;
  if (!gpt2)
    gpt2 = read_recording("examples/demo/gpt2.logits");
  /* The recording is rounded, and llama.cpp orders ties by chance. */
  for (llama_token id = 0; id < VOCABULARY; id++)
    data[id] = (llama_token_data){
        id, (gpt2->logits[row * VOCABULARY + id] - gpt2->logits[row * VOCABULARY]) - 2e-7F * (float)id, 0};
  llama_token_data_array candidates = {data, VOCABULARY, -1, false};
  llama_sampler_apply(sampler, &candidates);
  REQUIRE(candidates.selected >= 0 && (size_t)candidates.selected < candidates.size, "nothing was selected");
  return candidates;
}

static llama_token next(struct llama_sampler *sampler, int row) {
  llama_token token = data[candidates_after(sampler, row).selected].id;
  llama_sampler_accept(sampler, token);
  return token;
}

static void ignore_log(enum ggml_log_level level, const char *text, void *unused) {
  (void)level, (void)text, (void)unused;
}

/* Tokens are their own numbers, and one has a colon too. llama.cpp makes a vocabulary only from a file. */
static const struct llama_vocab *vocabulary(void) {
  static char texts[VOCABULARY][8];
  static const char *tokens[VOCABULARY];
  for (int id = 0; id < VOCABULARY; id++) {
    snprintf(texts[id], sizeof *texts, id == BREAKER ? "%d:" : "%d", id);
    tokens[id] = id == 9 ? "<0x0A>" : texts[id];
  }
  struct gguf_context *file = gguf_init_empty();
  gguf_set_val_str(file, "general.architecture", "llama");
  gguf_set_val_str(file, "tokenizer.ggml.model", "llama");
  gguf_set_arr_str(file, "tokenizer.ggml.tokens", tokens, VOCABULARY);
  char path[] = "/tmp/tombola-vocabulary-XXXXXX";
  close(mkstemp(path));
  gguf_write_to_file(file, path, false);
  struct llama_model_params options = llama_model_default_params();
  options.vocab_only = true;
  options.devices = (ggml_backend_dev_t[]){NULL};
  llama_log_set(ignore_log, NULL);
  const struct llama_model *model = llama_model_load_from_file(path, options);
  unlink(path);
  REQUIRE(model, "llama.cpp refused the vocabulary");
  return llama_model_get_vocab(model);
}

static tombola_llama_params seeded(void) {
  tombola_llama_params params = tombola_llama_default_params();
  params.seed = 3;
  return params;
}

static struct llama_sampler *after(struct llama_sampler *first, struct llama_sampler *second) {
  struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
  llama_sampler_chain_add(chain, first);
  llama_sampler_chain_add(chain, second);
  return chain;
}

/* Each stage is on in about half of the seeds. Seed 0 has the defaults. */
static tombola_llama_params random_params(test_rng *rng) {
  tombola_llama_params p = seeded();
  if (!rng->state)
    return p;
#define SOMETIMES(field, low, high)                                                                          \
  p.field = rng_next(rng) % 2 ? p.field : (low) + ((high) - (low)) * rng_uniform(rng)
  SOMETIMES(min_keep, 0, 12);
  SOMETIMES(penalty_last_n, 0, 9);
  SOMETIMES(penalty_repeat, 0.8, 1.5);
  SOMETIMES(penalty_freq, -0.3, 0.5);
  SOMETIMES(penalty_present, 0, 1);
  SOMETIMES(dry_multiplier, 0.1, 1);
  SOMETIMES(dry_base, 0.9, 2);
  SOMETIMES(dry_allowed_length, 1, 4);
  SOMETIMES(dry_penalty_last_n, 0, 20);
  SOMETIMES(top_n_sigma, 0, 3);
  SOMETIMES(top_k, -100, 500);
  SOMETIMES(typ_p, 0.2, 0.95);
  SOMETIMES(top_p, 0.3, 0.9);
  SOMETIMES(min_p, -0.05, 0.4);
  SOMETIMES(xtc_probability, 1, 1); /* the two have different coins */
  SOMETIMES(xtc_threshold, 0.01, 0.2);
  SOMETIMES(temp, -0.1, 2);
  SOMETIMES(dynatemp_range, 0, 0.7);
  SOMETIMES(dynatemp_exponent, 0.5, 2);
  /* llama.cpp leaves what top-n-sigma drops among the candidates, at -inf, and these two then miscount. */
  if (p.top_n_sigma > 0)
    p.typ_p = 1, p.dynatemp_range = 0;
  return p;
}

static void require_same_probabilities(struct llama_sampler *ours, struct llama_sampler *theirs, int row,
                                       int seed) {
  static float expected[VOCABULARY];
  size_t count = 0;
  llama_token_data_array kept = candidates_after(theirs, row);
  for (llama_token id = 0; id < VOCABULARY; id++)
    expected[id] = -1;
  for (size_t index = 0; index < kept.size; index++)
    if (kept.data[index].logit > -INFINITY) {
      expected[kept.data[index].id] = kept.data[index].p;
      count++;
    }
  kept = candidates_after(ours, row);
  REQUIRE(kept.size == count, "seed %d, row %d: %zu tokens are kept, not %zu", seed, row, kept.size, count);
  for (size_t index = 0; index < kept.size; index++) {
    llama_token_data each = kept.data[index];
    REQUIRE(fabsf(each.p - expected[each.id]) <= 1e-6 + 1e-3 * each.p,
            "seed %d, row %d: token %d has %g, not %g", seed, row, each.id, each.p, expected[each.id]);
    REQUIRE(!kept.sorted || !index || each.logit <= kept.data[index - 1].logit,
            "the candidates are not sorted");
  }
}

TEST(the_kept_tokens_and_probabilities_are_those_of_the_default_chain) {
  const struct llama_vocab *vocab = vocabulary();
  llama_token likely[4] = {BREAKER};
  candidates_after(default_chain(NULL, seeded()), OPEN_ROW);
  for (int index = 1; index < 4; index++)
    likely[index] = data[index].id;
  for (int seed = 0; seed < 150; seed++) {
    test_rng rng = {(uint64_t)seed};
    tombola_llama_params params = random_params(&rng);
    struct llama_sampler *ours = tombola_llama_sampler_init(vocab, params),
                         *theirs = default_chain(vocab, params);
    REQUIRE(ours, "seed %d was refused", seed);
    if (seed % 5 == 4) {
      ours = after(llama_sampler_init_top_k(300), ours);
      theirs = after(llama_sampler_init_top_k(300), theirs);
    }
    for (int64_t left = rng_between(&rng, 0, 150); left > 0; left--) {
      llama_token token = likely[rng_next(&rng) % 12 ? rng_between(&rng, 1, 3) : 0];
      llama_sampler_accept(ours, token);
      llama_sampler_accept(theirs, token);
    }
    require_same_probabilities(ours, theirs, seed % 2 ? OPEN_ROW : seed % 3, seed);
    llama_sampler_free(ours);
    llama_sampler_free(theirs);
  }
}

TEST(draws_follow_the_probabilities) {
  enum { DRAWS = 2000 };
  static int counts[VOCABULARY];
  struct llama_sampler *sampler = tombola_llama_sampler_init(NULL, seeded());
  for (int draw = 0; draw < DRAWS; draw++)
    counts[next(sampler, OPEN_ROW)]++;
  size_t count = candidates_after(default_chain(NULL, seeded()), OPEN_ROW).size;
  double seen[40], shares[40];
  for (size_t index = 0; index < count; index++) {
    seen[index] = counts[data[index].id];
    shares[index] = data[index].p;
  }
  ck_assert(count > 3 && chi_square_p_value(seen, shares, (int)count) > 1e-4);
}

/* llama.cpp draws with no grammar first. If that refuses the token, it masks and draws again, with no accept.
 */
TEST(a_draw_after_a_refused_token_is_a_new_one) {
  enum { DRAWS = 4000 };
  struct llama_sampler *sampler = tombola_llama_sampler_init(NULL, seeded());
  int first_token = 0;
  for (int draw = 0; draw < DRAWS; draw++) {
    llama_token token = 0;
    for (int attempt = 0; attempt < 2 && token < 2; attempt++) {
      float refused = attempt ? -INFINITY : 0;
      llama_token_data_array row = {
          (llama_token_data[]){{0, refused, 0}, {1, refused, 0}, {2, 0, 0}, {3, 0, 0}}, 4, -1, false};
      llama_sampler_apply(sampler, &row);
      token = row.data[row.selected].id;
    }
    llama_sampler_accept(sampler, token);
    first_token += token == 2;
  }
  ck_assert_int_lt(abs(first_token - DRAWS / 2), 130);
}

TEST(a_clone_goes_on_and_a_reset_starts_again) {
  tombola_llama_params params = seeded();
  params.penalty_repeat = 1.3F;
  struct llama_sampler *original = tombola_llama_sampler_init(NULL, params), *copy = NULL;
  llama_token tokens[20];
  for (int step = 0; step < 20; step++) {
    copy = step == 10 ? llama_sampler_clone(original) : copy;
    tokens[step] = next(original, OPEN_ROW);
  }
  llama_sampler_free(original);
  for (int step = 10; step < 30; step++) {
    if (step == 20)
      llama_sampler_reset(copy);
    REQUIRE(next(copy, OPEN_ROW) == tokens[step % 20], "step %d differs", step);
  }
}

TEST(the_default_seed_gives_another_text_after_each_reset) {
  struct llama_sampler *sampler = tombola_llama_sampler_init(NULL, tombola_llama_default_params());
  uint64_t texts[2] = {0};
  for (int step = 0; step < 100; step++) {
    if (step == 50)
      llama_sampler_reset(sampler);
    texts[step / 50] = 31 * texts[step / 50] + (uint64_t)next(sampler, OPEN_ROW);
  }
  ck_assert_uint_ne(texts[0], texts[1]);
}

TEST(bad_parameters_and_logits_are_refused) {
  tombola_llama_params params = seeded();
  params.top_p = NAN;
  ck_assert_ptr_null(tombola_llama_sampler_init(NULL, params));
  params = seeded();
  params.dry_multiplier = 1;
  ck_assert_ptr_null(tombola_llama_sampler_init(NULL, params));
  params.dry_sequence_breakers = (const char *[]){"User:", NULL};
  ck_assert_ptr_null(tombola_llama_sampler_init(vocabulary(), params));
  for (size_t size = 0; size <= 2; size += 2) {
    llama_token_data_array row = {(llama_token_data[]){{1, 0, 0}, {2, NAN, 0}}, size, 0, false};
    llama_sampler_apply(tombola_llama_sampler_init(NULL, seeded()), &row);
    ck_assert_int_eq(row.selected, -1);
  }
}
