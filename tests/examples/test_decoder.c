/* The server's decode step, which is a CUDA graph on a GPU, against one plain call on the CPU for each token.
 */
#include "decoder.h"
#include "recording.h"
#include "support.h"

#include <math.h>
#include <string.h>
#include <tombola/ops.h>

static int32_t draw_alone(const float *row, int64_t n, const request *request, const int32_t *text,
                          int length) {
  int32_t token;
  tombola_context *cpu;
  DLTensor logits = TOMBOLA_DENSE(NULL, row, TOMBOLA_F32, 1, n);
  DLTensor history = TOMBOLA_DENSE(NULL, text, TOMBOLA_I32, 1, length);
  DLTensor tokens = TOMBOLA_DENSE(NULL, &token, TOMBOLA_I32, 1);
  REQUIRE_OK(tombola_context_create_cpu(&cpu));
  REQUIRE_OK(tombola_sample(cpu, &(tombola_sample_args){
                                     .logits = &logits,
                                     .tokens = &tokens,
                                     .seed = tombola_uint(request->seed),
                                     .position = tombola_int(length),
                                     .temperature = tombola_float(request->temperature),
                                     .top_k = tombola_int(request->top_k),
                                     .top_p = tombola_float(request->top_p),
                                     .history = &history,
                                     .repetition_penalty = tombola_float(request->repetition_penalty),
                                 }));
  tombola_context_destroy(cpu);
  return token;
}

TEST(changing_batches_give_each_request_its_own_tokens) {
  const recording *gpt2 = read_recording("examples/demo/gpt2.logits");
  test_tensor *logits = TENSOR(TOMBOLA_F32, MAX_BATCH, gpt2->n);
  decoder *decoder = decoder_create(test_context, (char *)logits->dl.data + logits->dl.byte_offset, gpt2->n);
  request requests[SLOTS];
  for (int slot = 0; slot < SLOTS; slot++) {
    requests[slot] = (request){.seed = 90 + (uint64_t)slot,
                               .temperature = (float)(slot % 4) * 0.4F,
                               .top_k = slot % 3 * 20,
                               .top_p = slot % 2 ? 0.9F : 1,
                               .repetition_penalty = 1.01F,
                               .prompt = {slot, 262},
                               .prompt_length = 2};
    decoder_admit(decoder, slot, &requests[slot]);
  }

  for (int step = 0; step < 24; step++) {
    int rows = step % (MAX_BATCH + 1), spoiled = step % 7, slots[MAX_BATCH];
    int32_t expected[MAX_BATCH];
    for (int row = 0; row < rows; row++) {
      int slot = slots[row] = (step + 3 * row) % SLOTS;
      const int32_t *text;
      int length = decoder_text(decoder, slot, &text);
      float *values = (float *)logits->host + row * gpt2->n;
      memcpy(values, gpt2->logits + (slot + length) % gpt2->rows * gpt2->n, (size_t)gpt2->n * sizeof(float));
      expected[row] = row == spoiled ? -1 : draw_alone(values, gpt2->n, &requests[slot], text, length);
      if (row == spoiled)
        values[step] = NAN;
    }
    tensor_upload(logits);
    step_result result = decoder_step(decoder, slots, rows);
    for (int row = 0; row < rows; row++)
      REQUIRE(result.token[row] == expected[row] &&
                  result.status[row] == (row == spoiled ? TOMBOLA_SAMPLE_BAD_LOGIT : 0),
              "step %d, row %d: token %d with status %d, expected %d", step, row, result.token[row],
              result.status[row], expected[row]);
  }
  decoder_destroy(decoder);
}
