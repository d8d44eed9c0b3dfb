/* Kernels for NVIDIA's GPUs. Each file calls only those listed before it. */
#ifndef TOMBOLAC_NVPTX_H
#define TOMBOLAC_NVPTX_H

#include "emit/emit.h"

enum { GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

/* instructions.c: single PTX instructions */
value ptx_register(emitter *e, const char *name);
value ptx_pure(emitter *e, const char *text, const char *constraints, LLVMTypeRef result,
               const value *arguments, unsigned count);
value ptx_collective(emitter *e, const char *text, const char *constraints, LLVMTypeRef result,
                     const value *arguments, unsigned count);
value ptx_pinned(emitter *e, const char *text, const char *constraints, LLVMTypeRef result,
                 const value *arguments, unsigned count);
value ptx_shared(emitter *e, const char *name, LLVMTypeRef type, uint64_t count);
void ptx_wait_for_earlier_launch(emitter *e);
void ptx_let_next_launch_start(emitter *e);
value ptx_early_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes);
value ptx_streaming_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes);
void ptx_keep_branch(emitter *e, value nonzero);
value ptx_combine(emitter *e, ir_combine how, unsigned type, value a, value b);
value ptx_arithmetic(emitter *e, const ir_instruction *in, value a, value b);

/* warp.c: what the threads of a warp do together */
value warp_is_leader(emitter *e); /* null where one thread runs the code anyway */
value warp_lane(emitter *e);
void warp_barrier(emitter *e);
value warp_shuffle(emitter *e, const char *mode, value x, value selector);
value warp_ballot(emitter *e, value flag);
value warp_reduce(emitter *e, ir_combine how, unsigned type, value x);
value warp_prefix(emitter *e, value x, bool x_is_flag, value *total);
value warp_sum_before(emitter *e, value x, value lane, value *total);
value warp_rank(emitter *e, value counter, value digit);

/* cluster.c: what the blocks of a group do together */
bool cluster_spans(const emitter *e, ir_ref ref); /* the fact, in the kernel for clusters */
void cluster_begin(emitter *e);
value cluster_blocks(emitter *e);
value cluster_has_many(emitter *e);
value cluster_block_after(emitter *e, value distance);
value cluster_is_first(emitter *e);
void cluster_barrier(emitter *e);
void cluster_meet(emitter *e);
value cluster_copy_in(emitter *e, value scratch, value owner); /* a generic pointer to that block's copy */
/* Each block offers `count` values, and lane b of every warp gets block b's, or `otherwise` if there is no
 * such block. The block's threads must have met since the exchange before. */
void cluster_exchange(emitter *e, value *parts, const value *otherwise, unsigned count);
void cluster_before_sweep(emitter *e, ir_ref sweep);
void cluster_after_sweep(emitter *e, ir_ref sweep);

/* accumulators.c */
value gpu_counted_lanes(emitter *e, ir_ref ref);
void gpu_accumulate(emitter *e, ir_ref ref);
value gpu_total(emitter *e, ir_ref ref);
value gpu_scan(emitter *e, ir_ref ref);

/* memory.c */
value gpu_scratch(emitter *e, ir_ref ref);
value gpu_load(emitter *e, ir_ref ref);
void gpu_store(emitter *e, ir_ref ref);
value gpu_update(emitter *e, ir_ref ref);

/* pressure.c */
void pressure_renew_inputs(emitter *e, ir_ref step);
void pressure_isolate(emitter *e, ir_ref sweep, void emit(emitter *e, ir_ref sweep));

/* sweeps.c */
void gpu_sweep(emitter *e, ir_ref ref); /* also over tiles */

/* kernel.c */
void gpu_synchronise(emitter *e, ir_ref ref);
void gpu_keep_threads(emitter *e, ir_ref ref);
void gpu_kernel(emitter *e, ir_ref kernel, const char *name);

/* layout.c */
void layout_write_frequencies(LLVMModuleRef module);
char *layout_for_ptxas(const char *ptx, unsigned version);

/* workarounds.c */
void workarounds_in_module(LLVMModuleRef module);
char *workarounds_in_ptx(const char *ptx);

#endif
