/* The other suites trust tests/support, so it has known answers of its own. */
#include "support.h"

#include <math.h>

TEST_ONCE(halves_have_their_known_encodings) {
  ck_assert_uint_eq(f16_from_double(1), 0x3c00);
  ck_assert_uint_eq(f16_from_double(-65504), 0xfbff);
  ck_assert_uint_eq(f16_from_double(65520), 0x7c00);
  ck_assert_uint_eq(f16_from_double(1e300), 0x7c00);
  ck_assert_uint_eq(f16_from_double(0x1p-24), 1);
  ck_assert_uint_eq(f16_from_double(0x1p-25), 0);
  ck_assert_uint_eq(f16_from_double(1 + 0x3p-11), 0x3c02);
  ck_assert_uint_eq(f16_from_double(NAN), 0x7e00);
  ck_assert_uint_eq(bf16_from_double(3.140625), 0x4049);
  ck_assert_uint_eq(bf16_from_double(1 + 0x1p-8 + 0x1p-40), 0x3f81);
  for (unsigned bits = 0; bits < 0x10000; bits++) {
    float half = f16_to_float((uint16_t)bits), brain = bf16_to_float((uint16_t)bits);
    REQUIRE(isnan(half) || f16_from_double(half) == bits, "f16 %#x", bits);
    REQUIRE(isnan(brain) || bf16_from_double(brain) == bits, "bf16 %#x", bits);
  }
}

TEST(strided_tensors_lie_where_their_strides_say) {
  test_tensor *tensor = tensor_new(TOMBOLA_I16, 2, (int64_t[]){2, 3}, (int64_t[]){-10, 2}, 3);
  ck_assert(tensor_untouched(tensor));
  tensor_assign(tensor, (int16_t[]){1, 2, 3, 4, 5, -6});
  const int16_t *first = tensor->dl.data;
  ck_assert_uint_eq((uintptr_t)(first - 10) % 256, 6);
  int16_t last;
  REQUIRE_OK(tombola_copy_to_host(test_context, &last, first - 10 + 4, sizeof last));
  ck_assert_int_eq(last, -6);
  tensor_set(tensor, 5, 0);
  tensor_download(tensor);
  ck_assert_int_eq(tensor_get_int(tensor, 5), -6);
}

TEST_ON(dense_tensors_end_at_a_page, ON_CPU) {
  test_tensor *tensor = TENSOR(TOMBOLA_F32, 3, 11);
  ck_assert_uint_eq((uintptr_t)((float *)tensor->dl.data + 33) % 4096, 0);
}
