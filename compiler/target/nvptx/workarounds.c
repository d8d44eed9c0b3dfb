/* Ways around faults in LLVM's NVPTX back end and in ptxas. Each fault would make a GPU give other bits. */
#include "support.h"
#include "target/nvptx/nvptx.h"
#include <stdlib.h>
#include <string.h>

static bool is_float_zero(LLVMValueRef x) {
  LLVMBool loses = false;
  return LLVMIsAConstantFP(x) && LLVMConstRealGetDouble(x, &loses) == 0;
}

/* LLVM selects PTX's min for `x < 0 ? x : 0`, which gives -0 where the IR gives +0. It does that to floats
 * only. */
static bool is_choice_with_zero(LLVMValueRef in) {
  return LLVMIsASelectInst(in) &&
         (is_float_zero(LLVMGetOperand(in, 1)) || is_float_zero(LLVMGetOperand(in, 2)));
}

/* LLVM widens a shift that cannot overflow into a signed multiply, whose factor is negative for the top bit.
 */
static bool is_shift_to_top_bit(LLVMValueRef in) {
  if (LLVMGetInstructionOpcode(in) != LLVMShl)
    return false;
  LLVMValueRef count = LLVMGetOperand(in, 1);
  return LLVMIsAConstantInt(count) &&
         LLVMConstIntGetZExtValue(count) + 1 == LLVMGetIntTypeWidth(LLVMTypeOf(count));
}

static void mend(LLVMBuilderRef builder, LLVMValueRef in) {
  if (is_choice_with_zero(in))
    build_select_as_bits(builder, in);
  else if (is_shift_to_top_bit(in))
    LLVMSetNSW(in, false);
}

void workarounds_in_module(LLVMModuleRef module) {
  build_revise(module, mend);
}

/* ptxas negates 16 bits in a 32-bit register and then takes the result for sign-extended, so that -(-32768)
 * acts as 32768. It does so for abs, and for a subtraction from what it knows to be zero. This is mended in
 * the text, since LLVM narrows the wide form again. Returns whether it wrote the line. */
static bool widen_negation(FILE *out, const char *line) {
  char name[4], result[16], a[16], b[16];
  int fields = sscanf(line, " %3[a-z].s16 %15[^,], %15[^,;], %15[^;]", name, result, a, b);
  if (fields < 3 || !strstr("neg abs sub", name))
    return false;
  fprintf(out, "\t{ .reg .s32 wide<2>; cvt.s32.s16 wide0, %s; ", a);
  if (fields == 4)
    fprintf(out, "cvt.s32.s16 wide1, %s; ", b);
  fprintf(out, "%s.s32 wide0, wide0%s; cvt.u16.u32 %s, wide0; }\n", name, fields == 4 ? ", wide1" : "",
          result);
  return true;
}

char *workarounds_in_ptx(const char *ptx) {
  char *lines = support_format("%s", ptx), *mended = NULL;
  size_t size = 0;
  FILE *out = support_open_text(&mended, &size);
  for (char *rest = lines; rest && *rest;) {
    const char *line = strsep(&rest, "\n");
    if (!widen_negation(out, line))
      fprintf(out, "%s\n", line);
  }
  support_close_text(out);
  free(lines);
  return mended;
}
