/* What a call accepts and refuses. A refusal names the argument, and writes nothing. */
#include "probes.h"
#include "support.h"

#include <math.h>
#include <string.h>
#include <tombola/abi.h>

#define REFUSED(text, ...) REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text, __VA_ARGS__)
#define SHAPE(...) ((int64_t[]){__VA_ARGS__})

static tombola_status call_scale(const DLTensor *x, const DLTensor *out) {
  return scale(test_context, &(scale_args){.x = x, .out = out});
}

static test_tensor *counting(test_tensor *tensor) {
  for (int64_t index = 0; index < tensor->count; index++)
    tensor_set(tensor, index, (double)index);
  tensor_upload(tensor);
  return tensor;
}

/* Another view of a tensor's memory, `first` elements in. */
static DLTensor view(const test_tensor *base, int64_t first, int rank, int64_t *shape, int64_t *strides) {
  DLTensor tensor = tombola_tensor(test_context, base->dl.data, base->type, rank, shape);
  tensor.strides = strides;
  tensor.byte_offset = (uint64_t)first * base->element_size;
  return tensor;
}

/* The axes nest in a random order, with random gaps and directions. */
static test_tensor *scattered(test_rng *rng, int rank, const int64_t *shape) {
  int order[5] = {0, 1, 2, 3, 4};
  int64_t strides[5], step = rng_between(rng, 1, 2);
  for (int axis = rank - 1; axis >= 0; axis--) {
    int pick = rng_between(rng, 0, 1) ? axis : (int)rng_between(rng, 0, axis), chosen = order[pick];
    order[pick] = order[axis];
    strides[chosen] = rng_between(rng, 0, 3) ? step : -step;
    step = step * shape[chosen] + rng_between(rng, 0, 1);
  }
  return tensor_new(TOMBOLA_F32, rank, shape, strides, (int)rng_between(rng, TENSOR_AT_GUARD, 3));
}

TEST(any_layout_of_leading_axes_is_a_batch) {
  test_rng rng = {1};
  for (int trial = 0; trial < 200; trial++) {
    int rank = (int)rng_between(&rng, 1, 5);
    int64_t shape[5];
    for (int axis = 0; axis < rank; axis++)
      shape[axis] = rng_between(&rng, 1, axis == rank - 1 ? 40 : 4);
    test_tensor *x = counting(scattered(&rng, rank, shape)), *out = scattered(&rng, rank, shape);
    test_tensor *factor = counting(scattered(&rng, rank - 1, shape));
    REQUIRE_OK(scale(test_context, &(scale_args){&x->dl, &out->dl, tombola_per_row(&factor->dl)}));
    tensor_download(out);
    for (int64_t index = 0; index < out->count; index++)
      REQUIRE(tensor_get_int(out, index) == index * (index / shape[rank - 1]), "trial %d, element %ld", trial,
              index);
    tensor_free_all();
  }
}

TEST(code_without_folds_never_meets_one) {
  test_tensor *x = counting(TENSOR(TOMBOLA_I32, 12)), *out = TENSOR(TOMBOLA_I32, 4);
  DLTensor even = view(x, 0, 3, SHAPE(2, 2, 1), SHAPE(4, 2, 1)),
           folded = view(x, 0, 3, SHAPE(2, 2, 1), SHAPE(7, 2, 1));
  REQUIRE_OK(first_column(test_context, &(first_column_args){&even, &out->dl, tombola_int(0)}));
  ck_assert_mem_eq(tensor_download(out), ((int32_t[]){0, 2, 4, 6}), 16);
  REQUIRE_OK(first_column(test_context, &(first_column_args){&folded, &out->dl, tombola_int(1)}));
  ck_assert_mem_eq(tensor_download(out), ((int32_t[]){0, 2, 7, 9}), 16);
  REFUSED("first_column: a tensor's leading axes do not merge into one stride",
          first_column(test_context, &(first_column_args){&folded, &out->dl, tombola_int(0)}));
}

