/* The AArch64 family. LLVM makes NEON of the portable code in target/cpu. */
#include "target/cpu/cpu.h"
#include <llvm-c/Target.h>

static void initialise(void) {
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeAArch64AsmParser();
}

/* Half of the products of u32, which are most of a cipher's work. A register takes umull and umull2, and
 * then one uzp1 for the low halves or one uzp2 for the high. LLVM alone would narrow each product by itself.
 */
static value product_half(emitter *e, value a, value b, unsigned high) {
  enum { LANES = 4 };
  unsigned picks[] = {high, high + 2, high + 4, high + 6};
  unsigned count = build_lane_count(a) / LANES;
  LLVMTypeRef wide = LLVMVectorType(I64, 2);
  value registers[MAX_LANES / LANES];
  for (unsigned i = 0; i < count; i++) {
    value products[2];
    for (unsigned half = 0; half < 2; half++) {
      value factors[2];
      for (unsigned side = 0; side < 2; side++)
        factors[side] = build_slice(e, side ? b : a, i * LANES + 2 * half, 2, 1);
      products[half] = BUILD(BitCast, build_intrinsic(e, "llvm.aarch64.neon.umull", &wide, 1, factors, 2),
                             LLVMVectorType(I32, LANES));
    }
    registers[i] = build_shuffle(e, products[0], products[1], picks, LANES);
  }
  return build_concatenation(e, registers, count);
}

/* NEON has no conversion from 64-bit integers to f32, and LLVM 19 goes through f64, which rounds twice. So an
 * integer that f64 cannot hold first has its 11 lowest bits folded into the next, which keeps f64 exact and
 * tells the one rounding all that it needs. */
static value long_to_f32(emitter *e, value x, bool is_signed) {
  value lowest = build_integer_like(x, 0x7ff), limit = build_integer_like(x, 1ULL << 53);
  value sticky = BUILD(And, BUILD(Or, x, BUILD(Add, BUILD(And, x, lowest), lowest)), BUILD(Not, lowest));
  value magnitude = is_signed ? build_math(e, "llvm.abs", (value[]){x, LLVMConstNull(I1)}, 2) : x;
  x = BUILD(Select, BUILD(ICmp, LLVMIntULT, magnitude, limit), x, sticky);
  LLVMTypeRef wide = build_type_like(x, F64);
  return BUILD(FPTrunc, is_signed ? BUILD(SIToFP, x, wide) : BUILD(UIToFP, x, wide), build_type_like(x, F32));
}

static value arithmetic(emitter *e, const ir_instruction *in, value a, value b) {
  if (build_lane_count(a) == 1)
    return NULL;
  if ((in->opcode == IR_MUL_LOW || in->opcode == IR_MUL_HIGH) && in->type == TOMBOLA_U32)
    return product_half(e, a, b, in->opcode == IR_MUL_HIGH);
  unsigned from = e->code[in->a].type;
  if (in->opcode == IR_CONVERT && in->type == TOMBOLA_F32 && (from == TOMBOLA_I64 || from == TOMBOLA_U64))
    return long_to_f32(e, a, from == TOMBOLA_I64);
  return NULL;
}

static void store(emitter *e, ir_ref ref) {
  cpu_store(e, ref, build_interleaving);
}

/* Branch protection, as -mbranch-protection=standard gives it. The flags make the object's note, without
 * which a linker drops the protection of the whole program, and the attributes make the instructions. */
static const char *const protections[] = {"branch-target-enforcement", "sign-return-address", NULL};

static void protect_functions(LLVMModuleRef module) {
  for (value function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    if (LLVMIsDeclaration(function))
      continue;
    build_attribute(function, "branch-target-enforcement", "");
    build_attribute(function, "sign-return-address", "non-leaf");
  }
}

/* LLVM selects fmaxnm for `x > c ? x : c` with a constant c. For a signalling NaN that gives a NaN, and not
 * c.
 */
static void keep_choice_with_constant(LLVMBuilderRef builder, value in) {
  if (LLVMIsASelectInst(in) &&
      (LLVMTypeOf(in) == build_type_like(in, F32) || LLVMTypeOf(in) == build_type_like(in, F64)) &&
      (LLVMIsConstant(LLVMGetOperand(in, 1)) || LLVMIsConstant(LLVMGetOperand(in, 2))))
    build_select_as_bits(builder, in);
}

static void mend_module(LLVMModuleRef module) {
  build_revise(module, keep_choice_with_constant);
  protect_functions(module);
}

const backend arm64_backend = {
    CPU_HOOKS,      .initialise = initialise, .module_flags = protections, .mend_module = mend_module,
    .store = store, .arithmetic = arithmetic};
