/* One sampler's state, shared by the file that speaks llama.cpp's interface and the one that runs the
 * operator. */
#ifndef TOMBOLA_LLAMA_STATE_H
#define TOMBOLA_LLAMA_STATE_H

#include <tombola/llama.h>
#include <tombola/tombola.h>

typedef struct token_list {
  llama_token *tokens;
  int64_t count;
} token_list;

typedef struct sampler_state {
  tombola_llama_params params; /* a window is never -1 here, and is 0 if its penalty is off */
  tombola_context *context;
  uint64_t seed, draws;
  token_list breakers;
  token_list history; /* the latest accepted tokens, in room for twice the longer window */
  /* Arrays with an entry for each candidate, or for `kept` a bit. They are parts of one block. */
  size_t capacity;
  uint64_t *kept;
  float *logits, *probs;
  llama_token_data *by_id;
} sampler_state;

/* Leaves only the kept candidates, with their probabilities, and selects one. Otherwise prints why not. */
__attribute__((visibility("hidden"))) bool draw_token(sampler_state *state,
                                                      llama_token_data_array *candidates);

#endif