TEST(an_input_may_repeat_its_elements) {
  test_tensor *x = counting(TENSOR(TOMBOLA_F32, 3)), *out = TENSOR(TOMBOLA_F32, 2, 3);
  DLTensor repeated = view(x, 0, 2, SHAPE(2, 3), SHAPE(0, 1));
  REQUIRE_OK(call_scale(&repeated, &out->dl));
  ck_assert_mem_eq(tensor_download(out), ((float[]){0, 2, 4, 0, 2, 4}), 6 * sizeof(float));
}

TEST(empty_tensors_need_no_memory) {
  DLTensor no_rows = TOMBOLA_DENSE(test_context, NULL, TOMBOLA_I32, 4, 0, 9);
  REQUIRE_OK(reverse(test_context, &(reverse_args){&no_rows, &no_rows}));
  DLTensor no_columns = TOMBOLA_DENSE(test_context, NULL, TOMBOLA_I32, 2, 0);
  test_tensor *sums = TENSOR(TOMBOLA_I32, 2);
  REQUIRE_OK(total(test_context, &(total_args){.x = &no_columns, .out = &sums->dl}));
  ck_assert_mem_eq(tensor_download(sums), ((int32_t[]){0, 0}), 8);
}

TEST(wrong_types_and_shapes_are_named) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 2, 3, 4), *out = TENSOR(TOMBOLA_F32, 2, 3, 4);
  REFUSED("scale: x is required", call_scale(NULL, &out->dl));
  REFUSED("scale: x must be f32 or f64, got i32", call_scale(&TENSOR(TOMBOLA_I32, 2, 3, 4)->dl, &out->dl));
  REFUSED("scale: out must be f64 like x, got f32", call_scale(&TENSOR(TOMBOLA_F64, 2, 3, 4)->dl, &out->dl));
  REFUSED("scale: out must have shape [rows, n], got [2, 3, 4], but n is 5 in x",
          call_scale(&TENSOR(TOMBOLA_F32, 2, 3, 5)->dl, &out->dl));
  REFUSED("but rows is 5 in x", call_scale(&TENSOR(TOMBOLA_F32, 5, 4)->dl, &out->dl));
  REFUSED("scale: out must have the leading axes of x, [3, 2], got [2, 3]",
          call_scale(&TENSOR(TOMBOLA_F32, 3, 2, 4)->dl, &out->dl));
  DLTensor scalar = view(x, 0, 0, NULL, NULL), vectors = x->dl;
  REFUSED("scale: x must have shape [rows, n], got []", call_scale(&scalar, &out->dl));
  vectors.dtype.lanes = 4;
  REFUSED("got DLPack type code 2 with 32 bits and 4 lanes", call_scale(&vectors, &out->dl));
  REFUSED("scale: factor is a null tensor",
          scale(test_context, &(scale_args){&x->dl, &out->dl, tombola_per_row(NULL)}));
  REFUSED("echo: out must have shape [7], got [6]",
          echo(test_context, &(echo_args){.out = &TENSOR(TOMBOLA_U64, 6)->dl, .small = tombola_int(0)}));
  ck_assert(tensor_untouched(out));
  REQUIRE_OK(call_scale(&TENSOR(TOMBOLA_F32, 6, 4)->dl, &out->dl));
}

