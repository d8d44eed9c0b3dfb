/* Test tensors. A CPU's block lies between two pages that fault when touched. A GPU's has a margin on each
 * side. Downloading checks that every byte outside the elements is as it was. */
#include "support.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { PAGE = 4096, ALIGNMENT = 256 };

#define MUST(call) REQUIRE((call) == TOMBOLA_OK, "%s", tombola_error_message())

static test_tensor *live_tensors;

size_t test_type_size(tombola_type type) {
  static const size_t sizes[] = {0, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8, 1, 1};
  return sizes[type];
}

const char *test_type_name(tombola_type type) {
  static const char *const names[] = {"",    "i8",  "i16",  "i32", "i64", "u8",     "u16",   "u32",
                                      "u64", "f16", "bf16", "f32", "f64", "f8e4m3", "f8e5m2"};
  return names[type];
}

static size_t round_up(size_t size, size_t unit) {
  return (size + unit - 1) / unit * unit;
}

static bool on_gpu(const test_tensor *tensor) {
  return tensor->dl.device.device_type == kDLCUDA;
}

static char *filled(size_t size) {
  char *bytes = malloc(size + 1);
  REQUIRE(bytes, "out of memory for %zu bytes", size);
  return memset(bytes, TENSOR_FILL, size);
}

