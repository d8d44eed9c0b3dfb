/* What users of `sample` rely on, checked without the model's arithmetic: the token depends on the request
 * alone, and the distribution is that of exact arithmetic. */
#include "batch.h"

enum { REQUESTS = 1000 };

/* Rows `first` onward of `order`, as a batch of their own: gathered, or through slots into all the requests.
 */
static void sample_part(const batch *all, const int64_t *order, int64_t rows, bool slots,
                        const int64_t *expected) {
  tombola_type type = one_in(2) ? TOMBOLA_F32 : TOMBOLA_BF16;
  batch part = {rows,
                all->n,
                slots ? REQUESTS : rows,
                any_matrix(type, rows, all->n, false),
                slots ? all->requests : NEW(request, rows),
                slots ? (int64_t *)order : NULL,
                NULL,
                NULL};
  for (int64_t row = 0; row < rows; row++) {
    if (!slots)
      part.requests[row] = all->requests[order[row]];
    const uint16_t *from = (const uint16_t *)all->logits->host + order[row] * all->n;
    for (int64_t i = 0; i < all->n; i++)
      tensor_set_bits(part.logits, row * all->n + i, (uint64_t)from[i] << (type == TOMBOLA_F32 ? 16 : 0));
  }
  test_tensor *tokens = batch_sample(&part);
  for (int64_t row = 0; row < rows; row++)
    EXPECT(tensor_get_int(tokens, row) == expected[order[row]],
           "request %" PRId64 " has token %g, not %" PRId64 ", as row %" PRId64 " of %" PRId64 " in %s%s",
           order[row], tensor_get(tokens, row), expected[order[row]], row, rows, test_type_name(type),
           slots ? " with slots" : "");
  tensor_free_since(all->logits);
}

TEST_ON(a_thousand_requests_get_the_same_tokens_in_any_batch, ON_FAST) {
  BEGIN_CASE(0);
  batch all = batch_new(TOMBOLA_BF16, REQUESTS, test_target == ON_GPU ? 5003 : 1201);
  batch_fill(&all, 0);
  batch_add_edits(&all, WITH_ALL_EDITS);
  int64_t *expected = NEW(int64_t, REQUESTS), *order = NEW(int64_t, REQUESTS);
  for (int64_t i = 0; i < REQUESTS; i++) {
    request *r = &all.requests[order[i] = i];
    choose_filters(r, all.n);
    distribution d = model_distribution(batch_row(&all, i), all.n, r);
    if (d.cause) {
      r->bias_length = 0;
      memset(r->mask, 0xff, (all.n + 31) / 32 * sizeof *r->mask);
      d = model_distribution(batch_row(&all, i), all.n, r);
    }
    expected[i] = model_draw(&d, r, &(int){0});
  }
  static const struct {
    int64_t rows;
    bool slots;
    int threads;
  } rounds[] = {{1, false, 1},  {7, false, 1},    {32, false, 2},  {130, true, 1},
                {500, true, 2}, {1000, false, 1}, {1000, true, 3}, {1000, false, 8}};
  for (size_t round = 0; round < COUNT_OF(rounds); round++) {
    if (test_target != ON_GPU)
      REQUIRE_OK(tombola_context_set_threads(test_context, rounds[round].threads));
    shuffle(order, REQUESTS);
    for (int64_t first = 0, rows = rounds[round].rows; first < REQUESTS; first += rows)
      sample_part(&all, order + first, first + rows < REQUESTS ? rows : REQUESTS - first, rounds[round].slots,
                  expected);
  }
}

TEST_LOOP_ON(threads_that_share_one_long_row_change_nothing, 4, ON_ONCE) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 1, 270001);
  batch_fill(&b, _i);
  b.requests->top_k = _i % 2 ? 0 : 50;
  b.requests->top_p = 0.9F;
  REQUIRE_OK(tombola_context_set_threads(test_context, 2 + _i));
  batch_check(&b);
}

