/* What a team of GPU threads does together. It is inline PTX, since the names of LLVM's intrinsics for
 * these change between versions. Everything here needs the whole team to arrive. */
#include "emit/emit.h"
#include <stdio.h>
#include <string.h>

value warp_register(emitter *e, const char *name) {
  char intrinsic[64];
  snprintf(intrinsic, sizeof intrinsic, "llvm.nvvm.read.ptx.sreg.%s", name);
  return build_intrinsic(e, intrinsic, NULL, 0, NULL, 0);
}

value warp_asm(emitter *e, const char *text, const char *constraints, LLVMTypeRef result,
               const value *arguments, unsigned count, bool touches_others) {
  LLVMTypeRef parameters[4];
  for (unsigned i = 0; i < count; i++)
    parameters[i] = LLVMTypeOf(arguments[i]);
  LLVMTypeRef type = LLVMFunctionType(result, parameters, count, false);
  value code = LLVMGetInlineAsm(type, text, strlen(text), constraints, strlen(constraints), touches_others,
                                false, LLVMInlineAsmDialectATT, false);
  value call = BUILD(Call2, type, code, (value *)arguments, count);
  build_attribute(call, "nounwind", NULL);
  build_attribute(call, touches_others ? "convergent" : "memory", NULL); /* with no effects listed: none */
  if (!touches_others)
    build_attribute(call, "willreturn", NULL);
  return call;
}

static void allow_divergence(value call) {
  LLVMRemoveCallSiteEnumAttribute(call, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                                  LLVMGetEnumAttributeKindForName("convergent", strlen("convergent")));
}

/* Without a name, a new array each time. */
value warp_shared(emitter *e, const char *name, LLVMTypeRef type, uint64_t count) {
  value array = name ? LLVMGetNamedGlobal(e->module, name) : NULL;
  if (!array) {
    array = LLVMAddGlobalInAddressSpace(e->module, LLVMArrayType2(type, count), name ? name : "scratch",
                                        SHARED_SPACE);
    LLVMSetInitializer(array, LLVMGetUndef(LLVMArrayType2(type, count)));
    LLVMSetLinkage(array, LLVMInternalLinkage);
    LLVMSetAlignment(array, 16);
  }
  return array;
}

value warp_is_leader(emitter *e) {
  return e->team.span > 1 ? BUILD(IsNull, e->team.rank) : NULL;
}

/* A launch may start while the one before is running, and do all that needs no global memory but early loads.
 */
void warp_wait_for_earlier_launch(emitter *e) {
  if (e->target == TARGET_SM_90 && !e->has_waited)
    warp_asm(e, "griddepcontrol.wait; griddepcontrol.launch_dependents;", "~{memory}", LLVMVoidType(), NULL,
             0, true);
  e->has_waited = true;
}

/* A load of `type`, of 1 to 16 bytes, with PTX's qualifiers. An unordered one counts as pure. */
static value qualified_load(emitter *e, const char *how, value address, LLVMTypeRef type, unsigned bytes,
                            bool is_ordered) {
  static const char *const forms[][2] = {{"u8 $0, [$1]", "=r"},
                                         {"u16 $0, [$1]", "=r"},
                                         {"u32 $0, [$1]", "=r"},
                                         {"v2.u32 {$0, $1}, [$2]", "=r,=r"},
                                         {"v4.u32 {$0, $1, $2, $3}, [$4]", "=r,=r,=r,=r"}};
  char text[64], constraints[32];
  snprintf(text, sizeof text, "ld.%s.%s;", how, forms[__builtin_ctz(bytes)][0]);
  snprintf(constraints, sizeof constraints, "%s,l%s", forms[__builtin_ctz(bytes)][1],
           is_ordered ? ",~{memory}" : "");
  unsigned count = bytes / 4;
  LLVMTypeRef word = LLVMInt32Type(), several[] = {word, word, word, word};
  value parts = warp_asm(e, text, constraints, count > 1 ? LLVMStructType(several, count, false) : word,
                         &address, 1, is_ordered);
  allow_divergence(parts);
  if (count <= 1)
    return BUILD(BitCast, BUILD(Trunc, parts, LLVMIntType(8 * bytes)), type);
  value words = LLVMConstNull(LLVMVectorType(word, count));
  for (unsigned i = 0; i < count; i++)
    words = build_with_lane(e, words, i, BUILD(ExtractValue, parts, i));
  return BUILD(BitCast, words, type);
}

