#include "support.h"

#include <stdarg.h>
#include <stdlib.h>

void *support_zeroed(size_t count, size_t size) {
  void *memory = calloc(count ? count : 1, size);
  if (!memory)
    support_fail("out of memory");
  return memory;
}

void *support_resized(void *memory, size_t count, size_t size) {
  memory = reallocarray(memory, count, size);
  if (!memory)
    support_fail("out of memory");
  return memory;
}

char *support_format(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  char *text = NULL;
  int length = vasprintf(&text, format, arguments);
  va_end(arguments);
  if (length < 0)
    support_fail("out of memory");
  return text;
}

FILE *support_open_text(char **text, size_t *size) {
  FILE *file = open_memstream(text, size);
  if (!file)
    support_fail("out of memory");
  return file;
}

void support_close_text(FILE *file) {
  if (ferror(file) || fclose(file) != 0)
    support_fail("out of memory");
}

void support_fail(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("tombolac: error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputc('\n', stderr);
  va_end(arguments);
  exit(1);
}

void support_bug(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  fputs("tombolac: internal error: ", stderr);
  vfprintf(stderr, format, arguments);
  fputs("\nThis is a bug in the compiler, not in your definition. Please report it.\n", stderr);
  va_end(arguments);
  exit(3);
}
