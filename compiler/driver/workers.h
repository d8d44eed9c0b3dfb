/* Shares jobs among processes, one for each core. Threads cannot share LLVM's global context. */
#ifndef TOMBOLAC_WORKERS_H
#define TOMBOLAC_WORKERS_H

#include <stddef.h>

typedef struct job {
  const char *name; /* for messages */
  size_t cost;      /* the costliest start first */
  const void *input;
  char *output;
} job;

/* Sets each job's output to `work(input)`, which runs in a copy of this process and so leaves no other trace.
 * If a worker fails, so does the compiler. */
void workers_run(job *jobs, size_t count, char *work(const void *input));

#endif
