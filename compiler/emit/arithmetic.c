/* The opcodes that compute. Each is total, as lanes that are masked off run it on whatever they hold. */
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

static value half_by_words(emitter *e, value a, value b, bool high) {
  value a0 = low_word(e, a), a1 = high_word(e, a), b0 = low_word(e, b), b1 = high_word(e, b);
  value lowest = BUILD(Mul, a0, b0), middle = BUILD(Add, BUILD(Mul, a1, b0), high_word(e, lowest));
  value other = BUILD(Add, BUILD(Mul, a0, b1), low_word(e, middle));
  if (high)
    return BUILD(Add, BUILD(Add, BUILD(Mul, a1, b1), high_word(e, middle)), high_word(e, other));
  return BUILD(Or, BUILD(Shl, other, build_integer_like(a, 32)), low_word(e, lowest));
}

/* Both halves come from one instruction, which LLVM would split in two. */
static value half_by_mul_wide(emitter *e, value a, value b, bool high) {
  LLVMTypeRef halves = LLVMStructType((LLVMTypeRef[]){LLVMInt32Type(), LLVMInt32Type()}, 2, false);
  value result = a;
  for (unsigned lane = 0; lane < build_lane_count(a); lane++) {
    value both =
        warp_asm(e, "{ .reg .b64 product; mul.wide.u32 product, $2, $3; mov.b64 {$0, $1}, product; }",
                 "=r,=r,r,r", halves, (value[]){build_lane(e, a, lane), build_lane(e, b, lane)}, 2, false);
    result = build_with_lane(e, result, lane, BUILD(ExtractValue, both, high));
  }
  return result;
}

static value product_half(emitter *e, unsigned bits, value a, value b, bool high) {
  if (e->gpu && bits == 32)
    return half_by_mul_wide(e, a, b, high);
  if (!e->gpu && build_lane_count(a) > 1)
    return (bits == 64               ? half_by_words
            : e->target == TARGET_V3 ? emit_half_by_pairs
                                     : emit_half_in_wide_lanes)(e, a, b, high);
  LLVMTypeRef wide = build_type_like(a, LLVMIntType(2 * bits));
  value product = BUILD(Mul, BUILD(ZExt, a, wide), BUILD(ZExt, b, wide));
  return BUILD(Trunc, BUILD(LShr, product, build_integer_like(product, high ? bits : 0)), LLVMTypeOf(a));
}

static value approximate(emitter *e, uint64_t which, value x) {
  static const char *const instructions[] = {"sin.approx.f32 $0, $1;", "cos.approx.f32 $0, $1;",
                                             "lg2.approx.f32 $0, $1;", "ex2.approx.f32 $0, $1;"};
  for (unsigned lane = 0; lane < build_lane_count(x); lane++) {
    value argument = build_lane(e, x, lane);
    x = build_with_lane(e, x, lane,
                        warp_asm(e, instructions[which], "=f,f", LLVMFloatType(), &argument, 1, false));
  }
  return x;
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
  case IR_APPROXIMATE: return approximate(e, in->immediate, a);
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
  value never_poison = LLVMConstNull(LLVMInt1Type());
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
