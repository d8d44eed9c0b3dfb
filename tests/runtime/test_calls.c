/* What happens around a call that is accepted: workspace, bad data, sizes, and the choice of code. */
#include "probes.h"
#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <tombola/abi.h>

static void require_reversed(int64_t rows, int64_t n) {
  test_tensor *x = TENSOR(TOMBOLA_I32, rows, n);
  for (int64_t index = 0; index < x->count; index++)
    tensor_set_bits(x, index, (uint64_t)index);
  REQUIRE_OK(reverse(test_context, &(reverse_args){tensor_upload(x), &x->dl}));
  tensor_download(x);
  for (int64_t index = 0; index < x->count; index++)
    REQUIRE(tensor_get_int(x, index) == index / n * n + n - 1 - index % n, "element %ld", index);
  tensor_free(x);
}

TEST(the_workspace_grows_and_can_be_released) {
  for (int64_t n = 1; n < 100000; n = 3 * n + 1)
    require_reversed(3, n);
  REQUIRE_OK(tombola_release_workspace(test_context));
  REQUIRE_OK(tombola_reserve_workspace(test_context, 4096));
  require_reversed(2, 5);
}

TEST(a_supplied_workspace_may_be_dirty_but_not_short) {
  DLTensor shape_only = TOMBOLA_DENSE(NULL, NULL, TOMBOLA_I32, 4, 64);
  size_t bytes = 0;
  REQUIRE_OK(reverse_workspace_size(test_context, &(reverse_args){&shape_only, &shape_only}, &bytes));
  ck_assert_uint_eq(bytes, sizeof(int32_t) * 4 * 64);
  test_tensor *workspace = TENSOR(TOMBOLA_U8, (int64_t)bytes), *x = TENSOR(TOMBOLA_I32, 4, 64);

  REQUIRE_OK(tombola_context_set_workspace(test_context, workspace->dl.data, bytes - 1));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "reverse: the workspace must have 1024 bytes, got 1023",
                reverse(test_context, &(reverse_args){&x->dl, &x->dl}));
  REQUIRE_OK(tombola_context_set_workspace(test_context, x->dl.data, bytes));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "reverse: the workspace overlaps x",
                reverse(test_context, &(reverse_args){&x->dl, &x->dl}));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "the workspace must be aligned to 256 bytes",
                tombola_context_set_workspace(test_context, (char *)workspace->dl.data + 8, 8));
  ck_assert(tensor_untouched(workspace));

  REQUIRE_OK(tombola_context_set_workspace(test_context, workspace->dl.data, bytes));
  require_reversed(4, 64);
  require_reversed(1, 7);
  ck_assert(!tensor_untouched(workspace));
  REQUIRE_OK(tombola_context_set_workspace(test_context, NULL, 0));
  require_reversed(5, 64);
}

static tombola_status measure_hoard(int64_t rows, int64_t length, int64_t depth, size_t *bytes) {
  hoard_args arguments = {tombola_int(rows), tombola_int(length), tombola_int(depth)};
  return hoard_workspace_size(test_context, &arguments, bytes);
}

TEST(the_size_of_a_workspace_never_wraps) {
  const int64_t large = 1LL << 32;
  size_t bytes;
  REQUIRE_OK(measure_hoard(3, 64, 2, &bytes));
  ck_assert_uint_eq(bytes, 3 * 256 + 6 * 256);
  REQUIRE_OK(measure_hoard(0, large, large, &bytes));
  ck_assert_uint_eq(bytes, 0);
  REQUIRE_OK(measure_hoard(-2, -64, 1, &bytes));
  ck_assert_uint_eq(bytes, 0);
  REQUIRE_ERROR(TOMBOLA_OUT_OF_MEMORY, "would exceed", measure_hoard(large, large, 0, &bytes));
  REQUIRE_ERROR(TOMBOLA_OUT_OF_MEMORY, "would exceed", measure_hoard(1, large, large, &bytes));
  REQUIRE_ERROR(TOMBOLA_OUT_OF_MEMORY, "would exceed", measure_hoard(large, 1 << 30, 0, &bytes));
}

TEST(a_workspace_too_large_for_memory_leaves_the_context_usable) {
  REQUIRE_ERROR(TOMBOLA_OUT_OF_MEMORY, "1125899906842624 bytes",
                tombola_reserve_workspace(test_context, 1ULL << 50));
  require_reversed(2, 100);
}

