/* Loads, stores and updates. A run's elements travel as one vector in memory order: lane by lane, and within
 * a lane part by part. No access touches an element that the program does not name. */
#include "emit/emit.h"
#include <llvm/Config/llvm-config.h>

value emit_scratch(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  LLVMTypeRef type = build_scalar_type(in->type);
  uint64_t per_access = 128 / ir_bits(in->type),
           count = (IR_SCRATCH_LENGTH(in->immediate) + per_access - 1) / per_access * per_access;
  if (e->gpu) {
    value copies = warp_shared(e, NULL, type, count * e->of[ref].copies);
    return build_element(e, type, copies, BUILD(Mul, e->team.copy, build_i32(count)));
  }
  value memory = LLVMBuildArrayAlloca(e->prologue, type, build_i64(count), "");
  LLVMSetAlignment(memory, 64);
  return memory;
}

typedef struct access {
  const ir_instruction *in;
  LLVMTypeRef type;
  unsigned bytes, run, lanes;
  value buffer;
  value data; /* what a store writes */
  bool streams;
} access;

static access describe(emitter *e, ir_ref ref, unsigned lanes) {
  const ir_instruction *in = &e->code[ref];
  unsigned run = in->opcode == IR_LOAD || in->opcode == IR_STORE ? (unsigned)in->immediate : 1;
  return (access){.in = in,
                  .type = build_scalar_type(in->type),
                  .bytes = ir_bits(in->type) / 8,
                  .run = run,
                  .lanes = lanes,
                  .buffer = e->values[in->a].lanes,
                  .streams = lanes > 1 && e->of[ref].streams};
}

static value lane_address(emitter *e, const access *at, unsigned lane) {
  return build_element(e, at->type, at->buffer, emit_lane_of(e, at->in->b, lane));
}

static bool is_consecutive(const emitter *e, const access *at) {
  return e->of[at->in->b].spread == STEPPING && e->of[at->in->b].step == at->run;
}

/* Stores `data`, or loads a `type` if there is none. */
static value transfer(emitter *e, value address, LLVMTypeRef type, value data, unsigned alignment) {
  value instruction = data ? LLVMBuildStore(e->builder, data, address) : BUILD(Load2, type, address);
  LLVMSetAlignment(instruction, alignment);
  return instruction;
}

static value read_elements(emitter *e, const access *at, value address, LLVMTypeRef type, unsigned count) {
  return at->streams ? warp_streaming_load(e, address, type, count * at->bytes)
                     : transfer(e, address, type, NULL, count * at->bytes);
}

/* x86 */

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

static value interleaved(emitter *e, const value *parts, unsigned run) {
  unsigned lanes = build_lane_count(parts[0]), picks[MAX_LANES * IR_MAX_RUN];
  if (run == 1)
    return parts[0];
  for (unsigned i = 0; i < lanes * run; i++)
    picks[i] = i % run * lanes + i / run;
  value all = build_concatenation(e, parts, run);
  return build_shuffle(e, all, all, picks, lanes * run);
}

void emit_masked_store(emitter *e, value address, value data, unsigned alignment, value mask) {
  masked(e, "llvm.masked.store", &(access){.bytes = alignment}, address, LLVMTypeOf(data), data, mask);
}

static value spilled(emitter *e, value vector) {
  value local = build_local(e, LLVMTypeOf(vector));
  LLVMBuildStore(e->builder, vector, local);
  return local;
}

/* A loop over the lanes that are on, as few usually are. */
typedef struct lane_loop {
  value lane, address, data, remaining;
  block head;
} lane_loop;

