/* Outlining: parts of a large kernel become functions of their own. Many of LLVM's passes take time that
 * grows with the square of a function's length, and its register allocator does better by a loop that has a
 * function to itself. */
#include "emit/emit.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

/* Lengths count instructions of the IR. */
enum {
  LONGEST_WHOLE_KERNEL = 3000, /* on a CPU */
  LONGEST_PART = 1000,         /* a longer branch or loop is taken apart further */
  SHORTEST_PART = 12,          /* a call would cost as much */
  MOST_INLINE_SWEEPS = 128,    /* on a GPU, where ptxas gains nothing by parts */
};

static bool holds_sweep(const emitter *e, ir_ref region) {
  for (ir_ref ref = region; ref < e->of[region].end; ref++)
    if (e->code[ref].opcode == IR_SWEEP || e->code[ref].opcode == IR_TILES)
      return true;
  return false;
}

/* A CPU's parts are as large as they may be, so that a loop around a short sweep makes no call in each turn.
 */
static bool is_outlined(emitter *e, ir_ref region) {
  ir_ref kernel = e->of[region].level, length = e->of[region].end - region;
  bool is_sweep = e->code[region].opcode == IR_SWEEP || e->code[region].opcode == IR_TILES;
  if (e->is_outlined || e->code[kernel].opcode != IR_KERNEL)
    return false;
  if (is_sweep && e->sweeps++ >= MOST_INLINE_SWEEPS)
    return true;
  return !e->gpu && e->of[kernel].end - kernel > LONGEST_WHOLE_KERNEL && length >= SHORTEST_PART &&
         (is_sweep || (length <= LONGEST_PART && !e->of[region].breaks && holds_sweep(e, region)));
}

typedef struct parameter_list {
  value *arguments;
  unsigned count;
} parameter_list;

static bool comes_from(value x, value function) {
  return LLVMIsAInstruction(x) ? LLVMGetBasicBlockParent(LLVMGetInstructionParent(x)) == function
                               : LLVMIsAArgument(x) && LLVMGetParamParent(x) == function;
}

static unsigned place_of(parameter_list *list, value x) {
  for (unsigned i = 0; i < list->count; i++)
    if (list->arguments[i] == x)
      return i;
  list->arguments = (value *)support_resized((void *)list->arguments, list->count + 1, sizeof x);
  list->arguments[list->count] = x;
  return list->count++;
}

/* Lists the caller's values that `draft` uses. Given `stand_ins` for them, it also puts those in their place.
 */
static void find_arguments(parameter_list *list, value draft, value caller, const value *stand_ins) {
  for (block part = LLVMGetFirstBasicBlock(draft); part; part = LLVMGetNextBasicBlock(part)) {
    for (value in = LLVMGetFirstInstruction(part); in; in = LLVMGetNextInstruction(in)) {
      for (unsigned i = 0; i < (unsigned)LLVMGetNumOperands(in); i++) {
        if (!comes_from(LLVMGetOperand(in, i), caller))
          continue;
        unsigned place = place_of(list, LLVMGetOperand(in, i));
        if (stand_ins)
          LLVMSetOperand(in, i, stand_ins[place]);
      }
    }
  }
}

/* A local that holds one value, and not scratch or bins. */
static bool is_variable(value x) {
  return LLVMIsAAllocaInst(x) && LLVMGetTypeKind(LLVMGetAllocatedType(x)) != LLVMArrayTypeKind &&
         LLVMConstIntGetZExtValue(LLVMGetOperand(x, 0)) == 1;
}

static bool is_written_in(value variable, value function) {
  for (LLVMUseRef use = LLVMGetFirstUse(variable); use; use = LLVMGetNextUse(use))
    if (!LLVMIsALoadInst(LLVMGetUser(use)) && comes_from(LLVMGetUser(use), function))
      return true;
  return false;
}

/* It takes the values of variables, and returns those of the ones that it writes, so that they stay in
 * registers. It gets the caller's attributes. */
