/* The family of NVIDIA's GPUs. */
#include "target/nvptx/nvptx.h"
#include <llvm-c/Target.h>

static void initialise(void) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
}

static void mend_module(LLVMModuleRef module) {
  workarounds_in_module(module);
  layout_write_frequencies(module);
}

const backend nvptx_backend = {
    .initialise = initialise,
    /* Hoisting work out of a branch in a loop would only take registers from the rest of the loop. */
    .passes = "function(sroa,scalarizer," CLEAN_UP_PASSES("licm<no-allowspeculation>") "),globaldce",
    /* Sweeps are unrolled as their hints say. More only makes code that is slow to load and to fetch. */
    .preamble = ".pragma \"nounroll\";",
    .mend_module = mend_module,
    .mend_text = workarounds_in_ptx,
    .for_assembler = layout_for_ptxas,
    .global_space = GLOBAL_SPACE,
    .kernel = gpu_kernel,
    .sweep = gpu_sweep,
    .tiles = gpu_sweep,
    .scratch = gpu_scratch,
    .load = gpu_load,
    .store = gpu_store,
    .update = gpu_update,
    .accumulate = gpu_accumulate,
    .total = gpu_total,
    .scan = gpu_scan,
    .keep_threads = gpu_keep_threads,
    .synchronise = gpu_synchronise,
    .arithmetic = ptx_arithmetic,
};
