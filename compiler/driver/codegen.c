#include "driver/codegen.h"

#include "support.h"
#include "target/nvptx/workarounds.h"
#include <llvm-c/Analysis.h>
#include <llvm-c/Error.h>
#include <llvm-c/ErrorHandling.h>
#include <llvm-c/Transforms/PassBuilder.h>

static void report_fatal_error(const char *reason) {
  support_bug("LLVM: %s", reason);
}

static const char *triple_of(target target) {
  return target >= TARGET_SM_75 ? "nvptx64-nvidia-cuda" : "x86_64-pc-linux-gnu";
}

static LLVMTargetMachineRef machine_for(target target) {
  static LLVMTargetMachineRef machines[2];
  bool gpu = target >= TARGET_SM_75;
  if (machines[gpu])
    return machines[gpu];
  LLVMInstallFatalErrorHandler(report_fatal_error);
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();

  LLVMTargetRef back_end = NULL;
  char *problem = NULL;
  if (LLVMGetTargetFromTriple(triple_of(target), &back_end, &problem))
    support_bug("%s", problem);
  /* The oldest PTX that has all we use. generations.c adapts it. */
  machines[gpu] =
      LLVMCreateTargetMachine(back_end, triple_of(target), gpu ? "sm_75" : "x86-64", gpu ? "+ptx64" : "",
                              LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelDefault);
  return machines[gpu];
}

LLVMModuleRef machine_module(target target) {
  LLVMModuleRef module = LLVMModuleCreateWithName("tombola");
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine_for(target));
  LLVMSetTarget(module, triple_of(target));
  LLVMSetModuleDataLayout(module, layout);
  LLVMDisposeTargetData(layout);
  /* Sweeps are unrolled as their hints say. More only makes code that is slow to load and to fetch. */
  static const char no_unrolling[] = ".pragma \"nounroll\";";
  if (target >= TARGET_SM_75)
    LLVMSetModuleInlineAsm2(module, no_unrolling, sizeof no_unrolling - 1);
  return module;
}

/* The emitter has already vectorised and unrolled, so scalar clean-up is all that is left to do. On a GPU,
 * hoisting work out of a branch in a loop would only take registers from the rest of the loop. */
#define CLEAN_UP(hoisting)                                                                                   \
  "early-cse,simplifycfg,instcombine<no-verify-fixpoint>,jump-threading,correlated-propagation,"             \
  "loop-mssa(loop-rotate," hoisting ",simple-loop-unswitch),loop(indvars,loop-deletion),gvn,sccp,"           \
  "bdce,instcombine<no-verify-fixpoint>,dse,adce,simplifycfg"

void machine_optimise(LLVMModuleRef module, target target) {
  char *problem = NULL;
  if (LLVMVerifyModule(module, LLVMReturnStatusAction, &problem))
    support_bug("%s", problem);
  LLVMDisposeMessage(problem);
  const char *passes = target >= TARGET_SM_75
                           ? "function(sroa,scalarizer," CLEAN_UP("licm<no-allowspeculation>") "),globaldce"
                           : "function(sroa,dce," CLEAN_UP("licm") "),constmerge";
  LLVMPassBuilderOptionsRef settings = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, passes, machine_for(target), settings);
  if (error)
    support_bug("%s", LLVMGetErrorMessage(error));
  LLVMDisposePassBuilderOptions(settings);
  if (target >= TARGET_SM_75)
    workarounds_in_module(module);
}

LLVMMemoryBufferRef machine_code(LLVMModuleRef module, target target, bool as_text) {
  LLVMMemoryBufferRef code = NULL;
  char *problem = NULL;
  if (LLVMTargetMachineEmitToMemoryBuffer(machine_for(target), module,
                                          as_text ? LLVMAssemblyFile : LLVMObjectFile, &problem, &code))
    support_bug("%s", problem);
  return target >= TARGET_SM_75 ? workarounds_in_ptx(code) : code;
}