static value declare_callee(emitter *e, ir_ref region, const parameter_list *list,
                            const parameter_list *written) {
  LLVMTypeRef *types = (LLVMTypeRef *)support_zeroed(list->count, sizeof *types);
  for (unsigned i = 0; i < written->count; i++)
    types[i] = LLVMGetAllocatedType(written->arguments[i]);
  LLVMTypeRef result =
      written->count ? LLVMStructTypeInContext(build_context, types, written->count, false) : VOID;
  for (unsigned i = 0; i < list->count; i++)
    types[i] = (is_variable(list->arguments[i]) ? LLVMGetAllocatedType : LLVMTypeOf)(list->arguments[i]);
  char *name = support_format("%s_part_%u", e->name, region);
  value callee = LLVMAddFunction(e->module, name, LLVMFunctionType(result, types, list->count, false));
  LLVMSetLinkage(callee, LLVMInternalLinkage);
  free(name);
  free((void *)types);

  LLVMAttributeIndex whole = (LLVMAttributeIndex)LLVMAttributeFunctionIndex;
  unsigned count = LLVMGetAttributeCountAtIndex(e->function, whole);
  LLVMAttributeRef *attributes = (LLVMAttributeRef *)support_zeroed(count, sizeof *attributes);
  LLVMGetAttributesAtIndex(e->function, whole, attributes);
  for (unsigned i = 0; i < count; i++)
    LLVMAddAttributeAtIndex(callee, whole, attributes[i]);
  free((void *)attributes);
  unsigned noalias = LLVMGetEnumAttributeKindForName("noalias", strlen("noalias"));
  for (unsigned i = 0; i < list->count; i++)
    if (LLVMIsAAllocaInst(list->arguments[i]) && !is_variable(list->arguments[i]))
      LLVMAddAttributeAtIndex(callee, i + 1, LLVMCreateEnumAttribute(build_context, noalias, 0));
  return callee;
}

/* Moves the draft, whose builder stands at its end, into the callee. */
static void define_callee(emitter *e, value caller, value callee, parameter_list *list,
                          const parameter_list *written) {
  value *stand_ins = (value *)support_zeroed(list->count, sizeof *stand_ins);
  for (unsigned i = 0; i < list->count; i++) {
    stand_ins[i] = LLVMGetParam(callee, i);
    if (is_variable(list->arguments[i])) {
      stand_ins[i] = build_local(e, LLVMTypeOf(stand_ins[i]));
      LLVMBuildStore(e->prologue, LLVMGetParam(callee, i), stand_ins[i]);
    }
  }
  value results = LLVMGetPoison(written->count ? LLVMGetReturnType(LLVMGlobalGetValueType(callee)) : I1);
  for (unsigned i = 0; i < written->count; i++)
    results = BUILD(InsertValue, results, build_read(e, written->arguments[i]), i);
  LLVMBuildRet(e->builder, written->count ? results : NULL);
  find_arguments(list, e->function, caller, stand_ins);
  free((void *)stand_ins);
  emit_close_function(e);
  for (block part; (part = LLVMGetFirstBasicBlock(e->function));) {
    LLVMRemoveBasicBlockFromParent(part);
    LLVMAppendExistingBasicBlock(callee, part);
  }
  LLVMDeleteFunction(e->function);
}

static void call(emitter *e, value callee, parameter_list *list, const parameter_list *written) {
  for (unsigned i = 0; i < list->count; i++)
    if (is_variable(list->arguments[i]))
      list->arguments[i] = build_read(e, list->arguments[i]);
  value results = BUILD(Call2, LLVMGlobalGetValueType(callee), callee, list->arguments, list->count);
  for (unsigned i = 0; i < written->count; i++)
    LLVMBuildStore(e->builder, BUILD(ExtractValue, results, i), written->arguments[i]);
}

/* A region leaves its results only in memory and in locals. Which of those it uses is known once it is
 * emitted, so it goes into a draft first. */
void emit_inline_or_outlined(emitter *e, ir_ref region, void emit(emitter *e, ir_ref region)) {
  if (!is_outlined(e, region)) {
    emit(e, region);
    return;
  }
  emitter draft = *e;
  draft.is_outlined = true;
  emit_open_function(&draft, "draft", LLVMFunctionType(VOID, NULL, 0, false));
  emit(&draft, region);

  parameter_list list = {0}, written = {0};
  find_arguments(&list, draft.function, e->function, NULL);
  for (unsigned i = 0; i < list.count; i++)
    if (is_variable(list.arguments[i]) && is_written_in(list.arguments[i], draft.function))
      place_of(&written, list.arguments[i]);
  value callee = declare_callee(e, region, &list, &written);
  define_callee(&draft, e->function, callee, &list, &written);
  call(e, callee, &list, &written);
  free((void *)list.arguments);
  free((void *)written.arguments);
}