TEST(bad_data_names_the_lowest_row_once) {
  test_tensor *x = TENSOR(TOMBOLA_I32, 4, 2), *out = TENSOR(TOMBOLA_I32, 4), *status = TENSOR(TOMBOLA_I32, 4);
  total_args arguments = {.x = tensor_assign(x, (int32_t[]){1, 2, 3, -9, 5, 6, -7, 0}), .out = &out->dl};
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "total: row 1: the sum is negative", total(test_context, &arguments));
  ck_assert_mem_eq(tensor_download(out), ((int32_t[]){3, -1, 11, -1}), 16);
  REQUIRE_OK(tombola_synchronize(test_context));
  arguments.status = &status->dl;
  REQUIRE_OK(total(test_context, &arguments));
  ck_assert_mem_eq(tensor_download(status), ((int32_t[]){0, TOTAL_NEGATIVE, 0, TOTAL_NEGATIVE}), 16);
}

TEST(a_per_row_tensor_is_held_to_its_limits) {
  test_tensor *x = TENSOR(TOMBOLA_I32, 3, 5), *lengths = TENSOR(TOMBOLA_I32, 3),
              *weights = TENSOR(TOMBOLA_F32, 3), *out = TENSOR(TOMBOLA_F32, 3);
  weigh_args arguments = {.x = tensor_upload(x), .out = &out->dl};
  arguments.weight = tombola_per_row(tensor_assign(weights, (float[]){2, 9, 0}));
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "weigh: row 1: weight is outside its limits",
                weigh(test_context, &arguments));
  ck_assert_mem_eq(tensor_download(out), ((float[]){10, 20, 5}), 12);
  arguments.weight = tombola_float(1);
  arguments.x_length = tombola_per_row(tensor_assign(lengths, (int32_t[]){0, 5, 6}));
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "weigh: row 2: x_length is outside its limits",
                weigh(test_context, &arguments));
  ck_assert_mem_eq(tensor_download(out), ((float[]){0, 5, 5}), 12);
  arguments.x_length = tombola_int(2);
  arguments.tested = tombola_per_row(tensor_assign(lengths, (int32_t[]){0, -7, 1}));
  REQUIRE_OK(weigh(test_context, &arguments));
  ck_assert_mem_eq(tensor_download(out), ((float[]){2, -7, 2}), 12);
  arguments.tested = tombola_int(13);
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "weigh: row 0: tested is 13", weigh(test_context, &arguments));
}

TEST_ONCE(the_lowest_bad_row_wins_among_threads) {
  test_tensor *x = TENSOR(TOMBOLA_I32, 4096, 128), *out = TENSOR(TOMBOLA_I32, 4096);
  for (int64_t index = 0; index < x->count; index++)
    tensor_set(x, index, index / 128 < 500 ? 1 : -1);
  REQUIRE_OK(tombola_context_set_threads(test_context, 4));
  for (int trial = 0; trial < 20; trial++)
    REQUIRE_ERROR(TOMBOLA_BAD_DATA, "total: row 500:",
                  total(test_context, &(total_args){.x = tensor_upload(x), .out = &out->dl}));
}

#ifndef __SANITIZE_ADDRESS__
TEST_ON(tensors_above_four_gibibytes_work, ON_ONCE | ON_GPU) {
  const int64_t count = (1LL << 32) + 70000, places[] = {0, (1LL << 31) - 1, 1LL << 31, 1LL << 32, count - 1};
  char *memory;
  REQUIRE_OK(tombola_allocate(test_context, (size_t)count, (void **)&memory));
  DLTensor out = TOMBOLA_DENSE(test_context, memory, TOMBOLA_U8, count);
  REQUIRE_OK(stripe(test_context, &(stripe_args){&out}));
  for (size_t index = 0; index < COUNT_OF(places); index++) {
    uint8_t byte;
    REQUIRE_OK(tombola_copy_to_host(test_context, &byte, memory + places[index], 1));
    ck_assert_uint_eq(byte, (uint8_t)(places[index] + (places[index] >> 32)));
  }

  /* Two rows of two, more than 2^32 bytes apart. */
  test_tensor *doubled = TENSOR(TOMBOLA_F32, 2, 2);
  DLTensor far = TOMBOLA_DENSE(test_context, memory, TOMBOLA_F32, 2, 2);
  far.strides = (int64_t[]){(1LL << 30) + 4, 1};
  REQUIRE_OK(tombola_copy_to_device(test_context, memory, (float[]){1, 2}, 8));
  REQUIRE_OK(tombola_copy_to_device(test_context, memory + (1LL << 32) + 16, (float[]){3, 4}, 8));
  REQUIRE_OK(scale(test_context, &(scale_args){.x = &far, .out = &doubled->dl}));
  ck_assert_mem_eq(tensor_download(doubled), ((float[]){2, 4, 6, 8}), 16);
  REQUIRE_OK(tombola_free(test_context, memory));
}
#endif

