#include "tombola_sampler.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/ops.h>

typedef struct state {
  tombola_sampler_options options;
  tombola_context *context;
  int64_t accepted; /* the position of the next draw */
  int32_t *history; /* a ring */
  float *logits;
} state;

static tombola_status draw(const state *state, int32_t *token) {
  const tombola_sampler_options *options = &state->options;
  int64_t length = state->accepted < options->remembered ? state->accepted : options->remembered;
  DLTensor logits = TOMBOLA_DENSE(NULL, state->logits, TOMBOLA_F32, 1, options->vocabulary);
  DLTensor history = TOMBOLA_DENSE(NULL, state->history, TOMBOLA_I32, 1, length);
  DLTensor tokens = TOMBOLA_DENSE(NULL, token, TOMBOLA_I32, 1);
  return tombola_sample(state->context, &(tombola_sample_args){
                                            .logits = &logits,
                                            .tokens = &tokens,
                                            .seed = tombola_uint(options->seed),
                                            .position = tombola_int(state->accepted),
                                            .temperature = tombola_float(options->temperature),
                                            .top_k = tombola_int(options->top_k),
                                            .top_p = tombola_float(options->top_p),
                                            .min_p = tombola_float(options->min_p),
                                            .history = options->repetition_penalty != 1 ? &history : NULL,
                                            .repetition_penalty = tombola_float(options->repetition_penalty),
                                        });
}

/* Earlier samplers may have dropped or sorted candidates, so each logit goes back to its token's place. */
static void apply(struct llama_sampler *sampler, llama_token_data_array *candidates) {
  state *state = sampler->ctx;
  const llama_token_data *data = candidates->data;
  size_t count = candidates->size, vocabulary = (size_t)state->options.vocabulary;
  candidates->selected = -1;
  if (count != vocabulary)
    for (size_t token = 0; token < vocabulary; token++)
      state->logits[token] = -INFINITY;
  for (size_t index = 0; index < count; index++) {
    if ((size_t)data[index].id >= vocabulary) {
      warnx("tombola: token %d is outside the vocabulary", data[index].id);
      return;
    }
    state->logits[data[index].id] = data[index].logit;
  }

  int32_t token = -1;
  if (draw(state, &token) != TOMBOLA_OK) {
    warnx("%s", tombola_error_message());
    return;
  }
  if ((size_t)token < count && data[token].id == token)
    candidates->selected = token;
  for (size_t index = 0; index < count && candidates->selected < 0; index++)
    if (data[index].id == token)
      candidates->selected = (int64_t)index;
}

static void accept(struct llama_sampler *sampler, llama_token token) {
  state *state = sampler->ctx;
  if (state->options.remembered)
    state->history[state->accepted % state->options.remembered] = token;
  state->accepted++;
}

static void reset(struct llama_sampler *sampler) {
  ((state *)sampler->ctx)->accepted = 0;
}

static struct llama_sampler *clone(const struct llama_sampler *sampler) {
  const state *original = sampler->ctx;
  struct llama_sampler *copy = llama_sampler_init_tombola(original->options);
  if (copy) {
    state *state = copy->ctx;
    state->accepted = original->accepted;
    memcpy(state->history, original->history, (size_t)state->options.remembered * sizeof(int32_t));
  }
  return copy;
}

static void free_state(state *state) {
  tombola_context_destroy(state->context);
  free(state->history);
  free(state->logits);
  free(state);
}

static void destroy(struct llama_sampler *sampler) {
  free_state(sampler->ctx);
}

static const char *name(const struct llama_sampler *sampler) {
  (void)sampler;
  return "tombola";
}

tombola_sampler_options tombola_sampler_defaults(int32_t vocabulary, uint64_t seed) {
  return (tombola_sampler_options){.vocabulary = vocabulary,
                                   .seed = seed,
                                   .temperature = 1,
                                   .top_p = 1,
                                   .repetition_penalty = 1,
                                   .remembered = 64};
}

struct llama_sampler *llama_sampler_init_tombola(tombola_sampler_options options) {
  static struct llama_sampler_i interface = {
      .name = name, .accept = accept, .apply = apply, .reset = reset, .clone = clone, .free = destroy};
  if (options.vocabulary < 1 || options.remembered < 0) {
    warnx("tombola: vocabulary must be positive, and remembered must not be negative");
    return NULL;
  }
  state *state = calloc(1, sizeof *state);
  if (!state) {
    warn("tombola");
    return NULL;
  }
  state->options = options;
  state->history = calloc((size_t)options.remembered + 1, sizeof(int32_t));
  state->logits = calloc((size_t)options.vocabulary, sizeof(float));
  int32_t token;
  /* A trial draw checks the options, and leaves the workspace ready. */
  if (!state->history || !state->logits)
    warn("tombola");
  else if (tombola_context_create_cpu(&state->context) || tombola_context_set_threads(state->context, 1) ||
           draw(state, &token))
    warnx("%s", tombola_error_message());
  else
    return llama_sampler_init(&interface, state);
  free_state(state);
  return NULL;
}
