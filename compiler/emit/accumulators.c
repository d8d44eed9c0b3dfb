/* What accumulators mean on every target. Each thread keeps its own part, and the parts meet only when the
 * total is read. A running sum is different: every thread holds the whole of it. */
#include "emit/emit.h"
#include <math.h>

value emit_identity(ir_combine how, unsigned type) {
  value zero = LLVMConstNull(build_scalar_type(type));
  bool minimum = how == IR_MINIMUM;
  if (!minimum && how != IR_MAXIMUM)
    return zero;
  if (ir_is_float(type))
    return build_float_like(zero, minimum ? INFINITY : -INFINITY);
  uint64_t highest = UINT64_MAX >> (64 - ir_bits(type) + ir_is_signed(type));
  return build_integer_like(zero, minimum ? highest : ~highest);
}

/* Ignores a NaN in b, and so is one instruction on a CPU. */
value emit_combine_numbers(emitter *e, ir_combine how, unsigned type, value a, value b) {
  static const unsigned opcodes[] = {
      [IR_SUM] = IR_ADD, [IR_MINIMUM] = IR_MIN, [IR_MAXIMUM] = IR_MAX, [IR_UNION] = IR_OR};
  return emit_arithmetic(e, &(ir_instruction){.opcode = opcodes[how], .type = type}, b, a, NULL);
}

value emit_combine(emitter *e, ir_combine how, unsigned type, value a, value b) {
  value result = emit_combine_numbers(e, how, type, a, b);
  return ir_is_float(type) ? BUILD(Select, BUILD(FCmp, LLVMRealUNO, b, b), b, result) : result;
}

/* Which of -0 and +0 wins an extreme depends on the order, so both become +0. */
value emit_finished_total(emitter *e, unsigned type, value x) {
  return ir_is_float(type) ? BUILD(FAdd, x, build_float_like(x, 0)) : x;
}

/* Whether it is a SCAN that adds 1, for which counting the bits of the mask is enough. */
bool emit_counts_lanes(const emitter *e, ir_ref scan) {
  const ir_instruction *term = &e->code[e->code[scan].b];
  return e->code[scan].opcode == IR_SCAN && term->opcode == IR_CONST && term->immediate == 1;
}

/* Zero in the lanes that are off. */
value emit_scanned_term(emitter *e, ir_ref scan) {
  value x = emit_operand(e, e->code[scan].b, e->lanes);
  return e->mask ? BUILD(Select, e->mask, x, LLVMConstNull(LLVMTypeOf(x))) : x;
}

/* `before` sums this turn's terms ahead of each lane, and `total` all of them. */
value emit_finished_scan(emitter *e, ir_ref scan, value before, value total) {
  value running = e->values[e->code[scan].a].lanes, so_far = build_read(e, running);
  e->values[scan].first = so_far;
  e->values[scan].counted = e->mask;
  LLVMBuildStore(e->builder, BUILD(Add, so_far, total), running);
  return BUILD(Add, build_splat(e, so_far, e->lanes), before);
}
