/* How a program's regions (branches, loops, kernels and sweeps) nest, and how much scratch each kernel holds.
 */
#include "analysis/analysis.h"
#include "frontend/frontend.h"
#include "support.h"
#include <stdlib.h>

static void mark_enclosing(analysis *program, ir_ref ref) {
  const ir_instruction *in = &program->code[ref];
  facts *of = program->of;
  if (in->opcode == IR_BREAK)
    for (ir_ref outer = of[ref].parent; program->code[outer].opcode == IR_IF; outer = of[outer].parent)
      of[outer].breaks = true;

  bool scans = in->opcode == IR_SCAN, ranks = in->opcode == IR_TAKE && in->immediate;
  if ((scans || ranks) && program->code[of[ref].level].opcode == IR_SWEEP) {
    for (ir_ref outer = of[ref].parent; outer >= of[ref].level; outer = of[outer].parent) {
      of[outer].scans |= scans;
      of[outer].ranks |= ranks;
    }
  }
}

/* Threads can leave only outside loops and tiles, and only if they hold no part of a total still to be read.
 */
static bool can_dismiss(const analysis *program, ir_ref ref) {
  const ir_instruction *code = program->code;
  ir_ref kernel = program->of[ref].parent;
  while (code[kernel].opcode == IR_IF)
    kernel = program->of[kernel].parent;
  if (code[kernel].opcode != IR_KERNEL || code[kernel].immediate == WARP)
    return false;
  for (ir_ref later = ref; later < program->of[kernel].end; later++) {
    const ir_instruction *in = &code[later];
    if ((in->opcode == IR_TOTAL && in->a < ref && code[in->a].immediate != IR_RUNNING) ||
        (in->opcode == IR_BIN_COLLECT && in->b < ref))
      return false;
    if (in->opcode == IR_ELSE && program->of[later].parent < ref)
      later = program->of[program->of[later].parent].end; /* the other arm cannot follow */
  }
  return true;
}

analysis analyse_regions(const ir_program *program) {
  analysis result = {program, program->code, support_zeroed(program->length, sizeof(facts))};
  facts *of = result.of;
  ir_ref open = 0;
  for (ir_ref ref = 1; ref < program->length; ref++) {
    unsigned opcode = program->code[ref].opcode, outer = program->code[open].opcode;
    of[ref].parent = open;
    of[ref].level = outer == IR_IF || outer == IR_LOOP ? of[open].level : open;
    mark_enclosing(&result, ref);
    if (ir_opens_region(opcode)) {
      open = ref;
    } else if (opcode == IR_ELSE) {
      of[open].otherwise = ref;
    } else if (opcode == IR_END) {
      of[open].end = ref;
      open = of[open].parent;
    }
  }
  for (ir_ref ref = 1; ref < program->length; ref++)
    if (program->code[ref].opcode == IR_KEEP_THREADS && can_dismiss(&result, ref))
      of[ref].dismisses = of[of[ref].level].dismisses = true;
  return result;
}

void analyse_scratch(analysis *program, bool gpu) {
  const ir_instruction *kernel = program->code;
  uint64_t bytes = 0;
  for (ir_ref ref = 1; ref < program->program->length; ref++) {
    const ir_instruction *in = &program->code[ref], *level = &program->code[program->of[ref].level];
    if (in->opcode == IR_KERNEL) {
      kernel = in;
      bytes = 0;
    } else if (in->opcode == IR_SCRATCH) {
      uint64_t teams = level->opcode == IR_TILES ? kernel->immediate / level->immediate : 1;
      unsigned copies = program->of[ref].copies = gpu ? (unsigned)teams * groups_per_block(kernel) : 1;
      bytes += (IR_SCRATCH_LENGTH(in->immediate) * ir_bits(in->type) / 8 + 15) / 16 * 16 * copies;
      program->of[kernel - program->code].scratch_bytes = (unsigned)bytes;
      if (bytes > MAX_SCRATCH_BYTES)
        frontend_fail_at(
            program->program, ref,
            support_format(
                "this kernel's scratch comes to %llu bytes%s, and the limit is %d; use less, "
                "or use workspace",
                (unsigned long long)bytes,
                copies > 1 ? " on a GPU, where the tiles and small groups of a block each have a copy" : "",
                MAX_SCRATCH_BYTES));
    }
  }
}