/* A large input that is read like this does not push the workspace, or a model's data, out of L2. */
value warp_streaming_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes) {
  return qualified_load(e, "global.cs", address, type, bytes, true);
}

/* It goes past L1, which until the wait may hold what the tensor was before earlier launches wrote it. */
value warp_early_load(emitter *e, value address, LLVMTypeRef type, unsigned bytes) {
  return qualified_load(e, "relaxed.gpu.global", address, type, bytes, false);
}

/* A loop that never turns. Without it ptxas replaces the branch around here by predicates, which makes the
 * other arm issue these instructions too, and wait for their registers. */
void warp_keep_branch(emitter *e, value nonzero) {
  value call = warp_asm(
      e, "{ .reg .pred p; setp.eq.u32 p, $0, 0; again${:uid}: @p nanosleep.u32 0; @p bra again${:uid}; }",
      "r", LLVMVoidType(), &nonzero, 1, true);
  allow_divergence(call);
}

void warp_barrier(emitter *e) {
  if (e->team.many_warps)
    warp_asm(e, "bar.sync 0;", "~{memory}", LLVMVoidType(), NULL, 0, true);
  else if (e->team.span > 1)
    warp_asm(e, "bar.warp.sync $0;", "r,~{memory}", LLVMVoidType(), &e->team.together, 1, true);
}

/* The other warps end. A barrier does not wait for those that have. */
void warp_keep_threads(emitter *e, value count) {
  value size = BUILD(ZExt, e->team.size, LLVMInt64Type());
  count = build_math(e, "llvm.smax",
                     (value[]){build_math(e, "llvm.smin", (value[]){count, size}, 2), build_i64(1)}, 2);
  e->team.size =
      BUILD(And, BUILD(Add, BUILD(Trunc, count, LLVMInt32Type()), build_i32(WARP - 1)), build_i32(-WARP));
  LLVMBuildStore(e->builder, e->team.size, e->threads_left);
  warp_barrier(e);
  block stays = build_if(e, BUILD(ICmp, LLVMIntUGE, e->team.rank, e->team.size));
  warp_asm(e, "exit;", "~{memory}", LLVMVoidType(), NULL, 0, true);
  build_enter(e, stays);
}

static value shuffle(emitter *e, const char *mode, value x, value selector) {
  LLVMTypeRef type = LLVMTypeOf(x), word = LLVMInt32Type();
  if (type == LLVMInt64Type() || type == LLVMDoubleType()) {
    value words = BUILD(BitCast, x, LLVMVectorType(word, 2));
    for (unsigned i = 0; i < 2; i++)
      words = build_with_lane(e, words, i, shuffle(e, mode, build_lane(e, words, i), selector));
    return BUILD(BitCast, words, type);
  }
  /* The fourth operand splits the warp into teams, and bounds the source lane within each. */
  char text[64];
  unsigned bounds = (WARP - e->team.span) << 8 | (strcmp(mode, "up") ? WARP - 1 : 0);
  snprintf(text, sizeof text, "shfl.sync.%s.b32 $0, $1, $2, %u, $3;", mode, bounds);
  value arguments[] = {BUILD(BitCast, x, word), selector, e->team.together};
  return BUILD(BitCast, warp_asm(e, text, "=r,r,r,r", word, arguments, 3, true), type);
}

