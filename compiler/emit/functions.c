/* The functions of an operator: its host code, and each kernel for each target. tombola/abi.h has their
 * signatures. Whatever a kernel captures travels as one 64-bit word. */
#include "emit/emit.h"
#include "support.h"
#include <llvm/Config/llvm-config.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_CAPTURE = 2, STEPS_FROM_FRAME = 3 };

static LLVMTypeRef pointer_type(unsigned space) {
  return LLVMPointerType(LLVMInt8Type(), space);
}

static emitter begin(LLVMModuleRef module, const analysis *program, target target, const char *name,
                     LLVMTypeRef type) {
  emitter e = {.program = program,
               .code = program->code,
               .of = program->of,
               .target = target,
               .gpu = target >= TARGET_SM_75,
               .module = module,
               .builder = LLVMCreateBuilder(),
               .prologue = LLVMCreateBuilder(),
               .function = LLVMAddFunction(module, name, type),
               .values = support_zeroed(program->program->length, sizeof(emitted)),
               .team = {build_i32(1), build_i32(0), build_i32(0), build_i32(1), build_i32(1), 1, false},
               .width = 1,
               .lanes = 1};
  build_attribute(e.function, "nounwind", NULL);
  LLVMPositionBuilderAtEnd(e.builder, build_block(&e));
  block body = build_block(&e);
  LLVMPositionBuilderBefore(e.prologue, LLVMBuildBr(e.builder, body));
  LLVMPositionBuilderAtEnd(e.builder, body);
  if (!e.gpu)
    LLVMSetLinkage(e.function, LLVMInternalLinkage);
  return e;
}

static value finish(emitter *e) {
  LLVMDisposeBuilder(e->builder);
  LLVMDisposeBuilder(e->prologue);
  free(e->values);
  return e->function;
}

static value word_at(emitter *e, value words, uint64_t index) {
  return build_element(e, LLVMInt64Type(), words, build_i64(index));
}

static value read_word(emitter *e, value words, uint64_t index) {
  return BUILD(Load2, LLVMInt64Type(), word_at(e, words, index));
}

static void write_word(emitter *e, value words, uint64_t index, ir_ref ref) {
  value x = e->values[ref].lanes;
  if (e->code[ref].opcode != IR_WORKSPACE)
    x = BUILD(ZExt, BUILD(BitCast, x, LLVMIntType(ir_bits(e->code[ref].type))), LLVMInt64Type());
  LLVMBuildStore(e->builder, x, word_at(e, words, index));
}

/* Host code */

#define FRAME_WORD(field) (offsetof(tombola_frame, field) / 8)

/* The plan refuses a total of 2^63 bytes, so the launching run needs no such care. */
static value take_workspace(emitter *e, const ir_instruction *in) {
  unsigned shift = (unsigned)__builtin_ctz(ir_bits(in->type) / 8);
  value count = build_math(e, "llvm.smax", (value[]){e->values[in->a].lanes, build_i64(0)}, 2);
  if (e->planning)
    count = build_math(e, "llvm.umin", (value[]){count, build_i64(UINT64_C(1) << (63 - shift))}, 2);
  value bytes = BUILD(Add, BUILD(Shl, count, build_i64(shift)), build_i64(TOMBOLA_WORKSPACE_ALIGNMENT - 1));
  bytes = BUILD(And, bytes, build_i64(-(uint64_t)TOMBOLA_WORKSPACE_ALIGNMENT));
  value used = read_word(e, e->frame, FRAME_WORD(workspace_used));
  value total =
      e->planning ? build_math(e, "llvm.uadd.sat", (value[]){used, bytes}, 2) : BUILD(Add, used, bytes);
  LLVMBuildStore(e->builder, total, word_at(e, e->frame, FRAME_WORD(workspace_used)));
  return BUILD(Add, read_word(e, e->frame, FRAME_WORD(workspace)), used);
}

static void return_if(emitter *e, value condition, value status) {
  block after = build_if(e, condition);
  LLVMBuildRet(e->builder, status);
  LLVMPositionBuilderAtEnd(e->builder, after ? after : build_block(e));
}

