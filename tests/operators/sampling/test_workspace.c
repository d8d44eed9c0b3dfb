/* The workspace of `sample`. */
#include "cases.h"

#include <tombola/ops.h>

/* The limit is a tenth of `bytes` a logit. That is the logit's own size, but for 16-bit logits with both
 * edits and raw outputs. */
static const struct variant {
  tombola_type type;
  int64_t top_k; /* negative: one for each row */
  bool edits, raw;
  size_t bytes;
} variants[] =
    {
        {TOMBOLA_F32, 0, false, false, 4},   {TOMBOLA_BF16, 0, false, false, 2},
        {TOMBOLA_BF16, 50, false, false, 2}, {TOMBOLA_BF16, -1, false, true, 2},
        {TOMBOLA_F32, -1, true, false, 4},   {TOMBOLA_BF16, -1, true, false, 2},
        {TOMBOLA_F32, -1, true, true, 4},    {TOMBOLA_BF16, -1, true, true, 3},
},
  *variant;

static size_t sample_workspace(int64_t rows, int64_t n) {
  const DLTensor *integers = SHAPED(TOMBOLA_I32, rows), *floats = SHAPED(TOMBOLA_F32, rows);
  const DLTensor *mask = SHAPED(TOMBOLA_I32, rows, (n + 31) / 32),
                 *history = SHAPED(TOMBOLA_I32, rows, (n + 999) / 1000);
  const DLTensor *top_tokens = SHAPED(TOMBOLA_I32, rows, 5), *top_logprobs = SHAPED(TOMBOLA_F32, rows, 5);
  tombola_sample_args args = {.logits = SHAPED(variant->type, rows, n),
                              .tokens = integers,
                              .seed = tombola_per_row(integers),
                              .position = tombola_int(0),
                              .top_p = tombola_float(0.9)};
  args.top_k = variant->top_k < 0 ? tombola_per_row(integers) : tombola_int(variant->top_k);
  if (variant->edits) {
    args.mask = mask;
    args.history = history;
  }
  if (variant->raw) {
    args.raw_logprob = floats;
    args.raw_top_tokens = top_tokens;
    args.raw_top_logprobs = top_logprobs;
  }
  size_t bytes;
  EXPECT(tombola_sample_workspace_size(test_context, &args, &bytes) == TOMBOLA_OK, "%s",
         tombola_error_message());
  return bytes;
}

TEST_LOOP_ON(sample_needs_little_workspace, COUNT_OF(variants), ON_ONCE | ON_CHECKED_GPU | ON_GPU) {
  BEGIN_CASE(_i);
  variant = &variants[_i];
  expect_modest_workspace(sample_workspace, 8000, variant->bytes, true);
}
