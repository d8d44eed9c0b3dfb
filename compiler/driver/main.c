/* tombolac: Lua definitions -> IR -> checks and analyses -> LLVM -> an object, a header and a depfile. */
#include "driver/codegen.h"
#include "driver/hints.h"
#include "driver/library.h"
#include "driver/outputs.h"
#include "ir/opcodes.h"
#include "support.h"
#include <stdlib.h>

static analysis analyse(const ir_program *program, bool gpu) {
  analysis result = analyse_regions(program);
  analyse_scratch(&result, gpu);
  analyse_hoisting(&result);
  analyse_lanes(&result);
  analyse_ranges(&result);
  if (gpu) {
    analyse_reloads(&result);
    analyse_early_reads(&result);
    analyse_barriers(&result);
  }
  return result;
}

static void compile_operator(piece_list *pieces, const definition *op, const options *request) {
  static const char *const purposes[TOMBOLA_HOST_COUNT] = {"CPU", "GPU", "checked", "checked GPU"};
  analysis *programs = support_zeroed(TOMBOLA_HOST_COUNT, sizeof *programs);
  for (int host = 0; host < TOMBOLA_HOST_COUNT; host++) {
    const ir_program *program = &op->programs[host];
    if (program->length && request->product == PRODUCT_IR) {
      printf("%s, %s:\n", op->symbol, purposes[host]);
      ir_print(program, stdout);
    }
    ir_verify(program);
    programs[host] = analyse(program, host == TOMBOLA_HOST_GPU || host == TOMBOLA_HOST_CHECKED_GPU);
  }
  if (request->hints)
    hints_report(&programs[op->programs[TOMBOLA_HOST_CPU].length ? TOMBOLA_HOST_CPU : TOMBOLA_HOST_GPU]);
  if (request->product != PRODUCT_IR)
    library_add(pieces, op, programs, request);
}

static void compile(const translation *source, const options *request) {
  LLVMModuleRef library = machine_module(TARGET_BASELINE);
  piece_list pieces = {.library = library, .product = request->product};
  for (size_t i = 0; i < source->definition_count; i++)
    compile_operator(&pieces, &source->definitions[i], request);
  pieces_compile(&pieces);
  if (request->product == PRODUCT_IR || request->product == PRODUCT_PTX)
    return;
  library_add_catalog(library, source);
  machine_optimise(library, TARGET_BASELINE);
  if (request->product == PRODUCT_LLVM) {
    fputs(LLVMPrintModuleToString(library), stdout);
    return;
  }
  LLVMMemoryBufferRef code = machine_code(library, TARGET_BASELINE, request->product == PRODUCT_ASM);
  if (request->product == PRODUCT_ASM)
    fwrite(LLVMGetBufferStart(code), 1, LLVMGetBufferSize(code), stdout);
  else
    outputs_write(request, source, LLVMGetBufferStart(code), LLVMGetBufferSize(code));
}

int main(int count, char **words) {
  options request = options_parse(count, words);
  translation source = frontend_translate(&request);
  if (request.product == PRODUCT_HEADER || request.product == PRODUCT_REFERENCE)
    fputs(request.product == PRODUCT_HEADER ? source.header : source.reference, stdout);
  else
    compile(&source, &request);
  if (fflush(stdout) != 0 || ferror(stdout))
    support_fail("cannot write to the standard output");
  exit(0); /* what is still allocated goes with the process */
}