TEST(broken_tensors_are_refused) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 2, 3), *out = TENSOR(TOMBOLA_F32, 2, 3);
  DLTensor bad = view(x, 0, 2, NULL, NULL);
  REFUSED("scale: x has rank 2 and no shape", call_scale(&bad, &out->dl));
  bad = view(x, 0, -1, SHAPE(1), NULL);
  REFUSED("scale: x has a negative rank", call_scale(&bad, &out->dl));
  bad = view(x, 0, 2, SHAPE(-2, -3), NULL);
  REFUSED("scale: x has a negative extent: [-2, -3]", call_scale(&bad, &out->dl));
  bad = view(x, 0, 3, SHAPE(1LL << 32, 1LL << 32, 3), NULL);
  REFUSED("scale: x is too large", call_scale(&bad, &out->dl));
  bad = view(x, 0, 2, SHAPE(2, 3), SHAPE(INT64_MIN, 1));
  REFUSED("scale: x reaches too far: axis 0", call_scale(&bad, &out->dl));
  bad = view(x, 0, 2, SHAPE(2, 3), SHAPE(-(1LL << 58), 1));
  REFUSED("scale: x runs past the end of the address space", call_scale(&bad, &out->dl));
  bad = view(x, -1, 2, SHAPE(2, 3), NULL);
  REFUSED("scale: x runs past the end of the address space", call_scale(&bad, &out->dl));
  bad = view(x, 0, 6, SHAPE(2, 2, 2, 2, 2, 3), SHAPE(1, 3, 9, 27, 81, 243));
  REFUSED("scale: x has more than 4 leading axes whose strides do not merge", call_scale(&bad, &out->dl));
  bad = x->dl;
  bad.byte_offset = 2;
  REFUSED("scale: x must be aligned to its 4-byte elements", call_scale(&bad, &out->dl));
  bad = TOMBOLA_DENSE(test_context, NULL, TOMBOLA_F32, 2, 3);
  REFUSED("scale: x has 6 elements, but its data is null", call_scale(&bad, &out->dl));
  ck_assert(tensor_untouched(out));
}

TEST(tensors_must_be_on_the_device_of_the_context) {
  test_tensor *out = TENSOR(TOMBOLA_F32, 2, 3);
  DLTensor x = TENSOR(TOMBOLA_F32, 2, 3)->dl;
  x.device = (DLDevice){kDLCUDA, 1};
  REFUSED(test_target == ON_GPU ? "x must be on CUDA device 0 like the context, but is on CUDA device 1"
                                : "x must be on the CPU like the context, but is on CUDA device 1",
          call_scale(&x, &out->dl));
  x.device = (DLDevice){test_target == ON_GPU ? kDLCPU : kDLOpenCL, 0};
  REFUSED(test_target == ON_GPU ? "is on the CPU" : "is on DLPack device type 4", call_scale(&x, &out->dl));
  ck_assert(tensor_untouched(out));
}

TEST(a_dense_axis_must_be_dense) {
  test_tensor *wide = TENSOR(TOMBOLA_I32, 2, 6), *out = TENSOR(TOMBOLA_I32, 2, 3),
              *bytes = TENSOR(TOMBOLA_U8, 8);
  DLTensor every_other = view(wide, 0, 2, SHAPE(2, 3), SHAPE(6, 2)),
           padded = view(bytes, 0, 2, SHAPE(2, 3), SHAPE(4, 1));
  REFUSED("reverse: the last axis of x must have stride 1, got 2",
          reverse(test_context, &(reverse_args){&every_other, &out->dl}));
  REFUSED("stripe: out must be dense", stripe(test_context, &(stripe_args){&padded}));
}

TEST(an_alias_must_be_the_same_view) {
  test_tensor *x = counting(TENSOR(TOMBOLA_F32, 3, 3));
  DLTensor transposed = view(x, 0, 2, SHAPE(3, 3), SHAPE(1, 3)),
           same = view(x, 0, 2, SHAPE(3, 3), SHAPE(3, 1));
  DLTensor repeating = view(x, 0, 2, SHAPE(3, 3), SHAPE(2, 1)), column = view(x, 0, 1, SHAPE(3), SHAPE(3));
  REFUSED("scale: out overlaps x without being the very same view", call_scale(&x->dl, &transposed));
  REFUSED("scale: out is written, so its elements must not overlap each other",
          call_scale(&TENSOR(TOMBOLA_F32, 3, 3)->dl, &repeating));
  REFUSED("scale: out overlaps factor",
          scale(test_context, &(scale_args){&x->dl, &same, tombola_per_row(&column)}));
  REQUIRE_OK(call_scale(&x->dl, &same));
  ck_assert_mem_eq(tensor_download(x), ((float[]){0, 2, 4, 6, 8, 10, 12, 14, 16}), 9 * sizeof(float));
}

