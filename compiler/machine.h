/* LLVM's back ends: from a module to an object, assembly or PTX. Every CPU level shares one back end. */
#ifndef TOMBOLAC_MACHINE_H
#define TOMBOLAC_MACHINE_H

#include "options.h"
#include <llvm-c/Core.h>

LLVMModuleRef machine_module(target target);
void machine_optimise(LLVMModuleRef module, target target);
LLVMMemoryBufferRef machine_code(LLVMModuleRef module, target target, bool as_text);

#endif
