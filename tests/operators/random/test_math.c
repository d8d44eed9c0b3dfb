/* tombola.math against the C library in a wider type. With TOMBOLA_MEASURE_MATH=all or =NAME,
 * `measure_errors` goes through every f32 and 2^24 f64 inputs for each function, and prints the largest
 * errors. */
#include "elementary.h"
#include "model.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Newton's method, from a guess that is good enough if the result under test is. */
static long double erfinv_near(long double x, long double guess, bool wide) {
  if (!(fabsl(x) < 1))
    return fabsl(x) == 1 ? x * INFINITY : NAN;
  long double size = fabsl(x), y = fabsl(guess);
  if (size < 0x1p-40)
    return x * 0.88622692545275801365L;
  long double excess =
      size < 0.5 ? (wide ? erfl(y) : erf((double)y)) - size : 1 - size - (wide ? erfcl(y) : erfc((double)y));
  return copysignl(y - excess * 0.88622692545275801365L * exp((double)(y * y)), x);
}

/* `limits` are in ulps, for f32 and f64. `low` and `high` are where the function is most used. The checksums
 * pin the results, which must be the same on every target. */
static const struct {
  const char *name;
  double (*narrow)(double);
  long double (*wide)(long double);
  double low, high, limits[2];
  uint32_t crcs[2];
} functions[] = {
    {"exp", exp, expl, -110, 90, {0.96, 0.9}, {0xacacbfa3, 0xf5fb2f12}},
    {"log", log, logl, 0, 4, {0.97, 1.3}, {0x730c2af4, 0x92d81b29}},
    {"log1p", log1p, log1pl, -1, 3, {0.94, 1.3}, {0x033f658a, 0x17d5caec}},
    {"sin", sin, sinl, -40000, 40000, {1.52, 1.5}, {0x5002ed13, 0xe2d529a6}},
    {"cos", cos, cosl, -10, 10, {1.51, 1.5}, {0x2971707c, 0x4e73f0f5}},
    {"erfinv", NULL, NULL, -1, 1, {2.12, 3}, {0x93c3cb58, 0x223a4ceb}},
    {"lgamma", lgamma, lgammal, -12, 12, {3.99, 3.7}, {0x47cb7365, 0x461529b2}},
    {"exp2", exp2, exp2l, -160, 130, {0.9, 0.8}, {0xec34f1b7, 0x01341c73}},
    {"expm1", expm1, expm1l, -2, 2, {1.64, 1.9}, {0x504ba687, 0xff6710ad}},
    {"log2", log2, log2l, 0, 4, {1.16, 1.1}, {0x51f23f7a, 0x3e4579ef}},
    {"tanh", tanh, tanhl, -3, 3, {2.53, 2.6}, {0xda8730e9, 0xae060eed}},
    {"erf", erf, erfl, -3, 3, {1, 1}, {0x2b284a14, 0x3f0004d9}},
    {"erfc", erfc, erfcl, -2, 28, {3.81, 3.5}, {0x76aaad7b, 0x7e496e03}},
};

/* In units of the last place of `exact`, or of `least_size` if that is larger. */
static double ulps_from(long double exact, double actual, bool wide, double least_size) {
  double rounded = wide ? (double)exact : (float)exact, size = fmin(fabs(rounded), wide ? DBL_MAX : FLT_MAX);
  if (isnan(rounded) || isnan(actual))
    return isnan(rounded) && isnan(actual) ? 0 : INFINITY;
  if (isinf(actual) || exact == 0)
    return actual == rounded && !signbit(actual) == !signbit(rounded) ? 0 : INFINITY;
  int exponent = ilogb(fmax(fmax(size, least_size), wide ? DBL_MIN : FLT_MIN));
  return (double)(fabsl(actual - exact) / ldexp(1, exponent - (wide ? 52 : 23)));
}

/* lgamma of a negative number is a difference, whose error is counted in ulps of the larger term. */
static double error_of(int which, bool wide, double x, double actual) {
  long double exact = !functions[which].wide ? erfinv_near(x, actual, wide)
                      : wide                 ? functions[which].wide(x)
                                             : functions[which].narrow(x);
  return ulps_from(exact, actual, wide, functions[which].narrow == lgamma && x < 0 ? fmax(lgamma(-x), 1) : 0);
}

