/* Both halves of 32-bit products on AVX2, and the stores that follow them.
 *
 * The even and the odd lanes are multiplied apart. One instruction collects a half from both, but it leaves
 * the lanes *crossed*: the middle two of every four change places. Ciphers xor such halves together and
 * multiply them again, and crossing twice restores the order. So operands that are crossed already are left
 * so. */
#include "target/x86/x86.h"

enum { MOST_TERMS = 2, RUN = 4, REGISTER_LANES = 8 };

static unsigned crossed_lane(unsigned lane) {
  return lane / 4 * 4 + lane % 2 * 2 + lane / 2 % 2;
}

static bool is_crossing(value x) {
  unsigned lanes = build_lane_count(x), lane = 0;
  if (!LLVMIsAShuffleVectorInst(x) || build_lane_count(LLVMGetOperand(x, 0)) != lanes)
    return false;
  while (lane < lanes && LLVMGetMaskValue(x, lane) == (int)crossed_lane(lane))
    lane++;
  return lane == lanes;
}

/* Whether crossing x only takes crossings away. */
static bool crosses_freely(value x, unsigned depth) {
  if (build_is_xor_or_sum(x))
    return depth && crosses_freely(LLVMGetOperand(x, 0), depth - 1) &&
           crosses_freely(LLVMGetOperand(x, 1), depth - 1);
  return is_crossing(x) || build_splatted(x);
}

static value crossed(emitter *e, value x) {
  if (is_crossing(x))
    return LLVMGetOperand(x, 0);
  if (build_splatted(x))
    return x;
  if (crosses_freely(x, MOST_TERMS)) {
    value left = crossed(e, LLVMGetOperand(x, 0));
    return BUILD(BinOp, LLVMGetInstructionOpcode(x), left, crossed(e, LLVMGetOperand(x, 1)));
  }
  unsigned lanes = build_lane_count(x), picks[MAX_LANES];
  for (unsigned lane = 0; lane < lanes; lane++)
    picks[lane] = crossed_lane(lane);
  return build_shuffle(e, x, LLVMGetPoison(LLVMTypeOf(x)), picks, lanes);
}

/* The even or the odd lanes, widened. */
static value factor(emitter *e, value x, bool odd) {
  value pairs = BUILD(BitCast, x, LLVMVectorType(I64, build_lane_count(x) / 2));
  return odd ? BUILD(LShr, pairs, build_integer_like(pairs, 32))
             : BUILD(And, pairs, build_integer_like(pairs, UINT32_MAX));
}

static value crossed_half(emitter *e, value a, value b, bool high) {
  unsigned lanes = build_lane_count(a), picks[MAX_LANES];
  value products[2];
  for (unsigned odd = 0; odd < 2; odd++) {
    value left = factor(e, a, odd);
    products[odd] = BUILD(BitCast, BUILD(Mul, left, factor(e, b, odd)), LLVMTypeOf(a));
  }
  for (unsigned lane = 0; lane < lanes; lane++)
    picks[lane] = lane % 4 / 2 * lanes + lane / 4 * 4 + lane % 2 * 2 + high;
  return build_shuffle(e, products[0], products[1], picks, lanes);
}

value avx2_product_half(emitter *e, value a, value b, bool high) {
  if (!crosses_freely(a, MOST_TERMS) || !crosses_freely(b, MOST_TERMS))
    return crossed(e, crossed_half(e, a, b, high));
  value left = crossed(e, a);
  return crossed_half(e, left, crossed(e, b), high);
}

/* Interleaves units of `unit` lanes from the front or the back half of every four in a and b. */
static value unpacked(emitter *e, value a, value b, unsigned unit, bool back) {
  unsigned picks[REGISTER_LANES];
  for (unsigned lane = 0; lane < REGISTER_LANES; lane++)
    picks[lane] =
        lane / unit % 2 * REGISTER_LANES + lane / 4 * 4 + back * 2 + (unit == 1 ? lane % 4 / 2 : lane % 2);
  return build_shuffle(e, a, b, picks, REGISTER_LANES);
}

/* The low or the high halves of a and b. */
static value joined(emitter *e, value a, value b, bool high) {
  unsigned picks[REGISTER_LANES];
  for (unsigned lane = 0; lane < REGISTER_LANES; lane++)
    picks[lane] = lane / 4 * REGISTER_LANES + high * 4 + lane % 4;
  return build_shuffle(e, a, b, picks, REGISTER_LANES);
}

/* A register at a time, as LLVM makes twice the shuffles of one that spans many. */
value avx2_interleave_words(emitter *e, const value *parts) {
  unsigned count = 0;
  value registers[MAX_LANES];
  for (unsigned first = 0; first < build_lane_count(parts[0]); first += REGISTER_LANES, count += RUN) {
    value words[RUN];
    for (unsigned part = 0; part < RUN; part++)
      words[part] = build_slice(e, parts[part], first, REGISTER_LANES, 1);
    for (unsigned back = 0; back < 2; back++) {
      value left = unpacked(e, words[0], words[1], 1, back), right = unpacked(e, words[2], words[3], 1, back);
      value even = unpacked(e, left, right, 2, false), odd = unpacked(e, left, right, 2, true);
      for (unsigned high = 0; high < 2; high++)
        registers[count + 2 * high + back] = joined(e, even, odd, high);
    }
  }
  return build_concatenation(e, registers, count);
}
