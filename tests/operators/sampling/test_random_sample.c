/* `random_sample` against the model, and InfiniOp's known answers. */
#include "model.h"

#include <tombola/ops.h>

static const tombola_type types[] = {TOMBOLA_F32, TOMBOLA_F16, TOMBOLA_BF16, TOMBOLA_F64};

static void check_random_sample(tombola_type type, int64_t rows, int64_t n, bool with_faults) {
  static const int statuses[CAUSES] = {[BAD_PARAMETER] = TOMBOLA_RANDOM_SAMPLE_BAD_PARAMETER,
                                       [BAD_LOGIT] = TOMBOLA_RANDOM_SAMPLE_BAD_LOGIT,
                                       [NOTHING_ALLOWED] = TOMBOLA_RANDOM_SAMPLE_NOTHING_ALLOWED};
  int64_t kind = between(0, LOGIT_KINDS - 1), reported = NO_BAD_ROW, *expected = NEW(int64_t, rows);
  describe(": %s %" PRId64 " x %" PRId64 ", kinds from %s", test_type_name(type), rows, n,
           row_kind_names[kind]);
  test_tensor *logits = any_matrix(type, rows, n, false), *top_k = any_vector(any_index_type(), rows);
  test_tensor *random_val = any_vector(TOMBOLA_F32, rows), *top_p = any_vector(TOMBOLA_F32, rows);
  test_tensor *temperature = any_vector(TOMBOLA_F32, rows),
              *status = one_in(2) ? any_vector(TOMBOLA_I32, rows) : NULL;
  test_tensor *result = any_vector(PICK(tombola_type, TOMBOLA_I32, TOMBOLA_I64, TOMBOLA_U64), rows);
  cause *causes = NEW(cause, rows);
  double *values = NEW(double, n);
  for (int64_t row = rows - 1; row >= 0; row--) {
    fill_row(logits, row, n, (kind + row) % LOGIT_KINDS);
    request r = {.top_k =
                     PICK(int64_t, 50, any_size(100), any_size(n), any_size(n), n, n + 9, between(-1, 1))};
    r.top_p =
        one_in(2) ? (float)uniform_between(0, 1) : PICK(float, 0.9F, 0.9F, 1, 1, 1 - 0x1p-24F, 7, 0, -1);
    r.temperature = one_in(4) ? PICK(float, 0, 1, 0.01F, 50) : (float)uniform_between(0.3, 2);
    float u = one_in(4) ? PICK(float, 0, 1, 1 - 0x1p-24F) : (float)uniform_between(0, 1);
    switch (with_faults ? between(0, 8) : 0) {
    case 1: u = PICK(float, -0.1F, 1.1F, NAN); break;
    case 2: r.top_p = NAN; break;
    case 3: r.temperature = PICK(float, -1, NAN, INFINITY); break;
    case 4: tensor_set(logits, row * n + between(0, n - 1), NAN); break;
    case 5: tensor_set(logits, row * n + between(0, n - 1), INFINITY); break;
    case 6:
      for (int64_t i = 0; i < n; i++)
        tensor_set(logits, row * n + i, -INFINITY);
    }
    for (int64_t i = 0; i < n; i++) {
      /* An offset that f32 could not bear. */
      if (type == TOMBOLA_F64 && row % 2)
        tensor_set(logits, row * n + i, tensor_get(logits, row * n + i) + 1e9);
      values[i] = tensor_get(logits, row * n + i);
    }
    tensor_set(random_val, row, u);
    tensor_set(top_p, row, r.top_p);
    tensor_set_bits(top_k, row, r.top_k);
    tensor_set(temperature, row, r.temperature);
    expected[row] = -1;
    causes[row] = model_random_sample(values, n, type == TOMBOLA_F64, &r, u, &expected[row]);
    reported = causes[row] && !status ? row : reported;
  }
  EXPECT_CALL(reported, tombola_random_sample(test_context,
                                              &(tombola_random_sample_args){
                                                  .logits = tensor_upload(logits),
                                                  .result = &result->dl,
                                                  .random_val = tombola_per_row(tensor_upload(random_val)),
                                                  .top_p = tombola_per_row(tensor_upload(top_p)),
                                                  .top_k = tombola_per_row(tensor_upload(top_k)),
                                                  .temperature = tombola_per_row(tensor_upload(temperature)),
                                                  .status = optional(status)}));
  tensor_download(result);
  if (status)
    tensor_download(status);
  for (int64_t row = 0; row < rows; row++)
    EXPECT(tensor_get_int(result, row) == expected[row] &&
               (!status || tensor_get_int(status, row) == statuses[causes[row]]),
           "row %" PRId64 " has %" PRId64 " and status %g, not %" PRId64
           " and %d; random_val %.9g, top_p %.9g, top_k %g, T %.9g",
           row, tensor_get_int(result, row), status ? tensor_get(status, row) : NAN, expected[row],
           statuses[causes[row]], tensor_get(random_val, row), tensor_get(top_p, row), tensor_get(top_k, row),
           tensor_get(temperature, row));
}

