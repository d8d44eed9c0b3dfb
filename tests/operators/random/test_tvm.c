/* TVM's stream. Only the ten uniforms of key 5 were published by TVM; the other answers come from a model of
 * its source. The rest follows what TVM's own tests expect. */
#include "model.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

/* The generator moves in place. */
#define TVM(name, ...)                                                                                       \
  REQUIRE_OK(tombola_tvm_##name(                                                                             \
      test_context, &(tombola_tvm_##name##_args){.gen = &gen->dl, .next = &gen->dl, __VA_ARGS__}))

#define FIRST_BLOCK "962b06cc22e7230e c1f1c81efbcd382b a413346e4381ff0c c11c637d3677f887"

static test_tensor *key_of(uint64_t seed) {
  test_tensor *gen = TENSOR(TOMBOLA_U64, 10);
  tombola_tvm_key((uint64_t[]){seed, 0, 0, 0}, gen->host);
  tensor_upload(gen);
  return gen;
}

static test_tensor *state_of(const char *words) {
  test_tensor *gen = TENSOR(TOMBOLA_U64, 10);
  assign_words(gen, words);
  return gen;
}

static test_tensor *generate(test_tensor *gen, int64_t n) {
  test_tensor *out = TENSOR(TOMBOLA_U64, n);
  TVM(generate, .out = &out->dl);
  return out;
}

/* Leaves the right child in `gen`. */
static void split(test_tensor *gen, test_tensor *left) {
  REQUIRE_OK(tombola_tvm_split(
      test_context, &(tombola_tvm_split_args){.gen = &gen->dl, .left = &left->dl, .right = &gen->dl}));
}

TEST(tvm_splits) {
  test_tensor *gen = key_of(0), *left = TENSOR(TOMBOLA_U64, 10);
  for (int count = 1; count <= 130; count++) {
    split(gen, left);
    if (count == 1) {
      require_start(left, "0 0 0 0 0 0 0 0 4000000000000000 0");
      require_start(gen, "0 0 0 0 8000000000000000 0 0 0 4000000000000000 0");
    } else if (count == 64) {
      require_start(gen, "0 0 0 0 ffffffffffffffff 0 0 0 0 8000000000000000");
    } else if (count == 65) {
      require_start(left, "a414faa6a7a22512 68b69e6b4d344439 293a456817e10bdb f9488f95f410bd4e 0 0 0 0 "
                          "4000000000000000 0");
    }
  }
  require_start(gen, "298481fc528f6b15 22e7c22731526663 720e7fcfa35fb7c0 9214bfc534678ea9 "
                     "c000000000000000 0 0 0 2000000000000000 0");
}

TEST(tvm_generates_known_words) {
  require_start(generate(key_of(0), 8),
                FIRST_BLOCK " 5dde5a9344a07725 fad252fbb9b7fc8c dbff2fa6a1f28466 ea8a492884470284");
  test_tensor *gen = key_of(0);
  require_start(generate(gen, 7), FIRST_BLOCK " 4de62eda69558121 3b47fa6c7f8fcc69 885c62aaea8f817c");
  require_start(gen, "0 0 0 0 0 0 0 8 8000000000000000 0");
  require_start(generate(state_of("452821e638d01377 be5466cf34e90c6c be5466cf34e90c6c c0ac29b7c97c50dd "
                                  "243f6a8885a308d3 13198a2e03707344 a4093822299f31d0 082efa98ec4e6c89 1 0"),
                         4),
                "6a1f64959f47f6fc e4bf505675c7c001 4f96c0729c59468c bd7e9d78bc043bff");
  /* The cipher is not a permutation. */
  require_start(generate(state_of("0 0 0 0 1 -1 0 0 1 0"), 4), FIRST_BLOCK);
}

static void require_words(test_tensor *out, const uint64_t state[10]) {
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++) {
    uint64_t block[4];
    for (int j = 0; j < 4; j++)
      block[j] = state[4 + j] + (i / 4 < out->count / 4 ? i / 4 : j == 3 ? i / 4 * 4 : 0);
    model_threefry4x64(state, block, true);
    REQUIRE(tensor_get_bits(out, i) == block[i % 4], "word %lld differs from the model", (long long)i);
  }
}

TEST(tvm_generates_any_length) {
  const int64_t lengths[] = {0, 1, 2048, size_for_target(50002, 50)};
  for (size_t j = 0; j < COUNT_OF(lengths); j++)
    require_words(generate(state_of("1 2 3 4 -1 6 7 8 1 0"), lengths[j]),
                  (uint64_t[]){1, 2, 3, 4, UINT64_MAX, 6, 7, 8, 1, 0});
}

TEST(tvm_counters_overflow_into_the_path_and_the_key) {
  test_tensor *gen = state_of("0 0 0 0 0 0 0 -2 8000000000000000 0");
  require_words(generate(gen, 2048), (uint64_t[10]){[4] = 1ULL << 63});
  require_start(gen, "0 0 0 0 8000000000000000 0 0 800 4000000000000000 0");

  uint64_t fresh[10] = {UINT64_MAX, UINT64_MAX, UINT64_MAX, UINT64_MAX, [8] = 1ULL << 63};
  model_threefry4x64((uint64_t[4]){0}, fresh, true);
  gen = state_of("0 0 0 0 5 0 0 -2 0 1");
  require_words(generate(gen, 2048), fresh);
  fresh[7] = 2048;
  ck_assert_mem_eq(tensor_download(gen), fresh, sizeof fresh);

  /* The test for overflow overlooks the rounding up to a block. */
  gen = state_of("0 0 0 0 0 0 0 -4 1 0");
  generate(gen, 1);
  require_start(gen, "0 0 0 0 0 0 0 0 1 0");
}

TEST(tvm_uniforms) {
  static const double published[] = {0.043976, 0.96656,  0.292199, 0.904297, 0.25167,
                                     0.521778, 0.778985, 0.085463, 0.939846, 0.194201};
  test_tensor *gen = key_of(5), *out = TENSOR(TOMBOLA_F32, 10), *scaled = TENSOR(TOMBOLA_F32, 10);
  TVM(uniform, .out = &out->dl);
  require_start(out,
                "3d342060 3f777080 3e959b14 3f678008 3e80dae4 3f059346 3f476b8a 3daf0710 3f7099b8 3e46dc88");
  gen = key_of(5);
  TVM(uniform, .out = &scaled->dl, .low = tombola_float(-0.3), .high = tombola_float(7.7));
  tensor_download(scaled);
  for (int i = 0; i < 10; i++) {
    ck_assert_double_eq_tol(tensor_get(out, i), published[i], 1e-6);
    ck_assert_double_eq(tensor_get(scaled, i), (float)tensor_get(out, i) * (7.7F + 0.3F) - 0.3F);
  }
  gen = key_of(5), out = TENSOR(TOMBOLA_F64, 4);
  TVM(uniform, .out = &out->dl);
  require_start(out, "3fb34294100b4200 3fd989c0d63ddc20 3fce557cf6a566c0 3fda2306ff79e000");
}

TEST_ON(tvm_uniform_can_equal_high, ON_COMPILED) {
  test_tensor *gen = key_of(0), *out = TENSOR(TOMBOLA_F32, 1 << 20);
  TVM(uniform, .out = &out->dl, .low = tombola_float(100), .high = tombola_float(101));
  tensor_download(out);
  for (int64_t i = 0; i < out->count; i++)
    REQUIRE((tensor_get(out, i) == 101) == (i == 514 || i == 827636), "element %lld", (long long)i);
}

TEST_LOOP(tvm_normals, 2) {
  test_tensor *gen = key_of(5), *out = TENSOR(TOMBOLA_F32, 4);
  TVM(normal, .out = &out->dl);
  tensor_download(out);
  for (int i = 0; i < 4; i++)
    ck_assert_double_eq_tol(tensor_get(out, i), ((double[]){0.29989165, -0.3556141, -0.817626, 1.1081717})[i],
                            5e-7);

  int64_t n = 1501;
  test_tensor *uniforms = TENSOR(TOMBOLA_F32 + _i, 2 * n);
  gen = key_of(9), out = TENSOR(uniforms->type, n);
  TVM(uniform, .out = &uniforms->dl);
  uint32_t after = tensor_crc(gen);
  gen = key_of(9);
  TVM(normal, .out = &out->dl, .mean = tombola_float(1), .scale = tombola_float(2));
  ck_assert_uint_eq(tensor_crc(gen), after);
  ck_assert_uint_eq(tensor_crc(out),
                    _i ? 0xcc579b30 : 0x340995a6); /* This release's own bits, on every target. */
  tensor_download(uniforms);
  tensor_download(out);
  for (int64_t i = 0; i < n; i++) {
    double z = sqrt(-2 * log(1 - tensor_get(uniforms, i))) * sin(2 * M_PI * tensor_get(uniforms, n + i));
    REQUIRE(fabs(tensor_get(out, i) - (2 * z + 1)) < (_i ? 1e-14 : 6e-6), "element %lld", (long long)i);
  }
}

static test_tensor *choose(uint64_t seed, test_tensor *probs, const float *values, test_tensor *indices) {
  test_tensor *gen = key_of(seed);
  TVM(multinomial, .probs = tensor_assign(probs, values), .indices = &indices->dl);
  tensor_download(indices);
  return indices;
}

TEST(tvm_multinomial_known_answers) {
  require_start(choose(5, TENSOR(TOMBOLA_F32, 4), (float[]){1, 2, 3, 4}, TENSOR(TOMBOLA_I32, 10)),
                "0 3 1 3 1 2 3 0 3 1");
  test_tensor *flawed = choose(59, TENSOR(TOMBOLA_F32, 2), (float[]){0, 1}, TENSOR(TOMBOLA_I32, 8192));
  for (int i = 0; i < 8192; i++)
    REQUIRE(tensor_get(flawed, i) == (i != 553), "sample %d", i);
}

TEST(tvm_multinomial_matches_the_model) {
  enum { ROWS = 2 * 21, CLASSES = 37, SAMPLES = 9 };
  float weights[ROWS][CLASSES] = {0};
  test_rng rng = {3};
  for (int row = 1; row < ROWS; row++)
    for (int j = 0; j < CLASSES; j++)
      weights[row][j] = (float)rng_normal(&rng);
  test_tensor *gen = key_of(4), *uniforms = TENSOR(TOMBOLA_F32, ROWS, SAMPLES);
  TVM(uniform, .out = &uniforms->dl);
  const float *u = tensor_download(uniforms);
  test_tensor *indices =
      choose(4, TENSOR(TOMBOLA_F32, 2, 21, CLASSES), *weights, TENSOR(TOMBOLA_I64, 2, 21, SAMPLES));
  for (int draw = 0; draw < ROWS * SAMPLES; draw++) {
    const float *row = weights[draw / SAMPLES];
    float total = 0, running = 0, least = INFINITY;
    int expected = 0;
    for (int j = 0; j < CLASSES; j++)
      total += fmaxf(row[j], 0);
    for (int j = 0; j < CLASSES; j++) {
      running += fmaxf(row[j], 0) / total;
      float margin = running - u[draw] > 0 ? running - u[draw] : 1;
      if (margin < least)
        least = margin, expected = j;
    }
    REQUIRE(tensor_get(indices, draw) == expected, "draw %d", draw);
  }
}

TEST_ON(tvm_multinomial_passes_chi_square, ON_COMPILED) {
  static const float weights[] = {1, -5, 2, 3, 4};
  test_tensor *indices = choose(1, TENSOR(TOMBOLA_F32, 1, 5), weights, TENSOR(TOMBOLA_I32, 1, 10000));
  double counts[5] = {0}, statistic = 0;
  for (int i = 0; i < 10000; i++)
    counts[tensor_get_int(indices, i)]++;
  ck_assert_double_eq(counts[1], 0);
  for (int j = 0; j < 5; j++)
    statistic += j == 1 ? 0 : pow(counts[j] - 1000 * weights[j], 2) / (1000 * weights[j]);
  ck_assert_double_lt(statistic, 16.27); /* 3 degrees of freedom, p = 0.001 */
}

TEST(tvm_refuses_bad_arguments) {
  test_tensor *gen = key_of(1), *next = TENSOR(TOMBOLA_U64, 10), *out = TENSOR(TOMBOLA_F32, 5);
  tombola_tvm_uniform_args arguments = {
      .gen = &gen->dl, .next = &next->dl, .out = &out->dl, .low = tombola_float(1)};
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "low is 1, but must be below high",
                tombola_tvm_uniform(test_context, &arguments));
  arguments.low = tombola_float(NAN);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, ": low ", tombola_tvm_uniform(test_context, &arguments));
  arguments.low = tombola_float(0), arguments.gen = &TENSOR(TOMBOLA_U64, 9)->dl;
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "gen", tombola_tvm_uniform(test_context, &arguments));
  REQUIRE(tensor_untouched(next) && tensor_untouched(out), "a refused call had an effect");
}

TEST(tvm_sums_wrap) {
  test_tensor *out = generate(state_of("0 0 0 0 -1 -1 -1 0 1 0"), 8);
  uint64_t block[4] = {0, 0, 0, 1};
  model_threefry4x64((uint64_t[4]){0}, block, true);
  ck_assert_mem_eq((uint64_t *)tensor_download(out) + 4, block, sizeof block);
}
