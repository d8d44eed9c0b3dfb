/* The fills whose parameters may be one value or a tensor: both give the same bits, and a parameter out of
 * range is refused or marks its own element. */
#include "model.h"

#include <float.h>
#include <math.h>
#include <string.h>
#include <tombola/ops.h>

static const tombola_generator start = {5, 6, 40};

typedef struct call {
  tombola_generator gen;
  const DLTensor *out, *status;
  tombola_value x;
} call;

#define VARYING(name, op, field, ...)                                                                        \
  static tombola_status name(call c) {                                                                       \
    return op(test_context,                                                                                  \
              &(op##_args){.gen = &c.gen, .out = c.out, .status = c.status, .field = c.x, __VA_ARGS__});     \
  }

VARYING(poisson, tombola_poisson, rate)
VARYING(binomial_p, tombola_binomial, p, .count = tombola_int(1000))
VARYING(binomial_count, tombola_binomial, count, .p = tombola_float(0.4))
VARYING(log_gamma, tombola_log_gamma, shape)
VARYING(beta, tombola_beta, b, .a = tombola_float(0.5))
VARYING(lognormal, tombola_lognormal, std)
VARYING(cut_low, tombola_truncated_normal, low, .high = tombola_float(9))
VARYING(cut_std, tombola_truncated_normal, std, .low = tombola_float(1))

static const struct {
  tombola_status (*run)(call);
  tombola_type type;
  double good[4], bad[4];
} cases[] = {
    {poisson, TOMBOLA_I32, {0, 3, 50, 2e9}, {-1, NAN, INFINITY, 2.1e9}},
    {poisson, TOMBOLA_F64, {0.1, 12, 1e5, 1e12}, {-1e-300, NAN, INFINITY, 1e16}},
    {binomial_p, TOMBOLA_I64, {0, 0.001, 0.6, 1}, {-0.1, NAN, 1.0000001, INFINITY}},
    {binomial_count, TOMBOLA_I32, {0, 5, 500, 2e9}, {-1, 3e9, 1e16, -1e18}},
    {log_gamma, TOMBOLA_F32, {1e-30, 0.5, 3, 1e30}, {0, NAN, 1e-31, 1e39}},
    {beta, TOMBOLA_F64, {1e-300, 1e-4, 3, 1e300}, {0, NAN, -1, INFINITY}},
    {beta, TOMBOLA_F32, {1e-30, 1e-4, 3, 1e30}, {0, NAN, 1e-40, 1e31}},
    {lognormal, TOMBOLA_F16, {0, 1, 30, 1e38}, {-1, NAN, INFINITY, 1e39}},
    {cut_low, TOMBOLA_F32, {-INFINITY, 0.1, 8, 9 - 1e-9}, {9, NAN, 10, INFINITY}},
    {cut_std, TOMBOLA_BF16, {1e-30, 0.1, 5, 3e38}, {0, NAN, -1, 1e39}},
};

static tombola_value one_value(int index, double x) {
  return cases[index].run == binomial_count ? tombola_int((int64_t)x) : tombola_float(x);
}

TEST_LOOP(a_tensor_of_parameters_acts_as_each_value_alone, COUNT_OF(cases)) {
  int64_t n = size_for_target(1203, 43);
  tombola_type type = cases[_i].type;
  test_tensor *each = TENSOR(cases[_i].run == binomial_count ? TOMBOLA_I64 : TOMBOLA_F64, n);
  test_tensor *out = TENSOR(type, n), *status = TENSOR(TOMBOLA_I32, n);
  for (int64_t i = 0; i < n; i++)
    tensor_set(each, i, i % 11 == 10 ? cases[_i].bad[i % 4] : cases[_i].good[i % 4]);
  call c = {start, &out->dl, NULL, tombola_per_row(tensor_upload(each))};
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "row 10", cases[_i].run(c));
  c.status = &status->dl;
  REQUIRE_OK(cases[_i].run(c));
  tensor_download(out);
  tensor_download(status);
  for (int j = 0; j < 4; j++) {
    test_tensor *alone = TENSOR(type, n);
    REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "",
                  cases[_i].run((call){start, &alone->dl, NULL, one_value(_i, cases[_i].bad[j])}));
    REQUIRE(tensor_untouched(alone), "a refused call wrote");
    REQUIRE_OK(cases[_i].run((call){start, &alone->dl, NULL, one_value(_i, cases[_i].good[j])}));
    tensor_download(alone);
    for (int64_t i = j; i < n; i += 4) {
      double x = tensor_get(out, i);
      REQUIRE(tensor_get(status, i) == (i % 11 == 10), "status %lld", (long long)i);
      REQUIRE(i % 11 == 10 ? (type >= TOMBOLA_F16 ? isnan(x) : x == -1)
                           : isfinite(x) && x == tensor_get(alone, i),
              "element %lld is %g", (long long)i, x);
    }
  }
}

