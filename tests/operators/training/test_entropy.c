/* What `logprobs` tells of a row beside its targets: entropy, normalizer, ranks and the best tokens. */
#include "batch.h"

static float depth(const distribution *d, float x, float best, float most) {
  float y = (x - best) * d->scale;
  return y > -most ? -y : most;
}

/* As docs/training.md defines it. */
static float model_entropy(const distribution *d, bool is_whole) {
  uint64_t moment = 0;
  tiling t = model_tiling(d);
  for (int64_t tile = 0; is_whole && tile < t.tiles; tile++) {
    int64_t first = tile * TILE, stop = first + TILE < d->n ? first + TILE : d->n;
    float m = -INFINITY;
    uint64_t own = 0;
    for (int64_t i = first; i < stop; i++)
      m = fmaxf(m, d->x[i]);
    for (int64_t i = first; i < stop; i++)
      own += t.w[i] * (uint64_t)((32 + depth(d, d->x[i], m, 31) - 32) * 0x1p18F);
    float mean = t.s[tile] ? (float)own / (float)t.s[tile] * 0x1p-18F : 0;
    moment += (uint64_t)((float)t.q[tile] * (mean + depth(d, m, d->greatest, 63)) / 64);
  }
  for (int64_t i = 0; !is_whole && i < d->n; i++)
    moment += (uint64_t)((float)d->weights[i] * depth(d, d->x[i], d->greatest, 63) / 64);
  return -model_logprob(d, d->order[0]) + (float)moment / (float)d->divisor * (float)(64 * M_LN2);
}

static double true_entropy(const distribution *d) {
  double total = 0, moment = 0;
  for (int64_t place = 0; place < d->count; place++) {
    double y = ((double)d->x[d->order[place]] - d->greatest) * d->scale * M_LN2;
    total += exp(y);
    moment -= y > -700 ? y * exp(y) : 0;
  }
  return log(total) + moment / total;
}

static void check_best(const distribution *d, int64_t row, test_tensor *tokens, test_tensor *logprobs) {
  int64_t top = tokens->shape[tokens->dl.ndim - 1];
  for (int64_t j = 0; j < top; j++) {
    int64_t token = !d->cause && j < d->count ? d->order[j] : -1;
    float logprob = d->cause ? NAN : token < 0 ? -INFINITY : model_logprob(d, token);
    EXPECT(tensor_get_int(tokens, row * top + j) == token && has_float(logprobs, row * top + j, logprob),
           "row %" PRId64 " lists token %" PRId64 " at place %" PRId64 ", not %" PRId64 " with %.9g", row,
           tensor_get_int(tokens, row * top + j), j, token, logprob);
  }
}

static int64_t rank_of(const distribution *raw, int64_t target) {
  return raw->cause ? -1 : target < 0 ? 0 : model_rank(raw, target);
}

TEST_CASES(logprobs_describes_each_row, 60, 10) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 3000 : 60000, n = any_size(most),
          rows = any_size(most / n < 20 ? most / n : 20);
  int64_t columns = between(1, 3), top = any_size(30);
  batch b = batch_new(PICK(tombola_type, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16), rows, n);
  batch_fill(&b, between(0, LOGIT_KINDS - 1));
  if (one_in(4))
    tensor_set(b.logits, between(0, rows * n - 1), NAN);
  if (one_in(2))
    batch_add_edits(&b, (int)between(1, WITH_ALL_EDITS));
  for (int64_t row = 0; row < rows; row++) {
    b.requests[row].temperature = PICK(float, 1, 0.8F, (float)uniform_between(0.05, 3));
    if (_i % 2 && one_in(2))
      choose_filters(&b.requests[row], n);
  }
  test_tensor *targets = TENSOR(TOMBOLA_I64, rows, columns), *ranks = TENSOR(any_index_type(), rows, columns);
  test_tensor *entropy = any_vector(TOMBOLA_F32, rows), *normalizer = TENSOR(TOMBOLA_F32, rows, 2);
  test_tensor *tokens[] = {TENSOR(TOMBOLA_I32, rows, top), TENSOR(TOMBOLA_I64, rows, top)};
  test_tensor *logprobs[] = {TENSOR(TOMBOLA_F32, rows, top), TENSOR(TOMBOLA_F32, rows, top)};
  for (int64_t i = 0; i < targets->count; i++)
    tensor_set(targets, i, one_in(5) ? -1 : (double)between(0, n - 1));
  tombola_sample_args shared = batch_upload(&b);
  EXPECT_OK(tombola_logprobs(
      test_context, &(tombola_logprobs_args){
                        SHARED_ARGUMENTS(shared), .targets = tensor_upload(targets), .entropy = &entropy->dl,
                        .normalizer = &normalizer->dl, .raw_rank = &ranks->dl, .top_tokens = &tokens[0]->dl,
                        .top_logprobs = &logprobs[0]->dl, .raw_top_tokens = &tokens[1]->dl,
                        .raw_top_logprobs = &logprobs[1]->dl, .status = &TENSOR(TOMBOLA_I32, rows)->dl}));
  for (test_tensor **output = (test_tensor *[]){ranks, entropy, normalizer, tokens[0], tokens[1], logprobs[0],
                                                logprobs[1], NULL};
       *output; output++)
    tensor_download(*output);

  for (int64_t row = 0; row < rows; row++) {
    const request *r = &b.requests[row];
    distribution d = model_distribution(batch_row(&b, row), n, r);
    distribution raw = d.cause ? d : model_raw_distribution(batch_row(&b, row), n);
    check_best(&d, row, tokens[0], logprobs[0]);
    check_best(&raw, row, tokens[1], logprobs[1]);
    for (int64_t i = row * columns; i < (row + 1) * columns; i++)
      EXPECT(tensor_get_int(ranks, i) == rank_of(&raw, tensor_get_int(targets, i)),
             "row %" PRId64 " has the rank %" PRId64, row, tensor_get_int(ranks, i));
    float expected =
        d.cause ? NAN
                : model_entropy(&d, !(r->min_p > 0 || r->temperature == 0 || d.top_k_on || r->top_p < 1));
    EXPECT(has_float(entropy, row, expected), "row %" PRId64 " has the entropy %.9g, not %.9g", row,
           tensor_get(entropy, row), expected);
    EXPECT(d.cause || fabs(expected - true_entropy(&d)) < 5e-6, "the entropy %.9g should be near %.9g",
           expected, true_entropy(&d));
    EXPECT(d.cause ? isnan(tensor_get(normalizer, 2 * row)) && isnan(tensor_get(normalizer, 2 * row + 1))
                   : tensor_get(normalizer, 2 * row) == d.greatest &&
                         tensor_get(normalizer, 2 * row + 1) == -model_logprob(&d, d.order[0]),
           "row %" PRId64 " has a wrong normalizer", row);
  }
}
