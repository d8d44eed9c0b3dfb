/* Serves a few requests that come and go, and prints each one's tokens. They do not depend on the device or
 * on the batches: server cpu|gpu [BATCH] */
#include "decoder.h"

#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/abi.h>
#include <tombola/ops.h>

enum { VOCABULARY = 32000, REQUESTS = 12, FREE = -1 };

/* Request 5 has a negative temperature, which fails it alone. */
static request make_request(int id) {
  return (request){
      .seed = 1000 + (uint64_t)id,
      .temperature = id == 5 ? -1 : (float)(id % 4) * 0.4F,
      .top_k = id % 3 ? 40 : 0,
      .top_p = id % 2 ? 0.9F : 1,
      .repetition_penalty = 1.2F,
      .prompt = {id, 7, 11},
      .prompt_length = 1 + id % 3,
  };
}

/* Stands in for a language model: the logits are noise that depends on the last token. */
static void run_model(tombola_context *context, const decoder *decoder, int slot, float *row) {
  const int32_t *text;
  int length = decoder_text(decoder, slot, &text);
  tombola_generator generator = tombola_generator_from_seed((uint64_t)text[length - 1]);
  DLTensor out = TOMBOLA_DENSE(context, row, TOMBOLA_F32, VOCABULARY);
  must(
      tombola_normal(context, &(tombola_normal_args){.gen = &generator, .out = &out, .std = tombola_int(3)}));
}

/* Prints the request if it is over. */
static int has_ended(const decoder *decoder, int slot, int id, int status, double logprob) {
  const int32_t *text;
  int length = decoder_text(decoder, slot, &text);
  if (status) {
    printf("request %2d failed: %s\n", id, tombola_sample_operator.causes[status - 1]);
  } else if (length == 6 + id % 5) {
    printf("request %2d, log-probability %8.4f:", id, logprob);
    for (int index = 0; index < length; index++)
      printf(" %d", text[index]);
    printf("\n");
  } else {
    return 0;
  }
  return 1;
}

static void serve(tombola_context *context, decoder *decoder, float *logits, int batch) {
  int owner[SLOTS], admitted = 0, ended = 0;
  double logprob[REQUESTS] = {0};
  for (int slot = 0; slot < SLOTS; slot++)
    owner[slot] = FREE;

  for (int step = 0; ended < REQUESTS; step++) {
    int slots[MAX_BATCH], rows = 0;
    for (int turn = 0; turn < SLOTS && rows < batch; turn++) {
      int slot = (3 * step + turn) % SLOTS;
      if (owner[slot] == FREE && admitted < REQUESTS && admitted <= step) {
        request request = make_request(admitted);
        decoder_admit(decoder, slot, &request);
        owner[slot] = admitted++;
      }
      if (owner[slot] != FREE) {
        run_model(context, decoder, slot, logits + (ptrdiff_t)rows * VOCABULARY);
        slots[rows++] = slot;
      }
    }

    step_result result = decoder_step(decoder, slots, rows);
    for (int row = 0; row < rows; row++) {
      int id = owner[slots[row]];
      logprob[id] += result.logprob[row];
      if (has_ended(decoder, slots[row], id, result.status[row], logprob[id])) {
        owner[slots[row]] = FREE;
        ended++;
      }
    }
  }
}

int main(int count, char **words) {
  long batch = count > 2 ? strtol(words[2], NULL, 10) : MAX_BATCH;
  if (count < 2 || (strcmp(words[1], "cpu") != 0 && strcmp(words[1], "gpu") != 0) || batch < 1 ||
      batch > MAX_BATCH)
    errx(2, "usage: server cpu|gpu [1 to %d rows in a batch]", MAX_BATCH);
  tombola_context *context;
  must(words[1][0] == 'g' ? tombola_context_create_cuda(0, &context) : tombola_context_create_cpu(&context));
  void *logits;
  must(tombola_allocate(context, sizeof(float[MAX_BATCH][VOCABULARY]), &logits));
  decoder *decoder = decoder_create(context, logits, VOCABULARY);

  serve(context, decoder, logits, (int)batch);

  decoder_destroy(decoder);
  must(tombola_free(context, logits));
  tombola_context_destroy(context);
}
