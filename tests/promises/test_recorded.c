/* Hashes of what this release's selection and sampling operators give. One that changes breaks users' seeds,
 * even if the models have been changed to match. The inputs come from integers alone, and from no other
 * test's code. */
#include "support.h"

#include <inttypes.h>
#include <tombola/ops.h>

enum { ROWS = 12, N = 9001, WORDS = (N + 31) / 32, LISTED = 40 };

static test_rng rng;
static test_tensor *outputs[16];
static int output_count;

/* Multiples of `unit`, from `low` to `high` of them. */
static const DLTensor *filled(test_tensor *tensor, int64_t low, int64_t high, double unit) {
  for (int64_t i = 0; i < tensor->count; i++)
    tensor_set(tensor, i, (double)rng_between(&rng, low, high) * unit);
  return tensor_upload(tensor);
}

static const DLTensor *output(test_tensor *tensor) {
  outputs[output_count++] = tensor;
  return &tensor->dl;
}

#define OUT(type, ...) output(TENSOR(TOMBOLA_##type, ROWS, ##__VA_ARGS__))
#define IN(type, low, high, unit, ...) filled(TENSOR(TOMBOLA_##type, ROWS, ##__VA_ARGS__), low, high, unit)
#define EACH(type, low, high, unit) tombola_per_row(IN(type, low, high, unit))
#define LOGITS(type) IN(type, -100000, 100000, 0x1p-13, N)

static void top_k(int64_t k) {
  tombola_top_k_args a = {.x = LOGITS(BF16), .sorted = tombola_int(k != 300)};
  a.values = OUT(BF16, k);
  a.indices = OUT(I64, k);
  REQUIRE_OK(tombola_top_k(test_context, &a));
}

static void ranks(int64_t k) {
  tombola_in_top_k_args a = {.scores = LOGITS(F16), .k = tombola_int(k)};
  a.targets = IN(I32, 0, N - 1, 1);
  a.out = OUT(U8);
  REQUIRE_OK(tombola_in_top_k(test_context, &a));
  REQUIRE_OK(tombola_argmax(test_context, &(tombola_argmax_args){.x = a.scores, .indices = OUT(I32)}));
}

/* A negative number of samples is without replacement. */
static void multinomial(int64_t samples) {
  tombola_generator gen = {20240229, 77, (4ULL << 32) - 40};
  for (int round = 0; round < 2; round++) {
    tombola_multinomial_args a = {.gen = &gen, .replacement = tombola_int(samples > 0)};
    a.weights = round ? IN(F64, 0, 1LL << 50, 0x1p-900, N) : IN(F32, 0, 100000, 0x1p-9, N);
    a.indices = OUT(I32, samples > 0 ? samples : -samples);
    REQUIRE_OK(tombola_multinomial(test_context, &a));
  }
}

enum { TOP_K = 1, TOP_P = 2, MIN_P = 4, EDITS = 8, TINY_TOP_P = 16, ONLY_TOKENS = 32, STABLE = 64 };

/* Each argument has a statement of its own, because C leaves the order of a list's initializers open. */
static tombola_sample_args sample_inputs(int64_t with) {
  tombola_sample_args a = {.logits = LOGITS(F32)};
  a.seed = EACH(U64, 0, 1LL << 52, 4095);
  a.position = EACH(U64, 0, 1LL << 33, 1);
  a.temperature = EACH(F32, 0, 12, 0.3);
  if (with & TOP_K)
    a.top_k = EACH(I32, 1, 400, 1);
  if (with & (TOP_P | TINY_TOP_P))
    a.top_p = EACH(F32, 1, 99, with & TOP_P ? 0.01 : 0.0002);
  if (with & MIN_P)
    a.min_p = EACH(F32, 1, 99, 0.01);
  if (with & EDITS) {
    a.mask = IN(U32, 0, UINT32_MAX, 1, WORDS);
    a.bias_tokens = IN(I32, -1, N - 1, 1, 900);
    a.bias_values = IN(F32, -100, 100, 0.03, 900);
    a.history = IN(I32, -1, N - 1, 1, 5000);
    a.history_length = EACH(I32, 0, 5000, 1);
    a.prompt_length = EACH(I32, 0, 2000, 1);
    a.repetition_penalty = EACH(F32, 8, 13, 0.1);
    a.frequency_penalty = EACH(F32, -5, 5, 0.1);
    a.presence_penalty = EACH(F32, -5, 5, 0.1);
  }
  return a;
}

