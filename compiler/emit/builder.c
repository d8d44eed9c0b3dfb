#include "emit/builder.h"

#include "support.h"
#include <string.h>

_Thread_local LLVMContextRef build_context;

LLVMTypeRef build_scalar_type(unsigned type) {
  return type == TOMBOLA_F32 ? F32 : type == TOMBOLA_F64 ? F64 : INTEGER(ir_bits(type));
}

LLVMTypeRef build_lanes_type(LLVMTypeRef scalar, unsigned lanes) {
  return lanes == 1 ? scalar : LLVMVectorType(scalar, lanes);
}

unsigned build_lane_count(value x) {
  LLVMTypeRef type = LLVMTypeOf(x);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind ? LLVMGetVectorSize(type) : 1;
}

LLVMTypeRef build_type_like(value x, LLVMTypeRef scalar) {
  return build_lanes_type(scalar, build_lane_count(x));
}

static LLVMTypeRef scalar_type_of(value x) {
  return build_lane_count(x) == 1 ? LLVMTypeOf(x) : LLVMGetElementType(LLVMTypeOf(x));
}

value build_i32(uint64_t number) {
  return LLVMConstInt(I32, (uint32_t)number, false);
}

value build_i64(uint64_t number) {
  return LLVMConstInt(I64, number, false);
}

static value repeated(value constant, unsigned lanes) {
  value copies[MAX_LANES];
  for (unsigned i = 0; i < lanes; i++)
    copies[i] = constant;
  return lanes == 1 ? constant : LLVMConstVector(copies, lanes);
}

value build_integer_like(value x, uint64_t number) {
  unsigned bits = LLVMGetIntTypeWidth(scalar_type_of(x));
  number &= bits < 64 ? (UINT64_C(1) << bits) - 1 : UINT64_MAX;
  return repeated(LLVMConstInt(scalar_type_of(x), number, false), build_lane_count(x));
}

value build_float_like(value x, double number) {
  return repeated(LLVMConstReal(scalar_type_of(x), number), build_lane_count(x));
}

value build_splat(emitter *e, value scalar, unsigned lanes) {
  if (lanes == 1)
    return scalar;
  value seed = build_with_lane(e, LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar), lanes)), 0, scalar);
  return build_slice(e, seed, 0, lanes, 0);
}

/* The scalar that `build_splat` made x of, or null. */
value build_splatted(value x) {
  if (LLVMIsConstant(x)) {
    value first = LLVMGetAggregateElement(x, 0);
    for (unsigned lane = 1; lane < build_lane_count(x); lane++)
      if (LLVMGetAggregateElement(x, lane) != first)
        return NULL;
    return first;
  }
  if (!LLVMIsAShuffleVectorInst(x) || !LLVMIsAInsertElementInst(LLVMGetOperand(x, 0)))
    return NULL;
  value seed = LLVMGetOperand(x, 0);
  for (unsigned lane = 0; lane < build_lane_count(x); lane++)
    if (LLVMGetMaskValue(x, lane) != 0)
      return NULL;
  return LLVMIsNull(LLVMGetOperand(seed, 2)) ? LLVMGetOperand(seed, 1) : NULL;
}

bool build_is_xor_or_sum(value x) {
  return LLVMIsAInstruction(x) &&
         (LLVMGetInstructionOpcode(x) == LLVMXor || LLVMGetInstructionOpcode(x) == LLVMAdd);
}

value build_lane(emitter *e, value x, unsigned lane) {
  return build_lane_count(x) == 1 ? x : BUILD(ExtractElement, x, build_i32(lane));
}

value build_with_lane(emitter *e, value x, unsigned lane, value scalar) {
  return build_lane_count(x) == 1 ? scalar : BUILD(InsertElement, x, scalar, build_i32(lane));
}

value build_shuffle(emitter *e, value a, value b, const unsigned *picks, unsigned count) {
  value mask[MAX_LANES * IR_MAX_RUN];
  for (unsigned i = 0; i < count; i++)
    mask[i] = build_i32(picks[i]);
  return BUILD(ShuffleVector, a, b, LLVMConstVector(mask, count));
}

value build_slice(emitter *e, value x, unsigned first, unsigned count, unsigned step) {
  if (count == 1)
    return build_lane(e, x, first);
  unsigned picks[MAX_LANES * IR_MAX_RUN];
  for (unsigned i = 0; i < count; i++)
    picks[i] = first + i * step;
  return build_shuffle(e, x, LLVMGetPoison(LLVMTypeOf(x)), picks, count);
}