TEST(interleaved_views_do_not_overlap) {
  test_tensor *matrix = counting(TENSOR(TOMBOLA_F32, 2, 4));
  DLTensor left = view(matrix, 0, 2, SHAPE(2, 2), SHAPE(4, 1)),
           right = view(matrix, 2, 2, SHAPE(2, 2), SHAPE(4, 1));
  DLTensor even = view(matrix, 0, 2, SHAPE(2, 2), SHAPE(4, 2)),
           odd = view(matrix, 1, 2, SHAPE(2, 2), SHAPE(4, 2));
  REQUIRE_OK(call_scale(&left, &right));
  REQUIRE_OK(call_scale(&odd, &even));
  ck_assert_mem_eq(tensor_download(matrix), ((float[]){2, 1, 4, 2, 10, 5, 20, 10}), 8 * sizeof(float));
}

/* Marks each element that a view has, and returns false if one was marked `forbidden` already. */
static bool mark(char *marks, const DLTensor *tensor, char own, char forbidden) {
  bool clear = true;
  for (int64_t row = 0; row < tensor->shape[0]; row++)
    for (int64_t i = 0; i < tensor->shape[1]; i++) {
      char *place =
          &marks[(int64_t)tensor->byte_offset / 4 + row * tensor->strides[0] + i * tensor->strides[1]];
      clear &= !(*place & forbidden);
      *place |= own;
    }
  return clear;
}

TEST_ONCE(no_real_overlap_is_accepted) {
  test_tensor *memory = TENSOR(TOMBOLA_F32, 160);
  test_rng rng = {2};
  int accepted = 0;
  for (int trial = 0; trial < 200000; trial++) {
    int64_t shape[] = {rng_between(&rng, 1, 4), rng_between(&rng, 1, 4)}, strides[4];
    for (int index = 0; index < 4; index++)
      strides[index] = rng_between(&rng, -9, 9);
    DLTensor x = view(memory, 70, 2, shape, strides);
    DLTensor out =
        view(memory, 70 + rng_between(&rng, 1, 12), 2, shape, strides + 2 * rng_between(&rng, 0, 1));
    char marks[160] = {0};
    mark(marks, &x, 1, 0);
    bool disjoint = mark(marks, &out, 2, 3), ran = call_scale(&x, &out) == TOMBOLA_OK;
    REQUIRE(disjoint || !ran, "trial %d", trial);
    accepted += ran;
  }
  ck_assert_int_gt(accepted, 50000);
}

TEST(scalars_arrive_in_their_own_types) {
  test_tensor *out = TENSOR(TOMBOLA_I64, 7);
  REQUIRE_OK(echo(test_context, &(echo_args){.out = &out->dl, .small = tombola_int(-5)}));
  ck_assert_mem_eq(tensor_download(out), ((uint64_t[]){-5, 7, 0, 0, 0x3f000000, 0xbff0000000000000, 1}), 56);
  REQUIRE_OK(echo(test_context, &(echo_args){&out->dl, tombola_uint(5), tombola_int(0), tombola_int(-2),
                                             tombola_float(0.1), tombola_int(0), tombola_int(0)}));
  ck_assert_mem_eq(tensor_download(out), ((uint64_t[]){5, 0, -2, 1, 0x3dcccccd, 0, 0}), 56);
  REQUIRE_OK(
      echo(test_context, &(echo_args){&out->dl, tombola_int(0), tombola_uint(UINT64_MAX), tombola_uint(-2),
                                      tombola_int(1), tombola_uint(1ULL << 63), tombola_uint(1)}));
  ck_assert_mem_eq(tensor_download(out), ((uint64_t[]){0, -1, -2, 0, 0x3f800000, 0x43e0000000000000, 1}), 56);
}

