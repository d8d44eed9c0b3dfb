/* What the blocks of a cluster do together: analysis/clusters.c has the scheme. A group of one block, or one
 * that keep_threads has left with one, jumps over all of this. */
#include "target/nvptx/nvptx.h"
#include <stdio.h>

/* Remote loads that a thread has in flight while it merges. */
enum { MERGED_AT_ONCE = 8 };

bool cluster_spans(const emitter *e, ir_ref ref) {
  return e->in_cluster && e->of[ref].spans;
}

value cluster_blocks(emitter *e) {
  return build_read(e, e->cluster.blocks);
}

value cluster_has_many(emitter *e) {
  return build_read(e, e->cluster.has_many);
}

/* Counts on from this block, so that the blocks of a cluster do not all turn to the same one at once. */
value cluster_block_after(emitter *e, value distance) {
  value block = BUILD(Add, e->cluster.block, distance);
  return build_math(e, "llvm.umin", (value[]){block, BUILD(Sub, block, cluster_blocks(e))}, 2);
}

value cluster_is_first(emitter *e) {
  return BUILD(IsNull, e->cluster.block);
}

void cluster_barrier(emitter *e) {
  ptx_collective(e, "barrier.cluster.arrive.aligned; barrier.cluster.wait.aligned;", "~{memory}", VOID, NULL,
                 0);
}

/* Orders memory only within each block, and so spares the fence that makes a full barrier slow. */
void cluster_meet(emitter *e) {
  warp_barrier(e);
  ptx_collective(e, "barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;", "~{memory}",
                 VOID, NULL, 0);
}

value cluster_copy_in(emitter *e, value scratch, value owner) {
  value arguments[] = {BUILD(AddrSpaceCast, scratch, POINTER(0)), owner};
  return ptx_pure(e, "mapa.u64 $0, $1, $2;", "=l,l,r", POINTER(0), arguments, 2);
}

/* Mailboxes
 *
 * Blocks exchange totals with no barrier. Each stores its values straight into every block's mailbox, by
 * st.async, which counts the bytes on an mbarrier of the receiver's. Two mailboxes take turns. That is
 * enough, since no block can send for exchange n + 2 before every block has sent for n + 1, by when each has
 * read what came for n.
 *
 *   words:  mbarrier 0, mbarrier 1, mailbox 0 [total][sender], mailbox 1 [total][sender] */

static uint64_t mailbox_words(const emitter *e) {
  return (uint64_t)e->of[e->kernel].largest_batch * MAX_BLOCKS;
}

static value mail_word(emitter *e, value index) {
  return build_element(e, I64, ptx_shared(e, "mail", I64, MAILBOXES * (1 + mailbox_words(e))), index);
}

static value shared_address(emitter *e, value pointer) {
  return BUILD(PtrToInt, pointer, I32);
}

void cluster_begin(emitter *e) {
  value blocks = ptx_pure(e, "mov.u32 $0, %cluster_nctarank;", "=r", I32, NULL, 0);
  e->cluster.blocks = build_local_holding(e, blocks);
  e->cluster.block = ptx_pure(e, "mov.u32 $0, %cluster_ctarank;", "=r", I32, NULL, 0);
  e->cluster.has_many = build_local_holding(
      e, e->of[e->kernel].has_twin ? LLVMConstAllOnes(I1) : BUILD(ICmp, LLVMIntUGT, blocks, build_i32(1)));
  e->cluster.exchanges = build_local_holding(e, build_i32(0));
  block after = build_if(e, cluster_has_many(e)), ready = build_if(e, warp_is_leader(e));
  value barriers = shared_address(e, mail_word(e, build_i32(0)));
  ptx_collective(e,
                 "mbarrier.init.shared.b64 [$0], 1; mbarrier.init.shared.b64 [$0+8], 1; "
                 "fence.mbarrier_init.release.cluster;",
                 "r,~{memory}", VOID, &barriers, 1);
  build_enter(e, ready);
  cluster_meet(e); /* every block has now started, and may be written to */
  build_enter(e, after);
}

