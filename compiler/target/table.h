/* The list of targets. */
#ifndef TOMBOLAC_TARGET_TABLE_H
#define TOMBOLAC_TARGET_TABLE_H

#include "target.h"
#include <stddef.h>

enum { MAX_TARGETS = 16 };

extern const device devices[2]; /* the CPU, then the GPU */
extern const target targets[];
extern const size_t target_count;

/* Null if there is none of that name. */
const target *target_named(const char *name);
/* The first target of a CPU's family, which runs on all its members. Host code is compiled for it. */
const target *target_for_host(const target *cpu);

#endif
