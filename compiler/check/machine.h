/* The state of one interpreted call, shared by the interpreter's files. A value is a 64-bit word: integers
 * are extended by their own signedness, floats are their bits, and a bool is 0 or 1. */
#ifndef TOMBOLA_CHECK_MACHINE_H
#define TOMBOLA_CHECK_MACHINE_H

#include "../ir/ir.h"

#include <stddef.h>

/* The clock ticks whenever an iteration starts or a buffer is made. An access is kept as a mark:
 *   bits 63..24: the clock     bits 23..0: the instruction */
typedef uint64_t check_mark;
enum { CHECK_REF_BITS = 24 };

/* What is remembered of one element. */
typedef struct check_cell {
  check_mark exclusive; /* clashes with any access that may run beside it */
  check_mark shared;    /* a read or an update; clashes with those of another kind */
} check_cell;

typedef struct check_buffer {
  uint64_t address, length;
  check_cell *cells; /* scratch and workspace; a tensor's cells are found by address */
  uint64_t birth;    /* the clock when it was last made; older marks do not count */
  bool watched;      /* tensors: something in the program may write it */
} check_buffer;

/* A kernel, a sweep of tiles or a sweep that is running. */
typedef struct check_level {
  ir_ref opener;
  uint64_t *starts; /* the clock at the start of each iteration so far */
  size_t step, count, capacity;
  bool backwards;
} check_level;

static inline size_t check_iteration(const check_level *level, size_t step) {
  return level->backwards ? level->count - 1 - step : step;
}

typedef struct check_page check_page;

typedef struct check_machine {
  tombola_frame *frame;
  const ir_program *program;
  uint64_t *values;
  bool *computed;  /* were the value a NaN, its bits would be unspecified */
  uint32_t *links; /* a jump's target, a region's END, or a place in `buffers`, `runs` or `bins` */
  check_buffer *buffers;
  uint64_t (*runs)[IR_MAX_RUN];
  uint64_t *bins;
  check_level levels[3];
  unsigned depth;
  uint64_t clock;
  check_page **pages; /* a hash table */
  size_t page_count, page_capacity;
} check_machine;

/* arithmetic.c */
uint64_t tombola_check_wrap(unsigned type, uint64_t bits);
double tombola_check_number(unsigned type, uint64_t bits);
bool tombola_check_is_nan(unsigned type, uint64_t bits);
bool tombola_check_fits(unsigned type, double number);
uint64_t tombola_check_evaluate(const ir_instruction *instruction, unsigned source, uint64_t a, uint64_t b,
                                uint64_t c);
uint64_t tombola_check_identity(ir_combine combine, unsigned type);
uint64_t tombola_check_combine(ir_combine combine, unsigned type, uint64_t total, uint64_t value);

/* memory.c */
tombola_status tombola_check_make_buffer(check_machine *machine, ir_ref ref);
tombola_status tombola_check_access(check_machine *machine, ir_ref ref, int64_t offset, void **element);
void tombola_check_forget_pages(check_machine *machine);

/* report.c */
tombola_status tombola_check_fault(check_machine *machine, ir_ref ref, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
tombola_status tombola_check_collision(check_machine *machine, const check_level *level, check_mark earlier,
                                       ir_ref ref, int64_t offset);
tombola_status tombola_check_fail(check_machine *machine, ir_ref ref);
void tombola_check_print(check_machine *machine, ir_ref ref);
tombola_status tombola_check_out_of_memory(check_machine *machine);

static inline uint64_t check_time(check_mark mark) {
  return mark >> CHECK_REF_BITS;
}

static inline ir_ref check_ref(check_mark mark) {
  return (ir_ref)(mark & ((1U << CHECK_REF_BITS) - 1));
}

#endif
