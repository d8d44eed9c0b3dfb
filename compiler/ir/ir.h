/* The IR: one flat array of fixed-size instructions that refer to earlier ones by index. A program is one
 * operator's host code, with its kernels inside as regions. It holds no pointers of its own, so a checked
 * library embeds it as it is. opcodes.def says what each instruction means. */
#ifndef TOMBOLA_IR_H
#define TOMBOLA_IR_H

#include <stdbool.h>
#include <stdint.h>
#include <tombola/abi.h>

typedef enum ir_opcode {
#define OPCODE(name, operands, types, place) IR_##name,
#include "opcodes.def"
#undef OPCODE
  IR_OPCODE_COUNT
} ir_opcode;

/* A type is a tombola_type or one of these. */
enum { IR_VOID = 0, IR_BOOL = TOMBOLA_F64 + 1, IR_TYPE_COUNT };

typedef enum ir_combine { IR_SUM, IR_MINIMUM, IR_MAXIMUM, IR_UNION, IR_RUNNING } ir_combine;
typedef enum ir_approximation { IR_SIN, IR_COS, IR_LOG2, IR_EXP2 } ir_approximation;

/* A sweep's hints, which never change a result. Zero leaves the choice to the compiler.
 *   bit     16: what it reads should be the first to leave a GPU's caches
 *   bits 15..8: consecutive iterations per thread on a GPU; 1 also means scalar code on a CPU
 *   bits  7..0: how many such steps, or CPU registers, one turn of the loop covers */
#define IR_HINT_UNROLL(immediate) ((unsigned)((immediate) & 0xff))
#define IR_HINT_WIDTH(immediate) ((unsigned)((immediate) >> 8 & 0xff))
#define IR_HINT_STREAMING(immediate) ((unsigned)((immediate) >> 16 & 1))

/* A scratch's immediate. If it is `appended`, a store leaves the next IR_SPOILED elements unwritten. Those
 * are within its length, and no store goes to the last of them. */
#define IR_SCRATCH_LENGTH(immediate) ((immediate) & UINT32_MAX)
#define IR_SCRATCH_APPENDED(immediate) ((unsigned)((immediate) >> 32))

/* A *digit* is an i64 term that is the CONVERT of an i32, and is promised to lie within 2^22 of zero. So this
 * many can be summed in 32 bits before they are widened. */
enum { IR_DIGITS_PER_WORD = 256 };

enum { IR_MAX_RUN = 16, IR_MAX_DEPTH = 200, IR_SPOILED = 16 };

typedef uint32_t ir_ref;

typedef struct ir_instruction {
  uint16_t opcode, type;
  ir_ref a, b, c;
  uint32_t position; /* in `strings`: "file:line", then a line like it for each caller */
  uint32_t text;     /* in `strings` */
  uint64_t immediate;
} ir_instruction;

typedef struct ir_program {
  const ir_instruction *code;
  uint64_t length;
  const char *strings; /* each ends in a zero byte, and the first is empty */
  uint64_t strings_size;
} ir_program;

static inline bool ir_is_signed(unsigned type) {
  return type >= TOMBOLA_I8 && type <= TOMBOLA_I64;
}

static inline bool ir_is_integer(unsigned type) {
  return type >= TOMBOLA_I8 && type <= TOMBOLA_U64;
}

static inline bool ir_is_half(unsigned type) {
  return type == TOMBOLA_F16 || type == TOMBOLA_BF16;
}

static inline bool ir_is_float(unsigned type) {
  return type == TOMBOLA_F32 || type == TOMBOLA_F64;
}

static inline unsigned ir_bits(unsigned type) {
  static const uint8_t bits[IR_TYPE_COUNT] = {0, 8, 16, 32, 64, 8, 16, 32, 64, 16, 16, 32, 64, 1};
  return bits[type];
}

/* How an UPDATE or a TAKE changes its element. */
static inline ir_combine ir_update_combine(const ir_instruction *in) {
  return in->opcode == IR_TAKE ? IR_SUM : (ir_combine)in->immediate;
}

static inline bool ir_opens_region(unsigned opcode) {
  return opcode == IR_IF || opcode == IR_LOOP || opcode == IR_KERNEL || opcode == IR_TILES ||
         opcode == IR_SWEEP;
}

/* The host code of a checked operator. It lives in libtombola_check, which needs neither LLVM nor Lua. */
TOMBOLA_API tombola_status tombola_interpret(tombola_frame *frame, const ir_program *program);

#endif
