/* Accumulators. Each thread keeps its own part, and the parts meet only when the total is read. During a
 * wide x86 loop a register of parts stands in for the thread's. A running sum is whole in every thread. */
#include "emit/emit.h"
#include <math.h>

static value identity(const ir_instruction *accumulator) {
  unsigned type = accumulator->type;
  value zero = LLVMConstNull(build_scalar_type(type));
  bool minimum = accumulator->immediate == IR_MINIMUM;
  if (!minimum && accumulator->immediate != IR_MAXIMUM)
    return zero;
  if (ir_is_float(type))
    return build_float_like(zero, minimum ? INFINITY : -INFINITY);
  uint64_t highest = UINT64_MAX >> (64 - ir_bits(type) + ir_is_signed(type));
  return build_integer_like(zero, minimum ? highest : ~highest);
}

/* One instruction on x86, where a NaN is looked for separately. */
static value combine_numbers(emitter *e, ir_combine how, unsigned type, value a, value b) {
  static const unsigned opcodes[] = {
      [IR_SUM] = IR_ADD, [IR_MINIMUM] = IR_MIN, [IR_MAXIMUM] = IR_MAX, [IR_UNION] = IR_OR};
  return emit_arithmetic(e, &(ir_instruction){.opcode = opcodes[how], .type = type}, b, a, NULL);
}

value emit_combine(emitter *e, ir_combine how, unsigned type, value a, value b) {
  if (type == TOMBOLA_F32 && e->target == TARGET_SM_90)
    return warp_asm(e, how == IR_MINIMUM ? "min.NaN.f32 $0, $1, $2;" : "max.NaN.f32 $0, $1, $2;", "=f,f,f",
                    LLVMFloatType(), (value[]){a, b}, 2, false);
  value result = combine_numbers(e, how, type, a, b);
  return ir_is_float(type) ? BUILD(Select, BUILD(FCmp, LLVMRealUNO, b, b), b, result) : result;
}

static value local_holding(emitter *e, value x) {
  value local = build_local(e, LLVMTypeOf(x));
  LLVMBuildStore(e->builder, x, local);
  return local;
}

value emit_accumulator(emitter *e, ir_ref ref) {
  return local_holding(e, identity(&e->code[ref]));
}

typedef value combiner(emitter *e, ir_combine how, unsigned type, value a, value b);

static value folded(emitter *e, const ir_instruction *accumulator, combiner *combine, value x,
                    unsigned lanes) {
  for (unsigned half = build_lane_count(x) / 2; half >= lanes; half /= 2)
    x = combine(e, (ir_combine)accumulator->immediate, accumulator->type, build_slice(e, x, 0, half, 1),
                build_slice(e, x, half, half, 1));
  return x;
}

static void add_to_thread(emitter *e, ir_ref ref, value x) {
  const ir_instruction *accumulator = &e->code[ref];
  value own = e->values[ref].lanes;
  value sum = emit_combine(e, (ir_combine)accumulator->immediate, accumulator->type, build_read(e, own), x);
  LLVMBuildStore(e->builder, sum, own);
}

static void add_to_partial(emitter *e, ir_ref ref, value x) {
  const ir_instruction *accumulator = &e->code[ref];
  const emitted *state = &e->values[ref];
  value partial = build_read(e, state->partial);
  unsigned lanes = build_lane_count(partial);
  for (unsigned first = 0; state->seen_nan && first < e->lanes; first += 2 * lanes) {
    value other = build_slice(e, x, first + lanes < e->lanes ? first + lanes : first, lanes, 1);
    value either = BUILD(FCmp, LLVMRealUNO, build_slice(e, x, first, lanes, 1), other);
    value seen = BUILD(Select, either, build_float_like(partial, NAN), build_read(e, state->seen_nan));
    LLVMBuildStore(e->builder, seen, state->seen_nan);
  }
  x = folded(e, accumulator, combine_numbers, x, lanes);
  LLVMBuildStore(e->builder,
                 combine_numbers(e, (ir_combine)accumulator->immediate, accumulator->type, partial, x),
                 state->partial);
}

/* Adds u32 to a 64-bit sum without widening them. Read as 64 bits, a pair is low + 2^32 high, so a sum of the
 * high halves is enough to correct the sum of the pairs. */
static void add_words_to_partial(emitter *e, ir_ref ref, value words) {
  const ir_instruction *accumulator = &e->code[ref];
  value partial = e->values[ref].partial, so_far = build_read(e, partial);
  if (e->mask)
    words = BUILD(Select, e->mask, words, LLVMConstNull(LLVMTypeOf(words)));
  value pairs = BUILD(BitCast, words, LLVMVectorType(LLVMInt64Type(), e->lanes / 2));
  value highs = BUILD(LShr, pairs, build_integer_like(pairs, 32));
  pairs = folded(e, accumulator, combine_numbers, pairs, build_lane_count(so_far));
  highs = folded(e, accumulator, combine_numbers, highs, build_lane_count(so_far));
  value lows = BUILD(Sub, pairs, BUILD(Shl, highs, build_integer_like(highs, 32)));
  LLVMBuildStore(e->builder, BUILD(Add, so_far, BUILD(Add, lows, highs)), partial);
}

/* A GPU counts or collects bits under a predicate, where LLVM would select first and then combine. Returns
 * whether the term has that form. */
