/* A CPU's sweeps: a loop over whole vectors, and then the iterations that are left, as scalars or under a
 * mask. */
#include "target/cpu/cpu.h"

enum { LONGEST_REPEATED_BODY = 256 }; /* in instructions of the IR */

/* LLVM turns the index of a loop with two turns into a choice between constants, and then works out each
 * address afresh. */
static bool has_two_short_turns(const emitter *e, ir_ref ref, value end) {
  return LLVMIsAConstantInt(end) && LLVMConstIntGetZExtValue(end) == 2ULL * e->lanes &&
         e->of[ref].end - ref <= LONGEST_REPEATED_BODY;
}

static void emit_turn(emitter *e, ir_ref ref, value index) {
  emit_stepping(e, ref, index);
  emit_region(e, ref + 1, e->of[ref].end);
}

/* The whole turns up to `end`, with the partial results open. Where those can overflow, they are closed and
 * opened again after each stretch that they can hold. */
static void emit_whole_turns(emitter *e, ir_ref ref, value end) {
  int64_t capacity = cpu_partials_capacity(e, ref);
  if (!capacity || e->of[e->code[ref].a].range.highest <= capacity) {
    if (has_two_short_turns(e, ref, end)) {
      emit_turn(e, ref, build_i64(0));
      emit_turn(e, ref, build_i64(e->lanes));
    } else {
      emit_turns(e, ref, build_i32(0), end, build_i32(e->lanes));
    }
    return;
  }
  cpu_close_partials(e, ref);
  counted_loop stretch = build_for(e, build_i64(0), end, build_i64((uint64_t)capacity));
  value stop = build_math(e, "llvm.smin", (value[]){BUILD(Add, stretch.index, stretch.step), end}, 2);
  cpu_open_partials(e, ref);
  emit_turns(e, ref, stretch.index, stop, build_i32(e->lanes));
  cpu_close_partials(e, ref);
  build_end_for(e, stretch);
  cpu_open_partials(e, ref);
}

/* Returns how many iterations it covers. */
static value emit_wide_loop(emitter *e, ir_ref ref, value count) {
  value covered = BUILD(And, count, build_i64(-(uint64_t)e->lanes));
  block after = build_if(e, BUILD(IsNotNull, covered));
  cpu_open_partials(e, ref);
  emit_whole_turns(e, ref, covered);
  cpu_close_partials(e, ref);
  build_enter(e, after);
  return covered;
}

/* The rest of a sweep from `first` on, one register at a time under a mask. */
static void emit_masked_rest(emitter *e, ir_ref ref, value first, value count) {
  bool one_turn = e->lanes == e->target->register_lanes;
  e->width = e->lanes = e->target->register_lanes;
  block here = LLVMGetInsertBlock(e->builder), after = build_if(e, BUILD(ICmp, LLVMIntSLT, first, count));
  counted_loop loop = {.index = first};
  if (!one_turn) {
    build_mark_rare(here);
    loop = build_for(e, first, count, build_i64(e->lanes));
  }
  e->mask = build_first_lanes(e, BUILD(Trunc, BUILD(Sub, count, loop.index), I32), e->lanes);
  emit_turn(e, ref, loop.index);
  e->mask = NULL;
  if (!one_turn)
    build_end_for(e, loop);
  build_enter(e, after);
}

/* Where every access can be masked, as with AVX-512, a sweep needs no narrow code. */
static void emit_masked_sweep(emitter *e, ir_ref ref, value count) {
  int64_t most = e->of[e->code[ref].a].range.highest;
  value covered = BUILD(And, count, build_i64(-(uint64_t)e->lanes));
  cpu_open_partials(e, ref);
  if (most >= 2 * (int64_t)e->lanes) {
    emit_whole_turns(e, ref, covered);
  } else if (most >= e->lanes) {
    block after = build_if(e, BUILD(IsNotNull, covered));
    emit_turn(e, ref, build_i64(0));
    build_enter(e, after);
  }
  emit_masked_rest(e, ref, covered, count);
  cpu_close_partials(e, ref);
}

void cpu_sweep(emitter *e, ir_ref ref) {
  value count = emit_sweep_length(e, ref), covered = build_i64(0);
  uint64_t hints = e->code[ref].immediate;
  if (e->target->register_lanes > 1 && IR_HINT_WIDTH(hints) != 1 && !e->of[ref].ranks) {
    /* Splitting a term into digits is a long chain, which a second register's worth hides. */
    unsigned unroll = IR_HINT_UNROLL(hints) ? IR_HINT_UNROLL(hints) : cpu_partials_capacity(e, ref) ? 2 : 1;
    e->width = e->lanes = e->target->register_lanes * unroll;
    if (e->target->masks_every_access)
      emit_masked_sweep(e, ref, count);
    else
      covered = emit_wide_loop(e, ref, count);
    e->width = e->lanes = 1;
    if (e->target->masks_every_access)
      return;
  }
  emit_turns(e, ref, covered, count, build_i32(1));
}

void cpu_tiles(emitter *e, ir_ref ref) {
  emit_turns(e, ref, build_i32(0), emit_sweep_length(e, ref), build_i32(1));
}
