/* Chi-square tests of the fills, with fixed seeds. Each has a deliberately biased twin that must fail it.
 * Every target gives the same bits, so the best CPU level is enough. */
#include "fit.h"

#include <math.h>
#include <stdlib.h>

static double uniform_below(double x, double shape) {
  return (x + shape) / (2 * shape);
}

static double exponential_below(double x, double shape) {
  return -expm1(-x * shape);
}

static double gumbel_below(double x, double shape) {
  return exp(-exp(-x / shape));
}

static double scaled_gamma_below(double x, double shape) {
  return gamma_below(shape, x / 2);
}

TEST_LOOP_ON(continuous_fills_fit, 2, ON_ONCE) {
  tombola_generator gen = tombola_generator_from_seed(1);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i, SAMPLES);
  FILL(uniform, .low = tombola_float(-3), .high = tombola_float(3));
  require_distribution(out, uniform_below, 3, -3, 1.001);
  FILL(normal, .std = tombola_float(2));
  require_distribution(out, normal_below, 2, -100, 1.01);
  FILL(exponential, .rate = tombola_float(5));
  require_distribution(out, exponential_below, 5, 0, 1.015);
  FILL(gumbel);
  require_distribution(out, gumbel_below, 1, -100, 1.01);
}

TEST_LOOP_ON(gamma_fits, 8, ON_ONCE) {
  static const double shapes[] = {0.2, 1, 7.5, 1e6};
  tombola_generator gen = tombola_generator_from_seed(2 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i % 2, SAMPLES);
  double shape = shapes[_i / 2];
  FILL(gamma, .shape = tombola_float(shape), .scale = tombola_float(2));
  require_distribution(out, scaled_gamma_below, shape, 0, 1 + 0.02 / sqrt(shape));
}

/* The two normals of a pair share a radius, and must still be independent. */
TEST_ONCE(normal_pairs_are_independent) {
  tombola_generator gen = tombola_generator_from_seed(3);
  test_tensor *out = TENSOR(TOMBOLA_F32, SAMPLES);
  FILL(normal);
  const float *z = tensor_download(out);
  double fair[256] = {0}, biased[256] = {0};
  for (int i = 0; i < SAMPLES; i += 2) {
    int row = 16 * (int)(15.999999 * normal_below(z[i], 1));
    fair[row + (int)(15.999999 * normal_below(z[i + 1], 1))]++;
    biased[row + (int)(15.999999 * normal_below(0.02 * z[i] + 0.9998 * z[i + 1], 1))]++;
  }
  require_fit(chi_square_p_value(fair, NULL, 256), "a pair");
  require_misfit(chi_square_p_value(biased, NULL, 256), "pair");
}

TEST_ONCE(far_normal_tails_fit) {
  static const double edges[] = {0, 4, 4.25, 4.5, 4.75, 5, 5.25, INFINITY};
  enum { COUNT = COUNT_OF(edges) - 1 };
  tombola_generator gen = tombola_generator_from_seed(4);
  test_tensor *out = TENSOR(TOMBOLA_F32, 1 << 16);
  double counts[COUNT] = {1 << 29}, shares[COUNT];
  for (int call = 0; call < 1 << 13; call++) {
    FILL(normal);
    const float *z = out->dl.data;
    for (int64_t i = 0; i < out->count; i++)
      for (int bin = 1; fabsf(z[i]) >= edges[bin]; bin++)
        counts[bin - 1]--, counts[bin]++;
  }
  for (int bin = 0; bin < COUNT; bin++)
    shares[bin] = 2 * (normal_below(-edges[bin], 1) - normal_below(-edges[bin + 1], 1));
  require_fit(chi_square_p_value(counts, shares, COUNT), "the far tail");
  counts[COUNT - 2] += counts[COUNT - 1];
  counts[COUNT - 1] = 0;
  require_misfit(chi_square_p_value(counts, shares, COUNT), "tail, cut at 5.25,");
}

static double flatness(test_tensor *out, double low, double count, bool modulo) {
  double counts[100] = {0};
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++) {
    double x = modulo ? fmod(tensor_get(out, i), count) : tensor_get(out, i) - low;
    REQUIRE(x >= 0 && x < count, "element %lld is out of range", (long long)i);
    counts[(int)(x * 100 / count)]++;
  }
  return chi_square_p_value(counts, NULL, 100);
}

