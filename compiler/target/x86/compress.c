/* Compressing stores. In `list[count:add(1)] = x` under a mask, the lanes that are on go to consecutive
 * places. So they are packed together in a register and written at once, where a scatter would write one at a
 * time:
 *
 *   x  a b c d e    mask  0 1 0 1 1    stored  b d e */
#include "target/x86/x86.h"

enum { AVX2_LANES = 8 };

/* The SCAN that an offset follows at a uniform distance, or 0. */
static ir_ref count_behind(const emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  if (!e->of[ref].spread)
    return 0;
  if (in->opcode == IR_CONVERT && e->code[in->a].type == TOMBOLA_I32 && in->type == TOMBOLA_I64)
    return emit_counts_lanes(e, in->a) ? in->a : 0;
  if (in->opcode == IR_ADD && (!e->of[in->a].spread || !e->of[in->b].spread))
    return count_behind(e, e->of[in->a].spread ? in->a : in->b);
  return emit_counts_lanes(e, ref) ? ref : 0;
}

bool x86_can_compress(const emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  bool can_mask = x86_is_avx512(e) || (x86_is_avx2(e) && ir_bits(in->type) == 32);
  return can_mask && e->lanes > 1 && in->opcode == IR_STORE && in->immediate == 1 && count_behind(e, in->b);
}

/* The offset of the first lane that was counted. */
static value first_offset(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  if (!e->of[ref].spread)
    return e->values[ref].lanes;
  if (in->opcode == IR_SCAN)
    return e->values[ref].first;
  if (in->opcode == IR_CONVERT)
    return BUILD(SExt, first_offset(e, in->a), I64);
  return BUILD(Add, first_offset(e, in->a), first_offset(e, in->b));
}

static value as_bits(emitter *e, value mask, LLVMTypeRef type) {
  return BUILD(ZExt, BUILD(BitCast, mask, INTEGER(build_lane_count(mask))), type);
}

/* For each mask, the numbers of the lanes that are on, a byte each. */
static value lane_table(emitter *e) {
  value table = LLVMGetNamedGlobal(e->module, "lanes_on"), entries[1 << AVX2_LANES];
  if (table)
    return table;
  for (unsigned bits = 0; bits < 1 << AVX2_LANES; bits++) {
    uint64_t lanes = 0;
    for (unsigned lane = AVX2_LANES; lane-- > 0;)
      lanes = bits >> lane & 1 ? lanes << 8 | lane : lanes;
    entries[bits] = build_i64(lanes);
  }
  table = build_constant(e->module, LLVMConstArray2(I64, entries, 1 << AVX2_LANES));
  LLVMSetValueName(table, "lanes_on");
  return table;
}

/* AVX2 permutes by an entry of that table. */
static value packed_by_table(emitter *e, value x, value mask) {
  LLVMTypeRef index = I64, words = build_type_like(x, I32);
  value table = lane_table(e);
  value entry = BUILD(Load2, index, build_element(e, index, table, as_bits(e, mask, index)));
  value arguments[] = {BUILD(BitCast, x, words),
                       BUILD(ZExt, BUILD(BitCast, entry, build_type_like(x, I8)), words)};
  return BUILD(BitCast, build_intrinsic(e, "llvm.x86.avx2.permd", NULL, 0, arguments, 2), LLVMTypeOf(x));
}

/* Narrow elements are widened, as x86-64-v4 packs only 32 and 64 bits. */
static value packed(emitter *e, value x, value mask, unsigned bits) {
  if (x86_is_avx2(e))
    return packed_by_table(e, x, mask);
  LLVMTypeRef type = LLVMTypeOf(x);
  if (bits < 32)
    x = BUILD(ZExt, x, build_type_like(x, I32));
  x = build_math(e, "llvm.x86.avx512.mask.compress", (value[]){x, x, mask}, 3);
  return bits < 32 ? BUILD(Trunc, x, type) : x;
}

/* Where the lanes of `stored` land when those of `counted` are packed. A null `stored` stands for them all.
 */
static value packed_mask(emitter *e, value stored, value counted) {
  LLVMTypeRef word = I32;
  unsigned lanes = build_lane_count(counted);
  if (x86_is_avx512(e)) {
    value masks[] = {as_bits(e, stored ? stored : counted, word), as_bits(e, counted, word)};
    value places = build_intrinsic(e, "llvm.x86.bmi.pext.32", NULL, 0, masks, 2);
    return BUILD(BitCast, BUILD(Trunc, places, INTEGER(lanes)), LLVMTypeOf(counted));
  }
  value filled = build_first_lanes(e, build_lanes_on(e, counted, word), lanes);
  if (!stored)
    return filled;
  value moved = packed_by_table(e, BUILD(SExt, stored, build_type_like(stored, word)), counted);
  return BUILD(And, filled, BUILD(IsNotNull, moved));
}

/* Masked stores are slow on AMD's cores, and scratch that is only appended to can take a whole register. */
static bool needs_no_mask(const emitter *e, const ir_instruction *buffer) {
  return x86_is_avx2(e) && buffer->opcode == IR_SCRATCH && IR_SCRATCH_APPENDED(buffer->immediate);
}

/* A register with no lane on must spoil nothing, and goes to the scratch's spare end. */
static void store_whole_register(emitter *e, const ir_instruction *in, value offset, value data, value mask) {
  value spare = build_i64(IR_SCRATCH_LENGTH(e->code[in->a].immediate) - AVX2_LANES);
  offset = BUILD(Select, build_any(e, mask), offset, spare);
  value address = build_element(e, build_scalar_type(in->type), e->values[in->a].lanes, offset);
  LLVMSetAlignment(LLVMBuildStore(e->builder, data, address), sizeof(uint32_t));
}

void x86_compress(emitter *e, ir_ref ref) {
  const ir_instruction *in = &e->code[ref];
  unsigned bits = ir_bits(in->type), piece = e->target->register_lanes / (bits == 64 ? 2 : 1);
  value counted = e->values[count_behind(e, in->b)].counted, stored = e->mask == counted ? NULL : e->mask;
  value data = emit_operand(e, in->c, e->lanes), offset = first_offset(e, in->b);
  if (!counted)
    counted = LLVMConstAllOnes(LLVMVectorType(I1, e->lanes));
  for (unsigned first = 0; first < e->lanes; first += piece) {
    value own = build_slice(e, counted, first, piece, 1);
    if (!stored && needs_no_mask(e, &e->code[in->a]))
      store_whole_register(e, in, offset, packed(e, build_slice(e, data, first, piece, 1), own, bits), own);
    else
      cpu_masked_store(e, build_element(e, build_scalar_type(in->type), e->values[in->a].lanes, offset),
                       packed(e, build_slice(e, data, first, piece, 1), own, bits), bits / 8,
                       packed_mask(e, stored ? build_slice(e, stored, first, piece, 1) : NULL, own));
    offset = BUILD(Add, offset, build_lanes_on(e, own, I64));
  }
}
