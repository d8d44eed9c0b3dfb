/* All that the runtime knows of each family of processors: its levels, and its floating-point mode. */
#include "runtime.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <xmmintrin.h>

enum {
  MXCSR_FLAGS = 0x3f,
  MXCSR_IEEE = 0x1f80, /* round to nearest, keep subnormals, trap nothing */
  XCR0_AVX = 0x06,
  XCR0_AVX512 = 0xe6,
};

static bool has(unsigned bits, unsigned wanted) {
  return (bits & wanted) == wanted;
}

/* The levels are those of the x86-64 psABI. */
tombola_cpu_level tombola__processor_level(void) {
  unsigned basic = 0, structured = 0, extended = 0, enabled, a, b, c, d;
  __get_cpuid(1, &a, &b, &basic, &d);
  __get_cpuid_count(7, 0, &a, &structured, &c, &d);
  __get_cpuid(0x80000001, &a, &b, &extended, &d);
  if (!has(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT | bit_CMPXCHG16B | bit_MOVBE |
                      bit_OSXSAVE | bit_AVX | bit_F16C | bit_FMA) ||
      !has(structured, bit_AVX2 | bit_BMI | bit_BMI2) || !has(extended, bit_LAHF_LM | bit_LZCNT))
    return TOMBOLA_CPU_BASELINE;
  __asm__ volatile("xgetbv" : "=a"(enabled), "=d"(d) : "c"(0));
  if (has(enabled, XCR0_AVX512) &&
      has(structured, bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL))
    return TOMBOLA_CPU_V4;
  return has(enabled, XCR0_AVX) ? TOMBOLA_CPU_V3 : TOMBOLA_CPU_BASELINE;
}

unsigned tombola__enter_ieee_mode(void) {
  unsigned saved = _mm_getcsr();
  if ((saved & ~MXCSR_FLAGS) != MXCSR_IEEE)
    _mm_setcsr(MXCSR_IEEE);
  return saved;
}

void tombola__leave_ieee_mode(unsigned saved) {
  if ((saved & ~MXCSR_FLAGS) != MXCSR_IEEE)
    _mm_setcsr(saved);
}

#elif defined(__aarch64__)

/* NEON is part of the baseline. */
tombola_cpu_level tombola__processor_level(void) {
  return TOMBOLA_CPU_BASELINE;
}

static void set_fpcr(uint64_t mode) {
  __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

/* With no bit set, FPCR rounds to nearest, keeps subnormals, has IEEE's f16 and traps nothing. */
unsigned tombola__enter_ieee_mode(void) {
  uint64_t saved;
  __asm__ volatile("mrs %0, fpcr" : "=r"(saved));
  if (saved)
    set_fpcr(0);
  return (unsigned)saved;
}

void tombola__leave_ieee_mode(unsigned saved) {
  if (saved)
    set_fpcr(saved);
}

#else
#error "Tombola runs on x86-64 and AArch64"
#endif