value warp_broadcast(emitter *e, value x) {
  return shuffle(e, "idx", x, build_i32(0));
}

value warp_ballot(emitter *e, value flag) {
  value votes = warp_asm(e, "vote.sync.ballot.b32 $0, $1, $2;", "=r,b,r", LLVMInt32Type(),
                         (value[]){flag, e->team.together}, 2, true);
  return BUILD(And, votes, e->team.members);
}

static value count_bits(emitter *e, value bits, LLVMTypeRef type) {
  return BUILD(ZExt, build_math(e, "llvm.ctpop", &bits, 1), type);
}

static value earlier_lanes(emitter *e, value lanes) {
  return BUILD(And, lanes, warp_register(e, "lanemask.lt"));
}

static bool has_redux(const emitter *e) {
  return e->target == TARGET_SM_90 && e->team.span == WARP;
}

static value redux(emitter *e, ir_combine how, bool is_signed, value x) {
  static const char *const names[] = {
      [IR_SUM] = "add", [IR_MINIMUM] = "min", [IR_MAXIMUM] = "max", [IR_UNION] = "or"};
  char text[64];
  snprintf(text, sizeof text, "redux.sync.%s.%c32 $0, $1, -1;", names[how],
           how == IR_UNION ? 'b'
           : is_signed     ? 's'
                           : 'u');
  return warp_asm(e, text, "=r,r", LLVMInt32Type(), &x, 1, true);
}

/* A 64-bit sum goes in pieces that leave room for their carries. They do not wait for each other, as the
 * steps of a shuffle tree do. */
static value redux_sum(emitter *e, value x) {
  enum { PIECE_BITS = 27 };
  if (LLVMTypeOf(x) == LLVMInt32Type())
    return redux(e, IR_SUM, false, x);
  value total = build_i64(0);
  for (unsigned shift = 0; shift < 64; shift += PIECE_BITS) {
    value piece = BUILD(And, BUILD(LShr, x, build_i64(shift)), build_i64((1U << PIECE_BITS) - 1));
    value sum = redux(e, IR_SUM, false, BUILD(Trunc, piece, LLVMInt32Type()));
    total = BUILD(Add, total, BUILD(Shl, BUILD(ZExt, sum, LLVMInt64Type()), build_i64(shift)));
  }
  return total;
}

/* Turns a float's bits into a signed integer that ranks as it does, and back. */
static value flip_if_negative(emitter *e, value bits) {
  return BUILD(Xor, bits, BUILD(LShr, BUILD(AShr, bits, build_i32(31)), build_i32(1)));
}

static value redux_float(emitter *e, ir_combine how, value x) {
  value key = flip_if_negative(e, BUILD(BitCast, x, LLVMInt32Type()));
  value winning_nan = build_i32(how == IR_MAXIMUM ? INT32_MAX : (uint32_t)INT32_MIN);
  key = BUILD(Select, BUILD(FCmp, LLVMRealUNO, x, x), winning_nan, key);
  return BUILD(BitCast, flip_if_negative(e, redux(e, how, true, key)), LLVMFloatType());
}

static value reduce(emitter *e, ir_combine how, unsigned type, value x) {
  if (has_redux(e) && how == IR_SUM)
    return redux_sum(e, x);
  if (has_redux(e) && ir_bits(type) == 32)
    return ir_is_float(type) ? redux_float(e, how, x) : redux(e, how, ir_is_signed(type), x);
  for (unsigned distance = e->team.span / 2; distance; distance /= 2)
    x = emit_combine(e, how, type, x, shuffle(e, "bfly", x, build_i32(distance)));
  return x;
}

static value lane_in_warp(emitter *e) {
  return BUILD(URem, e->team.rank, build_i32(e->team.span));
}

static value warp_in_team(emitter *e) {
  return BUILD(UDiv, e->team.rank, build_i32(WARP));
}