/* Of equal parts. A count that is no power of two leaves spare lanes at the end. */
value build_concatenation(emitter *e, const value *parts, unsigned count) {
  if (count == 1)
    return parts[0];
  value pairs[MAX_LANES] = {0};
  unsigned lanes = build_lane_count(parts[0]), picks[MAX_LANES * IR_MAX_RUN];
  for (unsigned i = 0; i < 2 * lanes; i++)
    picks[i] = i;
  for (unsigned i = 0; i < count; i += 2) {
    value second = parts[i + 1 < count ? i + 1 : i];
    pairs[i / 2] = lanes == 1 ? build_with_lane(e, build_splat(e, parts[i], 2), 1, second)
                              : build_shuffle(e, parts[i], second, picks, 2 * lanes);
  }
  return build_concatenation(e, pairs, (count + 1) / 2);
}

/* Lane 0 of each part, then lane 1 of each, and so on. */
value build_interleaving(emitter *e, const value *parts, unsigned count) {
  unsigned lanes = build_lane_count(parts[0]), picks[MAX_LANES * IR_MAX_RUN];
  if (count == 1)
    return parts[0];
  for (unsigned i = 0; i < lanes * count; i++)
    picks[i] = i % count * lanes + i / count;
  value all = build_concatenation(e, parts, count);
  return build_shuffle(e, all, all, picks, lanes * count);
}

value build_any(emitter *e, value mask) {
  unsigned lanes = build_lane_count(mask);
  if (!e->gpu)
    return BUILD(IsNotNull, BUILD(BitCast, mask, INTEGER(lanes)));
  value any = build_lane(e, mask, 0);
  for (unsigned lane = 1; lane < lanes; lane++)
    any = BUILD(Or, any, build_lane(e, mask, lane));
  return any;
}

value build_lanes_on(emitter *e, value mask, LLVMTypeRef type) {
  value bits = BUILD(BitCast, mask, INTEGER(build_lane_count(mask)));
  return BUILD(IntCast2, build_math(e, "llvm.ctpop", &bits, 1), type, false);
}

/* The mask of the first `count` lanes, for an i32 count. */
value build_first_lanes(emitter *e, value count, unsigned lanes) {
  value numbers[MAX_LANES];
  for (unsigned lane = 0; lane < lanes; lane++)
    numbers[lane] = build_i32(lane);
  return BUILD(ICmp, LLVMIntSLT, LLVMConstVector(numbers, lanes), build_splat(e, count, lanes));
}

value build_local(emitter *e, LLVMTypeRef type) {
  return LLVMBuildAlloca(e->prologue, type, "");
}

value build_local_holding(emitter *e, value x) {
  value local = build_local(e, LLVMTypeOf(x));
  LLVMBuildStore(e->builder, x, local);
  return local;
}

value build_read(emitter *e, value local) {
  return BUILD(Load2, LLVMGetAllocatedType(local), local);
}

value build_element(emitter *e, LLVMTypeRef type, value pointer, value offset) {
  return BUILD(GEP2, type, pointer, &offset, 1);
}

/* Stores `data`, or loads a `type` if there is none. */
value build_transfer(emitter *e, value address, LLVMTypeRef type, value data, unsigned alignment) {
  value instruction = data ? LLVMBuildStore(e->builder, data, address) : BUILD(Load2, type, address);
  LLVMSetAlignment(instruction, alignment);
  return instruction;
}

value build_intrinsic(emitter *e, const char *name, const LLVMTypeRef *overloads, unsigned overload_count,
                      const value *arguments, unsigned count) {
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  if (!id)
    support_bug("this LLVM has no %s", name);
  value function = LLVMGetIntrinsicDeclaration(e->module, id, (LLVMTypeRef *)overloads, overload_count);
  return BUILD(Call2, LLVMGlobalGetValueType(function), function, (value *)arguments, count);
}

/* An intrinsic whose result has its first argument's type. */
value build_math(emitter *e, const char *name, const value *arguments, unsigned count) {
  LLVMTypeRef type = LLVMTypeOf(arguments[0]);
  return build_intrinsic(e, name, &type, 1, arguments, count);
}

/* A function of the runtime, which returns a status. */
value build_call(emitter *e, const char *name, const value *arguments, unsigned count) {
  LLVMTypeRef parameters[8];
  for (unsigned i = 0; i < count; i++)
    parameters[i] = LLVMTypeOf(arguments[i]);
  LLVMTypeRef type = LLVMFunctionType(I32, parameters, count, false);
  value function = LLVMGetNamedFunction(e->module, name);
  return BUILD(Call2, type, function ? function : LLVMAddFunction(e->module, name, type), (value *)arguments,
               count);
}

value build_constant(LLVMModuleRef module, value contents) {
  value global = LLVMAddGlobal(module, LLVMTypeOf(contents), "");
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, true);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, 8);
  return global;
}

value build_string(LLVMModuleRef module, const char *text, size_t length) {
  return build_constant(module, LLVMConstStringInContext2(build_context, text, length, false));
}

