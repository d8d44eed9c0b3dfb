/* The command line. */
#ifndef TOMBOLAC_OPTIONS_H
#define TOMBOLAC_OPTIONS_H

#include "target/table.h"

typedef enum product {
  PRODUCT_FILES,
  PRODUCT_IR,
  PRODUCT_LLVM,
  PRODUCT_ASM,
  PRODUCT_PTX,
  PRODUCT_PLAN,
  PRODUCT_HEADER,
  PRODUCT_REFERENCE,
  PRODUCT_COUNT
} product;

typedef struct options {
  const char **files, **folders;
  int file_count, folder_count;
  const char *output, *name, *prefix, *types;
  const target *targets[MAX_TARGETS]; /* in the order of the table */
  size_t target_count;
  bool wants_machine_code[MAX_TARGETS]; /* by row of the table */
  const char *ptxas;                    /* a path, "none", or null to look for one */
  const target *host;                   /* for host code and descriptors */
  bool checked;
  product product;
  bool hints, lists_targets;
  long time_limit;
} options;

/* Exits after --help, --version or a mistake. */
options options_parse(int count, char **words);

#endif
