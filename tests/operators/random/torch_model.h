/* A model of how PyTorch's CUDA kernels lay cuRAND's Philox over a tensor of `n` elements, on a GPU whose
 * grid cap is `cap`. `wide` stands for f64 and 64-bit integers. */
#ifndef TOMBOLA_TEST_TORCH_MODEL_H
#define TOMBOLA_TEST_TORCH_MODEL_H

#include "model.h"

#define TORCH(name, ...)                                                                                     \
  REQUIRE_OK(tombola_torch_##name(                                                                           \
      test_context, &(tombola_torch_##name##_args){.gen = &gen, .out = &out->dl, __VA_ARGS__}))

enum { H100 = 1056, SMALL = 2 };
#define SMALL_GPU .grid_cap = tombola_int(SMALL)

uint32_t word_at(tombola_generator gen, int64_t subsequence, int64_t round, int64_t lane);
int64_t threads_for(int64_t n, int64_t cap);
uint64_t increment(int64_t n, int64_t cap, int per_block);
uint64_t integer_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i);
float single(uint32_t word);
double uniform_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i);
double normal_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i);
double exponential_at(tombola_generator gen, int64_t n, int64_t cap, bool wide, int64_t i);

/* An uploaded tensor of one value. */
test_tensor *constant(tombola_type type, int64_t n, int misalignment, double value);

#endif
