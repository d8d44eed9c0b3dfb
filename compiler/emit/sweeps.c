/* The loop of a sweep. Each target decides which iterations a thread and a lane take. */
#include "emit/emit.h"

/* How many iterations a sweep has, at least 0. A GPU counts them in 32 bits where it can. */
value emit_sweep_length(emitter *e, ir_ref sweep) {
  ir_ref given = e->code[sweep].a;
  value count = e->values[given].lanes;
  interval range = e->of[given].range;
  bool narrow = e->gpu && range.highest <= INT32_MAX;
  if (narrow && range.lowest >= INT32_MIN)
    count = BUILD(Trunc, count, I32);
  if (range.lowest < 0)
    count = build_math(e, "llvm.smax", (value[]){count, build_integer_like(count, 0)}, 2);
  return narrow ? BUILD(Trunc, count, I32) : count;
}

/* Extends an i32 to the type of a sweep's length. */
value emit_as_wide_as(emitter *e, value count, value x) {
  return BUILD(ZExt, x, LLVMTypeOf(count));
}

/* Runs the body with the index at first, first + step, and so on while it is below `end`. */
void emit_turns(emitter *e, ir_ref sweep, value first, value end, value step) {
  counted_loop loop = build_for(e, emit_as_wide_as(e, end, first), end, emit_as_wide_as(e, end, step));
  emit_stepping(e, sweep, BUILD(ZExt, loop.index, I64));
  emit_region(e, sweep + 1, e->of[sweep].end);
  build_end_for(e, loop);
}
