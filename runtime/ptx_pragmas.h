/* tombolac says how often each block of a kernel runs, in a pragma that needs PTX 9.0. Older drivers and
 * assemblers refuse that version, so the pragmas stand in comments until the text goes to one of CUDA 13. */
#ifndef TOMBOLA_PTX_PRAGMAS_H
#define TOMBOLA_PTX_PRAGMAS_H

#include <string.h>

#define COMMENTED_PRAGMA "//.pragma"

enum { FIRST_CUDA_WITH_PRAGMAS = 13 };

static inline void ptx_uncomment_pragmas(char *ptx) {
  char *number = strstr(ptx, ".version ") + strlen(".version ");
  number[0] = '9';
  number[2] = '0';
  for (char *comment = ptx; (comment = strstr(comment, COMMENTED_PRAGMA));)
    comment[0] = comment[1] = ' ';
}

#endif
