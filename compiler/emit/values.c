/* An instruction's value, in the form that its user needs. In wide code a uniform value is kept as a scalar,
 * and one that steps with the index also as its first lane, so that neither takes a vector until one is asked
 * for. */
#include "emit/emit.h"

value emit_constant(emitter *e, const ir_instruction *in) {
  value bits = build_integer_like(LLVMConstNull(INTEGER(ir_bits(in->type))), in->immediate);
  return BUILD(BitCast, bits, build_scalar_type(in->type));
}

unsigned emit_lanes_of(const emitter *e, ir_ref ref) {
  return e->of[ref].spread ? e->lanes : 1;
}

unsigned emit_lane_offset(const emitter *e, unsigned lane) {
  return lane % e->width + lane / e->width * e->width * e->team.span;
}

static value stepping_lanes(emitter *e, ir_ref ref) {
  value steps[MAX_LANES], first = e->values[ref].first;
  for (unsigned lane = 0; lane < e->lanes; lane++)
    steps[lane] = build_integer_like(first, (uint64_t)e->of[ref].step * emit_lane_offset(e, lane));
  return e->lanes == 1 ? first
                       : BUILD(Add, build_splat(e, first, e->lanes), LLVMConstVector(steps, e->lanes));
}

/* A CPU builds a stepping vector where it is used, which is often only in the branches for strided views. */
value emit_operand(emitter *e, ir_ref ref, unsigned lanes) {
  if (!e->gpu && lanes > 1 && e->of[ref].spread == STEPPING &&
      build_lane_count(e->values[ref].lanes) == lanes)
    return stepping_lanes(e, ref);
  value x = e->values[ref].lanes;
  return ref && build_lane_count(x) != lanes ? build_splat(e, x, lanes) : x;
}

/* Computed apart from the vector where that is possible, so that addresses stay in scalar registers. */
value emit_lane_of(emitter *e, ir_ref ref, unsigned lane) {
  const emitted *x = &e->values[ref];
  if (e->lanes == 1 || e->of[ref].spread != STEPPING)
    return build_lane(e, x->lanes, lane);
  return BUILD(Add, x->first,
               build_integer_like(x->first, (uint64_t)e->of[ref].step * emit_lane_offset(e, lane)));
}

void emit_stepping(emitter *e, ir_ref ref, value first) {
  e->values[ref].first = first;
  e->values[ref].lanes = stepping_lanes(e, ref);
}
