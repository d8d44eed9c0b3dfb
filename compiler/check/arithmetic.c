/* What each opcode without an effect computes. This is the definition that the back ends are tested against,
 * so it is written the plain way and shares nothing with them. */
#include "machine.h"

#include <math.h>
#include <string.h>

static float as_float(uint64_t bits) {
  uint32_t low = (uint32_t)bits;
  float number;
  memcpy(&number, &low, sizeof number);
  return number;
}

static double as_double(uint64_t bits) {
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static uint64_t float_bits(float number) {
  uint32_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

static uint64_t double_bits(double number) {
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits;
}

static uint64_t low_bits(unsigned type, uint64_t bits) {
  return ir_bits(type) < 64 ? bits & ((UINT64_C(1) << ir_bits(type)) - 1) : bits;
}

uint64_t tombola_check_wrap(unsigned type, uint64_t bits) {
  uint64_t sign = ir_is_signed(type) ? UINT64_C(1) << (ir_bits(type) - 1) : 0;
  return (low_bits(type, bits) ^ sign) - sign;
}

static uint64_t highest(unsigned type) {
  return low_bits(type, UINT64_MAX) >> ir_is_signed(type);
}

static uint64_t lowest(unsigned type) {
  return ir_is_signed(type) ? ~highest(type) : 0;
}

/* The two 16-bit formats. A finite magnitude is a count of units, where the unit doubles with each step of
 * the exponent field after the first. */
typedef struct half_format {
  int fraction_bits, least_unit;
  unsigned infinity;
} half_format;

static half_format format_of(unsigned type) {
  return type == TOMBOLA_F16 ? (half_format){10, -24, 0x7c00} : (half_format){7, -133, 0x7f80};
}

static double widen_half(unsigned type, uint64_t bits) {
  half_format format = format_of(type);
  unsigned magnitude = bits & 0x7fff;
  double number = magnitude == format.infinity ? INFINITY : NAN;
  if (magnitude < format.infinity) {
    unsigned field = magnitude >> format.fraction_bits;
    unsigned doublings = field ? field - 1 : 0;
    number = ldexp(magnitude - (doublings << format.fraction_bits), format.least_unit + (int)doublings);
  }
  return bits & 0x8000 ? -number : number;
}

static uint64_t narrow_half(unsigned type, double number) {
  half_format format = format_of(type);
  unsigned sign = signbit(number) ? 0x8000 : 0;
  if (isnan(number))
    return format.infinity | 1U << (format.fraction_bits - 1);
  if (isinf(number) || number == 0)
    return sign | (number == 0 ? 0 : format.infinity);
  int unit = ilogb(number) - format.fraction_bits;
  if (unit < format.least_unit)
    unit = format.least_unit;
  unsigned magnitude = (unsigned)nearbyint(ldexp(fabs(number), -unit)) +
                       ((unsigned)(unit - format.least_unit) << format.fraction_bits);
  return sign | (magnitude < format.infinity ? magnitude : format.infinity);
}

double tombola_check_number(unsigned type, uint64_t bits) {
  if (ir_is_half(type))
    return widen_half(type, bits);
  return type == TOMBOLA_F32 ? (double)as_float(bits) : as_double(bits);
}

static uint64_t encode(unsigned type, double number) {
  if (ir_is_half(type))
    return narrow_half(type, number);
  return type == TOMBOLA_F32 ? float_bits((float)number) : double_bits(number);
}

bool tombola_check_is_nan(unsigned type, uint64_t bits) {
  return (ir_is_float(type) || ir_is_half(type)) && isnan(tombola_check_number(type, bits));
}

bool tombola_check_fits(unsigned type, double number) {
  double limit = ldexp(1, (int)ir_bits(type) - ir_is_signed(type));
  return trunc(number) < limit && trunc(number) >= (ir_is_signed(type) ? -limit : 0);
}

static uint64_t float_to_integer(unsigned type, double number) {
  if (isnan(number))
    return 0;
  if (!tombola_check_fits(type, number))
    return number < 0 ? lowest(type) : highest(type);
  return ir_is_signed(type) ? (uint64_t)(int64_t)number : (uint64_t)number;
}

static uint64_t convert(unsigned type, unsigned source, uint64_t a) {
  if (ir_is_float(source) || ir_is_half(source)) {
    double number = tombola_check_number(source, a);
    return ir_is_integer(type) ? float_to_integer(type, number) : encode(type, number);
  }
  /* Going by way of a double would round twice. */
  if (type == TOMBOLA_F32)
    return float_bits(ir_is_signed(source) ? (float)(int64_t)a : (float)a);
  if (type == TOMBOLA_F64)
    return double_bits(ir_is_signed(source) ? (double)(int64_t)a : (double)a);
  return tombola_check_wrap(type, a);
}

static bool less(unsigned type, uint64_t a, uint64_t b) {
  if (ir_is_float(type))
    return tombola_check_number(type, a) < tombola_check_number(type, b);
  return ir_is_signed(type) ? (int64_t)a < (int64_t)b : a < b;
}

static bool equal(unsigned type, uint64_t a, uint64_t b) {
  return ir_is_float(type) ? tombola_check_number(type, a) == tombola_check_number(type, b) : a == b;
}

static uint64_t divide(unsigned type, uint64_t a, uint64_t b) {
  if (b == 0)
    return 0;
  if (!ir_is_signed(type))
    return a / b;
  if (b == UINT64_MAX)
    return 0 - a;
  int64_t x = (int64_t)a;
  int64_t y = (int64_t)b;
  return (uint64_t)(x / y - (x % y != 0 && (x < 0) != (y < 0)));
}

static uint64_t multiply_high(unsigned type, uint64_t a, uint64_t b) {
  if (ir_is_signed(type))
    return (uint64_t)((__int128_t)(int64_t)a * (int64_t)b >> ir_bits(type));
  return (uint64_t)((__uint128_t)a * b >> ir_bits(type));
}

/* The result still has to be wrapped. */
static uint64_t integer_operation(unsigned opcode, unsigned type, uint64_t a, uint64_t b) {
  unsigned width = ir_bits(type);
  unsigned count = (unsigned)b & (width - 1);
  uint64_t low = low_bits(type, a);
  switch (opcode) {
  case IR_ADD: return a + b;
  case IR_SUB: return a - b;
  case IR_MUL:
  case IR_MUL_LOW: return a * b;
  case IR_MUL_HIGH: return multiply_high(type, a, b);
  case IR_DIV: return divide(type, a, b);
  case IR_MOD: return a - divide(type, a, b) * b;
  case IR_NEG: return 0 - a;
  case IR_ABS: return less(type, a, 0) ? 0 - a : a;
  case IR_AND: return a & b;
  case IR_OR: return a | b;
  case IR_XOR: return a ^ b;
  case IR_SHL: return a << count;
  case IR_SHR: return less(type, a, 0) ? ~(~a >> count) : a >> count;
  case IR_ROTL: return count ? low << count | low >> (width - count) : low;
  case IR_POPCOUNT: return (uint64_t)__builtin_popcountll(low);
  default: return low ? (uint64_t)__builtin_clzll(low) - (64 - width) : width;
  }
}

/* A double has more than twice the precision of a float, so for f32 the second rounding changes nothing. FMA
 * is the exception. */
static uint64_t float_operation(const ir_instruction *instruction, uint64_t a, uint64_t b, uint64_t c) {
  static double (*const approximated[])(double) = {
      [IR_SIN] = sin, [IR_COS] = cos, [IR_LOG2] = log2, [IR_EXP2] = exp2};
  unsigned type = instruction->type;
  double x = tombola_check_number(type, a);
  double y = tombola_check_number(type, b);
  switch (instruction->opcode) {
  case IR_ADD: return encode(type, x + y);
  case IR_SUB: return encode(type, x - y);
  case IR_MUL: return encode(type, x * y);
  case IR_DIV: return encode(type, x / y);
  case IR_NEG: return encode(type, -x);
  case IR_ABS: return encode(type, fabs(x));
  case IR_SQRT: return encode(type, sqrt(x));
  case IR_FLOOR: return encode(type, floor(x));
  case IR_ROUND: return encode(type, nearbyint(x));
  case IR_APPROXIMATE: return encode(type, approximated[instruction->immediate](x));
  default:
    if (type == TOMBOLA_F32)
      return float_bits(fmaf(as_float(a), as_float(b), as_float(c)));
    return double_bits(fma(x, y, as_double(c)));
  }
}

uint64_t tombola_check_evaluate(const ir_instruction *instruction, unsigned source, uint64_t a, uint64_t b,
                                uint64_t c) {
  unsigned type = instruction->type;
  switch (instruction->opcode) {
  case IR_EQ: return equal(source, a, b);
  case IR_NE: return !equal(source, a, b);
  case IR_LT: return less(source, a, b);
  case IR_LE: return less(source, a, b) || equal(source, a, b);
  case IR_MIN: return less(type, a, b) ? a : b;
  case IR_MAX: return less(type, b, a) ? a : b;
  case IR_CONVERT:
  case IR_TRUNCATE: return convert(type, source, a);
  case IR_BITCAST: return tombola_check_wrap(type, a);
  case IR_RARELY: return a;
  case IR_CANONICAL: return tombola_check_is_nan(type, a) ? encode(type, NAN) : a;
  default:
    if (ir_is_float(type))
      return float_operation(instruction, a, b, c);
    return tombola_check_wrap(type, integer_operation(instruction->opcode, type, a, b));
  }
}

uint64_t tombola_check_identity(ir_combine combine, unsigned type) {
  if (combine == IR_MINIMUM)
    return ir_is_float(type) ? encode(type, INFINITY) : highest(type);
  if (combine == IR_MAXIMUM)
    return ir_is_float(type) ? encode(type, -INFINITY) : lowest(type);
  return 0;
}

uint64_t tombola_check_combine(ir_combine combine, unsigned type, uint64_t total, uint64_t value) {
  if (combine == IR_SUM || combine == IR_RUNNING)
    return tombola_check_wrap(type, total + value);
  if (combine == IR_UNION)
    return total | value;
  if (tombola_check_is_nan(type, value))
    return value;
  if (equal(type, value, 0))
    value = 0; /* for -0 */
  return (combine == IR_MINIMUM ? less(type, value, total) : less(type, total, value)) ? value : total;
}
