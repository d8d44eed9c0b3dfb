/* Points out each gather and scatter in a sweep, once for each line. Scratch, sweeps that ask for scalar
 * code, and the path that a strided tensor takes when it is not dense are left out: the author chose those.
 */
#include "driver/hints.h"

#include "frontend/frontend.h"
#include "support.h"
#include <stdlib.h>

/* An offset such as base + (i >> 5) is shared by neighbouring lanes, and loaded once for them. */
static bool is_shared_by_neighbours(const analysis *program, ir_ref offset) {
  const ir_instruction *in = &program->code[offset];
  const facts *a = &program->of[in->a], *b = &program->of[in->b];
  if (in->opcode == IR_ADD && (!a->spread || !b->spread))
    return is_shared_by_neighbours(program, a->spread ? in->a : in->b);
  return in->opcode == IR_SHR && a->step == 1 && a->zeros && program->code[in->b].opcode == IR_CONST;
}

static bool goes_lane_by_lane(const analysis *program, ir_ref ref) {
  const ir_instruction *in = &program->code[ref], *sweep = &program->code[program->of[ref].level];
  const facts *offset = &program->of[in->b];
  if ((in->opcode != IR_LOAD && in->opcode != IR_STORE) || in->text ||
      program->code[in->a].opcode == IR_SCRATCH)
    return false;
  return offset->spread && IR_HINT_WIDTH(sweep->immediate) != 1 && offset->step != (int64_t)in->immediate &&
         !(in->opcode == IR_LOAD && is_shared_by_neighbours(program, in->b));
}

void hints_report(const analysis *program) {
  bool *reported = support_zeroed(2 * program->program->strings_size, sizeof *reported);
  for (ir_ref ref = 1; ref < program->program->length; ref++) {
    const ir_instruction *in = &program->code[ref];
    bool loads = in->opcode == IR_LOAD, *seen = &reported[2 * in->position + loads];
    if (*seen || !goes_lane_by_lane(program, ref))
      continue;
    *seen = true;
    char *message = support_format(
        "this %s of '%s' is a %s, since the index does not step with the sweep; %s", loads ? "read" : "write",
        program->program->strings + program->code[in->a].text, loads ? "gather" : "scatter",
        program->of[in->b].step > 1 ? "to cover several elements in each iteration, use :load and :store"
                                    : "consecutive elements are several times faster");
    frontend_hint_at(program->program, ref, message);
    free(message);
  }
  free(reported);
}