/* One array serves every call that passes words, as the largest decides the size of the stack frame. */
static value outgoing_words(emitter *e, unsigned count) {
  value *words = &e->values[0].first;
  if (!*words)
    *words = LLVMBuildArrayAlloca(e->prologue, LLVMInt64Type(), build_i64(count), "");
  if (LLVMConstIntGetZExtValue(LLVMGetOperand(*words, 0)) < count)
    LLVMSetOperand(*words, 0, build_i64(count));
  return *words;
}

/* Words of the frame are copied from there. Otherwise each would be loaded, spilled and loaded again, in
 * both runs of the host code. */
static void write_gpu_captures(emitter *e, value words, const ir_ref *captures, unsigned count) {
  for (unsigned i = 0, run; i < count; i += run) {
    uint64_t word = analyse_frame_word(e->program, captures[i]);
    for (run = 1; word && i + run < count && analyse_frame_word(e->program, captures[i + run]) == word + run;)
      run++;
    if (word)
      LLVMBuildMemCpy(e->builder, word_at(e, words, FIRST_CAPTURE + i), 8, word_at(e, e->frame, word), 8,
                      build_i64(8ULL * run));
    else
      write_word(e, words, FIRST_CAPTURE + i, captures[i]);
  }
}

/* A CPU's kernel is handed the frame after its captures, and works out for itself what takes only a few cheap
 * steps from there. */
static bool is_in_frame(const analysis *program, ir_ref ref, unsigned steps) {
  const ir_instruction *in = &program->code[ref];
  if (!ref || in->opcode == IR_CONST || analyse_frame_word(program, ref))
    return true;
  bool is_cheap = (in->opcode >= IR_EQ && in->opcode <= IR_LE) || in->opcode == IR_AND ||
                  in->opcode == IR_OR || in->opcode == IR_CONVERT || in->opcode == IR_BITCAST;
  return steps && is_cheap && is_in_frame(program, in->a, steps - 1) &&
         is_in_frame(program, in->b, steps - 1);
}

static void write_cpu_captures(emitter *e, value words, const ir_ref *captures, unsigned count) {
  for (unsigned i = 0; i < count; i++)
    if (!is_in_frame(e->program, captures[i], STEPS_FROM_FRAME))
      write_word(e, words, FIRST_CAPTURE + i, captures[i]);
  LLVMBuildStore(e->builder, e->frame, word_at(e, words, FIRST_CAPTURE + count));
}

static void compute_for_kernel(emitter *e, ir_ref kernel) {
  for (ir_ref ref = kernel + 1; ref < e->of[kernel].end; ref++) {
    ir_ref twin = e->of[ref].hoisted_as;
    if (e->code[ref].opcode == IR_CONST)
      e->values[ref].lanes = emit_constant(e, &e->code[ref]);
    else if (twin)
      e->values[ref].lanes = twin == ref ? emit_computation(e, ref) : e->values[twin].lanes;
  }
}

static void launch(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  unsigned count = 0;
  ir_ref *captures = analyse_captures(e->program, ref, &count);
  bool for_gpu = e->launches_on_gpu;
  value groups = e->values[in->a].lanes, words = outgoing_words(e, FIRST_CAPTURE + count + !for_gpu);
  block after = build_if(e, BUILD(ICmp, LLVMIntSGT, groups, build_i64(0)));
  if (!e->planning) {
    compute_for_kernel(e, ref);
    (for_gpu ? write_gpu_captures : write_cpu_captures)(e, words, captures, count);
  }
  value threads =
      for_gpu ? BUILD(Mul, e->values[in->b].lanes, build_i64(groups_per_block(in))) : build_i64(1);
  value status = build_call(e, "tombola_launch",
                            (value[]){e->frame, e->kernels[ref], groups, threads, build_i64(1), words}, 6);
  return_if(e, BUILD(IsNotNull, status), status);
  build_enter(e, after);
  free(captures);
}

static void refuse(emitter *e, const ir_instruction *in) {
  unsigned count = 0;
  for (ir_ref list = in->a; list; list = e->code[list].b) {
    write_word(e, outgoing_words(e, count + 1), count, e->code[list].a);
    count++;
  }
  const char *text = e->program->program->strings + in->text;
  value arguments[] = {e->frame, build_i32(in->immediate), build_string(e->module, text, strlen(text)),
                       outgoing_words(e, 1)};
  return_if(e, NULL, build_call(e, "tombola_refuse", arguments, 4));
}

