/* logprobs_backward against the gradient's formula in f64. tests/python compares it with PyTorch's. */
#include "scoring.h"

static test_tensor *any_gradients(test_tensor *tensor) {
  for (int64_t i = 0; i < tensor->count; i++)
    tensor_set(tensor, i, uniform_between(-2, 2));
  tensor_upload(tensor);
  return tensor;
}

static void check_row(const scoring *s, int64_t row, const distribution *d, const test_tensor *for_out,
                      const test_tensor *for_entropy, const test_tensor *gradient) {
  double temperature = s->batch.requests[row].temperature, *pulls = NEW(double, s->n), pull = 0, size = 2;
  double total = 0, entropy = 0, slope = for_entropy ? tensor_get(for_entropy, row) : 0;
  for (int64_t j = row * s->columns; for_out && !d->cause && j < (row + 1) * s->columns; j++) {
    int64_t target = tensor_get_int(s->targets, j);
    if (target >= 0 && d->kept[target]) {
      pulls[target] += tensor_get(for_out, j);
      pull += tensor_get(for_out, j);
      size += 2;
    }
  }
  double *logs = NEW(double, s->n);
  for (int64_t i = 0; !d->cause && i < s->n; i++)
    total += exp(logs[i] = fmax(((double)d->x[i] - d->greatest) / temperature, -1000));
  for (int64_t i = 0; i < s->n; i++) {
    logs[i] -= log(total);
    entropy -= exp(logs[i]) * logs[i];
  }
  double rounding = gradient->type == TOMBOLA_F32 ? 0 : gradient->type == TOMBOLA_F16 ? 0x1p-11 : 0x1p-8;
  for (int64_t i = 0; i < s->n; i++) {
    double p = exp(logs[i]), found = tensor_get(gradient, row * s->n + i);
    double expected = (pulls[i] - p * pull - slope * p * (logs[i] + entropy)) / temperature;
    double slack = 1e-6 * (fabs(pulls[i]) + p * size * (4 - logs[i]) * (1 - logs[i] / 8)) / temperature +
                   rounding * fabs(expected) + (gradient->type == TOMBOLA_F16 ? 0x1p-24 : 1e-30);
    EXPECT(d->cause     ? isnan(found)
           : d->kept[i] ? fabs(found - expected) <= slack
                        : found == 0,
           "row %" PRId64 ", token %" PRId64 ": %.9g, not %.9g", row, i, found, expected);
  }
}

