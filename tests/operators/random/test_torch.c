/* PyTorch's CUDA stream, against results recorded from PyTorch, and against a model of its layouts. */
#include "model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/ops.h>

#define TORCH(name, ...)                                                                                     \
  REQUIRE_OK(tombola_torch_##name(test_context,                                                              \
                                  &(tombola_torch_##name##_args){.gen = &gen, .out = &out->dl, __VA_ARGS__}))

enum { H100 = 1056, SMALL = 2 };
#define SMALL_GPU .grid_cap = tombola_int(SMALL)

static const tombola_generator start = {0x8000000000003039, 0, (4ULL << 32) - 4};

static uint32_t word_at(tombola_generator gen, int64_t subsequence, int64_t round, int64_t lane) {
  gen.stream = subsequence;
  return model_word(gen, 4 * round + lane, 0);
}

static int64_t threads_for(int64_t n, int64_t cap) {
  return 256 * ((n + 255) / 256 < cap ? (n + 255) / 256 : cap);
}

static uint64_t increment(int64_t n, int64_t cap, int per_block) {
  int64_t span = per_block * threads_for(n, cap);
  return 4 * ((n + span - 1) / span);
}

/* The block of element i in the common layout. Returns the first of the words that are the element's own. */
static int block_of(tombola_generator gen, int64_t n, int64_t cap, int per_block, int64_t i, uint32_t words[4]) {
  int64_t threads = threads_for(n, cap);
  for (int lane = 0; lane < 4; lane++)
    words[lane] = word_at(gen, i % threads, i / (per_block * threads), lane);
  return (int)(i / threads % per_block) * (4 / per_block);
}

static uint64_t integer_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  const uint32_t *own = words + block_of(gen, n, cap, wide ? 2 : 4, i, words);
  return wide ? (uint64_t)own[0] << 32 | own[1] : own[0];
}

static float single(uint32_t word) {
  return (float)word * 0x1p-32F + 0x1p-33F;
}

static double paired(const uint32_t *words) {
  return (double)(words[0] ^ (uint64_t)words[1] << 21) * 0x1p-53 + 0x1p-54;
}

static double uniform_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  const uint32_t *own = words + block_of(gen, n, cap, wide ? 2 : 4, i, words);
  return wide ? paired(own) : single(*own);
}

static double normal_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  int own = block_of(gen, n, cap, wide ? 2 : 4, i, words);
  double u = wide ? paired(words) : single(words[own & 2]);
  double angle = 2 * M_PI * (wide ? paired(words + 2) : single(words[own | 1]));
  return sqrt(-2 * log(u)) * (own & (wide ? 2 : 1) ? cos(angle) : sin(angle));
}

static double exponential_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  return fmax(-log(uniform_at(gen, n, cap, wide, i)), wide ? 0x1p-53 : 0x1p-24);
}

static test_tensor *constant(tombola_type type, int64_t n, int misalignment, double value) {
  test_tensor *x = tensor_new(type, 1, &n, NULL, misalignment);
  for (int64_t i = 0; i < n; i++)
    tensor_set(x, i, value);
  tensor_upload(x);
  return x;
}

/* Away from a GPU's own instructions, the recorded values and the model must both be near. */
static void require_near_answer(const known_answer *answer, test_tensor *out) {
  test_tensor *recorded = TENSOR(TOMBOLA_F32, 6);
  assign_words(recorded, answer->first);
  tensor_download(out);
  tombola_generator gen = {answer->seed, 0, answer->offset};
  for (int64_t i = 0; i < answer->n; i += 1 + i / 1000) {
    double model = (strcmp(answer->op, "normal") == 0 ? normal_at : exponential_at)(gen, answer->n, H100, false, i);
    REQUIRE(fabs(tensor_get(out, i) - (i < 6 ? tensor_get(recorded, i) : model)) < 1e-5, "element %lld", (long long)i);
  }
}

