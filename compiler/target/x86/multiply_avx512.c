/* Both halves of 32-bit products on AVX-512, which multiplies the low half of each 64-bit lane.
 *
 * Ciphers xor such halves together and multiply them again. So an operand is traced back to the products that
 * it came from, and rebuilt from those in 64-bit lanes. The halves in between then need not be packed, which
 * takes permutes that only one port can do.
 *
 * In that wide form, lane l has words 2 (l ^ 1) and 2 (l ^ 1) + 1. In plain order LLVM would take the packing
 * for a truncation, which costs five operations in place of one. */
#include "target/x86/x86.h"

enum { MOST_TERMS = 2, MOST_STEPS = 8, RUN = 4, REGISTER_WORDS = 16, XOR_OF_THREE = 0x96 };

static unsigned word_of(unsigned lane, bool high) {
  return 2 * (lane ^ 1) + high;
}

static bool is_packed_half(value x, bool high) {
  unsigned lanes = build_lane_count(x), lane = 0;
  if (!LLVMIsAShuffleVectorInst(x) || build_lane_count(LLVMGetOperand(x, 0)) != 2 * lanes)
    return false;
  while (lane < lanes && LLVMGetMaskValue(x, lane) == (int)word_of(lane, high))
    lane++;
  return lane == lanes;
}

static LLVMOpcode opcode_of(value x) {
  return LLVMIsAInstruction(x) ? LLVMGetInstructionOpcode(x) : LLVMUnreachable;
}

/* Whether x can be had in the wide form with no permute across a register. */
static bool is_traceable(value x, unsigned depth) {
  if (build_is_xor_or_sum(x))
    return depth && is_traceable(LLVMGetOperand(x, 0), depth - 1) &&
           is_traceable(LLVMGetOperand(x, 1), depth - 1);
  return is_packed_half(x, false) || is_packed_half(x, true) || LLVMIsConstant(x) || build_splatted(x);
}

/* A constant that LLVM cannot see into, and so loads plainly. It would rather store it narrow, and widen it
 * in the loop at the cost of a permute. */
static value opaque(emitter *e, value constant) {
  value global = LLVMGetFirstGlobal(e->module);
  while (global && LLVMGetInitializer(global) != constant)
    global = LLVMGetNextGlobal(global);
  if (!global)
    global = build_constant(e->module, constant);
  LLVMSetExternallyInitialized(global, true);
  LLVMSetAlignment(global, 4 * REGISTER_WORDS);
  return LLVMBuildLoad2(e->prologue, LLVMTypeOf(constant), global, "");
}

/* x in the high or the low halves of the wide form. The others may hold anything. */
static value widened(emitter *e, value x, bool high) {
  unsigned words = 2 * build_lane_count(x), picks[2 * MAX_LANES];
  if (is_packed_half(x, high))
    return LLVMGetOperand(x, 0);
  if (LLVMIsABinaryOperator(x) && is_traceable(x, MOST_TERMS)) {
    value left = widened(e, LLVMGetOperand(x, 0), high);
    return BUILD(BinOp, opcode_of(x), left, widened(e, LLVMGetOperand(x, 1), high));
  }
  bool swaps = is_packed_half(x, !high);
  for (unsigned word = 0; word < words; word++)
    picks[word] = swaps ? word ^ 1 : word / 2 ^ 1;
  x = swaps ? LLVMGetOperand(x, 0) : x;
  x = build_shuffle(e, x, LLVMGetPoison(LLVMTypeOf(x)), picks, words);
  return LLVMIsConstant(x) && !build_splatted(x) ? opaque(e, x) : x;
}

static value factor(emitter *e, value x) {
  value wide = BUILD(BitCast, widened(e, x, false), build_type_like(x, I64));
  return BUILD(And, wide, build_integer_like(wide, UINT32_MAX));
}

static value multiply(emitter *e, value a, value b) {
  value earlier = e->product.words;
  if (e->product.a == a && e->product.b == b && LLVMIsAInstruction(earlier) &&
      LLVMGetInstructionParent(earlier) == LLVMGetInsertBlock(e->builder))
    return earlier;
  value left = factor(e, a), products = BUILD(Mul, left, factor(e, b));
  e->product.a = a;
  e->product.b = b;
  e->product.words = BUILD(BitCast, products, LLVMVectorType(I32, 2 * build_lane_count(a)));
  return e->product.words;
}

value avx512_product_half(emitter *e, value a, value b, bool high) {
  unsigned lanes = build_lane_count(a), picks[MAX_LANES];
  value words = multiply(e, a, b);
  for (unsigned lane = 0; lane < lanes; lane++)
    picks[lane] = word_of(lane, high);
  return build_shuffle(e, words, LLVMGetPoison(LLVMTypeOf(words)), picks, lanes);
}

