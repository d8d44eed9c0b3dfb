/* Places a GPU's barriers. Outside a sweep every thread of a group or tile reads, and its leader alone
 * writes. A whole sweep counts as one step, in which any thread may take part. A barrier goes before each
 * step that conflicts with one since the last barrier, on any path, loop back edges included.
 *
 * A kernel that may span a cluster is planned twice: for the threads of a block, and then for the blocks. The
 * second plan treats global memory in the same way. As for scratch, blocks do not disturb each other while
 * each keeps to its own copy. So that counts as reading, and any access to another block's copy as writing.
 *
 * A barrier between blocks takes a microsecond. So it follows a sweep whose writes will be read, where only
 * the paths through that sweep pay for it, and it orders no memory if the blocks have only read.
 *
 * Memories are bits of a word. Where two share a bit, the cost is a barrier too many. */
#include "analysis/analysis.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

typedef unsigned __int128 memories;
enum { MEMORY_BITS = 128 };

typedef struct accesses {
  memories read, written, written_by_leader;
} accesses;

typedef struct planner {
  analysis *program;
  memories *memories;     /* of each buffer */
  accesses *at_back_edge; /* of each LOOP and TILES, from the pass before */
  accesses *from;         /* each instruction to the kernel's end */
  ir_ref kernel;
  memories scratches; /* the memories that are scratch */
  bool for_blocks;    /* which of the two plans this is */
  bool changed;
} planner;

static accesses joined(accesses a, accesses b) {
  return (accesses){a.read | b.read, a.written | b.written, a.written_by_leader | b.written_by_leader};
}

/* A barrier without a fence settles only the blocks' reads of their own scratch. */
static accesses without_own_reads(const planner *plan, accesses pending) {
  return (accesses){pending.read & ~plan->scratches, pending.written, pending.written_by_leader};
}

static bool conflict(accesses before, accesses now) {
  memories any_write = before.written | before.written_by_leader;
  return (now.read & any_write) || (now.written & (before.read | any_write)) ||
         (now.written_by_leader & (before.read | before.written));
}

static accesses accesses_of(const planner *plan, ir_ref ref) {
  const ir_instruction *in = &plan->program->code[ref];
  accesses result = {0};
  if (plan->for_blocks && plan->program->code[in->a].opcode == IR_SCRATCH) {
    sharing how = plan->program->of[ref].sharing;
    *(how == BROADCAST || how == FIRST_COPY ? &result.written : &result.read) = plan->memories[in->a];
    return result;
  }
  switch (in->opcode) {
  case IR_LOAD: result.read = plan->memories[in->a]; break;
  case IR_STORE:
  case IR_UPDATE:
  case IR_TAKE: result.written_by_leader = plan->memories[in->a]; break;
  case IR_SWEEP:
  case IR_TILES:
    for (ir_ref inner = ref + 1; inner < plan->program->of[ref].end; inner++)
      if (!ir_opens_region(plan->program->code[inner].opcode))
        result = joined(result, accesses_of(plan, inner));
    result = (accesses){.read = result.read, .written = result.written | result.written_by_leader};
    break;
  default: break;
  }
  return result;
}

/* Whether there is a barrier before the instruction, which there must be if `now` conflicts. */
static bool separate(planner *plan, ir_ref ref, accesses pending, accesses now) {
  facts *fact = &plan->program->of[ref];
  bool *barrier = plan->for_blocks ? &fact->cluster_barrier : &fact->barrier;
  if (!*barrier && conflict(pending, now))
    *barrier = plan->changed = true;
  if (plan->for_blocks && *barrier && !fact->fences && conflict(without_own_reads(plan, pending), now))
    fact->fences = plan->changed = true;
  return *barrier;
}

/* What is still pending behind the barrier of an instruction. */
static accesses past_barrier(const planner *plan, ir_ref ref, accesses pending) {
  if (!plan->for_blocks || plan->program->of[ref].fences)
    return (accesses){0};
  return without_own_reads(plan, pending);
}

/* Blocks that exit take their scratch with them, and take no part in later barriers. So whatever they have
 * done must be ordered before all that the first block may still do. */
static accesses before_blocks_exit(planner *plan, ir_ref ref, accesses pending) {
  accesses rest = plan->from[ref], by_others = {pending.read, pending.written, 0};
  return separate(plan, ref, by_others, (accesses){rest.read | plan->scratches, 0, rest.written_by_leader})
             ? past_barrier(plan, ref, pending)
             : pending;
}

