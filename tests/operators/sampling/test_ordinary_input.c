/* Small inputs of the kind that engines pass, each with an answer that needs no model. */
#include "cases.h"

#include <tombola/ops.h>

#define VALUES(type, Element, ...)                                                                           \
  tensor_assign(TENSOR(TOMBOLA_##type, 1, COUNT_OF(((Element[]){__VA_ARGS__}))), (Element[]){__VA_ARGS__})

/* The greedy token of one row, by default with the logits 0, 1, 2, 3. */
static int64_t greedy_token(tombola_sample_args args, int expected_status) {
  test_tensor *token = TENSOR(TOMBOLA_I32, 1), *status = TENSOR(TOMBOLA_I32, 1);
  args.logits = args.logits ? args.logits : VALUES(F32, float, 0, 1, 2, 3);
  args.tokens = &token->dl;
  args.status = &status->dl;
  args.seed = args.position = args.temperature = tombola_int(0);
  EXPECT_OK(tombola_sample(test_context, &args));
  ck_assert_int_eq(*(const int32_t *)tensor_download(status), expected_status);
  return *(const int32_t *)tensor_download(token);
}

TEST(a_later_bias_does_not_lift_a_ban) {
  tombola_sample_args args = {.bias_tokens = VALUES(I32, int32_t, 3, 3),
                              .bias_values = VALUES(F32, float, -INFINITY, 1)};
  ck_assert_int_eq(greedy_token(args, 0), 2);
}

TEST(ids_past_the_logits_in_a_history_are_skipped) {
  tombola_sample_args args = {.history = VALUES(I32, int32_t, 4, 3, 151655),
                              .repetition_penalty = tombola_float(2)};
  ck_assert_int_eq(greedy_token(args, 0), 2);
}

TEST(a_penalty_with_no_history_marks_its_row) {
  tombola_value penalty = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F32, 1), (float[]){1.5F}));
  ck_assert_int_eq(
      greedy_token((tombola_sample_args){.repetition_penalty = penalty}, TOMBOLA_SAMPLE_BAD_PARAMETER), -1);
  penalty = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F32, 1), (float[]){1}));
  ck_assert_int_eq(greedy_token((tombola_sample_args){.repetition_penalty = penalty}, 0), 3);
}

TEST_LOOP(tokens_past_a_short_mask_are_not_allowed, 4) {
  int64_t n = 700, words = (int64_t[]){1, 4, 19, 21}[_i];
  test_tensor *logits = TENSOR(TOMBOLA_F32, 1, n), *mask = TENSOR(TOMBOLA_I32, 1, words);
  for (int64_t i = 0; i < n; i++)
    tensor_set(logits, i, (double)i);
  memset(mask->host, 0xff, words * sizeof(int32_t));
  tombola_sample_args args = {.logits = tensor_upload(logits), .mask = tensor_upload(mask)};
  ck_assert_int_eq(greedy_token(args, 0), 32 * words - 1);
  args.bias_tokens = VALUES(I32, int32_t, 699, (int32_t)(32 * words), 5);
  args.bias_values = VALUES(F32, float, 2000, 2000, 1000);
  ck_assert_int_eq(greedy_token(args, 0), 5);
}

TEST(greedy_rows_may_share_a_seed) {
  test_tensor *tokens = TENSOR(TOMBOLA_I32, 2);
  tombola_sample_args args = {.logits = tensor_assign(TENSOR(TOMBOLA_F32, 2, 2), (float[]){0, 1, 1, 0}),
                              .tokens = &tokens->dl,
                              .seed = tombola_int(1),
                              .position = tombola_int(0),
                              .temperature = tombola_float(0)};
  EXPECT_OK(tombola_sample(test_context, &args));
  ck_assert_mem_eq(tensor_download(tokens), ((int32_t[]){1, 0}), 8);
}
