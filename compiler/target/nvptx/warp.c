/* What the threads of a warp do together: shuffles, votes, reductions and prefix sums. A team that is smaller
 * than a warp does so within its own lanes. All of a team's threads must arrive. */
#include "target/nvptx/nvptx.h"
#include <stdio.h>
#include <string.h>

value warp_is_leader(emitter *e) {
  return e->team.span > 1 ? BUILD(IsNull, e->team.rank) : NULL;
}

value warp_lane(emitter *e) {
  return BUILD(URem, e->team.rank, build_i32(e->team.span));
}

/* For the whole team, even if that is a block of many warps. A barrier stops waiting for warps that have
 * exited, but not for those of a cluster under compute-sanitizer. So there it names the threads that are
 * left. */
void warp_barrier(emitter *e) {
  if (e->team.many_warps && e->in_cluster && e->threads_left)
    ptx_collective(e, "bar.sync 0, $0;", "r,~{memory}", VOID, (value[]){build_read(e, e->threads_left)}, 1);
  else if (e->team.many_warps)
    ptx_collective(e, "bar.sync 0;", "~{memory}", VOID, NULL, 0);
  else if (e->team.span > 1)
    ptx_collective(e, "bar.warp.sync $0;", "r,~{memory}", VOID, &e->team.together, 1);
}

value warp_shuffle(emitter *e, const char *mode, value x, value selector) {
  LLVMTypeRef type = LLVMTypeOf(x), word = I32;
  if (type == I64 || type == F64) {
    value words = BUILD(BitCast, x, LLVMVectorType(word, 2));
    for (unsigned i = 0; i < 2; i++)
      words = build_with_lane(e, words, i, warp_shuffle(e, mode, build_lane(e, words, i), selector));
    return BUILD(BitCast, words, type);
  }
  /* The fourth operand splits the warp into teams, and bounds the source lane within each. */
  char text[64];
  unsigned bounds = (WARP - e->team.span) << 8 | (strcmp(mode, "up") ? WARP - 1 : 0);
  snprintf(text, sizeof text, "shfl.sync.%s.b32 $0, $1, $2, %u, $3;", mode, bounds);
  value arguments[] = {BUILD(BitCast, x, word), selector, e->team.together};
  return BUILD(BitCast, ptx_collective(e, text, "=r,r,r,r", word, arguments, 3), type);
}

value warp_ballot(emitter *e, value flag) {
  value votes = ptx_collective(e, "vote.sync.ballot.b32 $0, $1, $2;", "=r,b,r", I32,
                               (value[]){flag, e->team.together}, 2);
  return BUILD(And, votes, e->team.members);
}

static value count_bits(emitter *e, value bits, LLVMTypeRef type) {
  return BUILD(ZExt, build_math(e, "llvm.ctpop", &bits, 1), type);
}

static value earlier_lanes(emitter *e, value lanes) {
  return BUILD(And, lanes, ptx_register(e, "lanemask.lt"));
}

static bool has_redux(const emitter *e) {
  return e->target->reduces_in_warp && e->team.span == WARP;
}

static value redux(emitter *e, ir_combine how, bool is_signed, value x) {
  static const char *const names[] = {
      [IR_SUM] = "add", [IR_MINIMUM] = "min", [IR_MAXIMUM] = "max", [IR_UNION] = "or"};
  char text[64];
  snprintf(text, sizeof text, "redux.sync.%s.%c32 $0, $1, -1;", names[how],
           how == IR_UNION ? 'b'
           : is_signed     ? 's'
                           : 'u');
  return ptx_collective(e, text, "=r,r", I32, &x, 1);
}

/* A 64-bit sum goes in pieces that leave room for their carries. They do not wait for each other, as the
 * steps of a shuffle tree do. */
static value redux_sum(emitter *e, value x) {
  enum { PIECE_BITS = 27 };
  if (LLVMTypeOf(x) == I32)
    return redux(e, IR_SUM, false, x);
  value total = build_i64(0);
  for (unsigned shift = 0; shift < 64; shift += PIECE_BITS) {
    value piece = BUILD(And, BUILD(LShr, x, build_i64(shift)), build_i64((1U << PIECE_BITS) - 1));
    value sum = redux(e, IR_SUM, false, BUILD(Trunc, piece, I32));
    total = BUILD(Add, total, BUILD(Shl, BUILD(ZExt, sum, I64), build_i64(shift)));
  }
  return total;
}

/* Turns a float's bits into a signed integer that ranks as it does, and back. */
static value flip_if_negative(emitter *e, value bits) {
  return BUILD(Xor, bits, BUILD(LShr, BUILD(AShr, bits, build_i32(31)), build_i32(1)));
}

