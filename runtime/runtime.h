/* What the runtime's files share. The prefix `tombola__` keeps these names out of a host's way when it links
 * the static library; the shared library hides them. */
#ifndef TOMBOLA_RUNTIME_H
#define TOMBOLA_RUNTIME_H

#include <stdbool.h>
#include <tombola/abi.h>

#define TRY(call)                                                                                            \
  do {                                                                                                       \
    tombola_status tried = (call);                                                                           \
    if (tried != TOMBOLA_OK)                                                                                 \
      return tried;                                                                                          \
  } while (0)

/* Refuses a null pointer, by the names of the function and its parameter. */
#define NEED(pointer)                                                                                        \
  do {                                                                                                       \
    if (!(pointer))                                                                                          \
      return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: %s is null", __func__, #pointer);                               \
  } while (0)

/* Sets the message, and has the value `status`. */
#define FAIL(status, ...) (tombola__set_message(__VA_ARGS__), (status))
#define REFUSE(call, ...) (tombola__set_call_message(call, __VA_ARGS__), TOMBOLA_BAD_ARGUMENT)

#define NO_FAULT UINT64_MAX

typedef struct cuda_state cuda_state;

/* Workspace that the context owns. The first block of a stream is in use. Any later ones were outgrown, and
 * are kept because a graph or a queued call may hold their address. */
typedef struct workspace_block {
  struct workspace_block *next;
  void *stream, *memory;
  uint64_t thread; /* whose stream it is, if the handle names one in each thread; otherwise 0 */
  size_t size;
} workspace_block;

struct tombola_context {
  DLDevice device;
  cuda_state *cuda; /* null on a CPU */
  void *stream;
  int multiprocessors;
  tombola_cpu_level level;        /* as asked for */
  tombola_cpu_level vector_level; /* the cap on compiled code */
  int threads;
  tombola_pool_function *run_in_pool;
  void *pool;
  workspace_block *blocks;
  void *supplied_workspace;
  size_t supplied_size;
  tombola_generator generator;
  uint64_t seedings_seen; /* how many calls of tombola_seed_all the generator has caught up with */
};

/* A given tensor and the bytes from its lowest element to the end of its highest. */
typedef struct tensor_span {
  const DLTensor *tensor;
  uint64_t argument, low, high;
} tensor_span;

/* What tombola_frame.runtime points to. */
typedef struct call_state {
  tombola_frame frame;
  tombola_context *context;
  const tombola_operator *op;
  bool sizing;       /* a workspace query: nothing is loaded, and tensors need no memory */
  bool has_launched; /* on a GPU */
  tombola_generator *generator;
  uint64_t bytes; /* of all tensors, which decides whether threads pay */
  uint64_t bound; /* bit d: dimension d has its extent */
  /* For each dimension, the argument that set it, and a tensor that spreads it over several leading axes. */
  struct {
    uint8_t argument, leading_argument;
    int leading_rank;
    const int64_t *leading_shape;
  } origins[TOMBOLA_MAX_DIMENSIONS];
  unsigned span_count; /* empty tensors have none */
  tensor_span spans[TOMBOLA_MAX_ARGUMENTS];
} call_state;

/* error.c */
#define MESSAGE_FUNCTION(format_index) __attribute__((cold, format(printf, format_index, (format_index) + 1)))
MESSAGE_FUNCTION(1) void tombola__set_message(const char *format, ...);
MESSAGE_FUNCTION(2) void tombola__set_call_message(const call_state *call, const char *format, ...);
MESSAGE_FUNCTION(1) void tombola__append(const char *format, ...);
void tombola__append_fault(const tombola_operator *op, uint64_t fault);
typedef struct number_text {
  char text[32];
} number_text;
number_text tombola__float_text(double number);

/* scalars.c, tensors.c, overlap.c */
tombola_status tombola__bind_scalar(call_state *call, unsigned index, tombola_value value);
tombola_status tombola__bind_tensor(call_state *call, unsigned index, const DLTensor *tensor);
bool tombola__reaches(const tombola_context *context, DLDevice device);
tombola_status tombola__check_overlap(const call_state *call);

/* generator.c */
tombola_generator *tombola__default_generator(tombola_context *context);

/* memory.c */
tombola_status tombola__find_workspace(call_state *call, uint64_t bytes);
void tombola__free_workspaces(tombola_context *context);

/* cpu.c */
tombola_cpu_level tombola__processor_level(void);
int tombola__cpu_threads(const tombola_context *context);
unsigned tombola__enter_ieee_mode(void);
void tombola__leave_ieee_mode(unsigned saved);
tombola_status tombola__cpu_launch(const call_state *call, const tombola_kernel *kernel, int64_t groups,
                                   uint64_t *parameters);

/* cuda.c */
tombola_status tombola__cuda_open(tombola_context *context, int device);
tombola_status tombola__cuda_adopt(tombola_context *context, void *cuda_context);
void tombola__cuda_close(tombola_context *context);
/* Makes the context's CUDA context current until the matching leave, which passes `status` on. They nest. */
tombola_status tombola__cuda_enter(tombola_context *context);
tombola_status tombola__cuda_leave(tombola_context *context, tombola_status status);
tombola_status tombola__cuda_allocate(tombola_context *context, size_t bytes, void **memory);
tombola_status tombola__cuda_free(tombola_context *context, void *memory);
tombola_status tombola__cuda_copy(tombola_context *context, void *to, const void *from, size_t bytes,
                                  bool to_device);
uint64_t tombola__cuda_stream_thread(const tombola_context *context);
tombola_status tombola__cuda_may_release(tombola_context *context);
tombola_status tombola__cuda_is_capturing(const tombola_context *context, bool *capturing);

/* cuda_launch.c; between enter and leave */
tombola_status tombola__cuda_fault_word(tombola_context *context, const tombola_operator *op,
                                        uint64_t *address);
tombola_status tombola__cuda_load(tombola_context *context, const tombola_operator *op,
                                  const tombola_kernel *kernel);
tombola_status tombola__cuda_launch(call_state *call, const tombola_kernel *kernel, int64_t groups,
                                    int64_t threads, int64_t blocks, uint64_t *parameters);
tombola_status tombola__cuda_synchronize(tombola_context *context);

static inline bool is_written(const tombola_argument *argument) {
  return argument->kind == TOMBOLA_ARGUMENT_OUTPUT || argument->kind == TOMBOLA_ARGUMENT_INOUT;
}

static inline uint64_t magnitude(int64_t number) {
  return number < 0 ? -(uint64_t)number : (uint64_t)number;
}

#endif
