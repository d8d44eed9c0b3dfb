/* What AVX2 and AVX-512 do better than the portable code of target/cpu. */
#ifndef TOMBOLAC_X86_H
#define TOMBOLAC_X86_H

#include "target/cpu/cpu.h"

static inline bool x86_is_avx2(const emitter *e) {
  return e->target->level == TOMBOLA_CPU_V3;
}

static inline bool x86_is_avx512(const emitter *e) {
  return e->target->level == TOMBOLA_CPU_V4;
}

/* multiply_avx2.c */
value avx2_product_half(emitter *e, value a, value b, bool high);
value avx2_interleave_words(emitter *e, const value *parts); /* four */

/* multiply_avx512.c */
value avx512_product_half(emitter *e, value a, value b, bool high);
value avx512_interleave_halves(emitter *e,
                               const value *parts); /* four; null unless they come from products */

/* compress.c */
bool x86_can_compress(const emitter *e, ir_ref ref);
void x86_compress(emitter *e, ir_ref ref);

#endif