TEST_LOOP_ON(the_winners_of_shards_give_the_whole_row_s_token, 4, ON_FAST) {
  BEGIN_CASE(_i);
  enum { ROWS = LOGIT_KINDS, K = 20, SHARD = 130 };
  int64_t shards = _i + 1;
  batch whole = batch_new(TOMBOLA_F32, ROWS, shards * SHARD),
        joined = batch_new(TOMBOLA_F32, ROWS, shards * K + 1);
  batch_fill(&whole, 0);
  test_tensor *values = TENSOR(TOMBOLA_F32, ROWS * shards, K),
              *indices = TENSOR(TOMBOLA_I32, ROWS * shards, K);
  const DLTensor *split = tensor_assign(TENSOR(TOMBOLA_F32, ROWS * shards, SHARD), whole.logits->host);
  EXPECT_OK(tombola_top_k(test_context, &(tombola_top_k_args){.x = split,
                                                              .values = &values->dl,
                                                              .indices = &indices->dl,
                                                              .sorted = tombola_int(0)}));
  tensor_download(values);
  tensor_download(indices);
  for (int64_t row = 0; row < ROWS; row++) {
    for (int64_t j = 0; j < joined.n; j++)
      tensor_set(joined.logits, row * joined.n + j,
                 j < shards * K ? tensor_get(values, row * shards * K + j) : -INFINITY);
    choose_filters(&whole.requests[row], whole.n);
    whole.requests[row].top_k = between(1, K);
  }
  joined.requests = whole.requests;
  test_tensor *expected = batch_sample(&whole), *places = batch_sample(&joined);
  for (int64_t row = 0; row < ROWS; row++) {
    int64_t place = tensor_get_int(places, row),
            token = place / K * SHARD + tensor_get_int(indices, row * shards * K + place);
    EXPECT(token == tensor_get_int(expected, row), "row %" PRId64 " differs", row);
  }
}

TEST_ON(a_graph_reads_its_tensors_again_at_each_replay, ON_GPU) {
  BEGIN_CASE(0);
  batch b = batch_new(TOMBOLA_BF16, 9, 50257);
  batch_fill(&b, 0);
  batch_add_edits(&b, WITH_BIAS | WITH_HISTORY);
  test_tensor *position = TENSOR(TOMBOLA_U64, b.rows), *top_k = TENSOR(TOMBOLA_I32, b.rows),
              *top_p = TENSOR(TOMBOLA_F32, b.rows);
  test_tensor *tokens = TENSOR(TOMBOLA_I32, b.rows), *status = TENSOR(TOMBOLA_I32, b.rows);
  tombola_sample_args args = batch_upload(&b);
  args.position = tombola_per_row(&position->dl);
  args.top_k = tombola_per_row(&top_k->dl);
  args.top_p = tombola_per_row(&top_p->dl);
  args.tokens = &tokens->dl;
  args.status = &status->dl;
  test_graph graph;
  test_graph_begin(&graph);
  REQUIRE_OK(tombola_sample(test_context, &args));
  test_graph_end(&graph);
  for (int step = 0; step < 4; step++) {
    batch_fill(&b, step);
    tensor_set(b.logits, step * b.n + 5, NAN);
    for (int64_t row = 0; row < b.rows; row++) {
      tensor_set_bits(position, row, ++b.requests[row].position);
      tensor_set_bits(top_k, row, b.requests[row].top_k = PICK(int64_t, 0, 1, 50, 3000));
      tensor_set(top_p, row, b.requests[row].top_p = PICK(float, 1, 0.9F));
    }
    tensor_upload(b.logits), tensor_upload(position), tensor_upload(top_k), tensor_upload(top_p);
    test_graph_launch(&graph);
    tensor_download(tokens), tensor_download(status);
    for (int64_t row = 0; row < b.rows; row++) {
      distribution d = model_distribution(batch_row(&b, row), b.n, &b.requests[row]);
      int64_t expected = d.cause ? -1 : model_draw(&d, &b.requests[row], &(int){0});
      EXPECT(tensor_get_int(tokens, row) == expected && !tensor_get_int(status, row) == !d.cause,
             "replay %d, row %" PRId64 ": token %g, not %" PRId64, step, row, tensor_get(tokens, row),
             expected);
    }
  }
}

