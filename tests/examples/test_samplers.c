/* The samplers of examples/samplers against their papers' algorithms in f64. A row in which some decision
 * lies within rounding of its threshold proves nothing, and is passed over; few may be. */
#include "changing_k.h"
#include "llama_order.h"
#include "mirostat.h"
#include "model.h"
#include "top_n_sigma.h"
#include "typical.h"
#include "xtc.h"

typedef struct settings {
  uint64_t seed, position;
  int64_t top_k;
  float temperature, top_p, min_p, sigmas, threshold, chance, tau, eta, mu;
} settings;

/* Dropped tokens have the logit -inf. */
typedef struct row {
  int64_t n;
  double *x;
  bool unclear;
} row;

static bool at_least(row *r, double value, double limit, double doubt) {
  r->unclear |= value != limit && fabs(value - limit) < doubt;
  return value >= limit;
}

static const int64_t *ranked(const double *keys, int64_t n) {
  long double *values = NEW(long double, n);
  for (int64_t i = 0; i < n; i++)
    values[i] = keys[i];
  return rank_order(values, n, true);
}

static double *log_softmax(const row *r) {
  double best = -INFINITY, total = 0, *logs = NEW(double, r->n);
  for (int64_t i = 0; i < r->n; i++)
    best = fmax(best, r->x[i]);
  for (int64_t i = 0; i < r->n; i++)
    total += exp(r->x[i] - best);
  for (int64_t i = 0; i < r->n; i++)
    logs[i] = r->x[i] - best - log(total);
  return logs;
}

static void drop(row *r, const int64_t *order, int64_t first, int64_t stop) {
  for (int64_t place = first; place < stop; place++)
    r->x[order[place]] = -INFINITY;
}

static void top_k(row *r, int64_t k) {
  if (k > 0)
    drop(r, ranked(r->x, r->n), k, r->n);
}

static void top_p(row *r, double p) {
  const int64_t *order = ranked(r->x, r->n);
  double mass = 0, *logs = log_softmax(r);
  int64_t count = 0;
  while (count < r->n && (p == 1 || !at_least(r, mass, p, 2e-6)))
    mass += exp(logs[order[count++]]);
  drop(r, order, count, r->n);
}

static void min_p(row *r, double p) {
  double best = r->x[ranked(r->x, r->n)[0]];
  for (int64_t i = 0; i < r->n; i++)
    if (!at_least(r, r->x[i] - best, log(p), 1e-5))
      r->x[i] = -INFINITY;
}

static void temperature(row *r, double t) {
  top_k(r, t == 0);
  for (int64_t i = 0; i < r->n && t > 0; i++)
    r->x[i] /= t;
}

static void llama_order(row *r, const settings *s) {
  top_k(r, s->top_k);
  top_p(r, s->top_p);
  min_p(r, s->min_p);
  temperature(r, s->temperature);
}

static void top_n_sigma(row *r, const settings *s) {
  double count = 0, total = 0, squares = 0, best = r->x[ranked(r->x, r->n)[0]];
  for (int64_t i = 0; i < r->n; i++) {
    count += isfinite(r->x[i]);
    total += isfinite(r->x[i]) ? r->x[i] : 0;
  }
  for (int64_t i = 0; i < r->n; i++)
    squares += isfinite(r->x[i]) ? pow(r->x[i] - total / count, 2) : 0;
  double reach = s->sigmas * sqrt(squares / count);
  for (int64_t i = 0; i < r->n && s->sigmas > 0; i++)
    if (!at_least(r, reach, best - r->x[i], 1e-6 * reach))
      r->x[i] = -INFINITY;
  temperature(r, s->temperature);
}

static void typical(row *r, const settings *s) {
  top_k(r, s->top_k);
  double entropy = 0, mass = 0, *logs = log_softmax(r), *nearness = NEW(double, r->n);
  for (int64_t i = 0; i < r->n; i++)
    entropy -= isfinite(logs[i]) ? exp(logs[i]) * logs[i] : 0;
  for (int64_t i = 0; i < r->n; i++)
    nearness[i] = -fabs(-logs[i] - entropy);
  const int64_t *order = ranked(nearness, r->n);
  int64_t count = 0;
  while (count < r->n && (s->top_p == 1 || at_least(r, s->top_p, mass, 2e-6)))
    mass += exp(logs[order[count++]]);
  for (int64_t i = 0, last = order[count - 1]; i < r->n && s->top_p < 1; i++)
    r->unclear |= r->x[i] != r->x[last] && fabs(nearness[i] - nearness[last]) < 1e-5;
  drop(r, order, count, r->n);
  temperature(r, s->temperature);
}

