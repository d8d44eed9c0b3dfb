/* The peer of sample: llama.cpp's sampler chain, in the fastest order that gives the same distribution. */
#include <llama.h>
#include <math.h>
#include <string.h>

static struct llama_sampler *empty_chain(void) {
  struct llama_sampler_chain_params options = llama_sampler_chain_default_params();
  options.no_perf = true;
  return llama_sampler_chain_init(options);
}

struct llama_sampler *make_chain(float temperature, int top_k, float top_p, float min_p) {
  struct llama_sampler *chain = empty_chain();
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

/* The peer of examples/samplers/NAME.lua, with its defaults. */
struct llama_sampler *make_published_chain(float temperature, const char *name) {
  struct llama_sampler *chain = empty_chain();
  if (strcmp(name, "mirostat") == 0) {
    llama_sampler_chain_add(chain, llama_sampler_init_temp(temperature));
    llama_sampler_chain_add(chain, llama_sampler_init_mirostat_v2(1, 5, 0));
    return chain;
  }
  if (strcmp(name, "top_n_sigma") == 0) {
    llama_sampler_chain_add(chain, llama_sampler_init_top_n_sigma(1));
  } else if (strcmp(name, "typical") == 0) {
    llama_sampler_chain_add(chain, llama_sampler_init_typical(0.95F, 1));
  } else if (strcmp(name, "xtc") == 0) {
    llama_sampler_chain_add(chain, llama_sampler_init_min_p(0.02F, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_xtc(0.5F, 0.1F, 1, 2));
  } else {
    llama_sampler_chain_add(chain, llama_sampler_init_top_k(40));
    llama_sampler_chain_add(chain, llama_sampler_init_top_p(0.95F, 1));
    llama_sampler_chain_add(chain, llama_sampler_init_min_p(0.05F, 1));
  }
  llama_sampler_chain_add(chain, llama_sampler_init_temp(temperature));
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
