/* The wording of what a checked run finds or prints. A fault gives its cause, the iteration it happened in,
 * and the chain of Lua lines that staged the instruction. */
#define _POSIX_C_SOURCE 200809L // NOLINT: the standard's own name
#include "machine.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct message {
  FILE *stream;
  char *text;
  size_t size;
} message;

tombola_status tombola_check_out_of_memory(check_machine *machine) {
  return tombola_refuse(machine->frame, TOMBOLA_OUT_OF_MEMORY, "no memory for the checked run", NULL);
}

static bool open_message(message *out) {
  out->text = NULL;
  out->stream = open_memstream(&out->text, &out->size);
  return out->stream != NULL;
}

static tombola_status send_message(check_machine *machine, message *out) {
  if (fclose(out->stream) || !out->text) {
    free(out->text);
    return tombola_check_out_of_memory(machine);
  }
  /* In a file's name these bytes would stand for values. */
  for (char *byte = out->text; (byte = strpbrk(byte, "\1\2\3"));)
    *byte = '?';
  tombola_status status = tombola_refuse(machine->frame, TOMBOLA_CHECK_FAILED, out->text, NULL);
  free(out->text);
  return status;
}

static const char *iteration_word(const check_machine *machine, const check_level *level) {
  switch (machine->program->code[level->opener].opcode) {
  case IR_KERNEL: return "group";
  case IR_TILES: return "tile";
  default: return "iteration";
  }
}

/* Names the iterations of the open regions outside `end`. */
static void write_iterations(FILE *stream, const check_machine *machine, const check_level *end) {
  for (const check_level *level = machine->levels; level < end; level++)
    fprintf(stream, "%s%s %zu%s", level == machine->levels ? " (" : ", ", iteration_word(machine, level),
            check_iteration(level, level->step), level + 1 == end ? ")" : "");
}

static void write_position(FILE *stream, const ir_program *program, ir_ref ref) {
  const char *line = program->strings + program->code[ref].position;
  for (const char *lead = "at"; *line; lead = "called from") {
    size_t length = strcspn(line, "\n");
    fprintf(stream, "\n  %s %.*s", lead, (int)length, line);
    line += length + (line[length] == '\n');
  }
}

static void write_float(FILE *stream, double number) {
  fprintf(stream, "%.*g", (double)(float)number == number ? 9 : 17, number);
}

/* Writes the text of a FAIL or a PRINT, with its values in place. */
static void write_text(FILE *stream, const check_machine *machine, ir_ref ref) {
  const ir_instruction *code = machine->program->code;
  ir_ref list = code[ref].a;
  for (const char *byte = machine->program->strings + code[ref].text; *byte; byte++) {
    if (*byte < 1 || *byte > 3) {
      fputc(*byte, stream);
      continue;
    }
    uint64_t value = machine->values[code[list].a];
    if (*byte == 1)
      fprintf(stream, "%" PRId64, (int64_t)value);
    else if (*byte == 2)
      fprintf(stream, "%" PRIu64, value);
    else if (tombola_check_is_nan(TOMBOLA_F64, value))
      fputs("nan", stream);
    else
      write_float(stream, tombola_check_number(TOMBOLA_F64, value));
    list = code[list].b;
  }
}

static tombola_status send_fault(check_machine *machine, message *out, ir_ref ref) {
  write_iterations(out->stream, machine, machine->levels + machine->depth);
  write_position(out->stream, machine->program, ref);
  return send_message(machine, out);
}

tombola_status tombola_check_fault(check_machine *machine, ir_ref ref, const char *format, ...) {
  message out;
  if (!open_message(&out))
    return tombola_check_out_of_memory(machine);
  va_list arguments;
  va_start(arguments, format);
  vfprintf(out.stream, format, arguments); // NOLINT(clang-analyzer-valist.Uninitialized): it is, just above
  va_end(arguments);
  return send_fault(machine, &out, ref);
}

static void write_access(FILE *stream, const ir_program *program, const char *word, size_t index,
                         ir_ref ref) {
  static const char *const updates[] = {
      [IR_SUM] = "adds to", [IR_MINIMUM] = "lowers", [IR_MAXIMUM] = "raises", [IR_UNION] = "sets bits of"};
  const ir_instruction *instruction = &program->code[ref];
  const char *verb = instruction->opcode == IR_UPDATE ? updates[instruction->immediate]
                     : instruction->opcode == IR_TAKE ? "takes a rank from"
                     : instruction->opcode == IR_LOAD ? "reads"
                                                      : "writes";
  fprintf(stream, "\n%s %zu %s '%s'", word, index, verb,
          program->strings + program->code[instruction->a].text);
  write_position(stream, program, ref);
}

tombola_status tombola_check_collision(check_machine *machine, const check_level *level, check_mark earlier,
                                       ir_ref ref, int64_t offset) {
  const ir_program *program = machine->program;
  const char *word = iteration_word(machine, level);
  size_t other = level->step;
  while (level->starts[other] > check_time(earlier))
    other--;
  message out;
  if (!open_message(&out))
    return tombola_check_out_of_memory(machine);
  fprintf(out.stream, "two %ss collide at element %" PRId64 " of '%s'", word, offset,
          program->strings + program->code[program->code[ref].a].text);
  write_iterations(out.stream, machine, level);
  write_access(out.stream, program, word, check_iteration(level, other), check_ref(earlier));
  write_access(out.stream, program, word, check_iteration(level, level->step), ref);
  return send_message(machine, &out);
}

/* A refusal must read as it does from compiled code, so the runtime words it. */
static tombola_status refuse(check_machine *machine, const ir_instruction *failure) {
  const ir_instruction *code = machine->program->code;
  size_t count = 0;
  for (ir_ref list = failure->a; list; list = code[list].b)
    count++;
  uint64_t *values = calloc(count + 1, sizeof *values);
  if (!values)
    return tombola_check_out_of_memory(machine);
  count = 0;
  for (ir_ref list = failure->a; list; list = code[list].b)
    values[count++] = machine->values[code[list].a];
  tombola_status status = tombola_refuse(machine->frame, (tombola_status)failure->immediate,
                                         machine->program->strings + failure->text, values);
  free(values);
  return status;
}

tombola_status tombola_check_fail(check_machine *machine, ir_ref ref) {
  const ir_instruction *failure = &machine->program->code[ref];
  if (!machine->depth && failure->immediate != TOMBOLA_CHECK_FAILED)
    return refuse(machine, failure);
  message out;
  if (!open_message(&out))
    return tombola_check_out_of_memory(machine);
  write_text(out.stream, machine, ref);
  return send_fault(machine, &out, ref);
}

void tombola_check_print(check_machine *machine, ir_ref ref) {
  flockfile(stderr);
  write_text(stderr, machine, ref);
  fputc('\n', stderr);
  funlockfile(stderr);
}