static void xtc(row *r, const settings *s) {
  min_p(r, s->min_p);
  uint32_t hash = 0x811C9DC5;
  for (const char *name = "xtc"; *name; name++)
    hash = (hash ^ (unsigned char)*name) * 0x01000193;
  uint32_t coin = (uint32_t)model_block(s->seed, s->position, hash % (1 << 29) | 1 << 29, 0).u;
  const int64_t *order = ranked(r->x, r->n);
  const double *logs = log_softmax(r);
  int64_t count = 0;
  while (count < r->n && at_least(r, logs[order[count]], log(s->threshold), 1e-5))
    count++;
  if (coin * 0x1p-32 < s->chance)
    drop(r, order, 0, count - 1);
  temperature(r, s->temperature);
}

static void mirostat(row *r, const settings *s) {
  temperature(r, s->temperature);
  const double *logs = log_softmax(r);
  for (int64_t i = 0, best = ranked(r->x, r->n)[0]; i < r->n; i++)
    if (i != best && !at_least(r, s->mu, -logs[i] / M_LN2, 2e-5))
      r->x[i] = -INFINITY;
}

enum { LLAMA_ORDER, TOP_N_SIGMA, TYPICAL, XTC, MIROSTAT, SAMPLERS };
static void (*const models[])(row *, const settings *) = {llama_order, top_n_sigma, typical, xtc, mirostat};

/* Row r serves request `rows - 1 - r`, so that a sampler which mixes up the two fails. */
typedef struct run {
  int64_t rows, n;
  settings *requests;
  test_tensor *logits, *tokens, *status, *mu;
} run;

static test_tensor *column(const run *b, size_t offset, tombola_type type) {
  test_tensor *tensor = TENSOR(type, b->rows);
  for (int64_t i = 0; i < b->rows; i++)
    memcpy((char *)tensor->host + i * tensor->element_size, (char *)&b->requests[i] + offset,
           tensor->element_size);
  tensor_upload(tensor);
  return tensor;
}

#define EACH(name, type) tombola_per_row(&column(b, offsetof(settings, name), TOMBOLA_##type)->dl)
#define CALL(op, ...)                                                                                        \
  EXPECT_OK(op(test_context, &(op##_args){.logits = tensor_upload(b->logits),                                \
                                          .tokens = &b->tokens->dl,                                          \
                                          .slot = tensor_upload(slot),                                       \
                                          .status = &b->status->dl,                                          \
                                          .seed = EACH(seed, U64),                                           \
                                          .position = EACH(position, U64),                                   \
                                          .temperature = EACH(temperature, F32),                             \
                                          __VA_ARGS__}))

static void call(int sampler, run *b) {
  test_tensor *slot = TENSOR(TOMBOLA_I32, b->rows);
  for (int64_t i = 0; i < b->rows; i++)
    tensor_set_bits(slot, i, b->rows - 1 - i);
  b->tokens = TENSOR(TOMBOLA_I32, b->rows);
  b->status = TENSOR(TOMBOLA_I32, b->rows);
  b->mu = column(b, offsetof(settings, mu), TOMBOLA_F32);
  if (sampler == LLAMA_ORDER)
    CALL(sample_llama_order, .top_k = EACH(top_k, I64), .top_p = EACH(top_p, F32), .min_p = EACH(min_p, F32));
  else if (sampler == TOP_N_SIGMA)
    CALL(sample_top_n_sigma, .sigmas = EACH(sigmas, F32));
  else if (sampler == TYPICAL)
    CALL(sample_typical, .top_k = EACH(top_k, I64), .typical_p = EACH(top_p, F32));
  else if (sampler == XTC)
    CALL(sample_xtc, .threshold = EACH(threshold, F32), .chance = EACH(chance, F32),
         .min_p = EACH(min_p, F32));
  else
    CALL(sample_mirostat, .mu = &b->mu->dl, .tau = EACH(tau, F32), .eta = EACH(eta, F32));
  tensor_download(b->tokens);
  tensor_download(b->status);
  tensor_download(b->mu);
}

