/* PTX that tombolac has packed and the runtime has unpacked is the same but for the numbers in its names. */
#include <driver/pack_ptx.h>
#include <packed_ptx.h>
#include <stdio.h>
#include <stdlib.h>
#include <support.h>

/* Packs it twice, around another kernel, and returns the size of all three. */
static size_t require_unpacked(const char *given, const char *expected) {
  bytes packed = pack_ptx((const char *[]){given, "ret %r7;", given}, 3);
  for (int kernel = 0; kernel < 3; kernel++) {
    char *text = tombola__unpack_ptx((const packed_ptx *)packed.data + kernel);
    const char *wanted = kernel == 1 ? "ret %r0;" : expected;
    size_t same = 0;
    while (wanted[same] && text[same] == wanted[same])
      same++;
    REQUIRE(text[same] == wanted[same], "at %zu: got \"%.40s\", not \"%.40s\"", same, text + same,
            wanted + same);
    free(text);
  }
  free(packed.data);
  return packed.size;
}

TEST_ONCE(names_count_from_their_first_use) {
  require_unpacked("", "");
  require_unpacked(".reg .b32 %r<9>; .reg .b64 %rd<3>;\n"
                   "$L__BB0_4: mov.u32 %r8, %tid.x; cvt.u64.u32 %rd2, %r8; @%p1 bra $L__BB0_2;\n"
                   "$L__BB0_2: add.s32 %r3, %r8, 83; mov.u32 %r8, %envreg3; bra $L__BB0_4;\n"
                   ".reg .b32 %r<4>; $L__BB1_2: mov.b32 %r3, 0f3F800000; bra $L__BB1_2;",
                   ".reg .b32 %r<9>; .reg .b64 %rd<3>;\n"
                   "$L0: mov.u32 %r0, %tid.x; cvt.u64.u32 %rd0, %r0; @%p0 bra $L1;\n"
                   "$L1: add.s32 %r1, %r0, 83; mov.u32 %r0, %envreg3; bra $L0;\n"
                   ".reg .b32 %r<4>; $L2: mov.b32 %r0, 0f3F800000; bra $L2;");
}

/* Registers of every kind, near and far, in lines that are new or repeat earlier ones. */
TEST_ONCE(long_code_survives_and_shrinks) {
  static const char *const kinds[] = {"r", "rd", "rs", "rq", "f", "fd", "p"};
  enum { LINES = 100000, LONGEST_LINE = 64 };
  char *given = malloc((size_t)LINES * LONGEST_LINE), *expected = malloc((size_t)LINES * LONGEST_LINE);
  size_t given_size = 0, expected_size = 0;
  int counts[COUNT_OF(kinds)] = {0};
  test_rng rng = {1}, replayed = {0};
  for (int line = 0; line < LINES; line++) {
    if (line % 50 == 0)
      replayed.state = (uint64_t)rng_between(&rng, 0, line / 500);
    int64_t kind = rng_between(&replayed, 0, COUNT_OF(kinds) - 1), literal = rng_between(&replayed, 0, 99999);
    int back = (int)rng_between(&replayed, 0, rng_between(&replayed, 0, 9) ? 3 : 300);
    int result = counts[kind]++, operand = result > back ? result - back : 0;
    static const char format[] = "\top %%%s%d, %%%s%d, %d;\n";
    given_size += (size_t)sprintf(given + given_size, format, kinds[kind], result ^ 77, kinds[kind],
                                  operand ^ 77, (int)literal);
    expected_size += (size_t)sprintf(expected + expected_size, format, kinds[kind], result, kinds[kind],
                                     operand, (int)literal);
  }
  ck_assert_uint_lt(require_unpacked(given, expected), given_size / 10);
  free(given);
  free(expected);
}
