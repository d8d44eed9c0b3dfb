/* The random library, as called from the operators of draws.lua. */
#include "draws.h"
#include "model.h"

#include <math.h>

static const tombola_generator start = {11, 12, (4ULL << 32) - 40};

TEST(a_rejection_loop_takes_one_layer_after_another) {
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_U32, 1003, 2);
  REQUIRE_OK(odd_then_any(test_context, &(odd_then_any_args){.gen = &gen, .out = &out->dl}));
  const uint32_t(*words)[2] = tensor_download(out);
  for (uint64_t i = 0; i < 1003; i++) {
    uint32_t layer = 0;
    while (model_word(start, 4 * i, layer) % 2 == 0)
      layer++;
    REQUIRE(words[i][0] == model_word(start, 4 * i, layer) &&
                words[i][1] == model_word(start, 4 * i, layer + 1),
            "element %d", (int)i);
  }
  ck_assert_uint_eq(gen.offset - start.offset, 4012);
}

TEST(each_draw_takes_a_block_of_its_own) {
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_F64, 50, 7);
  REQUIRE_OK(one_of_each(test_context, &(one_of_each_args){.gen = &gen, .out = &out->dl}));
  const double(*draws)[7] = tensor_download(out);
  for (uint64_t i = 0; i < 50; i++) {
    double side = (int32_t)model_word(start, 4 * i, 1) * 0x1p-31;
    double angle = (int32_t)model_word(start, 4 * i + 1, 1) * 0x1p-32 * M_PI;
    const double expected[] = {
        (model_word(start, 4 * i, 0) >> 8) * 0x1p-24,
        copysign(sqrt(-2 * log(fabs(side))), side) * sin(angle),
        -log((double)model_element(start, 64, 2 * i, 2) * 0x1p-64),
        -log(-log(model_word(start, 4 * i, 3) * 0x1p-32)),
        model_word(start, 4 * i, 4) < 1 << 30,
        model_word(start, 4 * i, 5) >> 22,
        0x6627e8d5,
    };
    for (int j = 0; j < 7; j++)
      REQUIRE(fabs(draws[i][j] - expected[j]) < 2e-6, "draw %d is %g, not %g", j, draws[i][j], expected[j]);
  }
}

TEST_LOOP(the_extreme_words_reach_the_stated_tails, 2) {
  int bits = 32 << _i;
  test_tensor *words = TENSOR(_i ? TOMBOLA_U64 : TOMBOLA_U32, 6), *out = TENSOR(TOMBOLA_F64, 6, 4);
  const uint64_t middle = 1ULL << (bits - 1),
                 chosen[] = {0, 1, UINT64_MAX - 1, UINT64_MAX, middle - 1, middle};
  for (int i = 0; i < 6; i++)
    tensor_set_bits(words, i, chosen[i]);
  REQUIRE_OK(from_words(test_context, &(from_words_args){.words = tensor_upload(words), .out = &out->dl}));
  const double(*draws)[4] = tensor_download(out);
  ck_assert(draws[0][0] == 0 && draws[3][0] == 1 - (_i ? 0x1p-53 : 0x1p-24));
  for (int i = 0; i < 6; i++) {
    double from_end = i >= 4 ? 0.5 : ldexp(i % 3 ? 1.5 : 0.5, -bits);
    double exponential = i < 2 ? -log(from_end) : -log1p(-from_end);
    ck_assert_double_eq_tol(draws[i][1], (i < 2 ? 1 : -1) * sqrt(-2 * log(2 * from_end)), 2e-6);
    ck_assert_double_eq_tol(draws[i][2] / exponential, 1, 2e-7);
    ck_assert_double_eq_tol(draws[i][3], -log(exponential), 2e-6);
  }
}

TEST(no_parameter_and_no_cipher_makes_a_draw_hang) {
  const float parameters[] = {NAN, -1, -0.2F, -INFINITY, 0, -0.0F, INFINITY};
  test_tensor *out = TENSOR(TOMBOLA_F32, COUNT_OF(parameters), 4);
  const DLTensor *given = tensor_assign(TENSOR(TOMBOLA_F32, COUNT_OF(parameters)), parameters);
  REQUIRE_OK(at_the_edges(test_context, &(at_the_edges_args){.parameters = given, .out = &out->dl}));
  const float(*draws)[4] = tensor_download(out);
  for (size_t i = 0; i < COUNT_OF(parameters); i++) {
    REQUIRE(parameters[i] == 0 ? draws[i][0] == 0 : isnan(draws[i][0]), "gamma(%g) is %g", parameters[i],
            draws[i][0]);
    REQUIRE(parameters[i] > 0 || draws[i][1] == 0, "below(%g) is %g", parameters[i], draws[i][1]);
    REQUIRE(isnan(draws[i][2]) && draws[i][3] == 0, "a stuck cipher gives %g and %g", draws[i][2],
            draws[i][3]);
  }
}

TEST_LOOP(a_kernel_after_an_advance_draws_new_numbers, 2) {
  tombola_generator gen = start;
  test_tensor *out = TENSOR(TOMBOLA_U32, 3, 5);
  const DLTensor *state =
      tensor_assign(TENSOR(TOMBOLA_U64, 3), (uint64_t[]){start.seed, start.stream, start.offset});
  REQUIRE_OK(
      in_rounds(test_context,
                &(in_rounds_args){.gen = _i ? NULL : &gen, .gen_state = _i ? state : NULL, .out = &out->dl}));
  tensor_download(out);
  for (int i = 0; i < 15; i++)
    ck_assert_uint_eq(tensor_get_bits(out, i), model_word(start, 4ULL * i, 0));
}
