/* Launch overlap. From sm_90 on, a kernel starts while the one before it is still running, and waits for that
 * one before it touches global memory. This pass finds the loads that need not wait, such as a row's
 * parameters.
 *
 * A call's first kernel lets the next one start only after its own waiting. So for all later ones, the work
 * from before the call is finished, and any tensor that the call has not written is safe to read. The runtime
 * overlaps such a kernel only with a launch of the same call. */
#include "analysis/analysis.h"

static bool is_in_loop(const analysis *program, ir_ref ref) {
  ir_ref level = program->of[ref].level;
  while (ref != level && program->code[ref].opcode != IR_LOOP)
    ref = program->of[ref].parent;
  return ref != level;
}

uint64_t analyse_tensors_written(const analysis *program, ir_ref first, ir_ref end) {
  const ir_instruction *code = program->code;
  uint64_t written = 0;
  for (ir_ref ref = first; ref < end; ref++)
    if ((code[ref].opcode == IR_STORE || code[ref].opcode == IR_UPDATE) &&
        code[code[ref].a].opcode == IR_TENSOR)
      written |= UINT64_C(1) << code[code[ref].a].immediate;
  return written;
}

/* A kernel that reads no workspace is likely the first of its call, and gains more by starting early. */
static bool reads_workspace(const analysis *program, ir_ref kernel) {
  for (ir_ref ref = kernel; ref < program->of[kernel].end; ref++)
    if (program->code[ref].opcode == IR_LOAD && program->code[program->code[ref].a].opcode == IR_WORKSPACE)
      return true;
  return false;
}

void analyse_launch_overlap(analysis *program) {
  const ir_instruction *code = program->code;
  facts *of = program->of;
  ir_ref length = (ir_ref)program->program->length;
  uint64_t ever = analyse_tensors_written(program, 1, length), so_far = 0;
  for (ir_ref kernel = 1; kernel < length; kernel++) {
    if (code[kernel].opcode != IR_KERNEL)
      continue;
    so_far |= analyse_tensors_written(program, kernel, of[kernel].end);
    uint64_t written = is_in_loop(program, kernel) ? ever : so_far;
    ir_ref end = reads_workspace(program, kernel) ? of[kernel].end : kernel;
    for (ir_ref ref = kernel; ref < end; ref++) {
      const ir_instruction *buffer = &code[code[ref].a];
      if (code[ref].opcode == IR_LOAD && code[ref].immediate == 1 && of[ref].level == kernel &&
          !is_in_loop(program, ref) && buffer->opcode == IR_TENSOR && !(written >> buffer->immediate & 1))
        of[ref].early = of[kernel].early = true;
    }
  }
}
