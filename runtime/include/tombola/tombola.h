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

#define TOMBOLA_VERSION "0.2.0"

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

/* The version of the library that is loaded, as TOMBOLA_VERSION. */
TOMBOLA_API const char *tombola_version(void);

/* The calling thread's latest failure. */
TOMBOLA_API const char *tombola_error_message(void);

/* Scalar arguments. A zeroed value is one that was left out, so an explicit 0 is not the default. */

/* The numbers are unlikely ones, so that a value that was never set is refused. */
typedef enum tombola_value_kind {
  TOMBOLA_ABSENT = 0,
  TOMBOLA_INT = 0x70b01a01,
  TOMBOLA_UINT = 0x70b01a02,
  TOMBOLA_FLOAT = 0x70b01a03,
  TOMBOLA_TENSOR = 0x70b01a04,
} tombola_value_kind;

/* The number of `.temperature = 0` would go into the first member, and so leave the argument out. That member
 * takes no number and no room of its own, which makes the line a compile error. */
typedef struct tombola_value {
#ifdef __cplusplus
  enum class use_tombola_int_or_tombola_float : uint64_t {};
  union {
    use_tombola_int_or_tombola_float not_a_bare_number;
    uint64_t kind;
  };
#else
  __extension__ const struct use_tombola_int_or_tombola_float *not_a_bare_number[0][1];
  uint64_t kind;
#endif
  union {
    int64_t i;
    uint64_t u;
    double f;
    const DLTensor *tensor;
  } as;
} tombola_value;

static inline tombola_value tombola_int(int64_t number) {
  tombola_value value;
  value.kind = TOMBOLA_INT;
  value.as.i = number;
  return value;
}

static inline tombola_value tombola_uint(uint64_t number) {
  tombola_value value;
  value.kind = TOMBOLA_UINT;
  value.as.u = number;
  return value;
}

static inline tombola_value tombola_float(double number) {
  tombola_value value;
  value.kind = TOMBOLA_FLOAT;
  value.as.f = number;
  return value;
}

static inline tombola_value tombola_per_row(const DLTensor *tensor) {
  tombola_value value;
  value.kind = TOMBOLA_TENSOR;
  value.as.tensor = tensor;
  return value;
}

static inline tombola_value tombola_left_out(void) {
  tombola_value value;
  value.kind = TOMBOLA_ABSENT;
  value.as.u = 0;
  return value;
}

/* C would truncate tombola_int(0.8) to 0. The | makes that a compile error. */
#define tombola_int(...) tombola_int((__VA_ARGS__) | 0)   /* for a fraction, use tombola_float */
#define tombola_uint(...) tombola_uint((__VA_ARGS__) | 0) /* for a fraction, use tombola_float */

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
  TOMBOLA_F8_E4M3, /* DLPack's float8_e4m3fn: up to 448, with no infinity */
  TOMBOLA_F8_E5M2,
} tombola_type;

/* Contexts. Each serves one thread at a time, and refuses a second. Give each thread its own. */

typedef enum tombola_cpu_level {
  TOMBOLA_CPU_BASELINE = 0, /* any x86-64; also the one level of AArch64, which has NEON */
  TOMBOLA_CPU_V3 = 1,
  TOMBOLA_CPU_V4 = 2,
  TOMBOLA_CPU_CHECKED = 3,     /* the interpreter, with every check */
  TOMBOLA_CPU_CHECKED_GPU = 4, /* the same, on the program as it is staged for a GPU */
} tombola_cpu_level;

/* Takes the processor's best level, or TOMBOLA_CPU=baseline|v3|v4|checked|checked-gpu as a cap. */
TOMBOLA_API tombola_status tombola_context_create_cpu(tombola_context **context);
/* Uses the device's primary context, as the CUDA runtime and PyTorch do. */
TOMBOLA_API tombola_status tombola_context_create_cuda(int device, tombola_context **context);
/* Uses the host's CUcontext, or the thread's current one for NULL. It must outlive `context`. */
TOMBOLA_API tombola_status tombola_context_adopt_cuda(void *cuda_context, tombola_context **context);
/* Waits for queued work first. Graphs captured through the context must not be launched afterwards. */
TOMBOLA_API void tombola_context_destroy(tombola_context *context);
TOMBOLA_API DLDevice tombola_context_device(const tombola_context *context);

