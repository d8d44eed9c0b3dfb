/* The command line. */
#ifndef TOMBOLAC_OPTIONS_H
#define TOMBOLAC_OPTIONS_H

#include <stdbool.h>

/* In the order of tombola_kernel's fields. */
typedef enum target {
  TARGET_BASELINE,
  TARGET_V3,
  TARGET_V4,
  TARGET_SM_75,
  TARGET_SM_90,
  TARGET_CHECKED,
  TARGET_COUNT
} target;

extern const char *const target_names[TARGET_COUNT];

typedef enum product {
  PRODUCT_FILES,
  PRODUCT_IR,
  PRODUCT_LLVM,
  PRODUCT_ASM,
  PRODUCT_PTX,
  PRODUCT_HEADER,
  PRODUCT_REFERENCE,
  PRODUCT_COUNT
} product;

typedef struct options {
  const char **files, **folders;
  int file_count, folder_count;
  const char *output, *name, *prefix, *types;
  bool targets[TARGET_COUNT];
  product product;
  bool hints;
  long time_limit;
} options;

/* Exits after --help, --version or a mistake. */
options options_parse(int count, char **words);

#endif
