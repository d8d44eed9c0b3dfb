/* tombola.sort against a merge sort, on both sides of each length at which its method changes. */
#include "cases.h"
#include "sorts.h"

static void expect_order(test_tensor *order, const test_tensor *keys, int64_t rows, int64_t n) {
  tensor_download(order);
  for (int64_t row = 0; row < rows; row++) {
    const int64_t *expected = rank_order(exact_row(keys, row, n), n, false);
    for (int64_t place = 0; place < n; place++)
      EXPECT(tensor_get_int(order, row * n + place) == expected[place],
             "row %" PRId64 ", place %" PRId64 " has %g, not %" PRId64, row, place,
             tensor_get(order, row * n + place), expected[place]);
  }
}

static void check_sort(tombola_type type, int64_t rows, int64_t n) {
  int64_t width = 8 * (int64_t)test_type_size(type), bits = one_in(2) ? width : between(0, width);
  describe(": %s %" PRId64 " x %" PRId64 ", %" PRId64 " bits", test_type_name(type), rows, n, bits);
  test_tensor *keys = any_matrix(type, rows, n, false), *sorted = any_matrix(type, rows, n, false);
  test_tensor *order = any_matrix(TOMBOLA_I64, rows, n, false);
  for (int64_t row = 0; row < rows; row++) {
    fill_row(keys, row, n, one_in(2) ? ROW_ANY_BITS : between(0, ROW_KINDS - 1));
    /* Some rows differ in a few scattered bits, so that ties abound and whole digits are alike. */
    uint64_t varying = one_in(3) ? 0x8100000000410081 : UINT64_MAX;
    for (int64_t i = row * n; i < (row + 1) * n; i++)
      tensor_set_bits(keys, i, bits ? (tensor_get_bits(keys, i) & varying) >> (width - bits) : 0);
  }
  EXPECT_OK(sort_rows(test_context, &(sort_rows_args){.keys = tensor_upload(keys),
                                                      .sorted = &sorted->dl,
                                                      .order = &order->dl,
                                                      .bits = tombola_int(bits)}));
  expect_order(order, keys, rows, n);
  tensor_download(sorted);
  for (int64_t i = 0; i < rows * n; i++)
    EXPECT(tensor_get_bits(sorted, i) == tensor_get_bits(keys, i / n * n + tensor_get_int(order, i)),
           "key %" PRId64 " is wrong", i);
  if (n > 4096)
    return;
  int64_t threads = 32 * any_size(32);
  describe("; in a group of %" PRId64, threads);
  order = any_matrix(TOMBOLA_I64, rows, n, false);
  EXPECT_OK(sort_in_group(
      test_context,
      &(sort_in_group_args){.keys = &keys->dl, .order = &order->dl, .threads = tombola_int(threads)}));
  expect_order(order, keys, rows, n);
}

static const int64_t lengths[] = {0,   1,    2,    31,   32,   33,   255,  256, 257,
                                  700, 2047, 2048, 2049, 4095, 4096, 4097, 8193};

TEST_LOOP(the_sort_is_stable_at_every_edge, 2 * COUNT_OF(lengths)) {
  BEGIN_CASE(_i);
  check_sort(_i % 2 ? TOMBOLA_U64 : TOMBOLA_U32, is_brief() ? 1 + (lengths[_i / 2] < 1000) : 5,
             lengths[_i / 2]);
}

TEST_LOOP_ON(the_sort_is_stable_at_any_shape, 24, ON_FAST) {
  BEGIN_CASE(_i);
  int64_t n = _i < 2 ? 150001 : any_size(50000);
  check_sort(_i % 2 ? TOMBOLA_U64 : TOMBOLA_U32, any_size(50000 / n % 1000 + 1), n);
}

/* Runs of ties grow until they crowd a bucket, and the keys reach from the greatest to the least there are.
 */
TEST_LOOP(a_tail_is_sorted_however_it_ties, 14) {
  BEGIN_CASE(_i);
  static const int64_t most_tied[] = {1, 3, 8, 31, 32, 33, 200};
  int64_t n = between(257, 1100), tied = most_tied[_i / 2], farthest = _i % 2 ? UINT32_MAX : 1 << 20;
  test_tensor *keys = any_matrix(TOMBOLA_U32, 1, n, false), *order = any_matrix(TOMBOLA_I64, 1, n, false);
  for (int64_t i = 0; i < n; i++) {
    int64_t distance = i < tied ? farthest : between(0, farthest / 2) >> between(0, 12);
    tensor_set_bits(keys, i * 1103 % n, (uint64_t)(farthest - (i == n - 1 ? 0 : distance)));
  }
  EXPECT_OK(sort_tail_in_group(test_context,
                               &(sort_tail_in_group_args){.keys = tensor_upload(keys), .order = &order->dl}));
  expect_order(order, keys, 1, n);
}

/* More blocks than a group has threads. */
TEST_LOOP_ON(the_sort_is_stable_over_millions, 2, ON_FASTEST) {
  BEGIN_CASE(_i);
  check_sort(_i ? TOMBOLA_U64 : TOMBOLA_U32, 1, _i ? 2200001 : 4300001);
}
