/* stochastic_round, against a search among the values of the type. */
#include "model.h"

#include <math.h>
#include <tombola/ops.h>

/* `greatest` is the code of the greatest finite value. */
static const struct {
  tombola_type type;
  int fraction_bits, bias;
  uint32_t greatest, sign, beyond;
} formats[] = {{TOMBOLA_BF16, 7, 127, 0x7f7f, 0x8000, 0x7f80},
               {TOMBOLA_F16, 10, 15, 0x7bff, 0x8000, 0x7c00},
               {TOMBOLA_F8_E4M3, 3, 7, 0x7e, 0x80, 0x7e},
               {TOMBOLA_F8_E5M2, 2, 15, 0x7b, 0x80, 0x7c}};

static double value_of(int format, uint32_t code) {
  int bits = formats[format].fraction_bits, exponent = (int)(code >> bits);
  return ldexp(code % (1U << bits) + (exponent ? 1U << bits : 0),
               (exponent ? exponent : 1) - formats[format].bias - bits);
}

TEST_LOOP(rounding_goes_up_by_the_share_of_the_way, COUNT_OF(formats)) {
  const tombola_generator start = {1, 2, 12};
  tombola_generator gen = start;
  int64_t n = size_for_target(40003, 603);
  test_tensor *x = TENSOR(TOMBOLA_F32, n), *expected = TENSOR(TOMBOLA_U32, n);
  test_tensor *out = tensor_new(formats[_i].type, 1, &n, (int64_t[]){_i == 1 ? 2 : 1}, 1);
  test_rng rng = {_i};
  /* Values that fit, values whose share lies next to the word, and any others. */
  for (int64_t i = 3; i < n; i++) {
    uint32_t code = rng_between(&rng, 0, i % 5 ? formats[_i].greatest - 1 : 9),
             word = model_word(start, i, 0);
    double low = value_of(_i, code), gap = value_of(_i, code + 1) - low;
    double size = (float)(low + gap * (i % 3 == 0 ? 0 : i % 3 == 1 ? word * 0x1p-32 : rng_uniform(&rng)));
    tensor_set(x, i, i % 2 ? -size : size);
    tensor_set(expected, i,
               (code + (word >> 1 < floor((size - low) / gap * 0x1p31))) | (i % 2 ? formats[_i].sign : 0));
  }
  tensor_set(x, 0, NAN);
  tensor_set(x, 1, value_of(_i, formats[_i].greatest)), tensor_set(expected, 1, formats[_i].greatest);
  tensor_set(x, 2, -INFINITY), tensor_set(expected, 2, formats[_i].sign | formats[_i].beyond);
  REQUIRE_OK(tombola_stochastic_round(
      test_context, &(tombola_stochastic_round_args){.gen = &gen, .out = &out->dl, .x = tensor_upload(x)}));
  ck_assert_uint_eq(gen.offset - start.offset, n + 1);
  tensor_download(out);
  REQUIRE(tensor_get_bits(out, 0) % formats[_i].sign > formats[_i].beyond, "NaN is lost");
  for (int64_t i = 1; i < n; i++)
    REQUIRE(tensor_get_bits(out, i) == tensor_get_bits(expected, i), "%a gives the code %x, not %x",
            tensor_get(x, i), (unsigned)tensor_get_bits(out, i), (unsigned)tensor_get_bits(expected, i));
}
