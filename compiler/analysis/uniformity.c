/* Uniformity analysis: how each value in a sweep differs from one iteration to the next.
 *
 *   a.n, x[0]         uniform    the same in all lanes, so a scalar will do
 *   base + 4 * i      stepping   by a constant, so an access there can be one wide access
 *   x[i], i * i       varying    needs a vector, and a branch on it needs a mask
 *
 * Variables carry values around loops, so the pass repeats until nothing changes. A value only ever moves
 * down this list, so that happens. */
#include "analysis/analysis.h"

enum { MAX_STEP = 1 << 16 };

static unsigned least(unsigned a, unsigned b) {
  return a < b ? a : b;
}

/* Low bits that are zero when the index is 0. They tell whether base + i is aligned, for known_alike. */
static unsigned known_zeros(const analysis *program, const ir_instruction *in) {
  const facts *a = &program->of[in->a], *b = &program->of[in->b];
  const ir_instruction *right = &program->code[in->b];
  switch (in->opcode) {
  case IR_CONST: return in->immediate ? (unsigned)__builtin_ctzll(in->immediate) : 63;
  case IR_SWEEP: return 63;
  case IR_ADD:
  case IR_SUB: return least(a->zeros, b->zeros);
  case IR_MUL: return a->spread || b->spread ? 0 : least(a->zeros + b->zeros, 63);
  case IR_SHL:
    return !a->spread && right->opcode == IR_CONST ? least(a->zeros + right->immediate % 64, 63) : 0;
  default: return 0;
  }
}

/* Lanes share an index such as i >> 5, into a bit mask, and what is looked up or computed from it alone. */
static unsigned known_alike(const analysis *program, ir_ref ref) {
  const ir_instruction *in = &program->code[ref], *right = &program->code[in->b];
  const facts *of = program->of;
  if (!of[ref].spread)
    return 63;
  switch (in->opcode) {
  case IR_SHR:
    if (of[in->a].step == 1 && right->opcode == IR_CONST)
      return least(right->immediate % ir_bits(in->type), of[in->a].zeros);
    return least(of[in->a].alike, of[in->b].alike);
  case IR_ADD:
  case IR_SUB:
  case IR_MUL:
  case IR_MIN:
  case IR_MAX:
  case IR_AND:
  case IR_OR:
  case IR_XOR:
  case IR_SHL:
  case IR_CONVERT:
  case IR_LOAD: return least(of[in->a].alike, of[in->b].alike);
  default: return 0;
  }
}

/* For an integer instruction on values that step or are uniform. */
static bool find_step(const analysis *program, const ir_instruction *in, int64_t *step) {
  const ir_instruction *left = &program->code[in->a], *right = &program->code[in->b];
  int64_t a = program->of[in->a].step, b = program->of[in->b].step;
  const ir_instruction *factor = left->opcode == IR_CONST ? left : right;
  switch (in->opcode) {
  case IR_ADD: *step = a + b; return true;
  case IR_SUB: *step = a - b; return true;
  case IR_CONVERT: *step = a; return ir_bits(in->type) <= ir_bits(left->type);
  case IR_MUL:
    *step = (a + b) * (int64_t)(factor->immediate % MAX_STEP);
    return factor->opcode == IR_CONST && factor->immediate < MAX_STEP;
  case IR_SHL:
    *step = a * (1 << right->immediate % 8);
    return right->opcode == IR_CONST && right->immediate < 8;
  default: return false;
  }
}

static bool widen(facts *fact, spread to) {
  bool changed = to > fact->spread;
  if (changed)
    fact->spread = to;
  return changed;
}

/* Whether lanes can part between the start of region `outer` and instruction `ref`. */
static bool diverges(const analysis *program, ir_ref ref, ir_ref outer) {
  for (ref = program->of[ref].parent; ref != outer; ref = program->of[ref].parent)
    if (program->of[ref].spread == VARYING)
      return true;
  return false;
}

static bool classify(analysis *program, ir_ref ref) {
  const ir_instruction *in = &program->code[ref];
  facts *of = program->of;
  ir_ref loop = of[ref].parent;
  switch (in->opcode) {
  case IR_SCAN:
  case IR_TAKE: return widen(&of[ref], VARYING);
  case IR_SET:
    return (of[in->b].spread ||
            (!program->code[in->a].immediate && diverges(program, ref, of[in->a].parent))) &&
           widen(&of[in->a], VARYING);
  case IR_BREAK:
    while (program->code[loop].opcode != IR_LOOP)
      loop = of[loop].parent;
    return diverges(program, ref, loop) && widen(&of[loop], VARYING);
  default: break;
  }
  spread a = of[in->a].spread, b = of[in->b].spread, c = of[in->c].spread;
  if (!a && !b && !c)
    return false;
  int64_t step = 0;
  bool steps = a != VARYING && b != VARYING && ir_is_integer(in->type) && find_step(program, in, &step) &&
               step > -MAX_STEP && step < MAX_STEP;
  of[ref].step = steps ? step : 0;
  return widen(&of[ref], steps ? STEPPING : VARYING);
}

void analyse_uniformity(analysis *program) {
  facts *of = program->of;
  for (ir_ref sweep = 1; sweep < program->program->length; sweep++) {
    if (program->code[sweep].opcode != IR_SWEEP)
      continue;
    of[sweep].spread = STEPPING;
    of[sweep].step = 1;
    for (bool changed = true; changed;) {
      changed = false;
      for (ir_ref ref = sweep + 1; ref < of[sweep].end; ref++)
        changed |= classify(program, ref);
    }
  }
  for (ir_ref ref = 0; ref < program->program->length; ref++) {
    of[ref].zeros = known_zeros(program, &program->code[ref]);
    of[ref].alike = known_alike(program, ref);
  }
}
