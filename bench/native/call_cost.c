/* Prints what a call of `sample` costs a C host, in microseconds:
 *   bench_call_cost LIBRARY cpu|gpu first|first-full|whole|without-launches */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tombola/abi.h>

enum { LONG_ROW = 128256, SHORT_ROW = 64, BATCHES = 1000, CALLS = 50 };

static bool skip_launches;
static __typeof__(tombola_launch) *real_launch;

/* Generated code finds this before the runtime's own. */
tombola_status tombola_launch(tombola_frame *frame, const tombola_kernel *kernel, int64_t groups,
                              int64_t threads, int64_t blocks, uint64_t *parameters) {
  return skip_launches ? TOMBOLA_OK : real_launch(frame, kernel, groups, threads, blocks, parameters);
}

static void fail(const char *message) {
  fprintf(stderr, "%s\n", message);
  exit(1);
}

static void must(tombola_status status) {
  if (status != TOMBOLA_OK)
    fail(tombola_error_message());
}

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

static const tombola_operator *find_sample(const char *path) {
  void *library = dlopen(path, RTLD_NOW);
  const tombola_operator_list *catalog = library ? dlsym(library, "tombola_catalog") : NULL;
  if (!catalog)
    fail(dlerror());
  for (const tombola_operator *const *op = catalog->begin; op < catalog->end; op++)
    if (strcmp((*op)->name, "sample") == 0)
      return *op;
  fail("the library has no operator sample");
  return NULL;
}

static void *field(const tombola_operator *op, void *arguments, const char *name) {
  for (uint64_t index = 0; index < op->argument_count; index++)
    if (strcmp(op->arguments[index].name, name) == 0)
      return (char *)arguments + op->arguments[index].offset;
  fail(name);
  return NULL;
}

static int compare(const void *left, const void *right) {
  return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

/* The lowest decile, as in timing.py. Batches are short, so that a GPU's queue never fills. */
static double time_calls(tombola_context *context, const tombola_operator *op, const void *arguments) {
  double times[BATCHES];
  for (int batch = 0; batch < BATCHES; batch++) {
    double start = microseconds();
    for (int call = 0; call < CALLS; call++)
      must(tombola_call(context, op, arguments, op->arguments_size));
    times[batch] = (microseconds() - start) / CALLS;
    must(tombola_synchronize(context));
  }
  qsort(times, BATCHES, sizeof *times, compare);
  return times[BATCHES / 10];
}

int main(int count, char **words) {
  if (count != 4)
    fail("usage: bench_call_cost LIBRARY cpu|gpu first|first-full|whole|without-launches");
  real_launch = (__typeof__(real_launch))dlsym(RTLD_NEXT, "tombola_launch");
  const tombola_operator *op = find_sample(words[1]);
  bool first = strncmp(words[3], "first", strlen("first")) == 0;
  tombola_context *context;
  must(strcmp(words[2], "gpu") == 0 ? tombola_context_create_cuda(0, &context)
                                    : tombola_context_create_cpu(&context));

  static float row[LONG_ROW];
  row[7] = 100;
  void *row_memory, *token_memory;
  must(tombola_allocate(context, sizeof row, &row_memory));
  must(tombola_allocate(context, sizeof(int32_t), &token_memory));
  must(tombola_copy_to_device(context, row_memory, row, sizeof row));
  DLTensor logits = TOMBOLA_DENSE(context, row_memory, TOMBOLA_F32, 1, first ? LONG_ROW : SHORT_ROW);
  DLTensor tokens = TOMBOLA_DENSE(context, token_memory, TOMBOLA_I32, 1);
  static tombola_value arguments[TOMBOLA_MAX_ARGUMENTS];
  *(const DLTensor **)field(op, arguments, "logits") = &logits;
  *(const DLTensor **)field(op, arguments, "tokens") = &tokens;
  *(tombola_value *)field(op, arguments, "seed") = tombola_uint(1);
  *(tombola_value *)field(op, arguments, "position") = tombola_uint(0);
  *(tombola_value *)field(op, arguments, "temperature") = tombola_float(0.8);
  *(tombola_value *)field(op, arguments, "top_k") = tombola_int(50);
  *(tombola_value *)field(op, arguments, "top_p") = tombola_float(0.9);

  /* The request with the most code: a history and a log-probability, with no top-k. */
  void *history_memory, *logprob_memory;
  must(tombola_allocate(context, sizeof(int32_t), &history_memory));
  must(tombola_allocate(context, sizeof(float), &logprob_memory));
  must(tombola_copy_to_device(context, history_memory, &(int32_t){3}, sizeof(int32_t)));
  DLTensor history = TOMBOLA_DENSE(context, history_memory, TOMBOLA_I32, 1, 1);
  DLTensor logprob = TOMBOLA_DENSE(context, logprob_memory, TOMBOLA_F32, 1);
  if (strcmp(words[3], "first-full") == 0) {
    *(const DLTensor **)field(op, arguments, "history") = &history;
    *(const DLTensor **)field(op, arguments, "logprob") = &logprob;
    *(tombola_value *)field(op, arguments, "repetition_penalty") = tombola_float(1.1);
    *(tombola_value *)field(op, arguments, "top_k") = tombola_int(0);
  }

  double start = microseconds();
  must(tombola_call(context, op, arguments, op->arguments_size));
  must(tombola_synchronize(context));
  double first_call = microseconds() - start;
  int32_t token;
  must(tombola_copy_to_host(context, &token, token_memory, sizeof token));
  if (token != 7)
    fail("sample gave a wrong token");

  skip_launches = strcmp(words[3], "without-launches") == 0;
  printf("%f\n", first ? first_call : time_calls(context, op, arguments));
  tombola_context_destroy(context);
}
