/* argmax and in_top_k against plain loops. */
#include "cases.h"

#include <tombola/ops.h>

static const struct {
  int64_t rows, n;
} shapes[] = {{ROW_KINDS, 1}, {ROW_KINDS, 31},    {ROW_KINDS, 33}, {0, 5},     {ROW_KINDS, 50257},
              {1, 50257},     {1, (1 << 20) + 3}, {32, 9001},      {700, 1000}};

/* Cases are numbered: random shapes first, and then the table's, of which the last are large. */
enum { RANDOM_CASES = 48, LARGE_CASES = 5, SMALL_CASES = RANDOM_CASES + COUNT_OF(shapes) - LARGE_CASES };

static test_tensor *any_scores(int number, int64_t *rows, int64_t *n) {
  int64_t most = is_brief() ? 3000 : 60000;
  tombola_type type = (tombola_type)(TOMBOLA_I8 + number % 12);
  *n = any_size(most);
  *rows = any_size(most / *n < 600 ? most / *n : 600);
  if (number >= RANDOM_CASES) {
    *rows = shapes[number - RANDOM_CASES].rows;
    *n = shapes[number - RANDOM_CASES].n;
    type = number % 3 ? TOMBOLA_F32 : TOMBOLA_BF16;
  }
  test_tensor *x = any_matrix(type, *rows, *n, true);
  int64_t kind = between(0, ROW_KINDS - 1);
  describe(": %s %" PRId64 " x %" PRId64 ", step %" PRId64 ", kinds from %s", test_type_name(type), *rows, *n,
           x->strides[x->dl.ndim - 1], row_kind_names[kind]);
  for (int64_t row = 0; row < *rows; row++)
    fill_row(x, row, *n, (kind + row) % ROW_KINDS);
  tensor_upload(x);
  return x;
}

static void check_argmax(test_tensor *x, int64_t rows, int64_t n) {
  test_tensor *indices = any_vector(any_index_type(), rows);
  EXPECT_OK(tombola_argmax(test_context, &(tombola_argmax_args){.x = &x->dl, .indices = &indices->dl}));
  tensor_download(indices);
  for (int64_t row = 0; row < rows; row++) {
    const long double *values = exact_row(x, row, n);
    int64_t best = 0, actual = tensor_get_int(indices, row);
    for (int64_t i = 1; i < n; i++)
      best = ranks_above(values[i], values[best]) ? i : best;
    EXPECT(actual == best, "row %" PRId64 " has %" PRId64 ", not %" PRId64, row, actual, best);
  }
}

/* The least k for which the target passes. */
static int64_t least_k(const long double *scores, int64_t n, int64_t target) {
  if (target < 0 || target >= n || isnan(scores[target]))
    return -1;
  int64_t above = 0;
  for (int64_t i = 0; i < n; i++)
    above += ranks_above(scores[i], scores[target]);
  return above + 1;
}

static void check_in_top_k(test_tensor *scores, int64_t rows, int64_t n) {
  test_tensor *targets = any_vector(any_index_type(), rows), *out = any_vector(TOMBOLA_U8, rows);
  int64_t *least = NEW(int64_t, rows + 1);
  for (int64_t row = 0; row < rows; row++) {
    tensor_set_bits(targets, row,
                    one_in(8) ? PICK(int64_t, -1, n, INT32_MIN, INT32_MAX, 1LL << 32) : between(0, n - 1));
    least[row] = least_k(exact_row(scores, row, n), n, tensor_get_int(targets, row));
  }
  int64_t edge = least[rows ? between(0, rows - 1) : 0];
  const int64_t ks[] = {edge > 0 ? edge : 1, edge > 0 ? edge - 1 : 0, PICK(int64_t, 1, n, n + 1, 1LL << 40)};
  tombola_in_top_k_args args = {.scores = &scores->dl, .targets = tensor_upload(targets), .out = &out->dl};
  for (size_t i = 0; i < COUNT_OF(ks); i++) {
    args.k = tombola_int(ks[i]);
    EXPECT_OK(tombola_in_top_k(test_context, &args));
    tensor_download(out);
    for (int64_t row = 0; row < rows; row++)
      EXPECT(tensor_get_int(out, row) == (least[row] > 0 && ks[i] >= least[row]),
             "row %" PRId64 " passes from k = %" PRId64 ", and has %g at k = %" PRId64, row, least[row],
             tensor_get(out, row), ks[i]);
  }
}

static void check_both(int number) {
  BEGIN_CASE(number);
  int64_t rows, n;
  test_tensor *x = any_scores(number, &rows, &n);
  check_argmax(x, rows, n);
  check_in_top_k(x, rows, n);
}

TEST_LOOP(argmax_and_in_top_k_match_the_models, SMALL_CASES) {
  check_both(_i);
}

TEST_LOOP_ON(argmax_and_in_top_k_of_large_inputs, LARGE_CASES, ON_FAST) {
  check_both(SMALL_CASES + _i);
}

TEST(in_top_k_of_a_counting_matrix) {
  test_tensor *scores = TENSOR(TOMBOLA_F32, 4, 5), *out = TENSOR(TOMBOLA_U8, 4);
  for (int i = 0; i < 20; i++)
    tensor_set(scores, i, i + 1);
  REQUIRE_OK(tombola_in_top_k(
      test_context,
      &(tombola_in_top_k_args){.scores = tensor_upload(scores),
                               .targets = tensor_assign(TENSOR(TOMBOLA_I32, 4), (int32_t[]){1, 2, 3, 4}),
                               .out = &out->dl,
                               .k = tombola_int(1)}));
  ck_assert_mem_eq(tensor_download(out), "\0\0\0\1", 4);
}

TEST(rows_of_no_elements_have_no_maximum_and_no_target) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 2, 0), *indices = TENSOR(TOMBOLA_I32, 2), *out = TENSOR(TOMBOLA_U8, 2);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "argmax",
                tombola_argmax(test_context, &(tombola_argmax_args){.x = &x->dl, .indices = &indices->dl}));
  REQUIRE(tensor_untouched(indices), "a refused call wrote");
  tombola_in_top_k_args args = {
      .scores = &x->dl, .targets = tensor_assign(indices, (int32_t[]){0, 0}), .out = &out->dl};
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "k ", tombola_in_top_k(test_context, &args));
  args.k = tombola_int(-1);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "k ", tombola_in_top_k(test_context, &args));
  REQUIRE(tensor_untouched(out), "a refused call wrote");
  args.k = tombola_int(1);
  REQUIRE_OK(tombola_in_top_k(test_context, &args));
  ck_assert_mem_eq(tensor_download(out), "\0\0", 2);
}
