/* Operators that are built from the same library have many outlined parts and constant tables in common. So
 * on a CPU each of those is named by a hash of its assembly and stands in a COMDAT group, of which a linker
 * keeps one copy. A part's own name stays as a local symbol, for profilers. */
#ifndef TOMBOLAC_SHARING_H
#define TOMBOLAC_SHARING_H

#include <llvm-c/Core.h>
#include <stdio.h>

/* Before code generation: gives stand-in names to all that the module defines, but for the kernel itself. */
void sharing_prepare(LLVMModuleRef module, LLVMValueRef kernel);

/* Writes a module's assembly, so that it can follow that of other modules in one object. `number` tells the
 * modules apart. `defined` starts as null, and remembers what the object has already. */
void sharing_append(FILE *out, const char *assembly, size_t number, void **defined);

#endif