/* Says that something outside the module takes the global's address. Once in a module. */
void build_keep(LLVMModuleRef module, value global) {
  value kept = build_constant(module, LLVMConstArray2(LLVMTypeOf(global), &global, 1));
  LLVMSetLinkage(kept, LLVMAppendingLinkage);
  LLVMSetValueName(kept, "llvm.used");
  LLVMSetSection(kept, "llvm.metadata");
}

/* One of LLVM's own attributes if there is no text. */
void build_attribute(value function, const char *name, const char *text) {
  LLVMContextRef context = build_context;
  unsigned length = (unsigned)strlen(name);
  LLVMAttributeRef attribute =
      text ? LLVMCreateStringAttribute(context, name, length, text, (unsigned)strlen(text))
           : LLVMCreateEnumAttribute(context, LLVMGetEnumAttributeKindForName(name, length), 0);
  if (LLVMIsACallInst(function))
    LLVMAddCallSiteAttribute(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, attribute);
  else
    LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex, attribute);
}

block build_block(emitter *e) {
  return LLVMAppendBasicBlockInContext(build_context, e->function, "");
}

void build_enter(emitter *e, block next) {
  if (!next)
    return;
  LLVMBuildBr(e->builder, next);
  LLVMPositionBuilderAtEnd(e->builder, next);
}

block build_if(emitter *e, value condition) {
  if (!condition)
    return NULL;
  block taken = build_block(e), after = build_block(e);
  LLVMBuildCondBr(e->builder, condition, taken, after);
  LLVMPositionBuilderAtEnd(e->builder, taken);
  return after;
}

block build_else(emitter *e, block otherwise) {
  block after = build_block(e);
  LLVMBuildBr(e->builder, after);
  LLVMPositionBuilderAtEnd(e->builder, otherwise);
  return after;
}

void build_mark_rare(block branching) {
  value weights[] = {
      LLVMMDStringInContext(build_context, "branch_weights", (unsigned)strlen("branch_weights")),
      build_i32(1), build_i32(2000)};
  LLVMSetMetadata(LLVMGetBasicBlockTerminator(branching),
                  LLVMGetMDKindIDInContext(build_context, "prof", (unsigned)strlen("prof")),
                  LLVMMDNodeInContext(build_context, weights, 3));
}

static value is_below(emitter *e, value index, value end) {
  return BUILD(ICmp, LLVMTypeOf(end) == I64 ? LLVMIntSLT : LLVMIntULT, index, end);
}

/* The test stands before the loop and at its end. LLVM would move it there itself, but in time that grows
 * with the whole function for each loop. */
counted_loop build_for(emitter *e, value first, value end, value step) {
  counted_loop loop = {.end = end, .step = step, .exit = build_if(e, is_below(e, first, end))};
  block before = LLVMGetInsertBlock(e->builder);
  loop.head = build_block(e);
  build_enter(e, loop.head);
  loop.index = BUILD(Phi, LLVMTypeOf(first));
  LLVMAddIncoming(loop.index, &first, &before, 1);
  return loop;
}

void build_end_for(emitter *e, counted_loop loop) {
  value next = LLVMTypeOf(loop.step) == I64 ? BUILD(NSWAdd, loop.index, loop.step)
                                            : BUILD(NUWAdd, loop.index, loop.step);
  block last = LLVMGetInsertBlock(e->builder);
  LLVMAddIncoming(loop.index, &next, &last, 1);
  LLVMBuildCondBr(e->builder, is_below(e, next, loop.end), loop.head, loop.exit);
  LLVMPositionBuilderAtEnd(e->builder, loop.exit);
}

void build_revise(LLVMModuleRef module, void (*revise)(LLVMBuilderRef builder, value in)) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(build_context);
  for (value function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    for (block here = LLVMGetFirstBasicBlock(function); here; here = LLVMGetNextBasicBlock(here)) {
      for (value in = LLVMGetFirstInstruction(here); in; in = LLVMGetNextInstruction(in)) {
        LLVMPositionBuilderBefore(builder, in);
        revise(builder, in);
      }
    }
  }
  LLVMDisposeBuilder(builder);
}

void build_select_as_bits(LLVMBuilderRef builder, value select) {
  LLVMTypeRef type = LLVMTypeOf(select);
  unsigned width = type == build_type_like(select, F64) ? 64 : type == build_type_like(select, F32) ? 32 : 16;
  LLVMTypeRef bits = build_type_like(select, INTEGER(width));
  value yes = LLVMBuildBitCast(builder, LLVMGetOperand(select, 1), bits, "");
  value no = LLVMBuildBitCast(builder, LLVMGetOperand(select, 2), bits, "");
  value picked = LLVMBuildSelect(builder, LLVMGetOperand(select, 0), yes, no, "");
  LLVMReplaceAllUsesWith(select, LLVMBuildBitCast(builder, picked, type, ""));
}
