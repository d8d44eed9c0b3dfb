/* Whether a sample fits a distribution, by chi-square tests. */
#ifndef TOMBOLA_TEST_FIT_H
#define TOMBOLA_TEST_FIT_H

#include "support.h"

#include <tombola/ops.h>

/* Runs an operator on the caller's `gen` and `out`. */
#define FILL(name, ...)                                                                                      \
  REQUIRE_OK(                                                                                                \
      tombola_##name(test_context, &(tombola_##name##_args){.gen = &gen, .out = &out->dl, __VA_ARGS__}))

enum { SAMPLES = 1 << 21 };

/* These take a p-value. */
void require_fit(double p, const char *what);
void require_misfit(double p, const char *what);

/* The chance of a value below x. */
typedef double cumulative(double x, double shape);
double normal_below(double x, double shape);

/* `out` must fit, and two biased twins must not: one is wider by `stretch`, and the other lacks the last
 * 2^-14 of each tail. No value lies below `lowest`. */
void require_distribution(test_tensor *out, cumulative *below, double shape, double lowest, double stretch);

#endif
