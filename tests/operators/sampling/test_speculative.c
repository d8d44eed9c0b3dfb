/* `speculative_verify` against the model. */
#include "model.h"

#include <tombola/ops.h>

typedef struct drafts {
  int64_t rows, k, n;
  test_tensor *target, *draft, *tokens, *count; /* `draft` and `count` may be NULL */
} drafts;

static test_tensor *any_steps(tombola_type type, int64_t rows, int64_t steps, int64_t n) {
  int64_t pitch = n + (one_in(2) ? between(0, 5) : 0);
  const int64_t strides[][3] = {{steps * pitch, pitch, 1}, {pitch, rows * pitch, 1}};
  int misalignment = one_in(2) ? TENSOR_AT_GUARD : (int)between(0, 3);
  return tensor_new(type, 3, (int64_t[]){rows, steps, n}, strides[one_in(3)], misalignment);
}

/* The softmax of a hard row. */
static void fill_probabilities(test_tensor *tensor, int64_t step, int64_t n) {
  fill_row(tensor, step, n, between(0, LOGIT_KINDS - 1));
  double greatest = -INFINITY, sum = 0, *weights = NEW(double, n);
  for (int64_t i = 0; i < n; i++)
    greatest = fmax(greatest, weights[i] = tensor_get(tensor, step * n + i));
  for (int64_t i = 0; i < n; i++)
    sum += weights[i] = exp(weights[i] - greatest);
  for (int64_t i = 0; i < n; i++)
    tensor_set(tensor, step * n + i, weights[i] / sum);
}

/* Drafts are mostly the target's best token, from a model that is near the target, so that many pass. */
static void make_step(drafts *d, int64_t row, int64_t j) {
  int64_t step = row * (d->k + 1) + j, best = 0;
  fill_probabilities(d->target, step, d->n);
  if (j == d->k)
    return;
  double noise = PICK(double, 0, 0.3, 0.3, 1);
  double *near = NEW(double, d->n), sum = 0;
  for (int64_t i = 0; i < d->n; i++) {
    double p = tensor_get(d->target, step * d->n + i);
    best = p > tensor_get(d->target, step * d->n + best) ? i : best;
    sum += near[i] = p * (1 + noise * uniform_between(-1, 1));
  }
  for (int64_t i = 0; d->draft && i < d->n; i++)
    tensor_set(d->draft, (row * d->k + j) * d->n + i, near[i] / sum);
  if (d->draft && one_in(8))
    fill_probabilities(d->draft, row * d->k + j, d->n);
  tensor_set_bits(d->tokens, row * d->k + j, one_in(6) ? between(-1, d->n - 1) : best);
}

static drafts drafts_new(tombola_type type, int64_t rows, int64_t k, int64_t n, bool certain) {
  describe(": %s %" PRId64 " x %" PRId64 " x %" PRId64 "%s", test_type_name(type), rows, k, n,
           certain ? ", certain" : "");
  drafts d = {rows, k, n, .target = any_steps(type, rows, k + 1, n)};
  d.draft = certain ? NULL : any_steps(type, rows, k, n);
  d.tokens = any_matrix(any_index_type(), rows, k, false);
  for (int64_t row = 0; row < rows; row++)
    for (int64_t j = 0; j <= k; j++)
      make_step(&d, row, j);
  return d;
}

static void add_counts(drafts *d) {
  d->count = any_vector(any_index_type(), d->rows);
  for (int64_t row = 0; row < d->rows; row++) {
    tensor_set_bits(d->count, row, between(0, d->k));
    for (int64_t j = tensor_get_int(d->count, row); j < d->k; j++)
      tensor_set(d->tokens, row * d->k + j, -1);
  }
}

static float *floats_of(const test_tensor *tensor, int64_t row, int64_t count) {
  float *values = tensor ? NEW(float, count) : NULL;
  for (int64_t i = 0; tensor && i < count; i++)
    values[i] = (float)tensor_get(tensor, row * count + i);
  return values;
}

