/* See fit.h. */
#include "fit.h"

#include <math.h>

enum { MIDDLE_BINS = 128, TAIL_BINS = 10, BINS = MIDDLE_BINS + 2 * TAIL_BINS };

void require_fit(double p, const char *what) {
  REQUIRE(p > 1e-4 && p < 1 - 1e-4, "%s has p = %g", what, p);
}

void require_misfit(double p, const char *what) {
  REQUIRE(p < 1e-8, "the biased %s has p = %g", what, p);
}

double normal_below(double x, double shape) {
  return erfc(-x / shape / sqrt(2)) / 2;
}

/* Bins of equal chance, of which the two outer ones are halved again and again, down to 2^-17. */
typedef struct binning {
  double edges[BINS], shares[BINS];
} binning;

static binning bins_of(cumulative *below, double shape, double lowest) {
  binning bins = {.edges = {-INFINITY}};
  double reached = 0;
  for (int bin = 0; bin < BINS; bin++) {
    int from_end = bin < BINS / 2 ? bin : BINS - 1 - bin;
    int halvings = from_end > TAIL_BINS ? 0 : from_end == 0 ? TAIL_BINS : TAIL_BINS + 1 - from_end;
    reached += bins.shares[bin] = ldexp(1.0 / MIDDLE_BINS, -halvings);
    double low = lowest, high = 1e9;
    for (int step = 0; step < 200 && bin + 1 < BINS; step++) {
      bins.edges[bin + 1] = (low + high) / 2;
      *(below(bins.edges[bin + 1], shape) < reached ? &low : &high) = bins.edges[bin + 1];
    }
  }
  return bins;
}

typedef struct verdict {
  double whole, tails;
} verdict;

/* Values are first scaled by `stretch`, and kept out of the `clipped` bins at either end. */
static verdict judge(const test_tensor *out, const binning *bins, double stretch, int clipped) {
  double counts[BINS] = {0};
  for (int64_t i = 0; i < out->count; i++) {
    double x = tensor_get(out, i) * stretch;
    REQUIRE(isfinite(x), "element %lld is %g", (long long)i, x);
    int bin = clipped;
    for (int step = 128; step > 0; step /= 2)
      bin += step * ((bin + step < BINS - clipped) & (x >= bins->edges[(bin + step) % BINS]));
    counts[bin]++;
  }
  double tail_counts[2 * TAIL_BINS + 1] = {0}, tail_shares[2 * TAIL_BINS + 1] = {0};
  for (int bin = 0; bin < BINS; bin++) {
    int merged = bin < TAIL_BINS ? bin : bin < BINS - TAIL_BINS ? TAIL_BINS : bin - MIDDLE_BINS + 1;
    tail_counts[merged] += counts[bin];
    tail_shares[merged] += bins->shares[bin];
  }
  return (verdict){chi_square_p_value(counts, bins->shares, BINS),
                   chi_square_p_value(tail_counts, tail_shares, 2 * TAIL_BINS + 1)};
}

void require_distribution(test_tensor *out, cumulative *below, double shape, double lowest, double stretch) {
  tensor_download(out);
  binning bins = bins_of(below, shape, lowest);
  verdict fair = judge(out, &bins, 1, 0);
  require_fit(fair.whole, "the whole");
  require_fit(fair.tails, "the tails");
  require_misfit(judge(out, &bins, stretch, 0).whole, "stretched sample");
  require_misfit(judge(out, &bins, 1, 4).tails, "clipped sample");
}
