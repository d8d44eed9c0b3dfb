/* Sobol's sequence, against SciPy's points and a model of the scramble. */
#include "model.h"

#include <math.h>
#include <tombola/ops.h>

static test_tensor *points_of(tombola_type type, int64_t first, int64_t points, int64_t dimensions,
                              tombola_generator *gen) {
  test_tensor *out = TENSOR(type, points, dimensions);
  REQUIRE_OK(tombola_sobol(test_context,
                           &(tombola_sobol_args){.gen = gen, .out = &out->dl, .first = tombola_int(first)}));
  tensor_download(out);
  return out;
}

/* SciPy 1.17's qmc.Sobol(dimensions, scramble=False, bits=32).fast_forward(first).random(points), and zlib's
 * checksum of that. The last two, which it would take hours to reach, come straight from its direction
 * numbers. */
static const struct {
  int64_t first, points, dimensions;
  uint32_t crc;
} recorded[] = {{0, 1, 1, 0x6522df69},
                {0, 1000, 2, 0x86fbc7b7},
                {3, 20001, 15, 0xe8c68bab},
                {0, 300, 16, 0x1dbddc83},
                {1000, 700, 1111, 0x3d148116},
                {77777, 4, 1111, 0x695745d7},
                {0xcccccccc, 3, 1111, 0xc150e78f},
                {0x7ffffffe, 4, 1111, 0xd3819495}};

TEST_LOOP(unscrambled_points_are_those_of_scipy, COUNT_OF(recorded)) {
  if (recorded[_i].points * recorded[_i].dimensions > size_for_target(1 << 20, 5000))
    return;
  test_tensor *out =
      points_of(TOMBOLA_F64, recorded[_i].first, recorded[_i].points, recorded[_i].dimensions, NULL);
  ck_assert_uint_eq(tensor_crc(out), recorded[_i].crc);
}

TEST_LOOP(a_generator_scrambles_each_dimension, 4) {
  const tombola_generator start = {9, 8, 400};
  int64_t first = (int64_t[]){0, 1021, (1LL << 32) - 70, 5}[_i], dimensions = (int64_t[]){1, 5, 37, 16}[_i];
  tombola_generator gens[] = {start, start};
  test_tensor *plain = points_of(TOMBOLA_F64, first, 70, dimensions, NULL);
  test_tensor *wide = points_of(TOMBOLA_F64, first, 70, dimensions, &gens[0]);
  test_tensor *narrow = points_of(TOMBOLA_F32, first, 70, dimensions, &gens[1]);
  ck_assert_uint_eq(gens[0].offset, start.offset + 4);
  for (int64_t i = 0; i < plain->count; i++) {
    double expected = model_scrambled(start, i % dimensions, (uint32_t)(tensor_get(plain, i) * 0x1p32));
    REQUIRE(tensor_get(wide, i) == expected && tensor_get(narrow, i) == floor(expected * 0x1p24) * 0x1p-24,
            "element %lld", (long long)i);
  }
}

TEST(sobol_refuses_what_its_table_lacks) {
  tombola_sobol_args arguments = {.out = &TENSOR(TOMBOLA_F32, 2, 1112)->dl};
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "1112 dimensions", tombola_sobol(test_context, &arguments));
  arguments = (tombola_sobol_args){.out = &TENSOR(TOMBOLA_F32, 2, 3)->dl, .first = tombola_int(UINT32_MAX)};
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "leave the sequence", tombola_sobol(test_context, &arguments));
  points_of(TOMBOLA_F32, 3, 0, 5, NULL);
  points_of(TOMBOLA_F32, 3, 5, 0, NULL);
}