static void send(emitter *e, value place, value barrier, value receiver, value x) {
  bool wide = LLVMTypeOf(x) == I64 || LLVMTypeOf(x) == F64;
  char text[256];
  snprintf(text, sizeof text,
           "{ .reg .b32 place, barrier; mapa.shared::cluster.u32 place, $0, $2; mapa.shared::cluster.u32 "
           "barrier, $1, $2; "
           "st.async.shared::cluster.mbarrier::complete_tx::bytes.b%d [place], $3, [barrier]; }",
           wide ? 64 : 32);
  value arguments[] = {shared_address(e, place), barrier, receiver, BUILD(BitCast, x, wide ? I64 : I32)};
  ptx_collective(e, text, wide ? "r,r,r,l,~{memory}" : "r,r,r,r,~{memory}", VOID, arguments, 4);
}

void cluster_exchange(emitter *e, value *parts, const value *otherwise, unsigned count) {
  value number = build_read(e, e->cluster.exchanges), turn = BUILD(And, number, build_i32(1)),
        blocks = cluster_blocks(e);
  LLVMBuildStore(e->builder, BUILD(Add, number, build_i32(1)), e->cluster.exchanges);
  value barrier = shared_address(e, mail_word(e, turn));
  value mailbox =
      mail_word(e, BUILD(Add, build_i32(MAILBOXES), BUILD(Mul, turn, build_i32(mailbox_words(e)))));

  uint64_t bytes = 0;
  block sent = build_if(e, BUILD(ICmp, LLVMIntULT, e->team.rank, blocks));
  for (unsigned i = 0; i < count; i++) {
    value place =
        build_element(e, I64, mailbox, BUILD(Add, build_i32((uint64_t)i * MAX_BLOCKS), e->cluster.block));
    send(e, place, barrier, e->team.rank, parts[i]);
    bytes += LLVMTypeOf(parts[i]) == I64 || LLVMTypeOf(parts[i]) == F64 ? 8 : 4;
  }
  block expected = build_if(e, warp_is_leader(e));
  ptx_collective(e, "mbarrier.arrive.expect_tx.shared.b64 _, [$0], $1;", "r,r,~{memory}", VOID,
                 (value[]){barrier, BUILD(Mul, blocks, build_i32(bytes))}, 2);
  build_enter(e, expected);
  build_enter(e, sent);

  value phase = BUILD(And, BUILD(LShr, number, build_i32(1)), build_i32(1));
  ptx_collective(
      e,
      "{ .reg .pred p; wait${:uid}: mbarrier.try_wait.parity.shared.b64 p, [$0], $1; @!p bra wait${:uid}; }",
      "r,r,~{memory}", VOID, (value[]){barrier, phase}, 2);
  value lane = warp_lane(e),
        sender = build_math(e, "llvm.umin", (value[]){lane, BUILD(Sub, blocks, build_i32(1))}, 2);
  for (unsigned i = 0; i < count; i++) {
    value place = build_element(e, I64, mailbox, BUILD(Add, build_i32((uint64_t)i * MAX_BLOCKS), sender));
    parts[i] = BUILD(Select, BUILD(ICmp, LLVMIntULT, lane, blocks), BUILD(Load2, LLVMTypeOf(parts[i]), place),
                     otherwise[i]);
  }
}

/* Scratch. `use` is an access that stands for all those of its sweep to the same scratch. */

static value scratch_length(const emitter *e, const ir_instruction *use) {
  return build_i32(IR_SCRATCH_LENGTH(e->code[use->a].immediate));
}

static value element_in(emitter *e, const ir_instruction *use, value owner, value index) {
  value scratch = e->values[use->a].lanes;
  return build_element(e, build_scalar_type(use->type), owner ? cluster_copy_in(e, scratch, owner) : scratch,
                       index);
}