static run any_run(tombola_type type, int64_t rows, int64_t n) {
  describe(": %s %" PRId64 " x %" PRId64, test_type_name(type), rows, n);
  run b = {rows, n, NEW(settings, rows), .logits = TENSOR(type, rows, n)};
  for (int64_t i = 0; i < rows; i++) {
    fill_row(b.logits, i, n, i % LOGIT_KINDS);
    settings *s = &b.requests[i];
    s->seed = rng_next(&case_rng);
    s->position = between(0, 1000);
    s->top_k = PICK(int64_t, 0, 0, 5, 40, 300);
    s->temperature = one_in(10) ? 0 : (float)uniform_between(0.3, 3);
    s->top_p = one_in(6) ? 1 : (float)uniform_between(0.05, 1);
    s->min_p = one_in(2) ? 0 : (float)uniform_between(0, 0.3);
    s->sigmas = (float)uniform_between(0, 4);
    s->threshold = (float)uniform_between(0.001, 1);
    s->threshold /= one_in(2) ? 5 : (float)(n + 1) / 2;
    s->chance = PICK(float, 0, 0.5F, 0.5F, 0.8F, 1);
    s->tau = (float)uniform_between(1, 8);
    s->eta = (float)uniform_between(0.05, 0.5);
    s->mu = (float)uniform_between(-1, 16);
  }
  return b;
}

/* Returns how many rows were unclear. The draw inverts the kept tokens' probabilities in index order. */
static int64_t check(int sampler, run *b) {
  call(sampler, b);
  int64_t unclear = 0;
  for (int64_t index = 0; index < b->rows; index++) {
    const settings *s = &b->requests[b->rows - 1 - index];
    row r = {b->n, NEW(double, b->n), false};
    for (int64_t i = 0; i < b->n; i++)
      r.x[i] = tensor_get(b->logits, index * b->n + i);
    models[sampler](&r, s);
    int64_t token = tensor_get_int(b->tokens, index);
    EXPECT(token >= 0 && token < b->n, "row %" PRId64 " has token %" PRId64, index, token);
    unclear += r.unclear;
    if (r.unclear)
      continue;
    double before = 0, *logs = log_softmax(&r),
           u = (double)model_block(s->seed, s->position, TAG_DRAW, 0).u * 0x1p-64;
    for (int64_t i = 0; i < token; i++)
      before += exp(logs[i]);
    EXPECT(isfinite(logs[token]) && u > before - 1e-5 && u < before + exp(logs[token]) + 1e-5,
           "row %" PRId64 " (%s): token %" PRId64 " spans %g from %g, and the draw is %g", index,
           row_kind_names[index % LOGIT_KINDS], token, exp(logs[token]), before, u);
    double mu = tensor_get(b->mu, b->rows - 1 - index),
           expected = s->mu - s->eta * (-logs[token] / M_LN2 - s->tau);
    EXPECT(sampler != MIROSTAT || fabs(mu - expected) < 1e-5, "row %" PRId64 " has mu %.7g, not %.7g", index,
           mu, expected);
  }
  return unclear;
}

TEST_CASES(each_sampler_matches_its_model, 5 * SAMPLERS, 2 * SAMPLERS) {
  static const int64_t shapes[][2] = {{28, 33}, {14, 400}, {5, 1}, {300, 100}, {28, 3001}};
  BEGIN_CASE(_i);
  run b = any_run(_i % 2 ? TOMBOLA_BF16 : TOMBOLA_F32, shapes[_i / SAMPLERS][0], shapes[_i / SAMPLERS][1]);
  int64_t unclear = check(_i % SAMPLERS, &b);
  EXPECT(unclear <= b.rows / 4, "%" PRId64 " rows were unclear", unclear);
}

/* The models allow for rounding, so these hashes of this release's results hold the targets to the same bits.
 */
TEST_LOOP_ON(each_sampler_gives_the_same_bits_everywhere, SAMPLERS, ON_FAST) {
  static const uint64_t hashes[SAMPLERS] = {0xf20be71903487865, 0x77acb6d66577c696, 0xa844b939c3d0b873,
                                            0xc0d886287c5e1af8, 0x8c737aa5b6de4742};
  BEGIN_FIXED_CASE(_i);
  run b = any_run(TOMBOLA_F32, 28, 50257);
  call(_i, &b);
  uint64_t hash = hash_tensor(hash_tensor(0, b.tokens), b.mu);
  EXPECT(hash == hashes[_i], "the hash is 0x%016" PRIx64, hash);
}