/* Each warp offers one value, and lane w of every warp gets warp w's. */
static value exchange_between_warps(emitter *e, unsigned exchange, value x, value otherwise) {
  value all = warp_shared(e, "exchanges", LLVMInt64Type(), (uint64_t)(EXCHANGES + 1) * WARP);
  value places = build_element(e, LLVMInt64Type(), all, build_i32((uint64_t)exchange * WARP));
  value lane = lane_in_warp(e), result = build_local(e, LLVMTypeOf(x));
  block after = build_if(e, BUILD(IsNull, lane));
  LLVMBuildStore(e->builder, x, build_element(e, LLVMTypeOf(x), places, warp_in_team(e)));
  build_enter(e, after);
  warp_barrier(e);
  LLVMBuildStore(e->builder, otherwise, result);
  after = build_if(e, BUILD(ICmp, LLVMIntULT, lane, BUILD(UDiv, e->team.size, build_i32(WARP))));
  LLVMBuildStore(e->builder, BUILD(Load2, LLVMTypeOf(x), build_element(e, LLVMTypeOf(x), places, lane)),
                 result);
  build_enter(e, after);
  return build_read(e, result);
}

value warp_total(emitter *e, ir_combine how, unsigned type, value x, value identity, unsigned exchange) {
  x = reduce(e, how, type, x);
  return e->team.many_warps ? reduce(e, how, type, exchange_between_warps(e, exchange, x, identity)) : x;
}

static value prefix_in_warp(emitter *e, value x, bool x_is_flag, value *total) {
  if (x_is_flag) {
    value flags = warp_ballot(e, BUILD(IsNotNull, x));
    *total = count_bits(e, flags, LLVMTypeOf(x));
    return count_bits(e, earlier_lanes(e, flags), LLVMTypeOf(x));
  }
  value sum = x;
  for (unsigned distance = 1; distance < e->team.span; distance *= 2) {
    value more = BUILD(Add, sum, shuffle(e, "up", sum, build_i32(distance)));
    sum = BUILD(Select, BUILD(ICmp, LLVMIntUGE, lane_in_warp(e), build_i32(distance)), more, sum);
  }
  *total = shuffle(e, "idx", sum, build_i32(e->team.span - 1));
  return BUILD(Sub, sum, x);
}

value warp_prefix(emitter *e, value x, bool x_is_flag, value *total) {
  value before = prefix_in_warp(e, x, x_is_flag, total);
  if (!e->team.many_warps)
    return before;
  LLVMTypeRef type = LLVMTypeOf(x), narrow = x_is_flag ? LLVMInt32Type() : type;
  value totals = exchange_between_warps(e, EXCHANGES, BUILD(Trunc, *total, narrow), LLVMConstNull(narrow));
  warp_barrier(e); /* before the next turn writes there again */
  value earlier_warps = NULL;
  if (has_redux(e)) {
    value is_earlier = BUILD(ICmp, LLVMIntULT, lane_in_warp(e), warp_in_team(e));
    earlier_warps = redux_sum(e, BUILD(Select, is_earlier, totals, LLVMConstNull(narrow)));
    *total = redux_sum(e, totals);
  } else {
    earlier_warps = shuffle(e, "idx", prefix_in_warp(e, totals, false, total), warp_in_team(e));
  }
  *total = BUILD(ZExt, *total, type);
  return BUILD(Add, before, BUILD(ZExt, earlier_warps, type));
}

/* Lanes with the same digit find each other; each counts those before it, and the first adds them all. */
value warp_rank(emitter *e, value counter, value digit) {
  LLVMTypeRef word = LLVMInt32Type();
  digit = BUILD(Select, e->mask, BUILD(Trunc, digit, word), build_i32(UINT32_MAX));
  value peers = warp_asm(e, "match.any.sync.b32 $0, $1, $2;", "=r,r,r", word,
                         (value[]){digit, e->team.members}, 2, true);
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