static value redux_float(emitter *e, ir_combine how, value x) {
  value key = flip_if_negative(e, BUILD(BitCast, x, I32));
  value winning_nan = build_i32(how == IR_MAXIMUM ? INT32_MAX : (uint32_t)INT32_MIN);
  key = BUILD(Select, BUILD(FCmp, LLVMRealUNO, x, x), winning_nan, key);
  return BUILD(BitCast, flip_if_negative(e, redux(e, how, true, key)), F32);
}

/* The high words decide, and among the lanes that have the winning one, the low words. */
static value redux_wide_extreme(emitter *e, ir_combine how, bool is_signed, value x) {
  value high = BUILD(Trunc, BUILD(LShr, x, build_i64(32)), I32), low = BUILD(Trunc, x, I32);
  value best = redux(e, how, is_signed, high);
  if (how != IR_UNION)
    low = BUILD(Select, BUILD(ICmp, LLVMIntEQ, high, best), low, emit_identity(how, TOMBOLA_U32));
  return BUILD(Or, BUILD(Shl, BUILD(ZExt, best, I64), build_i64(32)),
               BUILD(ZExt, redux(e, how, false, low), I64));
}

value warp_reduce(emitter *e, ir_combine how, unsigned type, value x) {
  if (has_redux(e) && how == IR_SUM)
    return redux_sum(e, x);
  if (has_redux(e) && ir_bits(type) == 32)
    return ir_is_float(type) ? redux_float(e, how, x) : redux(e, how, ir_is_signed(type), x);
  if (has_redux(e) && ir_is_integer(type))
    return redux_wide_extreme(e, how, ir_is_signed(type), x);
  for (unsigned distance = e->team.span / 2; distance; distance /= 2)
    x = ptx_combine(e, how, type, x, warp_shuffle(e, "bfly", x, build_i32(distance)));
  return x;
}

/* Returns the sum of x over the earlier lanes. A flag is 0 or 1. */
value warp_prefix(emitter *e, value x, bool x_is_flag, value *total) {
  if (x_is_flag) {
    value flags = warp_ballot(e, BUILD(IsNotNull, x));
    *total = count_bits(e, flags, LLVMTypeOf(x));
    return count_bits(e, earlier_lanes(e, flags), LLVMTypeOf(x));
  }
  value sum = x;
  for (unsigned distance = 1; distance < e->team.span; distance *= 2) {
    value more = BUILD(Add, sum, warp_shuffle(e, "up", sum, build_i32(distance)));
    sum = BUILD(Select, BUILD(ICmp, LLVMIntUGE, warp_lane(e), build_i32(distance)), more, sum);
  }
  *total = warp_shuffle(e, "idx", sum, build_i32(e->team.span - 1));
  return BUILD(Sub, sum, x);
}

/* Gives every lane the sum of x over the lanes before `lane`. */
value warp_sum_before(emitter *e, value x, value lane, value *total) {
  if (!has_redux(e))
    return warp_shuffle(e, "idx", warp_prefix(e, x, false, total), lane);
  value is_earlier = BUILD(ICmp, LLVMIntULT, warp_lane(e), lane);
  value before = redux_sum(e, BUILD(Select, is_earlier, x, LLVMConstNull(LLVMTypeOf(x))));
  *total = redux_sum(e, x);
  return before;
}

/* A TAKE in index order. Lanes with the same digit find each other. Each counts those before it, and the
 * first adds them all to the counter. */
value warp_rank(emitter *e, value counter, value digit) {
  LLVMTypeRef word = I32;
  digit = BUILD(Select, e->mask, BUILD(Trunc, digit, word), build_i32(UINT32_MAX));
  value peers = ptx_collective(e, "match.any.sync.b32 $0, $1, $2;", "=r,r,r", word,
                               (value[]){digit, e->team.members}, 2);
  value earlier = earlier_lanes(e, peers), before = build_local(e, word);
  LLVMBuildStore(e->builder, build_i32(0), before);
  block after = build_if(e, e->mask);
  LLVMBuildStore(e->builder, BUILD(Load2, word, counter), before);
  build_enter(e, after);
  warp_barrier(e);
  after = build_if(e, BUILD(And, e->mask, BUILD(IsNull, earlier)));
  LLVMBuildStore(e->builder, BUILD(Add, build_read(e, before), count_bits(e, peers, word)), counter);
  build_enter(e, after);
  warp_barrier(e);
  return BUILD(Add, build_read(e, before), count_bits(e, earlier, word));
}
