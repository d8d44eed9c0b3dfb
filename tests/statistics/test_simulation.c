/* Chi-square tests of the fills that take parameters for each element, of Sobol's points and of stochastic
 * rounding. Each has a biased twin that must fail. */
#include "fit.h"

#include <math.h>

#define REAL tombola_float

/* Of a beta with the shapes a and b, by its hypergeometric series. */
static double beta_below(double x, double a, double b) {
  if (x <= 0 || x >= 1)
    return x >= 1;
  bool mirrored = x > (a + 1) / (a + b + 2);
  double y = mirrored ? 1 - x : x, near = mirrored ? b : a, term = 1, sum = 1;
  for (int k = 0; term > sum * 1e-17; k++)
    sum += term *= y * (a + b + k) / (near + 1 + k);
  double tail = sum / near * exp(a * log(x) + b * log1p(-x) + lgamma(a + b) - lgamma(a) - lgamma(b));
  return mirrored ? 1 - tail : tail;
}

/* The second shape of a beta, or the interval of a truncated normal. */
static double other_shape, low, high;

static double first_shape_below(double x, double shape) {
  return beta_below(x, shape, other_shape);
}

static double log_gamma_below(double x, double shape) {
  return x < -40 ? exp(shape * x - lgamma(shape + 1)) : gamma_below(shape, exp(fmin(x, 100)));
}

static double lognormal_below(double x, double shape) {
  return normal_below(log(x) - 1, shape);
}

/* Of x + `mean`, for a standard normal that is cut to an interval. Far in the upper tail only ratios are in
 * range. */
static double truncated_below(double x, double mean) {
  long double root = sqrtl(2), z = fmin(fmax(x - mean, low), high), sign = low + high < 0 ? -1 : 1;
  return (double)((erfcl(sign * low / root) - erfcl(sign * z / root)) /
                  (erfcl(sign * low / root) - erfcl(sign * high / root)));
}

TEST_LOOP_ON(beta_fits, 4, ON_ONCE) {
  double a = (double[]){0.3, 2, 1, 4000}[_i];
  tombola_generator gen = tombola_generator_from_seed(20 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i % 2, SAMPLES);
  other_shape = (double[]){5, 0.6, 1, 9000}[_i];
  FILL(beta, .a = REAL(a), .b = REAL(other_shape));
  require_distribution(out, first_shape_below, a, 0, (double[]){1.04, 1.001, 1.001, 1.0002}[_i]);
}

TEST_LOOP_ON(log_gamma_fits, 4, ON_ONCE) {
  double shape = (double[]){1e-4, 1e-4, 0.9, 50}[_i];
  tombola_generator gen = tombola_generator_from_seed(30 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i % 2, SAMPLES);
  FILL(log_gamma, .shape = REAL(shape));
  require_distribution(out, log_gamma_below, shape, -1e7, _i == 3 ? 1.001 : 1.02);
}

TEST_LOOP_ON(lognormal_fits, 2, ON_ONCE) {
  tombola_generator gen = tombola_generator_from_seed(40);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i, SAMPLES);
  FILL(lognormal, .mean = REAL(1), .std = REAL(2));
  require_distribution(out, lognormal_below, 2, 0, 1.03);
}

/* The mean moves the nearer end to 0, where floats are dense enough for the last bins. */
TEST_LOOP_ON(truncated_normal_fits, 8, ON_ONCE) {
  static const double intervals[][2] = {{-2, 2},     {2.9, INFINITY},  {8, 9},          {-INFINITY, -3},
                                        {-0.3, 0.6}, {-INFINITY, 0.5}, {100, INFINITY}, {2, 2.001}};
  tombola_generator gen = tombola_generator_from_seed(50 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i % 2, SAMPLES);
  low = intervals[_i][0], high = intervals[_i][1];
  double mean = isinf(low) ? -high : -low;
  FILL(truncated_normal, .mean = REAL(mean), .low = REAL(low + mean), .high = REAL(high + mean));
  require_distribution(out, truncated_below, mean, -100, 1.02);
}

/* Keeps the first class of each row, divided by the row's sum. */
static test_tensor *first_shares(test_tensor *rows, int64_t classes) {
  test_tensor *shares = TENSOR(TOMBOLA_F64, rows->count / classes);
  tensor_download(rows);
  for (int64_t row = 0; row < shares->count; row++) {
    double sum = 0;
    for (int64_t i = 0; i < classes; i++)
      sum += tensor_get(rows, row * classes + i);
    tensor_set(shares, row, tensor_get(rows, row * classes) / sum);
  }
  tensor_upload(shares);
  return shares;
}

