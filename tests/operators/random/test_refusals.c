/* Bad arguments are named, write nothing and leave the generator alone. Bad data marks its own element only.
 */
#include "model.h"

#include <math.h>
#include <tombola/ops.h>

#define REFUSES(name, type, text, ...)                                                                       \
  do {                                                                                                       \
    tombola_generator gen = {1, 2, 8};                                                                       \
    test_tensor *out = TENSOR(type, 10);                                                                     \
    REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text,                                                                \
                  name(test_context, &(name##_args){.gen = &gen, .out = &out->dl, __VA_ARGS__}));            \
    REQUIRE(gen.offset == 8 && tensor_untouched(out), "a refused call had an effect");                       \
  } while (0)

#define REAL tombola_float
#define WHOLE tombola_int

TEST(bad_real_parameters_are_refused) {
  REFUSES(tombola_uniform, TOMBOLA_F32, "low is 2, but must be below high", .low = REAL(2), .high = REAL(2));
  REFUSES(tombola_uniform, TOMBOLA_F32, "low", .low = REAL(NAN));
  REFUSES(tombola_uniform, TOMBOLA_F64, "high", .high = REAL(INFINITY));
  REFUSES(tombola_uniform, TOMBOLA_F16, "high is 70000, but the type of out ends at 65504",
          .high = REAL(7e4));
  REFUSES(tombola_uniform, TOMBOLA_BF16, "has no value from low", .low = REAL(1.001), .high = REAL(1.002));
  REFUSES(tombola_uniform, TOMBOLA_I32, "out");
  REFUSES(tombola_normal, TOMBOLA_F32, "std", .std = REAL(-1));
  REFUSES(tombola_normal, TOMBOLA_F32, "mean", .mean = REAL(NAN));
  REFUSES(tombola_normal, TOMBOLA_F32, "mean is 1e+39", .mean = REAL(1e39));
  REFUSES(tombola_exponential, TOMBOLA_F32, "rate", .rate = REAL(0));
  REFUSES(tombola_gamma, TOMBOLA_F32, "shape", .shape = REAL(0));
  REFUSES(tombola_gamma, TOMBOLA_F32, "shape");
  REFUSES(tombola_gamma, TOMBOLA_F64, "scale", .shape = REAL(1), .scale = REAL(-1));
  REFUSES(tombola_torch_uniform, TOMBOLA_F32, "low is 3, but must be below high", .low = REAL(3));
  REFUSES(tombola_torch_uniform, TOMBOLA_F16, "high - low", .low = REAL(-6e4), .high = REAL(6e4));
  REFUSES(tombola_torch_normal, TOMBOLA_F32, "grid_cap", .grid_cap = WHOLE(0));
}

TEST_LOOP(bad_probabilities_are_refused, 3) {
  tombola_value p = REAL((double[]){-0.01, 1.01, NAN}[_i]);
  REFUSES(tombola_bernoulli, TOMBOLA_U8, ": p ", .p = p);
  REFUSES(tombola_torch_bernoulli, TOMBOLA_U8, ": p ", .p = p);
  REFUSES(tombola_dropout, TOMBOLA_F32, ": p ", .x = &out->dl, .p = p);
  REFUSES(tombola_torch_dropout, TOMBOLA_F32, ": p ", .x = &out->dl, .p = p);
}

TEST(bad_integer_bounds_are_refused) {
  REFUSES(tombola_randint, TOMBOLA_I32, "high is 5, but must be above low", .low = WHOLE(5),
          .high = WHOLE(5));
  REFUSES(tombola_randint, TOMBOLA_I64, "high is -1, but must be above low", .high = WHOLE(-1));
  REFUSES(tombola_randint, TOMBOLA_U8, "low is -1, but the type of out holds", .low = WHOLE(-1),
          .high = WHOLE(5));
  REFUSES(tombola_randint, TOMBOLA_I8, "low is -129", .low = WHOLE(-129), .high = WHOLE(5));
  REFUSES(tombola_randint, TOMBOLA_U8, "high is 257", .high = WHOLE(257));
  REFUSES(tombola_randint, TOMBOLA_I64, "high is 9223372036854775809",
          .high = tombola_uint((1ULL << 63) + 1));
  REFUSES(tombola_randint, TOMBOLA_F16, "integers from -2048 to 2048", .high = WHOLE(2050));
  REFUSES(tombola_randint, TOMBOLA_F32, "high is required when out holds floats");
  REFUSES(tombola_randint, TOMBOLA_I32, "high is required when low is given", .low = WHOLE(5));
  REFUSES(tombola_torch_randint, TOMBOLA_I32, "must be above low", .low = WHOLE(5), .high = WHOLE(5));
  REFUSES(tombola_torch_randint, TOMBOLA_I16, "high is 40000", .high = WHOLE(40000));
}

TEST(bad_slices_and_states_are_refused) {
  REFUSES(tombola_bits, TOMBOLA_U32, "total is only 12", .first = WHOLE(3), .total = WHOLE(12));
  REFUSES(tombola_gamma, TOMBOLA_F32, "total is only 9", .shape = REAL(1), .total = WHOLE(9));
  REFUSES(tombola_torch_uniform, TOMBOLA_F32, "total is only 9", .total = WHOLE(9));
  REFUSES(tombola_gumbel, TOMBOLA_F32, "first", .first = WHOLE(-1));
  REFUSES(tombola_dropout, TOMBOLA_F32, ": x ", .x = &TENSOR(TOMBOLA_F16, 10)->dl, .p = REAL(0.5));

  tombola_generator odd = {1, 2, 7};
  test_tensor *out = TENSOR(TOMBOLA_F32, 10), *short_state = TENSOR(TOMBOLA_U64, 2);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "offset must be a multiple of 4",
                tombola_normal(test_context, &(tombola_normal_args){.gen = &odd, .out = &out->dl}));
  REQUIRE_ERROR(
      TOMBOLA_BAD_ARGUMENT, "gen_state",
      tombola_normal(test_context, &(tombola_normal_args){.gen_state = &short_state->dl, .out = &out->dl}));
  REQUIRE(odd.offset == 7 && tensor_untouched(out), "a refused call had an effect");
}

TEST(a_narrow_index_type_is_refused) {
  DLTensor out = TOMBOLA_DENSE(test_context, NULL, TOMBOLA_I32, (1LL << 31) + 1);
  size_t bytes;
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "too narrow",
                tombola_randperm_workspace_size(test_context, &(tombola_randperm_args){.out = &out}, &bytes));
}

