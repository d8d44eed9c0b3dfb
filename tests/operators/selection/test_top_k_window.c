/* top_k_window against a stable sort of each window. */
#include "cases.h"

#include <tombola/ops.h>

enum { GOOD, BAD_WINDOW, BAD_PAGE };

typedef struct window_case {
  tombola_type type;
  int64_t rows, n, k;
  int kind; /* of the first row; the others take the kinds that follow */
  bool has_bad_rows;
  double lift; /* added to 32 scores in every 512 */
} window_case;

static tombola_value as_tensor(const int64_t *values, int64_t rows) {
  test_tensor *tensor = any_vector(any_index_type(), rows);
  for (int64_t row = 0; row < rows; row++)
    tensor_set_bits(tensor, row, (uint64_t)values[row]);
  return tombola_per_row(tensor_upload(tensor));
}

static int ascending(const void *a, const void *b) {
  return (*(const int64_t *)a > *(const int64_t *)b) - (*(const int64_t *)a < *(const int64_t *)b);
}

typedef struct call {
  window_case c;
  test_tensor *x, *indices, *values, *pages, *status;
  int64_t *start, *length, *offset, *table, page_size, table_count, page_count;
} call;

/* Writes the row's indices and the columns that they stand for, or gives the cause that marks it. */
static int model_row(const call *call, int64_t row, int64_t *indices, int64_t *columns, int64_t *count) {
  int64_t start = call->start[row], length = call->length[row], offset = call->offset[row];
  int64_t table = call->table[row], size = call->page_size;
  if (start < 0 || length < 0 || start + length > call->c.n || offset < 0)
    return BAD_WINDOW;
  if (call->pages && length > 0 &&
      (table < 0 || table >= call->table_count || offset + length > call->page_count * size))
    return BAD_PAGE;
  *count = length < call->c.k ? length : call->c.k;
  int64_t *order = rank_order(exact_row(call->x, row, call->c.n) + start, length, true);
  qsort(order, *count, sizeof *order, ascending);
  for (int64_t j = 0; j < *count; j++) {
    columns[j] = start + order[j];
    indices[j] = order[j] + offset;
    if (call->pages) {
      int64_t page = tensor_get_int(call->pages, table * call->page_count + indices[j] / size);
      if (page < 0)
        return BAD_PAGE;
      indices[j] = page * size + indices[j] % size;
    }
  }
  return GOOD;
}

static void check_row(const call *call, int64_t row) {
  int64_t k = call->c.k, count = 0, *indices = NEW(int64_t, k), *columns = NEW(int64_t, k);
  int cause = model_row(call, row, indices, columns, &count);
  EXPECT(tensor_get_int(call->status, row) == cause, "row %" PRId64 " has status %" PRId64 ", not %d", row,
         tensor_get_int(call->status, row), cause);
  for (int64_t j = 0; j < k; j++) {
    bool is_winner = !cause && j < count;
    int64_t index = tensor_get_int(call->indices, row * k + j), expected = is_winner ? indices[j] : -1;
    bool has_value =
        !call->values || (is_winner ? tensor_get_bits(call->values, row * k + j) ==
                                          tensor_get_bits(call->x, row * call->c.n + columns[j])
                                    : has_float(call->values, row * k + j, cause ? NAN : -INFINITY));
    EXPECT(index == expected && has_value,
           "row %" PRId64 " (%s, %" PRId64 " from %" PRId64 "), place %" PRId64 ": index %" PRId64
           ", not %" PRId64 "%s",
           row, row_kind_names[(call->c.kind + row) % ROW_KINDS], call->length[row], call->start[row], j,
           index, expected, has_value ? "" : "; wrong value");
  }
}

/* Outside its window a row holds only what would win. */
static void choose_windows(call *call, tombola_top_k_window_args *args) {
  window_case c = call->c;
  bool has_start = c.has_bad_rows || !one_in(3), has_length = c.has_bad_rows || !one_in(4),
       has_offset = one_in(2);
  for (int64_t row = 0; row < c.rows; row++) {
    int64_t start = call->start[row] = has_start && !one_in(4) ? any_size(c.n / 4 + 1) - 1 : 0,
            rest = c.n - start;
    int64_t near_k = c.k + between(-1, 1);
    call->length[row] = !has_length
                            ? rest
                            : PICK(int64_t, rest, between(rest * 3 / 4, rest), between(rest * 3 / 4, rest),
                                   between(0, rest), near_k >= 0 && near_k < rest ? near_k : 0);
    call->offset[row] = has_offset ? between(0, 100) : 0;
    fill_row(call->x, row, c.n, (c.kind + row) % ROW_KINDS);
    for (int64_t i = 0; i < c.n; i++)
      if (i < start || i >= start + call->length[row])
        tensor_set(call->x, row * c.n + i, i % 2 ? NAN : INFINITY);
      else if (c.lift != 0 && i / 32 % 16 == 5)
        tensor_set(call->x, row * c.n + i, tensor_get(call->x, row * c.n + i) + c.lift);
    if (c.has_bad_rows && one_in(3))
      *PICK(int64_t *, &call->start[row], &call->length[row]) =
          PICK(int64_t, -1, c.n + 1, INT32_MAX, INT32_MIN);
    if (c.has_bad_rows && has_offset && one_in(8))
      call->offset[row] = -1;
  }
  if (has_start)
    args->start =
        c.rows == 1 && !c.has_bad_rows ? tombola_int(call->start[0]) : as_tensor(call->start, c.rows);
  if (has_length)
    args->length = as_tensor(call->length, c.rows);
  if (has_offset)
    args->offset = as_tensor(call->offset, c.rows);
}