/* Returns the rows' causes. */
static const cause *check_verify(const drafts *d) {
  static const int statuses[CAUSES] = {[BAD_COUNT] = TOMBOLA_SPECULATIVE_VERIFY_BAD_COUNT,
                                       [BAD_TOKEN] = TOMBOLA_SPECULATIVE_VERIFY_BAD_TOKEN,
                                       [BAD_PROBABILITY] = TOMBOLA_SPECULATIVE_VERIFY_BAD_PROBABILITY};
  int64_t rows = d->rows, steps = d->k + 1, reported = NO_BAD_ROW;
  test_tensor *seed = any_vector(TOMBOLA_U64, rows), *position = any_vector(TOMBOLA_U64, rows);
  test_tensor *tokens = any_matrix(any_index_type(), rows, steps, false),
              *accepted = any_vector(any_index_type(), rows);
  test_tensor *status = one_in(2) ? any_vector(TOMBOLA_I32, rows) : NULL;
  int64_t *expected = NEW(int64_t, rows *steps), *passed = NEW(int64_t, rows),
          *draft_tokens = NEW(int64_t, d->k);
  cause *causes = NEW(cause, rows);
  for (int64_t row = rows - 1; row >= 0; row--) {
    speculation s = {d->n,
                     d->k,
                     d->count ? tensor_get_int(d->count, row) : d->k,
                     floats_of(d->target, row, steps * d->n),
                     floats_of(d->draft, row, d->k * d->n),
                     draft_tokens,
                     .seed = rng_next(&case_rng)};
    s.position = PICK(uint64_t, 0, 1000, UINT32_MAX, UINT64_MAX);
    tensor_set_bits(seed, row, s.seed);
    tensor_set_bits(position, row, s.position);
    for (int64_t j = 0; j < d->k; j++)
      draft_tokens[j] = tensor_get_int(d->tokens, row * d->k + j);
    passed[row] = -1;
    causes[row] = model_verify(&s, expected + row * steps, &passed[row]);
    reported = causes[row] && !status ? row : reported;
  }
  tombola_speculative_verify_args args = {.target_probs = tensor_upload(d->target),
                                          .draft_tokens = tensor_upload(d->tokens),
                                          .tokens = &tokens->dl,
                                          .accepted = &accepted->dl,
                                          .seed = tombola_per_row(tensor_upload(seed)),
                                          .position = tombola_per_row(tensor_upload(position)),
                                          .draft_probs = d->draft ? tensor_upload(d->draft) : NULL,
                                          .status = optional(status)};
  if (d->count)
    args.draft_count = tombola_per_row(tensor_upload(d->count));
  EXPECT_CALL(reported, tombola_speculative_verify(test_context, &args));
  tensor_download(tokens);
  tensor_download(accepted);
  if (status)
    tensor_download(status);
  for (int64_t row = 0; row < rows; row++) {
    EXPECT(!status || tensor_get_int(status, row) == statuses[causes[row]],
           "row %" PRId64 " has status %g, not %d", row, tensor_get(status, row), statuses[causes[row]]);
    EXPECT(tensor_get_int(accepted, row) == passed[row], "row %" PRId64 " accepted %g, not %" PRId64, row,
           tensor_get(accepted, row), passed[row]);
    for (int64_t j = 0; j < steps; j++) {
      int64_t token = tensor_get_int(tokens, row * steps + j),
              right = j <= passed[row] ? expected[row * steps + j] : -1;
      EXPECT(token == right, "row %" PRId64 ", token %" PRId64 " is %" PRId64 ", not %" PRId64, row, j, token,
             right);
    }
  }
  return causes;
}

static tombola_type type_number(int number) {
  return (tombola_type[]){TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16}[number % 3];
}

TEST_LOOP(speculative_verify_matches_the_model, 48) {
  BEGIN_CASE(_i);
  int64_t k = one_in(10) ? PICK(int64_t, 0, 40) : between(1, 6), most = (is_brief() ? 4000 : 40000) / (k + 1),
          n = any_size(most);
  drafts d = drafts_new(type_number(_i), any_size(most / n < 300 ? most / n : 300), k, n, _i % 4 == 0);
  if (one_in(2))
    add_counts(&d);
  check_verify(&d);
}

TEST_LOOP(speculative_verify_of_short_rows, 4) {
  BEGIN_CASE(_i);
  drafts d = drafts_new(TOMBOLA_F32, _i < 3 ? 32 : 0, 3, (int64_t[]){1, 31, 33, 5}[_i], false);
  check_verify(&d);
}

TEST_LOOP_ON(speculative_verify_of_long_rows, 3, ON_FAST) {
  BEGIN_CASE(_i);
  drafts d = drafts_new(type_number(_i), _i == 2 ? 400 : 1 + _i, _i ? 2 : 1,
                        (int64_t[]){270001, 50257, 200}[_i], false);
  check_verify(&d);
}

TEST_LOOP_ON(speculative_verify_of_many_long_rows, 3, ON_FASTEST) {
  BEGIN_CASE(_i);
  drafts d = drafts_new(TOMBOLA_F32, (int64_t[]){1, 32, 300}[_i], 2,
                        (int64_t[]){(1 << 20) + 3, 32000, 5000}[_i], _i == 1);
  check_verify(&d);
}

