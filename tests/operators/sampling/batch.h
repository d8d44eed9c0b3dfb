/* A batch of logits with its requests: made at random or by hand, passed to the operators in a random one of
 * the ways that they allow, and checked against the model. */
#ifndef TOMBOLA_TEST_SAMPLING_BATCH_H
#define TOMBOLA_TEST_SAMPLING_BATCH_H

#include "model.h"

#include <tombola/ops.h>

typedef struct batch {
  int64_t rows, n, request_count;
  test_tensor *logits;
  request *requests;       /* either all have a mask, a bias or a history, with the same room, or none has */
  int64_t *slots;          /* or NULL */
  uint32_t **row_masks;    /* or NULL */
  uint64_t *row_positions; /* or NULL */
} batch;

/* With default requests and random seeds and positions. The logits are left to the caller. */
batch batch_new(tombola_type type, int64_t rows, int64_t n);
/* Row r takes kind `first_kind + r`. */
void batch_fill(batch *b, int64_t first_kind);
/* Makes more or fewer requests than rows, and slots that share, skip and leave out some of them. */
void batch_add_slots(batch *b);

enum { WITH_MASK = 1, WITH_BIAS = 2, WITH_HISTORY = 4, WITH_ALL_EDITS = 7 };
enum { WITH_WINDOW = 8, WITH_ALLOWED = 16, WITH_BANNED = 32, WITH_ROW_MASKS = 64, WITH_EVERY_EDIT = 127 };
/* Random edits for each request, which favour the tokens that matter in the row of the same number. */
void batch_add_edits(batch *b, int edits);
uint32_t *any_mask(int64_t n);
void choose_filters(request *r, int64_t n);

const float *batch_row(const batch *b, int64_t row);
const DLTensor *upload_masks(uint32_t *const *masks, int64_t rows, int64_t n);
/* Uploads the logits and the requests, and returns them as arguments. */
tombola_sample_args batch_upload(const batch *b);

/* Those of the arguments that `sample`'s relatives share. */
#define SHARED_ARGUMENTS(a)                                                                                  \
  .logits = (a).logits, .slot = (a).slot, .temperature = (a).temperature, .top_k = (a).top_k,                \
  .top_p = (a).top_p, .min_p = (a).min_p, .mask = (a).mask, .bias_tokens = (a).bias_tokens,                  \
  .bias_tokens_length = (a).bias_tokens_length, .bias_values = (a).bias_values, .history = (a).history,      \
  .history_length = (a).history_length, .prompt_length = (a).prompt_length,                                  \
  .repetition_penalty = (a).repetition_penalty, .frequency_penalty = (a).frequency_penalty,                  \
  .presence_penalty = (a).presence_penalty, .history_window = (a).history_window,                            \
  .allowed_tokens = (a).allowed_tokens, .allowed_tokens_length = (a).allowed_tokens_length,                  \
  .banned_tokens = (a).banned_tokens, .banned_tokens_length = (a).banned_tokens_length,                      \
  .row_mask = (a).row_mask

/* What the model says of a row. */
typedef struct answer {
  const request *request; /* NULL for a skipped row or a bad slot */
  bool skipped;
  distribution final, raw;
  int64_t token;
  int failed_proposals;
} answer;

/* Checks `sample` with no optional output and with a random choice of them, then `sample_probs` and
 * `logprobs`. */
const answer *batch_check(const batch *b);

/* The tokens of a batch that has no bad row. */
test_tensor *batch_sample(const batch *b);

#endif
