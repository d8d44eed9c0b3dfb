/* The four cipher operators, against Random123's known answers and the model. */
#include "model.h"

#include <tombola/ops.h>

typedef enum cipher { THREEFRY2X32, THREEFRY4X64, PHILOX4X32, PHILOX4X64 } cipher;

static const struct {
  tombola_type type;
  int width, key_size, size;
} shapes[] = {
    {TOMBOLA_U32, 32, 2, 2}, {TOMBOLA_U64, 64, 4, 4}, {TOMBOLA_U32, 32, 2, 4}, {TOMBOLA_U64, 64, 2, 4}};

static tombola_status encipher(cipher which, const DLTensor *key, const DLTensor *counter,
                               const DLTensor *out) {
#define CALL(name) name(test_context, &(name##_args){.key = key, .counter = counter, .out = out})
  switch (which) {
  case THREEFRY2X32: return CALL(tombola_threefry2x32);
  case THREEFRY4X64: return CALL(tombola_threefry4x64);
  case PHILOX4X32: return CALL(tombola_philox4x32);
  default: return CALL(tombola_philox4x64);
  }
}

#define ONES "-1 -1 -1 -1"
#define PI_32 "243f6a88 85a308d3 13198a2e 03707344"
#define PI_64 "243f6a8885a308d3 13198a2e03707344 a4093822299f31d0 082efa98ec4e6c89"

/* From tests/kat_vectors in Random123. */
static const struct {
  cipher which;
  const char *key, *counter, *result;
} answers[] = {
    {THREEFRY2X32, "", "", "6b200159 99ba4efe"},
    {THREEFRY2X32, ONES, ONES, "1cb996fc bb002be7"},
    {THREEFRY2X32, "13198a2e 03707344", PI_32, "c4923a9c 483df7a0"},
    {PHILOX4X32, "", "", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"},
    {PHILOX4X32, ONES, ONES, "408f276d 41c83b0e a20bc7c6 6d5451fd"},
    {PHILOX4X32, "a4093822 299f31d0", PI_32, "d16cfe09 94fdcceb 5001e420 24126ea1"},
    {PHILOX4X64, "", "", "16554d9eca36314c db20fe9d672d0fdc d7e772cee186176b 7e68b68aec7ba23b"},
    {PHILOX4X64, ONES, ONES, "87b092c3013fe90b 438c3c67be8d0224 9cc7d7c69cd777b6 a09caebf594f0ba0"},
    {PHILOX4X64, "452821e638d01377 be5466cf34e90c6c", PI_64,
     "a528f45403e61d95 38c72dbd566e9788 a5a1610e72fd18b5 57bd43b5e52b7fe6"},
    {THREEFRY4X64, "", "", "09218ebde6c85537 55941f5266d86105 4bd25e16282434dc ee29ec846bd2e40b"},
    {THREEFRY4X64, ONES, ONES, "29c24097942bba1b 0371bbfb0f6f4e11 3c231ffa33f83a1c cd29113fde32d168"},
    {THREEFRY4X64, "452821e638d01377 be5466cf34e90c6c be5466cf34e90c6c c0ac29b7c97c50dd", PI_64,
     "a7e8fde591651bd9 baafd0c30138319b 84a5c1a729e685b9 901d406ccebc1ba4"},
};

static void require_blocks(cipher which, test_tensor *key, test_tensor *counter, test_tensor *out) {
  REQUIRE_OK(encipher(which, tensor_upload(key), tensor_upload(counter), &out->dl));
  tensor_download(out);
  int size = shapes[which].size, width = shapes[which].width;
  uint64_t keys[4] = {0}, block[4] = {0};
  for (int j = 0; j < key->count; j++)
    keys[j] = tensor_get_bits(key, j);
  for (int64_t i = 0; i < out->count; i++) {
    if (i % size == 0) {
      __uint128_t carry = i / size;
      for (int j = 0; j < size; j++, carry >>= width) {
        carry += tensor_get_bits(counter, j);
        block[j] = (uint64_t)carry & UINT64_MAX >> (64 - width);
      }
      if (which == THREEFRY2X32)
        model_threefry2x32(keys, block);
      else if (which == THREEFRY4X64)
        model_threefry4x64(keys, block, false);
      else
        model_philox(width, keys, block);
    }
    REQUIRE(tensor_get_bits(out, i) == block[i % size], "word %lld differs from the model", (long long)i);
  }
}

TEST_LOOP(ciphers_give_known_answers, COUNT_OF(answers)) {
  cipher which = answers[_i].which;
  tombola_type type = shapes[which].type;
  test_tensor *key = TENSOR(type, shapes[which].key_size), *counter = TENSOR(type, shapes[which].size);
  test_tensor *out = TENSOR(type, 1024);
  assign_words(key, answers[_i].key);
  assign_words(counter, answers[_i].counter);
  require_blocks(which, key, counter, out);
  require_start(out, answers[_i].result);
}

TEST_LOOP(counters_carry_through_every_word, COUNT_OF(shapes)) {
  test_rng rng = {_i};
  tombola_type type = shapes[_i].type;
  test_tensor *key = TENSOR(type, shapes[_i].key_size), *counter = TENSOR(type, shapes[_i].size);
  for (int full = 0; full <= counter->count; full++) {
    int64_t n = full == 2 ? size_for_target(70001, 301) : rng_between(&rng, 0, 700),
            stride = full == 1 ? -3 : 1;
    for (int j = 0; j < key->count; j++)
      tensor_set_bits(key, j, rng_next(&rng));
    for (int j = 0; j < counter->count; j++)
      tensor_set_bits(counter, j, j >= full ? rng_next(&rng) : UINT64_MAX - (j == 0 ? n / 7 : 0));
    require_blocks(_i, key, counter, tensor_new(type, 1, &n, &stride, full));
  }
}

/* Recorded from cuRAND, whose offset here was 3 words further on. */
TEST(the_native_stream_is_curands) {
  tombola_generator gen = {0x123456789abcdef0, 0x100000002, 0x400000004};
  test_tensor *out = TENSOR(TOMBOLA_U32, 5);
  REQUIRE_OK(tombola_bits(test_context,
                          &(tombola_bits_args){.gen = &gen, .out = &out->dl, .first = tombola_int(3)}));
  require_start(out, "63103e21 440fbb15 c777c5ae de042749 e5d8a4c1");
}
