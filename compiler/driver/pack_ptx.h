/* Packs PTX for the runtime, in the format of runtime/packed_ptx.h. */
#ifndef TOMBOLAC_PACK_PTX_H
#define TOMBOLAC_PACK_PTX_H

#include "driver/tools.h"

/* Unpacking gives the same text, but for the numbers of its registers and labels. */
bytes pack_ptx(const char *ptx);

#endif