static lane_loop open_active_lanes(emitter *e, const access *at) {
  LLVMTypeRef bits = LLVMIntType(at->lanes), index = LLVMInt64Type();
  value offsets = spilled(e, emit_operand(e, at->in->b, at->lanes));
  value operands = at->data ? spilled(e, at->data) : NULL;
  lane_loop loop = {.remaining = spilled(e, e->mask ? BUILD(BitCast, e->mask, bits) : LLVMConstAllOnes(bits)),
                    .head = build_block(e)};
  build_enter(e, loop.head);
  value arguments[] = {build_read(e, loop.remaining), LLVMConstAllOnes(LLVMInt1Type())};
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
  value mask = e->mask ? e->mask : LLVMConstAllOnes(LLVMVectorType(LLVMInt1Type(), at->lanes));
  value parts[IR_MAX_RUN] = {0}, offsets = emit_operand(e, at->in->b, at->lanes);
  for (unsigned part = 0; part < at->run; part++) {
    value addresses =
        build_element(e, at->type, build_element(e, at->type, at->buffer, build_i64(part)), offsets);
    value data = at->data ? build_slice(e, at->data, part, at->lanes, at->run) : NULL;
    parts[part] =
        masked(e, data ? "llvm.masked.scatter" : "llvm.masked.gather", at, addresses, type, data, mask);
  }
  return at->data ? NULL : interleaved(e, parts, at->run);
}

/* LLVM would write a branch for each lane of what AVX2 cannot do under a mask. Scatters are slow anywhere. */
static bool goes_lane_by_lane(const emitter *e, const access *at) {
  if (e->target == TARGET_V4)
    return e->mask && (at->data || at->bytes < 4) && !is_consecutive(e, at);
  return is_consecutive(e, at) ? e->mask && at->bytes < 4 : e->mask || at->lanes > 2 * emit_register_lanes(e);
}

static value lane_by_lane(emitter *e, const access *at) {
  value loaded = spilled(e, LLVMConstNull(LLVMVectorType(at->type, at->lanes)));
  lane_loop loop = open_active_lanes(e, at);
  value element = transfer(e, loop.address, at->type, loop.data, at->bytes);
  if (!at->data)
    LLVMBuildStore(e->builder, element, build_element(e, at->type, loaded, loop.lane));
  close_active_lanes(e, loop);
  return build_read(e, loaded);
}

/* An access that is wider than its object misleads LLVM 19's GVN about the narrow ones, even if it never
 * runs. A GPU's are no wider than the 16 bytes that every scratch has. */
static void widen_scratch(const emitter *e, const access *at) {
  uint64_t count = (uint64_t)at->lanes * at->run;
  if (e->code[at->in->a].opcode == IR_SCRATCH &&
      LLVMConstIntGetZExtValue(LLVMGetOperand(at->buffer, 0)) < count)
    LLVMSetOperand(at->buffer, 0, build_i64(count));
}

static value x86_access(emitter *e, const access *at) {
  if (at->lanes > 1 && at->run == 1 && goes_lane_by_lane(e, at))
    return lane_by_lane(e, at);
  if (at->lanes > 1 && !is_consecutive(e, at))
    return gather_or_scatter(e, at);
  widen_scratch(e, at);
  LLVMTypeRef type = build_lanes_type(at->type, at->lanes * at->run);
  value address = lane_address(e, at, 0), masks[IR_MAX_RUN] = {0};
  if (at->lanes == 1 || !e->mask)
    return transfer(e, address, type, at->data, at->bytes);
  for (unsigned part = 0; part < at->run; part++)
    masks[part] = e->mask;
  return masked(e, at->data ? "llvm.masked.store" : "llvm.masked.load", at, address, type, at->data,
                interleaved(e, masks, at->run));
}

/* GPU */

/* Small elements travel packed in 32-bit words where they can, since NVPTX splits vectors of them, and a
 * register for each would double a kernel's needs. */
static unsigned elements_per_word(const access *at, unsigned count) {
  return at->bytes < 4 && count * at->bytes % 4 == 0 ? (at->bytes == 1 ? 4 : 2) : 1;
}

static LLVMTypeRef packed_type(const access *at, unsigned count) {
  unsigned per_word = elements_per_word(at, count);
  return build_lanes_type(per_word > 1 ? LLVMInt32Type() : at->type, count / per_word);
}

