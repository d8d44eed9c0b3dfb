/* Chi-square tests against probabilities worked out in f64, with no use of the model. Each also names a
 * plausible wrong distribution, which must fail. Every target gives the same bits, so one CPU level and the
 * GPU are enough. */
#include "cases.h"

#include <tombola/ops.h>

enum { DRAWS = 40000 };

/* One row, `rows` times. */
static const DLTensor *repeated(int64_t rows, int64_t steps, int64_t n, const double *values,
                                bool logarithm) {
  test_tensor *tensor = TENSOR(TOMBOLA_F32, steps ? steps * n : n);
  for (int64_t i = 0; i < tensor->count; i++)
    tensor_set(tensor, i, logarithm ? log(values[i]) : values[i]);
  DLTensor *view = NEW(DLTensor, 1);
  *view = *tensor_upload(tensor);
  view->ndim = steps ? 3 : 2;
  view->shape = memcpy(NEW(int64_t, 3), (int64_t[]){rows, steps ? steps : n, n}, 3 * sizeof(int64_t));
  view->strides = memcpy(NEW(int64_t, 3), (int64_t[]){0, steps ? n : 1, 1}, 3 * sizeof(int64_t));
  return view;
}

static tombola_value counting(int64_t rows, int64_t first) {
  test_tensor *tensor = TENSOR(TOMBOLA_U64, rows);
  for (int64_t row = 0; row < rows; row++)
    tensor_set_bits(tensor, row, first + row);
  return tombola_per_row(tensor_upload(tensor));
}

static double *counts_of(test_tensor *tokens, int64_t n) {
  double *counts = NEW(double, n);
  tensor_download(tokens);
  for (int64_t i = 0; i < tokens->count; i++) {
    int64_t token = tensor_get_int(tokens, i);
    EXPECT(token >= 0 && token < n, "token %" PRId64 " is out of range", token);
    counts[token]++;
  }
  return counts;
}

/* Half of the tests count through seeds, and half through positions. */
static double *sample_counts(const double *probabilities, int64_t n, tombola_sample_args args, bool by_seed) {
  test_tensor *tokens = TENSOR(TOMBOLA_I32, DRAWS);
  args.logits = repeated(DRAWS, 0, n, probabilities, true);
  args.tokens = &tokens->dl;
  args.seed = by_seed ? counting(DRAWS, 0) : tombola_int(7);
  args.position = by_seed ? tombola_int(7) : counting(DRAWS, 0);
  EXPECT_OK(tombola_sample(test_context, &args));
  return counts_of(tokens, n);
}

typedef struct filters {
  double temperature;
  int64_t top_k;
  double top_p, min_p;
} filters;

static double *filtered(const double *probabilities, int64_t n, filters f) {
  long double *values = NEW(long double, n);
  for (int64_t i = 0; i < n; i++)
    values[i] = pow(probabilities[i], 1 / f.temperature);
  const int64_t *order = rank_order(values, n, true);
  double *shares = NEW(double, n), total = 0, running = 0;
  int64_t count = 0;
  while (count < (f.top_k ? f.top_k : n) && values[order[count]] >= f.min_p * values[order[0]])
    total += (double)values[order[count++]];
  for (int64_t place = 0; place < count && running < f.top_p * total; place++)
    running += shares[order[place]] = (double)values[order[place]];
  return shares;
}

TEST_LOOP_ON(sample_follows_the_filtered_softmax, 14, ON_ONCE | ON_GPU) {
  static const filters cases[][2] = {
      {{1, 0, 1, 0}, {1.05, 0, 1, 0}},   {{0.7, 20, 1, 0}, {0.7, 21, 1, 0}},
      {{1, 0, 0.8, 0}, {1, 0, 0.81, 0}}, {{1.5, 0, 1, 0.1}, {1.5, 0, 1, 0.09}},
      {{1, 50, 0.7, 0}, {1, 0, 0.7, 0}}, {{2, 0, 0.9, 0.3}, {2, 0, 1, 0.3}},
      {{3, 0, 0.025, 0}, {2, 3, 1, 0}}}; /* here a sixth of the draws outlast their proposals */
  BEGIN_FIXED_CASE(_i);
  enum { N = 300 };
  double probabilities[N];
  for (int i = 0; i < N; i++)
    probabilities[i * 77 % N] = i % 50 == 49 ? 0 : 1.0 / (i + 2);
  filters f = cases[_i % 7][0];
  tombola_sample_args args = {.stable = tombola_int(_i / 7),
                              .temperature = tombola_float(f.temperature),
                              .top_k = tombola_int(f.top_k),
                              .top_p = tombola_float(f.top_p),
                              .min_p = tombola_float(f.min_p)};
  expect_distribution(sample_counts(probabilities, N, args, _i % 2), filtered(probabilities, N, f),
                      filtered(probabilities, N, cases[_i % 7][1]), N);
}