TEST_ONCE(a_class_of_a_dirichlet_is_a_beta) {
  tombola_generator gen = tombola_generator_from_seed(60);
  test_tensor *out = TENSOR(TOMBOLA_F32, SAMPLES, 3);
  FILL(dirichlet,
       .concentration = tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F32, 3), (float[]){0.5F, 0.25F, 3})));
  other_shape = 3.25;
  require_distribution(first_shares(out, 3), first_shape_below, 0.5, 0, 1.03);
}

/* Most of the mass lies closer to 0 or 1 than a float can tell, so the bins are few. */
static double coarse_fit(const test_tensor *shares, double a, double b) {
  static const double edges[] = {0, 1e-30, 1e-15, 1e-4, 0.03, 0.5, 1 - 1e-4, 1};
  enum { COUNT = COUNT_OF(edges) - 1 };
  double counts[COUNT] = {0}, chances[COUNT];
  for (int64_t i = 0; i < shares->count; i++) {
    int bin = 0;
    while (bin + 1 < COUNT && tensor_get(shares, i) >= edges[bin + 1])
      bin++;
    counts[bin]++;
  }
  for (int bin = 0; bin < COUNT; bin++)
    chances[bin] = beta_below(edges[bin + 1], a, b) - beta_below(edges[bin], a, b);
  return chi_square_p_value(counts, chances, COUNT);
}

/* The biased twin divides gammas by their sum, as one would by hand. Most of them have underflowed. */
TEST_LOOP_ON(tiny_shapes_fit, 4, ON_ONCE) {
  int64_t classes = _i < 2 ? 2 : 40;
  double shape = 1e-4, rest = shape * (double)(classes - 1);
  tombola_generator gen = tombola_generator_from_seed(70 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F32 + _i % 2, SAMPLES / classes, classes);
  FILL(dirichlet, .concentration = REAL(shape));
  require_fit(coarse_fit(first_shares(out, classes), shape, rest), "dirichlet");
  FILL(beta, .a = REAL(shape), .b = REAL(rest));
  tensor_download(out);
  require_fit(coarse_fit(out, shape, rest), "beta");
  FILL(gamma, .shape = REAL(shape));
  require_misfit(coarse_fit(first_shares(out, classes), shape, rest), "dirichlet");
}

/* A bin for each count, but for the tails beyond 2^-17. A Poisson's if `trials` is negative. */
static double count_fit(test_tensor *out, int64_t trials, double p) {
  enum { MOST = 20000 };
  static double counts[MOST], shares[MOST];
  static int bin_of[MOST];
  long double log_chance = trials < 0 ? -p : trials * log1pl(-p), below = 0;
  int bins = 1;
  counts[0] = shares[0] = 0;
  for (int k = 0; k < MOST; k++) {
    if (shares[bins - 1] > 0x1p-17 && 1 - below > 0x1p-17)
      counts[bins] = shares[bins] = 0, bins++;
    bin_of[k] = bins - 1, shares[bins - 1] += (double)expl(log_chance), below += expl(log_chance);
    log_chance += logl((trials < 0 ? p : fmaxl(trials - k, 0) * p / (1 - p)) / (k + 1));
  }
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++)
    counts[bin_of[(int)fmin(fmax(round(tensor_get(out, i)), 0), MOST - 1)]]++;
  return chi_square_p_value(counts, shares, bins);
}

/* The biased twin is a rounded normal, which lacks the skew. */
TEST_LOOP_ON(counts_fit, 9, ON_ONCE) {
  int64_t trials = (int64_t[]){-1, -1, -1, -1, -1, 10, 100, 5000, 1LL << 53}[_i];
  double p = (double[]){0.001, 4, 12.5, 100, 1000, 0.3, 0.9, 0.1, 1e-13}[_i];
  double mean = trials < 0 ? p : (double)trials * p, variance = trials < 0 ? p : mean * (1 - p);
  tombola_generator gen = tombola_generator_from_seed(80 + _i);
  test_tensor *out = TENSOR(TOMBOLA_F64, SAMPLES);
  if (trials < 0)
    FILL(poisson, .rate = REAL(p));
  else
    FILL(binomial, .count = tombola_int(trials), .p = REAL(p));
  require_fit(count_fit(out, trials, p), "the count");
  FILL(normal, .mean = REAL(mean), .std = REAL(sqrt(variance)));
  require_misfit(count_fit(out, trials, p), "count");
}

