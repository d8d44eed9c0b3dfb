/* PyTorch's CUDA stream, against a model, where no results were recorded. */
#include "torch_model.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

static const tombola_generator start = {0x8000000000003039, 0, (4ULL << 32) - 4};

#define EACH_ELEMENT(condition)                                                                              \
  tensor_download(out);                                                                                      \
  for (int64_t i = 0; i < n; i++)                                                                            \
  REQUIRE(condition, "%s element %lld is %g", test_type_name(out->type), (long long)i, tensor_get(out, i))

TEST_LOOP(torch_floats_match_the_model, 4) {
  tombola_type type = TOMBOLA_F16 + _i;
  bool wide = type == TOMBOLA_F64;
  int64_t n = 2500;
  double tolerance = (double[]){1e-2, 1e-1, 2e-5, 1e-13}[_i];
  tombola_generator gen = start;
  test_tensor *out = TENSOR(type, n);
  TORCH(normal, .mean = tombola_float(1), .std = tombola_float(2), SMALL_GPU);
  ck_assert_uint_eq(gen.offset - start.offset, increment(n, SMALL, wide ? 2 : 4));
  EACH_ELEMENT(fabs(tensor_get(out, i) - 1 - 2 * normal_at(start, n, SMALL, wide, i)) < tolerance);
  gen = start;
  TORCH(exponential, .rate = tombola_float(4), SMALL_GPU);
  EACH_ELEMENT(fabs(tensor_get(out, i) - exponential_at(start, n, SMALL, wide, i) / 4) < tolerance);
  gen = start;
  TORCH(bernoulli, .p = tombola_float(0.25), SMALL_GPU);
  EACH_ELEMENT(tensor_get(out, i) == (uniform_at(start, n, SMALL, wide, i) < 0.25));

  gen = start;
  TORCH(uniform, .low = tombola_float(0.1), .high = tombola_float(0.73), SMALL_GPU);
  double low = model_round(type, 0.1), high = model_round(type, 0.73), span = model_round(type, high - low);
  tensor_download(out);
  for (int64_t i = 0; i < n; i++) {
    double u = uniform_at(start, n, SMALL, wide, i);
    double x = model_round(type, wide ? fma(u, span, low) : fmaf((float)u, (float)span, (float)low));
    REQUIRE(tensor_get(out, i) == (x == high ? low : x), "element %lld", (long long)i);
  }
}

TEST(torch_bernoulli_with_a_tensor_has_its_own_layout) {
  int64_t n = 1203;
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_U8, n), *p = TENSOR(TOMBOLA_F32, n);
  for (int64_t i = 0; i < n; i++)
    tensor_set(p, i, nextafterf(single(word_at(start, i / 4, 0, i % 4)), 0) + (i % 3 ? 0.0 : 0x1p-24));
  tensor_set(p, 0, single(word_at(start, 0, 0, 0)));
  TORCH(bernoulli, .p = tombola_per_row(tensor_upload(p)));
  EACH_ELEMENT(tensor_get(out, i) == (i % 3 == 0));
  ck_assert_uint_eq(gen.offset - start.offset, 12);
}

#define ABSENT {.kind = TOMBOLA_ABSENT}
#define BOUND(value) {.kind = TOMBOLA_INT, .as.i = (value)}

static const struct {
  tombola_value low, high;
  int64_t least;
  uint64_t count; /* 0 for 2^64 */
  tombola_type type;
  bool wide;
} ranges[] = {
    {ABSENT, ABSENT, 0, 128, TOMBOLA_I8, false},
    {ABSENT, ABSENT, 0, 256, TOMBOLA_U8, false},
    {ABSENT, ABSENT, 0, 1ULL << 31, TOMBOLA_I32, false},
    {ABSENT, ABSENT, 0, 1ULL << 63, TOMBOLA_I64, true},
    {ABSENT, ABSENT, 0, 2049, TOMBOLA_F16, false},
    {ABSENT, ABSENT, 0, 257, TOMBOLA_BF16, false},
    {ABSENT, ABSENT, 0, (1ULL << 53) + 1, TOMBOLA_F64, true},
    {BOUND(-9), ABSENT, -9, 32777, TOMBOLA_I16, false},
    {BOUND(INT64_MIN), ABSENT, 0, 0, TOMBOLA_I64, true},
    {BOUND(1), BOUND(1 << 28), 1, (1 << 28) - 1, TOMBOLA_I64, false},
    {BOUND(0), BOUND(1 << 28), 0, 1 << 28, TOMBOLA_I32, true},
    {BOUND(0), BOUND(65504), 0, 65472, TOMBOLA_F16, false},
    {BOUND(4097), BOUND(5000), 4100, 896, TOMBOLA_F16, false},
};

