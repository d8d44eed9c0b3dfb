/* random.elements and the draws of its sources, against docs/distributions.md. */
#include "element_loops.h"
#include "model.h"

#include <math.h>
#include <string.h>

static const tombola_generator start = {11, 12, (4ULL << 32) - 40};

/* Entry `index` of a layer, read as a fill of normals reads the stream. */
static double normal_at(int width, uint64_t index, int64_t layer) {
  long double angle = model_angle(width, model_element(start, width, index | 1, layer));
  return (double)(model_radius(width, model_element(start, width, index & ~1ULL, layer)) *
                  (index & 1 ? cosl(angle) : sinl(angle)));
}

typedef struct queue {
  int64_t layer;
  int used;
} queue;

/* Which word of the element's own block is next. A new block is the first layer that no queue has taken. */
static int take(queue *from, int64_t *layers) {
  if (from->used % 4 == 0)
    from->layer = ++*layers;
  return from->used++ % 4;
}

static void expect_mixed(uint64_t element, double expected[18]) {
  expected[0] = normal_at(32, element, 0);
  expected[1] = (double)(model_element(start, 64, element, -1) >> 11) * 0x1p-53;
  expected[2] = normal_at(64, element, -2);
  for (int j = 3; j < 6; j++)
    expected[j] = model_word(start, element, -j);
  queue words = {0}, normals = {0};
  int64_t layers = 0;
  for (int j = 6; j < 18; j++) {
    bool is_normal = j >= 8 && j % 2 == 0;
    if (j == 7) {
      expected[j] = element % 3 ? -1.0 : model_word(start, 4 * element, 1LL << 62);
      continue;
    }
    uint64_t index = 4 * element + take(is_normal ? &normals : &words, &layers);
    expected[j] = is_normal ? normal_at(32, index, normals.layer) : model_word(start, index, words.layer);
  }
}

TEST_LOOP(every_draw_takes_the_word_that_is_defined_for_it, 4) {
  int64_t first = (int64_t[]){0, 1, 6, (1LL << 34) - 29}[_i], n = size_for_target(2503, 103),
          spare = 1000LL * _i;
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_F64, n, 18);
  mixed_draws_args arguments = {.gen = &gen, .out = &out->dl, .first = tombola_int(first)};
  arguments.total = spare ? tombola_int(first + n + spare) : tombola_left_out();
  REQUIRE_OK(mixed_draws(test_context, &arguments));
  ck_assert_uint_eq(gen.offset - start.offset, 4 * (first + n + spare));
  const double(*draws)[18] = tensor_download(out);
  for (int64_t i = 0; i < n; i++) {
    double expected[18];
    expect_mixed(first + i, expected);
    for (int j = 0; j < 18; j++)
      REQUIRE(fabs(draws[i][j] - expected[j]) < 1e-4, "draw %d of element %lld is %g, not %g", j,
              (long long)i, draws[i][j], expected[j]);
  }
  arguments.total = tombola_int(first + n - 1);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "does not lie within", mixed_draws(test_context, &arguments));
}

TEST_LOOP(two_axes_count_in_row_major_order_and_each_loop_moves_on, 4) {
  int64_t rows = (int64_t[]){0, 7, 3, 1}[_i], n = (int64_t[]){5, 1, 1027, size_for_target(300001, 50)}[_i];
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_U32, rows, n);
  REQUIRE_OK(two_loops(test_context, &(two_loops_args){.gen = &gen, .out = &out->dl}));
  ck_assert_uint_eq(gen.offset - start.offset, 8 * rows * n);
  const uint32_t *words = tensor_download(out);
  for (int64_t i = 0; i < rows * n; i++)
    REQUIRE(words[i] == (model_word(start, i, 0) ^ model_word(start, 4 * rows * n + i, 0)), "word %lld",
            (long long)i);
}

TEST(below_tries_again_from_the_blocks_that_it_reserved) {
  const uint64_t count = 0x80000001;
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_U32, 101, 2);
  REQUIRE_OK(two_dice(test_context, &(two_dice_args){.gen = &gen, .out = &out->dl}));
  const uint32_t(*drawn)[2] = tensor_download(out);
  for (uint64_t i = 0; i < 101; i++) {
    for (int64_t die = 0; die < 2; die++) {
      uint64_t product = model_word(start, i, -die) * count;
      for (int64_t layer = 1 + 128 * die; (uint32_t)product < (1ULL << 32) % count; layer++)
        product = model_word(start, 4 * i, layer) * count;
      ck_assert_uint_eq(drawn[i][die], product >> 32);
    }
  }
}

/* A word just below the sum of the chances up to k gives k, and one just above gives k + 1. The distances run
 * from where the f32 estimate is sure down to where only f64 can tell. */
