#include "pieces.h"

#include "emit.h"
#include "machine.h"
#include "support.h"
#include "workers.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct piece {
  const analysis *program;
  ir_ref kernel;        /* 0 for host code */
  const value *kernels; /* for host code */
  target target;
  product product;
  const char *name;
  value stand_in;
} piece;

/* Hidden, so that code reaches it directly. It is defined in the same object, and stays local to that. */
static value declare(LLVMModuleRef module, const char *name) {
  value symbol = LLVMAddGlobal(module, LLVMInt8Type(), name);
  LLVMSetVisibility(symbol, LLVMHiddenVisibility);
  return symbol;
}

static char *symbol_of(const piece *own) {
  return own->kernel ? support_format("%s.%s", own->name, target_names[own->target])
                     : support_format("%s", own->name);
}

static value add(piece_list *list, piece added) {
  if (list->product == (added.target >= TARGET_SM_75 ? PRODUCT_ASM : PRODUCT_PTX))
    return build_i64(0);
  if (list->count == list->capacity) {
    list->capacity = 2 * list->capacity + 16;
    piece *larger = support_zeroed(list->capacity, sizeof *larger);
    for (size_t i = 0; i < list->count; i++)
      larger[i] = list->pieces[i];
    free(list->pieces);
    list->pieces = larger;
  }
  char *symbol = symbol_of(&added);
  added.product = list->product;
  added.stand_in = declare(list->library, symbol);
  free(symbol);
  list->pieces[list->count++] = added;
  return added.stand_in;
}

value pieces_add_kernel(piece_list *list, const analysis *program, ir_ref kernel, target target,
                        const char *name) {
  return add(list, (piece){.program = program, .kernel = kernel, .target = target, .name = name});
}

value pieces_add_host(piece_list *list, const analysis *program, const value *kernels, const char *name) {
  return add(list, (piece){.program = program, .kernels = kernels, .target = TARGET_BASELINE, .name = name});
}

static const char *name_of(value global) {
  size_t length;
  return LLVMGetValueName2(global, &length);
}

static void emit_piece(LLVMModuleRef module, const piece *own) {
  if (own->kernel) {
    emit_kernel(module, own->program, own->kernel, own->target,
                own->target >= TARGET_SM_75 ? own->name : name_of(own->stand_in));
    return;
  }
  value *kernels = (value *)support_zeroed(own->program->program->length, sizeof *kernels);
  for (ir_ref ref = 1; ref < own->program->program->length; ref++)
    if (own->kernels[ref])
      kernels[ref] = declare(module, name_of(own->kernels[ref]));
  emit_host(module, own->program, own->name, kernels);
  free((void *)kernels);
}

static char *compile_piece(const void *input) {
  const piece *own = input;
  LLVMModuleRef module = machine_module(own->target);
  emit_piece(module, own);
  machine_optimise(module, own->target);
  if (own->product == PRODUCT_LLVM)
    return LLVMPrintModuleToString(module);
  LLVMMemoryBufferRef code = machine_code(module, own->target, true);
  char *text = support_format("%.*s", (int)LLVMGetBufferSize(code), LLVMGetBufferStart(code));
  LLVMDisposeMemoryBuffer(code);
  LLVMDisposeModule(module);
  return text;
}

/* Every module numbers its local labels from 0, so each gets a prefix. Quoted text ends a line. */
static void append_assembly(FILE *out, char *text, size_t number) {
  while (text) {
    const char *line = strsep(&text, "\n"), *quote = strchrnul(line, '"');
    for (const char *label; (label = strstr(line, ".L")) && label < quote; line = label + 2)
      fprintf(out, "%.*s.L%zu_", (int)(label - line), line, number);
    fprintf(out, "%s\n", line);
  }
}

void pieces_compile(piece_list *list) {
  job *jobs = support_zeroed(list->count, sizeof *jobs);
  for (size_t i = 0; i < list->count; i++) {
    const piece *own = &list->pieces[i];
    size_t length =
        own->kernel ? own->program->of[own->kernel].end - own->kernel : own->program->program->length;
    jobs[i] = (job){.name = name_of(own->stand_in), .cost = length, .input = own};
  }
  workers_run(jobs, list->count, compile_piece);

  char *assembly = NULL;
  size_t size = 0;
  FILE *out = open_memstream(&assembly, &size);
  if (!out)
    support_fail("out of memory");
  for (size_t i = 0; i < list->count; i++) {
    const piece *own = &list->pieces[i];
    char *text = jobs[i].output;
    if (list->product == PRODUCT_LLVM || list->product == PRODUCT_PTX) {
      fputs(text, stdout);
    } else if (own->target >= TARGET_SM_75) {
      LLVMReplaceAllUsesWith(own->stand_in, build_string(list->library, text, strlen(text)));
      LLVMDeleteGlobal(own->stand_in);
    } else {
      append_assembly(out, text, i);
    }
    free(text);
  }
  if (fclose(out) != 0)
    support_fail("out of memory");
  LLVMSetModuleInlineAsm2(list->library, assembly, size);
  free(assembly);
  free(jobs);
}
