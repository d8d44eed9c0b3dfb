/* CUDA contexts and memory. Every entry leaves the thread's current context and capture mode as it found
 * them. Clean-up calls the driver directly, so that its failures do not replace the message of the first. */
#include "cuda_state.h"

#include <stdlib.h>
#include <string.h>

enum { OLDEST_CAPABILITY = 75 };

tombola_status tombola__cuda_enter(tombola_context *context) {
  cuda_state *cuda = context->cuda;
  if (cuda->depth == 0) {
    CUcontext current;
    TRY(DRIVER(cuda, cuCtxGetCurrent, &current));
    cuda->pushed = current != cuda->context;
    if (cuda->pushed)
      TRY(DRIVER(cuda, cuCtxPushCurrent, cuda->context));
  }
  cuda->depth++;
  return TOMBOLA_OK;
}

tombola_status tombola__cuda_leave(tombola_context *context, tombola_status status) {
  cuda_state *cuda = context->cuda;
  CUcontext popped;
  if (--cuda->depth == 0 && cuda->pushed)
    cuda->driver.cuCtxPopCurrent(&popped);
  return status;
}

tombola_status tombola__cuda_relax(const cuda_state *cuda, CUstreamCaptureMode *saved) {
  *saved = CU_STREAM_CAPTURE_MODE_RELAXED;
  return DRIVER(cuda, cuThreadExchangeStreamCaptureMode, saved);
}

tombola_status tombola__cuda_restore(const cuda_state *cuda, CUstreamCaptureMode saved,
                                     tombola_status status) {
  cuda->driver.cuThreadExchangeStreamCaptureMode(&saved);
  return status;
}

static tombola_status begin(tombola_context *context) {
  context->cuda = calloc(1, sizeof *context->cuda);
  if (!context->cuda)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for a context");
  return tombola__cuda_load_driver(context->cuda);
}

/* TOMBOLA_GPU=sm_75 makes a newer GPU run the code of that generation. */
static tombola_status cap_capability(cuda_state *cuda) {
  const char *name = getenv("TOMBOLA_GPU");
  if (!name || !*name)
    return TOMBOLA_OK;
  char *end = NULL;
  long cap = strncmp(name, "sm_", 3) == 0 ? strtol(name + 3, &end, 10) : 0;
  if (cap < OLDEST_CAPABILITY || *end)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "TOMBOLA_GPU must name a generation from sm_75 on, got \"%s\"", name);
  if (cap < cuda->capability)
    cuda->capability = (int)cap;
  return TOMBOLA_OK;
}

static tombola_status check_device(tombola_context *context, int ordinal) {
  cuda_state *cuda = context->cuda;
  int major, minor;
  TRY(DRIVER(cuda, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cuda->device));
  TRY(DRIVER(cuda, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, cuda->device));
  cuda->capability = 10 * major + minor;
  if (cuda->capability < OLDEST_CAPABILITY)
    return FAIL(TOMBOLA_NO_DEVICE,
                "CUDA device %d has compute capability %d.%d, and Tombola needs 7.5 or newer", ordinal, major,
                minor);
  TRY(DRIVER(cuda, cuDeviceGetAttribute, &context->multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
             cuda->device));
  context->device = (DLDevice){kDLCUDA, ordinal};
  return cap_capability(cuda);
}

static tombola_status retain_primary(tombola_context *context, int ordinal) {
  TRY(begin(context));
  cuda_state *cuda = context->cuda;
  int count;
  TRY(DRIVER(cuda, cuDeviceGetCount, &count));
  if (ordinal < 0 || ordinal >= count)
    return FAIL(TOMBOLA_NO_DEVICE, "there is no CUDA device %d: the driver has %d, counted from 0", ordinal,
                count);
  TRY(DRIVER(cuda, cuDeviceGet, &cuda->device, ordinal));
  TRY(check_device(context, ordinal));
  TRY(DRIVER(cuda, cuDevicePrimaryCtxRetain, &cuda->context, cuda->device));
  cuda->retained = true;
  return TOMBOLA_OK;
}

static tombola_status adopt(tombola_context *context, CUcontext adopted) {
  TRY(begin(context));
  cuda_state *cuda = context->cuda;
  if (!adopted)
    TRY(DRIVER(cuda, cuCtxGetCurrent, &adopted));
  if (!adopted)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "tombola_context_adopt_cuda: this thread has no current CUDA context");
  cuda->context = adopted;
  TRY(tombola__cuda_enter(context));
  TRY(tombola__cuda_leave(context, DRIVER(cuda, cuCtxGetDevice, &cuda->device)));
  /* A CUdevice is a handle, and DLPack wants the ordinal. */
  for (int ordinal = 0;; ordinal++) {
    CUdevice device;
    TRY(DRIVER(cuda, cuDeviceGet, &device, ordinal));
    if (device == cuda->device)
      return check_device(context, ordinal);
  }
}

