/* The Tombola runtime: contexts, buffers, generators and calls. docs/c-api.md has the guarantees.
 * Nothing here exits, aborts or prints. After a failure, tombola_error_message names the cause. */
#ifndef TOMBOLA_TOMBOLA_H
#define TOMBOLA_TOMBOLA_H

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TOMBOLA_API __attribute__((visibility("default")))

typedef enum tombola_status {
  TOMBOLA_OK = 0,
  TOMBOLA_BAD_ARGUMENT = 1, /* refused before anything was written */
  TOMBOLA_BAD_DATA = 2,     /* a row was marked; the other rows are good */
  TOMBOLA_OUT_OF_MEMORY = 3,
  TOMBOLA_NO_DEVICE = 4,
  TOMBOLA_DEVICE_ERROR = 5,
  TOMBOLA_UNSUPPORTED = 6,  /* no code for this device, or another ABI version */
  TOMBOLA_CHECK_FAILED = 7, /* a checked run found a fault in a definition */
} tombola_status;

typedef struct tombola_context tombola_context;
typedef struct tombola_operator tombola_operator;

/* The calling thread's latest failure. */
TOMBOLA_API const char *tombola_error_message(void);

/* Scalar arguments. A zeroed value is one that was left out, so an explicit 0 is not the default. */

typedef enum tombola_value_kind {
  TOMBOLA_ABSENT = 0,
  TOMBOLA_INT = 1,
  TOMBOLA_UINT = 2,
  TOMBOLA_FLOAT = 3,
  TOMBOLA_TENSOR = 4,
} tombola_value_kind;

typedef struct tombola_value {
  uint64_t kind;
  union {
    int64_t i;
    uint64_t u;
    double f;
    const DLTensor *tensor;
  } as;
} tombola_value;

static inline tombola_value tombola_int(int64_t number) {
  tombola_value value = {TOMBOLA_INT, {number}};
  return value;
}

static inline tombola_value tombola_uint(uint64_t number) {
  tombola_value value = {TOMBOLA_UINT, {0}};
  value.as.u = number;
  return value;
}

static inline tombola_value tombola_float(double number) {
  tombola_value value = {TOMBOLA_FLOAT, {0}};
  value.as.f = number;
  return value;
}

static inline tombola_value tombola_per_row(const DLTensor *tensor) {
  tombola_value value = {TOMBOLA_TENSOR, {0}};
  value.as.tensor = tensor;
  return value;
}

/* Element types. */

typedef enum tombola_type {
  TOMBOLA_I8 = 1,
  TOMBOLA_I16,
  TOMBOLA_I32,
  TOMBOLA_I64,
  TOMBOLA_U8,
  TOMBOLA_U16,
  TOMBOLA_U32,
  TOMBOLA_U64,
  TOMBOLA_F16,
  TOMBOLA_BF16,
  TOMBOLA_F32,
  TOMBOLA_F64,
} tombola_type;

/* Generators. The offset counts 32-bit words and is a multiple of 4. */

typedef struct tombola_generator {
  uint64_t seed, stream, offset;
} tombola_generator;

/* Contexts. */

typedef enum tombola_cpu_level {
  TOMBOLA_CPU_BASELINE = 0,
  TOMBOLA_CPU_V3 = 1,
  TOMBOLA_CPU_V4 = 2,
  TOMBOLA_CPU_CHECKED = 3,     /* the interpreter, with every check */
  TOMBOLA_CPU_CHECKED_GPU = 4, /* the same, on the program as it is staged for a GPU */
} tombola_cpu_level;

TOMBOLA_API tombola_status tombola_context_create_cpu(tombola_context **context);
TOMBOLA_API tombola_status tombola_context_create_cuda(int device, tombola_context **context);
TOMBOLA_API void tombola_context_destroy(tombola_context *context);
TOMBOLA_API tombola_status tombola_context_set_cpu_level(tombola_context *context, tombola_cpu_level level);
TOMBOLA_API tombola_status tombola_synchronize(tombola_context *context);

/* Calls. Generated headers wrap these. `size` is the size of the argument struct as the caller was
 * compiled; fields past it count as left out. */

TOMBOLA_API tombola_status tombola_call(tombola_context *context, const tombola_operator *op,
                                        const void *arguments, size_t size);
TOMBOLA_API tombola_status tombola_workspace_size(tombola_context *context, const tombola_operator *op,
                                                  const void *arguments, size_t size, size_t *bytes);

#ifdef __cplusplus
}
#endif
#endif