static tombola_status draw_each(int which, tombola_generator *gen, test_tensor *parameters, test_tensor *out,
                                const DLTensor *status) {
  tombola_value each = tombola_per_row(tensor_upload(parameters));
#define CALL(name, field)                                                                                    \
  name(test_context, &(name##_args){.gen = gen, .out = &out->dl, .field = each, .status = status})
  return which == 0   ? CALL(tombola_gamma, shape)
         : which == 3 ? CALL(tombola_torch_bernoulli, p)
                      : CALL(tombola_bernoulli, p);
}

TEST_LOOP(a_bad_entry_marks_its_own_element, 4) {
  tombola_type type = (tombola_type[]){TOMBOLA_F32, TOMBOLA_I8, TOMBOLA_F16, TOMBOLA_I64}[_i];
  test_tensor *parameters = TENSOR(TOMBOLA_F32, 301), *status = TENSOR(TOMBOLA_I32, 301);
  test_tensor *good = TENSOR(type, 301), *out = TENSOR(type, 301);
  for (int i = 0; i < 301; i++)
    tensor_set(parameters, i, 0.5);
  tombola_generator gens[3] = {0};
  REQUIRE_OK(draw_each(_i, &gens[0], parameters, good, NULL));
  tensor_set(parameters, 70, NAN);
  tensor_set(parameters, 71, -1);
  tensor_set(parameters, 300, INFINITY);
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "row 70", draw_each(_i, &gens[1], parameters, out, NULL));
  REQUIRE_OK(draw_each(_i, &gens[2], parameters, out, &status->dl));
  REQUIRE(gens[1].offset == gens[0].offset && gens[2].offset == gens[0].offset,
          "bad data changed the advance");
  tensor_download(good);
  tensor_download(out);
  tensor_download(status);
  for (int i = 0; i < 301; i++) {
    bool bad = tensor_get(parameters, i) != 0.5;
    double x = tensor_get(out, i);
    REQUIRE(tensor_get(status, i) == bad, "status %d", i);
    REQUIRE(bad ? (type >= TOMBOLA_F16 ? isnan(x) : x == -1) : x == tensor_get(good, i), "element %d is %g",
            i, x);
  }
}