static void require_exact_edges(int64_t trials, double p) {
  static const double distances[] = {1e-2, 2e-3, 4e-4, 1e-4, 3e-5, 1e-5, 3e-6, 1e-6, 1e-7, 1e-8, 1e-10};
  enum { MOST = 3000 };
  double mean = trials < 0 ? p : (double)trials * p, std = sqrt(trials < 0 ? p : mean * (1 - p));
  int64_t least = (int64_t)fmax(0, mean - 12 * std - 12),
          stride = 1 + (int64_t)(std / (double)size_for_target(8, 1)), used = 0;
  test_tensor *words = TENSOR(TOMBOLA_U64, MOST), *expected = TENSOR(TOMBOLA_I64, MOST),
              *out = TENSOR(TOMBOLA_I64, MOST);
  long double below = 0;
  for (int64_t k = least; below < 1 - 1e-9 && used + 2 * (int64_t)COUNT_OF(distances) <= MOST; k++) {
    long double chance = model_count_chance(trials, p, k), next = model_count_chance(trials, p, k + 1);
    below += chance;
    /* From a mean of 256 on, the series is off by a little, and more so in the tails. */
    double z = ((double)k - mean) / std, slack = fmin(mean, trials < 0 ? mean : (double)trials - mean) < 256
                                                     ? 0
                                                     : 2e-9 * (4 + pow(z, 6)) + 1e-12 * std * std;
    for (size_t j = 0; j < 2 * COUNT_OF(distances) && k % stride == 0; j++) {
      long double step = distances[j / 2] * (j % 2 ? next : -chance);
      if (fabsl(step) > 2e-13 && distances[j / 2] > slack) {
        tensor_set_bits(words, used, (uint64_t)((below + step) * 0x1p64L));
        tensor_set(expected, used++, (double)(k + (int64_t)j % 2));
      }
    }
  }
  REQUIRE(used >= 4, "no edge was tested");
  REQUIRE_OK(counts_of_words(test_context, &(counts_of_words_args){.words = tensor_upload(words),
                                                                   .out = &out->dl,
                                                                   .trials = tombola_int(trials),
                                                                   .p = tombola_float(p)}));
  tensor_download(out);
  for (int64_t i = 0; i < used; i++)
    REQUIRE(tensor_get(out, i) == tensor_get(expected, i),
            "with %lld trials and p = %.17g, %.17g gives %g, not %g", (long long)trials, p,
            tensor_get(words, i) * 0x1p-64, tensor_get(out, i), tensor_get(expected, i));
  tensor_free(out), tensor_free(expected), tensor_free(words);
}

TEST(a_count_is_the_exact_quantile_of_its_word) {
  test_rng rng = {1};
  for (int round = 0; round < size_for_target(300, 6); round++) {
    double mean =
        round % 10 == 0 ? (double[]){12, 256, 11.999999}[round / 10 % 3] : exp(16 * rng_uniform(&rng) - 4);
    double p = round % 4 == 1 ? rng_uniform(&rng) : exp(-30 * pow(rng_uniform(&rng), 3)) / 2;
    require_exact_edges(-1, mean);
    double trials = ceil(mean / p);
    if (trials < 1e6 || trials > 1e13)
      require_exact_edges((int64_t)fmin(trials, 0x1p53), p);
  }
}

/* ln 2 and ln 4 put a step at the very start of a bucket. */
static const double table_rates[] = {1e-300, 1e-9, 0.6931471805599453, 1.3862943611198906, 4, 100, 255.99};

/* The words lie around each step, and around the start of some of the table's buckets. */
TEST_LOOP(a_table_is_sure_of_right_counts_only, COUNT_OF(table_rates)) {
  enum { STEPS = 400, AROUND = 9, WORDS = 2 * STEPS * AROUND };
  long double steps[STEPS + 1], sum = 0;
  for (int k = 0; k <= STEPS; k++)
    steps[k] = (sum += model_count_chance(-1, table_rates[_i], k)) * 0x1p32L;
  test_tensor *words = TENSOR(TOMBOLA_U32, WORDS), *out = TENSOR(TOMBOLA_I32, WORDS);
  for (int i = 0; i < WORDS; i++) {
    int k = i / AROUND / 2;
    uint64_t middle =
        i / AROUND % 2 ? (uint64_t)steps[k] : (((uint64_t)steps[k] >> 21) + (uint64_t)k % 2) << 21;
    tensor_set_bits(words, i, (uint32_t)(middle + (uint64_t)(i % AROUND - AROUND / 2)));
  }
  REQUIRE_OK(counts_by_table(test_context, &(counts_by_table_args){.words = tensor_upload(words),
                                                                   .out = &out->dl,
                                                                   .rate = tombola_float(table_rates[_i])}));
  tensor_download(out);
  for (int i = 0; i < WORDS; i++) {
    long double word = tensor_get(words, i);
    int count = 0;
    while (count < STEPS && steps[count] <= word)
      count++;
    long double room = fminl(steps[count] - (word + 1), count ? word - steps[count - 1] : 3);
    REQUIRE(tensor_get(out, i) == -1 ? room < 3 : tensor_get(out, i) == count && room > 0,
            "word %.0Lf gives %g, but has the count %d and lies %Lg from a step", word, tensor_get(out, i),
            count, room);
  }
}

