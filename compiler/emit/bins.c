/* BINS: sums that are picked at run time. Each thread keeps its parts in an array of its own, which it zeroes
 * when it first adds to it. So a thread that never does spends one flag on them, and touches no memory. */
#include "emit/emit.h"

/* `lanes` is the array, and `first` the local that tells whether it has been zeroed. */
void emit_bins(emitter *e, ir_ref ref) {
  emitted *bins = &e->values[ref];
  bins->lanes = build_local(e, LLVMArrayType2(I64, e->code[ref].immediate));
  bins->first = build_local(e, I1);
  LLVMBuildStore(e->builder, LLVMConstNull(I1), bins->first);
}

static value bin_at(emitter *e, ir_ref bins, value index) {
  return build_element(e, I64, e->values[bins].lanes, index);
}

static void add_into(emitter *e, value place, value x) {
  LLVMBuildStore(e->builder, BUILD(Add, BUILD(Load2, I64, place), x), place);
}

static void zero_once(emitter *e, ir_ref bins) {
  value is_zeroed = e->values[bins].first;
  block after = build_if(e, BUILD(Not, build_read(e, is_zeroed)));
  counted_loop loop = build_for(e, build_i64(0), build_i64(e->code[bins].immediate), build_i64(1));
  LLVMBuildStore(e->builder, build_i64(0), bin_at(e, bins, loop.index));
  build_end_for(e, loop);
  LLVMBuildStore(e->builder, LLVMConstAllOnes(I1), is_zeroed);
  build_enter(e, after);
}

/* `counts` is a mask, or null for all lanes. The others add zero to bin 0. */
void emit_bin_add(emitter *e, ir_ref ref, value counts) {
  const ir_instruction *in = &e->code[ref];
  value index = emit_operand(e, in->b, e->lanes), x = emit_operand(e, in->c, e->lanes);
  if (counts) {
    index = BUILD(Select, counts, index, LLVMConstNull(LLVMTypeOf(x)));
    x = BUILD(Select, counts, x, LLVMConstNull(LLVMTypeOf(x)));
  }
  zero_once(e, in->a);
  for (unsigned lane = 0; lane < e->lanes; lane++)
    add_into(e, bin_at(e, in->a, build_lane(e, index, lane)), build_lane(e, x, lane));
}

/* Every thread moves its own part, so the TOTAL that follows is that of the whole group. */
void emit_bin_collect(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  block after = build_if(e, build_read(e, e->values[in->b].first));
  value part = BUILD(Load2, I64, bin_at(e, in->b, e->values[in->c].lanes));
  add_into(e, e->values[in->a].lanes, part);
  build_enter(e, after);
}
