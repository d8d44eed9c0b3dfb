#include "driver/units.h"

#include "driver/codegen.h"
#include "driver/pack_ptx.h"
#include "driver/sharing.h"
#include "emit/emit.h"
#include "packed_ptx.h"
#include "support.h"
#include <omp.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

/* Unpacking a kernel's PTX decodes all that stands before it in its stream, which takes some 10 ms for this
 * much. */
enum { MOST_PTX_BEFORE = 2 << 20 };

/* More gain little on one definition, and a parallel build runs a compiler on every core already. */
enum { MAX_THREADS = 8 };

/* Hidden, so that code reaches it directly. It is defined in the same object, and stays local to that. */
static value declare(LLVMModuleRef module, const char *name) {
  value symbol = LLVMAddGlobal(module, I8, name);
  LLVMSetVisibility(symbol, LLVMHiddenVisibility);
  return symbol;
}

static bool is_ptx(const unit *own) {
  return own->target->device->gpu;
}

unit_symbols units_add(unit_list *list, unit added) {
  if (list->request->product == (is_ptx(&added) ? PRODUCT_ASM : PRODUCT_PTX))
    return (unit_symbols){build_i64(0), build_i64(0)};
  if (list->count == list->capacity) {
    list->capacity = 2 * list->capacity + 16;
    list->units = support_resized(list->units, list->capacity, sizeof *list->units);
  }
  added.symbol = added.kernel ? support_format("%s.%s", added.name, added.target->name) : added.name;
  added.stand_ins = (unit_symbols){declare(list->library, added.symbol), build_i64(0)};
  if (is_ptx(&added) && list->request->product == PRODUCT_FILES)
    added.stand_ins.machine_code = declare(list->library, "machine_code");
  list->units[list->count++] = added;
  return added.stand_ins;
}

static void emit_unit(emitter *e, const unit *own) {
  if (own->kernel) {
    e->in_cluster = own->in_cluster;
    e->backend->kernel(e, own->kernel, is_ptx(own) ? own->name : own->symbol);
    return;
  }
  value *kernels = (value *)support_zeroed(own->program->program->length, sizeof *kernels);
  for (ir_ref ref = 1; ref < own->program->program->length; ref++)
    if (own->kernels[ref])
      kernels[ref] = declare(e->module, own->kernels[ref]);
  emit_host(e, own->name, kernels, own->launches_on_gpu);
  free((void *)kernels);
}

/* Each unit has a fresh context, so that its code cannot depend on what its thread compiled before. */
static char *compile_unit(const unit *own, product product) {
  LLVMContextRef outer = build_context;
  build_context = LLVMContextCreate();
  LLVMContextSetDiscardValueNames(build_context, true);
  emitter e = emit_for(codegen_module(own->target), own->program, own->target);
  emit_unit(&e, own);
  if (!is_ptx(own))
    build_keep(e.module, e.function); /* it is called through a pointer, and so needs a landing pad */
  codegen_optimise(e.module, own->target);
  if (!own->kernel)
    emit_rematerialise_frame_reads(e.function);
  else if (!is_ptx(own) && product == PRODUCT_FILES)
    sharing_prepare(e.module, e.function);
  char *text =
      product == PRODUCT_LLVM ? LLVMPrintModuleToString(e.module) : codegen_text(e.module, own->target);
  LLVMContextDispose(build_context);
  build_context = outer;
  return text;
}

static size_t length_in_ir(const unit *own) {
  return own->kernel ? own->program->of[own->kernel].end - own->kernel : own->program->program->length;
}

static int longest_first(const void *left, const void *right) {
  size_t a = length_in_ir(*(const unit *const *)left), b = length_in_ir(*(const unit *const *)right);
  return (a < b) - (a > b);
}

static int thread_count(void) {
  return omp_get_max_threads() < MAX_THREADS ? omp_get_max_threads() : MAX_THREADS;
}