static value packed_element(emitter *e, const access *at, value words, unsigned per_word, unsigned i) {
  value word = build_lane(e, words, i / per_word),
        shift = build_i32((uint64_t)(i % per_word) * at->bytes * 8);
  return per_word > 1 ? BUILD(Trunc, BUILD(LShr, word, shift), at->type) : word;
}

/* The element's place in `words` holds zeros. */
static value with_packed_element(emitter *e, const access *at, value words, unsigned per_word, unsigned i,
                                 value x) {
  if (per_word > 1) {
    value shift = build_i32((uint64_t)(i % per_word) * at->bytes * 8);
    x = BUILD(Or, build_lane(e, words, i / per_word), BUILD(Shl, BUILD(ZExt, x, LLVMInt32Type()), shift));
  }
  return build_with_lane(e, words, i / per_word, x);
}

/* Moves `count` elements from element `first` of the access. A load leaves them in `loaded`, packed. */
static void gpu_transfer(emitter *e, const access *at, value address, unsigned first, unsigned count,
                         value loaded) {
  unsigned per_word = elements_per_word(at, count),
           kept_per_word = elements_per_word(at, at->lanes * at->run);
  LLVMTypeRef type = packed_type(at, count);
  if (at->data) {
    value words = LLVMConstNull(type);
    for (unsigned i = 0; i < count; i++)
      words = with_packed_element(e, at, words, per_word, i, build_lane(e, at->data, first + i));
    transfer(e, address, type, words, count * at->bytes);
    return;
  }
  value words = read_elements(e, at, address, type, count), all = build_read(e, loaded);
  for (unsigned i = 0; i < count; i += per_word)
    all = per_word == kept_per_word
              ? build_with_lane(e, all, (first + i) / per_word, build_lane(e, words, i / per_word))
              : with_packed_element(e, at, all, kept_per_word, first + i, build_lane(e, words, i));
  LLVMBuildStore(e->builder, all, loaded);
}

/* For an offset such as base + i * stride, the distance between neighbouring iterations. Otherwise NULL. */
static value stride_of(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  if ((in->opcode != IR_ADD && in->opcode != IR_MUL) || e->of[ref].spread != VARYING ||
      (e->of[in->a].spread && e->of[in->b].spread))
    return NULL;
  ir_ref moving = e->of[in->a].spread ? in->a : in->b, fixed = moving == in->a ? in->b : in->a;
  if (in->opcode == IR_ADD)
    return stride_of(e, moving);
  return e->of[moving].spread == STEPPING
             ? BUILD(Mul, emit_lane_of(e, fixed, 0), build_i64((uint64_t)e->of[moving].step))
             : NULL;
}

/* `chunk` lanes at a time are consecutive in memory, and move in pieces of `piece` elements. */
static void gpu_pieces(emitter *e, const access *at, unsigned chunk, unsigned piece, value loaded) {
  /* LLVM 19 finds this chain of additions itself. LLVM 22 would keep a product for each lane, and spill. */
  value stride = LLVM_VERSION_MAJOR > 19 && !e->mask ? stride_of(e, at->in->b) : NULL, address = NULL;
  for (unsigned lane = 0; lane < at->lanes; lane += chunk) {
    bool guarded = e->mask && at->lanes == e->lanes;
    block after = build_if(e, guarded ? build_lane(e, e->mask, lane) : NULL);
    if (stride && lane) {
      value steps = build_i64(emit_lane_offset(e, lane) - emit_lane_offset(e, lane - chunk));
      address = build_element(e, at->type, address, BUILD(Mul, stride, steps));
    } else {
      address = lane_address(e, at, lane);
    }
    for (unsigned i = 0; i < chunk * at->run; i += piece)
      gpu_transfer(e, at, build_element(e, at->type, address, build_i64(i)), lane * at->run + i, piece,
                   loaded);
    build_enter(e, after);
  }
}