/* Fails with TOMBOLA_UNSUPPORTED if the processor lacks the level. */
TOMBOLA_API tombola_status tombola_context_set_cpu_level(tombola_context *context, tombola_cpu_level level);
TOMBOLA_API tombola_cpu_level tombola_context_cpu_level(const tombola_context *context);

/* Large calls use this many threads, the caller's among them. 0, the default, takes OMP_NUM_THREADS or else
 * the processors that the calling thread may run on. */
TOMBOLA_API tombola_status tombola_context_set_threads(tombola_context *context, int threads);

/* Calls work(job) from 1 to `count` times, on any threads, and returns when those calls have. */
typedef void tombola_pool_function(void *pool, void (*work)(void *job), void *job, int count);
/* Uses the host's pool of `threads` threads in place of the context's own, until tombola_context_set_threads.
 */
TOMBOLA_API tombola_status tombola_context_set_pool(tombola_context *context, tombola_pool_function *run,
                                                    void *pool, int threads);

/* Later calls are queued on this CUstream or cudaStream_t. NULL is the default stream. */
TOMBOLA_API tombola_status tombola_context_set_stream(tombola_context *context, void *stream);
/* From compute capability 9.0, a kernel may start while the one before it is ending, and then waits for it.
 * 0 turns that off, as TOMBOLA_LAUNCH_OVERLAP=0 does for new contexts. */
TOMBOLA_API tombola_status tombola_context_set_launch_overlap(tombola_context *context, int allowed);
/* Waits for the stream, and reports bad data that GPU calls have found since the last report. */
TOMBOLA_API tombola_status tombola_synchronize(tombola_context *context);

/* Memory on the context's device, aligned to 256 bytes. Copies follow the calls queued on the stream, and
 * are complete when they return. */

TOMBOLA_API tombola_status tombola_allocate(tombola_context *context, size_t bytes, void **memory);
/* Waits for the device first. */
TOMBOLA_API tombola_status tombola_free(tombola_context *context, void *memory);
TOMBOLA_API tombola_status tombola_copy_to_device(tombola_context *context, void *device, const void *host,
                                                  size_t bytes);
TOMBOLA_API tombola_status tombola_copy_to_host(tombola_context *context, void *host, const void *device,
                                                size_t bytes);

/* Describes dense memory on the context's device, or on the host for NULL. The result points at `shape`.
 * The attribute, and the macro's conditional, keep compilers from warning of outputs that start unwritten. */
#if defined(__GNUC__) && __GNUC__ >= 11
__attribute__((access(none, 2)))
#endif
TOMBOLA_API DLTensor
tombola_tensor(const tombola_context *context, const void *data, tombola_type type, int rank,
               const int64_t *shape);

#ifndef __cplusplus
/* The same with the extents in place, valid to the end of the enclosing block:
 *   DLTensor logits = TOMBOLA_DENSE(context, memory, TOMBOLA_F32, rows, vocabulary); */
#define TOMBOLA_DENSE(context, data, type, ...)                                                              \
  tombola_tensor(context, 1 ? (data) : NULL, type,                                                           \
                 (int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), (int64_t[]){__VA_ARGS__})
#endif

/* Workspace. By default the context keeps one for each stream and each CUDA graph, and grows it when a call
 * needs more. */

/* Grows the current stream's workspace now, so that calls which need no more than this allocate nothing. */
TOMBOLA_API tombola_status tombola_reserve_workspace(tombola_context *context, size_t bytes);
/* Later calls use the host's memory, aligned to 256 bytes, and are refused if it is short. NULL undoes it. */
TOMBOLA_API tombola_status tombola_context_set_workspace(tombola_context *context, void *memory,
                                                         size_t bytes);
/* Waits for the device and frees the context's own workspaces, but for those of graphs that still exist. */
TOMBOLA_API tombola_status tombola_release_workspace(tombola_context *context);

