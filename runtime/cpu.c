/* Runs kernels on the CPU: picks their code, and shares their groups among threads. */
#include "runtime.h"

enum {
  /* From this many bytes of tensors on, threads pay whatever a kernel computes. */
  PARALLEL_BYTES = 1 << 20,
  /* For less work than this, waking threads and moving cache lines costs more than it saves. */
  PARALLEL_NANOSECONDS = 60000,
  TRIAL_FRACTION = 16, /* of its groups, by which a smaller launch is timed */
};

typedef struct shared_launch {
  tombola_cpu_kernel *code;
  const uint64_t *parameters;
  int64_t groups, threads;
  _Atomic int64_t next;
} shared_launch;

/* Threads take groups from a common counter: many at a time at first, and single ones at the end, so that
 * they finish together. */
static void work(void *job) {
  shared_launch *launch = job;
  unsigned mode = tombola__enter_ieee_mode();
  int64_t first = atomic_load_explicit(&launch->next, memory_order_relaxed);
  while (first < launch->groups) {
    int64_t end = first + 1 + (launch->groups - first) / (4 * launch->threads);
    if (atomic_compare_exchange_weak(&launch->next, &first, end)) {
      launch->code(launch->parameters, first, end);
      first = end;
    }
  }
  tombola__leave_ieee_mode(mode);
}

static void run_in_threads(tombola_context *context, shared_launch *launch) {
  int64_t left = launch->groups - launch->next;
  if (context->run_in_pool)
    context->run_in_pool(context->pool, work, launch, left < context->threads ? (int)left : context->threads);
  else
    tombola__run_in_team(&context->team, context->threads, work, launch);
}

/* Little memory may still mean much work, and only running the kernel tells: its loops may depend on the
 * data. So the first few groups run here, and their time decides about the rest. A launch that proves long is
 * remembered, so that the next one like it starts in all threads at once. */
static void run_by_its_time(const call_state *call, shared_launch *launch) {
  tombola_context *context = call->context;
  uint64_t mark = ((uintptr_t)launch->code + call->bytes * (uint64_t)launch->groups) * 0x9e3779b97f4a7c15;
  uint64_t *remembered = &context->long_launches[(mark >> 32) % REMEMBERED_LAUNCHES];
  int64_t start = tombola__nanoseconds();
  if (*remembered != mark) {
    int64_t tried = launch->next = 1 + launch->groups / TRIAL_FRACTION;
    launch->code(launch->parameters, 0, tried);
    if (tombola__nanoseconds() - start <= PARALLEL_NANOSECONDS / (launch->groups / tried)) {
      launch->code(launch->parameters, tried, launch->groups);
      return;
    }
  }
  run_in_threads(context, launch);
  *remembered = tombola__nanoseconds() - start >= PARALLEL_NANOSECONDS / 2 ? mark : 0;
}

tombola_status tombola__cpu_launch(const call_state *call, const tombola_kernel *kernel, int64_t groups,
                                   uint64_t *parameters) {
  const tombola_code *code = kernel->codes;
  while (code->level > call->context->vector_level)
    if (++code == kernel->codes + kernel->code_count)
      return FAIL(TOMBOLA_UNSUPPORTED,
                  "%s: the operator was compiled only for instruction sets above this context's: "
                  "add the target baseline",
                  call->op->name);
  if (call->frame.planning)
    return TOMBOLA_OK;
  parameters[0] = 0;
  parameters[1] = (uint64_t)groups;
  tombola_context *context = call->context;
  int threads = context->threads;
  shared_launch launch = {.code = code->cpu, .parameters = parameters, .groups = groups, .threads = threads};
  if (groups == 1 || threads == 1)
    launch.code(parameters, 0, groups);
  else if (call->bytes < PARALLEL_BYTES)
    run_by_its_time(call, &launch);
  else
    run_in_threads(context, &launch);
  return TOMBOLA_OK;
}
