/* AVX2 has no registers for masks. Its comparisons give 32 bits a lane, and its blends take them. But LLVM
 * packs a mask into 128 bits wherever masks are combined or pass from block to block, and unpacks it for each
 * use, which can double a loop. So after the passes, which would undo it, such masks become vectors of i32:
 *
 *   m = and a, b    becomes    m = (and (sext a), (sext b)) < 0
 *
 * and the sext of such an m is the vector that it came from. */
#include "emit/emit.h"

enum { REGISTER_LANES = 8 };

static bool is_mask(value x) {
  LLVMTypeRef type = LLVMTypeOf(x);
  return LLVMGetTypeKind(type) == LLVMVectorTypeKind && LLVMGetElementType(type) == I1;
}

static unsigned narrowing_mark(void) {
  return LLVMGetMDKindIDInContext(build_context, "narrowing", sizeof "narrowing" - 1);
}

static void position_after(LLVMBuilderRef builder, value x) {
  value next = LLVMIsAArgument(x) ? LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(LLVMGetParamParent(x)))
                                  : LLVMGetNextInstruction(x);
  while (LLVMIsAPHINode(next))
    next = LLVMGetNextInstruction(next);
  LLVMPositionBuilderBefore(builder, next);
}

/* It stands beside the mask's definition, so that only the wide form leaves that block. */
static value widened(LLVMBuilderRef builder, value mask) {
  if (LLVMIsAInstruction(mask) || LLVMIsAArgument(mask))
    position_after(builder, mask);
  return LLVMBuildSExt(builder, mask, build_type_like(mask, I32), "");
}

static void replace_by_wide(LLVMBuilderRef builder, value mask, value wide) {
  position_after(builder, mask);
  value narrow = LLVMBuildICmp(builder, LLVMIntSLT, wide, LLVMConstNull(LLVMTypeOf(wide)), "");
  if (LLVMIsAInstruction(narrow))
    LLVMSetMetadata(narrow, narrowing_mark(),
                    LLVMMetadataAsValue(build_context, LLVMMDNodeInContext2(build_context, NULL, 0)));
  LLVMReplaceAllUsesWith(mask, narrow);
}

static void widen_phi(LLVMBuilderRef builder, value phi) {
  value wide = LLVMBuildPhi(builder, build_type_like(phi, I32), "");
  for (unsigned i = 0; i < LLVMCountIncoming(phi); i++) {
    block from = LLVMGetIncomingBlock(phi, i);
    unsigned first = 0;
    while (LLVMGetIncomingBlock(phi, first) != from) /* two edges from one block must bring one value */
      first++;
    value incoming =
        first < i ? LLVMGetIncomingValue(wide, first) : widened(builder, LLVMGetIncomingValue(phi, i));
    LLVMAddIncoming(wide, &incoming, &from, 1);
  }
  replace_by_wide(builder, phi, wide);
}

/* InstCombine writes `and` and `or` as selects. */
static value choose(LLVMBuilderRef builder, value select, const value *wide) {
  value condition = LLVMGetOperand(select, 0);
  if (!is_mask(condition))
    return LLVMBuildSelect(builder, condition, wide[1], wide[2], "");
  value yes = LLVMBuildFreeze(builder, wide[1], ""), no = LLVMBuildFreeze(builder, wide[2], "");
  if (LLVMIsNull(wide[2]))
    return LLVMBuildAnd(builder, wide[0], yes, "");
  if (wide[1] == LLVMConstAllOnes(LLVMTypeOf(yes)))
    return LLVMBuildOr(builder, wide[0], no, "");
  return LLVMBuildSelect(builder, condition, wide[1], wide[2], "");
}

static void widen_logic(LLVMBuilderRef builder, value in) {
  LLVMOpcode opcode = LLVMGetInstructionOpcode(in);
  if (!is_mask(in) || !LLVMGetFirstUse(in))
    return;
  if (opcode == LLVMPHI)
    widen_phi(builder, in);
  if (opcode != LLVMAnd && opcode != LLVMOr && opcode != LLVMXor && opcode != LLVMSelect &&
      opcode != LLVMFreeze)
    return;
  value wide[3] = {0};
  for (unsigned i = 0; i < (unsigned)LLVMGetNumOperands(in); i++)
    wide[i] = is_mask(LLVMGetOperand(in, i)) ? widened(builder, LLVMGetOperand(in, i)) : NULL;
  LLVMPositionBuilderBefore(builder, in);
  replace_by_wide(builder, in,
                  opcode == LLVMSelect   ? choose(builder, in, wide)
                  : opcode == LLVMFreeze ? LLVMBuildFreeze(builder, wide[0], "")
                                         : LLVMBuildBinOp(builder, opcode, wide[0], wide[1], ""));
}

/* Null unless replace_by_wide made the mask. */
static value wide_form(value mask) {
  return LLVMIsAInstruction(mask) && LLVMGetMetadata(mask, narrowing_mark()) ? LLVMGetOperand(mask, 0) : NULL;
}

static void skip_round_trip(LLVMBuilderRef builder, value in) {
  value wide = LLVMIsASExtInst(in) || LLVMIsAZExtInst(in) ? wide_form(LLVMGetOperand(in, 0)) : NULL;
  if (!wide)
    return;
  wide = LLVMBuildIntCast2(builder, wide, LLVMTypeOf(in), true, "");
  LLVMReplaceAllUsesWith(in, LLVMIsASExtInst(in) ? wide : LLVMBuildNeg(builder, wide, ""));
}

/* Whether any lane is on is asked of the union of a mask's registers, which then need no packing. */
static void unite_registers(LLVMBuilderRef builder, value in) {
  if (!LLVMIsAICmpInst(in) || !LLVMIsABitCastInst(LLVMGetOperand(in, 0)) ||
      !LLVMIsNull(LLVMGetOperand(in, 1)))
    return;
  LLVMIntPredicate predicate = LLVMGetICmpPredicate(in);
  value mask = LLVMGetOperand(LLVMGetOperand(in, 0), 0);
  if (!is_mask(mask) || build_lane_count(mask) <= REGISTER_LANES ||
      (predicate != LLVMIntEQ && predicate != LLVMIntNE))
    return;
  emitter *e = &(emitter){.builder = builder};
  value wide = wide_form(mask) ? wide_form(mask) : BUILD(SExt, mask, build_type_like(mask, I32));
  value any = build_slice(e, wide, 0, REGISTER_LANES, 1);
  for (unsigned first = REGISTER_LANES; first < build_lane_count(mask); first += REGISTER_LANES)
    any = BUILD(Or, any, build_slice(e, wide, first, REGISTER_LANES, 1));
  value bits = BUILD(BitCast, BUILD(ICmp, LLVMIntSLT, any, LLVMConstNull(LLVMTypeOf(any))), I8);
  LLVMReplaceAllUsesWith(in, BUILD(ICmp, predicate, bits, LLVMConstNull(I8)));
}

void emit_widen_masks(LLVMModuleRef module) {
  build_revise(module, widen_logic);
  build_revise(module, skip_round_trip);
  build_revise(module, unite_registers);
}
