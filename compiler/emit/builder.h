/* Short ways to build LLVM IR. One lane is always a scalar, never a vector of one, so narrow code stays
 * plain. */
#ifndef TOMBOLAC_BUILDER_H
#define TOMBOLAC_BUILDER_H

#include "emit/emitter.h"

/* LLVM's types and constants belong to a context, which only one thread may use. */
extern _Thread_local LLVMContextRef build_context;

/* These use the global context, and so would break in ways that depend on the threads' timing. */
#pragma GCC poison LLVMGetGlobalContext LLVMIntType LLVMInt1Type LLVMInt8Type LLVMInt16Type LLVMInt32Type
#pragma GCC poison LLVMInt64Type LLVMHalfType LLVMFloatType LLVMDoubleType LLVMVoidType LLVMStructType
#pragma GCC poison LLVMConstStruct LLVMConstString LLVMCreateBuilder LLVMAppendBasicBlock

#define INTEGER(bits) LLVMIntTypeInContext(build_context, bits)
#define I1 INTEGER(1)
#define I8 INTEGER(8)
#define I16 INTEGER(16)
#define I32 INTEGER(32)
#define I64 INTEGER(64)
#define F16 LLVMHalfTypeInContext(build_context)
#define F32 LLVMFloatTypeInContext(build_context)
#define F64 LLVMDoubleTypeInContext(build_context)
#define VOID LLVMVoidTypeInContext(build_context)
#define POINTER(space) LLVMPointerTypeInContext(build_context, space)

/* BUILD(Add, a, b) is LLVMBuildAdd, at the place of the emitter `e`. */
#define BUILD(what, ...) LLVMBuild##what(e->builder, __VA_ARGS__, "")

/* Types and constants. "Like x" means with as many lanes as x. */
LLVMTypeRef build_scalar_type(unsigned type);
LLVMTypeRef build_lanes_type(LLVMTypeRef scalar, unsigned lanes);
LLVMTypeRef build_type_like(value x, LLVMTypeRef scalar);
value build_i32(uint64_t number);
value build_i64(uint64_t number);
value build_integer_like(value x, uint64_t number);
value build_float_like(value x, double number);
value build_constant(LLVMModuleRef module, value contents); /* a global that holds them */
value build_string(LLVMModuleRef module, const char *text, size_t length);
void build_keep(LLVMModuleRef module, value global);

/* Vectors */
unsigned build_lane_count(value x);
value build_splat(emitter *e, value scalar, unsigned lanes);
value build_splatted(value x);
bool build_is_xor_or_sum(value x);
value build_lane(emitter *e, value x, unsigned lane);
value build_with_lane(emitter *e, value x, unsigned lane, value scalar);
value build_shuffle(emitter *e, value a, value b, const unsigned *picks, unsigned count);
value build_slice(emitter *e, value x, unsigned first, unsigned count, unsigned step);
value build_concatenation(emitter *e, const value *parts, unsigned count);
value build_interleaving(emitter *e, const value *parts, unsigned count);
value build_any(emitter *e, value mask);
value build_lanes_on(emitter *e, value mask, LLVMTypeRef type);
value build_first_lanes(emitter *e, value count, unsigned lanes);

/* Memory. A local is a stack slot, which LLVM turns into registers. */
value build_local(emitter *e, LLVMTypeRef type);
value build_local_holding(emitter *e, value x);
value build_read(emitter *e, value local);
value build_element(emitter *e, LLVMTypeRef type, value pointer, value offset);
value build_transfer(emitter *e, value address, LLVMTypeRef type, value data, unsigned alignment);

/* Calls */
value build_intrinsic(emitter *e, const char *name, const LLVMTypeRef *overloads, unsigned overload_count,
                      const value *arguments, unsigned count);
value build_math(emitter *e, const char *name, const value *arguments, unsigned count);
value build_call(emitter *e, const char *name, const value *arguments, unsigned count);
void build_attribute(value function, const char *name, const char *text);

/* Mending a finished module. `revise` gets each instruction, with the builder placed before it. */
void build_revise(LLVMModuleRef module, void (*revise)(LLVMBuilderRef builder, value in));
/* Makes a select of floats one of integers, which no back end takes for a minimum or maximum. */
void build_select_as_bits(LLVMBuilderRef builder, value select);

/* Control flow */
block build_block(emitter *e);
void build_enter(emitter *e, block next);      /* falls into `next` and goes on there */
block build_if(emitter *e, value condition);   /* returns the block to enter afterwards; null always holds */
block build_else(emitter *e, block otherwise); /* takes and returns such a block */
void build_mark_rare(block branching);         /* its branch is seldom taken */

/* Over i64, or over i32 that are not negative. */
typedef struct counted_loop {
  value index, end, step;
  block head, exit;
} counted_loop;
counted_loop build_for(emitter *e, value first, value end, value step);
void build_end_for(emitter *e, counted_loop loop);

#endif
