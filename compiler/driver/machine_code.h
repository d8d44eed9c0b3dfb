/* Turns a GPU kernel's PTX into machine code with NVIDIA's ptxas. NVIDIA's fatbinary compresses that into a
 * fat binary, which the driver unpacks. Each target has its own, since the runtime must know whose code it
 * loaded: they differ in how they may be launched. */
#ifndef TOMBOLAC_MACHINE_CODE_H
#define TOMBOLAC_MACHINE_CODE_H

#include "driver/options.h"
#include "driver/tools.h"

typedef struct cuda_tool {
  const char *path; /* null if there is none */
  unsigned version; /* 1208 for CUDA 12.8 */
} cuda_tool;

typedef struct machine_code_plan {
  cuda_tool ptxas, fatbinary;
  bool assembles[MAX_TARGETS], drops_ptx[MAX_TARGETS]; /* by row of the table */
} machine_code_plan;

/* Looks for the tools, if any target wants them. */
machine_code_plan machine_code_prepare(const options *request);
/* For a target that the plan assembles. */
bytes machine_code_make(const machine_code_plan *plan, const target *gpu, const char *kernel,
                        const char *ptx);

#endif