TEST_ON(top_k_keeps_exactly_k_of_tied_tokens, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(0);
  double *counts =
      sample_counts((double[]){.4, .3, .3, 0}, 4, (tombola_sample_args){.top_k = tombola_int(2)}, true);
  expect_distribution(counts, (double[]){4, 3, 0, 0}, (double[]){4, 3, 3, 0}, 4);
}

TEST_ON(top_p_keeps_the_token_that_crosses_it, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(0);
  double *counts =
      sample_counts((double[]){.1, .2, .3, .4}, 4, (tombola_sample_args){.top_p = tombola_float(0.8)}, false);
  expect_distribution(counts, (double[]){0, 2, 3, 4}, (double[]){1, 2, 3, 4}, 4);
}

static test_tensor *multinomial_of(const double *weights, int64_t rows, int64_t n, int64_t samples,
                                   bool replacement) {
  test_tensor *indices = TENSOR(TOMBOLA_I32, rows, samples);
  EXPECT_OK(tombola_multinomial(test_context,
                                &(tombola_multinomial_args){.gen = &(tombola_generator){.seed = 11},
                                                            .weights = repeated(rows, 0, n, weights, false),
                                                            .indices = &indices->dl,
                                                            .replacement = tombola_int(replacement)}));
  return indices;
}

TEST_LOOP_ON(multinomial_follows_its_weights, 2, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(_i);
  enum { N = 400 };
  double weights[N], shifted[N];
  for (int i = 0; i < N; i++)
    shifted[i] = (weights[i] = i % 7 ? 1e30 / (i + 5) : 0) * (i < 128 ? 1 : 1.25);
  expect_distribution(counts_of(multinomial_of(weights, _i ? DRAWS : 1, N, _i ? 1 : DRAWS, _i == 0), N),
                      weights, shifted, N);
}

/* Each ordered triple is a bin. The wrong shares are those of drawing with replacement until all three
 * differ. */
TEST_ON(samples_without_replacement_come_in_the_order_drawn, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(0);
  enum { N = 6, BINS = N * N * N };
  const double w[N] = {.1, .35, 0, .05, .3, .2};
  double counts[BINS] = {0}, shares[BINS], wrong[BINS];
  for (int bin = 0; bin < BINS; bin++) {
    int a = bin / N / N, b = bin / N % N, c = bin % N;
    wrong[bin] = a == b || b == c || a == c ? 0 : w[a] * w[b] * w[c];
    shares[bin] = wrong[bin] > 0 ? wrong[bin] / (1 - w[a]) / (1 - w[a] - w[b]) : 0;
  }
  const int32_t *triple = tensor_download(multinomial_of(w, DRAWS, N, 3, false));
  for (int row = 0; row < DRAWS; row++, triple += 3)
    counts[(triple[0] * N + triple[1]) * N + triple[2]]++;
  expect_distribution(counts, shares, wrong, BINS);
}

enum { VOCABULARY = 4, DRAFTS = 2 };
static const double target[] = {.4, .3, .2, .1, .1, 0, .5, .4, .25, .25, .3, .2},
                    draft[] = {.1, .2, .7, 0, .3, .3, .3, .1};

static void sample_step(const double *probabilities, int step, test_tensor *tokens) {
  EXPECT_OK(tombola_sample(test_context,
                           &(tombola_sample_args){.logits = repeated(DRAWS, 0, VOCABULARY,
                                                                     probabilities + step * VOCABULARY, true),
                                                  .tokens = &tokens->dl,
                                                  .seed = counting(DRAWS, 100),
                                                  .position = tombola_int(30 + step)}));
  tensor_download(tokens);
}