static tombola_status keep_if_open(tombola_context *context, tombola_status status) {
  if (status != TOMBOLA_OK)
    free(context->cuda);
  return status;
}

tombola_status tombola__cuda_open(tombola_context *context, int device) {
  return keep_if_open(context, retain_primary(context, device));
}

tombola_status tombola__cuda_adopt(tombola_context *context, void *cuda_context) {
  return keep_if_open(context, adopt(context, cuda_context));
}

void tombola__cuda_close(tombola_context *context) {
  cuda_state *cuda = context->cuda;
  bool entered = tombola__cuda_enter(context) == TOMBOLA_OK;
  if (entered && cuda->entry_count)
    cuda->driver.cuCtxSynchronize();
  for (size_t index = 0; entered && index < cuda->entry_capacity; index++)
    if (cuda->entries[index].module)
      cuda->driver.cuModuleUnload(cuda->entries[index].module);
  while (cuda->faults) {
    fault_page *page = cuda->faults;
    cuda->faults = page->next;
    if (entered)
      cuda->driver.cuMemFree(page->words);
    free(page);
  }
  if (entered)
    tombola__cuda_leave(context, TOMBOLA_OK);
  if (cuda->retained)
    cuda->driver.cuDevicePrimaryCtxRelease(cuda->device);
  free(cuda->entries);
  free(cuda);
}

static tombola_status allocate(const cuda_state *cuda, size_t bytes, void **memory) {
  CUstreamCaptureMode mode;
  CUdeviceptr address = 0;
  TRY(tombola__cuda_relax(cuda, &mode));
  tombola_status status = tombola__cuda_restore(cuda, mode, DRIVER(cuda, cuMemAlloc, &address, bytes));
  if (status == TOMBOLA_OK)
    *memory = (void *)(uintptr_t)address;
  else
    tombola__append(" for %zu bytes", bytes);
  return status;
}

tombola_status tombola__cuda_allocate(tombola_context *context, size_t bytes, void **memory) {
  TRY(tombola__cuda_enter(context));
  return tombola__cuda_leave(context, allocate(context->cuda, bytes, memory));
}

/* cuMemFree does not promise to wait for queued work that uses the memory. */
tombola_status tombola__cuda_free(tombola_context *context, void *memory) {
  const cuda_state *cuda = context->cuda;
  TRY(tombola__cuda_enter(context));
  tombola_status status = tombola__cuda_status(cuda, "cuCtxSynchronize", cuda->driver.cuCtxSynchronize());
  if (status == TOMBOLA_OK)
    status = DRIVER(cuda, cuMemFree, (uintptr_t)memory);
  return tombola__cuda_leave(context, status);
}

tombola_status tombola__cuda_is_capturing(const tombola_context *context, bool *capturing) {
  CUstreamCaptureStatus status;
  TRY(DRIVER(context->cuda, cuStreamIsCapturing, context->stream, &status));
  *capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
  return TOMBOLA_OK;
}

static tombola_status refuse_in_capture(const tombola_context *context, const char *action) {
  bool capturing;
  TRY(tombola__cuda_is_capturing(context, &capturing));
  if (capturing)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "cannot %s while the stream is being captured in a CUDA graph", action);
  return TOMBOLA_OK;
}

tombola_status tombola__cuda_begin_wait(const tombola_context *context, const char *action,
                                        CUstreamCaptureMode *saved) {
  TRY(refuse_in_capture(context, action));
  return tombola__cuda_relax(context->cuda, saved);
}

static tombola_status copy(const tombola_context *context, void *to, const void *from, size_t bytes,
                           bool to_device) {
  const cuda_state *cuda = context->cuda;
  if (to_device)
    TRY(DRIVER(cuda, cuMemcpyHtoDAsync, (uintptr_t)to, from, bytes, context->stream));
  else
    TRY(DRIVER(cuda, cuMemcpyDtoHAsync, to, (uintptr_t)from, bytes, context->stream));
  return DRIVER(cuda, cuStreamSynchronize, context->stream);
}

tombola_status tombola__cuda_copy(tombola_context *context, void *to, const void *from, size_t bytes,
                                  bool to_device) {
  CUstreamCaptureMode mode;
  TRY(tombola__cuda_enter(context));
  tombola_status status = tombola__cuda_begin_wait(context, "copy", &mode);
  if (status == TOMBOLA_OK)
    status = tombola__cuda_restore(context->cuda, mode, copy(context, to, from, bytes, to_device));
  return tombola__cuda_leave(context, status);
}

tombola_status tombola__cuda_may_release(tombola_context *context) {
  TRY(tombola__cuda_enter(context));
  return tombola__cuda_leave(context, refuse_in_capture(context, "release the workspace"));
}
