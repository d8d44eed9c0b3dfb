/* See cases.h. */
#include "cases.h"

#include <stdarg.h>
#include <stdio.h>

test_rng case_rng;
char case_text[900];

typedef union allocation {
  union allocation *next;
  max_align_t alignment;
} allocation;

static allocation *allocations;

static uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001B3;
  return hash;
}

void case_begin(const char *test, int number, bool varies) {
  while (allocations) {
    allocation *next = allocations->next;
    free(allocations);
    allocations = next;
  }
  const char *text = varies ? getenv("TOMBOLA_TEST_SEED") : NULL;
  uint64_t seed = text ? strtoull(text, NULL, 10) : 0;
  case_rng.state = hash_bytes(seed << 32 | (uint64_t)number, test, strlen(test));
  case_text[0] = 0;
  describe("seed %" PRIu64 ", case %d", seed, number);
}

void *case_allocate(size_t bytes) {
  allocation *block = calloc(1, sizeof *block + bytes);
  REQUIRE(block, "out of memory for %zu bytes", bytes);
  block->next = allocations;
  allocations = block;
  return block + 1;
}

void describe(const char *format, ...) {
  size_t length = strlen(case_text);
  va_list values;
  va_start(values, format);
  vsnprintf(case_text + length, sizeof case_text - length, format, values);
  va_end(values);
}

void expect_call(const char *file, int line, int64_t bad_row, tombola_status status) {
  if (status == TOMBOLA_OK)
    status = tombola_synchronize(test_context);
  const char *message = status == TOMBOLA_OK ? "success" : tombola_error_message();
  const char *place = strstr(message, "row ");
  bool names_row = status == TOMBOLA_BAD_DATA && place && strtoll(place + 4, NULL, 10) == bad_row;
  if (bad_row == NO_BAD_ROW ? status != TOMBOLA_OK : !names_row)
    test_fail(file, line, "expected bad row %" PRId64 " (-1: none), got: %s [%s]", bad_row, message,
              case_text);
}

int64_t between(int64_t low, int64_t high) {
  return rng_between(&case_rng, low, high);
}

double uniform_between(double low, double high) {
  return low + (high - low) * rng_uniform(&case_rng);
}

bool one_in(int64_t count) {
  return between(1, count) == 1;
}

int64_t any_size(int64_t most) {
  double exponent = uniform_between(0, log2((double)most + 1));
  int64_t size = one_in(2) ? (int64_t)exp2(exponent) : (int64_t)exp2(round(exponent)) + between(-1, 1);
  return size < 1 ? 1 : size > most ? most : size;
}

tombola_type any_index_type(void) {
  return one_in(2) ? TOMBOLA_I32 : TOMBOLA_I64;
}

void shuffle(int64_t *items, int64_t count) {
  for (int64_t i = 1; i < count; i++) {
    int64_t other = between(0, i), item = items[i];
    items[i] = items[other];
    items[other] = item;
  }
}

bool is_brief(void) {
  return test_target & ON_INTERPRETER && !getenv("TOMBOLA_TEST_LONG");
}

/* `shape` and `strides` hold [2, rows / 2, columns]. The first axis is dropped unless the rows are split. */
static test_tensor *with_leading_axes(tombola_type type, int rank, int64_t *shape, int64_t *strides) {
  int misalignment = one_in(2) ? TENSOR_AT_GUARD : one_in(2) ? 0 : (int)between(1, 17);
  if (shape[1] % 2 || !one_in(4))
    return tensor_new(type, rank, shape + 1, strides + 1, misalignment);
  shape[1] /= 2;
  strides[0] = strides[1];
  strides[1] *= 2;
  return tensor_new(type, rank + 1, shape, strides, misalignment);
}

test_tensor *any_matrix(tombola_type type, int64_t rows, int64_t columns, bool strided) {
  int64_t step = strided && one_in(4) ? PICK(int64_t, -1, 2, 3, rows) : 1;
  int64_t pitch = step == rows && rows > 1 ? 1 : columns * llabs(step) + (one_in(2) ? between(0, 9) : 0);
  int64_t shape[] = {2, rows, columns}, strides[] = {0, one_in(8) ? -pitch : pitch, step};
  return with_leading_axes(type, 2, shape, strides);
}

test_tensor *any_vector(tombola_type type, int64_t rows) {
  int64_t shape[] = {2, rows}, strides[] = {0, PICK(int64_t, 1, 1, 1, 3, -1)};
  return with_leading_axes(type, 1, shape, strides);
}

const DLTensor *optional(test_tensor *tensor) {
  return tensor ? &tensor->dl : NULL;
}

bool has_float(const test_tensor *tensor, int64_t index, float expected) {
  uint32_t bits = 0x7fc00000;
  if (!isnan(expected))
    memcpy(&bits, &expected, sizeof bits);
  if (tensor->type != TOMBOLA_F32)
    bits = tensor->type == TOMBOLA_F16 ? f16_from_double(expected) : bf16_from_double(expected);
  return tensor_get_bits(tensor, index) == bits;
}

uint64_t hash_tensor(uint64_t hash, test_tensor *tensor) {
  return hash_bytes(hash ^ 0xCBF29CE484222325, tensor_download(tensor), tensor->count * tensor->element_size);
}

/* Bins that cannot occur must be empty, and those expected fewer than 10 times are pooled. */
static double chance_of(const double *counts, const double *shares, int bins) {
  double total = 0, all_shares = 0, *pooled = NEW(double, bins + 1), *pooled_shares = NEW(double, bins + 1);
  for (int bin = 0; bin < bins; bin++) {
    total += counts[bin];
    all_shares += shares[bin];
  }
  int used = 1;
  for (int bin = 0; bin < bins; bin++) {
    if (shares[bin] == 0 && counts[bin] > 0)
      return 0;
    int place = total * shares[bin] / all_shares < 10 ? 0 : used++;
    pooled[place] += counts[bin];
    pooled_shares[place] += shares[bin] / all_shares;
  }
  int first = pooled_shares[0] == 0;
  return chi_square_p_value(pooled + first, pooled_shares + first, used - first);
}

void expect_distribution(const double *counts, const double *shares, const double *wrong_shares, int bins) {
  double right = chance_of(counts, shares, bins), wrong = chance_of(counts, wrong_shares, bins);
  EXPECT(right > 1e-4 && right < 1 - 1e-4, "the counts have p = %g", right);
  EXPECT(wrong < 1e-8, "a wrong distribution has p = %g", wrong);
}