/* So far out the counts are normal, and their last bits are flat. The twin of those is what f32 can hold. */
TEST_LOOP_ON(huge_counts_fit, 2, ON_ONCE) {
  tombola_generator gen = tombola_generator_from_seed(90);
  test_tensor *out = TENSOR(TOMBOLA_F64, SAMPLES);
  double mean = _i ? 0x1p51 : 1e12, fair[256] = {0}, biased[256] = {0};
  if (_i)
    FILL(binomial, .count = tombola_int(1LL << 53), .p = REAL(0.25));
  else
    FILL(poisson, .rate = REAL(mean));
  double *x = tensor_download(out), std = sqrt(_i ? 0.75 * mean : mean);
  for (int64_t i = 0; i < SAMPLES; i++) {
    x[i] -= mean;
    fair[(int64_t)x[i] & 255]++;
    biased[(int64_t)((float)(x[i] / std) * (float)std * (_i ? 1 : 16)) & 255]++;
  }
  require_fit(chi_square_p_value(fair, NULL, 256), "the last bits");
  require_misfit(chi_square_p_value(biased, NULL, 256), "last bits");
  tensor_upload(out);
  require_distribution(out, normal_below, std, -1e9, 1.01);
}

/* The biased twin takes 3 bits of a word for its coin. */
TEST_ONCE(stochastic_rounding_has_no_bias) {
  tombola_generator gen = tombola_generator_from_seed(100);
  test_tensor *out = TENSOR(TOMBOLA_BF16, SAMPLES), *x = TENSOR(TOMBOLA_F32, SAMPLES);
  for (int biased = 0; biased < 2; biased++) {
    double share = 0x1.f4p-4, counts[2] = {0};
    for (int64_t i = 0; i < SAMPLES; i++)
      tensor_set(x, i, 1 + 0x1p-7 * (biased ? ceil(8 * share) / 8 : share));
    FILL(stochastic_round, .x = tensor_upload(x));
    tensor_download(out);
    for (int64_t i = 0; i < SAMPLES; i++)
      counts[tensor_get(out, i) > 1]++;
    (biased ? require_misfit : require_fit)(chi_square_p_value(counts, (double[]){1 - share, share}, 2),
                                            "rounding");
  }
}

/* Over many scrambles, one point is uniform in the square. Two points of one scramble are not independent,
 * and are the twin. */
TEST_ONCE(a_scrambled_point_is_uniform) {
  tombola_generator gen = tombola_generator_from_seed(110);
  test_tensor *out = TENSOR(TOMBOLA_F32, 2, 2);
  const float(*points)[2] = out->dl.data;
  double fair[256] = {0}, biased[256] = {0};
  for (int call = 0; call < 20000; call++) {
    FILL(sobol, .first = tombola_int(77));
    fair[16 * (int)(16 * points[0][0]) + (int)(16 * points[0][1])]++;
    biased[16 * (int)(16 * points[0][0]) + (int)(16 * points[1][0])]++;
  }
  require_fit(chi_square_p_value(fair, NULL, 256), "a point");
  require_misfit(chi_square_p_value(biased, NULL, 256), "point");
}

/* Each box of 2^-12 holds one of the first 2^12 points, whatever its shape. Plain uniforms are the twin. */
TEST_ONCE(scrambled_points_stay_a_net) {
  enum { BITS = 12, POINTS = 1 << BITS };
  tombola_generator gen = tombola_generator_from_seed(111);
  test_tensor *out = TENSOR(TOMBOLA_F32, POINTS, 2);
  const float(*points)[2] = out->dl.data;
  for (int plain = 0; plain < 2; plain++) {
    if (plain)
      FILL(uniform);
    else
      FILL(sobol);
    for (int across = 0; across <= BITS; across++) {
      int counts[POINTS] = {0}, most = 0;
      for (int i = 0; i < POINTS; i++)
        most = (int)fmax(most, ++counts[(int)ldexp(points[i][0], across) << (BITS - across) |
                                        (int)ldexp(points[i][1], BITS - across)]);
      REQUIRE((most == 1) == !plain, "a box holds %d points", most);
    }
  }
}