void emit_host_instruction(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  switch (in->opcode) {
  case IR_SLOT: e->values[ref].lanes = read_word(e, e->frame, in->immediate); break;
  case IR_SET_SLOT: write_word(e, e->frame, in->immediate, in->a); break;
  case IR_WORKSPACE: e->values[ref].lanes = take_workspace(e, in); break;
  case IR_KERNEL: launch(e, ref); break;
  default:
    if (e->planning)
      refuse(e, in);
  }
}

/* Each run has a copy of its own, and so does only its share: the plan computes no captures, and the
 * launching run repeats no checks. */
static void emit_host_run(emitter *e, bool planning) {
  e->planning = planning;
  emit_region(e, 1, (ir_ref)e->program->program->length);
  LLVMBuildRet(e->builder, build_i32(TOMBOLA_OK));
}

value emit_host(LLVMModuleRef module, const analysis *program, const char *name, const value *kernels,
                bool gpu) {
  LLVMTypeRef frame = pointer_type(0);
  emitter e =
      begin(module, program, TARGET_BASELINE, name, LLVMFunctionType(LLVMInt32Type(), &frame, 1, false));
  e.frame = LLVMGetParam(e.function, 0);
  e.kernels = kernels;
  e.launches_on_gpu = gpu;
  value planning = read_word(&e, e.frame, FRAME_WORD(planning));
  block launching = build_if(&e, LLVMBuildIsNotNull(e.builder, planning, ""));
  emit_host_run(&e, true);
  LLVMPositionBuilderAtEnd(e.builder, launching);
  emit_host_run(&e, false);
  return finish(&e);
}

/* Kernels */

static void receive(emitter *e, ir_ref ref, value word) {
  unsigned type = e->code[ref].type;
  interval range = e->of[ref].range;
  if (e->code[ref].opcode == IR_WORKSPACE)
    word = BUILD(IntToPtr, word, pointer_type(e->gpu ? GLOBAL_SPACE : 0));
  else if (type == IR_BOOL)
    word = BUILD(IsNotNull, BUILD(Trunc, word, LLVMInt32Type()));
  else if (e->gpu && ir_bits(type) == 64 && range.lowest >= 0 && range.highest <= INT32_MAX)
    word = BUILD(ZExt, BUILD(Trunc, word, LLVMInt32Type()), LLVMInt64Type());
  else
    word = BUILD(BitCast, BUILD(Trunc, word, LLVMIntType(ir_bits(type))), build_scalar_type(type));
  e->values[ref].lanes = word;
}

static value compute_from_frame(emitter *e, ir_ref ref, value frame) {
  const ir_instruction *in = &e->code[ref];
  uint64_t word = analyse_frame_word(e->program, ref);
  if (word)
    return read_word(e, frame, word);
  if (in->opcode == IR_CONST)
    return emit_constant(e, in);
  value a = compute_from_frame(e, in->a, frame);
  return emit_arithmetic(e, in, a, in->b ? compute_from_frame(e, in->b, frame) : NULL, NULL);
}

static void receive_captures(emitter *e, const ir_ref *captures, unsigned count) {
  value words = LLVMGetParam(e->function, 0);
  value frame = e->gpu ? NULL : BUILD(Load2, pointer_type(0), word_at(e, words, FIRST_CAPTURE + count));
  for (unsigned i = 0; i < count; i++) {
    if (e->gpu)
      receive(e, captures[i], BUILD(ExtractValue, words, FIRST_CAPTURE + i));
    else if (is_in_frame(e->program, captures[i], STEPS_FROM_FRAME))
      e->values[captures[i]].lanes = compute_from_frame(e, captures[i], frame);
    else
      receive(e, captures[i], read_word(e, words, FIRST_CAPTURE + i));
  }
}

