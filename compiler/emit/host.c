/* An operator's host code, as the function that the runtime calls: see tombola_host_code. */
#include "emit/emit.h"

static void begin_host(emitter *e, const char *name) {
  LLVMTypeRef frame = POINTER(0);
  emit_begin(e, name, LLVMFunctionType(I32, &frame, 1, false));
  e->host.frame = LLVMGetParam(e->function, 0);
}

/* The runtime calls it twice. Each run has a copy of the code, and so does only its share: the plan computes
 * no captures, and the launching run repeats no checks. */
static void emit_host_run(emitter *e, bool planning) {
  e->host.planning = planning;
  emit_region(e, 1, (ir_ref)e->program->program->length);
  LLVMBuildRet(e->builder, build_i32(TOMBOLA_OK));
}

void emit_host(emitter *e, const char *name, const value *kernels, bool launches_on_gpu) {
  begin_host(e, name);
  e->host.kernels = kernels;
  e->host.launches_on_gpu = launches_on_gpu;
  value planning = emit_word(e, e->host.frame, offsetof(tombola_frame, planning) / 8);
  block launching = build_if(e, BUILD(IsNotNull, planning));
  emit_host_run(e, true);
  LLVMPositionBuilderAtEnd(e->builder, launching);
  emit_host_run(e, false);
  emit_finish(e);
}

/* A checked operator's only hands its ir_program to the interpreter. */
void emit_checked_host(emitter *e, value program) {
  begin_host(e, "checked.host");
  LLVMBuildRet(e->builder, build_call(e, "tombola_interpret", (value[]){e->host.frame, program}, 2));
  emit_finish(e);
}
