/* How a GPU deals out a sweep's iterations to threads and lanes. In the wide loop, each warp takes a
 * contiguous piece. With 4 threads to a warp, a width of 2 and an unroll of 2:
 *
 *   iteration  0 1  2 3  4 5  6 7    8 9  10 11  12 13  14 15    16 ...
 *   thread      0    1    2    3      0     1      2      3      the next warp
 *   lane       0 1  0 1  0 1  0 1    2 3   2  3   2  3   2  3 */
#include "target/nvptx/nvptx.h"

enum { ACCESS_BYTES = 16 };

/* The threads among which a sweep is dealt out, as i32: the team, or those of all the group's blocks. */
typedef struct crew {
  value size, rank;
} crew;

static crew crew_of(emitter *e, ir_ref sweep) {
  if (!cluster_spans(e, sweep))
    return (crew){e->team.size, e->team.rank};
  value size = BUILD(Mul, e->team.size, cluster_blocks(e));
  return (crew){size, BUILD(Add, BUILD(Mul, e->cluster.block, e->team.size), e->team.rank)};
}

/* As many iterations as make the sweep's widest consecutive access to global memory 16 bytes. */
static unsigned natural_width(const emitter *e, ir_ref sweep) {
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

/* Returns how many iterations it covers. */
static value emit_wide_loop(emitter *e, ir_ref ref, crew all, value count) {
  value span = build_i32(e->team.span), rank = all.rank;
  value covered = BUILD(And, count, build_integer_like(count, -(uint64_t)(e->team.span * e->lanes)));
  value within = BUILD(URem, e->team.rank, span);
  value first = BUILD(Add, BUILD(Mul, BUILD(Sub, rank, within), build_i32(e->lanes)),
                      BUILD(Mul, within, build_i32(e->width)));
  block after = build_if(e, BUILD(IsNotNull, covered));
  emit_turns(e, ref, first, covered, BUILD(Mul, all.size, build_i32(e->lanes)));
  build_enter(e, after);
  return covered;
}

/* Every thread takes every turn, so that they can count together. Ranks are taken within one warp. */
static void emit_loop_in_step(emitter *e, ir_ref ref, crew all, value count) {
  team whole = e->team;
  block after = NULL;
  if (e->of[ref].ranks && whole.many_warps) {
    e->team.size = all.size = build_i32(WARP);
    e->team.many_warps = false;
    after = build_if(e, BUILD(ICmp, LLVMIntULT, all.rank, all.size));
  }
  ir_ref length = e->code[ref].a;
  if (length >= e->of[ref].level && e->code[length].opcode != IR_CONST && !e->of[length].hoisted_as)
    e->team.together = e->team.members; /* the teams of a warp may take different numbers of turns */
  counted_loop loop = build_for(e, build_integer_like(count, 0), count, emit_as_wide_as(e, count, all.size));
  value index = BUILD(Add, loop.index, emit_as_wide_as(e, count, all.rank));
  emit_stepping(e, ref, BUILD(ZExt, index, I64));
  e->mask = BUILD(ICmp, LLVMIntULT, index, count);
  e->in_step = true;
  emit_region(e, ref + 1, e->of[ref].end);
  e->in_step = false;
  e->mask = NULL;
  build_end_for(e, loop);
  build_enter(e, after);
  e->team = whole;
}

static void deal_iterations(emitter *e, ir_ref ref) {
  crew all = crew_of(e, ref);
  value count = emit_sweep_length(e, ref), covered = build_integer_like(count, 0);
  if (e->of[ref].scans || e->of[ref].ranks) {
    emit_loop_in_step(e, ref, all, count);
    return;
  }
  uint64_t hints = e->code[ref].immediate;
  e->width = IR_HINT_WIDTH(hints) ? IR_HINT_WIDTH(hints) : natural_width(e, ref);
  e->lanes = e->width * (IR_HINT_UNROLL(hints) ? IR_HINT_UNROLL(hints) : 1);
  if (e->lanes > 1)
    covered = emit_wide_loop(e, ref, all, count);
  e->width = e->lanes = 1;
  emit_turns(e, ref, BUILD(Add, covered, emit_as_wide_as(e, count, all.rank)), count, all.size);
}

/* Teams that share a warp take their turns together, so that a shuffle can name all their lanes. With a mask
 * for each team, ptxas would put a slow test before every one. */
static void emit_shared_warp(emitter *e, ir_ref ref, team own, value number, value teams) {
  value count = emit_sweep_length(e, ref), place = BUILD(URem, number, build_i32(WARP / own.span));
  counted_loop loop = build_for(e, emit_as_wide_as(e, count, BUILD(Sub, number, place)), count,
                                emit_as_wide_as(e, count, teams));
  value index = BUILD(Add, loop.index, emit_as_wide_as(e, count, place));
  value has_tile = BUILD(ICmp, LLVMIntULT, index, count);
  team group = e->team;
  own.together = warp_ballot(e, has_tile);
  e->team = own;
  block after = build_if(e, has_tile);
  emit_stepping(e, ref, BUILD(ZExt, index, I64));
  emit_region(e, ref + 1, e->of[ref].end);
  build_enter(e, after);
  e->team = group;
  build_end_for(e, loop);
}

static void deal_tiles(emitter *e, ir_ref ref) {
  crew all = crew_of(e, ref);
  team group = e->team;
  unsigned span = (unsigned)e->code[ref].immediate;
  value size = build_i32(span), number = BUILD(UDiv, all.rank, size), teams = BUILD(UDiv, all.size, size);
  value copies_before = BUILD(Mul, group.copy, BUILD(UDiv, group.size, size));
  value first_member = BUILD(And, group.rank, build_i32(WARP - span));
  team own = {.size = size,
              .rank = BUILD(URem, group.rank, size),
              .copy = BUILD(Add, copies_before, BUILD(UDiv, group.rank, size)),
              .members = span == WARP ? group.members : BUILD(Shl, build_i32((1U << span) - 1), first_member),
              .span = span};
  own.together = own.members; /* other teams of the warp may have no tile */
  if (span > 1 && span < WARP) {
    emit_shared_warp(e, ref, own, number, teams);
    return;
  }
  e->team = own;
  emit_turns(e, ref, number, emit_sweep_length(e, ref), teams);
  e->team = group;
}

static void deal(emitter *e, ir_ref ref) {
  cluster_before_sweep(e, ref);
  (e->code[ref].opcode == IR_TILES ? deal_tiles : deal_iterations)(e, ref);
  cluster_after_sweep(e, ref);
}

void gpu_sweep(emitter *e, ir_ref ref) {
  pressure_isolate(e, ref, deal);
}
