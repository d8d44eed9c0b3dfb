/* Each native fill against a scalar model of what docs/distributions.md says. Where logarithms or sines come
 * in, the model uses the C library in long double, and the comparison allows for rounding. */
#include "model.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <tombola/ops.h>

/* Calls cross block 2^32 after 100 blocks. */
static const tombola_generator start = {0x0123456789abcdef, 0xfedcba9876543210, (4ULL << 32) - 400};
static const tombola_type floats[] = {TOMBOLA_F16, TOMBOLA_BF16, TOMBOLA_F32, TOMBOLA_F64};

/* Runs an operator from `start`, checks the words that it took, and downloads `out`. */
#define FILL(name, words, ...)                                                                               \
  do {                                                                                                       \
    tombola_generator gen = start;                                                                           \
    REQUIRE_OK(name(test_context, &(name##_args){.gen = &gen, .out = &out->dl, __VA_ARGS__}));               \
    REQUIRE(gen.offset - start.offset == (uint64_t)(out->count * (words) + 3) / 4 * 4, "wrong advance");     \
    tensor_download(out);                                                                                    \
  } while (0)

static test_tensor *output(tombola_type type) {
  return TENSOR(type, size_for_target(20003, 603));
}

static int width_of(tombola_type type) {
  return test_type_size(type) == 8 ? 64 : 32;
}

static double epsilon_of(tombola_type type) {
  static const double epsilons[] = {0x1p-10, 0x1p-7, 0x1p-23, 0x1p-52};
  return epsilons[type - TOMBOLA_F16];
}

static void require_near(const test_tensor *out, int64_t i, long double expected, long double error) {
  double actual = tensor_get(out, i), subnormal = out->type == TOMBOLA_F16 ? 0x1p-24 : 0;
  REQUIRE(fabsl(actual - expected) <= error + subnormal, "%s element %lld is %.17g, not %.17Lg",
          test_type_name(out->type), (long long)i, actual, expected);
}

TEST_LOOP(bits_are_the_stream, 2) {
  test_tensor *out = output(_i ? TOMBOLA_U64 : TOMBOLA_U32);
  FILL(tombola_bits, 1 + _i);
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE(tensor_get_bits(out, i) == model_element(start, 32 << _i, i, 0), "word %lld", (long long)i);
}

TEST(the_offset_wraps_within_the_stream) {
  const tombola_generator last = {5, 6, -(uint64_t)400};
  tombola_generator gen = last;
  test_tensor *out = TENSOR(TOMBOLA_U32, 1000);
  REQUIRE_OK(tombola_bits(test_context, &(tombola_bits_args){.gen = &gen, .out = &out->dl}));
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE(tensor_get_bits(out, i) == model_word(last, i, 0), "word %lld", (long long)i);
  ck_assert_uint_eq(gen.offset, 600);
}

/* The value of the type that is nearest to `bound` on the side of `toward`, or `bound` itself if allowed. */
static double neighbour(tombola_type type, double bound, double toward, bool allow_bound) {
  double value = model_round(type, bound), step = copysign(fmax(fabs(bound) * 0x1p-54, DBL_TRUE_MIN), toward);
  while (value == bound ? !allow_bound : (value > bound) != (toward > 0)) {
    value = model_round(type, bound + step);
    step *= 1.5;
  }
  return value;
}

TEST_LOOP(uniform_matches_the_model, COUNT_OF(floats)) {
  static const double ranges[][2] = {{0, 1}, {-3, 7.5}, {100, 101}, {0.1, 0.11}, {-1, 0}, {-1e-6, 1e-6}};
  tombola_type type = floats[_i];
  test_tensor *out = output(type);
  for (size_t r = 0; r < COUNT_OF(ranges); r++) {
    double low = ranges[r][0], high = ranges[r][1];
    double least = neighbour(type, low, 1, true), greatest = neighbour(type, high, -1, false);
    FILL(tombola_uniform, width_of(type) / 32, .low = tombola_float(low), .high = tombola_float(high));
    for (int64_t i = 0; i < out->count; i++) {
      uint64_t word = model_element(start, width_of(type), i, 0);
      double x = type == TOMBOLA_F64 ? fma((double)(word >> 11) * 0x1p-53, high - low, low)
                                     : fmaf((float)(word >> 8) * 0x1p-24F, (float)(high - low), (float)low);
      double expected = fmin(fmax(model_round(type, x), least), greatest);
      REQUIRE(tensor_get(out, i) == expected, "got %a, not %a, in [%g, %g)", tensor_get(out, i), expected,
              low, high);
    }
  }
}

TEST_LOOP_ON(uniform_never_reaches_its_upper_bound, 7, ON_COMPILED) {
  static const struct {
    tombola_type type;
    double low, high;
  } cases[] = {{TOMBOLA_F16, 0, 1},
               {TOMBOLA_BF16, 0, 1},
               {TOMBOLA_F32, 100, 101},
               {TOMBOLA_F32, 0, 1e-40},
               {TOMBOLA_F64, 1, 1 + 0x1p-48},
               {TOMBOLA_F32, -FLT_MAX, FLT_MAX},
               {TOMBOLA_F64, -DBL_MAX, DBL_MAX}};
  double low = cases[_i].low, high = cases[_i].high, upper = 0;
  test_tensor *out = TENSOR(cases[_i].type, 1000000);
  FILL(tombola_uniform, width_of(out->type) / 32, .low = tombola_float(low), .high = tombola_float(high));
  for (int64_t i = 0; i < out->count; i++) {
    REQUIRE(tensor_get(out, i) >= low && tensor_get(out, i) < high, "got %a", tensor_get(out, i));
    upper += tensor_get(out, i) >= low / 2 + high / 2;
  }
  ck_assert_double_eq_tol(upper / (double)out->count, 0.5, 0.04);
}

TEST_LOOP(normal_matches_the_model, COUNT_OF(floats)) {
  test_tensor *out = output(floats[_i]);
  int width = width_of(out->type);
  FILL(tombola_normal, width / 32, .mean = tombola_float(1), .std = tombola_float(2));
  for (int64_t i = 0; i < out->count; i++) {
    long double r = model_radius(width, model_element(start, width, i & ~1, 0));
    long double theta = model_angle(width, model_element(start, width, i | 1, 0));
    /* A small radius comes from the logarithm of a rounded number near 1. */
    long double error = epsilon_of(out->type) * (1 + 6 * fabsl(r) + 1 / fabsl(r));
    require_near(out, i, 1 + 2 * r * (i & 1 ? cosl(theta) : sinl(theta)), error);
  }
}

TEST_LOOP(exponential_and_gumbel_match_the_model, COUNT_OF(floats)) {
  test_tensor *out = output(floats[_i]);
  int width = width_of(out->type);
  FILL(tombola_exponential, width / 32, .rate = tombola_float(0.25));
  for (int64_t i = 0; i < out->count; i++) {
    long double expected = 4 * model_exponential(width, model_element(start, width, i, 0));
    require_near(out, i, expected, 2 * epsilon_of(out->type) * expected);
  }
  FILL(tombola_gumbel, width / 32);
  for (int64_t i = 0; i < out->count; i++) {
    long double expected = -logl(model_exponential(width, model_element(start, width, i, 0)));
    require_near(out, i, expected, 2 * epsilon_of(out->type) * (1 + fabsl(expected)));
  }
}

static void require_finite(const test_tensor *out, double above) {
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE(isfinite(tensor_get(out, i)) && tensor_get(out, i) > above, "got %g", tensor_get(out, i));
}

TEST_LOOP(extreme_parameters_give_finite_numbers, COUNT_OF(floats)) {
  static const double large[] = {6e4, 3e38, 3e38, 1e308};
  test_tensor *out = TENSOR(floats[_i], 500);
  int words = width_of(out->type) / 32;
  FILL(tombola_normal, words, .mean = tombola_float(-large[_i]), .std = tombola_float(large[_i]));
  require_finite(out, -INFINITY);
  FILL(tombola_exponential, words, .rate = tombola_float(DBL_TRUE_MIN));
  require_finite(out, 0);
  static const double extremes[] = {DBL_TRUE_MIN, 1e-30, 1e-3, 1e30, DBL_MAX};
  for (size_t j = 0; j < COUNT_OF(extremes) * 2 && out->type >= TOMBOLA_F32; j++) {
    FILL(tombola_gamma, 4, .shape = tombola_float(extremes[j / 2]),
         .scale = tombola_float(j % 2 ? 1e300 : 1e-300));
    require_finite(out, 0);
  }
}

/* With this rate, most values are below the type's least. */
TEST_LOOP(exponential_is_never_zero, COUNT_OF(floats)) {
  static const double least[] = {0x1p-24, 0x1p-133, 0x1p-149, 0x1p-1074};
  test_tensor *out = TENSOR(floats[_i], 500);
  FILL(tombola_exponential, width_of(out->type) / 32, .rate = tombola_float(fmin(2 / least[_i], DBL_MAX)));
  require_finite(out, 0);
}

/* The method as Marsaglia and Tsang print it. */
static long double gamma_model(int width, int64_t element, long double shape, int *attempts) {
  long double d = (shape < 1 ? shape + 1 : shape) - 1.0L / 3;
  for (int attempt = 0;; attempt++, ++*attempts) {
    uint64_t words[4];
    for (int j = 0; j < 4; j++)
      words[j] = width == 32 ? model_element(start, 32, 4 * element + j, attempt)
                             : model_element(start, 64, 2 * element + j % 2, 2 * attempt + j / 2);
    long double x = model_radius(width, words[0]) * sinl(model_angle(width, words[1])),
                v = powl(1 + x / sqrtl(9 * d), 3);
    if (v > 0 && -model_exponential(width, words[2]) < x * x / 2 + d - d * v + d * logl(v))
      return d * v * (shape < 1 ? expl(-model_exponential(width, words[3]) / shape) : 1);
  }
}

TEST_LOOP(gamma_matches_the_model, 2) {
  static const double choices[] = {0.3, 0.999, 1, 2.5, 40, 3000, 1e7};
  test_tensor *out = output(floats[2 + _i]), *shapes = output(out->type);
  for (int64_t i = 0; i < out->count; i++)
    tensor_set(shapes, i, choices[i % COUNT_OF(choices)]);
  FILL(tombola_gamma, 4, .shape = tombola_per_row(tensor_upload(shapes)), .scale = tombola_float(3));
  int retries = 0;
  for (int64_t i = 0; i < out->count; i++) {
    long double expected = 3 * gamma_model(32 << _i, i, tensor_get(shapes, i), &retries);
    require_near(out, i, expected, 400 * epsilon_of(out->type) * expected);
  }
  ck_assert_int_gt(retries, 0);
}

TEST(a_scale_brings_a_gamma_back_into_range) {
  static const double cases[][2] = {{1e40, 1e-30}, {1e30, 1e-50}, {0.05, 1e40}, {0.005, 1e30}};
  test_tensor *out = TENSOR(TOMBOLA_F32, 300);
  for (size_t c = 0; c < COUNT_OF(cases); c++) {
    double shape = cases[c][0], scale = cases[c][1];
    FILL(tombola_gamma, 4, .shape = tombola_float(shape), .scale = tombola_float(scale));
    for (int64_t i = 0; i < out->count; i++) {
      long double expected = scale * (shape > 1 ? shape : gamma_model(32, i, shape, &(int){0}));
      expected = fminl(fmaxl(expected, FLT_MIN), FLT_MAX);
      require_near(out, i, expected, (shape > 1 ? 1e-6 : 1e-4) * expected);
    }
  }
}

static uint64_t below_model(int width, int64_t element, __uint128_t count, uint32_t *layer) {
  __uint128_t whole = (__uint128_t)1 << width, product;
  do
    product = model_element(start, width, element, (*layer)++) * count;
  while (product % whole < whole % count);
  return product >> width;
}

static tombola_value integer(__int128_t value) {
  return value < 0 ? tombola_int((int64_t)value) : tombola_uint((uint64_t)value);
}

#define TWO_TO(power) ((__int128_t)1 << (power))

static const struct {
  tombola_type type;
  bool whole;
  __int128_t low, high;
} integer_cases[] = {
    {TOMBOLA_I8, true, -128, 128},
    {TOMBOLA_U8, true, 0, 256},
    {TOMBOLA_I16, true, -32768, 32768},
    {TOMBOLA_U16, true, 0, 65536},
    {TOMBOLA_I32, true, -TWO_TO(31), TWO_TO(31)},
    {TOMBOLA_U32, true, 0, TWO_TO(32)},
    {TOMBOLA_I64, true, -TWO_TO(63), TWO_TO(63)},
    {TOMBOLA_U64, true, 0, TWO_TO(64)},
    {TOMBOLA_I8, false, -128, -127},
    {TOMBOLA_U8, false, 156, 256},
    {TOMBOLA_I16, false, -1000, 0},
    {TOMBOLA_I32, false, -TWO_TO(31), 1},
    {TOMBOLA_I32, false, -TWO_TO(31), TWO_TO(31)},
    {TOMBOLA_U32, false, 0, 3000000000},
    {TOMBOLA_I64, false, -5, 1000},
    {TOMBOLA_I64, false, -TWO_TO(63), TWO_TO(63)},
    {TOMBOLA_U64, false, TWO_TO(62), TWO_TO(64) - 1},
    {TOMBOLA_F16, false, -2048, 2049},
    {TOMBOLA_BF16, false, -256, 257},
    {TOMBOLA_F32, false, -TWO_TO(24), TWO_TO(24) + 1},
    {TOMBOLA_F64, false, -TWO_TO(53), TWO_TO(53) + 1},
};

TEST_LOOP(randint_matches_the_model, COUNT_OF(integer_cases)) {
  test_tensor *out = output(integer_cases[_i].type);
  __int128_t low = integer_cases[_i].low, high = integer_cases[_i].high;
  int width = width_of(out->type);
  if (integer_cases[_i].whole)
    FILL(tombola_randint, width / 32);
  else
    FILL(tombola_randint, width / 32, .low = integer(low), .high = integer(high));
  for (int64_t i = 0; i < out->count; i++) {
    int64_t expected = (int64_t)(low + below_model(width, i, high - low, &(uint32_t){0}));
    REQUIRE(tensor_get_int(out, i) == expected, "element %lld is %lld, not %lld", (long long)i,
            (long long)tensor_get_int(out, i), (long long)expected);
  }
}

TEST_LOOP(bernoulli_matches_the_model, TOMBOLA_F64) {
  test_tensor *out = TENSOR(_i + 1, 301);
  test_tensor *each =
      tensor_new(_i % 2 ? TOMBOLA_F32 : TOMBOLA_F64, 1, out->shape, (int64_t[]){_i % 3 ? 1 : 2}, 0);
  /* The last two lie on either side of the first word. */
  double edge = model_word(start, 0, 0) * 0x1p-32, chances[] = {0, 1, 1 - 0x1p-40, 0.3, edge, edge + 0x1p-40};
  for (size_t c = 0; c < 2 * COUNT_OF(chances); c++) {
    for (int64_t i = 0; i < out->count; i++)
      tensor_set(each, i, chances[(c / 2 + c % 2 * i) % COUNT_OF(chances)]);
    FILL(tombola_bernoulli, 1,
         .p = c % 2 ? tombola_per_row(tensor_upload(each)) : tombola_float(tensor_get(each, 0)));
    for (int64_t i = 0; i < out->count; i++)
      REQUIRE(tensor_get(out, i) == (model_word(start, i, 0) * 0x1p-32 < tensor_get(each, i)),
              "element %lld is %g for p = %g", (long long)i, tensor_get(out, i), tensor_get(each, i));
  }
}

TEST_LOOP(dropout_matches_the_model, 4 * COUNT_OF(floats)) {
  tombola_type type = floats[_i / 4];
  int64_t n = size_for_target(20003, 203);
  bool in_place = _i % 4 == 1;
  test_tensor *x = tensor_new(type, 1, &n, (int64_t[]){_i % 4 == 2 ? 3 : 1}, 1), *values = TENSOR(type, n);
  test_tensor *mask = tensor_new(TOMBOLA_U8, 1, &n, (int64_t[]){_i % 4 == 3 ? 2 : 1}, 0);
  test_tensor *out = in_place ? x : TENSOR(type, n);
  test_rng rng = {_i};
  for (int64_t i = 0; i < n; i++)
    tensor_set(values, i, i % 50 == 0 ? INFINITY : rng_normal(&rng));
  for (int step = 0; step < 3; step++) {
    double p = (double[]){0.3, 0, 1}[step], scale = 1 / (1 - p);
    FILL(tombola_dropout, 1, .x = tensor_assign(x, values->host), .p = tombola_float(p),
         .mask = step == 1 ? NULL : &mask->dl);
    tensor_download(mask);
    for (int64_t i = 0; i < n; i++) {
      bool kept = model_word(start, i, 0) * 0x1p-32 >= p;
      double value = tensor_get(values, i),
             scaled = type == TOMBOLA_F64 ? value * scale : (float)value * (float)scale;
      REQUIRE(tensor_get(out, i) == (kept ? model_round(type, scaled) : 0), "element %lld", (long long)i);
      REQUIRE(step == 1 || tensor_get(mask, i) == kept, "mask %lld", (long long)i);
    }
  }
}

static int compare_words(const void *a, const void *b) {
  uint64_t x = *(const uint64_t *)a, y = *(const uint64_t *)b;
  return (x > y) - (x < y);
}

/* Each entry becomes a key above an index. Returns the number of swaps among ties. */
static int permutation_model(int64_t first, int64_t n, uint64_t *entries) {
  int bits = 8, swaps = 0;
  while (bits < 32 && 1LL << bits < 16 * n)
    bits += 8;
  for (int64_t i = 0; i < n; i++)
    entries[i] = (uint64_t)(model_word(start, 4 * (first + i), 0) >> (32 - bits)) << 32 | i;
  qsort(entries, n, sizeof *entries, compare_words);
  for (int64_t run = 0, end = 0; run < n; run = end) {
    while (end < n && entries[end] >> 32 == entries[run] >> 32)
      end++;
    uint32_t layer = 1;
    for (int64_t count = end - run; count > 1; count--, swaps++) {
      uint64_t *chosen = &entries[run + below_model(64, 2 * (first + run), count, &layer)], moved = *chosen;
      *chosen = entries[run + count - 1];
      entries[run + count - 1] = moved;
    }
  }
  return swaps;
}

TEST_LOOP(randperm_matches_the_model, 7) {
  const int64_t shapes[][2] = {{3, 0},
                               {2, 1},
                               {60, 16},
                               {9, 17},
                               {1, 4096},
                               {2, size_for_target(70001, 700)},
                               {1, size_for_target((1 << 20) + 1, 33)}};
  int64_t rows = shapes[_i][0], n = shapes[_i][1];
  test_tensor *out =
      tensor_new(_i % 2 ? TOMBOLA_I32 : TOMBOLA_I64, 2, shapes[_i], _i == 3 ? (int64_t[]){1, 9} : NULL, 0);
  uint64_t *entries = TENSOR(TOMBOLA_U64, n)->host;
  FILL(tombola_randperm, 4);
  int swaps = 0;
  for (int64_t row = 0; row < rows; row++) {
    swaps += permutation_model(row * n, n, entries);
    for (int64_t i = 0; i < n; i++)
      REQUIRE(tensor_get_int(out, row * n + i) == (uint32_t)entries[i], "row %lld differs at %lld",
              (long long)row, (long long)i);
  }
  REQUIRE(swaps > 0 || rows * n < 900 || n == 700, "no tie was tested");
}
