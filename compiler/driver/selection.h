/* Which targets a run compiles for: what --targets and --cpu ask for, and what this machine has. */
#ifndef TOMBOLAC_SELECTION_H
#define TOMBOLAC_SELECTION_H

#include "target/table.h"

typedef struct selection {
  bool compiles[MAX_TARGETS], assembles[MAX_TARGETS]; /* by row of the table */
  const target *host;
  bool checked;
} selection;

/* `list` has commas between its names. `cpu` is a family's name, or null. Only `native` looks for GPUs
 * without `looks_for_gpus`. */
selection select_targets(const char *list, const char *cpu, bool looks_for_gpus);

#endif