static void choose_pages(call *call, tombola_top_k_window_args *args) {
  window_case c = call->c;
  bool has_table = one_in(2);
  call->page_size = PICK(int64_t, 1, 16, 64, 48, 1000);
  call->table_count = has_table ? between(1, 3) : c.rows;
  call->page_count = (c.n + (c.has_bad_rows ? 0 : 100)) / call->page_size + 1;
  call->pages = any_matrix(any_index_type(), call->table_count, call->page_count, false);
  for (int64_t i = 0; i < call->pages->count; i++)
    tensor_set(call->pages, i,
               c.has_bad_rows && one_in(2 * call->page_count) ? -1 : (double)between(0, 1000000));
  for (int64_t row = 0; row < c.rows; row++)
    call->table[row] = !has_table                    ? row
                       : c.has_bad_rows && one_in(4) ? PICK(int64_t, -1, call->table_count)
                                                     : between(0, call->table_count - 1);
  args->page_table = tensor_upload(call->pages);
  args->page_size = tombola_int(call->page_size);
  if (has_table)
    args->table = as_tensor(call->table, c.rows);
}

static void check_windows(window_case c) {
  describe(": %s %" PRId64 " x %" PRId64 ", k %" PRId64, test_type_name(c.type), c.rows, c.n, c.k);
  call call = {c,
               any_matrix(c.type, c.rows, c.n, false),
               any_matrix(any_index_type(), c.rows, c.k, false),
               one_in(2) ? NULL : any_matrix(c.type, c.rows, c.k, false),
               .status = TENSOR(TOMBOLA_I32, c.rows),
               .start = NEW(int64_t, c.rows),
               .length = NEW(int64_t, c.rows),
               .offset = NEW(int64_t, c.rows),
               .table = NEW(int64_t, c.rows)};
  tombola_top_k_window_args args = {
      .indices = &call.indices->dl, .values = optional(call.values), .status = &call.status->dl};
  choose_windows(&call, &args);
  if (one_in(2))
    choose_pages(&call, &args);
  args.x = tensor_upload(call.x);
  EXPECT_OK(tombola_top_k_window(test_context, &args));
  tensor_download(call.status);
  tensor_download(call.indices);
  if (call.values)
    tensor_download(call.values);
  for (int64_t row = 0; row < c.rows; row++)
    check_row(&call, row);
}

static tombola_type any_score_type(void) {
  return PICK(tombola_type, TOMBOLA_F32, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16);
}

TEST_CASES(top_k_window_matches_the_model, 80, 20) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 4000 : 40000;
  window_case c = {any_score_type(), .n = any_size(most), .has_bad_rows = _i % 4 == 3};
  c.rows = any_size(most / c.n < 600 ? most / c.n : 600);
  c.k = any_size(c.n + c.n / 8 + 2);
  c.kind = (int)between(0, ROW_KINDS - 1);
  check_windows(c);
}

/* On a GPU these rows have shortlists, unless k is large. Ties and crowded scores overflow each list. */
TEST_CASES(top_k_window_of_a_long_hard_row, 2 * ROW_KINDS, 4) {
  BEGIN_CASE(_i);
  int kind = is_brief() ? (int[]){ROW_FLAT, ROW_BF16_TIES, ROW_CONSECUTIVE, ROW_SPECIALS}[_i] : _i;
  check_windows((window_case){any_score_type(), 1, between(50000, 70000),
                              PICK(int64_t, 1, 512, 2048, 2048, 3584, 9000), .kind = kind});
}

/* A GPU deals a long window out to parts, 32 scores at a time. Here one part has more than its share of the
 * winners, and is read again. The last window is longer than the masks of one round. */