static int64_t integer_model(int index, int64_t n, int64_t i) {
  uint64_t word = integer_at(start, n, SMALL, ranges[index].wide, i), count = ranges[index].count;
  int64_t x = (int64_t)(ranges[index].least + (count ? word % count : word));
  return ranges[index].type >= TOMBOLA_F16 ? (int64_t)model_round(ranges[index].type, (double)x) : x;
}

TEST_LOOP(torch_integers_match_the_model, COUNT_OF(ranges)) {
  int64_t n = size_for_target(2500, 600);
  tombola_generator gen = start;
  test_tensor *out = TENSOR(ranges[_i].type, n);
  TORCH(randint, .low = ranges[_i].low, .high = ranges[_i].high, SMALL_GPU);
  EACH_ELEMENT(tensor_get_int(out, i) == integer_model(_i, n, i));
}

/* A slice shows how a tensor of 2^30 + 3 four-byte elements is halved twice, without the memory for one. */
TEST(torch_fills_a_large_tensor_in_pieces) {
  int64_t total = (1 << 30) + 3, n = 40, pieces[] = {1 << 28, (1 << 28) + 1, (1 << 28) + 1, (1 << 28) + 1};
  tombola_generator piece = start;
  piece.offset += increment(total, H100, 4);
  test_tensor *out = TENSOR(TOMBOLA_I32, n);
  tombola_generator gen;
  for (int64_t j = 0, first = 0; j < 4; first += pieces[j++]) {
    int64_t skipped = j % 2 ? pieces[j] - n : 0;
    gen = start;
    TORCH(randint, .first = tombola_int(first + skipped), .total = tombola_int(total));
    EACH_ELEMENT(tensor_get_bits(out, i) ==
                 (integer_at(piece, pieces[j], H100, false, skipped + i) & INT32_MAX));
    piece.offset += increment(pieces[j], H100, 4);
  }
  ck_assert_uint_eq(gen.offset, piece.offset);
}

static const struct {
  tombola_type type;
  int n, misalignment, vector;
} dropouts[] = {{TOMBOLA_F32, 4500, 0, 4},  {TOMBOLA_F32, 4502, 0, 2}, {TOMBOLA_F32, 4500, 2, 2},
                {TOMBOLA_F32, 4501, 0, 1},  {TOMBOLA_F32, 4500, 1, 1}, {TOMBOLA_F16, 9000, 0, 8},
                {TOMBOLA_BF16, 4504, 4, 4}, {TOMBOLA_F64, 4500, 0, 2}, {TOMBOLA_F64, 4500, 1, 1}};

static bool kept_out_of_place(int64_t n, int vector, int64_t i) {
  int64_t threads = threads_for(n, SMALL), v = i / vector;
  double u = vector == 1   ? uniform_at(start, n, SMALL, false, i)
             : vector == 8 ? single(word_at(start, v % threads, 2 * (v / threads) + i % 8 / 4, i % 4))
                           : single(word_at(start, v % threads, v / threads, i % vector));
  return u < 0.75;
}

TEST_LOOP(torch_dropout_follows_size_and_alignment, COUNT_OF(dropouts)) {
  tombola_type type = dropouts[_i].type;
  int64_t n = dropouts[_i].n;
  bool wide = type == TOMBOLA_F64;
  tombola_generator gen = start;
  test_tensor *x = constant(type, n, dropouts[_i].misalignment, 5), *out = TENSOR(type, n);
  test_tensor *mask = TENSOR(TOMBOLA_U8, n);
  TORCH(dropout, .x = &x->dl, .p = tombola_float(0.25), .mask = &mask->dl, SMALL_GPU);
  ck_assert_uint_eq(gen.offset - start.offset, increment(n, SMALL, 4));
  tensor_download(mask);
  double scaled = model_round(type, wide ? 5 * (1 / 0.75) : 5 * (float)(1 / 0.75));
  EACH_ELEMENT(tensor_get(mask, i) == kept_out_of_place(n, dropouts[_i].vector, i));
  EACH_ELEMENT(tensor_get(out, i) == scaled * tensor_get(mask, i));

  if (dropouts[_i].misalignment == 0) {
    test_tensor *whole = out;
    gen = start, out = TENSOR(type, n - 1021);
    TORCH(dropout, .x = &constant(type, n - 1021, 1, 5)->dl, .p = tombola_float(0.25),
          .first = tombola_int(1021), SMALL_GPU);
    ck_assert(memcmp(tensor_download(out), (char *)whole->host + 1021 * out->element_size,
                     out->count * out->element_size) == 0);
  }

  gen = start, out = x;
  TORCH(dropout, .x = &x->dl, .p = tombola_float(0.25), SMALL_GPU);
  ck_assert_uint_eq(gen.offset - start.offset, increment(n, SMALL, wide ? 2 : 4));
  scaled = model_round(type, 5 * model_round(type, 1 / 0.75));
  EACH_ELEMENT(tensor_get(out, i) == (uniform_at(start, n, SMALL, wide, i) < 0.75 ? scaled : 0));
}