TEST_LOOP(a_truncated_normal_stays_within_its_bounds_after_rounding, 4) {
  static const double bounds[][2] = {{0.1, 0.11},       {-8.3, -8.1},  {40, INFINITY},
                                     {-INFINITY, -6e4}, {-1e-6, 1e-6}, {-1e300, 0.3}};
  test_tensor *out = TENSOR(TOMBOLA_F16 + _i, size_for_target(5000, 50));
  tombola_truncated_normal_args arguments = {.out = &out->dl};
  for (size_t j = 0; j < COUNT_OF(bounds); j++) {
    arguments.low = tombola_float(bounds[j][0]), arguments.high = tombola_float(bounds[j][1]);
    REQUIRE_OK(tombola_truncated_normal(test_context, &arguments));
    tensor_download(out);
    for (int64_t i = 0; i < out->count; i++)
      REQUIRE(isfinite(tensor_get(out, i)) && tensor_get(out, i) >= bounds[j][0] &&
                  tensor_get(out, i) <= bounds[j][1],
              "%g is outside [%g, %g]", tensor_get(out, i), bounds[j][0], bounds[j][1]);
  }
  arguments.low = tombola_float(1 + 1e-9), arguments.high = tombola_float(1 + 2e-9);
  if (out->type != TOMBOLA_F64)
    REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "a value of out's type",
                  tombola_truncated_normal(test_context, &arguments));
}

TEST_LOOP(an_uncut_normal_is_the_quantile_of_its_word_and_a_lognormal_the_exp_of_a_normal, 2) {
  int width = 32 << _i;
  double epsilon = _i ? DBL_EPSILON : FLT_EPSILON;
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i, size_for_target(500, 50)),
              *normal = TENSOR(out->type, out->count);
  tombola_generator gens[] = {start, start, start};
  REQUIRE_OK(tombola_truncated_normal(test_context,
                                      &(tombola_truncated_normal_args){.gen = &gens[0], .out = &out->dl}));
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++) {
    long double z = -model_normal_above(ldexpl(model_element(start, width, i, 0) + 0.5L, -width));
    REQUIRE(fabsl(tensor_get(out, i) - z) < 4 * epsilon * (1 + fabsl(z)), "element %lld", (long long)i);
  }
  REQUIRE_OK(tombola_normal(
      test_context, &(tombola_normal_args){.gen = &gens[1], .out = &normal->dl, .std = tombola_float(3)}));
  REQUIRE_OK(tombola_lognormal(
      test_context, &(tombola_lognormal_args){.gen = &gens[2], .out = &out->dl, .std = tombola_float(3)}));
  tensor_download(out);
  tensor_download(normal);
  ck_assert_uint_eq(gens[2].offset - start.offset, 4 * out->count);
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE(fabsl(logl(tensor_get(out, i)) - tensor_get(normal, i)) <
                epsilon * (1 + fabs(tensor_get(normal, i))),
            "element %lld", (long long)i);
}

static tombola_status dirichlet(test_tensor *out, tombola_value concentration, int64_t first,
                                const DLTensor *status) {
  tombola_generator gen = start;
  return tombola_dirichlet(test_context, &(tombola_dirichlet_args){.gen = &gen,
                                                                   .out = &out->dl,
                                                                   .concentration = concentration,
                                                                   .first = tombola_int(first),
                                                                   .status = status});
}

TEST_LOOP(dirichlet_takes_its_concentration_in_three_forms, 4) {
  static const uint32_t recorded[] = {0xa63f714a, 0xf14f96dd, 0x42d20ed0, 0xa3486d16};
  enum { ROWS = 21, BAD_ROW = 4 };
  int64_t classes = (int64_t[]){3, 32, 33, 301}[_i];
  tombola_type type = _i % 2 ? TOMBOLA_F64 : TOMBOLA_F32;
  test_tensor *whole = TENSOR(type, ROWS, classes), *out = TENSOR(type, ROWS, classes),
              *status = TENSOR(TOMBOLA_I32, ROWS);
  test_tensor *by_class = TENSOR(TOMBOLA_F32, classes), *each = TENSOR(TOMBOLA_F64, ROWS, classes);
  for (int64_t i = 0; i < each->count; i++)
    tensor_set(by_class, i % classes, 0.25), tensor_set(each, i, i == BAD_ROW * classes + 1 ? 0 : 0.25);
  REQUIRE_OK(dirichlet(whole, tombola_float(0.25), 0, NULL));
  REQUIRE(tensor_crc(whole) == recorded[_i], "case %d has the checksum 0x%08x", _i, tensor_crc(whole));
  REQUIRE_OK(dirichlet(out, tombola_per_row(tensor_upload(by_class)), 0, NULL));
  ck_assert_uint_eq(tensor_crc(out), recorded[_i]);

  REQUIRE_OK(dirichlet(out, tombola_per_row(tensor_upload(each)), 0, &status->dl));
  tensor_download(out);
  tensor_download(status);
  for (int64_t row = 0; row < ROWS; row++) {
    double sum = 0;
    for (int64_t i = row * classes; i < (row + 1) * classes; i++) {
      REQUIRE(row == BAD_ROW ? isnan(tensor_get(out, i)) : tensor_get(out, i) == tensor_get(whole, i),
              "element %lld", (long long)i);
      sum += tensor_get(whole, i);
    }
    REQUIRE(tensor_get(status, row) == (row == BAD_ROW) && fabs(sum - 1) < (_i % 2 ? 1e-15 : 3e-7),
            "row %lld", (long long)row);
  }

  test_tensor *part = TENSOR(type, 2, classes);
  REQUIRE_OK(dirichlet(part, tombola_float(0.25), 5, NULL));
  size_t row_bytes = classes * part->element_size;
  REQUIRE(memcmp(tensor_download(part), (char *)whole->host + 5 * row_bytes, 2 * row_bytes) == 0,
          "a slice differs");
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "concentration", dirichlet(part, tombola_per_row(&each->dl), 0, NULL));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "concentration",
                dirichlet(out, tombola_per_row(&TENSOR(TOMBOLA_F64, classes, ROWS)->dl), 0, NULL));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "concentration", dirichlet(out, tombola_float(1e-305), 0, NULL));
}
