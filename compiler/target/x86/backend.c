/* The x86-64 family. */
#include "target/x86/x86.h"
#include <llvm-c/Target.h>

static void initialise(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeX86AsmParser();
}

static value arithmetic(emitter *e, const ir_instruction *in, value a, value b) {
  if ((in->opcode != IR_MUL_LOW && in->opcode != IR_MUL_HIGH) || in->type != TOMBOLA_U32 ||
      build_lane_count(a) == 1)
    return NULL;
  return (x86_is_avx2(e) ? avx2_product_half : avx512_product_half)(e, a, b, in->opcode == IR_MUL_HIGH);
}

static value interleave(emitter *e, const value *parts, unsigned count) {
  value x = NULL;
  if (count == 4 && e->lanes > 1 && x86_is_avx512(e))
    x = avx512_interleave_halves(e, parts);
  else if (count == 4 && e->lanes > 1 &&
           (LLVMTypeOf(parts[0]) == build_type_like(parts[0], I32) ||
            LLVMTypeOf(parts[0]) == build_type_like(parts[0], F32)))
    x = avx2_interleave_words(e, parts);
  return x ? x : build_interleaving(e, parts, count);
}

static void store(emitter *e, ir_ref ref) {
  if (x86_can_compress(e, ref))
    x86_compress(e, ref);
  else
    cpu_store(e, ref, interleave);
}

/* Control-flow enforcement: functions start with endbr64, and the object gets the note that says so. A linker
 * drops the protection of a whole program if one object lacks that note. */
static const char *const protections[] = {"cf-protection-branch", "cf-protection-return", NULL};

const backend x86_backend = {CPU_HOOKS,      .initialise = initialise, .module_flags = protections,
                             .store = store, .arithmetic = arithmetic, .is_cheap_store = x86_can_compress};
