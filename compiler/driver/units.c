#include "driver/units.h"

#include "driver/codegen.h"
#include "driver/workers.h"
#include "emit/emit.h"
#include "emit/rematerialise.h"
#include "support.h"
#include "target/nvptx/generations.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct piece {
  const analysis *program;
  ir_ref kernel;        /* 0 for host code */
  const value *kernels; /* for host code */
  bool launches_on_gpu;
  target target;
  product product;
  const char *name;
  value stand_in;
  size_t job;
} piece;

/* Hidden, so that code reaches it directly. It is defined in the same object, and stays local to that. */
static value declare(LLVMModuleRef module, const char *name) {
  value symbol = LLVMAddGlobal(module, LLVMInt8Type(), name);
  LLVMSetVisibility(symbol, LLVMHiddenVisibility);
  return symbol;
}

static bool is_ptx(const piece *own) {
  return own->target >= TARGET_SM_75;
}

static target source_of(const piece *own) {
  return is_ptx(own) ? generations_source(own->program, own->kernel, own->target) : own->target;
}

static char *symbol_of(const piece *own) {
  return own->kernel ? support_format("%s.%s", own->name, target_names[own->target])
                     : support_format("%s", own->name);
}

static value add(piece_list *list, piece added) {
  if (list->product == (is_ptx(&added) ? PRODUCT_ASM : PRODUCT_PTX))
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

value pieces_add_host(piece_list *list, const analysis *program, const value *kernels, bool gpu,
                      const char *name) {
  return add(list, (piece){.program = program,
                           .kernels = kernels,
                           .launches_on_gpu = gpu,
                           .target = TARGET_BASELINE,
                           .name = name});
}

static const char *name_of(value global) {
  size_t length;
  return LLVMGetValueName2(global, &length);
}

static void emit_piece(LLVMModuleRef module, const piece *own) {
  if (own->kernel) {
    emit_kernel(module, own->program, own->kernel, source_of(own),
                is_ptx(own) ? own->name : name_of(own->stand_in));
    return;
  }
  value *kernels = (value *)support_zeroed(own->program->program->length, sizeof *kernels);
  for (ir_ref ref = 1; ref < own->program->program->length; ref++)
    if (own->kernels[ref])
      kernels[ref] = declare(module, name_of(own->kernels[ref]));
  emit_host(module, own->program, own->name, kernels, own->launches_on_gpu);
  free((void *)kernels);
}

static char *compile_piece(const void *input) {
  const piece *own = input;
  LLVMModuleRef module = machine_module(own->target);
  emit_piece(module, own);
  machine_optimise(module, own->target);
  if (!own->kernel)
    rereading_in_host(LLVMGetNamedFunction(module, own->name));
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

static bool same_job(const piece *a, const piece *b) {
  return a->program == b->program && a->kernel == b->kernel && source_of(a) == source_of(b);
}

/* A kernel's pieces are neighbours. Returns how many jobs there are. */
static size_t plan_jobs(piece_list *list, job *jobs) {
  size_t count = 0;
  for (size_t i = 0; i < list->count; i++) {
    piece *own = &list->pieces[i];
    size_t length =
        own->kernel ? own->program->of[own->kernel].end - own->kernel : own->program->program->length;
    if (!i || !same_job(own - 1, own))
      jobs[count++] = (job){.name = own->name, .cost = length, .input = own};
    own->job = count - 1;
  }
  return count;
}

static void add_ptx(LLVMModuleRef library, const piece *own, const char *compiled) {
  char *text = generations_adapt(compiled, own->target);
  if (own->product == PRODUCT_PTX)
    fputs(text, stdout);
  LLVMReplaceAllUsesWith(own->stand_in, build_string(library, text, strlen(text)));
  LLVMDeleteGlobal(own->stand_in);
  free(text);
}

static void link_pieces(const piece_list *list, job *jobs) {
  char *assembly = NULL;
  size_t size = 0;
  FILE *out = support_open_text(&assembly, &size);
  for (const piece *own = list->pieces; own < list->pieces + list->count; own++) {
    if (is_ptx(own))
      add_ptx(list->library, own, jobs[own->job].output);
    else
      append_assembly(out, jobs[own->job].output, own->job);
  }
  support_close_text(out);
  LLVMSetModuleInlineAsm2(list->library, assembly, size);
  free(assembly);
}

void pieces_compile(piece_list *list) {
  job *jobs = support_zeroed(list->count, sizeof *jobs);
  size_t count = plan_jobs(list, jobs);
  workers_run(jobs, count, compile_piece);
  if (list->product != PRODUCT_LLVM)
    link_pieces(list, jobs);
  for (size_t i = 0; i < count; i++) {
    if (list->product == PRODUCT_LLVM)
      fputs(jobs[i].output, stdout);
    free(jobs[i].output);
  }
  free(jobs);
}
