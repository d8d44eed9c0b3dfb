/* Fills of 2 GiB, where 32-bit indices end. They run on the best CPU level and on the GPU. */
#include "model.h"

#include <tombola/ops.h>

static uint64_t read_back(const char *address, size_t size) {
  uint64_t bits = 0;
  REQUIRE_OK(tombola_copy_to_host(test_context, &bits, address, size));
  return bits;
}

TEST_ON(fills_reach_past_two_to_the_31, ON_ONCE | ON_GPU) {
  static const int64_t sizes[] = {(1LL << 31) - 2, (1LL << 31) + 5};
  char *memory;
  REQUIRE_OK(tombola_allocate(test_context, sizes[1] + 1, (void **)&memory));
  for (size_t s = 0; s < COUNT_OF(sizes); s++) {
    const tombola_generator start = {s, 0, (4ULL << 32) - (1 << 30)};
    tombola_generator gen = start;
    int64_t n = sizes[s];
    DLTensor out = TOMBOLA_DENSE(test_context, memory, TOMBOLA_U8, n);
    REQUIRE_OK(tombola_copy_to_device(test_context, memory + n - 1, "\xff\xff", 2));
    REQUIRE_OK(tombola_randint(test_context,
                               &(tombola_randint_args){.gen = &gen, .out = &out, .high = tombola_int(128)}));
    for (int64_t back = 1; back <= n; back += back / 8 + 1)
      REQUIRE(read_back(memory + n - back, 1) == model_word(start, n - back, 0) >> 25, "%lld from the end",
              (long long)back);
    ck_assert_uint_eq(read_back(memory + n, 1), 0xff);
    ck_assert_uint_eq(gen.offset - start.offset, (n + 3) / 4 * 4);
  }
  REQUIRE_OK(tombola_free(test_context, memory));
}