TEST_CASES(random_sample_matches_the_model, 48, 16) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 1500 : 40000, n = _i < 3 ? (int64_t[]){1, 31, 33}[_i] : any_size(most);
  check_random_sample(types[_i % 4], is_brief() && n < 100 ? 14 : any_size(most / n < 300 ? most / n : 300),
                      n, _i % 3 == 2);
}

TEST_LOOP_ON(random_sample_of_large_inputs, 4, ON_FAST) {
  static const int64_t shapes[][2] = {{32, 9001}, {1, 50257}, {400, 300}, {LOGIT_KINDS, 9001}};
  BEGIN_CASE(_i);
  check_random_sample(types[_i], shapes[_i][0], shapes[_i][1], _i == 3);
}

TEST_LOOP_ON(random_sample_of_many_long_rows, 3, ON_FASTEST) {
  static const int64_t shapes[][2] = {{1, (1 << 20) + 3}, {32, 50257}, {300, 6000}};
  BEGIN_CASE(_i);
  check_random_sample(types[_i], shapes[_i][0], shapes[_i][1], false);
}

static tombola_status pick(test_tensor *logits, test_tensor *result, double random_val, double top_p,
                           int top_k, double temperature) {
  return tombola_random_sample(test_context,
                               &(tombola_random_sample_args){.logits = tensor_upload(logits),
                                                             .result = &result->dl,
                                                             .random_val = tombola_float(random_val),
                                                             .top_p = tombola_float(top_p),
                                                             .top_k = tombola_int(top_k),
                                                             .temperature = tombola_float(temperature)});
}

TEST_LOOP(infiniop_s_known_answers, 5) {
  static const struct {
    int n, top_k;
    double random_val, top_p, temperature, logit;
  } answers[] = {{512, 3, 0.8, 0.8, 0.5, 0.0509033203125},
                 {512, 3, 0.08, 0, 0.5, 0.05108642578125},
                 {4096, 5, 0.05, 0.9, 1, 0.409423828125},
                 {16384, 10, 0.15, 0.85, 2, 1.638671875},
                 {32000, 50, 0.08, 0.8, 1, 3.19921875}};
  BEGIN_CASE(_i);
  int64_t n = answers[_i].n, *order = NEW(int64_t, n);
  for (int64_t i = 0; i < n; i++)
    order[i] = i;
  shuffle(order, n);
  test_tensor *logits = TENSOR(TOMBOLA_F16, n), *result = tensor_new(TOMBOLA_U64, 0, NULL, NULL, 0);
  for (int64_t i = 0; i < n; i++)
    tensor_set(logits, order[i], (float)i * 0.0001F);
  EXPECT_OK(pick(logits, result, answers[_i].random_val, answers[_i].top_p, answers[_i].top_k,
                 answers[_i].temperature));
  double logit = tensor_get(logits, *(int64_t *)tensor_download(result));
  EXPECT(logit == answers[_i].logit, "the logit is %.15g", logit);
}

TEST(random_sample_takes_its_mass_from_the_whole_row) {
  test_tensor *logits = TENSOR(TOMBOLA_F32, 1, 5), *result = TENSOR(TOMBOLA_I32, 1);
  for (int i = 0; i < 5; i++)
    tensor_set(logits, i, log((4 - i) / 10.0));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "random_val", pick(logits, result, 1.5, 0.5, 2, 1));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "top_p", pick(logits, result, 0.5, NAN, 2, 1));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "temperature", pick(logits, result, 0.5, 0.5, 2, -1));
  REQUIRE(tensor_untouched(result), "a refused call wrote");
  REQUIRE_OK(pick(logits, result, 0.9, 0.5, 2, 1));
  ck_assert_int_eq(*(int32_t *)tensor_download(result), 1);
  REQUIRE_OK(pick(logits, result, 1, 0.8, 5, 1));
  ck_assert_int_eq(*(int32_t *)tensor_download(result), 2);
  REQUIRE_OK(pick(logits, result, 1, 1, 5, 1));
  ck_assert_int_eq(*(int32_t *)tensor_download(result), 3);
}
