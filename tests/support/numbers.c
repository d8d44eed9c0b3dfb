/* Half-precision conversions, a seeded generator and statistics, all independent of the code under test. */
#include "support.h"

#include <math.h>

/* Both formats have a sign, then 15 - `fraction` exponent bits. A carry out of the fraction lands in the
 * exponent, which also turns the largest subnormal into a normal. */
static uint16_t to_half(double value, int fraction) {
  int bias = (1 << (14 - fraction)) - 1, infinity = (2 * bias + 1) << fraction;
  int sign = signbit(value) ? 0x8000 : 0;
  if (isnan(value))
    return (uint16_t)(infinity | 1 << (fraction - 1));
  if (isinf(value) || value == 0)
    return (uint16_t)(sign | (value == 0 ? 0 : infinity));
  int exponent = ilogb(value) < 1 - bias ? 1 - bias : ilogb(value);
  int bits = ((exponent + bias - 1) << fraction) + (int)rint(ldexp(fabs(value), fraction - exponent));
  return (uint16_t)(sign | (bits < infinity ? bits : infinity));
}

static float from_half(uint16_t bits, int fraction) {
  int bias = (1 << (14 - fraction)) - 1, exponent = (bits & 0x7fff) >> fraction;
  int digits = bits & ((1 << fraction) - 1);
  float value = digits ? NAN : INFINITY;
  if (exponent == 0)
    value = ldexpf((float)digits, 1 - bias - fraction);
  else if (exponent <= 2 * bias)
    value = ldexpf((float)(digits + (1 << fraction)), exponent - bias - fraction);
  return bits & 0x8000 ? -value : value;
}

uint16_t f16_from_double(double value) {
  return to_half(value, 10);
}

uint16_t bf16_from_double(double value) {
  return to_half(value, 7);
}

float f16_to_float(uint16_t bits) {
  return from_half(bits, 10);
}

float bf16_to_float(uint16_t bits) {
  return from_half(bits, 7);
}

/* Constants from Steele, Lea and Flood's SplitMix, with Stafford's 13th mixer. */
uint64_t rng_next(test_rng *rng) {
  uint64_t word = rng->state += 0x9E3779B97F4A7C15;
  word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9;
  word = (word ^ word >> 27) * 0x94D049BB133111EB;
  return word ^ word >> 31;
}

int64_t rng_between(test_rng *rng, int64_t low, int64_t high) {
  uint64_t count = (uint64_t)high - (uint64_t)low + 1, word = rng_next(rng);
  return (int64_t)((uint64_t)low + (count ? word % count : word));
}

double rng_uniform(test_rng *rng) {
  return (double)(rng_next(rng) >> 11) * 0x1p-53;
}

double rng_normal(test_rng *rng) {
  double radius = sqrt(-2 * log(1 - rng_uniform(rng)));
  return radius * cos(2 * M_PI * rng_uniform(rng));
}

double gamma_below(double shape, double x) {
  if (x > 50 + shape + 10 * sqrt(shape))
    return 1;
  double term = 1 / shape, sum = term;
  for (int k = 1; term > sum * 1e-17; k++)
    sum += term *= x / (shape + k);
  return sum * exp(shape * log(x) - x - lgamma(shape));
}

double chi_square_p_value(const double *counts, const double *shares, int bins) {
  double total = 0, statistic = 0;
  for (int bin = 0; bin < bins; bin++)
    total += counts[bin];
  for (int bin = 0; bin < bins; bin++) {
    double expected = total * (shares ? shares[bin] : 1.0 / bins);
    statistic += pow(counts[bin] - expected, 2) / expected;
  }
  return 1 - gamma_below((bins - 1) / 2.0, statistic / 2);
}
