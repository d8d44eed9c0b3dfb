/* Whatever changes between steps is in tensors, so one CUDA graph serves every batch: rows past the batch
 * have slot -1 and are skipped. Without the CUDA toolkit, or on a CPU, each step makes the same call
 * directly. */
#include "decoder.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/ops.h>
#ifdef WITH_CUDA
#include <cuda_runtime_api.h>
#endif

/* The host edits its own copy, and sends it before each step. */
typedef struct tables {
  uint64_t seed[SLOTS];
  float temperature[SLOTS], top_p[SLOTS], repetition_penalty[SLOTS];
  int32_t top_k[SLOTS], prompt_length[SLOTS], length[SLOTS], history[SLOTS][MAX_LENGTH];
  int32_t slot[MAX_BATCH];
} tables;

struct decoder {
  tombola_context *context;
  int64_t vocabulary;
  tables host;
  void *logits, *device_tables, *device_result;
#ifdef WITH_CUDA
  cudaStream_t stream;
  cudaGraphExec_t graph;
#endif
};

void must(tombola_status status) {
  if (status != TOMBOLA_OK)
    errx(1, "%s", tombola_error_message());
}

static void queue_sample(const decoder *decoder) {
  tombola_context *context = decoder->context;
  tables *in = decoder->device_tables;
  step_result *out = decoder->device_result;
  DLTensor logits = TOMBOLA_DENSE(context, decoder->logits, TOMBOLA_F32, MAX_BATCH, decoder->vocabulary);
  DLTensor slot = TOMBOLA_DENSE(context, in->slot, TOMBOLA_I32, MAX_BATCH);
  DLTensor seed = TOMBOLA_DENSE(context, in->seed, TOMBOLA_U64, SLOTS);
  DLTensor temperature = TOMBOLA_DENSE(context, in->temperature, TOMBOLA_F32, SLOTS);
  DLTensor top_k = TOMBOLA_DENSE(context, in->top_k, TOMBOLA_I32, SLOTS);
  DLTensor top_p = TOMBOLA_DENSE(context, in->top_p, TOMBOLA_F32, SLOTS);
  DLTensor penalty = TOMBOLA_DENSE(context, in->repetition_penalty, TOMBOLA_F32, SLOTS);
  DLTensor history = TOMBOLA_DENSE(context, in->history, TOMBOLA_I32, SLOTS, MAX_LENGTH);
  DLTensor length = TOMBOLA_DENSE(context, in->length, TOMBOLA_I32, SLOTS);
  DLTensor prompt_length = TOMBOLA_DENSE(context, in->prompt_length, TOMBOLA_I32, SLOTS);
  DLTensor token = TOMBOLA_DENSE(context, out->token, TOMBOLA_I32, MAX_BATCH);
  DLTensor status = TOMBOLA_DENSE(context, out->status, TOMBOLA_I32, MAX_BATCH);
  DLTensor logprob = TOMBOLA_DENSE(context, out->logprob, TOMBOLA_F32, MAX_BATCH);
  must(tombola_sample(context, &(tombola_sample_args){
                                   .logits = &logits,
                                   .slot = &slot,
                                   .seed = tombola_per_row(&seed),
                                   .position = tombola_per_row(&length),
                                   .temperature = tombola_per_row(&temperature),
                                   .top_k = tombola_per_row(&top_k),
                                   .top_p = tombola_per_row(&top_p),
                                   .repetition_penalty = tombola_per_row(&penalty),
                                   .history = &history,
                                   .history_length = tombola_per_row(&length),
                                   .prompt_length = tombola_per_row(&prompt_length),
                                   .tokens = &token,
                                   .status = &status,
                                   .logprob = &logprob,
                               }));
}

#ifdef WITH_CUDA
static void must_cuda(cudaError_t error) {
  if (error != cudaSuccess)
    errx(1, "%s", cudaGetErrorString(error));
}

static void capture_sample(decoder *decoder) {
  cudaGraph_t graph;
  must_cuda(cudaSetDevice(tombola_context_device(decoder->context).device_id));
  must_cuda(cudaStreamCreateWithFlags(&decoder->stream, cudaStreamNonBlocking));
  must(tombola_context_set_stream(decoder->context, decoder->stream));
  must_cuda(cudaStreamBeginCapture(decoder->stream, cudaStreamCaptureModeGlobal));
  queue_sample(decoder);
  must_cuda(cudaStreamEndCapture(decoder->stream, &graph));
  must_cuda(cudaGraphInstantiateWithFlags(&decoder->graph, graph, 0));
  must_cuda(cudaGraphDestroy(graph));
}
#endif

static void run_sample(decoder *decoder) {
#ifdef WITH_CUDA
  if (decoder->graph) {
    must_cuda(cudaGraphLaunch(decoder->graph, decoder->stream));
    return;
  }
#endif
  queue_sample(decoder);
}

decoder *decoder_create(tombola_context *context, void *logits, int64_t vocabulary) {
  decoder *decoder = malloc(sizeof *decoder);
  if (!decoder)
    err(1, "decoder");
  *decoder = (struct decoder){.context = context, .vocabulary = vocabulary, .logits = logits};
  must(tombola_allocate(context, sizeof(tables), &decoder->device_tables));
  must(tombola_allocate(context, sizeof(step_result), &decoder->device_result));
#ifdef WITH_CUDA
  if (tombola_context_device(context).device_type == kDLCUDA)
    capture_sample(decoder);
#endif
  return decoder;
}

void decoder_destroy(decoder *decoder) {
  must(tombola_free(decoder->context, decoder->device_tables));
  must(tombola_free(decoder->context, decoder->device_result));
#ifdef WITH_CUDA
  if (decoder->graph) {
    must(tombola_context_set_stream(decoder->context, NULL));
    must_cuda(cudaGraphExecDestroy(decoder->graph));
    must_cuda(cudaStreamDestroy(decoder->stream));
  }
#endif
  free(decoder);
}

void decoder_admit(decoder *decoder, int slot, const request *request) {
  tables *host = &decoder->host;
  host->seed[slot] = request->seed;
  host->temperature[slot] = request->temperature;
  host->top_k[slot] = request->top_k;
  host->top_p[slot] = request->top_p;
  host->repetition_penalty[slot] = request->repetition_penalty;
  host->prompt_length[slot] = host->length[slot] = request->prompt_length;
  memcpy(host->history[slot], request->prompt, sizeof request->prompt);
}

step_result decoder_step(decoder *decoder, const int *slots, int rows) {
  tables *host = &decoder->host;
  for (int row = 0; row < MAX_BATCH; row++)
    host->slot[row] = row < rows ? slots[row] : -1;

  step_result result;
  must(tombola_copy_to_device(decoder->context, decoder->device_tables, host, sizeof *host));
  run_sample(decoder);
  must(tombola_copy_to_host(decoder->context, &result, decoder->device_result, sizeof result));

  for (int row = 0; row < rows; row++)
    if (result.status[row] == 0)
      host->history[slots[row]][host->length[slots[row]]++] = result.token[row];
  return result;
}

int decoder_text(const decoder *decoder, int slot, const int32_t **tokens) {
  *tokens = decoder->host.history[slot];
  return decoder->host.length[slot];
}