/* Each step's target is flat and its draft the same, so all drafts pass until a row is changed. */
TEST_LOOP(speculation_reads_only_what_decides_it, 6) {
  BEGIN_CASE(_i);
  enum { K = 3, ROWS = 17 };
  drafts d = drafts_new(type_number(_i), ROWS, K, _i < 3 ? 4 : is_brief() ? 256 : 8192, false);
  d.count = any_vector(TOMBOLA_I32, ROWS);
  for (int64_t i = 0; i < d.target->count; i++) {
    tensor_set(d.target, i, 1.0 / (double)d.n);
    tensor_set(d.draft, i % d.draft->count, 1.0 / (double)d.n);
    tensor_set(d.tokens, i % d.tokens->count, 2);
    tensor_set(d.count, i % ROWS, K);
  }
#define TARGET(row, step, token, p) tensor_set(d.target, ((row) * (K + 1) + (step)) * d.n + (token), p)
#define DRAFT(row, step, token, p) tensor_set(d.draft, ((row) * K + (step)) * d.n + (token), p)
  cause expected[ROWS] = {0};
  tensor_set(d.count, 1, K + 1), expected[1] = BAD_COUNT;
  tensor_set(d.count, 2, -1), expected[2] = BAD_COUNT;
  tensor_set(d.tokens, 3 * K + 1, (double)d.n), expected[3] = BAD_TOKEN;
  tensor_set(d.tokens, 4 * K + 2, -1), DRAFT(4, 2, 0, NAN); /* no draft, and so no need of its row */
  TARGET(5, K, d.n - 1, NAN), expected[5] = BAD_PROBABILITY;
  TARGET(6, 1, 2, INFINITY), expected[6] = BAD_PROBABILITY;
  DRAFT(7, 0, 2, -0.25), expected[7] = BAD_PROBABILITY;
  TARGET(8, 1, 2, 0), DRAFT(8, 1, 0, NAN), expected[8] = BAD_PROBABILITY;
  TARGET(9, 1, 2, 0), TARGET(9, 1, 1, -0.25), expected[9] = BAD_PROBABILITY;
  for (int64_t i = 0; i < d.n; i++)
    TARGET(10, 0, i, 0), expected[10] = BAD_PROBABILITY;
  /* Faults before and after the refusal, which is at step 1. It also leaves target - draft without a positive
   * part. */
  TARGET(11, 0, 0, NAN), TARGET(11, 1, 2, 0), TARGET(11, 1, 3, 2.0 / (double)d.n), DRAFT(11, 1, 2, 0);
  DRAFT(11, 1, 3, 2.0 / (double)d.n), TARGET(11, 2, 2, NAN), tensor_set(d.tokens, 11 * K + 2, -5);
  /* The draft's row past the count. */
  tensor_set(d.count, 12, 1), DRAFT(12, 1, 0, NAN);
  /* A token that the draft could not have drawn passes if the target allows it. */
  DRAFT(13, 0, 2, 0);
  /* Weights that are not normalised, as the target and as the draft, and logits. */
  for (int64_t i = 0; i < d.n; i++)
    TARGET(14, K, i, 1.5 / (double)d.n), DRAFT(15, 0, i, 0.9), TARGET(16, 0, i, 7);
  TARGET(15, 0, 2, 0), TARGET(15, 0, 3, 2.0 / (double)d.n);
  expected[14] = expected[15] = expected[16] = BAD_PROBABILITY;
  const cause *causes = check_verify(&d);
  for (int row = 0; row < ROWS; row++)
    EXPECT(causes[row] == expected[row], "the model gives row %d cause %d", row, causes[row]);
}

TEST(speculative_verify_refuses_bad_arguments) {
  test_tensor *tokens = TENSOR(TOMBOLA_I32, 2, 4), *accepted = TENSOR(TOMBOLA_I32, 2);
  const tombola_speculative_verify_args good = {.target_probs = &TENSOR(TOMBOLA_F32, 2, 4, 9)->dl,
                                                .draft_tokens = &TENSOR(TOMBOLA_I32, 2, 3)->dl,
                                                .tokens = &tokens->dl,
                                                .accepted = &accepted->dl,
                                                .seed = tombola_per_row(&TENSOR(TOMBOLA_U64, 2)->dl),
                                                .position = tombola_int(0)};
  tombola_speculative_verify_args a;
#define REFUSED(text, ...)                                                                                   \
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text,                                                                  \
                (a = good, __VA_ARGS__, tombola_speculative_verify(test_context, &a)))
  REFUSED("draft tokens", a.draft_tokens = &TENSOR(TOMBOLA_I32, 2, 4)->dl);
  REFUSED("tokens", a.tokens = &TENSOR(TOMBOLA_I32, 2, 3)->dl);
  REFUSED("draft_probs", a.draft_probs = &TENSOR(TOMBOLA_F32, 2, 3, 8)->dl);
  REFUSED("draft_count", a.draft_count = tombola_int(4));
  REFUSED("draft_count", a.draft_count = tombola_int(-1));
  REFUSED("a seed for each request", a.seed = tombola_int(1));
  REFUSED("seed", a.seed = tombola_left_out());
  REQUIRE(tensor_untouched(tokens) && tensor_untouched(accepted), "a refused call wrote");
}
