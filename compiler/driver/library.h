/* Gathers operators into one x86 module: their descriptors, which point to the pieces of code. */
#ifndef TOMBOLAC_LIBRARY_H
#define TOMBOLAC_LIBRARY_H

#include "analysis/analysis.h"
#include "driver/units.h"
#include "frontend/frontend.h"

/* `programs` are the operator's for the CPU and the GPU. They must last until the pieces are compiled. */
void library_add(piece_list *pieces, const definition *op, const analysis programs[2],
                 const options *request);
void library_add_catalog(LLVMModuleRef library, const translation *all);

#endif
