/* Ways around faults in LLVM's NVPTX back end and in ptxas. Each would make a GPU give other bits. */
#ifndef TOMBOLAC_WORKAROUNDS_H
#define TOMBOLAC_WORKAROUNDS_H

#include <llvm-c/Core.h>

/* After the last pass that could undo them. */
void workarounds_in_module(LLVMModuleRef module);
/* Takes the buffer, and returns a new one. */
LLVMMemoryBufferRef workarounds_in_ptx(LLVMMemoryBufferRef ptx);

#endif
