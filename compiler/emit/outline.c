/* Outlining. Many of LLVM's passes take time that grows with the square of a function's loops. So a kernel
 * keeps only its first sweeps, and each later one becomes a function of its own, which costs a call. */
#include "emit/emit.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

enum { MOST_INLINE_SWEEPS = 128 };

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

/* Lists the caller's values that `draft` uses. Given the `callee` that takes them, it also uses those in
 * their place. */
static void find_arguments(parameter_list *list, value draft, value caller, value callee) {
  for (block part = LLVMGetFirstBasicBlock(draft); part; part = LLVMGetNextBasicBlock(part)) {
    for (value in = LLVMGetFirstInstruction(part); in; in = LLVMGetNextInstruction(in)) {
      for (unsigned i = 0; i < (unsigned)LLVMGetNumOperands(in); i++) {
        if (!comes_from(LLVMGetOperand(in, i), caller))
          continue;
        unsigned place = place_of(list, LLVMGetOperand(in, i));
        if (callee)
          LLVMSetOperand(in, i, LLVMGetParam(callee, place));
      }
    }
  }
}

/* It gets the caller's attributes. No two locals overlap, so accumulators can stay in registers during the
 * loop. */
static value declare_callee(emitter *e, const parameter_list *list) {
  LLVMTypeRef *types = (LLVMTypeRef *)support_zeroed(list->count, sizeof *types);
  for (unsigned i = 0; i < list->count; i++)
    types[i] = LLVMTypeOf(list->arguments[i]);
  char *name = support_format("%s_sweep_%u", e->name, e->sweeps);
  value callee = LLVMAddFunction(e->module, name, LLVMFunctionType(VOID, types, list->count, false));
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
    if (LLVMIsAAllocaInst(list->arguments[i]))
      LLVMAddAttributeAtIndex(callee, i + 1, LLVMCreateEnumAttribute(build_context, noalias, 0));
  return callee;
}

/* A sweep leaves its results in memory and in locals, so nothing comes back. Its parameters are known only
 * once it is emitted, so it goes into a draft first. */
void emit_inline_or_outlined(emitter *e, ir_ref sweep, void emit(emitter *e, ir_ref sweep)) {
  if (e->code[e->of[sweep].level].opcode != IR_KERNEL || e->sweeps++ < MOST_INLINE_SWEEPS) {
    emit(e, sweep);
    return;
  }
  emitter draft = *e;
  emit_open_function(&draft, "draft", LLVMFunctionType(VOID, NULL, 0, false));
  emit(&draft, sweep);
  LLVMBuildRetVoid(draft.builder);
  emit_close_function(&draft);

  parameter_list list = {0};
  find_arguments(&list, draft.function, e->function, NULL);
  value callee = declare_callee(e, &list);
  find_arguments(&list, draft.function, e->function, callee);
  for (block part; (part = LLVMGetFirstBasicBlock(draft.function));) {
    LLVMRemoveBasicBlockFromParent(part);
    LLVMAppendExistingBasicBlock(callee, part);
  }
  LLVMDeleteFunction(draft.function);
  BUILD(Call2, LLVMGlobalGetValueType(callee), callee, list.arguments, list.count);
  free((void *)list.arguments);
}
