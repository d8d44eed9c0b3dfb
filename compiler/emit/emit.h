/* The emitter turns IR into LLVM IR, for the host, for x86 kernels and for PTX alike. A group is threads
 * times lanes: one thread with a register's worth of lanes on x86, and many threads with a few on a GPU.
 *
 * A sweep is emitted twice: wide, where varying values are vectors and branches on them become masks, and
 * narrow for what is left over, or on AVX-512 as one register under a mask. In wide code the mask is never
 * empty where there is uniform work, which may therefore run unguarded. */
#ifndef TOMBOLAC_EMIT_H
#define TOMBOLAC_EMIT_H

#include "analysis/analysis.h"
#include "driver/options.h"
#include <llvm-c/Core.h>

enum { MAX_LANES = 128, GLOBAL_SPACE = 1, SHARED_SPACE = 3 };

typedef LLVMValueRef value;
typedef LLVMBasicBlockRef block;

/* The threads that run a group or a tile together. */
typedef struct team {
  value size, rank; /* i32 */
  value copy;       /* i32: which of the block's copies of its scratch is its own */
  value members;    /* i32: its lanes of the warp, as bits */
  value together;   /* i32: those, or the lanes of all teams that are sure to run the same code */
  unsigned span;    /* its threads within one warp */
  bool many_warps;
} team;

typedef struct emitted {
  value lanes; /* a scalar unless the value has a spread in wide code; a pointer for a buffer or a variable */
  value first; /* a stepping value's lane 0 */
  value loaded;            /* a wide LOAD on a GPU: the local that holds its words */
  value counted;           /* a SCAN's mask; its `first` is the sum of the earlier turns */
  value partial, seen_nan; /* an accumulator's vectors during a wide x86 loop */
} emitted;

typedef struct emitter {
  const analysis *program;
  const ir_instruction *code;
  const facts *of;
  target target;
  bool gpu;

  LLVMModuleRef module;
  LLVMBuilderRef builder, prologue;
  value function;
  emitted *values;
  value frame;          /* in host code */
  const value *kernels; /* in host code: each KERNEL's descriptor */
  bool launches_on_gpu; /* in host code */
  bool planning;        /* in host code: which of its two runs */

  team team;
  value threads_left; /* a local, in a kernel that dismisses threads */
  /* Lane l of a thread takes iteration first + l % width + l / width * width * team.span. */
  unsigned width, lanes;
  value mask; /* null when every lane is on */
  /* A GPU sweep in index order: all threads stay in step, under masks that may be empty. */
  bool in_step;
  bool has_waited; /* for the launch before, on every path to here */
  struct {
    block exit;
    value live; /* where a loop under a mask keeps its lanes */
  } loop;
  struct {
    value a, b, words;
  } product; /* the latest on AVX-512, whose other half may follow */
} emitter;

/* builder.c: small pieces of LLVM IR */
LLVMTypeRef build_scalar_type(unsigned type);
LLVMTypeRef build_lanes_type(LLVMTypeRef scalar, unsigned lanes);
unsigned build_lane_count(value x);
LLVMTypeRef build_type_like(value x, LLVMTypeRef scalar);
value build_i32(uint64_t number);
value build_i64(uint64_t number);
value build_integer_like(value x, uint64_t number);
value build_float_like(value x, double number);
value build_splat(emitter *e, value scalar, unsigned lanes);
value build_splatted(value x);
bool build_is_xor_or_sum(value x);
value build_lane(emitter *e, value x, unsigned lane);
value build_with_lane(emitter *e, value x, unsigned lane, value scalar);
value build_shuffle(emitter *e, value a, value b, const unsigned *picks, unsigned count);
value build_slice(emitter *e, value x, unsigned first, unsigned count, unsigned step);
value build_concatenation(emitter *e, const value *parts, unsigned count);
value build_any(emitter *e, value mask);
value build_first_lanes(emitter *e, value count, unsigned lanes);
value build_local(emitter *e, LLVMTypeRef type);
value build_read(emitter *e, value local);
value build_element(emitter *e, LLVMTypeRef type, value pointer, value offset);
value build_intrinsic(emitter *e, const char *name, const LLVMTypeRef *overloads, unsigned overload_count,
                      const value *arguments, unsigned count);
