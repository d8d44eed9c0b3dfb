/* Lets a group span a thread-block cluster.
 *
 * Every block of the cluster runs the group's sequential code and its short sweeps for itself, on its own
 * copy of the scratch. These need no more than they do in a single block. Only a sweep that *spans* is dealt
 * out over all the blocks: one that is long, or one that must not run twice. Afterwards the copies are equal
 * again, by one of the ways that `sharing` lists, and the totals that the sweep added to are combined across
 * the blocks. */
#include "analysis/analysis.h"
#include "support.h"
#include <stdlib.h>

/* Code that can span a cluster is up to a tenth slower in a single block. So a kernel gets a twin that
 * cannot, unless it is so long, in instructions of the IR, that ptxas would take many seconds over each. */
enum { LONGEST_WITH_TWIN = 10000 };

enum { WORK_PER_THREAD_IN_SCRATCH = 256 };

static bool is_access(const ir_instruction *in) {
  return in->opcode == IR_LOAD || in->opcode == IR_STORE || in->opcode == IR_UPDATE || in->opcode == IR_TAKE;
}

/* Saturates far below the range of its result, so that two can be multiplied. */
static int64_t most_iterations(const analysis *program, ir_ref sweep) {
  int64_t most = program->of[program->code[sweep].a].range.highest;
  return most < 0 ? 0 : most < INT32_MAX ? most : INT32_MAX;
}

/* A tile keeps its team busy even if it has no sweep. */
static int64_t most_work(const analysis *program, ir_ref sweep) {
  int64_t each = program->code[sweep].opcode == IR_TILES ? (int64_t)program->code[sweep].immediate : 1;
  for (ir_ref ref = sweep + 1; ref < program->of[sweep].end; ref++)
    if (program->code[ref].opcode == IR_SWEEP && most_iterations(program, ref) > each)
      each = most_iterations(program, ref);
  return most_iterations(program, sweep) * each;
}

static bool keeps_to_scratch(const analysis *program, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; ref < program->of[sweep].end; ref++)
    if (is_access(&program->code[ref]) && program->code[program->code[ref].a].opcode != IR_SCRATCH)
      return false;
  return true;
}

/* Ranks are taken by one warp, so more blocks are of no use to them. A sweep that waits for no global memory
 * must be longer to pay for the barriers. */
static bool is_long(const analysis *program, ir_ref sweep) {
  int64_t threads = (int64_t)program->code[program->of[sweep].level].immediate;
  int64_t each = keeps_to_scratch(program, sweep) ? WORK_PER_THREAD_IN_SCRATCH : WORK_PER_THREAD;
  return !program->of[sweep].ranks && most_work(program, sweep) > each * threads;
}

/* Writes to global memory must happen once, and a TAKE in any order would give each block other results. */
static bool must_run_once(const analysis *program, ir_ref sweep) {
  for (ir_ref ref = sweep + 1; ref < program->of[sweep].end; ref++) {
    const ir_instruction *in = &program->code[ref];
    if (in->opcode == IR_TAKE
            ? !in->immediate
            : is_access(in) && in->opcode != IR_LOAD && program->code[in->a].opcode != IR_SCRATCH)
      return true;
  }
  return false;
}

static bool is_outer_sweep(const analysis *program, ir_ref kernel, ir_ref ref) {
  unsigned opcode = program->code[ref].opcode;
  return (opcode == IR_SWEEP || opcode == IR_TILES) && program->of[ref].level == kernel;
}

/* Unless the author asks for blocks, a long sweep on a rare path does not count. */
static bool gains_from_blocks(const analysis *program, ir_ref kernel) {
  ir_ref blocks = program->code[kernel].c;
  if (program->code[kernel].immediate == WARP || (blocks && program->of[blocks].range.highest <= 1))
    return false;
  for (ir_ref ref = kernel + 1; ref < program->of[kernel].end; ref++) {
    if (is_outer_sweep(program, kernel, ref) && is_long(program, ref))
      return true;
    if (!blocks && analyse_is_rare(program, ref))
      ref = program->of[ref].otherwise;
  }
  return false;
}

