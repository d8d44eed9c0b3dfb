/* A compilation unit is one function for one target: a kernel, or an operator's host code. Each becomes text
 * in an LLVM module of its own. So units compile side by side, and a GPU's driver compiles only the kernels
 * that a program launches. */
#ifndef TOMBOLAC_UNITS_H
#define TOMBOLAC_UNITS_H

#include "analysis/analysis.h"
#include "driver/options.h"
#include <llvm-c/Core.h>

typedef struct unit {
  const analysis *program;
  const target *target;
  const char *name;
  bool in_cluster;
  ir_ref kernel;              /* 0 for host code, which has the next two */
  const char *const *kernels; /* the symbol of each KERNEL's descriptor */
  bool launches_on_gpu;

  /* units.c fills in the rest. */
  const char *symbol;
  LLVMValueRef stand_in;
  char *text;
} unit;

typedef struct unit_list {
  LLVMModuleRef library;
  const options *request;
  unit *units;
  size_t count, capacity;
} unit_list;

/* Returns what stands for the unit's code in the library. What the unit points to must last. */
LLVMValueRef units_add(unit_list *list, unit added);

/* Compiles them into the library: a CPU's as assembly, and PTX as strings. --emit llvm and ptx print them. */
void units_compile(unit_list *list);

#endif