value build_math(emitter *e, const char *name, const value *arguments, unsigned count);
value build_call(emitter *e, const char *name, const value *arguments, unsigned count);
value build_constant(LLVMModuleRef module, value contents);
value build_string(LLVMModuleRef module, const char *text, size_t length);
void build_attribute(value function, const char *name, const char *text);
block build_block(emitter *e);
void build_enter(emitter *e, block next);    /* falls into `next` and goes on there */
block build_if(emitter *e, value condition); /* returns the block to enter afterwards; null always holds */
void build_mark_rare(block branching);       /* its branch is seldom taken */

/* Over i64, or over i32 that are not negative. */
typedef struct counted_loop {
  value index, step;
  block head, exit;
} counted_loop;
counted_loop build_for(emitter *e, value first, value end, value step);
void build_end_for(emitter *e, counted_loop loop);

#define BUILD(what, ...) LLVMBuild##what(e->builder, __VA_ARGS__, "")

/* flow.c */
void emit_region(emitter *e, ir_ref first, ir_ref end);
value emit_constant(emitter *e, const ir_instruction *in);
value emit_computation(emitter *e, ir_ref ref);
unsigned emit_lanes_of(const emitter *e, ir_ref ref);
value emit_operand(emitter *e, ir_ref ref, unsigned lanes);
value emit_lane_of(emitter *e, ir_ref ref, unsigned lane);
unsigned emit_lane_offset(const emitter *e, unsigned lane);
void emit_stepping(emitter *e, ir_ref ref, value first);

/* sweeps.c */
void emit_sweep(emitter *e, ir_ref ref);
void emit_tiles(emitter *e, ir_ref ref);
unsigned emit_register_lanes(const emitter *e);

/* arithmetic.c and conversions.c */
value emit_arithmetic(emitter *e, const ir_instruction *in, value a, value b, value c);
value emit_conversion(emitter *e, const ir_instruction *in, value x);

/* products.c */
value emit_half_in_wide_lanes(emitter *e, value a, value b, bool high);
value emit_interleaved_halves(emitter *e, const value *parts, unsigned run); /* null unless they are such */

/* pairs.c */
value emit_half_by_pairs(emitter *e, value a, value b, bool high);
value emit_transposed_words(emitter *e, const value *parts); /* four, interleaved */

/* memory.c */
value emit_scratch(emitter *e, ir_ref ref);
value emit_load(emitter *e, ir_ref ref);
void emit_store(emitter *e, ir_ref ref);
value emit_update(emitter *e, ir_ref ref);
void emit_masked_store(emitter *e, value address, value data, unsigned alignment, value mask);

/* packing.c */
bool emit_counts_lanes(const emitter *e, ir_ref scan);
value emit_lanes_on(emitter *e, value mask, LLVMTypeRef type);
bool emit_can_pack(const emitter *e, ir_ref ref);
void emit_packed_store(emitter *e, ir_ref ref);

/* accumulators.c */
value emit_accumulator(emitter *e, ir_ref ref);
void emit_accumulate(emitter *e, ir_ref ref);
void emit_open_partials(emitter *e, ir_ref sweep);
void emit_close_partials(emitter *e, ir_ref sweep);
value emit_total(emitter *e, ir_ref ref);
value emit_scan(emitter *e, ir_ref ref);
value emit_combine(emitter *e, ir_combine how, unsigned type, value a, value b);

/* warp.c: PTX's own instructions */
value warp_register(emitter *e, const char *name);
value warp_asm(emitter *e, const char *text, const char *constraints, LLVMTypeRef result,
               const value *arguments, unsigned count, bool touches_others);
value warp_shared(emitter *e, const char *name, LLVMTypeRef type, uint64_t count);
value warp_is_leader(emitter *e); /* null where one thread runs the code anyway */
void warp_wait_for_earlier_launch(emitter *e);
value warp_early_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes);
value warp_streaming_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes);
value warp_ballot(emitter *e, value flag);
void warp_keep_branch(emitter *e, value nonzero);
void warp_keep_threads(emitter *e, value count);
void warp_barrier(emitter *e);
value warp_broadcast(emitter *e, value x);
value warp_total(emitter *e, ir_combine how, unsigned type, value x, value identity, unsigned exchange);
value warp_prefix(emitter *e, value x, bool x_is_flag, value *total);
value warp_rank(emitter *e, value counter, value digit);

/* functions.c */
value emit_host(LLVMModuleRef module, const analysis *program, const char *name, const value *kernels,
                bool gpu);
value emit_kernel(LLVMModuleRef module, const analysis *program, ir_ref kernel, target target,
                  const char *name);
void emit_host_instruction(emitter *e, ir_ref ref);

#endif
