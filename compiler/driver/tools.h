/* Runs other programs: NVIDIA's assembler and its kin. Any thread may call these. */
#ifndef TOMBOLAC_TOOLS_H
#define TOMBOLAC_TOOLS_H

#include <stdbool.h>
#include <stddef.h>

/* Fresh memory, with a zero after the last byte. */
typedef struct bytes {
  char *data;
  size_t size;
} bytes;

typedef struct tool_result {
  bool succeeded;
  bytes output, errors;
} tool_result;

/* `words` ends with null. The streams are files in memory, which a tool may open as /dev/stdin and
 * /dev/stdout, so nothing is left on a disk however the compiler ends. */
tool_result tool_run(const char *const *words, bytes input);

/* What the tool prints, or null if it is missing or fails. */
char *tool_answer(const char *const *words);

#endif
