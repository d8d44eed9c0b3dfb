/* Rematerialisation of the call's arguments. Host code reads hundreds of words of the frame, and LLVM would
 * load each once, spill it, and load it again. So after the passes, each use gets a load of its own. */
#include "emit/emit.h"

enum { MOST_STEPS = 3 };

/* The frame's dimensions and bindings never change during a call. InstCombine has made offsets count bytes.
 */
static bool addresses_argument(value x, value frame) {
  return LLVMIsAGetElementPtrInst(x) && LLVMGetOperand(x, 0) == frame &&
         LLVMIsAConstantInt(LLVMGetOperand(x, 1)) &&
         LLVMConstIntGetZExtValue(LLVMGetOperand(x, 1)) >= offsetof(tombola_frame, dimensions);
}

/* Whether x is a short chain of steps from such an address, each on its first operand. */
static bool is_repeatable(value x, value frame, unsigned steps) {
  if (addresses_argument(x, frame))
    return true;
  if (LLVMIsALoadInst(x))
    return addresses_argument(LLVMGetOperand(x, 0), frame);
  bool is_step = LLVMIsACastInst(x) || (LLVMIsACmpInst(x) && LLVMIsConstant(LLVMGetOperand(x, 1)));
  return steps && is_step && is_repeatable(LLVMGetOperand(x, 0), frame, steps - 1);
}

static value repeat(LLVMBuilderRef builder, value x) {
  if (!LLVMIsAInstruction(x))
    return x;
  value copy = LLVMInstructionClone(x);
  LLVMSetOperand(copy, 0, repeat(builder, LLVMGetOperand(x, 0)));
  LLVMInsertIntoBuilder(builder, copy);
  return copy;
}

static void erase_if_unused(value x) {
  while (LLVMIsAInstruction(x) && !LLVMGetFirstUse(x)) {
    value source = LLVMGetOperand(x, 0);
    LLVMInstructionEraseFromParent(x);
    x = source;
  }
}

static void repeat_operands(LLVMBuilderRef builder, value user, value frame) {
  LLVMPositionBuilderBefore(builder, user);
  for (unsigned i = 0; i < (unsigned)LLVMGetNumOperands(user); i++) {
    value x = LLVMGetOperand(user, i);
    if (is_repeatable(x, frame, MOST_STEPS)) {
      LLVMSetOperand(user, i, repeat(builder, x));
      erase_if_unused(x);
    }
  }
}

void emit_rematerialise_frame_reads(value host_function) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(build_context);
  value frame = LLVMGetParam(host_function, 0);
  for (LLVMBasicBlockRef block = LLVMGetFirstBasicBlock(host_function); block;
       block = LLVMGetNextBasicBlock(block))
    for (value in = LLVMGetFirstInstruction(block); in; in = LLVMGetNextInstruction(in))
      if (!LLVMIsAPHINode(in) && !is_repeatable(in, frame, MOST_STEPS))
        repeat_operands(builder, in, frame);
  LLVMDisposeBuilder(builder);
}
