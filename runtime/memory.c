/* Buffers, copies and workspace, on either kind of device. */
#include "runtime.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

tombola_status tombola_allocate(tombola_context *context, size_t bytes, void **memory) {
  NEED(context);
  NEED(memory);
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

tombola_status tombola_free(tombola_context *context, void *memory) {
  NEED(context);
  if (context->cuda && memory)
    return tombola__cuda_free(context, memory);
  free(memory);
  return TOMBOLA_OK;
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
  return copy(context, device, host, bytes, true);
}

tombola_status tombola_copy_to_host(tombola_context *context, void *host, const void *device, size_t bytes) {
  NEED(context);
  if (!bytes)
    return TOMBOLA_OK;
  NEED(host);
  NEED(device);
  return copy(context, host, device, bytes, false);
}

void tombola__free_workspaces(tombola_context *context) {
  while (context->blocks) {
    workspace_block *block = context->blocks;
    context->blocks = block->next;
    tombola_free(context, block->memory);
    free(block);
  }
}

/* Growing by at least half keeps a GPU's outgrown blocks below twice the size of the one in use. */
static tombola_status reserve(tombola_context *context, size_t bytes, void **memory) {
  workspace_block *block = context->blocks;
  uint64_t thread = context->cuda ? tombola__cuda_stream_thread(context) : 0;
  while (block && (block->stream != context->stream || block->thread != thread))
    block = block->next;
  if (block && block->size >= bytes) {
    *memory = block->memory;
    return TOMBOLA_OK;
  }
  size_t size = block ? block->size + block->size / 2 : 0;
  block = malloc(sizeof *block);
  if (!block)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for a workspace");
  if (size <= bytes || tombola_allocate(context, size, memory) != TOMBOLA_OK) {
    size = bytes;
    tombola_status status = tombola_allocate(context, size, memory);
    if (status != TOMBOLA_OK) {
      free(block);
      return status;
    }
  }
  if (!context->cuda)
    tombola__free_workspaces(context);
  *block = (workspace_block){context->blocks, context->stream, *memory, thread, size};
  context->blocks = block;
  return TOMBOLA_OK;
}

tombola_status tombola_reserve_workspace(tombola_context *context, size_t bytes) {
  NEED(context);
  void *memory;
  return bytes ? reserve(context, bytes, &memory) : TOMBOLA_OK;
}

tombola_status tombola_context_set_workspace(tombola_context *context, void *memory, size_t bytes) {
  NEED(context);
  if (bytes)
    NEED(memory);
  if ((uintptr_t)memory % TOMBOLA_WORKSPACE_ALIGNMENT != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: the workspace must be aligned to %d bytes, got address %p",
                __func__, TOMBOLA_WORKSPACE_ALIGNMENT, memory);
  context->supplied_workspace = memory;
  context->supplied_size = bytes;
  return TOMBOLA_OK;
}

tombola_status tombola_release_workspace(tombola_context *context) {
  NEED(context);
  if (context->cuda)
    TRY(tombola__cuda_may_release(context));
  for (workspace_block *block; (block = context->blocks); free(block)) {
    TRY(tombola_free(context, block->memory));
    context->blocks = block->next;
  }
  return TOMBOLA_OK;
}

tombola_status tombola__find_workspace(call_state *call, uint64_t bytes) {
  tombola_context *context = call->context;
  void *memory = context->supplied_workspace;
  if (!memory) {
    tombola_status status = reserve(context, bytes, &memory);
    if (status != TOMBOLA_OK) {
      tombola__append(", as workspace for %s", call->op->name);
      return status;
    }
  } else if (bytes > context->supplied_size) {
    return REFUSE(call, "the workspace must have %" PRIu64 " bytes, got %zu", bytes, context->supplied_size);
  } else {
    for (const tensor_span *span = call->spans; span < call->spans + call->span_count; span++)
      if (span->low < (uintptr_t)memory + bytes && (uintptr_t)memory < span->high)
        return REFUSE(call, "the workspace overlaps %s", call->op->arguments[span->argument].name);
  }
  call->frame.workspace = (uintptr_t)memory;
  return TOMBOLA_OK;
}
