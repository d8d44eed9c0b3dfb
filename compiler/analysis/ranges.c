/* Bounds on integer values. Indices are 64 bits wide in the language, which doubles their cost on a GPU and
 * in a vector. Most stay far below 2^31, and where the bounds show that, the emitter works in 32 bits.
 *
 * Bounds come from operands alone and never from a branch, so they hold in lanes that are masked off too.
 * Those of a u64 say something only when the lower one is not negative. */
#include "analysis/analysis.h"
#include "support.h"
#include <stdlib.h>

static const interval ANY = {INT64_MIN, INT64_MAX};

static interval of_type(unsigned type) {
  unsigned bits = ir_bits(type);
  if (type == IR_BOOL)
    return (interval){0, 1};
  if (!ir_is_integer(type) || bits == 64)
    return ANY;
  int64_t span = INT64_C(1) << bits;
  return ir_is_signed(type) ? (interval){-span / 2, span / 2 - 1} : (interval){0, span - 1};
}

static int64_t lesser(int64_t x, int64_t y) {
  return x < y ? x : y;
}

static int64_t greater(int64_t x, int64_t y) {
  return x > y ? x : y;
}

static interval either(interval x, interval y) {
  return (interval){lesser(x.lowest, y.lowest), greater(x.highest, y.highest)};
}

static interval sum(interval x, interval y) {
  interval result;
  return __builtin_add_overflow(x.lowest, y.lowest, &result.lowest) ||
                 __builtin_add_overflow(x.highest, y.highest, &result.highest)
             ? ANY
             : result;
}

static interval product(interval x, interval y) {
  int64_t a = 0, b = 0, c = 0, d = 0;
  if (__builtin_mul_overflow(x.lowest, y.lowest, &a) || __builtin_mul_overflow(x.lowest, y.highest, &b) ||
      __builtin_mul_overflow(x.highest, y.lowest, &c) || __builtin_mul_overflow(x.highest, y.highest, &d))
    return ANY;
  return either((interval){lesser(a, b), greater(a, b)}, (interval){lesser(c, d), greater(c, d)});
}

static interval shifted(const ir_instruction *in, interval x, interval count) {
  if (count.lowest < 0 || count.highest >= lesser(ir_bits(in->type), 63))
    return ANY;
  if (in->opcode == IR_SHL)
    return product(x, (interval){INT64_C(1) << count.lowest, INT64_C(1) << count.highest});
  if (x.lowest < 0 && !ir_is_signed(in->type))
    return ANY;
  return either((interval){x.lowest >> count.lowest, x.highest >> count.lowest},
                (interval){x.lowest >> count.highest, x.highest >> count.highest});
}

static interval bounds_of(const analysis *program, const ir_instruction *in) {
  interval a = program->of[in->a].range, b = program->of[in->b].range;
  bool ordered = ir_is_signed(in->type) || (a.lowest >= 0 && b.lowest >= 0);
  unsigned unused = 64 - ir_bits(in->type);
  int64_t number =
      ir_is_signed(in->type) ? (int64_t)(in->immediate << unused) >> unused : (int64_t)in->immediate;
  switch (in->opcode) {
  case IR_CONST: return (interval){number, number};
  case IR_ADD: return sum(a, b);
  case IR_SUB: return b.lowest == INT64_MIN ? ANY : sum(a, (interval){-b.highest, -b.lowest});
  case IR_MUL: return product(a, b);
  case IR_MIN: return ordered ? (interval){lesser(a.lowest, b.lowest), lesser(a.highest, b.highest)} : ANY;
  case IR_MAX: return ordered ? (interval){greater(a.lowest, b.lowest), greater(a.highest, b.highest)} : ANY;
  case IR_DIV: return a.lowest >= 0 && b.lowest >= 0 ? (interval){0, a.highest} : ANY;
  case IR_AND:
    return a.lowest < 0 && b.lowest < 0 ? ANY
                                        : (interval){0, lesser(a.lowest < 0 ? INT64_MAX : a.highest,
                                                               b.lowest < 0 ? INT64_MAX : b.highest)};
  case IR_SHL:
  case IR_SHR: return shifted(in, a, b);
  case IR_POPCOUNT:
  case IR_LEADING_ZEROS: return (interval){0, ir_bits(in->type)};
  case IR_SELECT: return either(b, program->of[in->c].range);
  case IR_CONVERT: return a;
  case IR_KERNEL:
  case IR_TILES:
  case IR_SWEEP: return (interval){0, greater(a.highest, 1) - 1};
  default: return ANY;
  }
}

void analyse_ranges(analysis *program) {
  facts *of = program->of;
  ir_ref *last_set = support_zeroed(program->program->length, sizeof *last_set);
  for (ir_ref ref = 1; ref < program->program->length; ref++)
    if (program->code[ref].opcode == IR_SET)
      last_set[program->code[ref].a] = ref;

  for (ir_ref ref = 1; ref < program->program->length; ref++) {
    const ir_instruction *in = &program->code[ref];
    interval whole = of_type(in->type), range = ir_is_integer(in->type) ? bounds_of(program, in) : whole;
    if (in->opcode == IR_VARIABLE)
      range = (interval){0, 0};
    else if (in->opcode == IR_SET)
      of[in->a].range = either(of[in->a].range, of[in->b].range);
    else if (in->opcode == IR_GET && last_set[in->a] < ref)
      range = of[in->a].range;
    of[ref].range = range.lowest >= whole.lowest && range.highest <= whole.highest ? range : whole;
  }
  free(last_set);
}
