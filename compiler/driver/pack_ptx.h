/* Packs PTX for the runtime, in the format of runtime/packed_ptx.h. */
#ifndef TOMBOLAC_PACK_PTX_H
#define TOMBOLAC_PACK_PTX_H

#include "driver/tools.h"

/* It starts with a packed_ptx for each kernel. Unpacking that gives the same text, but for the numbers of its
 * registers and labels. */
bytes pack_ptx(const char *const *kernels, size_t count);

#endif
