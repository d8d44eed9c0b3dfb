/* A CPU's accumulators. During a wide loop each is a register of partial results, one in each lane, which is
 * folded into the scalar when the loop ends. A float extreme has a second register that notes NaNs, since
 * minimum and maximum instructions drop them. A sum of digits (see ir.h) has lanes of 32 bits, and so its
 * loop must end before they overflow. */
#include "target/cpu/cpu.h"
#include <math.h>

enum { MOST_DIGITS_AN_ITERATION = 8 };

static value identity(const ir_instruction *accumulator) {
  return emit_identity((ir_combine)accumulator->immediate, accumulator->type);
}

/* Combines the halves of x until `lanes` lanes are left. */
static value folded(emitter *e, const ir_instruction *accumulator, value x, unsigned lanes) {
  for (unsigned half = build_lane_count(x) / 2; half >= lanes; half /= 2)
    x = emit_combine_numbers(e, (ir_combine)accumulator->immediate, accumulator->type,
                             build_slice(e, x, 0, half, 1), build_slice(e, x, half, half, 1));
  return x;
}

static void add_to_scalar(emitter *e, ir_ref ref, value x) {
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
  x = folded(e, accumulator, x, lanes);
  LLVMBuildStore(e->builder,
                 emit_combine_numbers(e, (ir_combine)accumulator->immediate, accumulator->type, partial, x),
                 state->partial);
}

/* Adds u32 to a 64-bit sum without widening them. Read as 64 bits, a pair is low + 2^32 high, so a sum of the
 * high halves is enough to correct the sum of the pairs. */
static void add_words_to_partial(emitter *e, ir_ref ref, value words) {
  const ir_instruction *accumulator = &e->code[ref];
  value partial = e->values[ref].partial, so_far = build_read(e, partial);
  if (e->mask)
    words = BUILD(Select, e->mask, words, LLVMConstNull(LLVMTypeOf(words)));
  value pairs = BUILD(BitCast, words, LLVMVectorType(I64, e->lanes / 2));
  value highs = BUILD(LShr, pairs, build_integer_like(pairs, 32));
  pairs = folded(e, accumulator, pairs, build_lane_count(so_far));
  highs = folded(e, accumulator, highs, build_lane_count(so_far));
  value lows = BUILD(Sub, pairs, BUILD(Shl, highs, build_integer_like(highs, 32)));
  LLVMBuildStore(e->builder, BUILD(Add, so_far, BUILD(Add, lows, highs)), partial);
}

void cpu_accumulate(emitter *e, ir_ref ref) {
  if (e->code[ref].opcode == IR_BIN_ADD) {
    emit_bin_add(e, ref, e->mask);
    return;
  }
  const ir_instruction *in = &e->code[ref], *accumulator = &e->code[in->a], *term = &e->code[in->b];
  bool is_wide = e->lanes > 1 && e->values[in->a].partial;
  if (is_wide && accumulator->immediate == IR_SUM && ir_bits(in->type) == 64 && term->opcode == IR_CONVERT &&
      e->code[term->a].type == TOMBOLA_U32 && e->of[in->b].spread) {
    add_words_to_partial(e, in->a, emit_operand(e, term->a, e->lanes));
    return;
  }
  bool is_narrow = in->immediate && is_wide &&
                   build_lane_count(build_read(e, e->values[in->a].partial)) == e->target->register_lanes;
  value x = emit_operand(e, is_narrow ? term->a : in->b, e->lanes);
  if (e->mask)
    x = BUILD(Select, e->mask, x,
              is_narrow ? LLVMConstNull(LLVMTypeOf(x)) : build_splat(e, identity(accumulator), e->lanes));
  if (is_wide)
    add_to_partial(e, in->a, x);
  else
    add_to_scalar(e, in->a, x);
}

/* How many digits an iteration adds to the accumulator, if that is all it adds and they are few; otherwise 0.
 */
static unsigned digits_added(const emitter *e, ir_ref sweep, ir_ref accumulator) {
  unsigned count = 0;
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    if (e->code[ref].opcode != IR_ACCUMULATE || e->code[ref].a != accumulator)
      continue;
    for (ir_ref outer = e->of[ref].parent; outer != sweep; outer = e->of[outer].parent)
      if (e->code[outer].opcode == IR_LOOP)
        return 0;
    if (!e->code[ref].immediate || ++count > MOST_DIGITS_AN_ITERATION)
      return 0;
  }
  return count;
}

/* The most iterations between cpu_open_partials and cpu_close_partials, as a power of two; 0 for any number.
 * It leaves room for a last, masked turn. */
int64_t cpu_partials_capacity(const emitter *e, ir_ref sweep) {
  unsigned most = 0;
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++)
    if (e->code[ref].opcode == IR_ACCUMULATE && e->code[ref].immediate) {
      unsigned count = digits_added(e, sweep, e->code[ref].a);
      most = count > most ? count : most;
    }
  unsigned per_lane = most > 1 ? IR_DIGITS_PER_WORD / MOST_DIGITS_AN_ITERATION : IR_DIGITS_PER_WORD;
  return most ? (int64_t)per_lane * e->target->register_lanes : 0;
}

void cpu_open_partials(emitter *e, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    const ir_instruction *in = &e->code[ref];
    emitted *state = &e->values[in->a];
    if (in->opcode != IR_ACCUMULATE || state->partial)
      continue;
    value start =
        build_splat(e, identity(&e->code[in->a]), e->target->register_lanes * 32 / ir_bits(in->type));
    if (in->immediate && digits_added(e, sweep, in->a))
      start = LLVMConstNull(LLVMVectorType(I32, e->target->register_lanes));
    state->partial = build_local_holding(e, start);
    state->seen_nan = ir_is_float(in->type) ? build_local_holding(e, start) : NULL;
  }
}

void cpu_close_partials(emitter *e, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    const ir_instruction *in = &e->code[ref];
    emitted *state = &e->values[in->a];
    if (in->opcode != IR_ACCUMULATE || !state->partial)
      continue;
    value x = build_read(e, state->partial);
    x = folded(e, &e->code[in->a], in->immediate ? BUILD(SExt, x, build_type_like(x, I64)) : x, 1);
    if (state->seen_nan) {
      value seen = build_read(e, state->seen_nan);
      x = BUILD(Select, build_any(e, BUILD(FCmp, LLVMRealUNO, seen, seen)), build_float_like(x, NAN), x);
    }
    add_to_scalar(e, in->a, x);
    state->partial = state->seen_nan = NULL;
  }
}

value cpu_total(emitter *e, ir_ref ref) {
  return emit_finished_total(e, e->code[ref].type, build_read(e, e->values[e->code[ref].a].lanes));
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

value cpu_scan(emitter *e, ir_ref ref) {
  value x = emit_scanned_term(e, ref), sums = inclusive_sums(e, x), before = BUILD(Sub, sums, x);
  value total = e->mask && emit_counts_lanes(e, ref)
                    ? build_lanes_on(e, e->mask, build_scalar_type(e->code[ref].type))
                    : build_lane(e, sums, e->lanes - 1);
  return emit_finished_scan(e, ref, before, total);
}
