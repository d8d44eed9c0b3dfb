/* Conversions between types. f16 and bf16 travel as 16-bit integers, and are converted inline where LLVM
 * would call a library for each element. */
#include "emit/emit.h"
#include <math.h>

#define LIKE(x, number) build_integer_like(x, number)

static value as_f32(emitter *e, value bits) {
  return BUILD(BitCast, bits, build_type_like(bits, F32));
}

static value as_u32(emitter *e, value x) {
  return BUILD(BitCast, x, build_type_like(x, I32));
}

static value is_nan(emitter *e, value x) {
  return BUILD(FCmp, LLVMRealUNO, x, x);
}

static value half_to_f32(emitter *e, unsigned from, value half) {
  value bits = BUILD(ZExt, half, build_type_like(half, I32));
  if (from == TOMBOLA_BF16)
    return as_f32(e, BUILD(Shl, bits, LIKE(bits, 16)));
  if (e->target->converts_f16)
    return BUILD(FPExt, BUILD(BitCast, half, build_type_like(half, F16)), build_type_like(half, F32));
  value magnitude = BUILD(Shl, BUILD(And, bits, LIKE(bits, 0x7fff)), LIKE(bits, 13)),
        unscaled = as_f32(e, magnitude);
  value finite = as_u32(e, BUILD(FMul, unscaled, build_float_like(unscaled, 0x1p112)));
  value special = BUILD(ICmp, LLVMIntUGE, magnitude, LIKE(bits, 0x7c00 << 13));
  value sign = BUILD(Shl, BUILD(And, bits, LIKE(bits, 0x8000)), LIKE(bits, 16));
  return as_f32(
      e, BUILD(Or, sign, BUILD(Select, special, BUILD(Or, magnitude, LIKE(bits, 0x7f800000)), finite)));
}

static value drop_bits_to_nearest_even(emitter *e, value bits, unsigned count) {
  value odd = BUILD(And, BUILD(LShr, bits, LIKE(bits, count)), LIKE(bits, 1));
  return BUILD(LShr, BUILD(Add, BUILD(Add, bits, LIKE(bits, (1U << (count - 1)) - 1)), odd),
               LIKE(bits, count));
}

static value f16_bits_by_hand(emitter *e, value x) {
  value bits = as_u32(e, x), magnitude = BUILD(And, bits, LIKE(bits, 0x7fffffff));
  value normal = drop_bits_to_nearest_even(e, BUILD(Sub, magnitude, LIKE(bits, 112U << 23)), 13);
  /* Adding a half leaves the last place of a subnormal f16 in bit 0, rounded. */
  value shifted = as_u32(e, BUILD(FAdd, as_f32(e, magnitude), build_float_like(x, 0.5)));
  value result = BUILD(Select, BUILD(ICmp, LLVMIntULT, magnitude, LIKE(bits, 113U << 23)),
                       BUILD(Sub, shifted, LIKE(bits, 0x3f000000)), normal);
  result =
      BUILD(Select, BUILD(ICmp, LLVMIntUGE, magnitude, LIKE(bits, 143U << 23)), LIKE(bits, 0x7c00), result);
  value sign = BUILD(And, BUILD(LShr, bits, LIKE(bits, 16)), LIKE(bits, 0x8000));
  return BUILD(Select, is_nan(e, x), LIKE(bits, 0x7e00), BUILD(Or, sign, result));
}

static value f32_to_half(emitter *e, unsigned to, value x) {
  LLVMTypeRef half = build_type_like(x, I16);
  if (to == TOMBOLA_BF16) {
    value rounded = drop_bits_to_nearest_even(e, as_u32(e, x), 16);
    return BUILD(Trunc, BUILD(Select, is_nan(e, x), LIKE(rounded, 0x7fc0), rounded), half);
  }
  if (!e->target->converts_f16)
    return BUILD(Trunc, f16_bits_by_hand(e, x), half);
  return BUILD(BitCast, BUILD(FPTrunc, x, build_type_like(x, F16)), half);
}

static value truncated(emitter *e, unsigned to, value x) {
  LLVMTypeRef type = build_type_like(x, build_scalar_type(to));
  return BUILD(Freeze, ir_is_signed(to) ? BUILD(FPToSI, x, type) : BUILD(FPToUI, x, type));
}

/* llvm.fptosi.sat would be scalarised on x86. */
static value saturated(emitter *e, unsigned to, value x) {
  unsigned value_bits = ir_bits(to) - ir_is_signed(to);
  uint64_t highest = UINT64_MAX >> (64 - value_bits);
  double limit = ldexp(1, (int)value_bits);
  value result = truncated(e, to, x);
  result =
      BUILD(Select, BUILD(FCmp, LLVMRealOGE, x, build_float_like(x, limit)), LIKE(result, highest), result);
  if (!ir_is_signed(to))
    return BUILD(Select, BUILD(FCmp, LLVMRealULE, x, build_float_like(x, 0)), LIKE(result, 0), result);
  result =
      BUILD(Select, BUILD(FCmp, LLVMRealOLE, x, build_float_like(x, -limit)), LIKE(result, ~highest), result);
  return BUILD(Select, is_nan(e, x), LIKE(result, 0), result);
}

static value canonical(emitter *e, unsigned type, value x) {
  value bits = BUILD(BitCast, x, build_type_like(x, INTEGER(ir_bits(type))));
  uint64_t infinity = type == TOMBOLA_F16    ? 0x7c00
                      : type == TOMBOLA_BF16 ? 0x7f80
                      : type == TOMBOLA_F32  ? 0x7f800000
                                             : 0x7ffULL << 52;
  value nan = ir_is_half(type)
                  ? BUILD(ICmp, LLVMIntUGT, BUILD(And, bits, LIKE(bits, 0x7fff)), LIKE(bits, infinity))
                  : is_nan(e, x);
  return BUILD(BitCast, BUILD(Select, nan, LIKE(bits, infinity | infinity >> 1), bits), LLVMTypeOf(x));
}

value emit_conversion(emitter *e, const ir_instruction *in, value x) {
  unsigned from = e->code[in->a].type, to = in->type;
  LLVMTypeRef type = build_type_like(x, build_scalar_type(to));
  if (in->opcode == IR_BITCAST)
    return BUILD(BitCast, x, type);
  if (in->opcode == IR_CANONICAL)
    return canonical(e, to, x);
  if (in->opcode == IR_TRUNCATE)
    return truncated(e, to, x);
  if (ir_is_half(from))
    return half_to_f32(e, from, x);
  if (ir_is_half(to))
    return f32_to_half(e, to, x);
  if (ir_is_float(from))
    return ir_is_float(to) ? BUILD(FPCast, x, type) : saturated(e, to, x);
  if (ir_is_float(to))
    return ir_is_signed(from) ? BUILD(SIToFP, x, type) : BUILD(UIToFP, x, type);
  return BUILD(IntCast2, x, type, ir_is_signed(from));
}
