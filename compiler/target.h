/* What the compiler knows about a target. The targets themselves are the rows of target/table.c. */
#ifndef TOMBOLAC_TARGET_H
#define TOMBOLAC_TARGET_H

#include <stdbool.h>

/* What all CPUs, or all GPUs, have in common. A body is staged once for each, and sees this as `target`. */
typedef struct device {
  bool gpu;
  unsigned warp;          /* threads that run in step */
  unsigned scratch_bytes; /* the most that a kernel may have */
} device;

typedef struct target {
  const char *name; /* for --targets */
  const device *device;
  const struct backend *backend;             /* its family's code generation: see emit/emitter.h */
  const char *triple, *processor, *features; /* as LLVM names them */
  unsigned level;                            /* for the runtime: see tombola_code */
  bool by_default;                           /* it is compiled when there is no --targets */
  bool converts_f16, converts_bf16;          /* to and from f32, in one instruction */

  /* CPUs */
  const char *sign; /* for --targets native: the feature, as LLVM names it, of processors that run it */
  unsigned register_lanes; /* 32-bit lanes in a vector register; 1 gives scalar code */
  bool masks_every_access; /* of any element type, so a sweep's tail needs no scalar code */
  bool has_wide_masks;     /* a mask is a vector of eight 32-bit lanes, like any other */

  /* GPUs */
  unsigned oldest_ptxas;  /* that assembles it: 1208 for CUDA 12.8 */
  bool reduces_in_warp;   /* redux.sync */
  bool extremes_keep_nan; /* min.NaN and max.NaN */
  bool overlaps_launches; /* griddepcontrol */
  unsigned max_blocks;    /* in a thread-block cluster; 1 without clusters */
} target;

#endif