TEST_ON(a_loop_with_a_table_has_the_same_results, ON_GPU | ON_CHECKED_GPU) {
  int64_t n = test_target == ON_GPU ? 3000001 : 8301;
  if (test_target == ON_CHECKED_GPU)
    REQUIRE_OK(tombola_context_set_threads(test_context, 1));
  tombola_value rates[] = {tombola_float(6.5),
                           tombola_per_row(tensor_assign(TENSOR(TOMBOLA_F64, 2), (double[]){6.5, 6.5}))};
  test_tensor *before[2], *total[2];
  for (int way = 0; way < 2; way++) {
    tombola_generator gen = start;
    before[way] = TENSOR(TOMBOLA_I64, 2, n), total[way] = TENSOR(TOMBOLA_F64, 1);
    REQUIRE_OK(sums_of_counts(test_context, &(sums_of_counts_args){.gen = &gen,
                                                                   .before = &before[way]->dl,
                                                                   .total = &total[way]->dl,
                                                                   .rate = rates[way]}));
    ck_assert_uint_eq(gen.offset - start.offset, 8 * n);
  }
  REQUIRE(!memcmp(tensor_download(before[0]), tensor_download(before[1]), 2 * (size_t)n * sizeof(int64_t)),
          "the prefix sums differ");
  ck_assert_mem_eq(tensor_download(total[0]), tensor_download(total[1]), sizeof(double));
  ck_assert_double_eq_tol(tensor_get(before[0], 2 * n - 1) / (double)(2 * n), 8, 0.1);
}

TEST(a_parameter_out_of_range_marks_the_draw) {
  const float parameters[] = {0.3F, NAN, -1, INFINITY};
  test_tensor *out = TENSOR(TOMBOLA_F32, 4, 11);
  const DLTensor *given = tensor_assign(TENSOR(TOMBOLA_F32, 4), parameters);
  REQUIRE_OK(with_parameter(test_context, &(with_parameter_args){.parameters = given, .out = &out->dl}));
  const float(*draws)[11] = tensor_download(out);
  for (int j = 0; j < 11; j++)
    REQUIRE(draws[0][j] >= 0, "draw %d is %g", j, draws[0][j]);
  for (int i = 1; i < 4; i++)
    for (int j = 0; j < (i == 1 ? 9 : 10); j++)
      REQUIRE(j == 7 || j == 8 ? draws[i][j] == -1 : isnan(draws[i][j]), "draw %d of %g is %g", j,
              parameters[i], draws[i][j]);
}

TEST_ON(a_sources_draws_have_the_right_means, ON_COMPILED) {
  enum { N = 200000 };
  test_tensor *parameters = TENSOR(TOMBOLA_F32, N), *out = TENSOR(TOMBOLA_F32, N, 11);
  for (int i = 0; i < N; i++)
    tensor_set(parameters, i, 0.3);
  tombola_generator gen = start;
  REQUIRE_OK(with_parameter(
      test_context,
      &(with_parameter_args){.gen = &gen, .parameters = tensor_upload(parameters), .out = &out->dl}));
  const float(*draws)[11] = tensor_download(out);
  double cut_mean = 0.3 * sqrt(2 / M_PI) * exp(-1 / 0.18) / erfc(1 / 0.3 / sqrt(2));
  const double means[] = {0.3 / 3.3, 1 / 3.3, 2 / 3.3, 0.3, 0.3 / 1.3, exp(0.045),
                          cut_mean,  0.3,     3,       0.5, 0.3F};
  for (int j = 0; j < 11; j++) {
    double sum = 0, squares = 0;
    for (int i = 0; i < N; i++)
      sum += draws[i][j] - means[j], squares += pow(draws[i][j] - means[j], 2);
    REQUIRE(squares > 0 && fabs(sum) < 4 * sqrt(squares), "draw %d has the mean %g, not %g", j,
            means[j] + sum / N, means[j]);
  }
}

TEST(a_source_gives_its_elements_sobol_point) {
  /* Points 5 to 7 in eighths, as SciPy gives them. */
  static const uint32_t eighths[3][3] = {{7, 7, 1}, {5, 1, 7}, {1, 5, 3}};
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_F64, 3, 3);
  REQUIRE_OK(
      sobol_draws(test_context, &(sobol_draws_args){.gen = &gen, .out = &out->dl, .first = tombola_int(5)}));
  tensor_download(out);
  for (int i = 0; i < 9; i++)
    ck_assert(tensor_get(out, i) == model_scrambled(start, i % 3, eighths[i / 3][i % 3] << 29));
}
