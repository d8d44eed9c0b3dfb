/* The sampling half of an inference server. Requests live in slots, and each step decodes any of them. */
#ifndef DECODER_H
#define DECODER_H

#include <tombola/tombola.h>

enum { SLOTS = 8, MAX_BATCH = 4, MAX_LENGTH = 32 };

typedef struct request {
  uint64_t seed;
  float temperature, top_p, repetition_penalty;
  int32_t top_k, prompt_length;
  int32_t prompt[MAX_LENGTH];
} request;

/* For each row of a batch. A row whose status is not 0 has no token, and the others are not affected. */
typedef struct step_result {
  int32_t token[MAX_BATCH], status[MAX_BATCH];
  float logprob[MAX_BATCH];
} step_result;

typedef struct decoder decoder;

/* `logits` is where the model leaves MAX_BATCH rows of f32 on the context's device. On a GPU the context gets
 * a stream of the decoder's, on which the model should run too. */
decoder *decoder_create(tombola_context *context, void *logits, int64_t vocabulary);
void decoder_destroy(decoder *decoder);

void decoder_admit(decoder *decoder, int slot, const request *request);
/* Row r of the logits belongs to slots[r], which must have room for another token. */
step_result decoder_step(decoder *decoder, const int *slots, int rows);
/* Gives the length of the prompt and the output so far. */
int decoder_text(const decoder *decoder, int slot, const int32_t **tokens);

/* Ends the program, with the message, on a failure. */
void must(tombola_status status);

#endif