/* For a load, returns the local that holds its words. */
static value gpu_access(emitter *e, const access *at) {
  unsigned count = at->lanes * at->run;
  value loaded = build_local(e, packed_type(at, count));
  LLVMBuildStore(e->builder, LLVMConstNull(packed_type(at, count)), loaded);
  bool one_alignment = at->lanes == 1 || (is_consecutive(e, at) && !e->mask);
  unsigned chunk = one_alignment && at->lanes > 1 ? e->width : 1, piece = 1;
  while (one_alignment && piece * at->bytes < 16 && chunk * at->run % (2 * piece) == 0)
    piece *= 2;
  if (piece > 1) {
    value address = BUILD(PtrToInt, lane_address(e, at, 0), LLVMInt32Type());
    block unaligned = build_if(e, BUILD(IsNull, BUILD(And, address, build_i32(piece * at->bytes - 1))));
    block after = build_block(e);
    gpu_pieces(e, at, chunk, piece, loaded);
    LLVMBuildBr(e->builder, after);
    LLVMPositionBuilderAtEnd(e->builder, unaligned);
    gpu_pieces(e, at, chunk, 1, loaded);
    if (!at->data && count > piece && e->code[at->in->a].opcode != IR_SCRATCH)
      warp_keep_branch(e, address);
    build_enter(e, after);
  } else {
    gpu_pieces(e, at, chunk, 1, loaded);
  }
  return loaded;
}

static value gpu_load(emitter *e, ir_ref ref, const access *at) {
  unsigned count = at->lanes * at->run;
  value loaded =
      at->lanes > 1 && e->of[ref].repeats ? e->values[e->of[ref].repeats].loaded : gpu_access(e, at);
  if (at->lanes > 1)
    e->values[ref].loaded = loaded;
  value words = build_read(e, loaded), elements = LLVMConstNull(build_lanes_type(at->type, count));
  for (unsigned i = 0; i < count; i++)
    elements = build_with_lane(e, elements, i, packed_element(e, at, words, elements_per_word(at, count), i));
  return elements;
}

/* Loads and stores */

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

value emit_load(emitter *e, ir_ref ref) {
  access at = describe(e, ref, emit_lanes_of(e, ref));
  if (e->of[ref].early && !e->has_waited)
    return warp_early_load(e, lane_address(e, &at, 0), at.type, at.bytes);
  unsigned sharing = at.lanes > 1 && at.run == 1 && !e->mask ? lanes_sharing(e, at.in->b) : 1;
  if (sharing == 1)
    return e->gpu ? gpu_load(e, ref, &at) : x86_access(e, &at);
  value parts[MAX_LANES];
  for (unsigned lane = 0; lane < at.lanes; lane += sharing) {
    value address = build_element(e, at.type, at.buffer, shared_offset(e, at.in->b, lane, 6));
    parts[lane / sharing] = build_splat(e, read_elements(e, &at, address, at.type, 1), sharing);
  }
  return build_concatenation(e, parts, at.lanes / sharing);
}

/* Outside a sweep, one thread writes for all. */
static block as_leader(emitter *e, ir_ref ref) {
  return build_if(e, e->code[e->of[ref].level].opcode == IR_SWEEP ? NULL : warp_is_leader(e));
}

void emit_store(emitter *e, ir_ref ref) {
  access at = describe(e, ref, e->lanes);
  value parts[IR_MAX_RUN] = {0};
  for (ir_ref part = 0, list = at.in->c; part < at.run; part++, list = e->code[list].b)
    parts[part] = emit_operand(e, at.run == 1 ? list : e->code[list].a, at.lanes);
  bool transposes = e->target == TARGET_V3 && at.lanes > 1 && at.run == 4 && at.bytes == 4;
  at.data = transposes ? emit_transposed_words(e, parts) : emit_interleaved_halves(e, parts, at.run);
  if (!at.data)
    at.data = interleaved(e, parts, at.run);
  block after = as_leader(e, ref);
  (e->gpu ? gpu_access : x86_access)(e, &at);
  build_enter(e, after);
}

/* Updates */

