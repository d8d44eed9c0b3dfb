/* Writes the object, header and depfile. Each appears whole or not at all, and the object comes last, so a
 * build that is cut short runs again. */
#ifndef TOMBOLAC_OUTPUTS_H
#define TOMBOLAC_OUTPUTS_H

#include "driver/options.h"
#include "frontend/frontend.h"

void outputs_write(const options *request, const translation *source, const char *object, size_t object_size);

#endif
