/* Allocates, frees and copies memory, on either kind of device. */
#include "runtime.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

tombola_status tombola__allocate(tombola_context *context, size_t bytes, void **memory) {
  *memory = NULL;
  if (!bytes)
    return TOMBOLA_OK;
  if (context->cuda)
    return tombola__cuda_allocate(context, bytes, memory);
  if (bytes > INT64_MAX || posix_memalign(memory, TOMBOLA_WORKSPACE_ALIGNMENT, bytes) != 0)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for %zu bytes", bytes);
  /* Huge pages make the first touch of a large buffer several times faster. It is only advice. */
  size_t lead = -(uintptr_t)*memory % HUGE_PAGE;
  if (bytes >= 2UL * HUGE_PAGE)
    madvise((char *)*memory + lead, (bytes - lead) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
  return TOMBOLA_OK;
}

tombola_status tombola__free(tombola_context *context, void *memory) {
  if (context->cuda && memory)
    return tombola__cuda_free(context, memory);
  free(memory);
  return TOMBOLA_OK;
}

tombola_status tombola_allocate(tombola_context *context, size_t bytes, void **memory) {
  NEED(context);
  NEED(memory);
  *memory = NULL;
  return HOLDING(context, tombola__allocate(context, bytes, memory));
}

tombola_status tombola_free(tombola_context *context, void *memory) {
  NEED(context);
  return HOLDING(context, tombola__free(context, memory));
}

static tombola_status copy(tombola_context *context, void *to, const void *from, size_t bytes,
                           bool to_device) {
  if (context->cuda)
    return tombola__cuda_copy(context, to, from, bytes, to_device);
  memmove(to, from, bytes);
  return TOMBOLA_OK;
}

tombola_status tombola_copy_to_device(tombola_context *context, void *device, const void *host,
                                      size_t bytes) {
  NEED(context);
  if (!bytes)
    return TOMBOLA_OK;
  NEED(device);
  NEED(host);
  return HOLDING(context, copy(context, device, host, bytes, true));
}

tombola_status tombola_copy_to_host(tombola_context *context, void *host, const void *device, size_t bytes) {
  NEED(context);
  if (!bytes)
    return TOMBOLA_OK;
  NEED(host);
  NEED(device);
  return HOLDING(context, copy(context, host, device, bytes, false));
}
