/* Streams, adopted contexts and graphs, on a real GPU. */
#include "probes.h"
#include "support.h"

static test_tensor *counting(int64_t rows, int64_t n, int64_t start) {
  test_tensor *tensor = TENSOR(TOMBOLA_I32, rows, n);
  for (int64_t index = 0; index < tensor->count; index++)
    tensor_set_bits(tensor, index, (uint64_t)(start + index));
  tensor_upload(tensor);
  return tensor;
}

static void require_reversed(test_tensor *tensor, int64_t start) {
  int64_t n = tensor->shape[1];
  tensor_download(tensor);
  for (int64_t index = 0; index < tensor->count; index++)
    REQUIRE(tensor_get_int(tensor, index) == start + index / n * n + n - 1 - index % n, "element %ld", index);
}

static void queue_reverse(tombola_context *context, const test_tensor *x) {
  REQUIRE(reverse(context, &(reverse_args){&x->dl, &x->dl}) == TOMBOLA_OK, "%s", tombola_error_message());
}

TEST(two_streams_of_one_context_do_not_share_a_workspace) {
  void *streams[] = {test_stream_new(), test_stream_new()};
  test_tensor *tensors[] = {counting(4, 200000, 0), counting(4, 200000, 1 << 24)};
  for (int round = 0; round < 2 * 51; round++) {
    tombola_context_set_stream(test_context, streams[round % 2]);
    queue_reverse(test_context, tensors[round % 2]);
  }
  for (int side = 0; side < 2; side++) {
    tombola_context_set_stream(test_context, streams[side]);
    require_reversed(tensors[side], side << 24);
  }
}

/* Both are captured on one stream, as PyTorch does, which then gets calls of its own. */
TEST(graphs_from_one_stream_may_run_at_once) {
  test_tensor *tensors[3];
  void *streams[3], *executables[2];
  for (int side = 0; side < 3; side++) {
    tensors[side] = counting(4, 200000, side << 24);
    streams[side] = test_stream_new();
  }
  REQUIRE_OK(tombola_context_set_stream(test_context, streams[2]));
  for (int side = 0; side < 2; side++) {
    test_graph graph = {streams[2], NULL};
    TEST_CUDA(cuStreamBeginCapture_v2, (void *, int), streams[2], 0);
    queue_reverse(test_context, tensors[side]);
    test_graph_end(&graph);
    executables[side] = graph.executable;
  }
  REQUIRE_OK(tombola_release_workspace(test_context));
  for (int round = 0; round < 51; round++) {
    for (int side = 0; side < 2; side++)
      test_graph_launch(&(test_graph){streams[side], executables[side]});
    queue_reverse(test_context, tensors[2]);
  }
  for (int side = 0; side < 3; side++) {
    tombola_context_set_stream(test_context, streams[side]);
    require_reversed(tensors[side], side << 24);
  }
}

/* In a graph the launches follow each other as closely as they can. */
TEST_LOOP(early_reads_see_what_the_call_before_wrote, 6) {
  enum { CALLS = 200, REPLAYS = 50 };
  int64_t n = (int64_t[]){1, 300, 5000}[_i % 3];
  test_tensor *sides[] = {counting(1, n, 0), counting(1, n, 0)};
  relay_args arguments[] = {{&sides[0]->dl, &sides[1]->dl, tombola_int(0)},
                            {&sides[1]->dl, &sides[0]->dl, tombola_int(_i / 3)}};
  test_graph graph;
  test_graph_begin(&graph);
  for (int call = 0; call < CALLS; call++)
    REQUIRE_OK(relay(test_context, &arguments[call % 2]));
  test_graph_end(&graph);
  for (int replay = 0; replay < REPLAYS; replay++)
    test_graph_launch(&graph);
  tensor_download(sides[0]);
  for (int64_t i = 0; i < n; i++)
    REQUIRE(tensor_get_int(sides[0], i) == i + (int64_t)CALLS * REPLAYS, "element %ld", i);
}

static void *current_context(void) {
  void *context;
  TEST_CUDA(cuCtxGetCurrent, (void **), &context);
  return context;
}

static void reverse_in_new_memory(tombola_context *context) {
  int32_t values[] = {1, 2, 3};
  void *memory;
  REQUIRE_OK(tombola_allocate(context, sizeof values, &memory));
  DLTensor x = TOMBOLA_DENSE(context, memory, TOMBOLA_I32, 3);
  REQUIRE_OK(tombola_copy_to_device(context, memory, values, sizeof values));
  REQUIRE_OK(reverse(context, &(reverse_args){&x, &x}));
  REQUIRE_OK(tombola_copy_to_host(context, values, memory, sizeof values));
  REQUIRE_OK(tombola_free(context, memory));
  ck_assert_mem_eq(values, ((int32_t[]){3, 2, 1}), sizeof values);
}