/* An operator whose every piece of code only notes that it was chosen. */
static const char *chosen;

#define NOTING_KERNEL(name)                                                                                  \
  static void name(const uint64_t *parameters, int64_t first, int64_t end) {                                 \
    (void)parameters, (void)first, (void)end;                                                                \
    chosen = #name;                                                                                          \
  }
NOTING_KERNEL(baseline)
NOTING_KERNEL(v3)
NOTING_KERNEL(v4)

static const tombola_code codes[] = {
    {TOMBOLA_CPU_V4, .cpu = v4}, {TOMBOLA_CPU_V3, .cpu = v3}, {TOMBOLA_CPU_BASELINE, .cpu = baseline}};
static tombola_kernel noting_kernel;

static tombola_status compiled(tombola_frame *frame) {
  return tombola_launch(frame, &noting_kernel, 1, 32, 1, (uint64_t[2]){0});
}

static tombola_status checked(tombola_frame *frame) {
  chosen = frame->planning ? "" : "checked";
  return TOMBOLA_OK;
}

static const char *choice(tombola_context *context, tombola_host_code *cpu, tombola_host_code *interpreted) {
  tombola_operator op = {
      .abi_version = TOMBOLA_ABI_VERSION, .name = "note", .host = {cpu, NULL, interpreted}};
  return tombola_call(context, &op, "", 0) == TOMBOLA_OK ? chosen : tombola_error_message();
}

TEST_ON(the_best_code_not_above_the_level_runs, ON_CPU) {
  const char *level = test_target == ON_V4 ? "v4" : test_target == ON_V3 ? "v3" : "baseline";
  noting_kernel = (tombola_kernel){.code_count = 3, .codes = codes};
  ck_assert_str_eq(choice(test_context, compiled, checked), level);
  ck_assert_str_eq(choice(test_context, NULL, checked), "checked");
  ck_assert_str_eq(choice(test_context, NULL, NULL), "note: the operator was compiled without a CPU target");
  noting_kernel = (tombola_kernel){.code_count = 2, .codes = (tombola_code[]){codes[0], codes[2]}};
  ck_assert_str_eq(choice(test_context, compiled, NULL), test_target == ON_V4 ? "v4" : "baseline");
  noting_kernel = (tombola_kernel){.code_count = 1, .codes = &codes[1]};
  ck_assert(strstr(choice(test_context, compiled, NULL),
                   test_target == ON_BASELINE ? "add the target baseline" : "v3"));
}

TEST_ONCE(the_environment_caps_the_level) {
  tombola_context *context;
  noting_kernel = (tombola_kernel){.code_count = 3, .codes = codes};
  const char *best = choice(test_context, compiled, checked);
  const char *cases[][3] = {
      {"baseline", "baseline", "baseline"}, {"v4", best, best}, {"checked", "checked", best}};
  for (size_t index = 0; index < COUNT_OF(cases); index++) {
    setenv("TOMBOLA_CPU", cases[index][0], 1);
    REQUIRE_OK(tombola_context_create_cpu(&context));
    ck_assert_str_eq(choice(context, compiled, checked), cases[index][1]);
    ck_assert_str_eq(choice(context, compiled, NULL), cases[index][2]);
    tombola_context_destroy(context);
  }
  setenv("TOMBOLA_CPU", "avx2", 1);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT,
                "TOMBOLA_CPU must be baseline, v3, v4, checked or checked-gpu, got \"avx2\"",
                tombola_context_create_cpu(&context));
  ck_assert_ptr_null(context);
  unsetenv("TOMBOLA_CPU");
}

TEST_ONCE(the_level_is_the_one_the_compiler_detects) {
#ifdef __aarch64__
  bool has_v3 = false, has_v4 = false;
#else
  bool has_v3 =
      __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  bool has_v4 = __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw");
#endif
  ck_assert_int_eq(tombola_context_set_cpu_level(test_context, TOMBOLA_CPU_V3) == TOMBOLA_OK, has_v3);
  ck_assert_int_eq(tombola_context_set_cpu_level(test_context, TOMBOLA_CPU_V4) == TOMBOLA_OK, has_v4);
}
