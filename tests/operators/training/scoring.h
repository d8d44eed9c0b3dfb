/* Rows as a trainer has them: with a temperature, perhaps a mask, and some targets each. */
#ifndef TOMBOLA_TEST_TRAINING_SCORING_H
#define TOMBOLA_TEST_TRAINING_SCORING_H

#include "batch.h"

typedef struct scoring {
  batch batch;
  int64_t rows, n, columns;
  test_tensor *logits, *temperature, *seed, *mask, *targets; /* uploaded; the mask may be NULL */
} scoring;

/* Targets are often the best token, padding, or the one before. */
scoring scoring_new(int64_t rows, int64_t n, bool may_be_greedy);
distribution scoring_model(const scoring *s, int64_t row);
/* The columns from `first` on of a matrix, as a view. */
const DLTensor *columns_of(const test_tensor *matrix, int64_t first, int64_t count);

#endif
