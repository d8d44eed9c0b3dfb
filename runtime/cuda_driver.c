/* Opens the CUDA driver at run time, so that one binary runs with or without a GPU. The library stays loaded,
 * since it starts threads of its own. */
#include "cuda_state.h"

#include <dlfcn.h>
#include <string.h>

enum { OLDEST_DRIVER = 12000 };

static const struct {
  char symbol[34];
  uint16_t offset;
} functions[] = {
#define DRIVER_FUNCTION(name, suffix, parameters) {#name #suffix, offsetof(cuda_driver, name)},
#include "cuda_driver.def"
#undef DRIVER_FUNCTION
};

tombola_status tombola__cuda_failure(const cuda_state *cuda, const char *function, CUresult result) {
  const char *text = NULL;
  cuda->driver.cuGetErrorString(result, &text);
  tombola__set_message("%s failed with CUDA error %u: %s", function, result, text ? text : "unknown error");
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    return TOMBOLA_UNSUPPORTED;
  return result == CUDA_ERROR_OUT_OF_MEMORY ? TOMBOLA_OUT_OF_MEMORY : TOMBOLA_DEVICE_ERROR;
}

tombola_status tombola__cuda_load_driver(cuda_state *cuda) {
  cuda_driver *driver = &cuda->driver;
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (!library)
    return FAIL(TOMBOLA_NO_DEVICE, "no CUDA driver: %s", dlerror());
  const char *missing = NULL;
  for (size_t index = 0; index < sizeof functions / sizeof *functions; index++) {
    void *function = dlsym(library, functions[index].symbol);
    memcpy((char *)driver + functions[index].offset, (const void *)&function, sizeof function);
    if (!function)
      missing = functions[index].symbol;
  }
  dlclose(library);

  /* An old driver lacks functions too, but its version is the better explanation. */
  if (driver->cuDriverGetVersion && driver->cuGetErrorString) {
    if (DRIVER(cuda, cuDriverGetVersion, &driver->version) != TOMBOLA_OK)
      return TOMBOLA_NO_DEVICE;
    if (driver->version < OLDEST_DRIVER)
      return FAIL(TOMBOLA_NO_DEVICE, "the CUDA driver has version %d.%d, and Tombola needs %d.0 or newer",
                  driver->version / 1000, driver->version % 1000 / 10, OLDEST_DRIVER / 1000);
  }
  if (missing)
    return FAIL(TOMBOLA_NO_DEVICE, "the CUDA driver lacks %s", missing);
  return DRIVER(cuda, cuInit, 0) == TOMBOLA_OK ? TOMBOLA_OK : TOMBOLA_NO_DEVICE;
}