/* The total variation between exact shares of the kept tokens and other weights of them. */
static double total_variation(const double *exact, const double *other, const bool *kept, int64_t n) {
  long double exact_sum = 0, other_sum = 0, distance = 0;
  for (int64_t i = 0; i < n; i++) {
    exact_sum += kept[i] ? exact[i] : 0;
    other_sum += kept[i] ? other[i] : 0;
  }
  for (int64_t i = 0; i < n; i++)
    distance += kept[i] ? fabsl(exact[i] / exact_sum - other[i] / other_sum) : 0;
  return (double)distance / 2;
}

/* The operators equal the model, which other tests show, so its errors are theirs. */
static void check_accuracy(const float *logits, int64_t n, const request *r) {
  distribution d = model_distribution(logits, n, r);
  tiling t = model_tiling(&d);
  double *exact = NEW(double, n), *inverted = NEW(double, n), *proposed = NEW(double, n);
  long double offered = 0, kept = 0;
  for (int64_t i = 0; i < n; i++) {
    exact[i] = exp(((double)logits[i] - d.greatest) / r->temperature);
    inverted[i] = (double)d.weights[i];
    int64_t tile = i / TILE;
    proposed[i] = t.w[i] ? (double)t.q[tile] * (double)t.w[i] / (double)t.s[tile] : 0;
    offered += exact[i];
    kept += d.kept[i] ? exact[i] : 0;
  }
  double last = exact[d.order[d.count - 1]], next = d.count < n ? exact[d.order[d.count]] : 0;
  double cut_error = r->min_p > 0
                         ? fmax(r->min_p - last, next - r->min_p)
                         : (double)fmaxl(r->top_p - kept / offered, (kept - last) / offered - r->top_p);
  EXPECT(cut_error <= 1e-6, "the cut at top_p %g, min_p %g is off by %g", r->top_p, r->min_p, cut_error);
  double variation =
      fmax(total_variation(exact, inverted, d.kept, n), total_variation(exact, proposed, d.kept, n));
  EXPECT(variation <= 1e-5, "the distribution is off by %g", variation);
  double exact_logprob = log(last) - log((double)kept), logprob = model_logprob(&d, d.order[d.count - 1]);
  EXPECT(last < 1e-300 || fabs(logprob - exact_logprob) <= 2e-6 * (1 - exact_logprob),
         "a log-probability of %.9g is %.9g", exact_logprob, logprob);
}

TEST_LOOP_ON(the_cuts_and_the_distribution_are_near_exact, 3 * LOGIT_KINDS, ON_ONCE) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 1, _i % 9 ? 20011 : 128256);
  batch_fill(&b, _i / 3);
  b.requests->temperature = (float)uniform_between(0.3, 2);
  if (_i % 3 == 0)
    b.requests->top_p = (float)uniform_between(0.05, 0.999);
  if (_i % 3 == 1)
    b.requests->min_p = (float)exp(uniform_between(-9, 0));
  check_accuracy(batch_row(&b, 0), b.n, b.requests);
}

/* One token holds half of the mass, so all the others err alike, and the cut falls among them. */
TEST_LOOP_ON(a_long_tail_of_equal_logits_is_cut_near_exactly, 8, ON_ONCE) {
  BEGIN_CASE(_i);
  int64_t n = _i ? 262144 : 1 << 20;
  request r = default_request;
  r.temperature = (float)uniform_between(0.3, 2);
  r.top_p = (float)uniform_between(0.6, 0.7);
  float *logits = NEW(float, n), low = (float)uniform_between(-3, 0);
  for (int64_t i = 0; i < n; i++)
    logits[i] = i == 77 ? low + r.temperature * logf((float)n) : low;
  check_accuracy(logits, n, &r);
}
