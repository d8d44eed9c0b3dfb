/* A GPU's accumulators. Each thread adds to a part of its own. For a total, each warp reduces its threads'
 * parts, and the warps exchange their results through shared memory. */
#include "target/nvptx/nvptx.h"

/* A GPU counts or collects bits under a predicate, where LLVM would select first and then combine. Returns
 * whether the term has that form. */
static bool add_under_predicate(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref], *term = &e->code[in->b], *otherwise = &e->code[term->c];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  bool counts = term->opcode == IR_CONVERT && e->code[term->a].type == IR_BOOL;
  bool picks = term->opcode == IR_SELECT && otherwise->opcode == IR_CONST && !otherwise->immediate;
  if (e->lanes == 1 || e->mask || !e->of[in->b].spread || ir_bits(in->type) != 32 ||
      (how != IR_SUM && how != IR_UNION) || !(counts || picks))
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
  if (add_under_predicate(e, ref))
    return;
  const ir_instruction *in = &e->code[ref];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  value x = emit_operand(e, in->b, e->lanes), own = e->values[in->a].lanes;
  value counts = e->code[e->of[ref].level].opcode == IR_SWEEP ? e->mask : warp_is_leader(e);
  if (counts)
    x = BUILD(Select, counts, x, build_splat(e, emit_identity(how, in->type), e->lanes));
  for (unsigned lane = 0; lane < e->lanes; lane++) {
    value term = build_lane(e, x, lane);
    LLVMBuildStore(e->builder, ptx_combine(e, how, in->type, build_read(e, own), term), own);
  }
}

static value warp_in_team(emitter *e) {
  return BUILD(UDiv, e->team.rank, build_i32(WARP));
}

/* Each warp offers one value, and lane w of every warp gets warp w's. */
static value exchange_between_warps(emitter *e, unsigned exchange, value x, value otherwise) {
  value all = ptx_shared(e, "exchanges", I64, (uint64_t)(EXCHANGES + 1) * WARP);
  value places = build_element(e, I64, all, build_i32((uint64_t)exchange * WARP));
  value lane = warp_lane(e), result = build_local(e, LLVMTypeOf(x));
  block after = build_if(e, BUILD(IsNull, lane));
  LLVMBuildStore(e->builder, x, build_element(e, LLVMTypeOf(x), places, warp_in_team(e)));
  build_enter(e, after);
  warp_barrier(e);
  LLVMBuildStore(e->builder, otherwise, result);
  after = build_if(e, BUILD(ICmp, LLVMIntULT, lane, BUILD(UDiv, e->team.size, build_i32(WARP))));
  LLVMBuildStore(e->builder, BUILD(Load2, LLVMTypeOf(x), build_element(e, LLVMTypeOf(x), places, lane)),
                 result);
  build_enter(e, after);
  return build_read(e, result);
}

value gpu_total(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  ir_combine how = (ir_combine)e->code[in->a].immediate;
  value x = build_read(e, e->values[in->a].lanes);
  if (how == IR_RUNNING)
    return x;
  x = warp_reduce(e, how, in->type, x);
  if (e->team.many_warps)
    x = warp_reduce(e, how, in->type,
                    exchange_between_warps(e, e->of[ref].exchange, x, emit_identity(how, in->type)));
  return emit_finished_total(e, in->type, x);
}

value gpu_scan(emitter *e, ir_ref ref) {
  value x = emit_scanned_term(e, ref), total;
  if (!e->in_step)
    return emit_finished_scan(e, ref, LLVMConstNull(LLVMTypeOf(x)), x);
  bool is_flag = emit_counts_lanes(e, ref);
  value before = warp_prefix(e, x, is_flag, &total);
  if (e->team.many_warps) {
    LLVMTypeRef type = LLVMTypeOf(x), narrow = is_flag ? I32 : type;
    value totals = exchange_between_warps(e, EXCHANGES, BUILD(Trunc, total, narrow), LLVMConstNull(narrow));
    warp_barrier(e); /* before the next turn writes there again */
    value earlier = warp_sum_before(e, totals, warp_in_team(e), &total);
    total = BUILD(ZExt, total, type);
    before = BUILD(Add, before, BUILD(ZExt, earlier, type));
  }
  return emit_finished_scan(e, ref, before, total);
}