static void require_answer(known_answer answer) {
  const char *op = answer.op;
  tombola_generator gen = {answer.seed, 0, answer.offset};
  test_tensor *out = TENSOR(answer.type, answer.n);
  tombola_value a = tombola_float(answer.arguments[0]), b = tombola_float(answer.arguments[1]);
  if (strcmp(op, "uniform") == 0)
    TORCH(uniform, .low = a, .high = b);
  else if (strcmp(op, "normal") == 0)
    TORCH(normal, .mean = a, .std = b);
  else if (strcmp(op, "exponential") == 0)
    TORCH(exponential, .rate = a);
  else if (strcmp(op, "bernoulli") == 0)
    TORCH(bernoulli, .p = a);
  else if (strcmp(op, "randint") == 0)
    TORCH(randint, .low = tombola_int((int64_t)a.as.f), .high = tombola_int((int64_t)b.as.f));
  else if (strcmp(op, "random") == 0)
    TORCH(randint);
  else if (strcmp(op, "randperm") == 0)
    return;
  else
    TORCH(dropout, .x = &constant(answer.type, answer.n, 0, 1)->dl, .p = a);
  ck_assert_uint_eq(gen.offset, answer.offset_after);

  if ((strcmp(op, "normal") == 0 || strcmp(op, "exponential") == 0) && test_target != ON_GPU) {
    require_near_answer(&answer, out);
    return;
  }
  require_start(out, answer.first);
  REQUIRE(tensor_crc(out) == answer.crc, "%s of %lld has another checksum", op, (long long)answer.n);
}

TEST_LOOP_ON(torch_recorded_rows, 52, ON_COMPILED) {
  require_answer(read_known_answer("torch.tsv", _i, 52));
}

/* The first two rows of every four are short. */
TEST_LOOP_ON(torch_short_recorded_rows, 26, ON_INTERPRETER) {
  require_answer(read_known_answer("torch.tsv", _i / 2 * 4 + _i % 2, 52));
}

TEST(torch_short_vectors) {
  tombola_generator gen = {0};
  test_tensor *out = TENSOR(TOMBOLA_F32, 5);
  TORCH(uniform);
  require_start(out, "3ecc4fd2 3f044516 3ccc3acf 3f70a90b 3f72237f");
  gen.offset = 0, out = TENSOR(TOMBOLA_I64, 8);
  TORCH(randint, .high = tombola_int(100));
  ck_assert_mem_eq(tensor_download(out), ((int64_t[]){41, 97, 91, 72, 53, 4, 3, 33}), 64);
}

TEST_ON(torch_long_vectors, ON_COMPILED) {
  tombola_generator gen = {42, 0, 0};
  test_tensor *out = TENSOR(TOMBOLA_F32, 131072);
  TORCH(normal, .grid_cap = tombola_int(168));
  tensor_download(out);
  static const double ends[] = {0.1940, 2.1614, -0.1721, -0.4841, 1.2850, -0.0282};
  for (int j = 0; j < 6; j++)
    ck_assert_double_eq_tol(tensor_get(out, j < 3 ? j : 131072 - 6 + j), ends[j], 6e-5);

  gen = tombola_generator_from_seed(0), out = TENSOR(TOMBOLA_I32, 1 << 21);
  TORCH(randint);
  tensor_download(out);
  static const uint32_t words[][2] = {
      {0, 0x6627e8d5}, {270335, 0xf09bddd8}, {270336, 0xe169c58d}, {1081344, 0xf8e4cca4}, {2097151, 0xa39dc895}};
  for (int j = 0; j < 5; j++)
    ck_assert_uint_eq(tensor_get_bits(out, words[j][0]), words[j][1] & INT32_MAX);
  ck_assert_uint_eq(gen.offset, 8);

  /* Element 33152 draws a uniform of exactly 1. */
  gen.offset = 388, out = TENSOR(TOMBOLA_F32, 65536);
  TORCH(uniform);
  ck_assert(((float *)tensor_download(out))[33152] == 0);
  gen.offset = 388;
  TORCH(bernoulli, .p = tombola_float(1));
  tensor_download(out);
  for (int i = 0; i < 65536; i++)
    REQUIRE(tensor_get(out, i) == (i != 33152), "element %d", i);
}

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

#define ABSENT {0}
#define BOUND(value) {TOMBOLA_INT, {value}}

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
    EACH_ELEMENT(tensor_get_bits(out, i) == (integer_at(piece, pieces[j], H100, false, skipped + i) & INT32_MAX));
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
    TORCH(dropout, .x = &constant(type, n - 1021, 1, 5)->dl, .p = tombola_float(0.25), .first = tombola_int(1021),
          SMALL_GPU);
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
  TORCH(randint);
  ck_assert_uint_eq(gen.offset, start.offset);
}
