/* What every part of tombolac needs. It is a short-lived process, so running out of memory ends it. */
#ifndef TOMBOLAC_SUPPORT_H
#define TOMBOLAC_SUPPORT_H

#include <stddef.h>
#include <stdio.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

void *support_zeroed(size_t count, size_t size);
void *support_resized(void *memory, size_t count, size_t size);
__attribute__((format(printf, 1, 2))) char *support_format(const char *format, ...);
/* A file in memory. `text` and `size` hold its contents once it is closed. */
FILE *support_open_text(char **text, size_t *size);
void support_close_text(FILE *file);

/* The user's problem, and the compiler's own. */
__attribute__((format(printf, 1, 2))) _Noreturn void support_fail(const char *format, ...);
__attribute__((format(printf, 1, 2))) _Noreturn void support_bug(const char *format, ...);

#endif
