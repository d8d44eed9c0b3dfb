/* A GPU's loads, stores and updates. Where a thread's lanes are consecutive in memory, they move up to 16
 * bytes at a time, behind a run-time test of the address's alignment. Scratch is shared memory. */
#include "target/nvptx/nvptx.h"
#include <llvm/Config/llvm-config.h>

value gpu_scratch(emitter *e, ir_ref ref) {
  LLVMTypeRef type = build_scalar_type(e->code[ref].type);
  uint64_t count = emit_scratch_length(&e->code[ref]);
  value copies = ptx_shared(e, NULL, type, count * e->of[ref].copies);
  return build_element(e, type, copies, BUILD(Mul, e->team.copy, build_i32(count)));
}

static value read_elements(emitter *e, const access *at, value address, LLVMTypeRef type, unsigned count) {
  return at->lanes > 1 && e->of[at->ref].streams ? ptx_streaming_load(e, address, type, count * at->bytes)
                                                 : build_transfer(e, address, type, NULL, count * at->bytes);
}

/* Small elements travel packed in 32-bit words where they can, since NVPTX splits vectors of them, and a
 * register for each would double a kernel's needs. */
static unsigned elements_per_word(const access *at, unsigned count) {
  return at->bytes < 4 && count * at->bytes % 4 == 0 ? (at->bytes == 1 ? 4 : 2) : 1;
}

static LLVMTypeRef packed_type(const access *at, unsigned count) {
  unsigned per_word = elements_per_word(at, count);
  return build_lanes_type(per_word > 1 ? I32 : at->type, count / per_word);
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
    x = BUILD(Or, build_lane(e, words, i / per_word), BUILD(Shl, BUILD(ZExt, x, I32), shift));
  }
  return build_with_lane(e, words, i / per_word, x);
}

static sharing sharing_of(const emitter *e, ir_ref ref) {
  return e->in_cluster ? e->of[ref].sharing : OWN_COPY;
}

static void store_to_other_blocks(emitter *e, value address, value words, unsigned alignment) {
  counted_loop loop = build_for(e, build_i32(1), cluster_blocks(e), build_i32(1));
  build_transfer(e, cluster_copy_in(e, address, cluster_block_after(e, loop.index)), LLVMTypeOf(words), words,
                 alignment);
  build_end_for(e, loop);
}