static void sample(int64_t with) {
  tombola_sample_args a = sample_inputs(with);
  a.stable = tombola_int((with & STABLE) != 0);
  a.tokens = OUT(I32);
  if (with & ONLY_TOKENS) {
    REQUIRE_OK(tombola_sample(test_context, &a));
    return;
  }
  a.logprob = OUT(F32);
  a.raw_logprob = OUT(F32);
  a.top_tokens = OUT(I32, LISTED);
  a.top_logprobs = OUT(F32, LISTED);
  a.raw_top_tokens = OUT(I32, LISTED);
  a.raw_top_logprobs = OUT(F32, LISTED);
  a.kept = OUT(U32, WORDS);
  REQUIRE_OK(tombola_sample(test_context, &a));
}

static void probabilities(int64_t with) {
  tombola_sample_args s = sample_inputs(with);
#define SHARED .logits = s.logits, .temperature = s.temperature, .top_k = s.top_k, .top_p = s.top_p
  REQUIRE_OK(tombola_sample_probs(test_context, &(tombola_sample_probs_args){SHARED, .probs = OUT(F32, N)}));
  tombola_logprobs_args a = {SHARED, .targets = IN(I32, -1, N - 1, 1, 500)};
  a.out = OUT(F32, 500);
  a.raw_out = OUT(F32, 500);
  REQUIRE_OK(tombola_logprobs(test_context, &a));
}

static void random_sample(int64_t most_k) {
  tombola_random_sample_args a = {.logits = LOGITS(F64)};
  a.random_val = EACH(F32, 0, 100, 0.01);
  a.top_p = EACH(F32, 0, 110, 0.01);
  a.top_k = EACH(I32, 1, most_k, 1);
  a.temperature = EACH(F32, 1, 12, 0.3);
  a.result = OUT(I64);
  REQUIRE_OK(tombola_random_sample(test_context, &a));
}

static void speculative_verify(int64_t has_draft_probs) {
  int64_t n = has_draft_probs ? N : 3;
  tombola_speculative_verify_args a = {.target_probs = has_draft_probs ? IN(F32, 1, 1000, 0.002 / N, 4, n)
                                                                       : IN(F32, 990, 1010, 0.001 / 3, 4, n)};
  a.draft_tokens = IN(I32, 0, n - 1, 1, 3);
  a.draft_probs = has_draft_probs ? IN(F32, 1, 1000, 0.002 / (double)n, 3, n) : NULL;
  a.seed = EACH(U64, 0, 1LL << 52, 4095);
  a.position = EACH(U64, 0, 1LL << 33, 1);
  a.tokens = OUT(I32, 4);
  a.accepted = OUT(I32);
  REQUIRE_OK(tombola_speculative_verify(test_context, &a));
}

static const struct {
  void (*run)(int64_t variant);
  int64_t variant;
  uint64_t hash;
} cases[] = {
    {top_k, 50, 0x83e765ff1a2f3f30},
    {top_k, 300, 0x7f0ab97d297ac87f},
    {top_k, N, 0x079266ff8b07586f},
    {ranks, N / 2, 0x1a81b3397f4808b0},
    {multinomial, 1, 0x05c08dd17d2c0567},
    {multinomial, 500, 0x7774c49fe687c199},
    {multinomial, -500, 0x77a3a3a3043dbcb5},
    {sample, ONLY_TOKENS, 0x4d6191ad7358238c},
    {sample, 0, 0x7a9dcf65f9cce069},
    {sample, TOP_K, 0xbfbc9976859d0641},
    {sample, TOP_P, 0x5ea0e94b0740309b},
    {sample, TINY_TOP_P, 0xb8bf0f9741fe81fb},
    {sample, MIN_P, 0x12f95f6968304547},
    {sample, TOP_P | MIN_P | EDITS, 0xeeaa722204df4e60},
    {sample, TOP_K | TOP_P | MIN_P | EDITS, 0x25cb969d84ce042a},
    {sample, STABLE | ONLY_TOKENS, 0x641b7aa5ff01be46},
    {sample, STABLE | TOP_P | MIN_P | EDITS, 0xbab70a611eba8e57},
    {probabilities, 0, 0x8a2b157220e61722},
    {probabilities, TOP_K | TOP_P, 0xc3bb2fde5b07eed5},
    {random_sample, 100, 0x6e2d54e5d853fed6},
    {random_sample, N, 0x1958507753f79c68},
    {speculative_verify, false, 0xdb2766bb1c9074a9},
    {speculative_verify, true, 0x0b7412e6a30274da},
};

TEST_LOOP(results_are_as_recorded, COUNT_OF(cases)) {
  rng.state = 1;
  output_count = 0;
  cases[_i].run(cases[_i].variant);
  uint64_t hash = 0;
  for (int j = 0; j < output_count; j++) {
    tensor_download(outputs[j]);
    for (int64_t i = 0; i < outputs[j]->count; i++)
      hash = rng_next(&(test_rng){hash ^ tensor_get_bits(outputs[j], i)});
  }
  REQUIRE(hash == cases[_i].hash, "case %d has the hash 0x%016" PRIx64, _i, hash);
}