static accesses step(planner *plan, ir_ref ref, accesses pending) {
  facts *fact = &plan->program->of[ref];
  if (plan->for_blocks && fact->dismisses)
    return before_blocks_exit(plan, ref, pending);
  if (!plan->for_blocks &&
      fact->exchanges) { /* it has a barrier of its own, between its writes and its reads */
    separate(plan, ref, pending, (accesses){.written = 1U << fact->exchange});
    return (accesses){.read = 1U << fact->exchange};
  }
  accesses now = accesses_of(plan, ref);
  pending = joined(separate(plan, ref, pending, now) ? past_barrier(plan, ref, pending) : pending, now);
  if (!plan->for_blocks)
    return pending;
  fact->publishes = now.written && !fact->reconciles && now.written & plan->from[fact->end].read;
  return fact->reconciles || fact->publishes ? (accesses){0} : pending; /* such a sweep ends in barriers */
}

static accesses walk(planner *plan, ir_ref first, ir_ref end, accesses pending, accesses *at_exit);

static accesses walk_loop(planner *plan, ir_ref loop, accesses pending) {
  accesses at_exit = {0}, *back = &plan->at_back_edge[loop];
  accesses now =
      joined(*back, walk(plan, loop + 1, plan->program->of[loop].end, joined(pending, *back), &at_exit));
  plan->changed |= memcmp(&now, back, sizeof now) != 0;
  *back = now;
  return at_exit;
}

static accesses walk(planner *plan, ir_ref first, ir_ref end, accesses pending, accesses *at_exit) {
  for (ir_ref ref = first; ref < end; ref++) {
    const facts *fact = &plan->program->of[ref];
    unsigned opcode = plan->program->code[ref].opcode;
    if (opcode == IR_IF) {
      accesses taken = walk(plan, ref + 1, fact->otherwise, pending, at_exit);
      pending = joined(taken, walk(plan, fact->otherwise + 1, fact->end, pending, at_exit));
    } else if (opcode == IR_LOOP) {
      pending = walk_loop(plan, ref, pending);
    } else if (opcode == IR_BREAK) {
      *at_exit = joined(*at_exit, pending);
      return (accesses){0};
    } else {
      pending = step(plan, ref, pending);
      if (opcode == IR_TILES && !plan->for_blocks)
        walk_loop(plan, ref, (accesses){0});
    }
    if (fact->end)
      ref = fact->end;
  }
  return pending;
}

static void name_memories(planner *plan, ir_ref kernel) {
  const analysis *program = plan->program;
  memories tensors[TOMBOLA_MAX_ARGUMENTS + 3] = {0};
  unsigned named = 0;
  plan->scratches = 0;
  memset(plan->memories, 0, program->of[kernel].end * sizeof *plan->memories);
  for (ir_ref ref = kernel + 1; ref < program->of[kernel].end; ref++) {
    const ir_instruction *in = &program->code[ref], *buffer = &program->code[in->a];
    if (buffer->opcode != IR_TENSOR && buffer->opcode != IR_WORKSPACE && buffer->opcode != IR_SCRATCH)
      continue;
    memories *memory = buffer->opcode == IR_TENSOR ? &tensors[buffer->immediate] : &plan->memories[in->a];
    if (!*memory)
      *memory = (memories)1 << (EXCHANGES + named++ % (MEMORY_BITS - EXCHANGES));
    plan->memories[in->a] = *memory;
    plan->scratches |= buffer->opcode == IR_SCRATCH ? *memory : 0;
  }
}

static void plan_kernel(planner *plan, bool for_blocks) {
  ir_ref end = plan->program->of[plan->kernel].end;
  plan->for_blocks = for_blocks;
  memset(&plan->at_back_edge[plan->kernel], 0, (end - plan->kernel) * sizeof(accesses));
  plan->from[end] = (accesses){0};
  for (ir_ref ref = end - 1; for_blocks && ref > plan->kernel; ref--)
    plan->from[ref] = ir_opens_region(plan->program->code[ref].opcode)
                          ? plan->from[ref + 1]
                          : joined(plan->from[ref + 1], accesses_of(plan, ref));
  do {
    accesses no_loop = {0};
    plan->changed = false;
    accesses pending = walk(plan, plan->kernel + 1, end, (accesses){0}, &no_loop);
    if (for_blocks)
      before_blocks_exit(plan, end, pending);
  } while (plan->changed);
}

void analyse_barriers(analysis *program) {
  size_t length = program->program->length;
  planner plan = {program, support_zeroed(length, sizeof(memories)),
                  .at_back_edge = support_zeroed(length, sizeof(accesses)),
                  .from = support_zeroed(length, sizeof(accesses))};
  for (plan.kernel = 1; plan.kernel < length; plan.kernel++) {
    if (program->code[plan.kernel].opcode != IR_KERNEL)
      continue;
    name_memories(&plan, plan.kernel);
    plan_kernel(&plan, false);
    if (program->of[plan.kernel].spans)
      plan_kernel(&plan, true);
  }
  free(plan.memories);
  free(plan.at_back_edge);
  free(plan.from);
}
