/* A CPU's loads, stores and updates: plain or masked where lanes are consecutive in memory, and otherwise a
 * gather, a scatter, or a loop over the lanes that are on. */
#include "target/cpu/cpu.h"
#include <llvm/Config/llvm-config.h>

value cpu_scratch(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  value memory =
      LLVMBuildArrayAlloca(e->prologue, build_scalar_type(in->type), build_i64(emit_scratch_length(in)), "");
  LLVMSetAlignment(memory, 64);
  return memory;
}

/* LLVM 22 moved the alignment out of these intrinsics' arguments. */
static value masked(emitter *e, const char *name, const access *at, value address, LLVMTypeRef type,
                    value data, value mask) {
  value arguments[4];
  unsigned count = 0;
  if (data)
    arguments[count++] = data;
  arguments[count++] = address;
  if (LLVM_VERSION_MAJOR < 22)
    arguments[count++] = build_i32(at->bytes);
  arguments[count++] = mask;
  if (!data)
    arguments[count++] = LLVMConstNull(type);
  return build_intrinsic(e, name, (LLVMTypeRef[]){type, LLVMTypeOf(address)}, 2, arguments, count);
}

void cpu_masked_store(emitter *e, value address, value data, unsigned alignment, value mask) {
  masked(e, "llvm.masked.store", &(access){.bytes = alignment}, address, LLVMTypeOf(data), data, mask);
}

/* A loop over the lanes that are on, as few usually are. */
typedef struct lane_loop {
  value lane, address, data, remaining;
  block head;
} lane_loop;

static lane_loop open_active_lanes(emitter *e, const access *at) {
  LLVMTypeRef bits = INTEGER(at->lanes), index = I64;
  value offsets = build_local_holding(e, emit_operand(e, at->in->b, at->lanes));
  value operands = at->data ? build_local_holding(e, at->data) : NULL;
  lane_loop loop = {
      .remaining = build_local_holding(e, e->mask ? BUILD(BitCast, e->mask, bits) : LLVMConstAllOnes(bits)),
      .head = build_block(e)};
  build_enter(e, loop.head);
  value arguments[] = {build_read(e, loop.remaining), LLVMConstAllOnes(I1)};
  loop.lane = BUILD(IntCast2, build_math(e, "llvm.cttz", arguments, 2), index, false);
  loop.address = build_element(e, at->type, at->buffer,
                               BUILD(Load2, index, build_element(e, index, offsets, loop.lane)));
  loop.data = operands ? BUILD(Load2, at->type, build_element(e, at->type, operands, loop.lane)) : NULL;
  return loop;
}

static void close_active_lanes(emitter *e, lane_loop loop) {
  value active = build_read(e, loop.remaining);
  active = BUILD(And, active, BUILD(Sub, active, build_integer_like(active, 1)));
  LLVMBuildStore(e->builder, active, loop.remaining);
  block after = build_block(e);
  LLVMBuildCondBr(e->builder, BUILD(IsNotNull, active), loop.head, after);
  LLVMPositionBuilderAtEnd(e->builder, after);
}

static value gather_or_scatter(emitter *e, const access *at) {
  LLVMTypeRef type = LLVMVectorType(at->type, at->lanes);
  value mask = e->mask ? e->mask : LLVMConstAllOnes(LLVMVectorType(I1, at->lanes));
  value parts[IR_MAX_RUN] = {0}, offsets = emit_operand(e, at->in->b, at->lanes);
  for (unsigned part = 0; part < at->run; part++) {
    value addresses =
        build_element(e, at->type, build_element(e, at->type, at->buffer, build_i64(part)), offsets);
    value data = at->data ? build_slice(e, at->data, part, at->lanes, at->run) : NULL;
    parts[part] =
        masked(e, data ? "llvm.masked.scatter" : "llvm.masked.gather", at, addresses, type, data, mask);
  }
  return at->data ? NULL : build_interleaving(e, parts, at->run);
}

