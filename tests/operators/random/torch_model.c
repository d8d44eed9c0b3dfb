#include "torch_model.h"

#include <math.h>

uint32_t word_at(tombola_generator gen, int64_t subsequence, int64_t round, int64_t lane) {
  gen.stream = subsequence;
  return model_word(gen, 4 * round + lane, 0);
}

int64_t threads_for(int64_t n, int64_t cap) {
  return 256 * ((n + 255) / 256 < cap ? (n + 255) / 256 : cap);
}

uint64_t increment(int64_t n, int64_t cap, int per_block) {
  int64_t span = per_block * threads_for(n, cap);
  return 4 * ((n + span - 1) / span);
}

/* The block of element i in the common layout. Returns the first of the words that are the element's own. */
static int block_of(tombola_generator gen, int64_t n, int64_t cap, int per_block, int64_t i,
                    uint32_t words[4]) {
  int64_t threads = threads_for(n, cap);
  for (int lane = 0; lane < 4; lane++)
    words[lane] = word_at(gen, i % threads, i / (per_block * threads), lane);
  return (int)(i / threads % per_block) * (4 / per_block);
}

uint64_t integer_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  const uint32_t *own = words + block_of(gen, n, cap, wide ? 2 : 4, i, words);
  return wide ? (uint64_t)own[0] << 32 | own[1] : own[0];
}

float single(uint32_t word) {
  return (float)word * 0x1p-32F + 0x1p-33F;
}

static double paired(const uint32_t *words) {
  return (double)(words[0] ^ (uint64_t)words[1] << 21) * 0x1p-53 + 0x1p-54;
}

double uniform_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  const uint32_t *own = words + block_of(gen, n, cap, wide ? 2 : 4, i, words);
  return wide ? paired(own) : single(*own);
}

double normal_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  uint32_t words[4];
  int own = block_of(gen, n, cap, wide ? 2 : 4, i, words);
  double u = wide ? paired(words) : single(words[own & 2]);
  double angle = 2 * M_PI * (wide ? paired(words + 2) : single(words[own | 1]));
  return sqrt(-2 * log(u)) * (own & (wide ? 2 : 1) ? cos(angle) : sin(angle));
}

double exponential_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i) {
  return fmax(-log(uniform_at(gen, n, cap, wide, i)), wide ? 0x1p-53 : 0x1p-24);
}

test_tensor *constant(tombola_type type, int64_t n, int misalignment, double value) {
  test_tensor *x = tensor_new(type, 1, &n, NULL, misalignment);
  for (int64_t i = 0; i < n; i++)
    tensor_set(x, i, value);
  tensor_upload(x);
  return x;
}
