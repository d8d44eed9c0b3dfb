#include "ir/opcodes.h"

#include <inttypes.h>
#include <string.h>

#define BIT(name) (1U << TOMBOLA_##name)
enum {
  TYPES_VOID = 1U << IR_VOID,
  TYPES_BOOL = 1U << IR_BOOL,
  TYPES_I32 = BIT(I32),
  TYPES_I64 = BIT(I64),
  TYPES_U64 = BIT(U64),
  TYPES_F32 = BIT(F32),
  TYPES_WORD = BIT(U32) | BIT(U64),
  TYPES_COUNT = TYPES_WORD | BIT(I32) | BIT(I64),
  TYPES_INTEGER = TYPES_COUNT | BIT(I8) | BIT(I16) | BIT(U8) | BIT(U16),
  TYPES_FLOAT = BIT(F32) | BIT(F64),
  TYPES_STORED_FLOAT = TYPES_FLOAT | BIT(F16) | BIT(BF16),
  TYPES_NUMBER = TYPES_INTEGER | TYPES_FLOAT,
  TYPES_TOTAL = TYPES_COUNT | TYPES_FLOAT,
  TYPES_BITS = TYPES_INTEGER | TYPES_BOOL,
  TYPES_STORED = TYPES_INTEGER | TYPES_STORED_FLOAT,
  TYPES_ANY = TYPES_STORED | TYPES_BOOL,
};

const opcode_info opcodes[IR_OPCODE_COUNT] = {
#define OPCODE(name, operands, types, place) {#name, operands, TYPES_##types, PLACE_##place},
#include "opcodes.def"
#undef OPCODE
};

void ir_print(const ir_program *program, FILE *out) {
  static const char *const types[IR_TYPE_COUNT] = {"",    "i8",  "i16", "i32",  "i64", "u8",  "u16",
                                                   "u32", "u64", "f16", "bf16", "f32", "f64", "bool"};
  int depth = 0;
  for (ir_ref ref = 1; ref < program->length; ref++) {
    const ir_instruction *in = &program->code[ref];
    depth -= in->opcode == IR_END;
    int indent = 2 * (depth - (in->opcode == IR_ELSE));
    fprintf(out, "%6" PRIu32 " %-4s %*s%s", ref, types[in->type], indent, "", opcodes[in->opcode].name);
    const ir_ref operands[] = {in->a, in->b, in->c};
    for (int i = 0; i < 3; i++)
      if (operands[i])
        fprintf(out, " %%%" PRIu32, operands[i]);
    if (in->immediate || in->opcode == IR_CONST)
      fprintf(out, " 0x%" PRIx64, in->immediate);
    if (in->text && in->opcode != IR_CONSTANTS)
      fprintf(out, " \"%s\"", program->strings + in->text);
    const char *position = program->strings + in->position;
    fprintf(out, "%s%.*s\n", *position ? "  ; " : "", (int)strcspn(position, "\n"), position);
    depth += ir_opens_region(in->opcode);
  }
}