/* A quick test that most f32 results pass, which makes a run over all of them several times shorter. */
static bool surely_within(int which, float x, float actual, double error) {
  if (!functions[which].narrow)
    return fabsf(x) > 1 && isnan(actual);
  double exact = functions[which].narrow(x);
  union {
    float value;
    uint32_t bits;
  } binade = {(float)exact};
  binade.bits &= 0x7f800000;
  if (isnan(exact) || isinf(binade.value))
    return isnan(exact) ? isnan(actual) : actual == (float)exact;
  if (exact == 0)
    return actual == 0 && !signbit(actual) == !signbit(exact);
  return fabs(actual - exact) <= error * (binade.value > 0 ? binade.value * 0x1p-23 : 0x1p-149);
}

typedef struct worst_case {
  double error, x;
} worst_case;

static void measure(int which, test_tensor *x, test_tensor *y, worst_case *worst) {
  REQUIRE_OK(
      apply(test_context, &(apply_args){.x = tensor_upload(x), .y = &y->dl, .which = tombola_int(which)}));
  tensor_download(y);
  for (int64_t i = 0; i < x->count; i++) {
    if (x->type == TOMBOLA_F32 &&
        surely_within(which, ((float *)x->host)[i], ((float *)y->host)[i], worst->error))
      continue;
    double error = error_of(which, x->type == TOMBOLA_F64, tensor_get(x, i), tensor_get(y, i));
    if (!(error <= worst->error))
      *worst = (worst_case){isnan(error) ? INFINITY : error, tensor_get(x, i)};
  }
}

/* Any bits, the usual range, and numbers near whole ones and near multiples of pi / 2. */
static void choose_inputs(int which, test_tensor *x, test_rng *rng) {
  static const double specials[] = {0,
                                    1,
                                    2,
                                    0.5,
                                    0.75,
                                    1.5,
                                    7.5,
                                    INFINITY,
                                    NAN,
                                    FLT_MIN,
                                    FLT_MAX,
                                    88.72,
                                    103.9,
                                    FLT_TRUE_MIN,
                                    DBL_MIN,
                                    DBL_MAX,
                                    DBL_TRUE_MIN,
                                    709.78,
                                    745.1,
                                    0x1p15,
                                    0x1p30,
                                    0x1.f37c8ap+95,
                                    0x1.6ac5b262ca1ffp+849};
  for (int64_t i = 0; i < x->count; i++) {
    double u = rng_uniform(rng), whole = (double)rng_between(rng, -3, 3);
    int shift = (int)rng_between(rng, 0, 53);
    if (i < 2 * (int64_t)COUNT_OF(specials))
      tensor_set(x, i, i % 2 ? -specials[i / 2] : specials[i / 2]);
    else if (i % 4 == 0)
      tensor_set_bits(x, i, rng_next(rng));
    else if (i % 4 == 1)
      tensor_set(x, i, functions[which].low + u * (functions[which].high - functions[which].low));
    else if (i % 4 == 2)
      tensor_set(x, i, whole + ldexp(2 * u - 1, -shift));
    else
      tensor_set(x, i, floor(ldexp(u, shift)) * M_PI_2);
  }
}

TEST_LOOP(errors_stay_within_their_limits, 2 * COUNT_OF(functions)) {
  int which = _i / 2, wide = _i % 2;
  test_tensor *x = TENSOR(TOMBOLA_F32 + wide, size_for_target(40001, 1001)), *y = TENSOR(x->type, x->count);
  worst_case worst = {0};
  choose_inputs(which, x, &(test_rng){_i});
  measure(which, x, y, &worst);
  REQUIRE(worst.error <= functions[which].limits[wide], "%s(%a) in %s is off by %.3f ulp",
          functions[which].name, worst.x, test_type_name(x->type), worst.error);
  REQUIRE(test_target & ON_INTERPRETER || tensor_crc(y) == functions[which].crcs[wide],
          "case %d has the checksum 0x%08x", _i, tensor_crc(y));
}

static bool is_measured(const char *name) {
  const char *chosen = getenv("TOMBOLA_MEASURE_MATH");
  return chosen && (strcmp(chosen, "all") == 0 || strcmp(chosen, name) == 0);
}