static bool add_under_predicate(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref], *term = &e->code[in->b], *otherwise = &e->code[term->c];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  bool counts = term->opcode == IR_CONVERT && e->code[term->a].type == IR_BOOL;
  bool picks = term->opcode == IR_SELECT && otherwise->opcode == IR_CONST && !otherwise->immediate;
  if (!e->gpu || e->lanes == 1 || e->mask || !e->of[in->b].spread || ir_bits(in->type) != 32 ||
      (how != IR_SUM && how != IR_UNION) || !(counts || picks))
    return false;
  value own = e->values[in->a].lanes, sum = build_read(e, own);
  for (unsigned lane = 0; lane < e->lanes; lane++) {
    value arguments[] = {sum, emit_lane_of(e, term->a, lane),
                         counts ? build_i32(1) : emit_lane_of(e, term->b, lane)};
    sum = warp_asm(e, how == IR_SUM ? "@$2 add.u32 $0, $0, $3;" : "@$2 or.b32 $0, $0, $3;", "=r,0,b,r",
                   LLVMInt32Type(), arguments, 3, false);
  }
  LLVMBuildStore(e->builder, sum, own);
  return true;
}

void emit_accumulate(emitter *e, ir_ref ref) {
  if (add_under_predicate(e, ref))
    return;
  const ir_instruction *in = &e->code[ref], *accumulator = &e->code[in->a], *term = &e->code[in->b];
  if (e->values[in->a].partial && accumulator->immediate == IR_SUM && ir_bits(in->type) == 64 &&
      term->opcode == IR_CONVERT && e->code[term->a].type == TOMBOLA_U32 && e->of[in->b].spread) {
    add_words_to_partial(e, in->a, emit_operand(e, term->a, e->lanes));
    return;
  }
  value x = emit_operand(e, in->b, e->lanes);
  value counts = e->code[e->of[ref].level].opcode == IR_SWEEP ? e->mask : warp_is_leader(e);
  if (counts)
    x = BUILD(Select, counts, x, build_splat(e, identity(accumulator), e->lanes));
  if (e->values[in->a].partial)
    add_to_partial(e, in->a, x);
  else
    for (unsigned lane = 0; lane < e->lanes; lane++)
      add_to_thread(e, in->a, build_lane(e, x, lane));
}

void emit_open_partials(emitter *e, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; !e->gpu && ref < e->of[sweep].end; ref++) {
    const ir_instruction *in = &e->code[ref];
    emitted *state = &e->values[in->a];
    if (in->opcode != IR_ACCUMULATE || state->partial)
      continue;
    value start = build_splat(e, identity(&e->code[in->a]), emit_register_lanes(e) * 32 / ir_bits(in->type));
    state->partial = local_holding(e, start);
    state->seen_nan = ir_is_float(in->type) ? local_holding(e, start) : NULL;
  }
}

void emit_close_partials(emitter *e, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    const ir_instruction *in = &e->code[ref];
    emitted *state = &e->values[in->a];
    if (in->opcode != IR_ACCUMULATE || !state->partial)
      continue;
    value x = folded(e, &e->code[in->a], combine_numbers, build_read(e, state->partial), 1);
    if (state->seen_nan) {
      value seen = build_read(e, state->seen_nan);
      x = BUILD(Select, build_any(e, BUILD(FCmp, LLVMRealUNO, seen, seen)), build_float_like(x, NAN), x);
    }
    add_to_thread(e, in->a, x);
    state->partial = state->seen_nan = NULL;
  }
}

value emit_total(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref], *accumulator = &e->code[in->a];
  value x = build_read(e, e->values[in->a].lanes);
  if (e->gpu && accumulator->immediate != IR_RUNNING)
    x = warp_total(e, (ir_combine)accumulator->immediate, in->type, x, identity(accumulator),
                   e->of[ref].exchange);
  return ir_is_float(in->type) ? BUILD(FAdd, x, build_float_like(x, 0))
                               : x; /* the order must not pick a zero's sign */
}

static value inclusive_sums(emitter *e, value x) {
  unsigned lanes = build_lane_count(x), picks[MAX_LANES];
  for (unsigned distance = 1; distance < lanes; distance *= 2) {
    for (unsigned lane = 0; lane < lanes; lane++)
      picks[lane] = lanes + lane - distance;
    x = BUILD(Add, x, build_shuffle(e, LLVMConstNull(LLVMTypeOf(x)), x, picks, lanes));
  }
  return x;
}

value emit_scan(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  value x = emit_operand(e, in->b, e->lanes), running = e->values[in->a].lanes, before, total;
  if (e->mask)
    x = BUILD(Select, e->mask, x, LLVMConstNull(LLVMTypeOf(x)));
  if (e->in_step) {
    before = warp_prefix(e, x, emit_counts_lanes(e, ref), &total);
  } else {
    value sums = inclusive_sums(e, x);
    before = BUILD(Sub, sums, x);
    total = !e->gpu && e->mask && emit_counts_lanes(e, ref)
                ? emit_lanes_on(e, e->mask, build_scalar_type(in->type))
                : build_lane(e, sums, e->lanes - 1);
  }
  value so_far = build_read(e, running);
  e->values[ref].first = so_far;
  e->values[ref].counted = e->mask;
  LLVMBuildStore(e->builder, BUILD(Add, so_far, total), running);
  return BUILD(Add, build_splat(e, so_far, e->lanes), before);
}
