/* The walk over a region: each instruction goes to its emitter, and branches and loops become jumps or masks.
 */
#include "emit/emit.h"

enum { MOST_UNBRANCHED = 12 };

unsigned emit_lanes_of(const emitter *e, ir_ref ref) {
  return e->of[ref].spread ? e->lanes : 1;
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

unsigned emit_lane_offset(const emitter *e, unsigned lane) {
  return lane % e->width + lane / e->width * e->width * e->team.span;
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

static value narrowed(emitter *e, value mask, value condition) {
  return mask ? BUILD(And, mask, condition) : condition;
}

/* Whether an arm costs less than a branch that is hard to predict, and does no harm under an empty mask. */
static bool is_cheap(const emitter *e, ir_ref first, ir_ref end) {
  unsigned cost = 0;
  for (ir_ref ref = first; ref < end; ref++) {
    const ir_instruction *in = &e->code[ref];
    switch (in->opcode) {
    case IR_NONE:
    case IR_CONST:
    case IR_TENSOR:
    case IR_ELSE:
    case IR_END: continue;
    case IR_ADD:
    case IR_SUB:
    case IR_MUL:
    case IR_MIN:
    case IR_MAX:
    case IR_AND:
    case IR_OR:
    case IR_XOR:
    case IR_SHL:
    case IR_SHR:
    case IR_EQ:
    case IR_NE:
    case IR_LT:
    case IR_LE:
    case IR_SELECT:
    case IR_CONVERT:
    case IR_BITCAST:
    case IR_CANONICAL:
    case IR_ACCUMULATE:
    case IR_SCAN:
    case IR_GET: break;
    case IR_IF:
      if (!e->of[in->a].spread)
        return false;
      break;
    case IR_SET:
      if (!e->of[in->a].spread || e->code[in->a].immediate)
        return false;
      break;
    default:
      if (!emit_can_pack(e, ref))
        return false;
    }
    cost += in->opcode == IR_STORE || e->of[ref].spread;
  }
  return cost <= MOST_UNBRANCHED;
}

static void emit_masked_arm(emitter *e, ir_ref branch, ir_ref first, ir_ref end, value condition) {
  if (first == end)
    return;
  value outer = e->mask;
  e->mask = narrowed(e, outer, condition);
  bool always = e->in_step || (!e->gpu && !analyse_is_rare(e->program, branch) && is_cheap(e, first, end));
  block after = build_if(e, always ? NULL : build_any(e, e->mask));
  emit_region(e, first, end);
  build_enter(e, after);
  e->mask = outer;
}

static void emit_if(emitter *e, ir_ref ref) {
  const facts *fact = &e->of[ref];
  value condition = e->values[e->code[ref].a].lanes;
  if (e->in_step || build_lane_count(condition) > 1) {
    emit_masked_arm(e, ref, ref + 1, fact->otherwise, condition);
    emit_masked_arm(e, ref, fact->otherwise + 1, fact->end, BUILD(Not, condition));
    return;
  }
  block here = LLVMGetInsertBlock(e->builder), otherwise = build_if(e, condition), after = build_block(e);
  if (analyse_is_rare(e->program, ref))
    build_mark_rare(here);
  emit_region(e, ref + 1, fact->otherwise);
  LLVMBuildBr(e->builder, after);
  LLVMPositionBuilderAtEnd(e->builder, otherwise);
  emit_region(e, fact->otherwise + 1, fact->end);
  build_enter(e, after);
}

static void emit_loop(emitter *e, ir_ref ref) {
  emitter outer = *e;
  block head = build_block(e);
  e->loop.exit = build_block(e);
  e->loop.live = NULL;
  if (emit_lanes_of(e, ref) > 1) {
    LLVMTypeRef type = LLVMVectorType(LLVMInt1Type(), e->lanes);
    e->loop.live = build_local(e, type);
    LLVMBuildStore(e->builder, e->mask ? e->mask : LLVMConstAllOnes(type), e->loop.live);
  }
  build_enter(e, head);
  if (e->loop.live)
    e->mask = build_read(e, e->loop.live);
  emit_region(e, ref + 1, e->of[ref].end);
  if (e->loop.live)
    LLVMBuildCondBr(e->builder, build_any(e, build_read(e, e->loop.live)), head, e->loop.exit);
  else
    LLVMBuildBr(e->builder, head);
  LLVMPositionBuilderAtEnd(e->builder, e->loop.exit);
  e->loop = outer.loop;
  e->mask = outer.mask;
}

static void emit_break(emitter *e, ir_ref ref) {
  if (e->loop.live && e->code[e->of[ref].parent].opcode != IR_LOOP) {
    LLVMBuildStore(e->builder, BUILD(And, build_read(e, e->loop.live), BUILD(Not, e->mask)), e->loop.live);
    return;
  }
  LLVMBuildBr(e->builder, e->loop.exit);
  LLVMPositionBuilderAtEnd(e->builder, build_block(e));
}

/* Where threads keep in step, whatever needs no other thread is better off behind a real branch. */
static void emit_branch_or_loop(emitter *e, ir_ref ref) {
  bool in_step = e->in_step, goes_alone = in_step && !e->of[ref].scans && !e->of[ref].ranks;
  value mask = e->mask, together = e->team.together;
  ir_ref condition = e->code[ref].a;
  if (e->code[e->of[ref].level].opcode == IR_TILES &&
      (!condition || (condition >= e->of[ref].level && !e->of[condition].hoisted_as)))
    e->team.together = e->team.members; /* the teams of a warp may part here */
  block after = build_if(e, goes_alone ? mask : NULL);
  if (goes_alone) {
    e->in_step = false;
    e->mask = NULL;
  }
  (e->code[ref].opcode == IR_IF ? emit_if : emit_loop)(e, ref);
  build_enter(e, after);
  e->in_step = in_step;
  e->mask = mask;
  e->team.together = together;
}

static value emit_variable(emitter *e, ir_ref ref) {
  LLVMTypeRef type = build_lanes_type(build_scalar_type(e->code[ref].type), emit_lanes_of(e, ref));
  value variable = build_local(e, type);
  LLVMBuildStore(e->builder, LLVMConstNull(type), variable);
  return variable;
}

static void emit_set(emitter *e, const ir_instruction *in) {
  unsigned lanes = emit_lanes_of(e, in->a);
  value variable = e->values[in->a].lanes, x = emit_operand(e, in->b, lanes);
  bool carried = e->code[in->a].immediate;
  if (e->mask && !carried && lanes == e->lanes)
    x = BUILD(Select, e->mask, x, build_read(e, variable));
  LLVMBuildStore(e->builder, x, variable);
}

value emit_constant(emitter *e, const ir_instruction *in) {
  value bits = build_integer_like(LLVMConstNull(LLVMIntType(ir_bits(in->type))), in->immediate);
  return BUILD(BitCast, bits, build_scalar_type(in->type));
}

static bool fits_32_bits(const emitter *e, ir_ref ref) {
  interval range = e->of[ref].range;
  unsigned type = e->code[ref].type;
  return !ref || type == IR_BOOL ||
         (ir_is_integer(type) && ir_bits(type) == 64 && range.highest <= INT32_MAX &&
          range.lowest >= (ir_is_signed(type) ? INT32_MIN : 0));
}

static bool can_narrow(const emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  switch (in->opcode) {
  case IR_SHL:
  case IR_SHR:
    if (e->of[in->b].range.lowest < 0 || e->of[in->b].range.highest >= 32)
      return false;
    /* fall through */
  case IR_ADD:
  case IR_SUB:
  case IR_MUL:
  case IR_DIV:
  case IR_MIN:
  case IR_MAX:
  case IR_AND:
  case IR_EQ:
  case IR_NE:
  case IR_LT:
  case IR_LE:
    return e->code[in->a].type != IR_BOOL && fits_32_bits(e, ref) && fits_32_bits(e, in->a) &&
           fits_32_bits(e, in->b);
  default: return false;
  }
}

/* In 32 bits where that gives the same and costs less. */
static value compute(emitter *e, ir_ref ref, value a, value b, value c) {
  ir_instruction in = e->code[ref];
  if (!(e->gpu || build_lane_count(a) > 1) || !can_narrow(e, ref))
    return emit_arithmetic(e, &in, a, b, c);
  LLVMTypeRef wide = LLVMTypeOf(a), narrow = build_type_like(a, LLVMInt32Type());
  if (in.type != IR_BOOL)
    in.type = ir_is_signed(in.type) ? TOMBOLA_I32 : TOMBOLA_U32;
  value result = emit_arithmetic(e, &in, BUILD(Trunc, a, narrow), BUILD(Trunc, b, narrow), NULL);
  return in.type == IR_BOOL ? result : BUILD(IntCast2, result, wide, e->of[ref].range.lowest < 0);
}

value emit_computation(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  if (e->of[ref].spread == STEPPING) {
    value b = in->b ? emit_lane_of(e, in->b, 0) : NULL;
    emit_stepping(e, ref, compute(e, ref, emit_lane_of(e, in->a, 0), b, NULL));
    return e->values[ref].lanes;
  }
  unsigned lanes = emit_lanes_of(e, ref);
  value a = in->opcode == IR_SELECT ? e->values[in->a].lanes : emit_operand(e, in->a, lanes);
  value b = emit_operand(e, in->b, lanes);
  return compute(e, ref, a, b, emit_operand(e, in->c, lanes));
}

static value emit_part(emitter *e, ir_ref load, uint64_t part) {
  return build_slice(e, e->values[load].first, (unsigned)part, emit_lanes_of(e, load),
                     (unsigned)e->code[load].immediate);
}

static void emit_instruction(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  value *result = &e->values[ref].lanes;
  if (e->of[ref].hoisted_as) {
    *result = e->values[e->of[ref].hoisted_as].lanes;
    return;
  }
  switch (in->opcode) {
  case IR_NONE:
  case IR_LIST: break;
  case IR_CONST: *result = emit_constant(e, in); break;
  case IR_RARELY: *result = e->values[in->a].lanes; break;
  case IR_SLOT:
  case IR_SET_SLOT:
  case IR_WORKSPACE:
  case IR_KERNEL:
  case IR_FAIL: emit_host_instruction(e, ref); break;
  case IR_TENSOR:
    *result =
        BUILD(IntToPtr, e->values[in->a].lanes, LLVMPointerType(LLVMInt8Type(), e->gpu ? GLOBAL_SPACE : 0));
    break;
  case IR_SCRATCH: *result = emit_scratch(e, ref); break;
  case IR_LOAD:
    e->values[ref].first = emit_load(e, ref);
    *result = emit_part(e, ref, 0);
    break;
  case IR_PART: *result = emit_part(e, in->a, in->immediate); break;
  case IR_STORE: (emit_can_pack(e, ref) ? emit_packed_store : emit_store)(e, ref); break;
  case IR_UPDATE:
  case IR_TAKE: *result = emit_update(e, ref); break;
  case IR_ACCUMULATOR: *result = emit_accumulator(e, ref); break;
  case IR_ACCUMULATE: emit_accumulate(e, ref); break;
  case IR_SCAN: *result = emit_scan(e, ref); break;
  case IR_TOTAL: *result = emit_total(e, ref); break;
  case IR_VARIABLE: *result = emit_variable(e, ref); break;
  case IR_GET: *result = build_read(e, e->values[in->a].lanes); break;
  case IR_SET: emit_set(e, in); break;
  case IR_IF:
  case IR_LOOP: emit_branch_or_loop(e, ref); break;
  case IR_KEEP_THREADS:
    if (e->gpu && e->of[ref].dismisses)
      warp_keep_threads(e, e->values[in->a].lanes);
    break;
  case IR_BREAK: emit_break(e, ref); break;
  case IR_TILES: emit_tiles(e, ref); break;
  case IR_SWEEP: emit_sweep(e, ref); break;
  default: *result = emit_computation(e, ref); break;
  }
}

/* An IF is left to the instructions inside it. */
static bool needs_earlier_launch(const emitter *e, ir_ref ref) {
  ir_ref last = e->of[ref].end && e->code[ref].opcode != IR_IF ? e->of[ref].end : ref;
  for (; ref <= last; ref++) {
    unsigned opcode = e->code[ref].opcode;
    if ((opcode == IR_LOAD || opcode == IR_STORE || opcode == IR_UPDATE) &&
        e->code[e->code[ref].a].opcode != IR_SCRATCH && !e->of[ref].early)
      return true;
  }
  return false;
}

void emit_region(emitter *e, ir_ref first, ir_ref end) {
  value mask = e->mask;
  bool has_waited = e->has_waited;
  block all_gone = NULL;
  for (ir_ref ref = first; ref < end; ref++) {
    const facts *fact = &e->of[ref];
    if (e->threads_left && e->code[fact->level].opcode == IR_KERNEL)
      e->team.size = build_read(e, e->threads_left);
    if (e->gpu && !e->has_waited && needs_earlier_launch(e, ref))
      warp_wait_for_earlier_launch(e);
    if (e->gpu && fact->barrier)
      warp_barrier(e);
    emit_instruction(e, ref);
    if (fact->breaks && e->loop.live) {
      block rest = build_block(e);
      all_gone = all_gone ? all_gone : build_block(e);
      e->mask = BUILD(And, e->mask, build_read(e, e->loop.live));
      LLVMBuildCondBr(e->builder, build_any(e, e->mask), rest, all_gone);
      LLVMPositionBuilderAtEnd(e->builder, rest);
    }
    if (fact->end)
      ref = fact->end;
  }
  build_enter(e, all_gone);
  e->mask = mask;
  e->has_waited = has_waited;
}
