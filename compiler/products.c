/* Both halves of 32-bit products on AVX-512, which multiplies the low half of each 64-bit lane.
 *
 * Ciphers xor such halves together and multiply them again. So an operand is traced back to the products that
 * it came from, and rebuilt from those in 64-bit lanes. The halves in between then need not be packed, which
 * takes permutes that only one port can do.
 *
 * In that wide form, lane l has words 2 (l ^ 1) and 2 (l ^ 1) + 1. In plain order LLVM would take the packing
 * for a truncation, which costs five operations in place of one. */
#include "emit.h"

enum { MOST_TERMS = 2, MOST_STEPS = 8, RUN = 4 };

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

/* The scalar that `build_splat` made x of, or null. */
static value splatted(value x) {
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

static LLVMOpcode opcode_of(value x) {
  return LLVMIsAInstruction(x) ? LLVMGetInstructionOpcode(x) : LLVMUnreachable;
}

/* Whether x can be had in the wide form with no permute across a register. */
static bool is_traceable(value x, unsigned depth) {
  if (opcode_of(x) == LLVMXor || opcode_of(x) == LLVMAdd)
    return depth && is_traceable(LLVMGetOperand(x, 0), depth - 1) &&
           is_traceable(LLVMGetOperand(x, 1), depth - 1);
  return is_packed_half(x, false) || is_packed_half(x, true) || LLVMIsConstant(x) || splatted(x);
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
  return build_shuffle(e, x, LLVMGetPoison(LLVMTypeOf(x)), picks, words);
}

static value factor(emitter *e, value x) {
  value wide = BUILD(BitCast, widened(e, x, false), build_type_like(x, LLVMInt64Type()));
  return BUILD(And, wide, build_integer_like(wide, UINT32_MAX));
}

value emit_half_in_wide_lanes(emitter *e, value a, value b, bool high) {
  unsigned lanes = build_lane_count(a), picks[MAX_LANES];
  value left = factor(e, a), products = BUILD(Mul, left, factor(e, b));
  products = BUILD(BitCast, products, LLVMVectorType(LLVMInt32Type(), 2 * lanes));
  for (unsigned lane = 0; lane < lanes; lane++)
    picks[lane] = word_of(lane, high);
  return build_shuffle(e, products, LLVMGetPoison(LLVMTypeOf(products)), picks, lanes);
}

/* Storing a block */

/* A blend by xors, so that a product which is in both cancels. */
static value side_by_side(emitter *e, value high, value low) {
  LLVMTypeRef pairs = build_type_like(low, LLVMInt64Type());
  value below = widened(e, low, false), difference = BUILD(Xor, widened(e, high, true), below);
  value high_halves = build_integer_like(LLVMConstNull(pairs), (uint64_t)UINT32_MAX << 32);
  return BUILD(Xor, below, BUILD(And, difference, BUILD(BitCast, high_halves, LLVMTypeOf(below))));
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
    if (!splatted(LLVMGetOperand(x, i)) || splatted(LLVMGetOperand(x, i)) != splatted(LLVMGetOperand(y, i)))
      return false;
  return true;
}

static value repeat_step(emitter *e, value step, value x) {
  unsigned lanes = build_lane_count(x);
  if (LLVMIsACastInst(step))
    return BUILD(Cast, opcode_of(step), x, build_type_like(x, LLVMGetElementType(LLVMTypeOf(step))));
  value second = build_splat(e, splatted(LLVMGetOperand(step, 1)), lanes);
  if (!is_fma(step))
    return BUILD(BinOp, opcode_of(step), x, second);
  return build_math(e, "llvm.fma",
                    (value[]){x, second, build_splat(e, splatted(LLVMGetOperand(step, 2)), lanes)}, 3);
}

static value interleaved_within(emitter *e, const value *parts, unsigned steps) {
  bool are_words = is_packed_half(parts[1], false), share_step = steps;
  value sources[RUN];
  for (unsigned part = 0; part < RUN; part++) {
    are_words = are_words && is_traceable(parts[part], MOST_TERMS);
    share_step = share_step && is_same_step(parts[0], parts[part]);
    sources[part] = share_step ? LLVMGetOperand(parts[part], 0) : NULL;
  }
  if (are_words)
    return interleaved_words(e, parts);
  value x = share_step ? interleaved_within(e, sources, steps - 1) : NULL;
  return x ? repeat_step(e, parts[0], x) : NULL;
}

value emit_interleaved_halves(emitter *e, const value *parts, unsigned run) {
  return e->target == TARGET_V4 && run == RUN ? interleaved_within(e, parts, MOST_STEPS) : NULL;
}
