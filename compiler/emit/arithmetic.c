/* The opcodes that compute. None can trap, since lanes that are masked off run them on whatever they hold. */
#include "emit/emit.h"
#include "ir/opcodes.h"
#include "support.h"

static value compare(emitter *e, unsigned opcode, unsigned type, value a, value b) {
  static const LLVMRealPredicate real[] = {LLVMRealOEQ, LLVMRealUNE, LLVMRealOLT, LLVMRealOLE};
  static const LLVMIntPredicate with_sign[] = {LLVMIntEQ, LLVMIntNE, LLVMIntSLT, LLVMIntSLE};
  static const LLVMIntPredicate without_sign[] = {LLVMIntEQ, LLVMIntNE, LLVMIntULT, LLVMIntULE};
  if (ir_is_float(type))
    return BUILD(FCmp, real[opcode - IR_EQ], a, b);
  return BUILD(ICmp, (ir_is_signed(type) ? with_sign : without_sign)[opcode - IR_EQ], a, b);
}

static value quotient(emitter *e, bool is_signed, value a, value b) {
  value zero = build_integer_like(a, 0), one = build_integer_like(a, 1), by_zero = BUILD(IsNull, b);
  if (!is_signed)
    return BUILD(Select, by_zero, zero, BUILD(UDiv, a, BUILD(Select, by_zero, one, b)));
  value could_trap =
      BUILD(ICmp, LLVMIntULE, BUILD(Add, b, one), one); /* 0 and -1, where a * b is the answer */
  value divisor = BUILD(Select, could_trap, one, b), truncated = BUILD(SDiv, a, divisor);
  value rest = BUILD(Sub, a, BUILD(Mul, truncated, divisor));
  value rounded_up = BUILD(And, BUILD(IsNotNull, rest), BUILD(ICmp, LLVMIntSLT, BUILD(Xor, a, b), zero));
  return BUILD(Select, could_trap, BUILD(Mul, a, b),
               BUILD(Sub, truncated, BUILD(ZExt, rounded_up, LLVMTypeOf(a))));
}

static value low_word(emitter *e, value x) {
  return BUILD(And, x, build_integer_like(x, UINT32_MAX));
}

static value high_word(emitter *e, value x) {
  return BUILD(LShr, x, build_integer_like(x, 32));
}

/* Vector units multiply no more than 32 by 32 bits. */
static value half_by_words(emitter *e, value a, value b, bool high) {
  value a0 = low_word(e, a), a1 = high_word(e, a), b0 = low_word(e, b), b1 = high_word(e, b);
  value lowest = BUILD(Mul, a0, b0), middle = BUILD(Add, BUILD(Mul, a1, b0), high_word(e, lowest));
  value other = BUILD(Add, BUILD(Mul, a0, b1), low_word(e, middle));
  if (high)
    return BUILD(Add, BUILD(Add, BUILD(Mul, a1, b1), high_word(e, middle)), high_word(e, other));
  return BUILD(Or, BUILD(Shl, other, build_integer_like(a, 32)), low_word(e, lowest));
}

static value product_half(emitter *e, unsigned bits, value a, value b, bool high) {
  if (!e->gpu && bits == 64 && build_lane_count(a) > 1)
    return half_by_words(e, a, b, high);
  LLVMTypeRef wide = build_type_like(a, INTEGER(2 * bits));
  value product = BUILD(Mul, BUILD(ZExt, a, wide), BUILD(ZExt, b, wide));
  return BUILD(Trunc, BUILD(LShr, product, build_integer_like(product, high ? bits : 0)), LLVMTypeOf(a));
}

static value float_arithmetic(emitter *e, const ir_instruction *in, value a, value b, value c) {
  switch (in->opcode) {
  case IR_ADD: return BUILD(FAdd, a, b);
  case IR_SUB: return BUILD(FSub, a, b);
  case IR_MUL: return BUILD(FMul, a, b);
  case IR_DIV: return BUILD(FDiv, a, b);
  case IR_NEG: return BUILD(FNeg, a);
  case IR_ABS: return build_math(e, "llvm.fabs", &a, 1);
  case IR_SQRT: return build_math(e, "llvm.sqrt", &a, 1);
  case IR_FLOOR: return build_math(e, "llvm.floor", &a, 1);
  case IR_ROUND: return build_math(e, "llvm.rint", &a, 1);
  case IR_FMA: return build_math(e, "llvm.fma", (value[]){a, b, c}, 3);
  default: support_bug("no code for %s of floats", opcodes[in->opcode].name);
  }
}

/* Ciphers add mixed words to a counter, round after round. LLVM's loop passes would spend seconds following
 * such sums, and make them worse. They do not look through a freeze. */
static value integer_sum(emitter *e, const ir_instruction *in, value a, value b) {
  bool mixed = e->code[in->a].opcode == IR_XOR || e->code[in->b].opcode == IR_XOR;
  value sum = BUILD(Add, a, b);
  return mixed && !LLVMIsConstant(sum) ? BUILD(Freeze, sum) : sum;
}

