#include "target/nvptx/generations.h"

#include "support.h"
#include <stdlib.h>
#include <string.h>

/* sm_90 sums 64 bits in three pieces, which would take more shuffles than the sum itself does. */
target generations_source(const analysis *program, ir_ref kernel, target wanted) {
  for (ir_ref ref = kernel; ref < program->of[kernel].end; ref++) {
    const ir_instruction *in = &program->code[ref];
    if (in->opcode == IR_ACCUMULATOR && ir_bits(in->type) == 64 &&
        (in->immediate == IR_SUM || in->immediate == IR_RUNNING))
      return wanted;
  }
  return TARGET_SM_90;
}

/* Each of these returns whether it knew the instruction, and wrote it as sm_75 needs it. */

static bool reduce_by_shuffles(FILE *out, const char *line) {
  char how[8], result[16], x[16], members[16];
  if (sscanf(line, " redux.sync.%7s %15[^,], %15[^,], %15[^;]", how, result, x, members) != 4)
    return false;
  fprintf(out, "\t{ .reg .b32 own, other; mov.b32 own, %s;\n", x);
  for (int distance = WARP / 2; distance; distance /= 2)
    fprintf(out, "\tshfl.sync.bfly.b32 other, own, %d, %d, %s; %s own, own, other;\n", distance, WARP - 1,
            members, how);
  fprintf(out, "\tmov.b32 %s, own; }\n", result);
  return true;
}

static bool test_for_nan(FILE *out, const char *line) {
  char how[4], result[16], a[16], b[16];
  if (sscanf(line, " %3[a-z].NaN.f32 %15[^,], %15[^,], %15[^;]", how, result, a, b) != 4)
    return false;
  fprintf(out,
          "\t{ .reg .pred either; .reg .f32 number; setp.nan.f32 either, %s, %s; %s.f32 number, %s, %s; "
          "selp.f32 %s, 0f7FFFFFFF, number, either; }\n",
          a, b, how, a, b, result);
  return true;
}

static bool round_to_bf16(FILE *out, const char *line) {
  char result[16], x[16];
  if (sscanf(line, " cvt.rn.bf16.f32 %15[^,], %15[^;]", result, x) != 2)
    return false;
  fprintf(out,
          "\t{ .reg .pred invalid; .reg .b32 bits, odd; mov.b32 bits, %s; setp.nan.f32 invalid, %s, %s;\n"
          "\tbfe.u32 odd, bits, 16, 1; add.u32 bits, bits, 0x7fff; add.u32 bits, bits, odd; shr.u32 bits, "
          "bits, 16;\n"
          "\tselp.b32 bits, 0x7fff, bits, invalid; cvt.u16.u32 %s, bits; }\n",
          x, x, x, result);
  return true;
}

static bool starts_with(const char *line, const char *word) {
  return strncmp(line + strspn(line, " \t"), word, strlen(word)) == 0;
}

/* Launches for sm_75 never overlap. */
static bool write_for_sm_75(FILE *out, const char *line) {
  return starts_with(line, "griddepcontrol.") || reduce_by_shuffles(out, line) || test_for_nan(out, line) ||
         round_to_bf16(out, line);
}

/* The oldest PTX that has sm_90, so that the oldest drivers take it. */
static bool write_for_sm_90(FILE *out, const char *line) {
  if (starts_with(line, ".target "))
    fputs(".version 7.8\n.target sm_90\n", out);
  return starts_with(line, ".version ") || starts_with(line, ".target ");
}

char *generations_adapt(const char *ptx, target target) {
  char *lines = support_format("%s", ptx), *adapted = NULL;
  size_t size = 0;
  FILE *out = support_open_text(&adapted, &size);
  for (char *rest = lines; rest && *rest;) {
    const char *line = strsep(&rest, "\n");
    if (!(target == TARGET_SM_75 ? write_for_sm_75 : write_for_sm_90)(out, line)) {
      fputs(line, out);
      fputc('\n', out);
    }
  }
  support_close_text(out);
  free(lines);
  return adapted;
}
