/* Making, configuring and destroying contexts. */
#include "runtime.h"

#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 4096 };

static const char level_names[][12] = {"baseline", "v3", "v4", "checked", "checked-gpu"};

const char *tombola_version(void) {
  return TOMBOLA_VERSION;
}

static tombola_status keep_if_ready(tombola_context **context, tombola_status status) {
  if (status != TOMBOLA_OK) {
    free(*context);
    *context = NULL;
  }
  return status;
}

static tombola_status create(tombola_context **context) {
  const char *overlap = getenv("TOMBOLA_LAUNCH_OVERLAP");
  *context = NULL;
  if (overlap && *overlap && strcmp(overlap, "0") != 0 && strcmp(overlap, "1") != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "TOMBOLA_LAUNCH_OVERLAP must be 0 or 1, got \"%s\"", overlap);
  *context = calloc(1, sizeof **context);
  if (!*context)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for a context");
  (*context)->device = (DLDevice){kDLCPU, 0};
  (*context)->overlaps_launches = !overlap || *overlap != '0';
  return keep_if_ready(context, tombola__start_default_generator(*context));
}

static tombola_status take_level_from_environment(tombola_context *context) {
  const char *name = getenv("TOMBOLA_CPU");
  tombola_cpu_level best = tombola__processor_level();
  if (!name || !*name)
    return tombola_context_set_cpu_level(context, best);
  for (tombola_cpu_level level = 0; level <= TOMBOLA_CPU_CHECKED_GPU; level++)
    if (strcmp(name, level_names[level]) == 0)
      return tombola_context_set_cpu_level(context, level <= TOMBOLA_CPU_V4 && level > best ? best : level);
  return FAIL(TOMBOLA_BAD_ARGUMENT,
              "TOMBOLA_CPU must be baseline, v3, v4, checked or checked-gpu, got \"%s\"", name);
}

tombola_status tombola_context_create_cpu(tombola_context **context) {
  NEED(context);
  TRY(create(context));
  tombola_context_set_threads(*context, 0);
  return keep_if_ready(context, take_level_from_environment(*context));
}

tombola_status tombola_context_create_cuda(int device, tombola_context **context) {
  NEED(context);
  TRY(create(context));
  return keep_if_ready(context, tombola__cuda_open(*context, device));
}

tombola_status tombola_context_adopt_cuda(void *cuda_context, tombola_context **context) {
  NEED(context);
  TRY(create(context));
  return keep_if_ready(context, tombola__cuda_adopt(*context, cuda_context));
}

void tombola_context_destroy(tombola_context *context) {
  if (!context)
    return;
  tombola__stop_team(&context->team);
  tombola__free_workspaces(context);
  if (context->cuda)
    tombola__cuda_close(context);
  free(context);
}

DLDevice tombola_context_device(const tombola_context *context) {
  return context ? context->device : (DLDevice){kDLCPU, 0};
}

static tombola_status need_cpu(const char *caller, const tombola_context *context) {
  return context->cuda ? FAIL(TOMBOLA_BAD_ARGUMENT, "%s: expected a CPU context, got a CUDA one", caller)
                       : TOMBOLA_OK;
}

tombola_status tombola_context_set_cpu_level(tombola_context *context, tombola_cpu_level level) {
  NEED(context);
  TRY(need_cpu(__func__, context));
  if ((unsigned)level > TOMBOLA_CPU_CHECKED_GPU)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: %d is not a tombola_cpu_level", __func__, (int)level);
  tombola_cpu_level best = tombola__processor_level();
  if (level <= TOMBOLA_CPU_V4 && level > best)
    return FAIL(TOMBOLA_UNSUPPORTED, "this processor has level %s, not %s", level_names[best],
                level_names[level]);
  return HOLDING(context,
                 (context->level = level, context->vector_level = level < best ? level : best, TOMBOLA_OK));
}

tombola_cpu_level tombola_context_cpu_level(const tombola_context *context) {
  return context ? context->level : TOMBOLA_CPU_BASELINE;
}

static tombola_status set_workers(const char *caller, tombola_context *context, tombola_pool_function *run,
                                  void *pool, int threads) {
  TRY(need_cpu(caller, context));
  int least = run ? 1 : 0;
  if (threads < least || threads > MAX_THREADS)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: threads must be from %d to %d, got %d", caller, least, MAX_THREADS,
                threads);
  if (!threads)
    threads = tombola__default_threads();
  context->threads = threads < MAX_THREADS ? threads : MAX_THREADS;
  context->run_in_pool = run;
  context->pool = pool;
  return TOMBOLA_OK;
}

tombola_status tombola_context_set_threads(tombola_context *context, int threads) {
  NEED(context);
  return HOLDING(context, set_workers(__func__, context, NULL, NULL, threads));
}

tombola_status tombola_context_set_pool(tombola_context *context, tombola_pool_function *run, void *pool,
                                        int threads) {
  NEED(context);
  NEED(run);
  return HOLDING(context, set_workers(__func__, context, run, pool, threads));
}

tombola_status tombola_context_set_stream(tombola_context *context, void *stream) {
  NEED(context);
  if (stream && !context->cuda)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: a CPU context has no streams", __func__);
  return HOLDING(context, (context->stream = stream, TOMBOLA_OK));
}

tombola_status tombola_context_set_launch_overlap(tombola_context *context, int allowed) {
  NEED(context);
  return HOLDING(context, (context->overlaps_launches = allowed, TOMBOLA_OK));
}

static tombola_status synchronize(tombola_context *context) {
  TRY(tombola__cuda_enter(context));
  return tombola__cuda_leave(context, tombola__cuda_synchronize(context));
}

tombola_status tombola_synchronize(tombola_context *context) {
  NEED(context);
  return context->cuda ? HOLDING(context, synchronize(context)) : TOMBOLA_OK;
}