TEST_CASES(logprobs_backward_matches_the_formula, 60, 12) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 3000 : 40000, n = any_size(most),
          rows = any_size(most / n < 40 ? most / n : 40);
  scoring s = scoring_new(rows, n, false);
  distribution *models = NEW(distribution, rows);
  for (int64_t row = 0; row < rows; row++)
    models[row] = scoring_model(&s, row);
  test_tensor *for_out = _i % 3 != 1 ? any_gradients(TENSOR(TOMBOLA_F32, rows, s.columns)) : NULL;
  test_tensor *for_entropy = _i % 3 != 2 ? any_gradients(TENSOR(TOMBOLA_F32, rows)) : NULL;
  test_tensor *normalizer = TENSOR(TOMBOLA_F32, rows, 2), *entropy = TENSOR(TOMBOLA_F32, rows);
  test_tensor *out = TENSOR(TOMBOLA_F32, rows, s.columns), *status = TENSOR(TOMBOLA_I32, rows);
  test_tensor *apart = TENSOR(s.logits->type, rows, n);
  tombola_logprobs_backward_args args = {.logits = &s.logits->dl,
                                         .targets = &s.targets->dl,
                                         .grad_logits = &apart->dl,
                                         .grad_out = optional(for_out),
                                         .grad_entropy = optional(for_entropy),
                                         .temperature = tombola_per_row(&s.temperature->dl),
                                         .mask = optional(s.mask),
                                         .status = &status->dl};
  EXPECT_OK(tombola_logprobs_backward(test_context, &args));
  tensor_download(apart);
  tensor_download(status);
  for (int64_t row = 0; row < rows; row++) {
    EXPECT(tensor_get_int(status, row) == (models[row].cause ? TOMBOLA_LOGPROBS_BACKWARD_BAD_LOGIT : 0),
           "row %" PRId64 " has a wrong status", row);
    check_row(&s, row, &models[row], for_out, for_entropy, apart);
  }

  /* With what was saved, in two shards, and over the logits: the same bits. */
  EXPECT_OK(tombola_logprobs(test_context, &(tombola_logprobs_args){.logits = args.logits,
                                                                    .targets = args.targets,
                                                                    .out = &out->dl,
                                                                    .temperature = args.temperature,
                                                                    .mask = args.mask,
                                                                    .entropy = &entropy->dl,
                                                                    .normalizer = &normalizer->dl,
                                                                    .status = &status->dl}));
  args.normalizer = &normalizer->dl;
  args.entropy = &entropy->dl;
  int64_t edges[] = {0, _i % 2 ? between(0, n) : n, n};
  for (int shard = 0; shard < 1 + _i % 2; shard++) {
    args.logits = args.grad_logits = columns_of(s.logits, edges[shard], edges[shard + 1] - edges[shard]);
    if (_i % 2) {
      args.first = tombola_int(edges[shard]);
      args.vocabulary = tombola_int(n);
      args.out = &out->dl;
    }
    EXPECT_OK(tombola_logprobs_backward(test_context, &args));
  }
  tensor_download(s.logits);
  for (int64_t i = 0; i < rows * n; i++)
    EXPECT(tensor_get_bits(s.logits, i) == tensor_get_bits(apart, i),
           "element %" PRId64 " is %.9g in place, and %.9g apart", i, tensor_get(s.logits, i),
           tensor_get(apart, i));
}

TEST(logprobs_backward_marks_bad_rows_and_spares_the_rest) {
  const DLTensor *logits = tensor_assign(TENSOR(TOMBOLA_F32, 4, 2), (float[]){3, 3, 3, 3, 3, 3, 3, INFINITY});
  test_tensor *gradient = TENSOR(TOMBOLA_F32, 4, 2), *status = TENSOR(TOMBOLA_I32, 4);
  tombola_logprobs_backward_args args = {
      .logits = logits,
      .targets = tensor_assign(TENSOR(TOMBOLA_I32, 4), (int32_t[]){0, 1, 2, 0}),
      .grad_logits = &gradient->dl,
      .grad_out = tensor_assign(TENSOR(TOMBOLA_F32, 4), (float[]){1, 1, 1, 1}),
      .temperature = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F32, 4), (float[]){0, 0.5F, 1, 1})),
      .status = &status->dl};
  REQUIRE_OK(tombola_logprobs_backward(test_context, &args));
  ck_assert_mem_eq(tensor_download(status),
                   ((int32_t[]){TOMBOLA_LOGPROBS_BACKWARD_BAD_PARAMETER, 0,
                                TOMBOLA_LOGPROBS_BACKWARD_BAD_TOKEN, TOMBOLA_LOGPROBS_BACKWARD_BAD_LOGIT}),
                   4 * sizeof(int32_t));
  const float *found = tensor_download(gradient);
  for (int i = 0; i < 8; i++)
    REQUIRE(i / 2 == 1 ? fabsf(found[i] - (i == 3 ? 1.0F : -1.0F)) < 1e-6F : isnan(found[i]),
            "element %d is %g", i, found[i]);

  args.grad_entropy = args.grad_out;
  args.normalizer = logits;
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "saved entropy", tombola_logprobs_backward(test_context, &args));
  args.normalizer = NULL;
  args.vocabulary = tombola_int(5);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "shard needs", tombola_logprobs_backward(test_context, &args));
  args.vocabulary = tombola_left_out();
  args.first = tombola_int(1);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "past the vocabulary", tombola_logprobs_backward(test_context, &args));
}
