/* How a sweep's iterations are dealt out to threads and lanes. */
#include "emit/emit.h"

enum { ACCESS_BYTES = 16 };

unsigned emit_register_lanes(const emitter *e) {
  return e->target == TARGET_V4 ? 16 : e->target == TARGET_V3 ? 8 : 1;
}

/* As many iterations as make the sweep's widest consecutive access to global memory 16 bytes. */
static unsigned gpu_width(const emitter *e, ir_ref sweep) {
  unsigned widest = 0;
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    const ir_instruction *in = &e->code[ref];
    unsigned bytes = ir_bits(in->type) / 8 * (unsigned)in->immediate;
    if ((in->opcode == IR_LOAD || in->opcode == IR_STORE) && e->code[in->a].opcode != IR_SCRATCH &&
        e->of[in->b].step == (int64_t)in->immediate && bytes > widest)
      widest = bytes;
  }
  return widest && ACCESS_BYTES % widest == 0 ? ACCESS_BYTES / widest : 1;
}

static void choose_lanes(emitter *e, ir_ref sweep) {
  uint64_t hints = e->code[sweep].immediate;
  unsigned unroll = IR_HINT_UNROLL(hints) ? IR_HINT_UNROLL(hints) : 1;
  if (e->gpu) {
    e->width = IR_HINT_WIDTH(hints) ? IR_HINT_WIDTH(hints) : gpu_width(e, sweep);
    e->lanes = e->width * unroll;
  } else if (e->target != TARGET_BASELINE && IR_HINT_WIDTH(hints) != 1 && !e->of[sweep].ranks) {
    e->width = e->lanes = emit_register_lanes(e) * unroll;
  }
}

/* How many iterations a sweep has, at least 0. A GPU counts them in 32 bits where it can. */
static value length_of(emitter *e, ir_ref sweep) {
  ir_ref given = e->code[sweep].a;
  value count = e->values[given].lanes;
  interval range = e->of[given].range;
  bool narrow = e->gpu && range.highest <= INT32_MAX;
  if (narrow && range.lowest >= INT32_MIN)
    count = BUILD(Trunc, count, LLVMInt32Type());
  if (range.lowest < 0)
    count = build_math(e, "llvm.smax", (value[]){count, build_integer_like(count, 0)}, 2);
  return narrow ? BUILD(Trunc, count, LLVMInt32Type()) : count;
}

static value as_wide_as(emitter *e, value count, value x) {
  return BUILD(ZExt, x, LLVMTypeOf(count));
}

static void emit_turns(emitter *e, ir_ref ref, value first, value end, value step) {
  counted_loop loop = build_for(e, as_wide_as(e, end, first), end, as_wide_as(e, end, step));
  emit_stepping(e, ref, BUILD(ZExt, loop.index, LLVMInt64Type()));
  emit_region(e, ref + 1, e->of[ref].end);
  build_end_for(e, loop);
}

/* Returns how many iterations it covers. Each warp takes a contiguous piece, so lane offsets are constants.
 */
static value emit_wide_loop(emitter *e, ir_ref ref, value count) {
  value span = build_i32(e->team.span), rank = e->team.rank;
  value covered = BUILD(And, count, build_integer_like(count, -(uint64_t)(e->team.span * e->lanes)));
  value within = BUILD(URem, rank, span);
  value first = BUILD(Add, BUILD(Mul, BUILD(Sub, rank, within), build_i32(e->lanes)),
                      BUILD(Mul, within, build_i32(e->width)));
  block after = build_if(e, BUILD(IsNotNull, covered));
  emit_open_partials(e, ref);
  emit_turns(e, ref, first, covered, BUILD(Mul, e->team.size, build_i32(e->lanes)));
  emit_close_partials(e, ref);
  build_enter(e, after);
  return covered;
}

/* Every thread takes every turn, so that they can count together. Ranks are taken within one warp. */
static void emit_loop_in_step(emitter *e, ir_ref ref, value count) {
  team whole = e->team;
  block after = NULL;
  if (e->of[ref].ranks && whole.many_warps) {
    e->team.size = build_i32(WARP);
    e->team.many_warps = false;
    after = build_if(e, BUILD(ICmp, LLVMIntULT, whole.rank, e->team.size));
  }
  ir_ref length = e->code[ref].a;
  if (length >= e->of[ref].level && e->code[length].opcode != IR_CONST && !e->of[length].hoisted_as)
    e->team.together = e->team.members; /* the teams of a warp may take different numbers of turns */
  counted_loop loop = build_for(e, build_integer_like(count, 0), count, as_wide_as(e, count, e->team.size));
  value index = BUILD(Add, loop.index, as_wide_as(e, count, e->team.rank));
  emit_stepping(e, ref, BUILD(ZExt, index, LLVMInt64Type()));
  e->mask = BUILD(ICmp, LLVMIntULT, index, count);
  e->in_step = true;
  emit_region(e, ref + 1, e->of[ref].end);
  e->in_step = false;
  e->mask = NULL;
  build_end_for(e, loop);
  build_enter(e, after);
  e->team = whole;
}

