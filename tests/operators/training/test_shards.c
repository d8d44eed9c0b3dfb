/* Rows that are split into shards, against the model of the whole row. The host plays the collectives. */
#include "scoring.h"

enum { SUMMARY = 5, MOST_SHARDS = 5 };

/* Both collectives, and the steps before them. Returns the arguments of the last step. */
static tombola_shard_merge_args summarise(const scoring *s, const int64_t *edges, int shards, bool has_seed) {
  test_tensor *own = TENSOR(TOMBOLA_F32, s->rows, s->columns + 1),
              *maxima = TENSOR(TOMBOLA_F32, s->rows, s->columns + 1);
  for (int shard = 0; shard < shards; shard++) {
    EXPECT_OK(tombola_shard_maxima(
        test_context, &(tombola_shard_maxima_args){
                          .logits = columns_of(s->logits, edges[shard], edges[shard + 1] - edges[shard]),
                          .maxima = &own->dl,
                          .first = tombola_int(edges[shard]),
                          .targets = &s->targets->dl,
                          .mask = optional(s->mask)}));
    tensor_download(own);
    for (int64_t i = 0; i < own->count; i++)
      tensor_set(maxima, i, fmax(tensor_get(own, i), shard ? tensor_get(maxima, i) : -INFINITY));
  }
  test_tensor *summary = TENSOR(TOMBOLA_I64, s->rows, SUMMARY),
              *summaries = TENSOR(TOMBOLA_I64, shards, s->rows, SUMMARY);
  tombola_shard_summary_args args = {.maxima = tensor_upload(maxima),
                                     .summary = &summary->dl,
                                     .vocabulary = tombola_int(s->n),
                                     .temperature = tombola_per_row(&s->temperature->dl),
                                     .mask = optional(s->mask)};
  if (has_seed) {
    args.seed = tombola_per_row(&s->seed->dl);
    args.position = tombola_uint(s->batch.requests[0].position);
  }
  for (int shard = 0; shard < shards; shard++) {
    args.logits = columns_of(s->logits, edges[shard], edges[shard + 1] - edges[shard]);
    args.first = tombola_int(edges[shard]);
    EXPECT_OK(tombola_shard_summary(test_context, &args));
    memcpy((int64_t *)summaries->host + (shards - 1 - shard) * summary->count, tensor_download(summary),
           summary->count * sizeof(int64_t));
  }
  return (tombola_shard_merge_args){.maxima = args.maxima,
                                    .summaries = tensor_upload(summaries),
                                    .vocabulary = args.vocabulary,
                                    .temperature = args.temperature,
                                    .targets = &s->targets->dl};
}

static bool agrees(const test_tensor *tensor, int64_t index, float expected, bool to_the_bit) {
  return has_float(tensor, index, expected) ||
         (!to_the_bit && fabs(tensor_get(tensor, index) - expected) < 5e-6 * (1 + fabsf(expected)));
}

TEST_CASES(shards_give_what_the_whole_row_gives, 60, 12) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 3000 : _i % 10 == 0 && test_target == ON_GPU ? 300000 : 50000;
  int64_t n = _i % 2 ? any_size(most) : between(most / 4, most),
          rows = any_size(most / n < 20 ? most / n : 20);
  scoring s = scoring_new(rows, n, true);
  if (one_in(6)) {
    tensor_set(s.logits, between(0, rows * n - 1), PICK(double, NAN, INFINITY));
    tensor_upload(s.logits);
  }
  int shards = (int)between(1, MOST_SHARDS);
  int64_t edges[MOST_SHARDS + 1] = {0}, step = _i % 3 ? TILE : 1;
  for (int shard = 1; shard <= shards; shard++)
    edges[shard] = shard == shards ? n : between(edges[shard - 1], n) / step * step;

  test_tensor *tokens = any_vector(any_index_type(), rows), *status = TENSOR(TOMBOLA_I32, rows);
  test_tensor *logprob = TENSOR(TOMBOLA_F32, rows), *out = TENSOR(TOMBOLA_F32, rows, s.columns);
  test_tensor *entropy[] = {TENSOR(TOMBOLA_F32, rows), TENSOR(TOMBOLA_F32, rows)};
  test_tensor *normalizer[] = {TENSOR(TOMBOLA_F32, rows, 2), TENSOR(TOMBOLA_F32, rows, 2)};
  tombola_shard_merge_args args = summarise(&s, edges, shards, true);
  args.tokens = &tokens->dl;
  args.logprob = &logprob->dl;
  args.out = &out->dl;
  args.entropy = &entropy[0]->dl;
  args.normalizer = &normalizer[0]->dl;
  args.status = &status->dl;
  EXPECT_OK(tombola_shard_merge(test_context, &args));
  tensor_download(status);
  EXPECT_OK(tombola_logprobs(test_context, &(tombola_logprobs_args){.logits = &s.logits->dl,
                                                                    .targets = args.targets,
                                                                    .temperature = args.temperature,
                                                                    .mask = optional(s.mask),
                                                                    .entropy = &entropy[1]->dl,
                                                                    .normalizer = &normalizer[1]->dl,
                                                                    .status = args.status}));
  for (test_tensor **output = (test_tensor *[]){tokens, logprob, out, entropy[0], entropy[1], normalizer[0],
                                                normalizer[1], NULL};
       *output; output++)
    tensor_download(*output);

  for (int64_t row = 0; row < rows; row++) {
    distribution d = scoring_model(&s, row);
    int failed, cause = d.cause == BAD_LOGIT ? TOMBOLA_SHARD_MERGE_BAD_LOGIT
                        : d.cause            ? TOMBOLA_SHARD_MERGE_NOTHING_ALLOWED
                                             : 0;
    int64_t token = d.cause ? -1 : model_draw(&d, &s.batch.requests[row], &failed);
    EXPECT(tensor_get_int(status, row) == cause && tensor_get_int(tokens, row) == token,
           "row %" PRId64 " has status %" PRId64 " and token %" PRId64 ", not %d and %" PRId64, row,
           tensor_get_int(status, row), tensor_get_int(tokens, row), cause, token);
    bool is_right = agrees(logprob, row, model_logprob(&d, token), step > 1) &&
                    agrees(entropy[0], row, (float)tensor_get(entropy[1], row), step > 1);
    for (int64_t i = 2 * row; i < 2 * row + 2; i++)
      is_right &= agrees(normalizer[0], i, (float)tensor_get(normalizer[1], i), step > 1);
    EXPECT(is_right, "row %" PRId64 " has a wrong log-probability, entropy or normalizer", row);
    for (int64_t i = row * s.columns; i < (row + 1) * s.columns; i++) {
      int64_t target = tensor_get_int(s.targets, i);
      EXPECT(agrees(out, i, target < 0 && !d.cause ? -INFINITY : model_logprob(&d, target), step > 1),
             "target %" PRId64 " of row %" PRId64 " has %.9g", target, row, tensor_get(out, i));
    }
  }
}

TEST(shards_that_are_missing_or_had_no_seed_are_noticed) {
  BEGIN_FIXED_CASE(0);
  scoring s = scoring_new(1, 300, false);
  const DLTensor *result = &TENSOR(TOMBOLA_F32, 1)->dl;
  tombola_shard_merge_args args = summarise(&s, (int64_t[]){0, 128, 256}, 2, true);
  args.entropy = result;
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "add up", tombola_shard_merge(test_context, &args));
  args = summarise(&s, (int64_t[]){0, 128, 300}, 2, false);
  args.logprob = result;
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "no seed", tombola_shard_merge(test_context, &args));
  args.targets = NULL;
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "one more", tombola_shard_merge(test_context, &args));
}
