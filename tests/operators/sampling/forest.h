/* A call of `sample_speculative`: trees of drafts made at random, and the check of every output against a
 * model that samples one token at a time. */
#ifndef TOMBOLA_TEST_SAMPLING_FOREST_H
#define TOMBOLA_TEST_SAMPLING_FOREST_H

#include "batch.h"

typedef enum forest_kind { CHAINS, TREES, SAMPLED_CHAINS } forest_kind;

typedef struct forest {
  batch b; /* its `row_masks` are the argument `mask` */
  int64_t groups, steps;
  int64_t *first_row, *drafts;
  int64_t *parents, *slots;  /* or NULL */
  test_tensor *draft_logits; /* or NULL */
  cause *planted;            /* for each group, a fault of its layout that the test has made */
} forest;

/* Groups of `least` to `most` rows, and default requests. The logits and the drafts are left to the caller.
 */
forest forest_new(tombola_type type, forest_kind kind, int64_t groups, int64_t least, int64_t most,
                  int64_t n);
/* Fewer or more requests than groups, and slots that share and skip some. */
void forest_add_slots(forest *f);
/* Fills both kinds of logits. */
void forest_fill(forest *f, int64_t first_kind);
/* Makes drafts that would pass, or with `misses` some that are wrong or negative. */
void forest_draft(forest *f, bool misses);

/* What a group must get. */
typedef struct outcome {
  bool skipped;
  cause cause;
  int64_t count, *tokens, *path;
  distribution *final, *raw; /* of each step */
} outcome;

const outcome *forest_check(const forest *f, bool with_reports);

#endif
