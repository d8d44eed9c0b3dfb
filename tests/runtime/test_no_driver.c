/* A machine with no CUDA driver, on any machine: the program's own dlopen finds nothing. */
#include "support.h"

void *dlopen(const char *name, int flags) {
  (void)name, (void)flags;
  return NULL;
}

char *dlerror(void) {
  return "libcuda.so.1: no such file";
}

TEST_ONCE(a_missing_driver_is_named) {
  tombola_context *context;
  const char *message = "no CUDA driver: libcuda.so.1: no such file";
  REQUIRE_ERROR(TOMBOLA_NO_DEVICE, message, tombola_context_create_cuda(0, &context));
  REQUIRE_ERROR(TOMBOLA_NO_DEVICE, message, tombola_context_adopt_cuda(NULL, &context));
  ck_assert_ptr_null(context);
}