/* The rest of a sweep from `first` on, one register at a time under a mask. */
static void emit_masked_rest(emitter *e, ir_ref ref, value first, value count) {
  bool one_turn = e->lanes == emit_register_lanes(e);
  e->width = e->lanes = emit_register_lanes(e);
  block here = LLVMGetInsertBlock(e->builder), after = build_if(e, BUILD(ICmp, LLVMIntSLT, first, count));
  counted_loop loop = {.index = first};
  if (!one_turn) {
    build_mark_rare(here);
    loop = build_for(e, first, count, build_i64(e->lanes));
  }
  e->mask = build_first_lanes(e, BUILD(Trunc, BUILD(Sub, count, loop.index), LLVMInt32Type()), e->lanes);
  emit_stepping(e, ref, loop.index);
  emit_region(e, ref + 1, e->of[ref].end);
  e->mask = NULL;
  if (!one_turn)
    build_end_for(e, loop);
  build_enter(e, after);
}

/* AVX-512 can mask every access, so it needs no narrow code. */
static void emit_masked_sweep(emitter *e, ir_ref ref, value count) {
  int64_t most = e->of[e->code[ref].a].range.highest;
  value covered = BUILD(And, count, build_i64(-(uint64_t)e->lanes));
  emit_open_partials(e, ref);
  if (most >= 2 * (int64_t)e->lanes) {
    emit_turns(e, ref, build_i32(0), covered, build_i32(e->lanes));
  } else if (most >= e->lanes) {
    block after = build_if(e, BUILD(IsNotNull, covered));
    emit_stepping(e, ref, build_i64(0));
    emit_region(e, ref + 1, e->of[ref].end);
    build_enter(e, after);
  }
  emit_masked_rest(e, ref, covered, count);
  emit_close_partials(e, ref);
  e->width = e->lanes = 1;
}

void emit_sweep(emitter *e, ir_ref ref) {
  value count = length_of(e, ref), covered = build_integer_like(count, 0);
  if (e->gpu && (e->of[ref].scans || e->of[ref].ranks)) {
    emit_loop_in_step(e, ref, count);
    return;
  }
  choose_lanes(e, ref);
  if (e->lanes > 1 && e->target == TARGET_V4) {
    emit_masked_sweep(e, ref, count);
    return;
  }
  if (e->lanes > 1)
    covered = emit_wide_loop(e, ref, count);
  e->width = e->lanes = 1;
  emit_turns(e, ref, BUILD(Add, covered, as_wide_as(e, count, e->team.rank)), count, e->team.size);
}

/* Teams that share a warp take their turns together, so that a shuffle can name all their lanes. With a mask
 * for each team, ptxas would put a slow test before every one. */
static void emit_shared_warp(emitter *e, ir_ref ref, team own, value number, value teams) {
  value count = length_of(e, ref), place = BUILD(URem, number, build_i32(WARP / own.span));
  counted_loop loop =
      build_for(e, as_wide_as(e, count, BUILD(Sub, number, place)), count, as_wide_as(e, count, teams));
  value index = BUILD(Add, loop.index, as_wide_as(e, count, place));
  value has_tile = BUILD(ICmp, LLVMIntULT, index, count);
  team group = e->team;
  own.together = warp_ballot(e, has_tile);
  e->team = own;
  block after = build_if(e, has_tile);
  emit_stepping(e, ref, BUILD(ZExt, index, LLVMInt64Type()));
  emit_region(e, ref + 1, e->of[ref].end);
  build_enter(e, after);
  e->team = group;
  build_end_for(e, loop);
}

void emit_tiles(emitter *e, ir_ref ref) {
  team group = e->team;
  unsigned span = e->gpu ? (unsigned)e->code[ref].immediate : 1;
  value size = build_i32(span), number = BUILD(UDiv, group.rank, size), teams = BUILD(UDiv, group.size, size);
  value first_member = BUILD(And, group.rank, build_i32(WARP - span));
  team own = {.size = size,
              .rank = BUILD(URem, group.rank, size),
              .copy = BUILD(Add, BUILD(Mul, group.copy, teams), number),
              .members = span == WARP ? group.members : BUILD(Shl, build_i32((1U << span) - 1), first_member),
              .span = span};
  own.together = own.members; /* other teams of the warp may have no tile */
  if (e->gpu && span > 1 && span < WARP) {
    emit_shared_warp(e, ref, own, number, teams);
    return;
  }
  e->team = own;
  emit_turns(e, ref, number, length_of(e, ref), teams);
  e->team = group;
}
