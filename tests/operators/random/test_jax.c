/* JAX's stream, against results recorded from JAX. */
#include "model.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

#define JAX(name, ...)                                                                                       \
  tombola_jax_##name(test_context, &(tombola_jax_##name##_args){.key = key, .out = &out->dl, __VA_ARGS__})

static const DLTensor *key_of(uint64_t seed) {
  return tensor_assign(TENSOR(TOMBOLA_U32, 2), (uint32_t[]){0, (uint32_t)seed});
}

static const DLTensor *logits_of(const known_answer *answer) {
  bool listed = strcmp(answer->op, "categorical") == 0;
  test_tensor *logits =
      listed ? TENSOR(TOMBOLA_F32, answer->argument_count)
             : TENSOR(TOMBOLA_F32, (int64_t)answer->arguments[0], (int64_t)answer->arguments[1]);
  for (int64_t i = 0; i < logits->count; i++)
    tensor_set(logits, i, listed ? answer->arguments[i] : (double)(i * 37 % 101) / 16);
  return tensor_upload(logits);
}

static test_tensor *run_as(const known_answer *answer, tombola_value release) {
  const char *op = answer->op;
  const DLTensor *key = key_of(answer->seed);
  double a = answer->arguments[0], b = answer->arguments[1];
  test_tensor *out =
      strcmp(op, "split") == 0 ? TENSOR(answer->type, answer->n, 2) : TENSOR(answer->type, answer->n);
  if (strcmp(op, "split") == 0)
    REQUIRE_OK(JAX(split));
  else if (strcmp(op, "fold_in") == 0)
    REQUIRE_OK(JAX(fold_in, .data = tombola_int((int64_t)a)));
  else if (strcmp(op, "bits") == 0)
    REQUIRE_OK(JAX(bits));
  else if (strcmp(op, "uniform") == 0)
    REQUIRE_OK(JAX(uniform, .low = tombola_float(a), .high = tombola_float(b)));
  else if (strcmp(op, "normal") == 0)
    REQUIRE_OK(JAX(normal, .release = release));
  else if (strcmp(op, "gumbel") == 0)
    REQUIRE_OK(JAX(gumbel, .release = release));
  else if (strcmp(op, "bernoulli") == 0)
    REQUIRE_OK(JAX(bernoulli, .p = tombola_float(a)));
  else if (strcmp(op, "randint") == 0)
    REQUIRE_OK(JAX(randint, .low = tombola_int((int64_t)a), .high = tombola_int((int64_t)b)));
  else if (strcmp(op, "permutation") == 0)
    REQUIRE_OK(JAX(permutation));
  else
    REQUIRE_OK(JAX(categorical, .logits = logits_of(answer), .release = release));
  return out;
}

static test_tensor *run(const known_answer *answer) {
  return run_as(answer, tombola_left_out());
}

static void require_answer(known_answer answer) {
  test_tensor *out = run(&answer);
  require_start(out, answer.first);
  REQUIRE(tensor_crc(out) == answer.crc, "%s of %lld has another checksum", answer.op, (long long)answer.n);
}

TEST_LOOP_ON(jax_recorded_rows, 40, ON_COMPILED) {
  require_answer(read_known_answer("jax.tsv", _i, 40));
}

/* The first two rows of every four are short. */
TEST_LOOP_ON(jax_short_recorded_rows, 20, ON_INTERPRETER) {
  require_answer(read_known_answer("jax.tsv", _i / 2 * 4 + _i % 2, 40));
}

TEST_LOOP_ON(jax_recorded_edges, 20, ON_COMPILED) {
  require_answer(read_known_answer("jax_edges.tsv", _i, 20));
}

TEST_LOOP_ON(jax_short_recorded_edges, 18, ON_INTERPRETER) {
  require_answer(read_known_answer("jax_edges.tsv", _i < 15 ? _i : _i + 2, 20));
}

TEST_LOOP(jax_follows_its_release, 6) {
  known_answer answer = read_known_answer("jax_0_12_1.tsv", _i, 6);
  if (answer.n > size_for_target(1 << 21, 999))
    return;
  REQUIRE(tensor_crc(run_as(&answer, tombola_int(1201))) == answer.crc, "%s has another checksum", answer.op);
  uint32_t older = tensor_crc(run_as(&answer, tombola_int(1200)));
  REQUIRE(older == tensor_crc(run(&answer)), "0.12.0 differs from the default");
  REQUIRE(answer.type != TOMBOLA_F32 || older != answer.crc, "0.12.0 gives the bits of 0.12.1");
}