TEST(scalars_out_of_range_are_named) {
  test_tensor *out = TENSOR(TOMBOLA_U64, 7);
  const struct {
    echo_args arguments;
    const char *message;
  } cases[] = {
      {{.small = tombola_int(6)}, "echo: small must be from -5 to 5, got 6"},
      {{.small = tombola_uint(UINT64_MAX)}, "echo: small must be from -5 to 5, got 18446744073709551615"},
      {{.small = tombola_float(1.5)}, "echo: small must be an integer, got the float 1.5"},
      {{.small = tombola_per_row(&out->dl)}, "echo: small must be a number, got a tensor"},
      {{.small = {.kind = 50}}, "echo: small is not a tombola_value"},
      /* What C makes of a bare `.flag = true` and `.small = 4`. */
      {{.flag = {.kind = 1}}, "echo: flag is not a tombola_value"},
      {{.small = {.kind = 4}}, "echo: small is not a tombola_value"},
      {{.count = tombola_int(-1)}, "echo: count must be from 0 to 18446744073709551615, got -1"},
      {{.ratio = tombola_float(1e-60)}, "echo: ratio must be above 0 and at most 1, got 1e-60"},
      {{.ratio = tombola_float(NAN)}, "echo: ratio must be above 0 and at most 1, got NaN"},
      {{.real = tombola_float(-INFINITY)}, "echo: real must be finite, got -inf"},
      {{.flag = tombola_int(2)}, "echo: flag must be from 0 to 1, got 2"},
      {{.small = tombola_int(-3), .count = tombola_int(13), .ratio = tombola_float(0.1)},
       "echo: count is 13, small is -3 and ratio is 0.1"},
  };
  for (size_t index = 0; index < COUNT_OF(cases); index++) {
    echo_args arguments = cases[index].arguments;
    arguments.out = &out->dl;
    if (arguments.small.kind == TOMBOLA_ABSENT)
      arguments.small = tombola_int(0);
    REFUSED(cases[index].message, echo(test_context, &arguments));
  }
  REFUSED("echo: small is required", echo(test_context, &(echo_args){.out = &out->dl}));
  ck_assert(tensor_untouched(out));
}

TEST(argument_structs_of_other_versions_work) {
  test_tensor *x = counting(TENSOR(TOMBOLA_F32, 2)), *out = TENSOR(TOMBOLA_F32, 2);
  const DLTensor *older[] = {&x->dl, &out->dl};
  REQUIRE_OK(tombola_call(test_context, &scale_operator, older, sizeof older));
  ck_assert_mem_eq(tensor_download(out), ((float[]){0, 2}), 8);
  struct {
    scale_args known;
    tombola_value added;
  } newer = {.known = {&x->dl, &out->dl, tombola_int(3)}};
  REQUIRE_OK(tombola_call(test_context, &scale_operator, &newer, sizeof newer));
  ck_assert_mem_eq(tensor_download(out), ((float[]){0, 3}), 8);
  newer.added = tombola_int(0);
  REQUIRE_ERROR(TOMBOLA_UNSUPPORTED, "scale: the call sets an argument that this older library does not have",
                tombola_call(test_context, &scale_operator, &newer, sizeof newer));
}

static tombola_status pair(const test_tensor *x, const test_tensor *out, const test_tensor *draws) {
  return pick(test_context, &(pick_args){&x->dl, &out->dl, tombola_int(0), NULL, draws ? &draws->dl : NULL});
}

