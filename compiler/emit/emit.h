/* What the files of this folder offer each other and the targets. Each calls only those listed before it. */
#ifndef TOMBOLAC_EMIT_H
#define TOMBOLAC_EMIT_H

#include "emit/builder.h"

/* values.c: an instruction's value, in the form that its user needs */
value emit_constant(emitter *e, const ir_instruction *in);
unsigned emit_lanes_of(const emitter *e, ir_ref ref);
value emit_operand(emitter *e, ir_ref ref, unsigned lanes);
value emit_lane_of(emitter *e, ir_ref ref, unsigned lane);
unsigned emit_lane_offset(const emitter *e, unsigned lane);
void emit_stepping(emitter *e, ir_ref ref, value first);

/* conversions.c and arithmetic.c */
value emit_conversion(emitter *e, const ir_instruction *in, value x);
value emit_arithmetic(emitter *e, const ir_instruction *in, value a, value b, value c);
value emit_computation(emitter *e, ir_ref ref);

/* accumulators.c */
value emit_identity(ir_combine how, unsigned type);
value emit_combine_numbers(emitter *e, ir_combine how, unsigned type, value a, value b);
value emit_combine(emitter *e, ir_combine how, unsigned type, value a, value b);
value emit_finished_total(emitter *e, unsigned type, value x);
bool emit_counts_lanes(const emitter *e, ir_ref scan);
value emit_scanned_term(emitter *e, ir_ref scan);
value emit_finished_scan(emitter *e, ir_ref scan, value before, value total);

/* bins.c */
void emit_bins(emitter *e, ir_ref ref);
void emit_bin_add(emitter *e, ir_ref ref, value counts);
void emit_bin_collect(emitter *e, ir_ref ref);

/* tables.c */
value emit_table_address(emitter *e, const ir_instruction *in);

/* memory.c */
typedef struct access {
  ir_ref ref;
  const ir_instruction *in;
  LLVMTypeRef type;           /* of an element */
  unsigned bytes, run, lanes; /* each of `lanes` lanes moves `run` elements of `bytes` bytes */
  value buffer;
  value data; /* what a store or an update writes; null for a load */
} access;
access emit_access(emitter *e, ir_ref ref);
value emit_lane_address(emitter *e, const access *at, unsigned lane);
bool emit_is_consecutive(const emitter *e, const access *at);
uint64_t emit_scratch_length(const ir_instruction *scratch);
typedef value element_reader(emitter *e, const access *at, value address, LLVMTypeRef type, unsigned count);
value emit_shared_load(emitter *e, const access *at, element_reader *read);
void emit_stored_parts(emitter *e, const access *at, value parts[IR_MAX_RUN]);
value emit_atomic(emitter *e, ir_combine how, unsigned type, value address, value x);

/* functions.c */
enum { FIRST_CAPTURE = 2 }; /* among a kernel's parameters: see tombola_cpu_kernel */
emitter emit_for(LLVMModuleRef module, const analysis *program, const target *target);
void emit_open_function(emitter *e, const char *name, LLVMTypeRef type);
void emit_close_function(emitter *e);
/* Those, for the one function of host code or of a kernel. */
void emit_begin(emitter *e, const char *name, LLVMTypeRef type);
void emit_finish(emitter *e);
value emit_word_address(emitter *e, value words, uint64_t index);
value emit_word(emitter *e, value words, uint64_t index);
void emit_captured(emitter *e, ir_ref ref, value word);
void emit_host_constants(emitter *e, ir_ref kernel);

/* blocks.c and launches.c */
value emit_blocks_worth_using(emitter *e, ir_ref kernel);
void emit_host_instruction(emitter *e, ir_ref ref);

/* outline.c */
void emit_inline_or_outlined(emitter *e, ir_ref region, void emit(emitter *e, ir_ref region));

/* flow.c */
void emit_region(emitter *e, ir_ref first, ir_ref end);

/* sweeps.c */
value emit_sweep_length(emitter *e, ir_ref sweep);
value emit_as_wide_as(emitter *e, value count, value x);
void emit_turns(emitter *e, ir_ref sweep, value first, value end, value step);

/* host.c. `kernels` has each KERNEL's descriptor. */
void emit_host(emitter *e, const char *name, const value *kernels, bool launches_on_gpu);
void emit_checked_host(emitter *e, value program);

/* wide_masks.c */
void emit_widen_masks(LLVMModuleRef module);

/* rematerialise.c */
void emit_rematerialise_frame_reads(value host_function);

#endif