TEST_LOOP_ON(measure_errors, getenv("TOMBOLA_MEASURE_MATH") ? 2 * COUNT_OF(functions) : 0, ON_ONCE) {
  int which = _i / 2, wide = _i % 2;
  if (!is_measured(functions[which].name))
    return;
  test_tensor *x = TENSOR(TOMBOLA_F32 + wide, 1 << 14), *y = TENSOR(x->type, x->count);
  worst_case worst = {0};
  test_rng rng = {_i};
  for (int64_t first = 0; first < 1LL << (wide ? 24 : 32); first += x->count) {
    if (wide)
      choose_inputs(which, x, &rng);
    for (int64_t i = 0; i < x->count && !wide; i++)
      ((uint32_t *)x->host)[i] = first + i;
    measure(which, x, y, &worst);
  }
  printf("%s %s: %.3f ulp at %a\n", functions[which].name, test_type_name(x->type), worst.error, worst.x);
  fflush(stdout);
  ck_assert_double_le(worst.error, functions[which].limits[wide]);
}

/* Every pair of special values; then any bits, whole powers of negative numbers, and results all over the
 * range. */
static void choose_powers(test_tensor *x, test_tensor *y, test_rng *rng) {
  static const double specials[] = {0,      0.5,          1,       2,        3,  0x1p24 - 1,
                                    0x1p60, FLT_TRUE_MIN, FLT_MAX, INFINITY, NAN};
  const int64_t count = 2 * COUNT_OF(specials);
  double reach = x->type == TOMBOLA_F64 ? 750 : 105;
  for (int64_t i = 0; i < x->count; i++) {
    double u = 2 * rng_uniform(rng) - 1, v = 2 * rng_uniform(rng) - 1;
    if (i < count * count) {
      tensor_set(x, i, specials[i / count / 2] * (i / count % 2 ? -1 : 1));
      tensor_set(y, i, specials[i % count / 2] * (i % 2 ? -1 : 1));
    } else if (i % 4 == 0) {
      tensor_set_bits(x, i, rng_next(rng));
      tensor_set(y, i, v);
    } else if (i % 4 == 1) {
      tensor_set(x, i, 4 * u);
      tensor_set(y, i, floor(60 * v));
    } else {
      tensor_set(x, i, 1 + ldexp(u, i % 4 == 2 ? 0 : -(int)rng_between(rng, 0, 50)));
      tensor_set(y, i, v * reach / (fabs(tensor_get(x, i) - 1) + 0x1p-60));
    }
  }
}

static double pow_error(test_tensor *x, test_tensor *y, test_tensor *z, test_rng *rng) {
  choose_powers(x, y, rng);
  REQUIRE_OK(to_the_power(test_context,
                          &(to_the_power_args){.x = tensor_upload(x), .y = tensor_upload(y), .z = &z->dl}));
  tensor_download(z);
  double worst = 0;
  for (int64_t i = 0; i < x->count; i++) {
    double base = tensor_get(x, i), power = tensor_get(y, i);
    double error = ulps_from(powl(base, power), tensor_get(z, i), x->type == TOMBOLA_F64, 0);
    REQUIRE(error <= 1.1, "pow(%a, %a) in %s is off by %.3f ulp", base, power, test_type_name(x->type),
            error);
    worst = fmax(worst, error);
  }
  return worst;
}

TEST_LOOP(pow_stays_within_its_limit, 2) {
  test_tensor *x = TENSOR(TOMBOLA_F32 + _i, size_for_target(40001, 1001));
  test_tensor *y = TENSOR(x->type, x->count), *z = TENSOR(x->type, x->count);
  test_rng rng = {_i};
  double worst = pow_error(x, y, z, &rng);
  REQUIRE(test_target & ON_INTERPRETER || tensor_crc(z) == (_i ? 0xf349282d : 0x9f2a8dbd),
          "case %d has the checksum 0x%08x", _i, tensor_crc(z));
  if (!is_measured("pow"))
    return;
  for (int64_t done = 0; done < 1 << 24; done += x->count)
    worst = fmax(worst, pow_error(x, y, z, &rng));
  printf("pow %s: %.3f ulp\n", test_type_name(x->type), worst);
  fflush(stdout);
}
