/* Checks a program against opcodes.def: operand kinds, types, visibility, and how regions nest. */
#include "ir/opcodes.h"
#include "support.h"
#include <stdlib.h>

typedef struct verifier {
  const ir_program *program;
  ir_ref ref;
  int depth;
  struct {
    ir_ref opener, arm; /* `arm` is the opener, or its ELSE */
    unsigned place;
  } open[IR_MAX_DEPTH + 1];
  struct home {
    int depth;
    ir_ref arm;
    unsigned place;
  } *homes;
} verifier;

static void need(const verifier *v, bool holds, const char *rule) {
  if (!holds)
    support_bug("instruction %u (%s) breaks the rule: %s\n%s", v->ref,
                opcodes[v->program->code[v->ref].opcode].name, rule,
                v->program->strings + v->program->code[v->ref].position);
}

static bool is_buffer(const ir_instruction *in) {
  return in->opcode == IR_TENSOR || in->opcode == IR_WORKSPACE || in->opcode == IR_SCRATCH;
}

static bool is_value(const ir_instruction *in) {
  switch (in->opcode) {
  case IR_VARIABLE:
  case IR_SET:
  case IR_ACCUMULATOR:
  case IR_ACCUMULATE:
  case IR_BINS:
  case IR_BIN_ADD:
  case IR_BIN_COLLECT:
  case IR_STORE:
  case IR_UPDATE: return false;
  default: return in->type != IR_VOID && !is_buffer(in);
  }
}

static bool is_run(const ir_instruction *code, const ir_instruction *list, const ir_instruction *store) {
  uint64_t length = 0;
  for (; list->opcode == IR_LIST && code[list->a].type == store->type; list = &code[list->b])
    length++;
  return list == code && length == store->immediate;
}

static bool fits(const ir_instruction *code, const ir_instruction *in, const ir_instruction *x, char kind) {
  switch (kind) {
  case '-': return x == code;
  case 'v': return is_value(x);
  case 't': return is_value(x) && x->type == in->type;
  case 's': return is_value(x) && x->type == code[in->a].type && !ir_is_half(x->type);
  case 'b': return is_value(x) && x->type == IR_BOOL;
  case 'i': return is_value(x) && x->type == TOMBOLA_I64;
  case 'j': return x == code || fits(code, in, x, 'i');
  case 'u': return is_value(x) && x->type == TOMBOLA_U64;
  case 'm': return is_buffer(x) && x->type == in->type;
  case 'x': return x->opcode == IR_VARIABLE && x->type == in->type;
  case 'k': return x->opcode == IR_ACCUMULATOR && x->type == in->type;
  case 'n': return x->opcode == IR_BINS;
  case 'r': return x->opcode == IR_LOAD && x->type == in->type && in->immediate < x->immediate;
  case 'l': return x == code || x->opcode == IR_LIST;
  default: return in->immediate > 1 ? is_run(code, x, in) : fits(code, in, x, 't');
  }
}

static void check_operands(const verifier *v, const ir_instruction *in) {
  const ir_ref operands[] = {in->a, in->b, in->c};
  for (int i = 0; i < 3; i++) {
    need(v, operands[i] < v->ref, "operands come first");
    struct home home = v->homes[operands[i]];
    need(v, home.depth <= v->depth && v->open[home.depth].arm == home.arm, "operands are visible");
    need(v, fits(v->program->code, in, &v->program->code[operands[i]], opcodes[in->opcode].operands[i]),
         "operands are of the listed kinds");
  }
}

static bool inside_loop(const verifier *v) {
  int depth = v->depth;
  while (v->program->code[v->open[depth].opener].opcode == IR_IF)
    depth--;
  return v->program->code[v->open[depth].opener].opcode == IR_LOOP;
}

static void check_particulars(const verifier *v, const ir_instruction *in) {
  const ir_instruction *a = &v->program->code[in->a], *b = &v->program->code[in->b];
  bool at_home = v->homes[in->a].place == v->open[v->depth].place;
  switch (in->opcode) {
  case IR_BITCAST: need(v, ir_bits(a->type) == ir_bits(in->type), "equal widths"); break;
  case IR_CONVERT:
    need(v, in->type != IR_BOOL, "nothing converts to bool");
    need(v,
         !(ir_is_half(in->type) || ir_is_half(a->type)) || in->type == TOMBOLA_F32 || a->type == TOMBOLA_F32,
         "halves convert through f32");
    break;
  case IR_LOAD:
  case IR_STORE: need(v, in->immediate >= 1 && in->immediate <= IR_MAX_RUN, "a run's length"); break;
  case IR_SET:
  case IR_BIN_COLLECT:
  case IR_TOTAL: need(v, at_home, "stands at the level that declared its operand"); break;
  case IR_SCAN:
  case IR_ACCUMULATE:
    need(v, (a->immediate == IR_RUNNING) == (in->opcode == IR_SCAN), "the accumulator's kind");
    need(v, !in->immediate || (b->opcode == IR_CONVERT && v->program->code[b->a].type == TOMBOLA_I32),
         "a digit is a widened i32");
    break;
  case IR_TAKE: need(v, a->opcode == IR_SCRATCH && !at_home, "counts in an outer level's scratch"); break;
  case IR_TILES: need(v, v->open[v->depth].place != PLACE_TILE, "sweeps nest once"); break;
  case IR_BREAK: need(v, inside_loop(v), "stands in a loop"); break;
  default: break;
  }
}

static void follow_regions(verifier *v, const ir_instruction *in) {
  if (in->opcode == IR_ELSE || in->opcode == IR_END) {
    bool first_arm = v->program->code[v->open[v->depth].arm].opcode == IR_IF;
    need(v, v->depth > 0 && first_arm == (in->opcode == IR_ELSE), "regions match");
    v->open[v->depth].arm = v->ref;
    v->depth -= in->opcode == IR_END;
  } else if (ir_opens_region(in->opcode)) {
    need(v, v->depth < IR_MAX_DEPTH, "the depth of regions");
    unsigned place = in->opcode == IR_KERNEL  ? PLACE_GROUP & ~PLACE_TILE
                     : in->opcode == IR_TILES ? PLACE_TILE
                     : in->opcode == IR_SWEEP ? PLACE_SWEEP
                                              : v->open[v->depth].place;
    v->depth++;
    v->open[v->depth].opener = v->open[v->depth].arm = v->ref;
    v->open[v->depth].place = place;
  }
  v->homes[v->ref] = (struct home){v->depth, v->open[v->depth].arm, v->open[v->depth].place};
}

void ir_verify(const ir_program *program) {
  verifier v = {.program = program, .homes = support_zeroed(program->length, sizeof *v.homes)};
  v.open[0].place = PLACE_HOST;
  for (v.ref = 1; v.ref < program->length; v.ref++) {
    const ir_instruction *in = &program->code[v.ref];
    need(&v, opcodes[in->opcode].types >> in->type & 1, "its type is listed");
    need(&v, opcodes[in->opcode].places & v.open[v.depth].place, "its place is listed");
    check_operands(&v, in);
    check_particulars(&v, in);
    follow_regions(&v, in);
  }
  v.ref = 0;
  need(&v, v.depth == 0, "every region ends");
  free(v.homes);
}