TEST_LOOP(each_sampler_marks_bad_rows_and_leaves_their_state, SAMPLERS) {
  BEGIN_CASE(_i);
  run b = any_run(TOMBOLA_F32, 3, 200);
  tensor_set(b.logits, 7, NAN);
  b.requests[0].top_p = b.requests[0].sigmas = b.requests[0].chance = b.requests[0].eta = NAN;
  call(_i, &b);
  const int32_t *tokens = b.tokens->host, statuses[] = {SAMPLE_XTC_BAD_LOGIT, 0, SAMPLE_XTC_BAD_PARAMETER};
  ck_assert_mem_eq(b.status->host, statuses, sizeof statuses);
  EXPECT(tokens[0] == -1 && tokens[1] >= 0 && tokens[2] == -1, "the tokens are %d, %d, %d", tokens[0],
         tokens[1], tokens[2]);
  EXPECT(tensor_get(b.mu, 0) == b.requests[0].mu && tensor_get(b.mu, 2) == b.requests[2].mu,
         "a bad row moved its mu");
}

TEST(typical_sampling_goes_on_past_a_mass_of_exactly_p) {
  BEGIN_FIXED_CASE(0);
  run b = any_run(TOMBOLA_F32, 40, 4);
  memset(b.logits->host, 0, b.logits->count * sizeof(float));
  for (int64_t i = 0; i < b.rows; i++)
    b.requests[i] = (settings){.seed = i, .temperature = 1, .top_p = 0.5F};
  call(TYPICAL, &b);
  int drawn = 0;
  for (int64_t i = 0; i < b.rows; i++)
    drawn |= 1 << tensor_get_int(b.tokens, i);
  ck_assert_int_eq(drawn, 7);
}

TEST(no_sigmas_keep_every_token) {
  BEGIN_FIXED_CASE(0);
  run b = any_run(TOMBOLA_F32, 40, 3);
  for (int64_t i = 0; i < b.logits->count; i++) {
    tensor_set(b.logits, i, 0.1 * (double)(i % 3));
    b.requests[i / 3] = (settings){.seed = i, .temperature = 1};
  }
  call(TOP_N_SIGMA, &b);
  int drawn = 0;
  for (int64_t i = 0; i < b.rows; i++)
    drawn |= 1 << tensor_get_int(b.tokens, i);
  ck_assert_int_eq(drawn, 7);
}

/* The mean error of the surprisal is the change in mu over eta and the steps, so it vanishes if mu settles.
 */
TEST_ON(mirostat_holds_the_surprisal_at_its_target, ON_FAST) {
  BEGIN_FIXED_CASE(0);
  enum { STEPS = 150 };
  run b = any_run(TOMBOLA_F32, 2, 500);
  for (int64_t i = 0; i < b.logits->count; i++)
    tensor_set(b.logits, i, -log((double)(1 + i % b.n)));
  for (int i = 0; i < 2; i++)
    b.requests[i] = (settings){.seed = i, .temperature = 1, .tau = i ? 2 : 5, .eta = 0.1F, .mu = i ? 4 : 10};
  for (int step = 0; step < STEPS; step++) {
    check(MIROSTAT, &b);
    for (int i = 0; i < 2; i++) {
      b.requests[i].mu = (float)tensor_get(b.mu, i);
      b.requests[i].position++;
    }
  }
  for (int i = 0; i < 2; i++) {
    double error = (2 * b.requests[i].tau - b.requests[i].mu) / b.requests[i].eta / STEPS;
    EXPECT(fabs(error) < 0.2, "the surprisal is %g bits from its target", error);
  }
}

TEST(a_row_is_sampled_once_though_its_last_step_changes_k) {
  static const int32_t before[] = {1, 1, 1, 0, 300}, changes[] = {-1, 299, 1, 1, -299};
  enum { ROWS = COUNT_OF(before), N = 400 };
  test_tensor *logits = TENSOR(TOMBOLA_F32, ROWS, N), *tokens = TENSOR(TOMBOLA_I32, ROWS);
  test_tensor *k = TENSOR(TOMBOLA_I32, ROWS), *change = TENSOR(TOMBOLA_I32, ROWS);
  for (int64_t i = 0; i < logits->count; i++)
    tensor_set(logits, i, i % N == 7 ? 0.01 : 0);
  memcpy(k->host, before, sizeof before);
  memcpy(change->host, changes, sizeof changes);
  REQUIRE_OK(changing_k(test_context, &(changing_k_args){.logits = tensor_upload(logits),
                                                         .tokens = &tokens->dl,
                                                         .seed = tombola_per_row(&change->dl),
                                                         .position = tombola_uint(0),
                                                         .k = tensor_upload(k),
                                                         .change = tensor_upload(change)}));
  ck_assert_mem_eq(tensor_download(k), ((int32_t[]){0, 300, 2, 1, 1}), sizeof before);
  ck_assert_mem_eq(tensor_download(tokens), ((int32_t[]){7, 7, 7}), 3 * sizeof(int32_t));
}
