/* CONSTANTS: a table that the definition gave at build time, as read-only data of the kernel's module. */
#include "emit/emit.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

/* As 64-bit words, which PTX spells in far less text than bytes. The front end pads the table to suit. */
static value contents(const emitter *e, const ir_instruction *in) {
  size_t count = in->immediate / sizeof(uint64_t);
  value *words = (value *)support_zeroed(count, sizeof *words);
  for (size_t i = 0; i < count; i++) {
    uint64_t word;
    memcpy(&word, e->program->program->strings + in->text + i * sizeof word, sizeof word);
    words[i] = build_i64(word);
  }
  value array = LLVMConstArray2(I64, words, count);
  free((void *)words);
  return array;
}

value emit_table_address(emitter *e, const ir_instruction *in) {
  char *name =
      support_format("%s_constants_%u", e->name, in->text); /* one table may be read in many places */
  value table = LLVMGetNamedGlobal(e->module, name);
  if (!table) {
    value array = contents(e, in);
    table = LLVMAddGlobalInAddressSpace(e->module, LLVMTypeOf(array), name, e->backend->global_space);
    LLVMSetInitializer(table, array);
    LLVMSetGlobalConstant(table, true);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
    LLVMSetAlignment(table, 16);
  }
  free(name);
  return BUILD(PtrToInt, table, I64);
}