/* Three tokens of a generation, with drafts that are certain, or drawn by `sample` with the same seeds and
 * positions. Where speculation stops short, `sample` goes on from the target. The three must be independent
 * draws from it. */
TEST_LOOP_ON(speculation_follows_the_target, 2, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(_i);
  test_tensor *drafts = TENSOR(TOMBOLA_I32, DRAWS, DRAFTS), *tokens = TENSOR(TOMBOLA_I32, DRAWS, DRAFTS + 1),
              *column = TENSOR(TOMBOLA_I32, DRAWS);
  for (int step = 0; step < DRAFTS; step++) {
    sample_step(draft, step, column);
    for (int64_t row = 0; row < DRAWS; row++)
      tensor_set(drafts, row * DRAFTS + step, _i ? tensor_get(column, row) : 2 * step);
  }
  EXPECT_OK(tombola_speculative_verify(
      test_context, &(tombola_speculative_verify_args){
                        .target_probs = repeated(DRAWS, DRAFTS + 1, VOCABULARY, target, false),
                        .draft_tokens = tensor_upload(drafts),
                        .tokens = &tokens->dl,

                        .seed = counting(DRAWS, 100),
                        .position = tombola_int(30),
                        .draft_probs = _i ? repeated(DRAWS, DRAFTS, VOCABULARY, draft, false) : NULL}));
  const int32_t *verified = tensor_download(tokens);
  int *bins = NEW(int, DRAWS);
  for (int step = 0; step <= DRAFTS; step++) {
    sample_step(target, step, column);
    for (int64_t row = 0; row < DRAWS; row++) {
      int token = verified[row * (DRAFTS + 1) + step];
      bins[row] = bins[row] * VOCABULARY + (token < 0 ? (int)tensor_get_int(column, row) : token);
    }
  }
  enum { BINS = VOCABULARY * VOCABULARY * VOCABULARY };
  double counts[BINS] = {0}, shares[BINS], wrong[BINS];
  for (int64_t row = 0; row < DRAWS; row++)
    counts[bins[row]]++;
  for (int bin = 0; bin < BINS; bin++) {
    double rest = target[4 + bin / 4 % 4] * target[8 + bin % 4];
    shares[bin] = target[bin / 16] * rest;
    wrong[bin] = (0.9 * target[bin / 16] + 0.1 * draft[bin / 16]) * rest;
  }
  expect_distribution(counts, shares, wrong, BINS);
}

TEST(equal_rows_follow_their_own_seeds_and_a_greedy_row_takes_its_maximum) {
  BEGIN_FIXED_CASE(0);
  enum { N = 1000, GREEDY = 4 };
  test_tensor *logits = TENSOR(TOMBOLA_F32, 5, N), *tokens = TENSOR(TOMBOLA_I32, 5),
              *alone = TENSOR(TOMBOLA_I32, 1);
  for (int64_t i = 0; i < logits->count; i++)
    tensor_set(logits, i, i == GREEDY * N + 9 ? -INFINITY : i == GREEDY * N + 640 ? 0.5 : 0);
  tombola_sample_args args = {.logits = tensor_upload(logits),
                              .tokens = &tokens->dl,
                              .seed = counting(5, 1),
                              .position = tombola_int(0)};
  args.temperature = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F32, 5), (float[]){1, 1, 1, 1, 0}));
  EXPECT_OK(tombola_sample(test_context, &args));
  const int32_t *drawn = tensor_download(tokens);
  ck_assert_int_eq(drawn[GREEDY], 640);
  args = (tombola_sample_args){.logits = tensor_assign(TENSOR(TOMBOLA_F32, 1, N), logits->host),
                               .tokens = &alone->dl,
                               .position = tombola_int(0)};
  for (int row = 0; row < GREEDY; row++) {
    args.seed = tombola_int(1 + row);
    EXPECT_OK(tombola_sample(test_context, &args));
    ck_assert_int_eq(*(int32_t *)tensor_download(alone), drawn[row]);
    ck_assert_int_ne(drawn[row], drawn[(row + 1) % GREEDY]);
  }
}
