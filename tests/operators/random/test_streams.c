/* The promises that hold for every operator with a generator: a result depends on the generator and the
 * arguments alone, whatever the slices, strides, threads, device or place of the state, and it never changes.
 */
#include "model.h"

#include <string.h>
#include <tombola/ops.h>

typedef struct call {
  tombola_generator *gen;
  const DLTensor *state, *out;
  tombola_value first, total;
} call;

/* Weights for the operators that need some. */
static const DLTensor *weights;

#define WHOLE(name, op, ...)                                                                                 \
  static tombola_status name(call c) {                                                                       \
    return op(test_context, &(op##_args){.gen = c.gen, .gen_state = c.state, __VA_ARGS__});                  \
  }
#define SLICED(name, op, ...) WHOLE(name, op, .out = c.out, .first = c.first, .total = c.total, __VA_ARGS__)
#define SMALL_GPU .grid_cap = tombola_int(3)

SLICED(bits, tombola_bits)
SLICED(uniform, tombola_uniform, .low = tombola_float(-3), .high = tombola_float(7.5))
SLICED(normal, tombola_normal, .mean = tombola_float(0.5), .std = tombola_float(3))
SLICED(exponential, tombola_exponential, .rate = tombola_float(3))
SLICED(gumbel, tombola_gumbel)
SLICED(small_gamma, tombola_gamma, .shape = tombola_float(0.4))
SLICED(large_gamma, tombola_gamma, .shape = tombola_float(900), .scale = tombola_float(0.1))
SLICED(bernoulli, tombola_bernoulli, .p = tombola_float(0.3))
SLICED(few_integers, tombola_randint, .low = tombola_int(-7), .high = tombola_int(100))
SLICED(many_integers, tombola_randint, .high = tombola_int(3000000000))
SLICED(dropout, tombola_dropout, .x = c.out, .p = tombola_float(0.3))
SLICED(few_events, tombola_poisson, .rate = tombola_float(3.5))
SLICED(many_events, tombola_poisson, .rate = tombola_float(54321.5))
SLICED(few_successes, tombola_binomial, .count = tombola_int(20), .p = tombola_float(0.7))
SLICED(many_successes, tombola_binomial, .count = tombola_int(1LL << 50), .p = tombola_float(0.3))
SLICED(log_gamma, tombola_log_gamma, .shape = tombola_float(0.01))
SLICED(beta, tombola_beta, .a = tombola_float(0.4), .b = tombola_float(2))
SLICED(lognormal, tombola_lognormal, .mean = tombola_float(1), .std = tombola_float(2))
SLICED(middle_normal, tombola_truncated_normal, .low = tombola_float(-1), .high = tombola_float(2.1))
SLICED(far_normal, tombola_truncated_normal, .low = tombola_float(-9), .high = tombola_float(-8))
SLICED(torch_uniform, tombola_torch_uniform, SMALL_GPU)
SLICED(torch_normal, tombola_torch_normal, SMALL_GPU)
SLICED(torch_exponential, tombola_torch_exponential, SMALL_GPU)
SLICED(torch_bernoulli, tombola_torch_bernoulli, .p = tombola_float(0.3), SMALL_GPU)
SLICED(torch_randint, tombola_torch_randint, SMALL_GPU)
SLICED(torch_dropout, tombola_torch_dropout, .x = c.out, .p = tombola_float(0.3), SMALL_GPU)
WHOLE(randperm, tombola_randperm, .out = c.out)
WHOLE(torch_randperm, tombola_torch_randperm, .out = c.out, SMALL_GPU)
WHOLE(with_replacement, tombola_multinomial, .weights = weights, .indices = c.out,
      .replacement = tombola_int(1))
WHOLE(without_replacement, tombola_multinomial, .weights = weights, .indices = c.out)
WHOLE(torch_multinomial, tombola_torch_multinomial, .weights = weights, .indices = c.out, SMALL_GPU)

enum { PINNED_SIZE = 5003 };

/* The checksums are this release's own results. One that changes breaks users' seeds. */
static const struct {
  tombola_status (*run)(call);
  tombola_type type;
  uint32_t crc;
  bool whole, differs_on_gpu;
} cases[] = {
    {bits, TOMBOLA_U32, .crc = 0x41ad013b},
    {bits, TOMBOLA_U64, .crc = 0xa268634d},
    {uniform, TOMBOLA_F16, .crc = 0x3c8be8a9},
    {uniform, TOMBOLA_BF16, .crc = 0x9d36c8de},
    {uniform, TOMBOLA_F32, .crc = 0x24b91a29},
    {uniform, TOMBOLA_F64, .crc = 0x13e7ea9e},
    {normal, TOMBOLA_F16, .crc = 0xd2cdd762},
    {normal, TOMBOLA_F32, .crc = 0x007e3cb4},
    {normal, TOMBOLA_F64, .crc = 0x1c710cf7},
    {exponential, TOMBOLA_F32, .crc = 0xe468095a},
    {exponential, TOMBOLA_F64, .crc = 0x88d3a17c},
    {gumbel, TOMBOLA_BF16, .crc = 0xd64c38b2},
    {gumbel, TOMBOLA_F32, .crc = 0x7a5bb2a7},
    {gumbel, TOMBOLA_F64, .crc = 0x14c81553},
    {small_gamma, TOMBOLA_F32, .crc = 0xd79baed8},
    {small_gamma, TOMBOLA_F64, .crc = 0x92525c92},
    {large_gamma, TOMBOLA_F32, .crc = 0xb8ec95d8},
    {large_gamma, TOMBOLA_F64, .crc = 0x135eb90d},
    {bernoulli, TOMBOLA_U8, .crc = 0xd018cbf5},
    {few_integers, TOMBOLA_I8, .crc = 0x259d0b87},
    {many_integers, TOMBOLA_U32, .crc = 0xa477355a},
    {many_integers, TOMBOLA_I64, .crc = 0x1433cb6e},
    {dropout, TOMBOLA_F32, .crc = 0x27f21782},
    {few_events, TOMBOLA_I32, .crc = 0x8e107ff2},
    {many_events, TOMBOLA_F32, .crc = 0xc0faeb97},
    {few_successes, TOMBOLA_F64, .crc = 0xcb0eedd4},
    {many_successes, TOMBOLA_I64, .crc = 0x75ec9117},
    {log_gamma, TOMBOLA_F32, .crc = 0xee01aedf},
    {beta, TOMBOLA_F32, .crc = 0xbda25f66},
    {beta, TOMBOLA_F64, .crc = 0x54bf6680},
    {lognormal, TOMBOLA_F16, .crc = 0xee23113f},
    {lognormal, TOMBOLA_F32, .crc = 0x3424ab95},
    {lognormal, TOMBOLA_F64, .crc = 0xff5f9015},
    {middle_normal, TOMBOLA_BF16, .crc = 0xf90e2303},
    {middle_normal, TOMBOLA_F32, .crc = 0xd9f890f2},
    {middle_normal, TOMBOLA_F64, .crc = 0x830a6f26},
    {far_normal, TOMBOLA_F32, .crc = 0x5623184d},
    {torch_uniform, TOMBOLA_F32, .crc = 0xf58a0a4d},
    {torch_uniform, TOMBOLA_F64, .crc = 0x6c93303f},
    {torch_normal, TOMBOLA_F32, .crc = 0x8c641500, .differs_on_gpu = true},
    {torch_normal, TOMBOLA_F64, .crc = 0x3e11d2de},
    {torch_exponential, TOMBOLA_F32, .crc = 0x2151caf1, .differs_on_gpu = true},
    {torch_exponential, TOMBOLA_F64, .crc = 0xc61e1c00},
    {torch_bernoulli, TOMBOLA_U8, .crc = 0x3cd6711a},
    {torch_randint, TOMBOLA_I64, .crc = 0xa7404cd4},
    {torch_dropout, TOMBOLA_F32, .crc = 0x4033dfb3},
    {randperm, TOMBOLA_I32, .crc = 0xdde7ad3b, .whole = true},
    {torch_randperm, TOMBOLA_I64, .crc = 0xa6de6439, .whole = true},
    {with_replacement, TOMBOLA_I32, .crc = 0x4485afa0, .whole = true},
    {without_replacement, TOMBOLA_I64, .crc = 0xcd2049d1, .whole = true},
    {torch_multinomial, TOMBOLA_I64, .crc = 0xd2370841, .whole = true, .differs_on_gpu = true},
};

/* The others come last. */
enum { SLICED_CASES = COUNT_OF(cases) - 5 };

static const tombola_generator start = {20240229, 77, (4ULL << 32) - 1000};

static void make_weights(int64_t samples) {
  test_tensor *tensor = TENSOR(TOMBOLA_F32, samples + 100);
  for (int64_t i = 0; i < tensor->count; i++)
    tensor_set(tensor, i, (double)(1 + i % 13));
  weights = tensor_upload(tensor);
}

static test_tensor *draw(int index, call c, int64_t n) {
  test_tensor *out = TENSOR(cases[index].type, n);
  c.out = &out->dl;
  REQUIRE_OK(cases[index].run(c));
  tensor_download(out);
  return out;
}

static bool same(const test_tensor *part, const test_tensor *whole, int64_t first) {
  size_t size = whole->element_size;
  return memcmp(part->host, (char *)whole->host + first * size, part->count * size) == 0;
}

TEST_LOOP(results_are_pinned, COUNT_OF(cases)) {
  if (cases[_i].differs_on_gpu && test_target & (ON_GPU | ON_CHECKED_GPU))
    return; /* PyTorch's recorded results pin these on a GPU. */
  tombola_generator gen = start;
  make_weights(PINNED_SIZE);
  uint32_t crc = tensor_crc(draw(_i, (call){.gen = &gen}, PINNED_SIZE));
  REQUIRE(crc == cases[_i].crc, "case %d has the checksum 0x%08x", _i, crc);
}

TEST_LOOP(a_seed_repeats_and_a_saved_state_resumes, COUNT_OF(cases)) {
  int64_t n = size_for_target(1001, 65);
  make_weights(n);
  tombola_generator gen = start, again = start, restored;
  char saved[TOMBOLA_GENERATOR_BYTES];
  test_tensor *first = draw(_i, (call){.gen = &gen}, n);
  REQUIRE_OK(tombola_generator_save(&gen, saved, sizeof saved));
  test_tensor *second = draw(_i, (call){.gen = &gen}, n);
  REQUIRE(!same(first, second, 0), "the next call repeats the first");
  REQUIRE(same(draw(_i, (call){.gen = &again}, n), first, 0), "the same seed gives other numbers");
  REQUIRE_OK(tombola_generator_restore(&restored, saved, sizeof saved));
  REQUIRE(same(draw(_i, (call){.gen = &restored}, n), second, 0), "a saved state does not resume");
  again.stream++;
  REQUIRE(!same(draw(_i, (call){.gen = &again}, n), second, 0), "another stream gives the same numbers");

  test_tensor *state = TENSOR(TOMBOLA_U64, 3);
  REQUIRE_OK(tombola_generator_to_tensor(test_context, &start, &state->dl));
  REQUIRE_OK(tombola_context_set_generator(test_context, &start));
  for (int round = 0; round < 2; round++) {
    REQUIRE(same(draw(_i, (call){.state = &state->dl}, n), round ? second : first, 0),
            "a state tensor differs");
    REQUIRE(same(draw(_i, (call){0}, n), round ? second : first, 0), "the default generator differs");
  }
  REQUIRE_OK(tombola_generator_from_tensor(test_context, &restored, &state->dl));
  ck_assert_mem_eq(&restored, &gen, sizeof gen);
}

TEST_LOOP(slices_and_strides_give_the_same_bits, SLICED_CASES) {
  ck_assert(!cases[_i].whole);
  int64_t total = 42 * size_for_target(953, 7);
  const int64_t cuts[] = {0, 0, 1, 3, 6, 64, total / 3 + 1, total / 3 + 1, total - 1, total, total};
  tombola_generator gen = start;
  for (int round = 0; round < 2; round++) {
    const tombola_generator before = gen;
    test_tensor *whole = draw(_i, (call){.gen = &gen}, total);
    for (size_t cut = 0; cut + 1 < COUNT_OF(cuts); cut++) {
      tombola_generator own = before;
      call c = {.gen = &own, .first = tombola_int(cuts[cut]), .total = tombola_int(total)};
      REQUIRE(same(draw(_i, c, cuts[cut + 1] - cuts[cut]), whole, cuts[cut]), "slice %zu differs", cut);
      ck_assert_uint_eq(own.offset, gen.offset);
    }
    const int64_t shape[] = {total / 42, 6, 7}, strides[][3] = {{100, 8, 1}, {-1, 7 * total, total}};
    test_tensor *view = tensor_new(whole->type, 3, shape, strides[round], 1);
    tombola_generator own = before;
    REQUIRE_OK(cases[_i].run((call){.gen = &own, .out = &view->dl}));
    tensor_download(view);
    REQUIRE(same(view, whole, 0), "a strided view differs");
  }
}

TEST_LOOP_ON(the_thread_count_changes_nothing, COUNT_OF(cases), ON_ONCE) {
  int64_t n = 1100000 / (int64_t)test_type_size(cases[_i].type);
  make_weights(n);
  test_tensor *results[2];
  for (int run = 0; run < 2; run++) {
    tombola_generator gen = start;
    REQUIRE_OK(tombola_context_set_threads(test_context, run ? 3 : 1));
    results[run] = draw(_i, (call){.gen = &gen}, n);
  }
  REQUIRE(same(results[0], results[1], 0), "three threads differ from one");
}

/* A GPU gives groups more work as a fill grows, which small fills do not reach. */
TEST_LOOP_ON(a_long_fill_is_the_same_as_its_slices, SLICED_CASES, ON_GPU) {
  int64_t total = 40000003, first = total - 70001;
  tombola_generator gen = start, own = start;
  test_tensor *whole = draw(_i, (call){.gen = &gen}, total);
  test_tensor *part = draw(_i, (call){.gen = &own, .first = tombola_int(first)}, total - first);
  REQUIRE(same(part, whole, first), "the end of a long fill differs");
}

static void run_every_case(call c, test_tensor **outputs) {
  for (size_t index = 0; index < COUNT_OF(cases); index++) {
    c.out = &outputs[index]->dl;
    REQUIRE(cases[index].run(c) == TOMBOLA_OK, "case %zu: %s", index, tombola_error_message());
  }
}

TEST_ON(replaying_a_graph_equals_repeating_its_calls, ON_GPU) {
  test_tensor *plain[COUNT_OF(cases)], *replayed[COUNT_OF(cases)], *state = TENSOR(TOMBOLA_U64, 3);
  for (size_t index = 0; index < COUNT_OF(cases); index++) {
    plain[index] = TENSOR(cases[index].type, PINNED_SIZE);
    replayed[index] = TENSOR(cases[index].type, PINNED_SIZE);
  }
  make_weights(PINNED_SIZE);
  tombola_generator gen = start, after;
  REQUIRE_OK(tombola_generator_to_tensor(test_context, &start, &state->dl));

  enum { WORKSPACE_BYTES = 1 << 24 };
  REQUIRE_OK(tombola_context_set_workspace(
      test_context, tensor_new(TOMBOLA_U8, 1, (int64_t[]){WORKSPACE_BYTES}, NULL, 0)->dl.data,
      WORKSPACE_BYTES));
  test_graph graph;
  test_graph_begin(&graph);
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "gen", uniform((call){.gen = &gen, .out = &replayed[4]->dl}));
  run_every_case((call){.state = &state->dl}, replayed);
  test_graph_end(&graph);

  for (int round = 0; round < 3; round++) {
    run_every_case((call){.gen = &gen}, plain);
    test_graph_launch(&graph);
    for (size_t index = 0; index < COUNT_OF(cases); index++)
      REQUIRE(tensor_crc(replayed[index]) == tensor_crc(plain[index]), "case %zu, replay %d", index, round);
  }
  REQUIRE_OK(tombola_generator_from_tensor(test_context, &after, &state->dl));
  ck_assert_mem_eq(&after, &gen, sizeof gen);
}
