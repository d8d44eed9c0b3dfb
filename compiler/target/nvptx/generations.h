/* LLVM compiles most GPU kernels once for all generations of GPU. Its own code is for the oldest, and the
 * emitter's inline PTX for the newest, so the rest is a matter of text. */
#ifndef TOMBOLAC_GENERATIONS_H
#define TOMBOLAC_GENERATIONS_H

#include "analysis/analysis.h"
#include "driver/options.h"

/* The target to emit a kernel for, so that its text adapts to `wanted` at no loss. */
target generations_source(const analysis *program, ir_ref kernel, target wanted);

/* Returns fresh text. */
char *generations_adapt(const char *ptx, target target);

#endif
