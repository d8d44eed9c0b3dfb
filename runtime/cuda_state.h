/* What the CUDA files share: the driver's functions, and a context's handles. */
#ifndef TOMBOLA_CUDA_STATE_H
#define TOMBOLA_CUDA_STATE_H

#include "cuda_types.h"
#include "runtime.h"

typedef struct cuda_driver {
#define DRIVER_FUNCTION(name, suffix, parameters) CUresult(*name) parameters;
#include "cuda_driver.def"
#undef DRIVER_FUNCTION
  int version;
} cuda_driver;

/* Calls a driver function, and turns its failure into a status and a message. */
#define DRIVER(cuda, name, ...) tombola__cuda_status(cuda, #name, (cuda)->driver.name(__VA_ARGS__))

enum { FAULTS_PER_PAGE = 64, LARGEST_CLUSTER = 16, NOTED_WORDS = 2048 };

/* One fault word for each operator that the context has met. Graphs hold the addresses, so pages never move.
 */
typedef struct fault_page {
  struct fault_page *next;
  CUdeviceptr words;
  unsigned count;
  const tombola_operator *operators[FAULTS_PER_PAGE];
} fault_page;

/* A slot of the hash table from an operator to its fault word, or from a kernel to its loaded code. */
typedef struct cuda_entry {
  const void *key;
  CUdeviceptr fault_word;
  CUmodule module;
  CUfunction function;
  bool overlaps_launch;
  uint8_t max_blocks;
  /* For a kernel in clusters: how many of each size the device runs at once. */
  uint16_t resident_clusters[LARGEST_CLUSTER + 1];
} cuda_entry;

struct cuda_state {
  cuda_driver driver;
  CUcontext context;
  CUdevice device;
  bool retained;  /* the primary context, which closing releases */
  int capability; /* 90 for 9.0; at most TOMBOLA_GPU */
  int depth;      /* of tombola__cuda_enter */
  bool pushed;
  int permanent_streams; /* how many own workspace for good */
  fault_page *faults;
  cuda_entry *entries;
  size_t entry_count, entry_capacity;
  /* The launches of the present call's plan, as far as they fit. Each has its parameters after it. */
  uint64_t noted[NOTED_WORDS];
};

tombola_status tombola__cuda_load_driver(cuda_state *cuda);
tombola_status tombola__cuda_failure(const cuda_state *cuda, const char *function, CUresult result);
/* A capture on any thread forbids allocating and loading, unless the calling thread's mode is relaxed. */
tombola_status tombola__cuda_relax(const cuda_state *cuda, CUstreamCaptureMode *saved);
tombola_status tombola__cuda_restore(const cuda_state *cuda, CUstreamCaptureMode saved,
                                     tombola_status status);
/* Waiting for a stream would ruin its capture, so `action` is refused during one. Otherwise this relaxes the
 * mode, to spare the captures of other streams. */
tombola_status tombola__cuda_begin_wait(const tombola_context *context, const char *action,
                                        CUstreamCaptureMode *saved);

static inline tombola_status tombola__cuda_status(const cuda_state *cuda, const char *function,
                                                  CUresult result) {
  return result == CUDA_SUCCESS ? TOMBOLA_OK : tombola__cuda_failure(cuda, function, result);
}

#endif
