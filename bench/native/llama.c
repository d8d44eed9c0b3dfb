/* The peer of sample: llama.cpp's sampler chain, in the fastest order that gives the same distribution. */
#include <llama.h>
#include <math.h>

struct llama_sampler *make_chain(float temperature, int top_k, float top_p, float min_p) {
  struct llama_sampler_chain_params options = llama_sampler_chain_default_params();
  options.no_perf = true;
  struct llama_sampler *chain = llama_sampler_chain_init(options);
  if (min_p > 0)
    llama_sampler_chain_add(chain, llama_sampler_init_min_p(powf(min_p, temperature), 1));
  if (top_k > 0)
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(top_k));
  llama_sampler_chain_add(chain, llama_sampler_init_temp(temperature));
  if (top_p < 1)
    llama_sampler_chain_add(chain, llama_sampler_init_top_p(top_p, 1));
  llama_sampler_chain_add(chain, llama_sampler_init_dist(1));
  return chain;
}

/* What llama_sampler_sample does with a row of logits, less its allocation. */
void draw_token(struct llama_sampler *chain, const float *logits, int n, llama_token_data *candidates,
                llama_token *token) {
  for (llama_token id = 0; id < n; id++)
    candidates[id] = (llama_token_data){id, logits[id], 0};
  llama_token_data_array array = {candidates, (size_t)n, -1, false};
  llama_sampler_apply(chain, &array);
  *token = array.data[array.selected].id;
}
