/* Host code reads hundreds of words of the frame. LLVM would load each once, spill it, and load it again. */
#ifndef TOMBOLAC_REREADING_H
#define TOMBOLAC_REREADING_H

#include <llvm-c/Core.h>

/* In optimised host code, reads an argument's word anew at each use, and repeats tests of it there. */
void rereading_in_host(LLVMValueRef function);

#endif
