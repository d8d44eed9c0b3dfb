/* A CPU's kernel: a function that runs a range of groups, one after another. See tombola_cpu_kernel. */
#include "target/cpu/cpu.h"
#include <stdlib.h>

static value compute_from_frame(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  uint64_t word = analyse_frame_word(e->program, ref);
  if (word)
    return emit_word(e, e->host.frame, word);
  if (in->opcode == IR_CONST)
    return emit_constant(e, in);
  value a = compute_from_frame(e, in->a);
  return emit_arithmetic(e, in, a, in->b ? compute_from_frame(e, in->b) : NULL, NULL);
}

static void receive_captures(emitter *e, ir_ref kernel) {
  unsigned count = 0;
  ir_ref *captures = analyse_captures(e->program, kernel, &count);
  value words = LLVMGetParam(e->function, 0);
  e->host.frame = BUILD(Load2, POINTER(0), emit_word_address(e, words, FIRST_CAPTURE + count));
  for (unsigned i = 0; i < count; i++) {
    if (analyse_follows_from_frame(e->program, captures[i]))
      e->values[captures[i]].lanes = compute_from_frame(e, captures[i]);
    else
      emit_captured(e, captures[i], emit_word(e, words, FIRST_CAPTURE + i));
  }
  free(captures);
}

void cpu_kernel(emitter *e, ir_ref kernel, const char *name) {
  emit_begin(e, name, LLVMFunctionType(VOID, (LLVMTypeRef[]){POINTER(0), I64, I64}, 3, false));
  build_attribute(e->function, "prefer-vector-width", "512");
  /* Otherwise spilled vectors straddle cache lines, in some runs and not in others. */
  build_attribute(e->function, "stackrealign", "");
  receive_captures(e, kernel);
  emit_host_constants(e, kernel);
  counted_loop loop = build_for(e, LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2), build_i64(1));
  e->values[kernel].lanes = loop.index;
  emit_region(e, kernel + 1, e->of[kernel].end);
  build_end_for(e, loop);
  LLVMBuildRetVoid(e->builder);
  emit_finish(e);
}
