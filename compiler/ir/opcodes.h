/* opcodes.def as a table, and the two passes that need nothing more: the verifier and the printer. */
#ifndef TOMBOLAC_OPCODES_H
#define TOMBOLAC_OPCODES_H

#include "ir/ir.h"
#include <stdio.h>

/* Where an instruction stands, as a bit. */
enum {
  PLACE_HOST = 1,
  PLACE_GROUP = 2 | 4, /* the group itself, or a tile */
  PLACE_TILE = 4,
  PLACE_SWEEP = 8,
  PLACE_KERNEL = PLACE_GROUP | PLACE_SWEEP,
  PLACE_ANYWHERE = PLACE_HOST | PLACE_KERNEL,
};

typedef struct opcode_info {
  const char *name, *operands;
  unsigned types; /* bit t allows type t */
  unsigned places;
} opcode_info;

extern const opcode_info opcodes[IR_OPCODE_COUNT];

/* The front end should never record a program that fails this, so a failure is the compiler's bug. */
void ir_verify(const ir_program *program);
void ir_print(const ir_program *program, FILE *out);

#endif
