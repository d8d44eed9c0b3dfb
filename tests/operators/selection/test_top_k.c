/* top_k against a stable sort of the whole row. */
#include "cases.h"

#include <tombola/ops.h>

typedef struct top_k_case {
  tombola_type type;
  int64_t rows, n, k;
  int kind; /* of the first row; the others take the kinds that follow */
} top_k_case;

static int ascending(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

static void check_selection(test_tensor *x, top_k_case c, int64_t **orders, bool largest, bool sorted) {
  test_tensor *indices = any_matrix(any_index_type(), c.rows, c.k, true);
  test_tensor *values = one_in(4) ? NULL : any_matrix(c.type, c.rows, c.k, true);
  describe("; k %" PRId64 "%s", c.k, sorted ? "" : " unsorted");
  tombola_top_k_args args = {.x = &x->dl, .values = optional(values), .indices = &indices->dl};
  if (!largest)
    args.largest = tombola_int(0);
  if (!sorted)
    args.sorted = tombola_int(0);
  EXPECT_OK(tombola_top_k(test_context, &args));
  tensor_download(indices);
  if (values)
    tensor_download(values);

  int64_t *winners = NEW(int64_t, c.k);
  for (int64_t row = 0; row < c.rows; row++) {
    memcpy(winners, orders[row], c.k * sizeof *winners);
    if (!sorted)
      qsort(winners, c.k, sizeof *winners, ascending);
    for (int64_t j = 0; j < c.k; j++) {
      int64_t index = tensor_get_int(indices, row * c.k + j);
      bool copied =
          !values || tensor_get_bits(values, row * c.k + j) == tensor_get_bits(x, row * c.n + winners[j]);
      EXPECT(index == winners[j] && copied,
             "row %" PRId64 " (%s), place %" PRId64 ": index %" PRId64 ", not %" PRId64 "%s", row,
             row_kind_names[(c.kind + row) % ROW_KINDS], j, index, winners[j], copied ? "" : "; wrong value");
    }
  }
  tensor_free(indices);
  tensor_free(values);
}

/* The model's sort is the costly part, so one input serves several k. Those above n count as n. */
static void check_top_k(top_k_case c, const int64_t *ks, size_t count) {
  test_tensor *x = any_matrix(c.type, c.rows, c.n, true);
  bool largest = !one_in(3);
  describe(": %s %" PRId64 " x %" PRId64 ", step %" PRId64 ", %s", test_type_name(c.type), c.rows, c.n,
           x->strides[x->dl.ndim - 1], largest ? "largest" : "smallest");
  int64_t **orders = NEW(int64_t *, c.rows);
  for (int64_t row = 0; row < c.rows; row++) {
    fill_row(x, row, c.n, (c.kind + row) % ROW_KINDS);
    /* Mirrored, the rows are as hard for the smallest. */
    for (int64_t i = row * c.n; i < (row + 1) * c.n && !largest; i++)
      tensor_set_bits(x, i,
                      tensor_get_bits(x, i) ^
                          (c.type <= TOMBOLA_U64 ? UINT64_MAX : 1ULL << (8 * x->element_size - 1)));
    orders[row] = rank_order(exact_row(x, row, c.n), c.n, largest);
  }
  tensor_upload(x);
  for (size_t i = 0; i < count && (i == 0 || c.k < c.n); i++) {
    c.k = ks[i] < c.n ? ks[i] : c.n;
    check_selection(x, c, orders, largest, !one_in(3));
  }
}

static tombola_type type_number(int number) {
  return (tombola_type)(TOMBOLA_I8 + number % 12);
}

TEST_CASES(top_k_matches_the_model, 96, 24) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 3000 : 60000;
  top_k_case c = {type_number(_i), .n = any_size(most)};
  c.rows = any_size(most / c.n < 600 ? most / c.n : 600);
  c.kind = (int)between(0, ROW_KINDS - 1);
  int64_t k = any_size(c.n);
  check_top_k(c, (int64_t[]){any_size(64), k, c.n}, one_in(3) ? 3 : 2);
}

/* Both sides of each k at which the method or the room for candidates changes. */
static const int64_t edges[] = {1,    2,    15,   16,   17,   50,   95,   96,       97,
                                128,  129,  255,  256,  257,  511,  512,  513,      1023,
                                1024, 1025, 2048, 2049, 4095, 4096, 4097, INT64_MAX};

TEST_LOOP(top_k_of_every_short_hard_row, 3) {
  BEGIN_CASE(_i);
  check_top_k((top_k_case){TOMBOLA_F32, ROW_KINDS, .n = (int64_t[]){1, 31, 33}[_i]}, edges, 6);
}

