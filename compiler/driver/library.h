/* Gathers operators into one module for the host's CPU. It holds their descriptors, as tombola/abi.h lays
 * them out, which point to their compiled units. */
#ifndef TOMBOLAC_LIBRARY_H
#define TOMBOLAC_LIBRARY_H

#include "driver/units.h"
#include "frontend/frontend.h"

/* `programs` are the operator's, by TOMBOLA_HOST_ number. They must last until the units are compiled. */
void library_add(unit_list *units, const definition *op, const analysis *programs);
void library_add_catalog(LLVMModuleRef library, const translation *all);

#endif
