/* A piece is one function for one target: a kernel, or an operator's host code. Each compiles to text in a
 * module of its own, so that pieces can compile side by side, and a GPU's driver compiles only those that a
 * program launches. */
#ifndef TOMBOLAC_PIECES_H
#define TOMBOLAC_PIECES_H

#include "analysis/analysis.h"
#include "driver/options.h"
#include <llvm-c/Core.h>

typedef struct piece_list {
  LLVMModuleRef library;
  product product;
  struct piece *pieces;
  size_t count, capacity;
} piece_list;

/* Both return what stands for the piece in the library. They keep their arguments, of which `kernels` has
 * each KERNEL's named descriptor. */
LLVMValueRef pieces_add_kernel(piece_list *list, const analysis *program, ir_ref kernel, target target,
                               const char *name);
LLVMValueRef pieces_add_host(piece_list *list, const analysis *program, const LLVMValueRef *kernels, bool gpu,
                             const char *name);

/* Compiles them into the library: x86 as assembly, and PTX as strings. --emit llvm and ptx print them. */
void pieces_compile(piece_list *list);

#endif