TEST_LOOP_ON(top_k_of_every_hard_row_at_every_edge, 5, ON_FAST) {
  static const top_k_case cases[] = {{TOMBOLA_F32, ROW_KINDS, .n = 20011},
                                     {TOMBOLA_BF16, 2 * ROW_KINDS, .n = 4999},
                                     {TOMBOLA_I64, ROW_KINDS, .n = 6007},
                                     {TOMBOLA_F32, 300, .n = 1100},
                                     {TOMBOLA_U8, 600, .n = 256}};
  BEGIN_CASE(_i);
  check_top_k(cases[_i], edges, COUNT_OF(edges));
}

TEST_CASES(top_k_of_one_hard_row, ROW_KINDS, 6) {
  BEGIN_CASE(_i);
  top_k_case c = {_i % 3 ? TOMBOLA_F32 : TOMBOLA_BF16, 1, is_brief() ? 5003 : 50257, .kind = _i};
  int64_t ks[] = {50, 1024, 1, 8, 128, 200, 4097};
  check_top_k(c, ks, is_brief() ? 2 : COUNT_OF(ks));
}

/* The cheapest bound lets through more tiles than are worth reading, and for equal rows more than can be
 * listed. */
TEST_CASES(top_k_when_too_many_tiles_are_live, 4, 2) {
  BEGIN_CASE(_i);
  top_k_case c = {_i < 2 ? TOMBOLA_F32 : TOMBOLA_I64, 1, _i % 2 ? 90001 : 150001,
                  .kind = _i % 2 ? ROW_STRIPED : ROW_EQUAL};
  check_top_k(c, (int64_t[]){50, 96, 1}, is_brief() ? 1 : 3);
}

TEST(top_k_of_more_than_a_list_holds) {
  BEGIN_CASE(0);
  test_tensor *x = TENSOR(TOMBOLA_F64, 1, 2500);
  top_k_case c = {TOMBOLA_F64, 1, 2500, 2100, ROW_BF16_TIES};
  fill_row(x, 0, c.n, c.kind);
  tensor_upload(x);
  int64_t *order = rank_order(exact_row(x, 0, c.n), c.n, true);
  check_selection(x, c, &order, true, true);
  check_selection(x, c, &order, true, false);
}

TEST_LOOP_ON(top_k_of_a_million, 2, ON_FAST) {
  BEGIN_CASE(_i);
  top_k_case c = {TOMBOLA_F32, 1, (1 << 20) + 3, .kind = _i ? ROW_ASCENDING : ROW_BF16_TIES};
  check_top_k(c, (int64_t[]){1, 50, 1024, 5000, c.n}, 5);
}

/* A GPU's launch shapes depend on the number of rows, and these are too many for CI's processors. */
TEST_LOOP_ON(top_k_of_many_long_rows, 3, ON_FASTEST) {
  static const top_k_case cases[] = {
      {TOMBOLA_F32, 32, .n = 128256}, {TOMBOLA_BF16, 140, .n = 32000}, {TOMBOLA_F32, 600, .n = 20011}};
  BEGIN_CASE(_i);
  check_top_k(cases[_i], edges, COUNT_OF(edges) - 1);
}

TEST(top_k_takes_empty_tensors) {
  BEGIN_CASE(0);
  check_top_k((top_k_case){TOMBOLA_F32, 0, .n = 7}, (int64_t[]){0, 3}, 2);
  check_top_k((top_k_case){TOMBOLA_F32, 3, .n = 7}, (int64_t[]){0}, 1);
  check_top_k((top_k_case){TOMBOLA_I16, 3, .n = 0}, (int64_t[]){0}, 1);
}

static const int32_t *top_k_of(const float *row, int64_t n, int64_t k, bool largest, bool sorted) {
  test_tensor *indices = TENSOR(TOMBOLA_I32, k);
  REQUIRE_OK(
      tombola_top_k(test_context, &(tombola_top_k_args){.x = tensor_assign(TENSOR(TOMBOLA_F32, n), row),
                                                        .indices = &indices->dl,
                                                        .largest = tombola_int(largest),
                                                        .sorted = tombola_int(sorted)}));
  return tensor_download(indices);
}

TEST_ON(top_k_tells_neighbouring_floats_apart_and_keeps_ties_in_order, ON_FAST) {
  enum { N = 65536, K = 1024 };
  static float rising[N], equal[N];
  for (int i = 0; i < N; i++)
    rising[i] = i ? nextafterf(rising[i - 1], 2) : 1;
  const int32_t *last = top_k_of(rising, N, K, true, true), *first = top_k_of(equal, N, K, true, true);
  for (int j = 0; j < K; j++)
    REQUIRE(last[j] == N - 1 - j && first[j] == j, "place %d has %d and %d", j, last[j], first[j]);
}