/* The biased twin is a word of the same type, modulo the range. */
TEST_LOOP_ON(randint_is_flat, 3, ON_ONCE) {
  tombola_generator gen = tombola_generator_from_seed(5);
  test_tensor *out = TENSOR(((tombola_type[]){TOMBOLA_U8, TOMBOLA_U32, TOMBOLA_U64})[_i], 1000000);
  double count = (double[]){100, 3e9, 1.2e19}[_i];
  FILL(randint, .high = tombola_uint((uint64_t)count));
  require_fit(flatness(out, 0, count, false), "randint");
  FILL(randint);
  require_misfit(flatness(out, 0, count, true), "randint");
}

TEST_ONCE(wide_integers_and_bits_are_flat) {
  tombola_generator gen = tombola_generator_from_seed(6);
  test_tensor *out = TENSOR(TOMBOLA_I32, 1000000);
  FILL(randint);
  require_fit(flatness(out, -0x1p31, 0x1p32, false), "all of i32");
  out = TENSOR(TOMBOLA_I64, 1000000);
  FILL(randint, .high = tombola_int(3000000000));
  require_fit(flatness(out, 0, 3e9, false), "i64 below 3e9");
  FILL(bits);
  const uint8_t *bytes = tensor_download(out);
  double counts[256] = {0};
  for (int i = 0; i < 8000000; i++)
    counts[bytes[i]]++;
  require_fit(chi_square_p_value(counts, NULL, 256), "bytes");
}

static double coin_fit(test_tensor *out, double p) {
  double counts[2] = {0};
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++)
    counts[tensor_get(out, i) != 0]++;
  return chi_square_p_value(counts, (double[]){1 - p, p}, 2);
}

/* The biased twin rounds p to 8 bits, as a coin made of one byte would. */
TEST_LOOP_ON(coins_fit, 3, ON_ONCE) {
  tombola_generator gen = tombola_generator_from_seed(7);
  test_tensor *out = TENSOR(TOMBOLA_F32, SAMPLES), *x = TENSOR(TOMBOLA_F32, SAMPLES);
  double p = (double[]){2e-5, 0.297, 0.999}[_i];
  for (int biased = 0; biased < 2; biased++) {
    tombola_value given = tombola_float(biased ? ceil(256 * p) / 256 : p);
    FILL(bernoulli, .p = given);
    (biased ? require_misfit : require_fit)(coin_fit(out, p), "bernoulli");
    FILL(dropout, .x = &x->dl, .p = given);
    (biased ? require_misfit : require_fit)(coin_fit(out, 1 - p), "dropout");
  }
}

/* The number of an order among all orders of its length. */
static int order_number(const int32_t *order, int n) {
  int number = 0;
  for (int i = 0; i < n; i++) {
    number *= n - i;
    for (int j = i + 1; j < n; j++)
      number += order[j] < order[i];
  }
  return number;
}

TEST_ONCE(three_elements_take_each_order_equally) {
  tombola_generator gen = tombola_generator_from_seed(8);
  test_tensor *out = TENSOR(TOMBOLA_I32, 3);
  double counts[6] = {0};
  for (int call = 0; call < 60000; call++) {
    FILL(randperm);
    counts[order_number(out->dl.data, 3)]++;
  }
  require_fit(chi_square_p_value(counts, NULL, 6), "randperm");
}

/* Rows of 16 have the most ties for their length. The biased twin sorts the same keys and leaves ties in
 * order. */
TEST_ONCE(randperm_shuffles_its_ties) {
  enum { ROWS = 600000, N = 16 };
  tombola_generator gen = tombola_generator_from_seed(9);
  test_tensor *out = TENSOR(TOMBOLA_I32, ROWS, N);
  FILL(randperm);
  const int32_t(*orders)[N] = out->dl.data;
  gen.offset = 0, out = TENSOR(TOMBOLA_U32, N, 4);
  const uint32_t(*words)[4] = out->dl.data;
  double leading[120] = {0}, fair[2] = {0}, biased[2] = {0};
  for (int row = 0; row < ROWS; row++) {
    FILL(bits);
    leading[order_number(orders[row], 5)]++;
    int places[N];
    for (int place = 0; place < N; place++)
      places[orders[row][place]] = place;
    for (int i = 0; i < N; i += 2) {
      fair[places[i] > places[i + 1]]++;
      biased[words[i][0] >> 24 > words[i + 1][0] >> 24]++;
    }
  }
  require_fit(chi_square_p_value(leading, NULL, 120), "the first five");
  require_fit(chi_square_p_value(fair, NULL, 2), "the order of neighbours");
  require_misfit(chi_square_p_value(biased, NULL, 2), "order of neighbours");
}
