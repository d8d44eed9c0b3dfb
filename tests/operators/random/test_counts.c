/* The fills of counts. test_elements.c tests the edges between counts, with words chosen for that. */
#include "model.h"

#include <math.h>
#include <tombola/ops.h>

static const tombola_generator start = {3, 4, (4ULL << 32) - 400};

/* A Poisson's if `trials` is negative. */
static test_tensor *draw(tombola_type type, int64_t trials, double p) {
  tombola_generator gen = start;
  test_tensor *out = TENSOR(type, size_for_target(1501, 41));
  if (trials < 0)
    REQUIRE_OK(tombola_poisson(
        test_context, &(tombola_poisson_args){.gen = &gen, .out = &out->dl, .rate = tombola_float(p)}));
  else
    REQUIRE_OK(tombola_binomial(test_context, &(tombola_binomial_args){.gen = &gen,
                                                                       .out = &out->dl,
                                                                       .count = tombola_int(trials),
                                                                       .p = tombola_float(p)}));
  ck_assert_uint_eq(gen.offset - start.offset, 4 * out->count);
  tensor_download(out);
  return out;
}

static long double uniform_at(int64_t i) {
  return model_word(start, i, 0) * 0x1p-32L + (model_word(start, 4 * i, 1) + 0.5L) * 0x1p-64L;
}

typedef struct law {
  int64_t trials;
  double p;
} law;

static const law small_laws[] = {{-1, 1e-12},
                                 {-1, 0.5},
                                 {-1, 11.9},
                                 {-1, 30},
                                 {-1, 700},
                                 {1, 0.5},
                                 {24, 0.5},
                                 {100, 0.97},
                                 {2000, 0.2},
                                 {1LL << 53, 1e-14},
                                 {1000000000000, 1e-12}};

TEST_LOOP(small_counts_match_a_sum_of_chances, COUNT_OF(small_laws)) {
  law given = small_laws[_i];
  test_tensor *out = draw((tombola_type[]){TOMBOLA_I32, TOMBOLA_I64, TOMBOLA_F32,
                                           TOMBOLA_F64}[given.trials >> 31 > 0 ? 1 : _i % 4],
                          given.trials, given.p);
  long double sums[1000] = {model_count_chance(given.trials, given.p, 0)};
  for (int k = 1; k < 1000; k++)
    sums[k] = sums[k - 1] + model_count_chance(given.trials, given.p, k);
  for (int64_t i = 0; i < out->count; i++) {
    int expected = 0;
    while (sums[expected] <= uniform_at(i))
      expected++;
    REQUIRE(tensor_get(out, i) == expected, "element %lld is %g, not %d", (long long)i, tensor_get(out, i),
            expected);
  }
}

static const law large_laws[] = {{-1, 3e9},        {-1, 1e12 + 0.3},     {-1, 0x1p52}, {(1LL << 53) - 1, 0.3},
                                 {1LL << 53, 0.5}, {1LL << 53, 1 - 1e-6}};

/* At these sizes the normal's quantile, with the correction for skew, is off by less than 1e-4. */
TEST_LOOP(large_counts_match_the_normal_limit, COUNT_OF(large_laws)) {
  law given = large_laws[_i];
  test_tensor *out = draw(TOMBOLA_I64, given.trials, given.p);
  long double p = given.trials < 0 ? 0 : given.p, mean = given.trials < 0 ? given.p : given.trials * p;
  for (int64_t i = 0; i < out->count; i += 5) {
    long double z = -model_normal_above(uniform_at(i));
    long double x = mean + sqrtl(mean * (1 - p)) * z + (1 - 2 * p) * (z * z - 1) / 6;
    REQUIRE(fabsl(tensor_get_int(out, i) - x) < 0.502, "element %lld is %lld, not %.3Lf", (long long)i,
            (long long)tensor_get_int(out, i), x);
  }
  test_tensor *rounded = draw(TOMBOLA_F32, given.trials, given.p);
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE(tensor_get(rounded, i) == (float)tensor_get_int(out, i), "element %lld differs in f32",
            (long long)i);
}

TEST_LOOP(certain_counts_are_exact, 5) {
  law given = (law[]){{-1, 0}, {0, 0.5}, {1LL << 53, 0}, {1LL << 53, 1}, {7, 1}}[_i];
  test_tensor *out = draw(TOMBOLA_I64, given.trials, given.p);
  for (int64_t i = 0; i < out->count; i++)
    ck_assert_int_eq(tensor_get_int(out, i), given.p == 1 ? given.trials : 0);
}
