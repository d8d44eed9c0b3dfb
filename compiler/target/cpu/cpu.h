/* Kernels for any CPU, in LLVM's portable vector code. A family of CPUs starts its backend from CPU_HOOKS,
 * and adds what its own instructions do better. */
#ifndef TOMBOLAC_CPU_H
#define TOMBOLAC_CPU_H

#include "emit/emit.h"

/* accumulators.c */
int64_t cpu_partials_capacity(const emitter *e, ir_ref sweep);
void cpu_open_partials(emitter *e, ir_ref sweep);
void cpu_close_partials(emitter *e, ir_ref sweep);
void cpu_accumulate(emitter *e, ir_ref ref);
value cpu_total(emitter *e, ir_ref ref);
value cpu_scan(emitter *e, ir_ref ref);

/* memory.c */
value cpu_scratch(emitter *e, ir_ref ref);
value cpu_load(emitter *e, ir_ref ref);
value cpu_update(emitter *e, ir_ref ref);
/* Puts the parts of a run in the order of memory, as build_interleaving does. */
typedef value cpu_interleaver(emitter *e, const value *parts, unsigned count);
void cpu_store(emitter *e, ir_ref ref, cpu_interleaver *interleave);
void cpu_masked_store(emitter *e, value address, value data, unsigned alignment, value mask);

/* sweeps.c and kernel.c */
void cpu_sweep(emitter *e, ir_ref ref);
void cpu_tiles(emitter *e, ir_ref ref);
void cpu_kernel(emitter *e, ir_ref kernel, const char *name);

/* All that a backend needs but `initialise` and `store`. */
#define CPU_HOOKS                                                                                            \
  .passes = "function(sroa,dce),mergefunc,function(" CLEAN_UP_PASSES("licm") "),constmerge", .preamble = "", \
  .kernel = cpu_kernel, .sweep = cpu_sweep, .tiles = cpu_tiles, .scratch = cpu_scratch, .load = cpu_load,    \
  .update = cpu_update, .accumulate = cpu_accumulate, .total = cpu_total, .scan = cpu_scan

#endif
