/* Generators on the host: seeding, children, saved states and state tensors. What these functions
 * compute and write is frozen, since users keep seeds and states.
 *
 * A saved state is little-endian:
 *   byte 0       4             8      16       24       32
 *        | TMBG  | version = 1 | seed | stream | offset |
 */
#include "runtime.h"

#include <endian.h>
#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/random.h>

/* The top two bits of a block number choose a domain. Children come from domain 2, which no operator uses. */
#define CHILD_DOMAIN (2ULL << 62)
#define LAST_BLOCK ((1ULL << 62) - 1)

static const char state_magic[4] = {'T', 'M', 'B', 'G'};
enum { STATE_VERSION = 1 };

/* One block of Philox4x32-10 (Salmon et al., 2011; constants from Random123), as a seed and a stream. */
static tombola_generator derive(uint64_t seed, uint64_t stream, uint64_t block) {
  uint64_t low = block | CHILD_DOMAIN;
  uint32_t x0 = (uint32_t)low, x1 = low >> 32, x2 = (uint32_t)stream, x3 = stream >> 32;
  uint32_t key0 = (uint32_t)seed, key1 = seed >> 32;
  for (int round = 0; round < 10; round++, key0 += 0x9E3779B9, key1 += 0xBB67AE85) {
    uint64_t first = (uint64_t)x0 * 0xD2511F53, second = (uint64_t)x2 * 0xCD9E8D57;
    x0 = (uint32_t)(second >> 32) ^ x1 ^ key0;
    x1 = (uint32_t)second;
    x2 = (uint32_t)(first >> 32) ^ x3 ^ key1;
    x3 = (uint32_t)first;
  }
  return (tombola_generator){x0 | (uint64_t)x1 << 32, x2 | (uint64_t)x3 << 32, 0};
}

static tombola_status check(const char *caller, const tombola_generator *generator) {
  uint64_t offset = __atomic_load_n(&generator->offset, __ATOMIC_RELAXED);
  if (offset % 4 == 0)
    return TOMBOLA_OK;
  return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: offset must be a multiple of 4, got %" PRIu64, caller, offset);
}

static tombola_status assign(const char *caller, tombola_generator *generator, tombola_generator value) {
  TRY(check(caller, &value));
  *generator = value;
  return TOMBOLA_OK;
}

tombola_status tombola_generator_from_entropy(tombola_generator *generator) {
  NEED(generator);
  uint64_t seed;
  if (getentropy(&seed, sizeof seed) != 0)
    return FAIL(TOMBOLA_UNSUPPORTED, "the system gave no entropy: %s", strerror(errno));
  *generator = tombola_generator_from_seed(seed);
  return TOMBOLA_OK;
}

