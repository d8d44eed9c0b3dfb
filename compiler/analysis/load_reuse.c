/* Load reuse on a GPU. A tile often reads its elements twice, as for a maximum and then a sum. If both sweeps
 * take a single turn and have the same hints, each thread gets the same elements in both, and the second
 * sweep can take them from the registers that the first filled. This pass finds such pairs of loads, and then
 * which loads may be streamed past the cache because nothing reads their elements again. */
#include "analysis/analysis.h"

enum {
  MOST_STEPS = 200,     /* bounds the work on expressions that share their parts */
  MOST_HELD_BYTES = 64, /* beyond this, the registers cost more than a second read from L1 */
};

typedef struct comparison {
  const analysis *program;
  ir_ref sweeps[2];
  int steps;
} comparison;

static bool is_pure(unsigned opcode) {
  return opcode == IR_CONST || opcode == IR_TENSOR || (opcode >= IR_ADD && opcode <= IR_RARELY);
}

/* Whether x in the first sweep equals y in the same iteration of the second. */
static bool same_value(comparison *of, ir_ref x, ir_ref y) {
  if (x == y || (x == of->sweeps[0] && y == of->sweeps[1]))
    return true;
  const ir_instruction *a = &of->program->code[x], *b = &of->program->code[y];
  return of->steps++ < MOST_STEPS && is_pure(a->opcode) && a->opcode == b->opcode && a->type == b->type &&
         a->immediate == b->immediate && same_value(of, a->a, b->a) && same_value(of, a->b, b->b) &&
         same_value(of, a->c, b->c);
}

static bool same_branches(comparison *of, ir_ref x, ir_ref y) {
  const facts *fact = of->program->of;
  const ir_instruction *code = of->program->code;
  ir_ref around_x = fact[x].parent, around_y = fact[y].parent;
  if (code[around_x].opcode != IR_IF || code[around_y].opcode != IR_IF)
    return around_x == of->sweeps[0] && around_y == of->sweeps[1];
  return (x < fact[around_x].otherwise) == (y < fact[around_y].otherwise) &&
         same_value(of, code[around_x].a, code[around_y].a) && same_branches(of, around_x, around_y);
}

static bool takes_one_turn(const analysis *program, ir_ref sweep) {
  const ir_instruction *in = &program->code[sweep], *length = &program->code[in->a];
  const ir_instruction *tiles = &program->code[program->of[sweep].level];
  uint64_t unroll = IR_HINT_UNROLL(in->immediate),
           lanes = IR_HINT_WIDTH(in->immediate) * (unroll ? unroll : 1);
  return in->opcode == IR_SWEEP && tiles->opcode == IR_TILES && !program->of[sweep].scans &&
         !program->of[sweep].ranks && length->opcode == IR_CONST && lanes > 1 &&
         length->immediate == tiles->immediate * lanes;
}

static bool is_written_in(const analysis *program, ir_ref tiles, ir_ref tensor) {
  return analyse_tensors_written(program, tiles, program->of[tiles].end) >> program->code[tensor].immediate &
         1;
}

static bool is_wide_tensor_load(const analysis *program, ir_ref ref) {
  const ir_instruction *in = &program->code[ref];
  return in->opcode == IR_LOAD && program->code[in->a].opcode == IR_TENSOR &&
         program->of[in->b].spread == STEPPING && takes_one_turn(program, program->of[ref].level);
}

/* Every arm of a branch counts, since each has registers of its own. */
static uint64_t bytes_held(const analysis *program, ir_ref sweep) {
  const ir_instruction *code = program->code;
  uint64_t lanes = code[code[sweep].a].immediate / code[program->of[sweep].level].immediate, bytes = 0;
  for (ir_ref ref = sweep; ref < program->of[sweep].end; ref++)
    if (is_wide_tensor_load(program, ref))
      bytes += lanes * code[ref].immediate * ir_bits(code[ref].type) / 8;
  return bytes;
}

static bool repeats(const analysis *program, ir_ref earlier, ir_ref later) {
  const ir_instruction *code = program->code, *x = &code[earlier], *y = &code[later];
  comparison of = {program, {program->of[earlier].level, program->of[later].level}, 0};
  uint64_t first = code[of.sweeps[0]].immediate, second = code[of.sweeps[1]].immediate;
  return IR_HINT_WIDTH(first) == IR_HINT_WIDTH(second) && IR_HINT_UNROLL(first) == IR_HINT_UNROLL(second) &&
         x->type == y->type && x->immediate == y->immediate && same_value(&of, x->a, y->a) &&
         same_value(&of, x->b, y->b) && same_branches(&of, earlier, later);
}

/* Where the arm or region that holds an instruction ends. Up to there, the instruction has surely run. */
static ir_ref reach_of(const analysis *program, ir_ref ref) {
  const facts *around = &program->of[program->of[ref].parent];
  return ref < around->otherwise ? around->otherwise : around->end;
}

/* What a tile must really read again has to stay in the cache until then. */
static bool is_read_again(const analysis *program, ir_ref load) {
  const ir_instruction *code = program->code;
  const facts *of = program->of, *sweep = &of[of[load].level];
  if (code[sweep->level].opcode != IR_TILES || of[code[load].b].spread != STEPPING)
    return false;
  for (ir_ref later = sweep->end; later < of[sweep->level].end; later++)
    if (code[later].opcode == IR_LOAD && !of[later].repeats && of[code[later].b].spread == STEPPING &&
        code[code[later].a].opcode == IR_TENSOR &&
        code[code[later].a].immediate == code[code[load].a].immediate)
      return true;
  return false;
}

static void find_repeats(analysis *program) {
  facts *of = program->of;
  for (ir_ref load = 1; load < program->program->length; load++) {
    ir_ref sweep = of[load].level;
    if (of[load].repeats || !is_wide_tensor_load(program, load) ||
        bytes_held(program, sweep) > MOST_HELD_BYTES ||
        is_written_in(program, of[sweep].level, program->code[load].a))
      continue;
    for (ir_ref later = of[sweep].end; later < reach_of(program, sweep); later++)
      if (is_wide_tensor_load(program, later) && repeats(program, load, later))
        of[later].repeats = load;
  }
}

void analyse_load_reuse(analysis *program) {
  find_repeats(program);
  for (ir_ref ref = 1; ref < program->program->length; ref++) {
    const ir_instruction *in = &program->code[ref], *level = &program->code[program->of[ref].level];
    program->of[ref].streams = in->opcode == IR_LOAD && program->code[in->a].opcode == IR_TENSOR &&
                               level->opcode == IR_SWEEP && IR_HINT_STREAMING(level->immediate) &&
                               !is_read_again(program, ref);
  }
}
