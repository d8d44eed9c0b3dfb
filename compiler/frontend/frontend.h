/* The Lua host: runs dsl/language on the definitions, and hands over what they record. */
#ifndef TOMBOLAC_FRONTEND_H
#define TOMBOLAC_FRONTEND_H

#include "ir/ir.h"
#include "target.h"

typedef struct frontend_request {
  const char **files, **folders;
  int file_count, folder_count;
  const char *prefix, *types;
  long time_limit;
  const device *devices;          /* the CPU and the GPU */
  bool hosts[TOMBOLA_HOST_COUNT]; /* which programs to stage */
} frontend_request;

/* A word of a descriptor: a number, or a pointer to text or to more words. */
typedef struct word {
  uint64_t number;
  const char *text;
  const struct word *list;
  size_t length;
} word;

typedef struct definition {
  const char *symbol;
  word descriptor;                         /* tombola_operator, up to `host` */
  ir_program programs[TOMBOLA_HOST_COUNT]; /* empty where no target needs one */
} definition;

typedef struct translation {
  definition *definitions;
  size_t definition_count;
  word files; /* every Lua file that went into it */
  const char *header, *reference, *plan;
} translation;

/* Both print a diagnostic and exit on an author's mistake. */
translation frontend_translate(const frontend_request *request);
_Noreturn void frontend_fail_at(const ir_program *program, ir_ref ref, const char *message);
void frontend_hint_at(const ir_program *program, ir_ref ref, const char *message);

#endif
