/* A stage's function sees the row, its locals and memory as they are where it stands. The logits are 0, 1, 2,
 * 3, and -inf or a little less than 0 after that. */
#include "cases.h"
#include "functions.h"

static test_tensor *kept, *notes, *tokens, *status;

static near_best_args arguments(int64_t rows, int64_t n, double rest) {
  test_tensor *logits = TENSOR(TOMBOLA_F32, rows, n), *seeds = TENSOR(TOMBOLA_U64, rows);
  kept = TENSOR(TOMBOLA_U32, rows, (n + 31) / 32), notes = TENSOR(TOMBOLA_F32, rows, n);
  tokens = TENSOR(TOMBOLA_I32, rows), status = TENSOR(TOMBOLA_I32, rows);
  for (int64_t i = 0; i < rows * n; i++) {
    tensor_set(logits, i, i % n < 4 ? (double)(i % n) : rest);
    tensor_set(notes, i, 0);
    tensor_set_bits(seeds, i / n, i / n);
  }
  return (near_best_args){.logits = tensor_upload(logits),
                          .tokens = &tokens->dl,
                          .seed = tombola_per_row(tensor_upload(seeds)),
                          .position = tombola_int(0),
                          .status = &status->dl,
                          .kept = &kept->dl,
                          .notes = &notes->dl};
}

/* All the samplers have one signature. */
#define RUN(name, args)                                                                                      \
  do {                                                                                                       \
    name##_args own;                                                                                         \
    memcpy(&own, &(args), sizeof own);                                                                       \
    tensor_upload(notes);                                                                                    \
    EXPECT_OK(name(test_context, &own));                                                                     \
    tensor_download(kept), tensor_download(notes), tensor_download(tokens), tensor_download(status);         \
  } while (0)

static void expect_kept(int64_t row, uint64_t bits) {
  ck_assert_uint_eq(tensor_get_bits(kept, row * kept->shape[1]), bits);
  ck_assert(bits >> tensor_get_int(tokens, row) & 1);
}

TEST_LOOP(a_later_temperature_does_not_move_a_filter, 2) {
  near_best_args args = arguments(8, 4, 0);
  for (int row = 0; row < 8; row++)
    tensor_set(notes, 4 * row, _i ? 2 : 0.5);
  RUN(near_best, args);
  for (int row = 0; row < 8; row++)
    expect_kept(row, 0xc);
}

TEST(a_filter_sees_locals_and_variables_as_they_were) {
  near_best_args args = arguments(1, 4, 0);
  RUN(changing_local, args);
  expect_kept(0, 0x6);
}

TEST_LOOP(a_token_that_does_not_exist_has_no_logit, 4) {
  near_best_args args = arguments(1, 4, 0);
  args.which = tombola_int((int64_t[]){-1, 4, 1000000000, 2}[_i]);
  RUN(looks_up, args);
  ck_assert_double_eq(tensor_get(notes, 0), _i < 3 ? -INFINITY : 2);
  expect_kept(0, 0xe);
}

/* The long row stays wide, so its filter and its map run again after the write. */
TEST_LOOP(a_filter_sees_memory_as_it_was, 2) {
  near_best_args args = arguments(1, _i ? 3000 : 32, -0.5);
  tensor_set(notes, 2, 1);
  RUN(overwrites, args);
  ck_assert_uint_eq(tensor_get_bits(kept, 0), 0xfffffffb);
}

TEST(a_distribution_outlasts_a_map) {
  near_best_args args = arguments(1, 4, 0);
  RUN(old_distribution, args);
  expect_kept(0, 0xc);
  ck_assert_double_eq_tol(tensor_get(notes, 0), exp(2) / (1 + exp(1) + exp(2) + exp(3)), 1e-6);
}

TEST(rows_that_write_to_their_request_cannot_share_it) {
  near_best_args args = arguments(3, 4, 0);
  args.slot = tensor_assign(TENSOR(TOMBOLA_I32, 3), (int32_t[]){2, 0, 2});
  RUN(looks_up, args);
  ck_assert_mem_eq(status->host, ((int32_t[]){LOOKS_UP_BAD_SLOT, 0, LOOKS_UP_BAD_SLOT}), 12);
}