TEST(torch_dropout_at_its_ends_draws_nothing) {
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_F32, 3);
  const DLTensor *x = tensor_assign(TENSOR(TOMBOLA_F32, 3), (float[]){1, -2, INFINITY});
  TORCH(dropout, .x = x, .p = tombola_float(0));
  require_start(out, "3f800000 c0000000 7f800000");
  TORCH(dropout, .x = x, .p = tombola_float(1));
  require_start(out, "0 80000000 7fc00000");
  out = TENSOR(TOMBOLA_I64, 0);
  TORCH(randperm);
  TORCH(randint);
  ck_assert_uint_eq(gen.offset, start.offset);
}

/* Returns the number of swaps among ties. */
static int permutation_model(tombola_generator gen, int n, int32_t *order) {
  int bits = (int)ceil(log2(n - (6.0 * n * n + 1) / (12 * log(0.9)))), swaps = 0;
  uint64_t keys[64];
  for (int i = 0; i < n; i++) {
    uint64_t key = integer_at(gen, n, H100, true, i) % UINT32_MAX % (1ULL << bits);
    int place = i;
    for (; place > 0 && keys[place - 1] > key; place--)
      keys[place] = keys[place - 1], order[place] = order[place - 1];
    keys[place] = key, order[place] = i;
  }
  gen.offset += 4;
  for (int run = 0, end = 0; run < n; run = end) {
    while (end < n && keys[end] == keys[run])
      end++;
    for (int last = end - run - 1, taken = 0; last > 0; last--, swaps++) {
      int32_t *chosen = order + run + word_at(gen, run, 0, taken++) % (last + 1), moved = *chosen;
      *chosen = order[run + last];
      order[run + last] = moved;
    }
  }
  return swaps;
}

TEST(torch_randperm_shuffles_ties) {
  int swaps = 0;
  tombola_generator gen = start;
  for (int call = 0; call < size_for_target(600, 60); call++) {
    int32_t order[64];
    test_tensor *out = TENSOR(TOMBOLA_I32, 1 + call % 12);
    swaps += permutation_model(gen, (int)out->count, order);
    TORCH(randperm);
    REQUIRE(memcmp(tensor_download(out), order, out->count * sizeof *order) == 0, "call %d", call);
    tensor_free(out);
  }
  ck_assert_int_gt(swaps, 0);
}

TEST_LOOP(torch_multinomial_ranks_weights_over_exponentials, 12) {
  tombola_value release = tombola_int(_i < 8 ? 21500 : 21600);
  tombola_type type = TOMBOLA_F16 + _i % 4;
  int64_t rows = 5, classes = 700, samples = _i < 4 ? 1 : 40;
  test_tensor *weights = TENSOR(type, rows, classes), *out = TENSOR(type, rows, classes);
  test_tensor *indices = TENSOR(TOMBOLA_I64, rows, samples), *status = TENSOR(TOMBOLA_I32, rows);
  test_rng rng = {_i};
  /* Row 1 has fewer positive weights than samples, which PyTorch allows. Rows 2 and 3 are bad. */
  for (int64_t i = 0; i < weights->count; i++)
    tensor_set(weights, i, i / classes == 2 || (i / classes == 1 && i % 100) ? 0 : rng_uniform(&rng));
  tensor_set(weights, 3 * classes + 9, (double[]){-1, NAN, INFINITY}[_i % 3]);
  tombola_generator gen = start, own = start;
  TORCH(exponential, SMALL_GPU, .release = release);
  REQUIRE_OK(tombola_torch_multinomial(test_context,
                                       &(tombola_torch_multinomial_args){.gen = &own,
                                                                         .weights = tensor_upload(weights),
                                                                         .indices = &indices->dl,
                                                                         .status = &status->dl,
                                                                         .release = release,
                                                                         SMALL_GPU}));
  ck_assert_uint_eq(own.offset, gen.offset);
  tensor_download(out);
  tensor_download(indices);
  require_start(status, "0 0 2 1 0");
  for (int64_t draw = 0; draw < rows * samples; draw++) {
    int64_t first = draw / samples * classes, expected = -1;
    double best = -1;
    for (int64_t j = 0; j < classes && tensor_get(status, draw / samples) == 0; j++) {
      double score = model_round(type, tensor_get(weights, first + j) / tensor_get(out, first + j));
      if (score > best)
        best = score, expected = j;
    }
    REQUIRE(tensor_get_int(indices, draw) == expected, "draw %lld", (long long)draw);
    if (expected >= 0)
      tensor_set(weights, first + expected, -INFINITY);
  }
}
