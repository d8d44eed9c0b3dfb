/* LLVM's back ends: from a module to an object, assembly or PTX. There is one for all CPUs, and one for all
 * GPUs. */
#ifndef TOMBOLAC_MACHINE_H
#define TOMBOLAC_MACHINE_H

#include "driver/options.h"
#include <llvm-c/Core.h>

LLVMModuleRef machine_module(target target);
void machine_optimise(LLVMModuleRef module, target target);
LLVMMemoryBufferRef machine_code(LLVMModuleRef module, target target, bool as_text);

#endif