TEST_LOOP(nan_ranks_first_wherever_it_stands, 8) {
  int place = _i % 4;
  float row[4];
  for (int i = 0; i < 4; i++)
    row[i] = i == place ? copysignf(NAN, _i < 4 ? 1 : -1) : (float)(i + (i < place));
  const int32_t *largest = top_k_of(row, 4, 2, true, true), *smallest = top_k_of(row, 4, 4, false, true);
  REQUIRE(largest[0] == place && row[largest[1]] == 3, "got %d, %d", largest[0], largest[1]);
  REQUIRE(smallest[3] == place && row[smallest[0]] == 1, "got %d first, %d last", smallest[0], smallest[3]);
}

TEST(top_k_can_give_values_alone) {
  test_tensor *values = TENSOR(TOMBOLA_I8, 2);
  const DLTensor *x = tensor_assign(TENSOR(TOMBOLA_I8, 4), (int8_t[]){-128, 5, 127, -1});
  REQUIRE_OK(tombola_top_k(test_context, &(tombola_top_k_args){.x = x, .values = &values->dl}));
  ck_assert_mem_eq(tensor_download(values), ((int8_t[]){127, 5}), 2);
}

TEST(unsorted_winners_come_in_index_order) {
  const int32_t expected[] = {0, 4, 7, 8, 9};
  ck_assert_mem_eq(top_k_of((float[]){7, 3, 1, 2, 5, 0, 4, 6, 9, 8}, 10, 5, true, false), expected,
                   sizeof expected);
}

TEST(top_k_refuses_bad_arguments) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 2, 5), *values = TENSOR(TOMBOLA_F32, 2, 3);
  test_tensor *indices = TENSOR(TOMBOLA_I32, 2, 3), *too_many = TENSOR(TOMBOLA_I32, 2, 6);
#define REFUSED(text, ...)                                                                                   \
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text, tombola_top_k(test_context, &(tombola_top_k_args){__VA_ARGS__}))
  REFUSED("6", .x = &x->dl, .indices = &too_many->dl);
  REFUSED("indices", .x = &x->dl);
  REFUSED("indices", .x = &x->dl, .indices = &values->dl);
  REFUSED("values", .x = &x->dl, .values = &TENSOR(TOMBOLA_F16, 2, 3)->dl, .indices = &indices->dl);
  REFUSED("values", .x = &x->dl, .values = &TENSOR(TOMBOLA_F32, 2, 4)->dl, .indices = &indices->dl);
  REFUSED("indices", .x = &TENSOR(TOMBOLA_F32, 3, 5)->dl, .indices = &indices->dl);
  REFUSED("overlap", .x = &values->dl, .values = &values->dl, .indices = &indices->dl);
  REFUSED("largest", .x = &x->dl, .indices = &indices->dl, .largest = tombola_int(2));
  DLTensor endless = x->dl;
  endless.shape = (int64_t[]){2, (1LL << 31) + 1};
  endless.strides = (int64_t[]){0, 0};
  REFUSED("i32", .x = &endless, .indices = &indices->dl);
  REQUIRE(tensor_untouched(values) && tensor_untouched(indices) && tensor_untouched(too_many),
          "a refused call wrote");
}

static int64_t workspace_k;
static tombola_type workspace_type;

static size_t top_k_workspace(int64_t rows, int64_t n) {
  size_t bytes;
  tombola_top_k_args args = {.x = SHAPED(workspace_type, rows, n),
                             .values = SHAPED(workspace_type, rows, workspace_k ? workspace_k : n),
                             .indices = SHAPED(TOMBOLA_I64, rows, workspace_k ? workspace_k : n)};
  EXPECT(tombola_top_k_workspace_size(test_context, &args, &bytes) == TOMBOLA_OK, "%s",
         tombola_error_message());
  return bytes;
}

TEST_LOOP_ON(top_k_needs_little_workspace, 12, ON_ONCE | ON_CHECKED_GPU | ON_GPU) {
  BEGIN_CASE(_i);
  workspace_k = (int64_t[]){1, 8, 50, 256, 1024, 0}[_i / 2];
  workspace_type = _i % 2 ? TOMBOLA_BF16 : TOMBOLA_F32;
  describe(": %s, k %" PRId64 " (0: n)", test_type_name(workspace_type), workspace_k);
  expect_modest_workspace(top_k_workspace, workspace_k + 1, test_type_size(workspace_type), workspace_k > 0);
}
