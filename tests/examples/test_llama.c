/* The plug-in inside llama.cpp's own chains, against llama.cpp's own samplers, on GPT-2's logits. */
#include "recording.h"
#include "support.h"
#include "tombola_sampler.h"

#include <math.h>

enum { VOCABULARY = 50257, OPEN_ROW = 2 };

static llama_token_data data[VOCABULARY];

static llama_token_data_array candidates_after(struct llama_sampler *sampler, int row) {
  static const recording *gpt2;
  if (!gpt2)
    gpt2 = read_recording("examples/demo/gpt2.logits");
  for (llama_token id = 0; id < VOCABULARY; id++)
    data[id] = (llama_token_data){id, gpt2->logits[row * VOCABULARY + id], 0};
  llama_token_data_array candidates = {data, VOCABULARY, -1, false};
  llama_sampler_apply(sampler, &candidates);
  return candidates;
}

static llama_token next(struct llama_sampler *sampler, int row) {
  llama_token_data_array candidates = candidates_after(sampler, row);
  REQUIRE(candidates.selected >= 0 && (size_t)candidates.selected < candidates.size, "nothing was selected");
  llama_token token = candidates.data[candidates.selected].id;
  llama_sampler_accept(sampler, token);
  return token;
}

static struct llama_sampler *chain(struct llama_sampler *first, struct llama_sampler *second) {
  struct llama_sampler *chain = llama_sampler_chain_init(llama_sampler_chain_default_params());
  llama_sampler_chain_add(chain, first);
  llama_sampler_chain_add(chain, second);
  return chain;
}

static struct llama_sampler *usual(int32_t top_k) {
  tombola_sampler_options options = tombola_sampler_defaults(VOCABULARY, 3);
  options.temperature = 0.8F;
  options.top_k = top_k;
  options.top_p = 0.9F;
  return llama_sampler_init_tombola(options);
}

TEST(greedy_with_a_penalty_equals_that_of_llama) {
  tombola_sampler_options options = tombola_sampler_defaults(VOCABULARY, 0);
  options.temperature = 0;
  options.repetition_penalty = 1.3F;
  options.remembered = 7;
  struct llama_sampler *ours = llama_sampler_init_tombola(options);
  struct llama_sampler *theirs =
      chain(llama_sampler_init_penalties(7, 1.3F, 0, 0), llama_sampler_init_greedy());
  for (int step = 0; step < 30; step++)
    REQUIRE(next(ours, step % 3) == next(theirs, step % 3), "step %d differs", step);
}

TEST(draws_follow_the_distribution_that_llama_computes) {
  enum { DRAWS = 1500 };
  static int counts[VOCABULARY];
  struct llama_sampler *ours = usual(10);
  for (int draw = 0; draw < DRAWS; draw++)
    counts[next(ours, OPEN_ROW)]++;

  struct llama_sampler *theirs = chain(chain(llama_sampler_init_top_k(10), llama_sampler_init_temp(0.8F)),
                                       chain(llama_sampler_init_top_p(0.9F, 1), llama_sampler_init_dist(0)));
  llama_token_data_array kept = candidates_after(theirs, OPEN_ROW);
  int inside = 0;
  for (size_t index = 0; index < kept.size; index++) {
    double expected = DRAWS * (double)kept.data[index].p;
    int count = counts[kept.data[index].id];
    REQUIRE(fabs(count - expected) < 4 * sqrt(expected), "%d draws, expected %.0f", count, expected);
    inside += count;
  }
  REQUIRE(kept.size > 3 && inside == DRAWS, "%d draws are among the %zu kept tokens", inside, kept.size);
}

TEST(candidates_may_be_cut_and_sorted_first) {
  struct llama_sampler *whole = usual(50), *after_cut = chain(llama_sampler_init_top_k(200), usual(50));
  for (int step = 0; step < 30; step++)
    REQUIRE(next(whole, OPEN_ROW) == next(after_cut, OPEN_ROW), "step %d differs", step);
}

TEST(a_clone_goes_on_and_a_reset_starts_again) {
  tombola_sampler_options options = tombola_sampler_defaults(VOCABULARY, 5);
  options.repetition_penalty = 1.3F;
  struct llama_sampler *original = llama_sampler_init_tombola(options), *copy = NULL;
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

TEST(bad_options_and_logits_are_refused) {
  tombola_sampler_options options = tombola_sampler_defaults(VOCABULARY, 0);
  options.top_p = 2;
  REQUIRE(!llama_sampler_init_tombola(options), "top_p = 2 was taken");
  llama_token_data bad[] = {{1, 0, 0}, {2, NAN, 0}, {VOCABULARY, 0, 0}};
  for (int first = 0; first < 2; first++) {
    llama_token_data_array candidates = {bad + first, 2, 0, false};
    llama_sampler_apply(usual(50), &candidates);
    REQUIRE(candidates.selected == -1, "a bad row gave a token");
  }
}