tombola_status tombola_generator_advance(tombola_generator *generator, uint64_t words) {
  NEED(generator);
  TRY(check(__func__, generator));
  if (words % 4 != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: words must be a multiple of 4, got %" PRIu64, __func__, words);
  __atomic_fetch_add(&generator->offset, words, __ATOMIC_RELAXED);
  return TOMBOLA_OK;
}

tombola_status tombola_generator_split(tombola_generator *parent, tombola_generator *children, size_t count) {
  NEED(parent);
  if (count)
    NEED(children);
  TRY(check(__func__, parent));
  /* A copy, since the parent may be one of the children. */
  tombola_generator from = {parent->seed, parent->stream,
                            __atomic_fetch_add(&parent->offset, 4 * (uint64_t)count, __ATOMIC_RELAXED)};
  for (size_t child = 0; child < count; child++, from.offset += 4)
    children[child] = derive(from.seed, from.stream, from.offset / 4);
  return TOMBOLA_OK;
}

/* The parent and the data do not fit one block, so it takes two. The second is a block that splitting the
 * intermediate generator would reach only after 2^62 children. */
tombola_status tombola_generator_fold(const tombola_generator *parent, uint64_t data,
                                      tombola_generator *child) {
  NEED(parent);
  NEED(child);
  TRY(check(__func__, parent));
  tombola_generator between = derive(parent->seed, parent->stream, parent->offset / 4);
  *child = derive(between.seed, between.stream ^ data, LAST_BLOCK);
  return TOMBOLA_OK;
}

static void put_word(void *bytes, size_t index, uint64_t word) {
  word = htole64(word);
  memcpy((char *)bytes + 8 * index, &word, sizeof word);
}

static uint64_t get_word(const void *bytes, size_t index) {
  uint64_t word;
  memcpy(&word, (const char *)bytes + 8 * index, sizeof word);
  return le64toh(word);
}

static tombola_status refuse_size(const char *caller, int expected, size_t size) {
  return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: the state has %d bytes, got %zu", caller, expected, size);
}

tombola_status tombola_generator_save(const tombola_generator *generator, void *bytes, size_t size) {
  NEED(generator);
  NEED(bytes);
  TRY(check(__func__, generator));
  if (size < TOMBOLA_GENERATOR_BYTES)
    return refuse_size(__func__, TOMBOLA_GENERATOR_BYTES, size);
  put_word(bytes, 0, (uint64_t)STATE_VERSION << 32);
  memcpy(bytes, state_magic, sizeof state_magic);
  put_word(bytes, 1, generator->seed);
  put_word(bytes, 2, generator->stream);
  put_word(bytes, 3, generator->offset);
  return TOMBOLA_OK;
}

tombola_status tombola_generator_restore(tombola_generator *generator, const void *bytes, size_t size) {
  NEED(generator);
  NEED(bytes);
  if (size < 8 || memcmp(bytes, state_magic, sizeof state_magic) != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: these bytes are not a saved Tombola generator", __func__);
  uint64_t version = get_word(bytes, 0) >> 32;
  if (version != STATE_VERSION)
    return FAIL(TOMBOLA_UNSUPPORTED,
                "%s: the state has version %" PRIu64 ", and this runtime reads version %d", __func__, version,
                STATE_VERSION);
  if (size != TOMBOLA_GENERATOR_BYTES)
    return refuse_size(__func__, TOMBOLA_GENERATOR_BYTES, size);
  return assign(__func__, generator,
                (tombola_generator){get_word(bytes, 1), get_word(bytes, 2), get_word(bytes, 3)});
}

tombola_status tombola_generator_save_torch(const tombola_generator *generator, void *bytes, size_t size) {
  NEED(generator);
  NEED(bytes);
  TRY(check(__func__, generator));
  if (size < TOMBOLA_TORCH_GENERATOR_BYTES)
    return refuse_size(__func__, TOMBOLA_TORCH_GENERATOR_BYTES, size);
  if (generator->stream != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT,
                "%s: PyTorch's state holds no stream, so stream must be 0, got %" PRIu64, __func__,
                generator->stream);
  put_word(bytes, 0, generator->seed);
  put_word(bytes, 1, generator->offset);
  return TOMBOLA_OK;
}

tombola_status tombola_generator_restore_torch(tombola_generator *generator, const void *bytes, size_t size) {
  NEED(generator);
  NEED(bytes);
  if (size != TOMBOLA_TORCH_GENERATOR_BYTES && size != 8)
    return refuse_size(__func__, TOMBOLA_TORCH_GENERATOR_BYTES, size);
  return assign(__func__, generator,
                (tombola_generator){get_word(bytes, 0), 0, size == 8 ? 0 : get_word(bytes, 1)});
}

static tombola_status find_state(const char *caller, const tombola_context *context, const DLTensor *state,
                                 void **memory) {
  DLDataType type = state->dtype;
  if ((type.code != kDLInt && type.code != kDLUInt) || type.bits != 64 || type.lanes != 1 ||
      state->ndim != 1 || !state->shape || state->shape[0] != 3 ||
      (state->strides && state->strides[0] != 1) || !state->data)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: state must be a dense tensor of three 64-bit integers", caller);
  if (!reaches(context, state->device))
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: state must be on the context's device", caller);
  *memory = (char *)state->data + state->byte_offset;
  return TOMBOLA_OK;
}

tombola_status tombola_generator_to_tensor(tombola_context *context, const tombola_generator *generator,
                                           const DLTensor *state) {
  NEED(context);
  NEED(generator);
  NEED(state);
  void *memory;
  TRY(check(__func__, generator));
  TRY(find_state(__func__, context, state, &memory));
  return tombola_copy_to_device(context, memory, generator, sizeof *generator);
}

tombola_status tombola_generator_from_tensor(tombola_context *context, tombola_generator *generator,
                                             const DLTensor *state) {
  NEED(context);
  NEED(generator);
  NEED(state);
  void *memory;
  tombola_generator value;
  TRY(find_state(__func__, context, state, &memory));
  TRY(tombola_copy_to_host(context, &value, memory, sizeof value));
  return assign(__func__, generator, value);
}

void tombola_tvm_key(const uint64_t seed[4], uint64_t key[10]) {
  const uint64_t words[10] = {seed[0], seed[1], seed[2], seed[3], [8] = 1ULL << 63};
  memcpy(key, words, sizeof words);
}