/* Overwrites the copies of all blocks but the first: with the first's, or with zeros. */
static void overwrite_copies(emitter *e, const ir_instruction *use, bool from_first) {
  LLVMTypeRef type = build_scalar_type(use->type);
  block after = build_if(e, BUILD(Not, cluster_is_first(e)));
  counted_loop loop = build_for(e, e->team.rank, scratch_length(e, use), e->team.size);
  value x =
      from_first ? BUILD(Load2, type, element_in(e, use, build_i32(0), loop.index)) : LLVMConstNull(type);
  LLVMBuildStore(e->builder, x, element_in(e, use, NULL, loop.index));
  build_end_for(e, loop);
  build_enter(e, after);
}

/* One element, combined over all copies. */
static value merged_element(emitter *e, const ir_instruction *use, value index) {
  ir_combine how = (ir_combine)use->immediate;
  value identity = emit_identity(how, use->type), result = build_local_holding(e, identity),
        blocks = cluster_blocks(e);
  counted_loop loop = build_for(e, build_i32(0), blocks, build_i32(MERGED_AT_ONCE));
  value parts[MERGED_AT_ONCE];
  for (unsigned i = 0; i < MERGED_AT_ONCE; i++) {
    value owner = BUILD(Add, loop.index, build_i32(i)), part = build_local_holding(e, identity);
    value address = element_in(e, use, owner, index);
    block after = build_if(e, BUILD(ICmp, LLVMIntULT, owner, blocks));
    LLVMBuildStore(e->builder, BUILD(Load2, LLVMTypeOf(identity), address), part);
    build_enter(e, after);
    parts[i] = build_read(e, part);
  }
  for (unsigned i = 0; i < MERGED_AT_ONCE; i++)
    LLVMBuildStore(e->builder, emit_combine(e, how, use->type, build_read(e, result), parts[i]), result);
  build_end_for(e, loop);
  return build_read(e, result);
}

/* The blocks take turns at runs of 32 elements, and write each result to all copies. */
static void merge_copies(emitter *e, const ir_instruction *use) {
  value blocks = cluster_blocks(e), lane = warp_lane(e);
  value run = BUILD(Add, BUILD(Mul, BUILD(Sub, e->team.rank, lane), blocks),
                    BUILD(Mul, e->cluster.block, build_i32(WARP)));
  counted_loop elements =
      build_for(e, BUILD(Add, run, lane), scratch_length(e, use), BUILD(Mul, e->team.size, blocks));
  value x = merged_element(e, use, elements.index);
  counted_loop owners = build_for(e, build_i32(0), blocks, build_i32(1));
  LLVMBuildStore(e->builder, x, element_in(e, use, cluster_block_after(e, owners.index), elements.index));
  build_end_for(e, owners);
  build_end_for(e, elements);
}

static bool is_merged_sum(const emitter *e, ir_ref ref) {
  return e->of[ref].reconciles && e->of[ref].sharing == MERGED && e->code[ref].immediate == IR_SUM;
}

/* What a sum held before the sweep must count once, so only the first block keeps it. */
void cluster_before_sweep(emitter *e, ir_ref sweep) {
  block after = NULL;
  for (ir_ref ref = sweep + 1; cluster_spans(e, sweep) && ref < e->of[sweep].end; ref++) {
    if (!is_merged_sum(e, ref))
      continue;
    after = after ? after : build_if(e, cluster_has_many(e));
    overwrite_copies(e, &e->code[ref], false);
  }
  if (after)
    warp_barrier(e);
  build_enter(e, after);
}

void cluster_after_sweep(emitter *e, ir_ref sweep) {
  if (!cluster_spans(e, sweep) || !(e->of[sweep].reconciles || e->of[sweep].publishes))
    return;
  block after = build_if(e, cluster_has_many(e));
  cluster_barrier(e);
  bool wrote_to_others = false;
  for (ir_ref ref = sweep + 1; ref < e->of[sweep].end; ref++) {
    if (e->of[ref].reconciles && e->of[ref].sharing == MERGED) {
      merge_copies(e, &e->code[ref]);
      wrote_to_others = true;
    } else if (e->of[ref].reconciles) {
      overwrite_copies(e, &e->code[ref], true);
    }
  }
  if (wrote_to_others) {
    cluster_barrier(e);
  } else if (e->of[sweep].reconciles) {
    cluster_meet(e); /* the first block's copy may change again */
  }
  build_enter(e, after);
}
