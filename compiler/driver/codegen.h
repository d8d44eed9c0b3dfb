/* Runs LLVM on a module: its passes, and then its back end. Each thread has a context and back ends of its
 * own. */
#ifndef TOMBOLAC_CODEGEN_H
#define TOMBOLAC_CODEGEN_H

#include "target.h"
#include <llvm-c/Core.h>

/* Once, before any thread starts. */
void codegen_initialise(void);

/* An empty module, in this thread's build_context. */
LLVMModuleRef codegen_module(const target *target);
void codegen_optimise(LLVMModuleRef module, const target *target);
/* Assembly or PTX, as fresh text. */
char *codegen_text(LLVMModuleRef module, const target *target);
LLVMMemoryBufferRef codegen_object(LLVMModuleRef module, const target *target);

#endif