TEST(rows_pair_only_if_their_axes_agree_or_are_flat) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 2, 3, 5), *flat = TENSOR(TOMBOLA_F32, 6, 5),
              *out = TENSOR(TOMBOLA_U64, 6);
  test_tensor *transposed = TENSOR(TOMBOLA_U64, 3, 2);
  REQUIRE_OK(pair(x, out, TENSOR(TOMBOLA_F32, 4, 2, 3)));
  REQUIRE_OK(pair(x, TENSOR(TOMBOLA_U64, 2, 1, 3, 4), TENSOR(TOMBOLA_F32, 4, 6)));
  REQUIRE_OK(pair(x, TENSOR(TOMBOLA_U64, 6, 4), NULL));
  REQUIRE_OK(pair(flat, transposed, NULL));
  REQUIRE_OK(pick(test_context, &(pick_args){&x->dl, &transposed->dl, tombola_int(0),
                                             .slot = &TENSOR(TOMBOLA_I32, 6)->dl}));
  REFUSED("pick: out must begin with the leading axes of x, [2, 3], got [3, 2]", pair(x, transposed, NULL));
  REFUSED("[2, 3], got [3, 2, 4]", pair(x, TENSOR(TOMBOLA_U64, 3, 2, 4), NULL));
  REFUSED("begin with the leading axes of x, [6], got [4, 6]", pair(flat, TENSOR(TOMBOLA_U64, 4, 6), NULL));
  REFUSED("draws must end with the leading axes of x, [2, 3], got [2, 3, 4]",
          pair(x, out, TENSOR(TOMBOLA_F32, 2, 3, 4)));
}

TEST(a_negative_seed_is_the_bits_of_its_i64) {
  test_tensor *x = TENSOR(TOMBOLA_F32, 1, 1), *out = TENSOR(TOMBOLA_I64, 1);
  const tombola_value seeds[] = {tombola_int(-5),
                                 tombola_per_row(tensor_assign(TENSOR(TOMBOLA_I64, 1), (int64_t[]){-5})),
                                 tombola_per_row(tensor_assign(TENSOR(TOMBOLA_I32, 1), (int32_t[]){-5})),
                                 tombola_per_row(tensor_assign(TENSOR(TOMBOLA_U32, 1), (int32_t[]){-5}))};
  for (int index = 0; index < 4; index++) {
    REQUIRE_OK(pick(test_context, &(pick_args){.x = &x->dl, .out = &out->dl, .seed = seeds[index]}));
    ck_assert_int_eq(*(int64_t *)tensor_download(out), index < 3 ? -5 : (1LL << 32) - 5);
  }
}

TEST(another_abi_version_is_refused_before_its_descriptor_is_read) {
  const tombola_operator future = {.abi_version = TOMBOLA_ABI_VERSION + 1};
  const char *message = "compiled for ABI version 3, and this runtime has version 2";
  size_t bytes;
  REQUIRE_ERROR(TOMBOLA_UNSUPPORTED, message, tombola_call(test_context, &future, "", 0));
  REQUIRE_ERROR(TOMBOLA_UNSUPPORTED, message, tombola_workspace_size(test_context, &future, "", 0, &bytes));
  REQUIRE_ERROR(TOMBOLA_UNSUPPORTED, message, tombola_prepare(test_context, &future));
}

TEST_ONCE(null_pointers_are_named) {
  tombola_generator generator = {0};
  REFUSED("tombola_call: context is null", scale(NULL, &(scale_args){0}));
  REFUSED("tombola_call: arguments is null", scale(test_context, NULL));
  REFUSED("tombola_call: op is null", tombola_call(test_context, NULL, "", 0));
  REFUSED("bytes is null", scale_workspace_size(test_context, &(scale_args){0}, NULL));
  REFUSED("context is null", tombola_context_create_cpu(NULL));
  REFUSED("context is null", tombola_synchronize(NULL));
  REFUSED("memory is null", tombola_allocate(test_context, 1, NULL));
  REFUSED("device is null", tombola_copy_to_device(test_context, NULL, "", 1));
  REFUSED("host is null", tombola_copy_to_host(test_context, NULL, "", 1));
  REFUSED("run is null", tombola_context_set_pool(test_context, NULL, NULL, 2));
  REFUSED("children is null", tombola_generator_split(&generator, NULL, 1));
  REFUSED("state is null", tombola_generator_to_tensor(test_context, &generator, NULL));
  tombola_context_destroy(NULL);
}
