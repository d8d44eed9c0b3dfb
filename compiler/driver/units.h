/* A compilation unit is one function for one target: a kernel, or an operator's host code. Each becomes text
 * in an LLVM module of its own. So units compile side by side, and a GPU's driver loads only the kernels
 * that a program launches. */
#ifndef TOMBOLAC_UNITS_H
#define TOMBOLAC_UNITS_H

#include "analysis/analysis.h"
#include "driver/machine_code.h"
#include <llvm-c/Core.h>

/* What stands for a unit in the library: a function or PTX, and a GPU's machine code. */
typedef struct unit_symbols {
  LLVMValueRef code, machine_code;
} unit_symbols;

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
  unit_symbols stand_ins;
  char *text;
  bytes machine_code;
} unit;

typedef struct unit_list {
  LLVMModuleRef library;
  const options *request;
  unit *units;
  size_t count, capacity;
} unit_list;

/* What the unit points to must last. */
unit_symbols units_add(unit_list *list, unit added);

/* Compiles them into the library: a CPU's as assembly, and a GPU's as data. --emit llvm and ptx print them.
 */
void units_compile(unit_list *list);

#endif
