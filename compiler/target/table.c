/* Every target. A new generation of a known family is a row here. A new family is also a folder beside this
 * file, which fills in a `struct backend`. */
#include "target/table.h"

#include "analysis/analysis.h"
#include "support.h"
#include <string.h>

extern const struct backend x86_backend, arm64_backend, nvptx_backend;

const device devices[] = {
    {.gpu = false, .warp = 1, .scratch_bytes = MAX_SCRATCH_BYTES},
    {.gpu = true, .warp = WARP, .scratch_bytes = MAX_SCRATCH_BYTES},
};

#define X86 .device = &devices[0], .backend = &x86_backend, .triple = "x86_64-pc-linux-gnu", .features = ""
#define NVPTX                                                                                                \
  .device = &devices[1], .backend = &nvptx_backend, .triple = "nvptx64-nvidia-cuda", .converts_f16 = true
#define FROM_AMPERE NVPTX, .converts_bf16 = true, .reduces_in_warp = true, .extremes_keep_nan = true
#define AMPERE FROM_AMPERE, .max_blocks = 1
#define HOPPER                                                                                               \
  FROM_AMPERE, .processor = "sm_90", .features = "+ptx81", .overlaps_launches = true, .max_blocks = 16

/* Within a family, by rising level. A GPU's features name the oldest PTX that has the instructions we use,
 * so that the oldest drivers take it. */
// clang-format off
const target targets[] = {
    {"baseline", X86, .processor = "x86-64", .level = TOMBOLA_CPU_BASELINE, .by_default = true,
     .register_lanes = 1},
    {"v3", X86, .processor = "x86-64-v3", .level = TOMBOLA_CPU_V3, .by_default = true,
     .sign = "+avx2", .register_lanes = 8, .converts_f16 = true, .has_wide_masks = true},
    {"v4", X86, .processor = "x86-64-v4", .level = TOMBOLA_CPU_V4, .by_default = true,
     .sign = "+avx512vl", .register_lanes = 16, .converts_f16 = true, .masks_every_access = true},

    /* A pair of NEON's 32 registers counts as one. That gives as many as AVX2 has, and two chains of work. */
    {"arm64", .device = &devices[0], .backend = &arm64_backend, .triple = "aarch64-unknown-linux-gnu",
     .processor = "generic", .features = "+neon", .level = TOMBOLA_CPU_BASELINE, .by_default = true,
     .register_lanes = 8, .converts_f16 = true},

    {"sm_75", NVPTX, .processor = "sm_75", .features = "+ptx64", .level = 75, .oldest_ptxas = 1100,
     .by_default = true, .max_blocks = 1},
    {"sm_80", AMPERE, .processor = "sm_80", .features = "+ptx70", .level = 80, .oldest_ptxas = 1100},
    {"sm_86", AMPERE, .processor = "sm_86", .features = "+ptx71", .level = 86, .oldest_ptxas = 1101},
    {"sm_89", AMPERE, .processor = "sm_89", .features = "+ptx78", .level = 89, .oldest_ptxas = 1108},
    {"sm_90", HOPPER, .level = 90, .oldest_ptxas = 1201, .by_default = true},
    /* Blackwell adds no instruction that we use, so ptxas makes its machine code from Hopper's dialect. */
    {"sm_100", HOPPER, .level = 100, .oldest_ptxas = 1208},
    {"sm_120", HOPPER, .level = 120, .oldest_ptxas = 1208},
};
// clang-format on

const size_t target_count = COUNT_OF(targets);
_Static_assert(COUNT_OF(targets) <= MAX_TARGETS, "raise MAX_TARGETS");

const target *target_named(const char *name) {
  for (const target *row = targets; row < targets + target_count; row++)
    if (strcmp(row->name, name) == 0)
      return row;
  return NULL;
}

const target *target_for_host(const target *cpu) {
  const target *row = targets;
  while (row->backend != cpu->backend)
    row++;
  return row;
}