static const known_answer printed[] = {
    {"split", "6d3e048f 1022172d 03d7b32d add083f4", TOMBOLA_U32, .n = 2},
    {"fold_in", "97d0552f 51bf719f", TOMBOLA_U32, .n = 2, .arguments = {7}},
    {"bits", "7d1c13a2 ae0730d9 9dc3f9f9 8f9ec1d7", TOMBOLA_U32, .n = 4},
    {"uniform", "3efa3824 3f2e0730 3f1dc3f8 3f0f9ec0", TOMBOLA_F32, .n = 4, .arguments = {0, 1}},
    {"normal", "bce7df15 3eef2be8 3e976661 3e1d3b24", TOMBOLA_F32, .n = 4},
    {"gumbel", "3eab0e4a 3f73b78c 3f39bc5f 3f0c54f8", TOMBOLA_F32, .n = 4},
    {"randint", "4 4 1 9 9 9 7 7", TOMBOLA_I32, .n = 8, .arguments = {0, 10}},
    {"bernoulli", "1 0 0 0 1 0 1 0", TOMBOLA_U8, .n = 8, .arguments = {0.5}},
    {"permutation", "7 4 2 5 3 6 8 9 0 1", TOMBOLA_I64, .n = 10},
    {"categorical", "2 1 1 1 1 3 1 1", TOMBOLA_I64, .n = 8, .argument_count = 4, .arguments = {0, 1, 2, 0}},
};

TEST_LOOP(jax_key_42, COUNT_OF(printed)) {
  known_answer answer = printed[_i];
  answer.seed = 42;
  require_start(run(&answer), answer.first);
}

TEST_ON(jax_uniform_can_equal_high, ON_COMPILED) {
  test_tensor *out =
      run(&(known_answer){"uniform", "", TOMBOLA_F32, .seed = 42, .n = 1 << 20, .arguments = {100, 101}});
  tensor_download(out);
  int hits = 0;
  for (int64_t i = 0; i < out->count; i++)
    hits += tensor_get(out, i) == 101;
  ck_assert_int_eq(hits, 4);
}

TEST(jax_refuses_bad_arguments) {
  const DLTensor *key = key_of(1);
  test_tensor *out = TENSOR(TOMBOLA_F32, 5);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "low is 1, but must be below high",
                JAX(uniform, .low = tombola_float(1)));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, ": high ", JAX(uniform, .high = tombola_float(NAN)));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "release", JAX(normal, .release = tombola_int(12)));
  key = &TENSOR(TOMBOLA_U32, 3)->dl;
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "key", JAX(normal));
  REQUIRE(tensor_untouched(out), "a refused call wrote");
  key = key_of(1), out = TENSOR(TOMBOLA_U8, 5);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, ": p ", JAX(bernoulli, .p = tombola_float(1.5)));
}

TEST(jax_bernoulli_takes_a_tensor_and_a_strided_output) {
  const DLTensor *key = key_of(42);
  test_tensor *out = tensor_new(TOMBOLA_U8, 1, (int64_t[]){4}, (int64_t[]){-2}, 0);
  /* The uniforms are 0.489, 0.680, 0.616 and 0.561. */
  const DLTensor *p = tensor_assign(TENSOR(TOMBOLA_F32, 4), (float[]){0.48F, 0.69F, 2, 0.57F});
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "row 2", JAX(bernoulli, .p = tombola_per_row(p)));
  require_start(out, "0 1 ff 1");
}

TEST_LOOP(jax_categorical_takes_the_first_nan_or_maximum, 2) {
  const DLTensor *key = key_of(1);
  int64_t classes = _i ? 300 : 9;
  test_tensor *logits = TENSOR(TOMBOLA_F32, 3, classes), *out = TENSOR(TOMBOLA_I32, 3);
  for (int64_t i = 0; i < logits->count; i++)
    tensor_set(logits, i, i >= classes && i % classes >= 4 ? INFINITY : -INFINITY);
  tensor_set(logits, 2 * classes + 6, -NAN);
  tensor_set(logits, 2 * classes + 7, NAN);
  REQUIRE_OK(JAX(categorical, .logits = tensor_upload(logits)));
  require_start(out, "0 4 6");
  out = TENSOR(TOMBOLA_I32, 4);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "not a multiple of the 3 rows",
                JAX(categorical, .logits = &logits->dl));
}

TEST(jax_categorical_refuses_a_transposed_output) {
  const DLTensor *key = key_of(1), *logits = tensor_upload(TENSOR(TOMBOLA_F32, 2, 3, 5));
  test_tensor *out = TENSOR(TOMBOLA_I32, 3, 2);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "leading axes of logits", JAX(categorical, .logits = logits));
}
