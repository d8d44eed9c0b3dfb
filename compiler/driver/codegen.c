#include "driver/codegen.h"

#include "emit/emit.h"
#include "support.h"
#include "target/table.h"
#include <llvm-c/Analysis.h>
#include <llvm-c/Error.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <stdlib.h>
#include <string.h>

static void report_fatal_error(const char *reason) {
  support_bug("LLVM: %s", reason);
}

void codegen_initialise(void) {
  LLVMInstallFatalErrorHandler(report_fatal_error);
  for (size_t i = 0; i < target_count; i++)
    targets[i].backend->initialise();
}

static LLVMTargetMachineRef machine_for(const target *target) {
  static _Thread_local LLVMTargetMachineRef machines[MAX_TARGETS];
  LLVMTargetMachineRef *machine = &machines[target - targets];
  if (*machine)
    return *machine;
  LLVMTargetRef back_end = NULL;
  char *problem = NULL;
  if (LLVMGetTargetFromTriple(target->triple, &back_end, &problem))
    support_bug("%s", problem);
  return *machine = LLVMCreateTargetMachine(back_end, target->triple, target->processor, target->features,
                                            LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
}

LLVMModuleRef codegen_module(const target *target) {
  const backend *family = target->backend;
  LLVMModuleRef module = LLVMModuleCreateWithNameInContext("tombola", build_context);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine_for(target));
  LLVMSetTarget(module, target->triple);
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  LLVMSetModuleInlineAsm2(module, family->preamble, strlen(family->preamble));
  for (const char *const *flag = family->module_flags; flag && *flag; flag++)
    LLVMAddModuleFlag(module, LLVMModuleFlagBehaviorOverride, *flag, strlen(*flag),
                      LLVMValueAsMetadata(build_i32(1)));
  return module;
}

static void run_passes(LLVMModuleRef module, const target *target, const char *passes) {
  LLVMPassBuilderOptionsRef settings = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, passes, machine_for(target), settings);
  if (error)
    support_bug("%s", LLVMGetErrorMessage(error));
  LLVMDisposePassBuilderOptions(settings);
}

void codegen_optimise(LLVMModuleRef module, const target *target) {
  char *problem = NULL;
  if (LLVMVerifyModule(module, LLVMReturnStatusAction, &problem))
    support_bug("%s", problem);
  LLVMDisposeMessage(problem);
  run_passes(module, target, target->backend->passes);
  if (target->backend->mend_module)
    target->backend->mend_module(module);
  if (target->has_wide_masks) {
    emit_widen_masks(module);
    run_passes(module, target, "adce");
  }
}

static LLVMMemoryBufferRef generate(LLVMModuleRef module, const target *target, LLVMCodeGenFileType form) {
  LLVMMemoryBufferRef code = NULL;
  char *problem = NULL;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine_for(target), module, form, &problem, &code))
    support_bug("%s", problem);
  return code;
}

char *codegen_text(LLVMModuleRef module, const target *target) {
  LLVMMemoryBufferRef code = generate(module, target, LLVMAssemblyFile);
  char *text = support_format("%.*s", (int)LLVMGetBufferSize(code), LLVMGetBufferStart(code));
  LLVMDisposeMemoryBuffer(code);
  if (!target->backend->mend_text)
    return text;
  char *mended = target->backend->mend_text(text);
  free(text);
  return mended;
}

LLVMMemoryBufferRef codegen_object(LLVMModuleRef module, const target *target) {
  return generate(module, target, LLVMObjectFile);
}