static value atomic_add(emitter *e, value address, value x) {
  return LLVMBuildAtomicRMW(e->builder, LLVMAtomicRMWBinOpAdd, address, x, LLVMAtomicOrderingMonotonic,
                            false);
}

/* Shared memory adds 64 bits only in a retry loop, which crawls when lanes collide. Nobody reads an element
 * while it is being updated, so its halves can be added apart. */
static value add_by_halves(emitter *e, value address, value x) {
  LLVMTypeRef word = LLVMInt32Type();
  value low = BUILD(Trunc, x, word), high = BUILD(Trunc, BUILD(LShr, x, build_i64(32)), word);
  value carry = BUILD(ICmp, LLVMIntULT, BUILD(Add, atomic_add(e, address, low), low), low);
  atomic_add(e, build_element(e, word, address, build_i32(1)), BUILD(Add, high, BUILD(ZExt, carry, word)));
  return x;
}

/* For a TAKE, returns the element as it was. A CPU's scratch has one thread, and needs no atomic. */
static value update_element(emitter *e, const access *at, value address, value x) {
  static const LLVMAtomicRMWBinOp atomics[][2] = {
      [IR_SUM] = {LLVMAtomicRMWBinOpAdd, LLVMAtomicRMWBinOpAdd},
      [IR_MINIMUM] = {LLVMAtomicRMWBinOpUMin, LLVMAtomicRMWBinOpMin},
      [IR_MAXIMUM] = {LLVMAtomicRMWBinOpUMax, LLVMAtomicRMWBinOpMax},
      [IR_UNION] = {LLVMAtomicRMWBinOpOr, LLVMAtomicRMWBinOpOr}};
  ir_combine how = at->in->opcode == IR_TAKE ? IR_SUM : (ir_combine)at->in->immediate;
  bool in_scratch = e->code[at->in->a].opcode == IR_SCRATCH;
  if (e->gpu && in_scratch && how == IR_SUM && at->bytes == 8)
    return add_by_halves(e, address, x);
  if (e->gpu || !in_scratch)
    return LLVMBuildAtomicRMW(e->builder, atomics[how][ir_is_signed(at->in->type)], address, x,
                              LLVMAtomicOrderingMonotonic, false);
  value before = transfer(e, address, at->type, NULL, at->bytes);
  transfer(e, address, at->type, emit_combine(e, how, at->in->type, before, x), at->bytes);
  return before;
}

static void update_active_lanes(emitter *e, const access *at, value results) {
  lane_loop loop = open_active_lanes(e, at);
  value before = update_element(e, at, loop.address, loop.data);
  LLVMBuildStore(e->builder, before, build_element(e, at->type, results, loop.lane));
  close_active_lanes(e, loop);
}

value emit_update(emitter *e, ir_ref ref) {
  access at = describe(e, ref, e->lanes);
  bool takes = at.in->opcode == IR_TAKE;
  if (takes && at.in->immediate && e->gpu)
    return warp_rank(e, lane_address(e, &at, 0), e->values[at.in->b].lanes);
  at.data = takes ? build_splat(e, build_i32(1), at.lanes) : emit_operand(e, at.in->c, at.lanes);
  value results = spilled(e, LLVMConstNull(LLVMTypeOf(at.data)));
  if (!e->gpu && at.lanes > 1) {
    update_active_lanes(e, &at, results);
    return build_read(e, results);
  }
  block after_leader = as_leader(e, ref);
  for (unsigned lane = 0; lane < at.lanes; lane++) {
    block after = build_if(e, e->mask ? build_lane(e, e->mask, lane) : NULL);
    value before = update_element(e, &at, lane_address(e, &at, lane), build_lane(e, at.data, lane));
    LLVMBuildStore(e->builder, build_with_lane(e, build_read(e, results), lane, before), results);
    build_enter(e, after);
  }
  build_enter(e, after_leader);
  return after_leader && takes ? warp_broadcast(e, build_read(e, results)) : build_read(e, results);
}