TEST(an_adopted_context_is_used_and_the_current_one_is_kept) {
  void *own, *popped;
  tombola_context *current, *named;
  ck_assert_ptr_null(current_context());
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "no current CUDA context", tombola_context_adopt_cuda(NULL, &current));
  TEST_CUDA(cuCtxCreate_v2, (void **, unsigned, int), &own, 0, 0);
  REQUIRE_OK(tombola_context_adopt_cuda(NULL, &current));
  reverse_in_new_memory(current);
  reverse_in_new_memory(test_context);
  ck_assert_ptr_eq(current_context(), own);
  TEST_CUDA(cuCtxPopCurrent_v2, (void **), &popped);
  REQUIRE_OK(tombola_context_adopt_cuda(own, &named));
  ck_assert_int_eq(tombola_context_device(named).device_type, kDLCUDA);
  reverse_in_new_memory(named);
  tombola_context_destroy(named);
  tombola_context_destroy(current);
  ck_assert_ptr_null(current_context());
  TEST_CUDA(cuCtxDestroy_v2, (void *), own);
}

TEST(a_missing_device_is_named) {
  tombola_context *context;
  REQUIRE_ERROR(TOMBOLA_NO_DEVICE, "there is no CUDA device 99", tombola_context_create_cuda(99, &context));
}

TEST(one_synchronize_reports_every_operator) {
  test_tensor *x = counting(3, 1, -2), *out = TENSOR(TOMBOLA_I32, 3);
  ck_assert_int_eq(total(test_context, &(total_args){.x = &x->dl, .out = &out->dl}), TOMBOLA_OK);
  ck_assert_int_eq(other_total(test_context, &(other_total_args){.x = &x->dl, .out = &out->dl}), TOMBOLA_OK);
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "total: row 0: the sum is negative; ", tombola_synchronize(test_context));
  REQUIRE_OK(tombola_synchronize(test_context));
}

/* The context is new, so kernels, fault words and workspace are all first needed during the capture. */
TEST(a_graph_reads_its_tensors_again_and_outlives_growth) {
  test_tensor *x = counting(2, 1000, 0), *sums = TENSOR(TOMBOLA_I32, 2), *large = counting(50, 100000, 0);
  tombola_context *fresh;
  test_graph graph;
  REQUIRE_OK(tombola_context_create_cuda(0, &fresh));
  test_graph_begin(&graph);
  REQUIRE_OK(tombola_context_set_stream(fresh, graph.stream));
  REQUIRE_OK(reverse(fresh, &(reverse_args){&x->dl, &x->dl}));
  REQUIRE_OK(total(fresh, &(total_args){.x = &x->dl, .out = &sums->dl}));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "cannot synchronize while the stream is being captured",
                tombola_synchronize(fresh));
  test_graph_end(&graph);
  ck_assert(tensor_untouched(sums));

  queue_reverse(fresh, large);
  test_graph_launch(&graph);
  REQUIRE_OK(tombola_synchronize(fresh));
  require_reversed(x, 0);
  require_reversed(large, 0);
  ck_assert_mem_eq(tensor_download(sums), ((int32_t[]){499500, 1499500}), 8);

  tensor_set(x, 1500, -9000000);
  tensor_upload(x);
  for (int replay = 0; replay < 2; replay++) {
    test_graph_launch(&graph);
    REQUIRE_ERROR(TOMBOLA_BAD_DATA, "total: row 1: the sum is negative", tombola_synchronize(fresh));
  }
  tombola_context_destroy(fresh);
}

TEST(a_graph_needs_its_generator_on_the_device) {
  test_tensor *state = TENSOR(TOMBOLA_U64, 3), *out = TENSOR(TOMBOLA_U64, 3);
  tombola_generator generator = {1, 2, 0};
  test_graph graph;
  REQUIRE_OK(tombola_prepare(test_context, &peek_operator));
  REQUIRE_OK(tombola_generator_to_tensor(test_context, &generator, &state->dl));
  test_graph_begin(&graph);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "every replay would give the same numbers: pass gen_state",
                peek(test_context, &(peek_args){.gen = &generator, .out = &out->dl}));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "pass gen_state", peek(test_context, &(peek_args){.out = &out->dl}));
  REQUIRE_OK(peek(test_context, &(peek_args){.gen_state = &state->dl, .out = &out->dl}));
  test_graph_end(&graph);
  ck_assert_uint_eq(generator.offset, 0);
  for (uint64_t replay = 0; replay < 3; replay++) {
    test_graph_launch(&graph);
    ck_assert_mem_eq(tensor_download(out), ((uint64_t[]){1, 2, 8 * replay}), 24);
  }
}

TEST(more_groups_than_one_grid_holds) {
  const int64_t count = (1LL << 31) + 100;
  int64_t expected = 0;
  for (int64_t group = 0; group < count; group += 1 << 20)
    expected += group;
  for (int64_t group = count - 8; group < count; group++)
    expected += group;
  test_tensor *out = TENSOR(TOMBOLA_I64, 1);
  REQUIRE_OK(
      roll_call(test_context, &(roll_call_args){tensor_assign(out, (int64_t[]){0}), tombola_int(count)}));
  ck_assert_int_eq(*(int64_t *)tensor_download(out), expected);
}
