/* Generators: children against Random123's Philox, saved states, and how calls move them. */
#include "probes.h"
#include "support.h"

#include <Random123/philox.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define REFUSED(text, ...) REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text, __VA_ARGS__)
#define REQUIRE_STATE(actual, ...) ck_assert_mem_eq(actual, ((uint64_t[3]){__VA_ARGS__}), 24)

static const tombola_generator example = {0x0123456789abcdef, 0xfedcba9876543210, 0x1122334455667788};

static tombola_generator child_at(uint64_t seed, uint64_t stream, uint64_t block) {
  philox4x32_ctr_t counter = {
      {(uint32_t)block, (uint32_t)(block >> 32) | 0x80000000, (uint32_t)stream, stream >> 32}};
  philox4x32_ctr_t words = philox4x32(counter, ((philox4x32_key_t){{(uint32_t)seed, seed >> 32}}));
  return (tombola_generator){words.v[0] | (uint64_t)words.v[1] << 32, words.v[2] | (uint64_t)words.v[3] << 32,
                             0};
}

TEST_ONCE(children_are_blocks_of_their_own_domain) {
  tombola_generator parent = example, children[3], folded;
  REQUIRE_OK(tombola_generator_split(&parent, children, 2));
  REQUIRE_OK(tombola_generator_split(&parent, children + 2, 1));
  REQUIRE_STATE(&parent, example.seed, example.stream, example.offset + 12);
  for (uint64_t index = 0; index < 3; index++) {
    tombola_generator expected = child_at(example.seed, example.stream, example.offset / 4 + index);
    ck_assert_mem_eq(&children[index], &expected, sizeof expected);
  }
  REQUIRE_OK(tombola_generator_fold(&example, UINT64_MAX - 1, &folded));
  tombola_generator expected =
      child_at(children[0].seed, children[0].stream ^ (UINT64_MAX - 1), (1ULL << 62) - 1);
  ck_assert_mem_eq(&folded, &expected, sizeof expected);

  tombola_generator in_place[2] = {example};
  REQUIRE_OK(tombola_generator_split(in_place, in_place, 2));
  ck_assert_mem_eq(in_place, children, sizeof in_place);
}

static size_t read_fixture(const char *path, char bytes[64]) {
  FILE *file = fopen(path, "rb");
  REQUIRE(file, "cannot open %s", path);
  size_t size = fread(bytes, 1, 64, file);
  fclose(file);
  return size;
}

TEST_ONCE(states_saved_by_version_1_open) {
  char saved[64], again[64];
  tombola_generator generator;
  size_t size = read_fixture("tests/runtime/fixtures/generator-1.state", saved);
  REQUIRE_OK(tombola_generator_restore(&generator, saved, size));
  ck_assert_mem_eq(&generator, &example, sizeof example);
  REQUIRE_OK(tombola_generator_save(&example, again, sizeof again));
  ck_assert_mem_eq(again, saved, size);
}

TEST_ONCE(malformed_states_leave_the_generator_alone) {
  char bytes[TOMBOLA_GENERATOR_BYTES + 1] = {0};
  tombola_generator generator = {1, 2, 4};
  REFUSED("not a saved Tombola generator", tombola_generator_restore(&generator, bytes, 32));
  REFUSED("the state has 32 bytes, got 31", tombola_generator_save(&example, bytes, 31));
  REQUIRE_OK(tombola_generator_save(&example, bytes, sizeof bytes));
  for (size_t size = 0; size <= sizeof bytes; size++)
    if (size != TOMBOLA_GENERATOR_BYTES)
      REFUSED("tombola_generator_restore: ", tombola_generator_restore(&generator, bytes, size));
  bytes[24] |= 2;
  REFUSED("offset must be a multiple of 4", tombola_generator_restore(&generator, bytes, 32));
  bytes[4] = 2;
  REQUIRE_ERROR(TOMBOLA_UNSUPPORTED, "the state has version 2",
                tombola_generator_restore(&generator, bytes, 32));
  REFUSED("words must be a multiple of 4, got 6", tombola_generator_advance(&generator, 6));
  REQUIRE_OK(tombola_generator_advance(&generator, 1ULL << 63));
  REQUIRE_STATE(&generator, 1, 2, 4 + (1ULL << 63));
}

TEST_ONCE(torch_states_are_seed_then_offset) {
  unsigned char bytes[16] = {42, 0, 0, 0, 0, 0, 0, 0x80, 12, 1}, again[16];
  tombola_generator generator = example;
  REFUSED("stream must be 0", tombola_generator_save_torch(&generator, again, 16));
  REQUIRE_OK(tombola_generator_restore_torch(&generator, bytes, 8));
  REQUIRE_STATE(&generator, 0x800000000000002a, 0, 0);
  REQUIRE_OK(tombola_generator_restore_torch(&generator, bytes, 16));
  REQUIRE_STATE(&generator, 0x800000000000002a, 0, 268);
  REQUIRE_OK(tombola_generator_save_torch(&generator, again, 16));
  ck_assert_mem_eq(again, bytes, 16);
  REFUSED("the state has 16 bytes, got 15", tombola_generator_restore_torch(&generator, bytes, 15));
  bytes[8] = 13;
  REFUSED("offset must be a multiple of 4", tombola_generator_restore_torch(&generator, bytes, 16));
}

TEST_ONCE(a_tvm_key_is_its_seed_and_a_marker) {
  uint64_t key[10] = {9, 9, 9, 9, 9, 9, 9, 9, 9, 9};
  tombola_tvm_key((uint64_t[]){1, 2, 3, 4}, key);
  ck_assert_mem_eq(key, ((uint64_t[]){1, 2, 3, 4, 0, 0, 0, 0, 1ULL << 63, 0}), sizeof key);
}