/* What one sweep does to one scratch, as bits: an UPDATE has that of its ir_combine. */
enum { LOADS = 1 << 5, STORES = 1 << 6, TAKES = 1 << 7 };

static unsigned use_of(const ir_instruction *in) {
  return in->opcode == IR_LOAD    ? LOADS
         : in->opcode == IR_STORE ? STORES
         : in->opcode == IR_TAKE  ? TAKES
                                  : 1U << in->immediate;
}

static sharing sharing_for(unsigned uses) {
  if (uses == LOADS)
    return OWN_COPY;
  if (!(uses & ~(LOADS | STORES)))
    return BROADCAST;
  return uses < LOADS && __builtin_popcount(uses) == 1 ? MERGED : FIRST_COPY;
}

static bool touches_group_scratch(const analysis *program, ir_ref kernel, ir_ref ref) {
  const ir_instruction *in = &program->code[ref];
  return is_access(in) && program->code[in->a].opcode == IR_SCRATCH && program->of[in->a].level == kernel;
}

/* `uses` has an entry for each instruction, and is left as zeros. */
static void share_scratch(analysis *program, ir_ref kernel, ir_ref sweep, uint8_t *uses) {
  const ir_instruction *code = program->code;
  facts *of = program->of;
  for (ir_ref ref = sweep + 1; ref < of[sweep].end; ref++)
    if (touches_group_scratch(program, kernel, ref))
      uses[code[ref].a] |= use_of(&code[ref]);
  for (ir_ref ref = sweep + 1; ref < of[sweep].end; ref++)
    if (touches_group_scratch(program, kernel, ref))
      of[ref].sharing = sharing_for(uses[code[ref].a]);
  for (ir_ref ref = sweep + 1; ref < of[sweep].end; ref++) {
    if (!touches_group_scratch(program, kernel, ref) || !uses[code[ref].a])
      continue;
    uses[code[ref].a] = 0;
    of[ref].reconciles = of[ref].sharing == MERGED || of[ref].sharing == FIRST_COPY;
    of[sweep].reconciles |= of[ref].reconciles;
  }
}

static void span_sweep(analysis *program, ir_ref kernel, ir_ref sweep) {
  facts *of = program->of;
  of[sweep].spans = true;
  for (ir_ref ref = sweep + 1; ref < of[sweep].end; ref++) {
    const ir_instruction *in = &program->code[ref];
    if ((in->opcode == IR_ACCUMULATE || in->opcode == IR_BIN_ADD) && of[in->a].level == kernel)
      of[in->a].spans = true;
  }
}

/* A BIN_COLLECT moves each thread's part from one to the other, so both span or neither does. */
static void span_collected_bins(analysis *program, ir_ref kernel) {
  facts *of = program->of;
  for (bool changed = true; changed;) {
    changed = false;
    for (ir_ref ref = kernel + 1; ref < of[kernel].end; ref++) {
      const ir_instruction *in = &program->code[ref];
      if (in->opcode == IR_BIN_COLLECT && of[in->a].spans != of[in->b].spans)
        changed = of[in->a].spans = of[in->b].spans = true;
    }
  }
}

void analyse_clusters(analysis *program) {
  uint8_t *uses = support_zeroed(program->program->length, sizeof *uses);
  for (ir_ref kernel = 1; kernel < program->program->length; kernel++) {
    if (program->code[kernel].opcode != IR_KERNEL || !gains_from_blocks(program, kernel) ||
        !analyse_room_for_totals(program, kernel, true))
      continue;
    program->of[kernel].spans = true;
    program->of[kernel].has_twin = program->of[kernel].end - kernel <= LONGEST_WITH_TWIN;
    for (ir_ref ref = kernel + 1; ref < program->of[kernel].end; ref++) {
      if (!is_outer_sweep(program, kernel, ref))
        continue;
      program->of[ref].is_long = is_long(program, ref);
      if (program->of[ref].is_long || must_run_once(program, ref)) {
        span_sweep(program, kernel, ref);
        share_scratch(program, kernel, ref, uses);
      }
    }
    span_collected_bins(program, kernel);
  }
  free(uses);
}
