#include "driver/library.h"

#include "emit/emit.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

#define CATALOG_SECTION "tombola_operators"

static value null_word(void) {
  return build_i64(0);
}

static value pointer_to_words(LLVMModuleRef library, value *words, size_t count) {
  return build_constant(library, LLVMConstStruct(words, (unsigned)count, false));
}

static value lower_word(LLVMModuleRef library, word source) {
  if (source.text)
    return build_string(library, source.text, source.length);
  if (!source.list)
    return build_i64(source.number);
  value *words = (value *)support_zeroed(source.length, sizeof *words);
  for (size_t i = 0; i < source.length; i++)
    words[i] = lower_word(library, source.list[i]);
  value pointer = pointer_to_words(library, words, source.length);
  free((void *)words);
  return pointer;
}

/* Returns its tombola_kernel, which has a name for the host code to find it by. */
static value add_kernel(piece_list *pieces, const analysis *program, ir_ref kernel, bool gpu,
                        const char *name, const options *request) {
  value words[sizeof(tombola_kernel) / 8];
  size_t count = 0;
  words[count++] = build_string(pieces->library, name, strlen(name));
  value codes[TARGET_COUNT];
  size_t code_count = 0;
  for (int target = TARGET_SM_90; target >= 0; target--) {
    if (!request->targets[target] || gpu != (target >= TARGET_SM_75))
      continue;
    value fields[] = {build_i64(target == TARGET_SM_90 ? 90
                                : gpu                  ? 75
                                                       : target),
                      pieces_add_kernel(pieces, program, kernel, target, name),
                      build_i64(target == TARGET_SM_90), build_i64(1)};
    codes[code_count++] = LLVMConstStruct(fields, COUNT_OF(fields), false);
  }
  words[count++] = build_i64(gpu);
  words[count++] = build_i64(code_count);
  words[count++] = pointer_to_words(pieces->library, codes, code_count);
  unsigned captures = 0;
  free(analyse_captures(program, kernel, &captures));
  words[count++] = build_i64(2 + captures + !gpu);
  words[count++] = build_i64(gpu ? groups_per_block(&program->code[kernel]) : 1);
  words[count++] = build_i64(program->code[kernel].immediate * groups_per_block(&program->code[kernel]));
  words[count++] = build_i64(program->of[kernel].early);
  value descriptor = pointer_to_words(pieces->library, words, count);
  char *symbol = support_format("%s.%s_kernel", name, gpu ? "gpu" : "cpu");
  LLVMSetLinkage(descriptor, LLVMInternalLinkage);
  LLVMSetValueName(descriptor, symbol);
  free(symbol);
  return descriptor;
}

typedef struct kernel_list {
  value *descriptors;
  size_t count;
} kernel_list;

static value add_native(piece_list *pieces, const char *symbol, const analysis *program, bool gpu,
                        kernel_list *all, const options *request) {
  value *kernels = (value *)support_zeroed(program->program->length, sizeof *kernels);
  for (ir_ref ref = 1, number = 0; ref < program->program->length; ref++) {
    if (program->code[ref].opcode != IR_KERNEL)
      continue;
    char *name = support_format("%s_%u", symbol, number++);
    all->descriptors[all->count++] = kernels[ref] = add_kernel(pieces, program, ref, gpu, name, request);
  }
  return pieces_add_host(pieces, program, kernels, gpu,
                         support_format("%s.%s_host", symbol, gpu ? "gpu" : "cpu"));
}

static value add_checked(LLVMModuleRef library, const ir_program *program) {
  value words[] = {
      build_string(library, (const char *)program->code, program->length * sizeof *program->code),
      build_i64(program->length), build_string(library, program->strings, program->strings_size),
      build_i64(program->strings_size)};
  LLVMTypeRef frame = LLVMPointerType(LLVMInt8Type(), 0);
  emitter e = {.module = library,
               .builder = LLVMCreateBuilder(),
               .function = LLVMAddFunction(library, "checked.host",
                                           LLVMFunctionType(LLVMInt32Type(), &frame, 1, false))};
  LLVMSetLinkage(e.function, LLVMInternalLinkage);
  LLVMPositionBuilderAtEnd(e.builder, build_block(&e));
  value arguments[] = {LLVMGetParam(e.function, 0), pointer_to_words(library, words, COUNT_OF(words))};
  LLVMBuildRet(e.builder, build_call(&e, "tombola_interpret", arguments, COUNT_OF(arguments)));
  LLVMDisposeBuilder(e.builder);
  return e.function;
}

static char *descriptor_name(const definition *op) {
  return support_format("%s_operator", op->symbol);
}

void library_add(piece_list *pieces, const definition *op, const analysis programs[2],
                 const options *request) {
  LLVMModuleRef library = pieces->library;
  value words[sizeof(tombola_operator) / 8];
  size_t count = 0;
  for (; count < op->descriptor.length; count++)
    words[count] = lower_word(library, op->descriptor.list[count]);
  size_t most = op->programs[TOMBOLA_HOST_CPU].length + op->programs[TOMBOLA_HOST_GPU].length;
  kernel_list kernels = {(value *)support_zeroed(most, sizeof(value)), 0};
  for (int host = 0; host < TOMBOLA_HOST_COUNT; host++) {
    if (!op->programs[host].length)
      words[count++] = null_word();
    else if (host >= TOMBOLA_HOST_CHECKED)
      words[count++] = add_checked(library, &op->programs[host]);
    else
      words[count++] =
          add_native(pieces, op->symbol, &programs[host], host == TOMBOLA_HOST_GPU, &kernels, request);
  }
  words[count++] = build_i64(kernels.count);
  words[count++] = pointer_to_words(library, kernels.descriptors, kernels.count);
  free((void *)kernels.descriptors);

  char *name = descriptor_name(op);
  value descriptor = pointer_to_words(library, words, count);
  LLVMSetLinkage(descriptor, LLVMExternalLinkage);
  LLVMSetValueName(descriptor, name);
  free(name);
}

/* The linker joins the sections of all objects in a program or shared library, and names their two ends. */
void library_add_catalog(LLVMModuleRef library, const translation *all) {
  value *entries = (value *)support_zeroed(all->definition_count, sizeof *entries);
  for (size_t i = 0; i < all->definition_count; i++) {
    char *name = descriptor_name(&all->definitions[i]);
    entries[i] = LLVMGetNamedGlobal(library, name);
    free(name);
  }
  value own = pointer_to_words(library, entries, all->definition_count);
  LLVMSetSection(own, CATALOG_SECTION);
  LLVMSetLinkage(own, LLVMInternalLinkage);
  LLVMSetValueName(own, "catalog.entries");
  free((void *)entries);
  value kept = build_constant(library, LLVMConstArray2(LLVMTypeOf(own), &own, 1));
  LLVMSetLinkage(kept, LLVMAppendingLinkage);
  LLVMSetValueName(kept, "llvm.used");
  LLVMSetSection(kept, "llvm.metadata");

  value ends[] = {LLVMAddGlobal(library, LLVMInt8Type(), "__start_" CATALOG_SECTION),
                  LLVMAddGlobal(library, LLVMInt8Type(), "__stop_" CATALOG_SECTION)};
  LLVMSetVisibility(ends[0], LLVMHiddenVisibility);
  LLVMSetVisibility(ends[1], LLVMHiddenVisibility);
  value catalog = pointer_to_words(library, ends, COUNT_OF(ends));
  LLVMSetLinkage(catalog, LLVMWeakAnyLinkage);
  LLVMSetValueName(catalog, "tombola_catalog");
}