/* Generators. The offset counts 32-bit words, is a multiple of 4, and wraps at 2^64. Calls, splits and
 * advances move it atomically, so threads may share a generator. */

typedef struct tombola_generator {
  uint64_t seed, stream, offset;
} tombola_generator;

enum {
  TOMBOLA_GENERATOR_BYTES = 32,
  TOMBOLA_TORCH_GENERATOR_BYTES = 16,
};

static inline tombola_generator tombola_generator_from_seed(uint64_t seed) {
  tombola_generator generator = {seed, 0, 0};
  return generator;
}

TOMBOLA_API tombola_status tombola_generator_from_entropy(tombola_generator *generator);
/* Skips `words`, which must be a multiple of 4. */
TOMBOLA_API tombola_status tombola_generator_advance(tombola_generator *generator, uint64_t words);
/* Makes `count` independent children, and moves the parent 4 words for each, so the next ones differ. */
TOMBOLA_API tombola_status tombola_generator_split(tombola_generator *parent, tombola_generator *children,
                                                   size_t count);
/* Makes the independent child that belongs to `data`, such as a rank or a step. The parent stays put. */
TOMBOLA_API tombola_status tombola_generator_fold(const tombola_generator *parent, uint64_t data,
                                                  tombola_generator *child);

/* Writes TOMBOLA_GENERATOR_BYTES, which every later version can restore. */
TOMBOLA_API tombola_status tombola_generator_save(const tombola_generator *generator, void *bytes,
                                                  size_t size);
TOMBOLA_API tombola_status tombola_generator_restore(tombola_generator *generator, const void *bytes,
                                                     size_t size);
/* The bytes of torch.cuda.get_rng_state(), which has stream 0. Restoring also takes the 8-byte form. */
TOMBOLA_API tombola_status tombola_generator_save_torch(const tombola_generator *generator, void *bytes,
                                                        size_t size);
TOMBOLA_API tombola_status tombola_generator_restore_torch(tombola_generator *generator, const void *bytes,
                                                           size_t size);

/* A state tensor is three 64-bit integers on the context's device: seed, stream and offset. Operators
 * move it on the device, so a CUDA graph draws new numbers at each replay. */
TOMBOLA_API tombola_status tombola_generator_to_tensor(tombola_context *context,
                                                       const tombola_generator *generator,
                                                       const DLTensor *state);
TOMBOLA_API tombola_status tombola_generator_from_tensor(tombola_context *context,
                                                         tombola_generator *generator, const DLTensor *state);

/* A call that names no generator uses its context's, which starts from the system's entropy. In a child of
 * fork it becomes a stream of that child's own. */
TOMBOLA_API tombola_status tombola_context_get_generator(tombola_context *context,
                                                         tombola_generator *generator);
TOMBOLA_API tombola_status tombola_context_set_generator(tombola_context *context,
                                                         const tombola_generator *generator);
/* Seeds the generator of every context, later ones included. Any thread may call it. */
TOMBOLA_API void tombola_seed_all(uint64_t seed);

/* TVM's threefry_key: the ten words of a generator, from a 256-bit seed whose low word comes first. */
TOMBOLA_API void tombola_tvm_key(const uint64_t seed[4], uint64_t key[10]);

/* Calls. Generated headers wrap these. `size` is the size of the argument struct as the caller was
 * compiled; fields past it count as left out. */

TOMBOLA_API tombola_status tombola_call(tombola_context *context, const tombola_operator *op,
                                        const void *arguments, size_t size);
/* Reads shapes, types and scalars only, so the tensors need no memory yet. */
TOMBOLA_API tombola_status tombola_workspace_size(tombola_context *context, const tombola_operator *op,
                                                  const void *arguments, size_t size, size_t *bytes);
/* Loads all of an operator's GPU kernels now. Otherwise each loads at its first use. */
TOMBOLA_API tombola_status tombola_prepare(tombola_context *context, const tombola_operator *op);

#ifdef __cplusplus
}
#endif
#endif