TEST(only_calls_that_run_move_the_generator) {
  test_tensor *out = TENSOR(TOMBOLA_U64, 3);
  tombola_generator generator = {5, 6, 4};
  size_t bytes;
  REQUIRE_OK(peek_workspace_size(test_context, &(peek_args){.gen = &generator, .out = &out->dl}, &bytes));
  REFUSED("spoil",
          peek(test_context, &(peek_args){.gen = &generator, .out = &out->dl, .spoil = tombola_int(2)}));
  REQUIRE_OK(peek(test_context, &(peek_args){.gen = &generator, .out = &out->dl}));
  REQUIRE_STATE(tensor_download(out), 5, 6, 4);
  REQUIRE_ERROR(
      TOMBOLA_BAD_DATA, "peek: row 0: spoiled on request",
      peek(test_context, &(peek_args){.gen = &generator, .out = &out->dl, .spoil = tombola_int(1)}));
  REQUIRE_STATE(&generator, 5, 6, 20);
  generator.offset = 3;
  REFUSED("peek: gen: offset must be a multiple of 4, got 3",
          peek(test_context, &(peek_args){.gen = &generator, .out = &out->dl}));
}

TEST(a_state_tensor_moves_on_the_device) {
  test_tensor *out = TENSOR(TOMBOLA_U64, 3), *state = TENSOR(TOMBOLA_I64, 3);
  tombola_generator generator = {5, 6, 4}, before, after;
  REQUIRE_OK(tombola_context_get_generator(test_context, &before));
  REQUIRE_OK(tombola_generator_to_tensor(test_context, &generator, &state->dl));
  REFUSED("peek: give gen or gen_state, not both",
          peek(test_context, &(peek_args){.gen = &generator, .gen_state = &state->dl, .out = &out->dl}));
  for (int round = 0; round < 2; round++)
    REQUIRE_OK(peek(test_context, &(peek_args){.gen_state = &state->dl, .out = &out->dl}));
  REQUIRE_STATE(tensor_download(out), 5, 6, 12);
  REQUIRE_OK(tombola_generator_from_tensor(test_context, &generator, &state->dl));
  REQUIRE_STATE(&generator, 5, 6, 20);
  REQUIRE_OK(tombola_context_get_generator(test_context, &after));
  ck_assert_mem_eq(&before, &after, sizeof before);

  REFUSED("three 64-bit integers",
          tombola_generator_to_tensor(test_context, &generator, &TENSOR(TOMBOLA_U32, 3)->dl));
  REFUSED(
      "offset must be a multiple of 4",
      tombola_generator_from_tensor(test_context, &generator, tensor_assign(state, (int64_t[]){1, 1, 1})));
  REQUIRE_STATE(&generator, 5, 6, 20);
}

TEST_ONCE(unseeded_contexts_differ) {
  tombola_context *other;
  tombola_generator first, second;
  REQUIRE_OK(tombola_context_create_cpu(&other));
  REQUIRE_OK(tombola_context_get_generator(test_context, &first));
  REQUIRE_OK(tombola_context_get_generator(other, &second));
  ck_assert_uint_ne(first.seed, second.seed);
  tombola_context_destroy(other);
}

TEST(one_call_seeds_every_default_generator) {
  test_tensor *out = TENSOR(TOMBOLA_U64, 3);
  tombola_seed_all(77);
  for (int round = 0; round < 2; round++)
    REQUIRE_OK(peek(test_context, &(peek_args){.out = &out->dl}));
  REQUIRE_STATE(tensor_download(out), 77, 0, 8);

  tombola_context *later;
  tombola_generator generator;
  REQUIRE_OK(tombola_context_create_cpu(&later));
  REQUIRE_OK(tombola_context_get_generator(later, &generator));
  REQUIRE_STATE(&generator, 77, 0, 0);
  tombola_context_destroy(later);

  tombola_seed_all(78);
  REQUIRE_OK(tombola_context_set_generator(test_context, &example));
  REQUIRE_OK(peek(test_context, &(peek_args){.out = &out->dl}));
  ck_assert_mem_eq(tensor_download(out), &example, sizeof example);
}

/* The seed of the default generator in a new child, which may first seed all, or make a context of its own.
 */
static uint64_t seed_in_child(bool seeds_again, bool makes_context) {
  tombola_generator *seen =
      mmap(NULL, sizeof *seen, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  pid_t child = fork();
  if (child == 0) {
    if (seeds_again)
      tombola_seed_all(77);
    if (makes_context)
      tombola_context_create_cpu(&test_context);
    _exit(tombola_context_get_generator(test_context, seen));
  }
  int status;
  waitpid(child, &status, 0);
  ck_assert_int_eq(status, 0);
  return seen->seed;
}

TEST_ONCE(each_child_of_fork_has_a_default_generator_of_its_own) {
  ck_assert_uint_ne(seed_in_child(false, false), seed_in_child(false, false));
  tombola_seed_all(77);
  uint64_t first = seed_in_child(false, false), second = seed_in_child(false, true);
  ck_assert(first != 77 && second != 77 && first != second);
  ck_assert_uint_eq(seed_in_child(true, false), 77);

  tombola_generator parent;
  REQUIRE_OK(tombola_context_get_generator(test_context, &parent));
  REQUIRE_STATE(&parent, 77, 0, 0);
  tombola_seed_all(77);
  ck_assert_uint_eq(seed_in_child(false, true), first);
}