/* A store of a cipher's four words interleaves them straight from the wide form. If they all take the same
 * steps on the way, as from bits to a float, those come afterwards. */

/* Whether the two are high(p) ^ (x ^ y) and low(p), as the words of Philox are. */
static bool is_last_round(value first, value second) {
  return opcode_of(first) == LLVMXor && is_traceable(first, MOST_TERMS) &&
         is_packed_half(LLVMGetOperand(first, 0), true) && opcode_of(LLVMGetOperand(first, 1)) == LLVMXor &&
         is_packed_half(second, false) &&
         LLVMGetOperand(LLVMGetOperand(first, 0), 0) == LLVMGetOperand(second, 0);
}

/* Puts `first` in the high halves and `second` in the low ones, by one masked instruction for a register. */
static value side_by_side(emitter *e, value first, value second) {
  value rest = LLVMGetOperand(first, 1), terms[3] = {LLVMGetOperand(second, 0)}, registers[MAX_LANES];
  for (unsigned i = 0; i < 2; i++)
    terms[1 + i] = widened(e, LLVMGetOperand(rest, i), true);
  value high_halves =
      BUILD(BitCast, opaque(e, LLVMConstInt(I16, 0xaaaa, false)), LLVMVectorType(I1, REGISTER_WORDS));
  unsigned count = build_lane_count(terms[0]) / REGISTER_WORDS;
  for (unsigned r = 0; r < count; r++) {
    value arguments[4] = {[3] = build_i32(XOR_OF_THREE)};
    for (unsigned i = 0; i < 3; i++)
      arguments[i] = build_slice(e, terms[i], r * REGISTER_WORDS, REGISTER_WORDS, 1);
    value mixed = build_intrinsic(e, "llvm.x86.avx512.pternlog.d.512", NULL, 0, arguments, 4);
    registers[r] = BUILD(Select, high_halves, mixed, arguments[0]);
  }
  return build_concatenation(e, registers, count);
}

static value interleaved_words(emitter *e, const value *parts) {
  unsigned lanes = build_lane_count(parts[0]), picks[RUN * MAX_LANES];
  for (unsigned i = 0; i < RUN * lanes; i++)
    picks[i] = i % RUN / 2 * 2 * lanes + word_of(i / RUN, i % 2 == 0);
  value front = side_by_side(e, parts[0], parts[1]);
  return build_shuffle(e, front, side_by_side(e, parts[2], parts[3]), picks, RUN * lanes);
}

static bool is_fma(value x) {
  return LLVMIsACallInst(x) &&
         LLVMGetIntrinsicID(LLVMGetCalledValue(x)) == LLVMLookupIntrinsicID("llvm.fma", 8);
}

/* Whether x and y do the same to each lane of their first operands. */
static bool is_same_step(value x, value y) {
  bool by_lane = LLVMIsABinaryOperator(x) || LLVMIsACastInst(x) || (is_fma(x) && is_fma(y));
  if (!by_lane || opcode_of(x) != opcode_of(y) ||
      LLVMTypeOf(LLVMGetOperand(x, 0)) != LLVMTypeOf(LLVMGetOperand(y, 0)) ||
      build_lane_count(LLVMGetOperand(x, 0)) != build_lane_count(x))
    return false;
  for (unsigned i = 1; i < (unsigned)LLVMGetNumOperands(x) - is_fma(x); i++)
    if (!build_splatted(LLVMGetOperand(x, i)) ||
        build_splatted(LLVMGetOperand(x, i)) != build_splatted(LLVMGetOperand(y, i)))
      return false;
  return true;
}

static value repeat_step(emitter *e, value step, value x) {
  unsigned lanes = build_lane_count(x);
  if (LLVMIsACastInst(step))
    return BUILD(Cast, opcode_of(step), x, build_type_like(x, LLVMGetElementType(LLVMTypeOf(step))));
  value second = build_splat(e, build_splatted(LLVMGetOperand(step, 1)), lanes);
  if (!is_fma(step))
    return BUILD(BinOp, opcode_of(step), x, second);
  return build_math(e, "llvm.fma",
                    (value[]){x, second, build_splat(e, build_splatted(LLVMGetOperand(step, 2)), lanes)}, 3);
}

static value interleaved_within(emitter *e, const value *parts, unsigned steps) {
  if (is_last_round(parts[0], parts[1]) && is_last_round(parts[2], parts[3]))
    return interleaved_words(e, parts);
  value sources[RUN];
  for (unsigned part = 0; part < RUN; part++) {
    if (!steps || !is_same_step(parts[0], parts[part]))
      return NULL;
    sources[part] = LLVMGetOperand(parts[part], 0);
  }
  value x = interleaved_within(e, sources, steps - 1);
  return x ? repeat_step(e, parts[0], x) : NULL;
}

value avx512_interleave_halves(emitter *e, const value *parts) {
  return interleaved_within(e, parts, MOST_STEPS);
}
