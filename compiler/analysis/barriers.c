/* Places a GPU's barriers. Outside a sweep every thread of a group or tile reads, and its leader alone
 * writes; a whole sweep counts as one step that any thread may take part in. A barrier goes before each
 * step that conflicts with one since the last barrier, on any path, loop back edges included.
 *
 * Memories are bits of a word. Where two share a bit, the cost is a barrier too many. */
#include "analysis/analysis.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

typedef struct accesses {
  uint64_t read, written, written_by_leader;
} accesses;

typedef struct planner {
  analysis *program;
  uint64_t *memories;     /* of each buffer */
  accesses *at_back_edge; /* of each LOOP and TILES, from the pass before */
  bool changed;
} planner;

static accesses joined(accesses a, accesses b) {
  return (accesses){a.read | b.read, a.written | b.written, a.written_by_leader | b.written_by_leader};
}

static bool conflict(accesses before, accesses now) {
  uint64_t any_write = before.written | before.written_by_leader;
  return (now.read & any_write) || (now.written & (before.read | any_write)) ||
         (now.written_by_leader & (before.read | before.written));
}

static accesses accesses_of(const planner *plan, ir_ref ref) {
  const ir_instruction *in = &plan->program->code[ref];
  accesses result = {0};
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
    result = (accesses){.read = result.read, .written = result.written_by_leader};
    break;
  default: break;
  }
  return result;
}

static accesses step(planner *plan, ir_ref ref, accesses pending, accesses now) {
  bool *barrier = &plan->program->of[ref].barrier;
  if (!*barrier && conflict(pending, now))
    *barrier = plan->changed = true;
  return *barrier ? now : joined(pending, now);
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

/* Warps combine a total through shared memory, around a barrier of its own. */
static bool total_has_barrier(const analysis *program, ir_ref ref) {
  const ir_instruction *level = &program->code[program->of[ref].level];
  return level->opcode == IR_KERNEL && level->immediate > WARP &&
         program->code[program->code[ref].a].immediate != IR_RUNNING;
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
    } else if (opcode == IR_TOTAL && total_has_barrier(plan->program, ref)) {
      step(plan, ref, pending, (accesses){.written = 1U << fact->exchange});
      pending = (accesses){.read = 1U << fact->exchange};
    } else {
      pending = step(plan, ref, pending, accesses_of(plan, ref));
      if (opcode == IR_TILES)
        walk_loop(plan, ref, (accesses){0});
    }
    if (fact->end)
      ref = fact->end;
  }
  return pending;
}

static void name_memories(planner *plan, ir_ref kernel) {
  const analysis *program = plan->program;
  uint64_t tensors[TOMBOLA_MAX_ARGUMENTS + 3] = {0};
  unsigned named = 0, totals = 0;
  memset(plan->memories, 0, program->of[kernel].end * sizeof *plan->memories);
  for (ir_ref ref = kernel + 1; ref < program->of[kernel].end; ref++) {
    const ir_instruction *in = &program->code[ref], *buffer = &program->code[in->a];
    if (in->opcode == IR_TOTAL && total_has_barrier(program, ref))
      program->of[ref].exchange = totals++ % EXCHANGES;
    if (buffer->opcode != IR_TENSOR && buffer->opcode != IR_WORKSPACE && buffer->opcode != IR_SCRATCH)
      continue;
    uint64_t *memory = buffer->opcode == IR_TENSOR ? &tensors[buffer->immediate] : &plan->memories[in->a];
    if (!*memory)
      *memory = UINT64_C(1) << (EXCHANGES + named++ % (64 - EXCHANGES));
    plan->memories[in->a] = *memory;
  }
}

void analyse_barriers(analysis *program) {
  size_t length = program->program->length;
  planner plan = {program, support_zeroed(length, sizeof(uint64_t)), support_zeroed(length, sizeof(accesses)),
                  false};
  for (ir_ref kernel = 1; kernel < length; kernel++) {
    if (program->code[kernel].opcode != IR_KERNEL)
      continue;
    name_memories(&plan, kernel);
    do {
      accesses no_loop = {0};
      plan.changed = false;
      walk(&plan, kernel + 1, program->of[kernel].end, (accesses){0}, &no_loop);
    } while (plan.changed);
  }
  free(plan.memories);
  free(plan.at_back_edge);
}