static void compile_side_by_side(const unit_list *list, const machine_code_plan *plan) {
  unit **order = (unit **)support_zeroed(list->count, sizeof *order);
  for (size_t i = 0; i < list->count; i++)
    order[i] = &list->units[i];
  qsort((void *)order, list->count, sizeof *order, longest_first);
#pragma omp parallel for schedule(dynamic) num_threads(thread_count())
  for (size_t i = 0; i < list->count; i++) {
    unit *own = order[i];
    own->text = compile_unit(own, list->request->product);
    if (plan->assembles[own->target - targets])
      own->machine_code = machine_code_make(plan, own->target, own->name, own->text);
  }
  free((void *)order);
}

/* With null if there is no image. */
static void replace(value stand_in, value image) {
  LLVMReplaceAllUsesWith(stand_in, image ? image : LLVMConstNull(LLVMTypeOf(stand_in)));
  LLVMDeleteGlobal(stand_in);
}

/* Neighbours share a stream, since they are the same kernel for another target or another type. */
static void link_ptx(const unit_list *list, const machine_code_plan *plan) {
  const char **texts = (const char **)support_zeroed(list->count, sizeof *texts);
  value *stand_ins = (value *)support_zeroed(list->count, sizeof *stand_ins);
  size_t *starts = support_zeroed(list->count + 1, sizeof *starts), stream_count = 0;
  for (size_t i = 0, count = 0, before = SIZE_MAX; i < list->count; i++) {
    const unit *own = &list->units[i];
    if (!is_ptx(own))
      continue;
    if (plan->drops_ptx[own->target - targets]) {
      replace(own->stand_ins.code, NULL);
      continue;
    }
    if (before > MOST_PTX_BEFORE) {
      stream_count++;
      before = 0;
    }
    before += strlen(own->text);
    texts[count] = own->text;
    stand_ins[count] = own->stand_ins.code;
    starts[stream_count] = ++count;
  }
  bytes *streams = support_zeroed(stream_count, sizeof *streams);
#pragma omp parallel for schedule(dynamic) num_threads(thread_count())
  for (size_t i = 0; i < stream_count; i++)
    streams[i] = pack_ptx(texts + starts[i], starts[i + 1] - starts[i]);
  for (size_t i = 0; i < stream_count; i++) {
    value stream = build_string(list->library, streams[i].data, streams[i].size);
    for (size_t kernel = starts[i]; kernel < starts[i + 1]; kernel++) {
      value offset = build_i64((kernel - starts[i]) * sizeof(packed_ptx));
      replace(stand_ins[kernel], LLVMConstGEP2(I8, stream, &offset, 1));
    }
    free(streams[i].data);
  }
  free(streams);
  free(starts);
  free((void *)stand_ins);
  free((void *)texts);
}

static void link_units(const unit_list *list) {
  char *assembly = NULL;
  size_t size = 0;
  FILE *out = support_open_text(&assembly, &size);
  void *defined = NULL;
  for (size_t i = 0; i < list->count; i++) {
    const unit *own = &list->units[i];
    if (is_ptx(own)) {
      bytes code = own->machine_code;
      replace(own->stand_ins.machine_code,
              code.size ? build_string(list->library, code.data, code.size) : NULL);
    } else {
      sharing_append(out, own->text, i, &defined);
    }
  }
  support_close_text(out);
  LLVMSetModuleInlineAsm2(list->library, assembly, size);
  free(assembly);
  tdestroy(defined, free);
}

/* PTX is printed as one module, so only the first kernel keeps its header. */
static void print_units(const unit_list *list) {
  static const char last_of_header[] = ".address_size 64\n";
  for (size_t i = 0; i < list->count; i++) {
    const char *text = list->units[i].text;
    bool follows = i && list->request->product == PRODUCT_PTX;
    fputs(follows ? strstr(text, last_of_header) + strlen(last_of_header) : text, stdout);
  }
}

void units_compile(unit_list *list) {
  machine_code_plan plan = machine_code_prepare(list->request);
  compile_side_by_side(list, &plan);
  if (list->request->product == PRODUCT_LLVM || list->request->product == PRODUCT_PTX) {
    print_units(list);
  } else {
    link_units(list);
    link_ptx(list, &plan);
  }
}
