/* Rows of real logits with their prompts, as scripts/record-logits writes them. */
#ifndef RECORDING_H
#define RECORDING_H

#include <stdint.h>

typedef struct recording {
  int64_t rows, n;
  const float *logits;
  const char **prompts, **tokens;
} recording;

/* The result lasts as long as the program, which ends with a message if the file is not a recording. */
const recording *read_recording(const char *path);

#endif
