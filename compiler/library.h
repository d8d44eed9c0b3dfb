/* Gathers operators into one x86 module: their host code, CPU kernels, embedded PTX and descriptors. */
#ifndef TOMBOLAC_LIBRARY_H
#define TOMBOLAC_LIBRARY_H

#include "analysis.h"
#include "frontend.h"
#include <llvm-c/Core.h>

/* `programs` are the operator's for the CPU and the GPU. With --emit llvm or ptx, this prints the GPU's. */
void library_add(LLVMModuleRef library, const definition *op, const analysis programs[2],
                 const options *request);
void library_add_catalog(LLVMModuleRef library, const translation *all);

#endif
