/* The fills of counts. test_elements.c tests the edges between counts, with words chosen for that. */
#include "model.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

static const tombola_generator start = {3, 4, (4ULL << 32) - 400};

/* A Poisson's if `trials` is negative. */
static void draw_slice(const DLTensor *out, int64_t first, int64_t total, int64_t trials, double p) {
  tombola_generator gen = start;
#define SLICE .gen = &gen, .out = out, .first = tombola_int(first), .total = tombola_int(total)
  if (trials < 0)
    REQUIRE_OK(tombola_poisson(test_context, &(tombola_poisson_args){SLICE, .rate = tombola_float(p)}));
  else
    REQUIRE_OK(tombola_binomial(
        test_context, &(tombola_binomial_args){SLICE, .count = tombola_int(trials), .p = tombola_float(p)}));
  ck_assert_uint_eq(gen.offset - start.offset, 4 * total);
}

static test_tensor *draw(tombola_type type, int64_t trials, double p) {
  test_tensor *out = TENSOR(type, size_for_target(1501, 41));
  draw_slice(&out->dl, 0, out->count, trials, p);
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

static const law table_laws[] = {{-1, 4}, {-1, 255.9}, {-1, 256}, {-1, 0}, {10, 0.3}, {1000, 0.8}, {7, 1}};

/* A GPU takes counts from a table once it has 2^14 elements for each processor. Short slices compute them. */
TEST_LOOP_ON(a_long_fill_equals_its_short_slices, COUNT_OF(table_laws), ON_GPU | ON_CHECKED_GPU) {
  enum { SLICES = 41 };
  law given = table_laws[_i];
  int64_t length = test_target == ON_GPU ? 200003 : 401, total = SLICES * length + 2;
  if (test_target == ON_CHECKED_GPU)
    REQUIRE_OK(tombola_context_set_threads(test_context, 1));
  tombola_type type = _i % 2 ? TOMBOLA_I32 : TOMBOLA_F32;
  test_tensor *whole = TENSOR(type, SLICES * length), *slice = TENSOR(type, length);
  draw_slice(&whole->dl, 2, total, given.trials, given.p);
  const uint32_t *expected = tensor_download(whole);
  for (int64_t first = 0; first < whole->count; first += test_target == ON_GPU ? length : 10 * length) {
    draw_slice(&slice->dl, 2 + first, total, given.trials, given.p);
    REQUIRE(!memcmp(tensor_download(slice), expected + first, (size_t)length * sizeof *expected),
            "the slice from %lld differs", (long long)first);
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
