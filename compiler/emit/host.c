/* An operator's host code, as the function that the runtime calls: see tombola_host_code. */
#include "emit/emit.h"

static void begin_host(emitter *e, const char *name) {
  LLVMTypeRef frame = POINTER(0);
  emit_begin(e, name, LLVMFunctionType(I32, &frame, 1, false));
  e->host.frame = LLVMGetParam(e->function, 0);
}

static void emit_host_run(emitter *e, bool checks, bool captures) {
  e->host.checks = checks;
  e->host.captures = captures;
  emit_region(e, 1, (ir_ref)e->program->program->length);
  LLVMBuildRet(e->builder, build_i32(TOMBOLA_OK));
}

/* A GPU's launches are noted while the call is planned, so one run does everything. A CPU's code runs twice,
 * and each run has a copy that does only its share. */
void emit_host(emitter *e, const char *name, const value *kernels, bool launches_on_gpu) {
  begin_host(e, name);
  e->host.kernels = kernels;
  e->host.launches_on_gpu = launches_on_gpu;
  if (!launches_on_gpu) {
    value planning = emit_word(e, e->host.frame, offsetof(tombola_frame, planning) / 8);
    block launching = build_if(e, BUILD(IsNotNull, planning));
    emit_host_run(e, true, false);
    LLVMPositionBuilderAtEnd(e->builder, launching);
  }
  emit_host_run(e, launches_on_gpu, true);
  emit_finish(e);
}

/* A checked operator's only hands its ir_program to the interpreter. */
void emit_checked_host(emitter *e, value program) {
  begin_host(e, "checked.host");
  LLVMBuildRet(e->builder, build_call(e, "tombola_interpret", (value[]){e->host.frame, program}, 2));
  emit_finish(e);
}
