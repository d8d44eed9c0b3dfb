/* LLVM compiles a GPU kernel once for all generations of GPU. Its own code is for the oldest, and the
 * emitter's inline PTX for the newest, so the rest is a matter of text. */
#ifndef TOMBOLAC_GENERATIONS_H
#define TOMBOLAC_GENERATIONS_H

#include "options.h"

/* Returns fresh text. */
char *generations_adapt(const char *ptx, target target);

#endif
