/* What the loads, stores and updates of all targets share. No access touches an element that the program does
 * not name. The elements of an access travel as one vector, in the order of memory. For runs of 2:
 *
 *   lane 0 part 0, lane 0 part 1, lane 1 part 0, lane 1 part 1, ... */
#include "emit/emit.h"

enum { MOST_RECOMPUTED_STEPS = 6 };

access emit_access(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  return (access){.ref = ref,
                  .in = in,
                  .type = build_scalar_type(in->type),
                  .bytes = ir_bits(in->type) / 8,
                  .run = in->opcode == IR_LOAD || in->opcode == IR_STORE ? (unsigned)in->immediate : 1,
                  .lanes = in->opcode == IR_LOAD ? emit_lanes_of(e, ref) : e->lanes,
                  .buffer = e->values[in->a].lanes};
}

value emit_lane_address(emitter *e, const access *at, unsigned lane) {
  return build_element(e, at->type, at->buffer, emit_lane_of(e, at->in->b, lane));
}

bool emit_is_consecutive(const emitter *e, const access *at) {
  return e->of[at->in->b].spread == STEPPING && e->of[at->in->b].step == at->run;
}

/* In elements, rounded up to the 16 bytes of a GPU's widest access. */
uint64_t emit_scratch_length(const ir_instruction *scratch) {
  uint64_t per_access = 128 / ir_bits(scratch->type);
  return (IR_SCRATCH_LENGTH(scratch->immediate) + per_access - 1) / per_access * per_access;
}

/* How many lanes in a row have the same offset. */
static unsigned lanes_sharing(const emitter *e, ir_ref offset) {
  unsigned lanes = 1;
  for (unsigned bit = 0; bit < e->of[offset].alike && lanes < e->width; bit++)
    lanes *= 2;
  return lanes;
}

/* One lane of such an offset. Its last few steps are done again as scalars, which spares their vectors. */
static value shared_offset(emitter *e, ir_ref ref, unsigned lane, unsigned steps) {
  const ir_instruction *in = &e->code[ref];
  if (e->of[ref].spread != VARYING || in->opcode == IR_LOAD || !steps)
    return emit_lane_of(e, ref, lane);
  value a = shared_offset(e, in->a, lane, steps - 1);
  return emit_arithmetic(e, in, a, in->b ? shared_offset(e, in->b, lane, steps - 1) : NULL, NULL);
}

/* Where neighbouring lanes read the same element, as in mask[i >> 5], reads it once for them. Otherwise null.
 */
value emit_shared_load(emitter *e, const access *at, element_reader *read) {
  unsigned sharing = at->lanes > 1 && at->run == 1 && !e->mask ? lanes_sharing(e, at->in->b) : 1;
  if (sharing == 1)
    return NULL;
  value parts[MAX_LANES];
  for (unsigned lane = 0; lane < at->lanes; lane += sharing) {
    value address =
        build_element(e, at->type, at->buffer, shared_offset(e, at->in->b, lane, MOST_RECOMPUTED_STEPS));
    parts[lane / sharing] = build_splat(e, read(e, at, address, at->type, 1), sharing);
  }
  return build_concatenation(e, parts, at->lanes / sharing);
}

/* A store's operands, one for each element of its run. */
void emit_stored_parts(emitter *e, const access *at, value parts[IR_MAX_RUN]) {
  for (ir_ref part = 0, list = at->in->c; part < at->run; part++, list = e->code[list].b)
    parts[part] = emit_operand(e, at->run == 1 ? list : e->code[list].a, at->lanes);
}

/* Returns the element as it was. */
value emit_atomic(emitter *e, ir_combine how, unsigned type, value address, value x) {
  static const LLVMAtomicRMWBinOp atomics[][2] = {
      [IR_SUM] = {LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpAdd},
      [IR_MINIMUM] = {LLVMAtomicRMWBinOpUMin, LLVMAtomicRMWBinOpMin},
      [IR_MAXIMUM] = {LLVMAtomicRMWBinOpUMax, LLVMAtomicRMWBinOpMax},
      [IR_UNION] = {LLVMAtomicRMWBinOpOr, LLVMAtomicRMWBinOpOr}};
  return LLVMBuildAtomicRMW(e->builder, atomics[how][ir_is_signed(type)], address, x,
                            LLVMAtomicOrderingMonotonic, false);
}
