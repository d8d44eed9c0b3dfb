/* An exact sum of more terms than the interpreter could take. */
#include "repeated.h"
#include "support.h"

TEST(a_sum_of_billions_of_terms_is_exact) {
  const int64_t count = (INT64_C(5) << 29) + 3;
  const float term = 0x1.fffffep10F;
  test_tensor *x = TENSOR(TOMBOLA_F32, 1), *total = TENSOR(TOMBOLA_F32, 1);
  tensor_set(x, 0, term);
  REQUIRE_OK(repeated(test_context, &(repeated_args){tensor_upload(x), &total->dl, tombola_int(count)}));
  tensor_download(total);
  ck_assert_double_eq(tensor_get(total, 0), (float)((long double)term * count)); /* the product has 56 bits */
  tensor_free(x);
  tensor_free(total);
}
