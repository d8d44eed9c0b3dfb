/* Streams and graphs, straight from the CUDA driver, as a host would make them. */
#include "support.h"

#include <dlfcn.h>

enum { NON_BLOCKING = 1, CAPTURE_MODE_GLOBAL = 0 };

void *test_capturing;

void *test_cuda_function(const char *name) {
  static void *driver;
  if (!driver)
    driver = dlopen("libcuda.so.1", RTLD_NOW);
  void *function = driver ? dlsym(driver, name) : NULL;
  REQUIRE(function, "%s", dlerror());
  return function;
}

/* The runtime leaves no context current, so device 0's primary one is made so for the length of a call. */
static void enter(void) {
  void *context;
  TEST_CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
  TEST_CUDA(cuCtxPushCurrent_v2, (void *), context);
}

static void leave(void) {
  void *context;
  TEST_CUDA(cuCtxPopCurrent_v2, (void **), &context);
  TEST_CUDA(cuDevicePrimaryCtxRelease_v2, (int), 0);
}

void *test_stream_new(void) {
  void *stream;
  enter();
  TEST_CUDA(cuStreamCreate, (void **, unsigned), &stream, NON_BLOCKING);
  leave();
  return stream;
}

void test_graph_begin(test_graph *graph) {
  graph->stream = test_stream_new();
  REQUIRE(tombola_context_set_stream(test_context, graph->stream) == TOMBOLA_OK, "%s",
          tombola_error_message());
  enter();
  TEST_CUDA(cuStreamBeginCapture_v2, (void *, int), graph->stream, CAPTURE_MODE_GLOBAL);
  leave();
  test_capturing = graph->stream;
}

void test_graph_end(test_graph *graph) {
  void *captured;
  test_capturing = NULL;
  enter();
  TEST_CUDA(cuStreamEndCapture, (void *, void **), graph->stream, &captured);
  TEST_CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &graph->executable, captured,
            0);
  TEST_CUDA(cuGraphDestroy, (void *), captured);
  leave();
}

void test_graph_launch(const test_graph *graph) {
  enter();
  TEST_CUDA(cuGraphLaunch, (void *, void *), graph->executable, graph->stream);
  leave();
}

void test_abandon_capture(void) {
  void *stream = test_capturing, *captured;
  test_capturing = NULL;
  if (stream)
    ((int (*)(void *, void **))test_cuda_function("cuStreamEndCapture"))(stream, &captured);
}
