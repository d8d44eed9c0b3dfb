/* Host code's estimate of how many blocks a GPU's group has work for. It follows each long sweep's length
 * back to values that the host knows. A length that comes from data alone counts for nothing. Results never
 * depend on the estimate, so it may be rough, and may overflow. */
#include "emit/emit.h"

enum {
  MOST_STEPS = 8,
  FEWEST_BLOCKS = 3 /* for less, a cluster's launch and barriers cost more than it gains */
};

static value host_value(const emitter *e, ir_ref kernel, ir_ref ref) {
  bool known = ref < kernel || e->of[ref].hoisted_as || e->code[ref].opcode == IR_CONST;
  return known ? e->values[ref].lanes : NULL;
}

/* Applies llvm.smin or llvm.smax to those of the two that are known. */
static value of_known(emitter *e, const char *pick, value x, value y) {
  return x && y ? build_math(e, pick, (value[]){x, y}, 2) : x ? x : y;
}

/* About the most that an i64 of the kernel comes to, or null. */
static value upper_bound(emitter *e, ir_ref kernel, ir_ref ref, unsigned steps) {
  const ir_instruction *in = &e->code[ref];
  if (host_value(e, kernel, ref) || !steps--)
    return host_value(e, kernel, ref);
  value a = NULL, b = NULL;
  switch (in->opcode) {
  case IR_SUB: return upper_bound(e, kernel, in->a, steps);
  case IR_MIN:
  case IR_MAX:
    a = upper_bound(e, kernel, in->a, steps);
    return of_known(e, in->opcode == IR_MIN ? "llvm.smin" : "llvm.smax", a,
                    upper_bound(e, kernel, in->b, steps));
  case IR_SELECT:
    a = upper_bound(e, kernel, in->b, steps);
    return of_known(e, "llvm.smax", a, upper_bound(e, kernel, in->c, steps));
  case IR_GET:
    for (ir_ref set = in->a; set < ref && !(a && b); set++)
      if (e->code[set].opcode == IR_SET && e->code[set].a == in->a)
        *(a ? &b : &a) = upper_bound(e, kernel, e->code[set].b, steps);
    return of_known(e, "llvm.smax", a, b);
  case IR_ADD:
  case IR_MUL: b = upper_bound(e, kernel, in->b, steps); break;
  case IR_DIV:
  case IR_SHL:
  case IR_SHR: b = host_value(e, kernel, in->b); break;
  default: break;
  }
  a = b ? upper_bound(e, kernel, in->a, steps) : NULL;
  return a ? emit_arithmetic(e, in, a, b, NULL) : NULL;
}

/* Its iterations, or for a sweep over tiles those of their longest sweeps. */
static value work_of(emitter *e, ir_ref kernel, ir_ref sweep) {
  value count = upper_bound(e, kernel, e->code[sweep].a, MOST_STEPS);
  if (!count || e->code[sweep].opcode == IR_SWEEP)
    return count;
  value each = build_i64(e->code[sweep].immediate);
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++)
    if (e->code[ref].opcode == IR_SWEEP)
      each = of_known(e, "llvm.smax", each, work_of(e, kernel, ref));
  return BUILD(Mul, count, each);
}

/* The most work of one sweep from `first` to before `end`, leaving out the arms that are rare or not taken.
 */
static value most_work(emitter *e, ir_ref kernel, ir_ref first, ir_ref end) {
  value most = NULL;
  for (ir_ref ref = first; ref < end; ref++) {
    const facts *fact = &e->of[ref];
    value work = fact->is_long ? work_of(e, kernel, ref) : NULL;
    if (e->code[ref].opcode == IR_IF) {
      value condition = host_value(e, kernel, e->code[ref].a);
      value taken = analyse_is_rare(e->program, ref) ? NULL : most_work(e, kernel, ref + 1, fact->otherwise);
      value other = most_work(e, kernel, fact->otherwise, fact->end);
      work = condition && (taken || other)
                 ? BUILD(Select, condition, taken ? taken : build_i64(0), other ? other : build_i64(0))
                 : of_known(e, "llvm.smax", taken, other);
    }
    most = of_known(e, "llvm.smax", most, work);
    if (fact->end && e->code[ref].opcode != IR_LOOP)
      ref = fact->end;
  }
  return most;
}

value emit_blocks_worth_using(emitter *e, ir_ref kernel) {
  const ir_instruction *in = &e->code[kernel];
  if (!e->of[kernel].spans)
    return build_i64(1);
  if (in->c)
    return e->values[in->c].lanes;
  value work = most_work(e, kernel, kernel + 1, e->of[kernel].end);
  if (!work)
    return build_i64(1);
  value share = BUILD(Mul, e->values[in->b].lanes, build_i64(WORK_PER_THREAD));
  value blocks = BUILD(Add, BUILD(SDiv, BUILD(Sub, work, build_i64(1)), share), build_i64(1));
  return BUILD(Select, BUILD(ICmp, LLVMIntSGE, blocks, build_i64(FEWEST_BLOCKS)), blocks, build_i64(1));
}