static void run_cpu_groups(emitter *e, ir_ref kernel) {
  static const char *const processors[] = {"x86-64", "x86-64-v3", "x86-64-v4"};
  build_attribute(e->function, "target-cpu", processors[e->target]);
  build_attribute(e->function, "prefer-vector-width", "512");
  /* Otherwise spilled vectors straddle cache lines, in some runs and not in others. */
  build_attribute(e->function, "stackrealign", "");
  counted_loop loop = build_for(e, LLVMGetParam(e->function, 1), LLVMGetParam(e->function, 2), build_i64(1));
  e->values[kernel].lanes = loop.index;
  emit_region(e, kernel + 1, e->of[kernel].end);
  build_end_for(e, loop);
}

/* Tells ptxas the largest block, so that it leaves each thread few enough registers. Up to 256 threads any
 * number fits, and a bound only tempts it to spill for the sake of one more block. */
static void bound_block(emitter *e, uint64_t threads) {
  if (threads <= 256)
    return;
  if (LLVM_VERSION_MAJOR >= 21) {
    char text[16];
    snprintf(text, sizeof text, "%u", (unsigned)threads);
    build_attribute(e->function, "nvvm.maxntid", text);
    return;
  }
  value note[] = {e->function, LLVMMDString("maxntidx", (unsigned)strlen("maxntidx")), build_i32(threads)};
  LLVMAddNamedMetadataOperand(e->module, "nvvm.annotations", LLVMMDNode(note, COUNT_OF(note)));
}

static void run_gpu_group(emitter *e, ir_ref kernel) {
  const ir_instruction *in = &e->code[kernel];
  unsigned packed = groups_per_block(in);
  LLVMSetFunctionCallConv(e->function, LLVMPTXKernelCallConv);
  build_attribute(e->function, "convergent", NULL);
  bound_block(e, in->immediate * packed);

  value thread = warp_register(e, "tid.x"), parameters = LLVMGetParam(e->function, 0);
  const ir_instruction *threads = &e->code[in->b];
  e->team = (team){threads->opcode == IR_CONST ? build_i32(threads->immediate) : warp_register(e, "ntid.x"),
                   thread,
                   build_i32(0),
                   build_i32(UINT32_MAX),
                   build_i32(UINT32_MAX),
                   WARP,
                   packed == 1};
  if (packed > 1) {
    e->team.size = build_i32(WARP);
    e->team.rank = BUILD(URem, thread, e->team.size);
    e->team.copy = BUILD(UDiv, thread, e->team.size);
  }
  if (e->of[kernel].dismisses) {
    e->threads_left = build_local(e, LLVMInt32Type());
    LLVMBuildStore(e->builder, e->team.size, e->threads_left);
  }
  value group = BUILD(Mul, BUILD(ZExt, warp_register(e, "ctaid.x"), LLVMInt64Type()), build_i64(packed));
  group = BUILD(Add, BUILD(Add, group, BUILD(ZExt, e->team.copy, LLVMInt64Type())),
                BUILD(ExtractValue, parameters, 0));
  e->values[kernel].lanes = group;
  block after =
      build_if(e, packed > 1 ? BUILD(ICmp, LLVMIntSLT, group, BUILD(ExtractValue, parameters, 1)) : NULL);
  emit_region(e, kernel + 1, e->of[kernel].end);
  build_enter(e, after);
  warp_wait_for_earlier_launch(e); /* in any case, since the next launch waits for this one alone */
}

value emit_kernel(LLVMModuleRef module, const analysis *program, ir_ref kernel, target target,
                  const char *name) {
  unsigned count = 0;
  ir_ref *captures = analyse_captures(program, kernel, &count);
  bool gpu = target >= TARGET_SM_75;
  LLVMTypeRef parameters[] = {gpu ? LLVMArrayType2(LLVMInt64Type(), FIRST_CAPTURE + count) : pointer_type(0),
                              LLVMInt64Type(), LLVMInt64Type()};
  emitter state =
      begin(module, program, target, name, LLVMFunctionType(LLVMVoidType(), parameters, gpu ? 1 : 3, false));
  emitter *e = &state;
  receive_captures(e, captures, count);
  free(captures);
  for (ir_ref ref = 1; ref < kernel; ref++)
    if (program->code[ref].opcode == IR_CONST)
      e->values[ref].lanes = emit_constant(e, &program->code[ref]);
  (gpu ? run_gpu_group : run_cpu_groups)(e, kernel);
  LLVMBuildRetVoid(e->builder);
  return finish(e);
}