static value integer_arithmetic(emitter *e, const ir_instruction *in, value a, value b) {
  bool is_signed = ir_is_signed(in->type);
  unsigned bits = ir_bits(in->type);
  value never_poison = LLVMConstNull(I1);
  if (in->opcode == IR_SHL || in->opcode == IR_SHR)
    b = BUILD(And, b, build_integer_like(b, bits - 1));
  switch (in->opcode) {
  case IR_ADD: return integer_sum(e, in, a, b);
  case IR_SUB: return BUILD(Sub, a, b);
  case IR_MUL: return BUILD(Mul, a, b);
  case IR_DIV: return quotient(e, is_signed, a, b);
  case IR_MOD: return BUILD(Sub, a, BUILD(Mul, quotient(e, is_signed, a, b), b));
  case IR_MUL_LOW:
  case IR_MUL_HIGH: return product_half(e, bits, a, b, in->opcode == IR_MUL_HIGH);
  case IR_NEG: return BUILD(Neg, a);
  case IR_ABS: return is_signed ? build_math(e, "llvm.abs", (value[]){a, never_poison}, 2) : a;
  case IR_AND: return BUILD(And, a, b);
  case IR_OR: return BUILD(Or, a, b);
  case IR_XOR: return BUILD(Xor, a, b);
  case IR_SHL: return BUILD(Shl, a, b);
  case IR_SHR: return is_signed ? BUILD(AShr, a, b) : BUILD(LShr, a, b);
  case IR_ROTL: return build_math(e, "llvm.fshl", (value[]){a, a, b}, 3);
  case IR_POPCOUNT: return build_math(e, "llvm.ctpop", &a, 1);
  case IR_LEADING_ZEROS: return build_math(e, "llvm.ctlz", (value[]){a, never_poison}, 2);
  default: support_bug("no code for %s of integers", opcodes[in->opcode].name);
  }
}

value emit_arithmetic(emitter *e, const ir_instruction *in, value a, value b, value c) {
  value better = e->backend->arithmetic ? e->backend->arithmetic(e, in, a, b) : NULL;
  if (better)
    return better;
  switch (in->opcode) {
  case IR_EQ:
  case IR_NE:
  case IR_LT:
  case IR_LE: return compare(e, in->opcode, e->code[in->a].type, a, b);
  case IR_MIN: return BUILD(Select, compare(e, IR_LT, in->type, a, b), a, b);
  case IR_MAX: return BUILD(Select, compare(e, IR_LT, in->type, b, a), a, b);
  case IR_SELECT: return BUILD(Select, a, b, c);
  case IR_CONVERT:
  case IR_TRUNCATE:
  case IR_BITCAST:
  case IR_CANONICAL: return emit_conversion(e, in, a);
  default: return ir_is_float(in->type) ? float_arithmetic(e, in, a, b, c) : integer_arithmetic(e, in, a, b);
  }
}

static bool fits_32_bits(const emitter *e, ir_ref ref) {
  interval range = e->of[ref].range;
  unsigned type = e->code[ref].type;
  return !ref || type == IR_BOOL ||
         (ir_is_integer(type) && ir_bits(type) == 64 && range.highest <= INT32_MAX &&
          range.lowest >= (ir_is_signed(type) ? INT32_MIN : 0));
}

static bool can_narrow(const emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  switch (in->opcode) {
  case IR_SHL:
  case IR_SHR:
    if (e->of[in->b].range.lowest < 0 || e->of[in->b].range.highest >= 32)
      return false;
    /* fall through */
  case IR_ADD:
  case IR_SUB:
  case IR_MUL:
  case IR_DIV:
  case IR_MIN:
  case IR_MAX:
  case IR_AND:
  case IR_EQ:
  case IR_NE:
  case IR_LT:
  case IR_LE:
    return e->code[in->a].type != IR_BOOL && fits_32_bits(e, ref) && fits_32_bits(e, in->a) &&
           fits_32_bits(e, in->b);
  default: return false;
  }
}

/* In 32 bits where that gives the same and costs less. */
static value compute(emitter *e, ir_ref ref, value a, value b, value c) {
  ir_instruction in = e->code[ref];
  if (!(e->gpu || build_lane_count(a) > 1) || !can_narrow(e, ref))
    return emit_arithmetic(e, &in, a, b, c);
  LLVMTypeRef wide = LLVMTypeOf(a), narrow = build_type_like(a, I32);
  if (in.type != IR_BOOL)
    in.type = ir_is_signed(in.type) ? TOMBOLA_I32 : TOMBOLA_U32;
  value result = emit_arithmetic(e, &in, BUILD(Trunc, a, narrow), BUILD(Trunc, b, narrow), NULL);
  return in.type == IR_BOOL ? result : BUILD(IntCast2, result, wide, e->of[ref].range.lowest < 0);
}

/* In a rare arm, a CPU's kernel reads the call's frame where it stands. Otherwise every call would copy to
 * the stack what almost none needs, such as the folds of each tensor. */
static value operand_of(emitter *e, ir_ref ref, ir_ref operand, unsigned lanes) {
  ir_ref branch = e->of[ref].parent;
  uint64_t word = operand ? analyse_frame_word(e->program, operand) : 0;
  if (e->gpu || !word || !e->of[ref].level || !analyse_is_rare(e->program, branch) ||
      ref > e->of[branch].otherwise)
    return emit_operand(e, operand, lanes);
  return build_splat(e, emit_word(e, e->host.frame, word), lanes);
}

value emit_computation(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  if (e->of[ref].spread == STEPPING) {
    value b = in->b ? emit_lane_of(e, in->b, 0) : NULL;
    emit_stepping(e, ref, compute(e, ref, emit_lane_of(e, in->a, 0), b, NULL));
    return e->values[ref].lanes;
  }
  unsigned lanes = emit_lanes_of(e, ref);
  value a = in->opcode == IR_SELECT ? e->values[in->a].lanes : operand_of(e, ref, in->a, lanes);
  value b = operand_of(e, ref, in->b, lanes);
  return compute(e, ref, a, b, emit_operand(e, in->c, lanes));
}