TEST_CASES(top_k_window_with_winners_at_even_steps, 12, 4) {
  static const window_case cases[] = {{TOMBOLA_F32, 1, 40000, 512, .lift = 0.7},
                                      {TOMBOLA_BF16, 1, 50000, 2048, .lift = 0.5},
                                      {TOMBOLA_F32, 1, 40000, 1000, .lift = 30},
                                      {TOMBOLA_F32, 1, 300000, 2048, .lift = 0.6}};
  BEGIN_CASE(_i);
  window_case c = cases[_i % COUNT_OF(cases)];
  c.kind = ROW_FLAT;
  check_windows(c);
}

TEST_LOOP_ON(top_k_window_of_many_rows, 6, ON_FASTEST) {
  static const window_case cases[] = {
      {TOMBOLA_F32, 34, .n = 131072}, {TOMBOLA_BF16, 150, .n = 40000}, {TOMBOLA_F32, 600, .n = 8192}};
  BEGIN_CASE(_i);
  window_case c = cases[_i / 2];
  c.k = _i % 2 ? 2048 : 512;
  check_windows(c);
}

/* A CPU guesses its threshold from 128 evenly spaced runs of 16 scores. Here those are the best, and too few.
 */
TEST(top_k_window_survives_a_misleading_sample) {
  enum { N = 128 * 100, K = 1000 };
  test_tensor *x = TENSOR(TOMBOLA_F32, N), *indices = TENSOR(TOMBOLA_I32, K);
  for (int i = 0; i < N; i++)
    tensor_set(x, i, i % 100 < 16 ? N - i : 0);
  REQUIRE_OK(tombola_top_k_window(
      test_context, &(tombola_top_k_window_args){.x = tensor_upload(x), .indices = &indices->dl}));
  const int32_t *found = tensor_download(indices);
  for (int j = 0; j < K; j++)
    REQUIRE(found[j] == j / 16 * 100 + j % 16, "place %d has %d", j, found[j]);
}

TEST(top_k_window_gives_a_known_answer) {
  test_tensor *indices = TENSOR(TOMBOLA_I32, 2, 3), *values = TENSOR(TOMBOLA_F32, 2, 3);
  tombola_top_k_window_args args = {
      .x = tensor_assign(TENSOR(TOMBOLA_F32, 2, 6), (float[]){9, 1, 5, 2, 5, 7, 9, 3, 4, 9, 9, 9}),
      .indices = &indices->dl,
      .values = &values->dl,
      .start = tombola_int(1),
      .length = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_I32, 2), (int32_t[]){5, 2})),
      .page_table = tensor_assign(TENSOR(TOMBOLA_I32, 1, 3), (int32_t[]){10, 30, 20}),
      .page_size = tombola_int(2),
      .table = tombola_int(0)};
  REQUIRE_OK(tombola_top_k_window(test_context, &args));
  ck_assert_mem_eq(tensor_download(indices), ((int32_t[]){21, 61, 40, 20, 21, -1}), 6 * sizeof(int32_t));
  ck_assert_mem_eq(tensor_download(values), ((float[]){5, 5, 7, 3, 4, -INFINITY}), 6 * sizeof(float));
}

TEST(top_k_window_refuses_what_it_cannot_do) {
  const DLTensor *x = tensor_assign(TENSOR(TOMBOLA_F32, 1, 4), (float[]){1, 2, 3, 4});
  const DLTensor *pages = tensor_assign(TENSOR(TOMBOLA_I32, 1, 1), (int32_t[]){1 << 30});
  test_tensor *indices = TENSOR(TOMBOLA_I32, 1, 2);
#define REFUSED(status, text, ...)                                                                           \
  REQUIRE_ERROR(status, text,                                                                                \
                tombola_top_k_window(test_context, &(tombola_top_k_window_args){                             \
                                                       .x = x, .indices = &indices->dl, __VA_ARGS__}))
  REFUSED(TOMBOLA_BAD_ARGUMENT, "page_size", .page_table = pages);
  REFUSED(TOMBOLA_BAD_ARGUMENT, "page_table", .table = tombola_int(0));
  REFUSED(TOMBOLA_BAD_ARGUMENT, "start", .start = tombola_int(-1));
  REQUIRE(tensor_untouched(indices), "a refused call wrote");
  REFUSED(TOMBOLA_BAD_DATA, "window", .start = tombola_int(1), .length = tombola_int(4));
  REFUSED(TOMBOLA_BAD_DATA, "window", .start = tombola_int(INT64_MAX), .length = tombola_int(INT64_MAX));
  REFUSED(TOMBOLA_BAD_DATA, "offset", .offset = tombola_int(INT32_MAX - 2));
  REFUSED(TOMBOLA_BAD_DATA, "page", .page_table = pages, .page_size = tombola_int(4));
}
