/* PyTorch's CUDA stream, against results recorded from PyTorch. */
#include "torch_model.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

/* Away from a GPU's own instructions, the recorded values and the model must both be near. */
static void require_near_answer(const known_answer *answer, test_tensor *out) {
  test_tensor *recorded = TENSOR(TOMBOLA_F32, 6);
  assign_words(recorded, answer->first);
  tensor_download(out);
  tombola_generator gen = {answer->seed, 0, answer->offset};
  for (int64_t i = 0; i < answer->n; i += 1 + i / 1000) {
    double model =
        (strcmp(answer->op, "normal") == 0 ? normal_at : exponential_at)(gen, answer->n, H100, false, i);
    REQUIRE(fabs(tensor_get(out, i) - (i < 6 ? tensor_get(recorded, i) : model)) < 1e-5, "element %lld",
            (long long)i);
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
    TORCH(randperm);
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
  gen = tombola_generator_from_seed(42), out = TENSOR(TOMBOLA_I32, 10);
  TORCH(randperm);
  require_start(out, "8 1 2 6 3 4 9 0 5 7");
  ck_assert_uint_eq(gen.offset, 16);
  gen = tombola_generator_from_seed(0);
  TORCH(randperm);
  require_start(out, "0 1 9 5 7 8 6 3 4 2");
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
  static const uint32_t words[][2] = {{0, 0x6627e8d5},
                                      {270335, 0xf09bddd8},
                                      {270336, 0xe169c58d},
                                      {1081344, 0xf8e4cca4},
                                      {2097151, 0xa39dc895}};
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

/* Below f64 it is -log(1 - u), with every bit of a small u, and in f16 no less than 2^-24. */
TEST_LOOP(torch_2_16_takes_exponentials_from_the_other_end, 4) {
  const tombola_generator start = {0, 0, 388};
  tombola_generator gen = start;
  tombola_type type = TOMBOLA_F16 + _i;
  int64_t n = size_for_target(65536, 700);
  test_tensor *out = TENSOR(type, n);
  TORCH(exponential, .rate = tombola_float(0.5), .release = tombola_int(21600));
  ck_assert_uint_eq(gen.offset - start.offset, 4);
  tensor_download(out);
  for (int64_t i = 0; i < n; i++) {
    double u = ((double)integer_at(start, n, H100, false, i) + 0.5) * 0x1p-32;
    double expected = 2 * (type == TOMBOLA_F64 ? exponential_at(start, n, H100, true, i) : -log1p(-u));
    double error = expected * (double[]){0x1p-10, 0x1p-7, 1e-6, 1e-14}[_i] + (u < 0x1p-8 && _i ? 0 : 1e-6);
    REQUIRE(fabs(tensor_get(out, i) - expected) <= error, "element %lld is %g, not %g", (long long)i,
            tensor_get(out, i), expected);
  }
  /* What the function in that release's header gave, compiled by CUDA 13.0 for an H200. */
  if (test_target == ON_GPU && (type == TOMBOLA_F32 || type == TOMBOLA_F16))
    ck_assert_uint_eq(tensor_crc(out), type == TOMBOLA_F32 ? 0xbeca8c28 : 0x85b931c0);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "release",
                tombola_torch_exponential(test_context, &(tombola_torch_exponential_args){
                                                            .out = &out->dl, .release = tombola_int(216)}));
}
