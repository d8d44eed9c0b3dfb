/* A GPU's accumulators. Each thread adds to a part of its own. For a total, each warp reduces its threads'
 * parts, the warps of a block exchange their results through shared memory, and then so do a cluster's
 * blocks. */
#include "target/nvptx/nvptx.h"

/* Whether every block of a cluster makes this same addition to something that they share. */
static bool is_repeated_by_blocks(const emitter *e, ir_ref ref) {
  ir_ref level = e->of[ref].level, outer = e->of[level].level;
  bool in_spanning_sweep = level != e->kernel && e->of[outer == e->kernel ? level : outer].spans;
  return cluster_spans(e, e->code[ref].a) && !in_spanning_sweep;
}

/* The lanes in which an ACCUMULATE or a BIN_ADD counts, or null for all. */
value gpu_counted_lanes(emitter *e, ir_ref ref) {
  value counts = e->code[e->of[ref].level].opcode == IR_SWEEP ? e->mask : warp_is_leader(e);
  if (!is_repeated_by_blocks(e, ref))
    return counts;
  value in_first = build_splat(e, cluster_is_first(e), e->lanes);
  return counts ? BUILD(And, counts, in_first) : in_first;
}

/* A GPU counts or collects bits under a predicate, where LLVM would select first and then combine. Returns
 * whether the term has that form. */
static bool add_under_predicate(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref], *term = &e->code[in->b], *otherwise = &e->code[term->c];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  bool counts = term->opcode == IR_CONVERT && e->code[term->a].type == IR_BOOL;
  bool picks = term->opcode == IR_SELECT && otherwise->opcode == IR_CONST && !otherwise->immediate;
  if (e->lanes == 1 || e->mask || is_repeated_by_blocks(e, ref) || !e->of[in->b].spread ||
      ir_bits(in->type) != 32 || (how != IR_SUM && how != IR_UNION) || !(counts || picks))
    return false;
  value own = e->values[in->a].lanes, sum = build_read(e, own);
  for (unsigned lane = 0; lane < e->lanes; lane++) {
    value arguments[] = {sum, emit_lane_of(e, term->a, lane),
                         counts ? build_i32(1) : emit_lane_of(e, term->b, lane)};
    sum = ptx_pure(e, how == IR_SUM ? "@$2 add.u32 $0, $0, $3;" : "@$2 or.b32 $0, $0, $3;", "=r,0,b,r", I32,
                   arguments, 3);
  }
  LLVMBuildStore(e->builder, sum, own);
  return true;
}

void gpu_accumulate(emitter *e, ir_ref ref) {
  if (e->code[ref].opcode == IR_BIN_ADD) {
    emit_bin_add(e, ref, gpu_counted_lanes(e, ref));
    return;
  }
  if (add_under_predicate(e, ref))
    return;
  const ir_instruction *in = &e->code[ref];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  bool is_digit = in->immediate;
  ir_ref term_ref = is_digit ? e->code[in->b].a : in->b;
  value x = emit_operand(e, term_ref, e->lanes), own = e->values[in->a].lanes;
  value counts = gpu_counted_lanes(e, ref);
  if (counts)
    x = BUILD(Select, counts, x, build_splat(e, emit_identity(how, e->code[term_ref].type), e->lanes));
  if (is_digit) {
    value sum = build_lane(e, x, 0);
    for (unsigned lane = 1; lane < e->lanes; lane++)
      sum = BUILD(Add, sum, build_lane(e, x, lane));
    LLVMBuildStore(e->builder, BUILD(Add, build_read(e, own), BUILD(SExt, sum, I64)), own);
    return;
  }
  for (unsigned lane = 0; lane < e->lanes; lane++) {
    value term = build_lane(e, x, lane);
    LLVMBuildStore(e->builder, ptx_combine(e, how, in->type, build_read(e, own), term), own);
  }
}

static value warp_in_team(emitter *e) {
  return BUILD(UDiv, e->team.rank, build_i32(WARP));
}

/* Each warp offers `count` values, and lane w of every warp gets warp w's, or `otherwise` if there is no such
 * warp.
 *
 *   words:  exchange 0 [total][warp], exchange 1, exchange 2, and exchange 3 [warp] for prefix sums */
static void exchange_between_warps(emitter *e, unsigned exchange, value *parts, const value *otherwise,
                                   unsigned count) {
  uint64_t warps = exchange_warps(&e->code[e->kernel]), words = warps * e->of[e->kernel].largest_batch;
  value all = ptx_shared(e, "exchanges", I64, EXCHANGES * words + warps), lane = warp_lane(e);
  value places[LARGEST_BATCH], results[LARGEST_BATCH];
  block after = build_if(e, BUILD(IsNull, lane));
  for (unsigned i = 0; i < count; i++) {
    places[i] = build_element(e, I64, all, build_i32(exchange * words + i * warps)); /* a constant */
    LLVMBuildStore(e->builder, parts[i], build_element(e, LLVMTypeOf(parts[i]), places[i], warp_in_team(e)));
  }
  build_enter(e, after);
  warp_barrier(e);
  for (unsigned i = 0; i < count; i++)
    results[i] = build_local_holding(e, otherwise[i]);
  after = build_if(e, BUILD(ICmp, LLVMIntULT, lane, BUILD(UDiv, e->team.size, build_i32(WARP))));
  for (unsigned i = 0; i < count; i++) {
    LLVMTypeRef type = LLVMTypeOf(parts[i]);
    LLVMBuildStore(e->builder, BUILD(Load2, type, build_element(e, type, places[i], lane)), results[i]);
  }
  build_enter(e, after);
  for (unsigned i = 0; i < count; i++)
    parts[i] = build_read(e, results[i]);
}