/* LLVM would write a branch for each lane of what AVX2 cannot do under a mask. Scatters are slow anywhere. */
static bool goes_lane_by_lane(const emitter *e, const access *at) {
  if (e->target->masks_every_access)
    return e->mask && (at->data || at->bytes < 4) && !emit_is_consecutive(e, at);
  return emit_is_consecutive(e, at) ? e->mask && at->bytes < 4
                                    : e->mask || at->lanes > 2 * e->target->register_lanes;
}

static value lane_by_lane(emitter *e, const access *at) {
  value loaded = build_local_holding(e, LLVMConstNull(LLVMVectorType(at->type, at->lanes)));
  lane_loop loop = open_active_lanes(e, at);
  value element = build_transfer(e, loop.address, at->type, loop.data, at->bytes);
  if (!at->data)
    LLVMBuildStore(e->builder, element, build_element(e, at->type, loaded, loop.lane));
  close_active_lanes(e, loop);
  return build_read(e, loaded);
}

/* An access that is wider than its object misleads LLVM 19's GVN about the narrow ones, even if it never
 * runs. */
static void widen_scratch(const emitter *e, const access *at) {
  uint64_t count = (uint64_t)at->lanes * at->run;
  if (e->code[at->in->a].opcode == IR_SCRATCH &&
      LLVMConstIntGetZExtValue(LLVMGetOperand(at->buffer, 0)) < count)
    LLVMSetOperand(at->buffer, 0, build_i64(count));
}

static value load_or_store(emitter *e, const access *at) {
  if (at->lanes > 1 && at->run == 1 && goes_lane_by_lane(e, at))
    return lane_by_lane(e, at);
  if (at->lanes > 1 && !emit_is_consecutive(e, at))
    return gather_or_scatter(e, at);
  widen_scratch(e, at);
  LLVMTypeRef type = build_lanes_type(at->type, at->lanes * at->run);
  value address = emit_lane_address(e, at, 0), masks[IR_MAX_RUN] = {0};
  if (at->lanes == 1 || !e->mask)
    return build_transfer(e, address, type, at->data, at->bytes);
  for (unsigned part = 0; part < at->run; part++)
    masks[part] = e->mask;
  return masked(e, at->data ? "llvm.masked.store" : "llvm.masked.load", at, address, type, at->data,
                build_interleaving(e, masks, at->run));
}

static value read_elements(emitter *e, const access *at, value address, LLVMTypeRef type, unsigned count) {
  return build_transfer(e, address, type, NULL, count * at->bytes);
}

value cpu_load(emitter *e, ir_ref ref) {
  access at = emit_access(e, ref);
  value shared = emit_shared_load(e, &at, read_elements);
  return shared ? shared : load_or_store(e, &at);
}

void cpu_store(emitter *e, ir_ref ref, cpu_interleaver *interleave) {
  access at = emit_access(e, ref);
  value parts[IR_MAX_RUN] = {0};
  emit_stored_parts(e, &at, parts);
  at.data = interleave(e, parts, at.run);
  load_or_store(e, &at);
}

/* Returns the element as it was. Scratch belongs to one thread, and needs no atomic. */
static value update_element(emitter *e, const access *at, value address, value x) {
  ir_combine how = ir_update_combine(at->in);
  if (e->code[at->in->a].opcode != IR_SCRATCH)
    return emit_atomic(e, how, at->in->type, address, x);
  value before = build_transfer(e, address, at->type, NULL, at->bytes);
  build_transfer(e, address, at->type, emit_combine(e, how, at->in->type, before, x), at->bytes);
  return before;
}

value cpu_update(emitter *e, ir_ref ref) {
  access at = emit_access(e, ref);
  at.data =
      at.in->opcode == IR_TAKE ? build_splat(e, build_i32(1), at.lanes) : emit_operand(e, at.in->c, at.lanes);
  if (at.lanes == 1)
    return update_element(e, &at, emit_lane_address(e, &at, 0), at.data);
  value results = build_local_holding(e, LLVMConstNull(LLVMTypeOf(at.data)));
  lane_loop loop = open_active_lanes(e, &at);
  value before = update_element(e, &at, loop.address, loop.data);
  LLVMBuildStore(e->builder, before, build_element(e, at.type, results, loop.lane));
  close_active_lanes(e, loop);
  return build_read(e, results);
}