static bool is_filled(const char *bytes, size_t size) {
  return size == 0 || ((unsigned char)bytes[0] == TENSOR_FILL && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* Returns the address of the lowest element. */
static char *allocate_block(test_tensor *tensor, size_t span, int misalignment) {
  size_t shift = misalignment > 0 ? (size_t)misalignment * tensor->element_size : 0;
  size_t padded = round_up(shift + span, ALIGNMENT);
  if (on_gpu(tensor)) {
    tensor->block_size = ALIGNMENT + padded + ALIGNMENT;
    MUST(tombola_allocate(test_context, tensor->block_size, (void **)&tensor->block));
    return tensor->block + ALIGNMENT + shift;
  }
  tensor->block_size = round_up(padded + 1, PAGE);
  char *pages = mmap(NULL, PAGE + tensor->block_size + PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && mprotect(pages + PAGE, tensor->block_size, PROT_READ | PROT_WRITE) == 0,
          "cannot map %zu bytes", tensor->block_size);
  tensor->block = memset(pages + PAGE, TENSOR_FILL, tensor->block_size);
  return tensor->block + tensor->block_size - (misalignment == TENSOR_AT_GUARD ? span : padded - shift);
}

test_tensor *tensor_new(tombola_type type, int rank, const int64_t *shape, const int64_t *strides,
                        int misalignment) {
  test_tensor *tensor = calloc(1, sizeof *tensor);
  REQUIRE(tensor && rank <= (int)COUNT_OF(tensor->shape), "cannot make a tensor of rank %d", rank);
  tensor->type = type;
  tensor->element_size = test_type_size(type);
  tensor->count = 1;
  int64_t below = 0, above = 0;
  for (int axis = rank - 1; axis >= 0; axis--) {
    tensor->shape[axis] = shape[axis];
    tensor->strides[axis] = strides ? strides[axis] : tensor->count;
    tensor->count *= shape[axis];
    int64_t reach = tensor->strides[axis] * (shape[axis] - 1);
    *(reach < 0 ? &below : &above) += llabs(reach);
  }
  tensor->dl = tombola_tensor(test_context, NULL, type, rank, tensor->shape);
  tensor->dl.strides = strides ? tensor->strides : NULL;
  tensor->host = filled((size_t)tensor->count * tensor->element_size);
  size_t span = tensor->count ? (size_t)(below + above + 1) * tensor->element_size : 0;
  tensor->dl.data = allocate_block(tensor, span, misalignment) + (span ? below * tensor->element_size : 0);
  tensor->next = live_tensors;
  live_tensors = tensor;
  if (on_gpu(tensor))
    tensor_upload(tensor);
  return tensor;
}

void tensor_free(test_tensor *tensor) {
  if (!tensor)
    return;
  test_tensor **link = &live_tensors;
  while (*link != tensor)
    link = &(*link)->next;
  *link = tensor->next;
  if (on_gpu(tensor))
    tombola_free(test_context, tensor->block);
  else
    munmap(tensor->block - PAGE, PAGE + tensor->block_size + PAGE);
  free(tensor->host);
  free(tensor);
}

void tensor_free_since(const test_tensor *last) {
  while (live_tensors != last)
    tensor_free(live_tensors);
}

void tensor_free_all(void) {
  tensor_free_since(NULL);
}

typedef enum transfer { TO_IMAGE, TO_HOST, ERASE_IMAGE } transfer;

/* Visits the elements of `image`, a copy of the block, in runs that are dense there. */
static void walk(const test_tensor *tensor, char *image, transfer direction) {
  int outer = tensor->dl.ndim;
  int64_t run = 1, size = (int64_t)tensor->element_size;
  while (outer > 0 && tensor->strides[outer - 1] == run)
    run *= tensor->shape[--outer];
  for (int64_t first = 0; first < tensor->count; first += run) {
    char *place = image + ((char *)tensor->dl.data - tensor->block),
         *host = (char *)tensor->host + first * size;
    int64_t rest = first / run;
    for (int axis = outer - 1; axis >= 0; axis--) {
      place += rest % tensor->shape[axis] * tensor->strides[axis] * size;
      rest /= tensor->shape[axis];
    }
    if (direction == TO_IMAGE)
      memcpy(place, host, (size_t)(run * size));
    else if (direction == TO_HOST)
      memcpy(host, place, (size_t)(run * size));
    else
      memset(place, TENSOR_FILL, (size_t)(run * size));
  }
}

const DLTensor *tensor_upload(test_tensor *tensor) {
  if (!on_gpu(tensor)) {
    walk(tensor, tensor->block, TO_IMAGE);
    return &tensor->dl;
  }
  char *image = filled(tensor->block_size);
  walk(tensor, image, TO_IMAGE);
  MUST(tombola_copy_to_device(test_context, tensor->block, image, tensor->block_size));
  free(image);
  return &tensor->dl;
}

const DLTensor *tensor_assign(test_tensor *tensor, const void *values) {
  memcpy(tensor->host, values, (size_t)tensor->count * tensor->element_size);
  return tensor_upload(tensor);
}

void *tensor_download(test_tensor *tensor) {
  char *image = malloc(tensor->block_size);
  REQUIRE(image, "out of memory for %zu bytes", tensor->block_size);
  if (on_gpu(tensor))
    MUST(tombola_copy_to_host(test_context, image, tensor->block, tensor->block_size));
  else
    memcpy(image, tensor->block, tensor->block_size);
  walk(tensor, image, TO_HOST);
  walk(tensor, image, ERASE_IMAGE);
  bool intact = is_filled(image, tensor->block_size);
  free(image);
  REQUIRE(intact, "memory outside the elements of a %s tensor was written", test_type_name(tensor->type));
  return tensor->host;
}

bool tensor_untouched(test_tensor *tensor) {
  return is_filled(tensor_download(tensor), (size_t)tensor->count * tensor->element_size);
}

static char *element(const test_tensor *tensor, int64_t index) {
  REQUIRE(index >= 0 && index < tensor->count, "index %lld is outside a tensor of %lld elements",
          (long long)index, (long long)tensor->count);
  return (char *)tensor->host + (size_t)index * tensor->element_size;
}

uint64_t tensor_get_bits(const test_tensor *tensor, int64_t index) {
  uint64_t bits = 0;
  memcpy(&bits, element(tensor, index), tensor->element_size);
  return bits;
}

void tensor_set_bits(test_tensor *tensor, int64_t index, uint64_t bits) {
  memcpy(element(tensor, index), &bits, tensor->element_size);
}

int64_t tensor_get_int(const test_tensor *tensor, int64_t index) {
  if (tensor->type > TOMBOLA_U64)
    return (int64_t)tensor_get(tensor, index);
  size_t spare = tensor->type <= TOMBOLA_I64 ? 64 - 8 * tensor->element_size : 0;
  return (int64_t)(tensor_get_bits(tensor, index) << spare) >> spare;
}

double tensor_get(const test_tensor *tensor, int64_t index) {
  switch (tensor->type) {
  case TOMBOLA_F16: return f16_to_float((uint16_t)tensor_get_bits(tensor, index));
  case TOMBOLA_BF16: return bf16_to_float((uint16_t)tensor_get_bits(tensor, index));
  case TOMBOLA_F32: return *(float *)element(tensor, index);
  case TOMBOLA_F64: return *(double *)element(tensor, index);
  case TOMBOLA_U64: return (double)tensor_get_bits(tensor, index);
  default: return (double)tensor_get_int(tensor, index);
  }
}

void tensor_set(test_tensor *tensor, int64_t index, double value) {
  switch (tensor->type) {
  case TOMBOLA_F16: tensor_set_bits(tensor, index, f16_from_double(value)); break;
  case TOMBOLA_BF16: tensor_set_bits(tensor, index, bf16_from_double(value)); break;
  case TOMBOLA_F32: *(float *)element(tensor, index) = (float)value; break;
  case TOMBOLA_F64: *(double *)element(tensor, index) = value; break;
  default: tensor_set_bits(tensor, index, value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value); break;
  }
}