typedef struct batch {
  unsigned count;
  ir_ref totals[LARGEST_BATCH];
  value parts[LARGEST_BATCH], identities[LARGEST_BATCH];
} batch;

static ir_combine combine_of(const emitter *e, ir_ref total) {
  return (ir_combine)e->code[e->code[total].a].immediate;
}

static void add_to_batch(const emitter *e, batch *all, ir_ref total, value part) {
  all->totals[all->count] = total;
  all->parts[all->count] = part;
  all->identities[all->count++] = emit_identity(combine_of(e, total), e->code[total].type);
}

static void reduce_batch(emitter *e, batch *all) {
  for (unsigned i = 0; i < all->count; i++)
    all->parts[i] =
        warp_reduce(e, combine_of(e, all->totals[i]), e->code[all->totals[i]].type, all->parts[i]);
}

/* Turns a block's totals into the cluster's, for those that span it. */
static void combine_blocks(emitter *e, batch *all) {
  batch spanning = {0};
  value results[LARGEST_BATCH], spanning_results[LARGEST_BATCH] = {0};
  for (unsigned i = 0; i < all->count; i++) {
    results[i] = build_local_holding(e, all->parts[i]);
    if (cluster_spans(e, e->code[all->totals[i]].a)) {
      spanning_results[spanning.count] = results[i];
      add_to_batch(e, &spanning, all->totals[i], all->parts[i]);
    }
  }
  if (!spanning.count)
    return;
  block after = build_if(e, cluster_has_many(e));
  cluster_exchange(e, spanning.parts, spanning.identities, spanning.count);
  reduce_batch(e, &spanning);
  for (unsigned i = 0; i < spanning.count; i++)
    LLVMBuildStore(e->builder, spanning.parts[i], spanning_results[i]);
  build_enter(e, after);
  for (unsigned i = 0; i < all->count; i++)
    all->parts[i] = build_read(e, results[i]);
}

value gpu_total(emitter *e, ir_ref ref) {
  if (e->of[ref].batched)
    return e->values[ref].lanes;
  if (combine_of(e, ref) == IR_RUNNING)
    return build_read(e, e->values[e->code[ref].a].lanes);
  batch all = {0};
  for (ir_ref total = ref; total; total = e->of[total].next_total)
    add_to_batch(e, &all, total, build_read(e, e->values[e->code[total].a].lanes));
  reduce_batch(e, &all);
  if (e->of[ref].exchanges) {
    exchange_between_warps(e, e->of[ref].exchange, all.parts, all.identities, all.count);
    reduce_batch(e, &all);
    combine_blocks(e, &all);
  }
  for (unsigned i = 0; i < all.count; i++)
    e->values[all.totals[i]].lanes = emit_finished_total(e, e->code[all.totals[i]].type, all.parts[i]);
  return e->values[ref].lanes;
}

/* Takes a warp's sum in `total`, and leaves that of the group there. Returns the sum of the warps before. */
static value sum_of_earlier_warps(emitter *e, ir_ref sweep, value *total) {
  value zero = LLVMConstNull(LLVMTypeOf(*total)), totals = *total;
  exchange_between_warps(e, EXCHANGES, &totals, &zero, 1);
  warp_barrier(e); /* before the next turn writes there again */
  value before = warp_sum_before(e, totals, warp_in_team(e), total);
  if (!cluster_spans(e, sweep))
    return before;
  value whole = build_local_holding(e, *total), earlier = build_local_holding(e, before);
  block after = build_if(e, cluster_has_many(e));
  totals = *total;
  cluster_exchange(e, &totals, &zero, 1);
  LLVMBuildStore(e->builder, BUILD(Add, before, warp_sum_before(e, totals, e->cluster.block, total)),
                 earlier);
  LLVMBuildStore(e->builder, *total, whole);
  build_enter(e, after);
  *total = build_read(e, whole);
  return build_read(e, earlier);
}

value gpu_scan(emitter *e, ir_ref ref) {
  value x = emit_scanned_term(e, ref), total;
  if (!e->in_step)
    return emit_finished_scan(e, ref, LLVMConstNull(LLVMTypeOf(x)), x);
  bool is_flag = emit_counts_lanes(e, ref);
  value before = warp_prefix(e, x, is_flag, &total);
  if (e->team.many_warps) {
    total = BUILD(Trunc, total, is_flag ? I32 : LLVMTypeOf(x));
    before =
        BUILD(Add, before, BUILD(ZExt, sum_of_earlier_warps(e, e->of[ref].level, &total), LLVMTypeOf(x)));
    total = BUILD(ZExt, total, LLVMTypeOf(x));
  }
  return emit_finished_scan(e, ref, before, total);
}
