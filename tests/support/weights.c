/* The weight of a token, as docs/sampling.md defines it, for the models of all samplers. */
#include "support.h"

int model_weight_bits(int64_t n) {
  int bit_length = 0;
  while ((n - 1) >> bit_length > 0)
    bit_length++;
  return 62 - bit_length < 44 ? 62 - bit_length : 44;
}

uint64_t model_weight(float x, float m, float scale, int bits) {
  static const float coefficients[] = {0x1.3cea88p-7F, 0x1.c6b752p-5F, 0x1.ebf9bcp-3F, 0x1.62e42ap-1F, 1};
  float y = (x - m) * scale, k = rintf(y), p = 0x1.5bba14p-10F;
  if (x == -INFINITY || y < -63)
    return 0;
  for (size_t i = 0; i < COUNT_OF(coefficients); i++)
    p = fmaf(p, y - k, coefficients[i]);
  return (uint64_t)ldexpf(p, (int)k + bits);
}