/* Moves `count` elements from element `first` of the access. A load leaves them in `loaded`, packed. */
static void move_elements(emitter *e, const access *at, value address, unsigned first, unsigned count,
                          value loaded) {
  unsigned per_word = elements_per_word(at, count),
           kept_per_word = elements_per_word(at, at->lanes * at->run);
  LLVMTypeRef type = packed_type(at, count);
  if (at->data) {
    value words = LLVMConstNull(type);
    for (unsigned i = 0; i < count; i++)
      words = with_packed_element(e, at, words, per_word, i, build_lane(e, at->data, first + i));
    build_transfer(e, address, type, words, count * at->bytes);
    if (sharing_of(e, at->ref) == BROADCAST)
      store_to_other_blocks(e, address, words, count * at->bytes);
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
static void move_pieces(emitter *e, const access *at, unsigned chunk, unsigned piece, value loaded) {
  /* LLVM 19 finds this chain of additions itself. LLVM 22 would keep a product for each lane, and spill. */
  value stride = LLVM_VERSION_MAJOR > 19 && !e->mask ? stride_of(e, at->in->b) : NULL, address = NULL;
  for (unsigned lane = 0; lane < at->lanes; lane += chunk) {
    bool guarded = e->mask && at->lanes == e->lanes;
    block after = build_if(e, guarded ? build_lane(e, e->mask, lane) : NULL);
    if (stride && lane) {
      value steps = build_i64(emit_lane_offset(e, lane) - emit_lane_offset(e, lane - chunk));
      address = build_element(e, at->type, address, BUILD(Mul, stride, steps));
    } else {
      address = emit_lane_address(e, at, lane);
    }
    for (unsigned i = 0; i < chunk * at->run; i += piece)
      move_elements(e, at, build_element(e, at->type, address, build_i64(i)), lane * at->run + i, piece,
                    loaded);
    build_enter(e, after);
  }
}

/* For a load, returns the local that holds its words. */
static value load_or_store(emitter *e, const access *at) {
  unsigned count = at->lanes * at->run;
  value loaded = build_local(e, packed_type(at, count));
  LLVMBuildStore(e->builder, LLVMConstNull(packed_type(at, count)), loaded);
  bool one_alignment = at->lanes == 1 || (emit_is_consecutive(e, at) && !e->mask);
  unsigned chunk = one_alignment && at->lanes > 1 ? e->width : 1, piece = 1;
  while (piece * at->bytes < 16 && chunk * at->run % (2 * piece) == 0)
    piece *= 2;
  if (piece > 1) {
    value address = BUILD(PtrToInt, emit_lane_address(e, at, 0), I32);
    for (unsigned lane = 1; lane < at->lanes && !one_alignment; lane++) /* scattered runs */
      address = BUILD(Or, address, BUILD(PtrToInt, emit_lane_address(e, at, lane), I32));
    block here = LLVMGetInsertBlock(e->builder);
    block aligned = build_if(e, BUILD(IsNotNull, BUILD(And, address, build_i32(piece * at->bytes - 1))));
    build_mark_rare(here);
    move_pieces(e, at, chunk, 1, loaded);
    if (!at->data && count > piece && e->code[at->in->a].opcode != IR_SCRATCH)
      ptx_keep_branch(e, address);
    block after = build_else(e, aligned);
    move_pieces(e, at, chunk, piece, loaded);
    build_enter(e, after);
  } else {
    move_pieces(e, at, chunk, 1, loaded);
  }
  return loaded;
}

static value load_lanes(emitter *e, const access *at) {
  ir_ref ref = at->ref;
  unsigned count = at->lanes * at->run;
  value loaded =
      at->lanes > 1 && e->of[ref].repeats ? e->values[e->of[ref].repeats].loaded : load_or_store(e, at);
  if (at->lanes > 1)
    e->values[ref].loaded = loaded;
  value words = build_read(e, loaded), elements = LLVMConstNull(build_lanes_type(at->type, count));
  for (unsigned i = 0; i < count; i++)
    elements = build_with_lane(e, elements, i, packed_element(e, at, words, elements_per_word(at, count), i));
  return elements;
}

/* As emit_access, but it goes to the first block's copy of a scratch where all blocks must use that. */
static access locate(emitter *e, ir_ref ref) {
  access at = emit_access(e, ref);
  if (sharing_of(e, ref) == FIRST_COPY)
    at.buffer = BUILD(Select, cluster_is_first(e), BUILD(AddrSpaceCast, at.buffer, POINTER(0)),
                      cluster_copy_in(e, at.buffer, build_i32(0)));
  return at;
}

value gpu_load(emitter *e, ir_ref ref) {
  access at = locate(e, ref);
  if (e->of[ref].early && !e->has_waited)
    return ptx_early_load(e, emit_lane_address(e, &at, 0), at.type, at.bytes);
  value shared = emit_shared_load(e, &at, read_elements);
  return shared ? shared : load_lanes(e, &at);
}

/* Outside a sweep one thread writes for all: one in each block to its copy of the scratch, and one in the
 * whole cluster to global memory. */
static block as_leader(emitter *e, ir_ref ref) {
  ir_ref level = e->of[ref].level;
  value leads = e->code[level].opcode == IR_SWEEP ? NULL : warp_is_leader(e);
  if (cluster_spans(e, e->kernel) && level == e->kernel && e->code[e->code[ref].a].opcode != IR_SCRATCH)
    leads = BUILD(And, leads, cluster_is_first(e));
  return build_if(e, leads);
}

void gpu_store(emitter *e, ir_ref ref) {
  access at = locate(e, ref);
  value parts[IR_MAX_RUN] = {0};
  emit_stored_parts(e, &at, parts);
  at.data = build_interleaving(e, parts, at.run);
  block after = as_leader(e, ref);
  load_or_store(e, &at);
  build_enter(e, after);
}

/* Shared memory adds 64 bits only in a retry loop, which crawls when lanes collide. Nobody reads an element
 * while it is being updated, so its halves can be added apart. */
static value add_by_halves(emitter *e, value address, value x) {
  LLVMTypeRef word = I32;
  value low = BUILD(Trunc, x, word), high = BUILD(Trunc, BUILD(LShr, x, build_i64(32)), word);
  value carry =
      BUILD(ICmp, LLVMIntULT, BUILD(Add, emit_atomic(e, IR_SUM, TOMBOLA_U32, address, low), low), low);
  emit_atomic(e, IR_SUM, TOMBOLA_U32, build_element(e, word, address, build_i32(1)),
              BUILD(Add, high, BUILD(ZExt, carry, word)));
  return x;
}

/* Another block's memory has no 64-bit atomics but this exchange. ptxas takes the others without a word, and
 * makes a plain load and store of them. */
static value update_by_exchange(emitter *e, ir_combine how, unsigned type, value address, value x) {
  value expected = build_local_holding(e, emit_identity(how, type));
  block again = build_block(e), done = build_block(e);
  build_enter(e, again);
  value before = build_read(e, expected), after = emit_combine(e, how, type, before, x);
  value outcome = LLVMBuildAtomicCmpXchg(e->builder, address, before, after, LLVMAtomicOrderingMonotonic,
                                         LLVMAtomicOrderingMonotonic, false);
  LLVMBuildStore(e->builder, BUILD(ExtractValue, outcome, 0), expected);
  LLVMBuildCondBr(e->builder, BUILD(ExtractValue, outcome, 1), done, again);
  LLVMPositionBuilderAtEnd(e->builder, done);
  return before;
}

/* For a TAKE, returns the element as it was. */
static value update_element(emitter *e, const access *at, value address, value x) {
  ir_combine how = ir_update_combine(at->in);
  if (e->code[at->in->a].opcode == IR_SCRATCH && how == IR_SUM && at->bytes == 8)
    return add_by_halves(e, address, x);
  if (sharing_of(e, at->ref) == FIRST_COPY && at->bytes == 8)
    return update_by_exchange(e, how, at->in->type, address, x);
  return emit_atomic(e, how, at->in->type, address, x);
}

/* Leaves what each element was in the local `results`. */
static void update_lanes(emitter *e, const access *at, value results) {
  for (unsigned lane = 0; lane < at->lanes; lane++) {
    block after = build_if(e, e->mask ? build_lane(e, e->mask, lane) : NULL);
    value before = update_element(e, at, emit_lane_address(e, at, lane), build_lane(e, at->data, lane));
    LLVMBuildStore(e->builder, build_with_lane(e, build_read(e, results), lane, before), results);
    build_enter(e, after);
  }
}

value gpu_update(emitter *e, ir_ref ref) {
  bool takes = e->code[ref].opcode == IR_TAKE, in_order = takes && e->code[ref].immediate;
  access at = in_order ? locate(e, ref) : emit_access(e, ref);
  if (in_order)
    return warp_rank(e, emit_lane_address(e, &at, 0), e->values[at.in->b].lanes);
  at.data = takes ? build_splat(e, build_i32(1), at.lanes) : emit_operand(e, at.in->c, at.lanes);
  value results = build_local_holding(e, LLVMConstNull(LLVMTypeOf(at.data)));
  block after_leader = as_leader(e, ref), after = NULL;
  if (sharing_of(e, ref) == FIRST_COPY) { /* the first block keeps the faster atomics of its own memory */
    block in_first = build_if(e, BUILD(Not, cluster_is_first(e)));
    access remote = at;
    remote.buffer = cluster_copy_in(e, at.buffer, build_i32(0));
    update_lanes(e, &remote, results);
    after = build_else(e, in_first);
  }
  update_lanes(e, &at, results);
  build_enter(e, after);
  build_enter(e, after_leader);
  return after_leader && takes ? warp_shuffle(e, "idx", build_read(e, results), build_i32(0))
                               : build_read(e, results);
}
