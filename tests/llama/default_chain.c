#include "default_chain.h"

struct llama_sampler *default_chain(const struct llama_vocab *vocab, tombola_llama_params p) {
  size_t breakers = 0, min_keep = (size_t)p.min_keep;
  while (p.dry_sequence_breakers[breakers])
    breakers++;
  struct llama_sampler *samplers[] = {
      llama_sampler_init_penalties(p.penalty_last_n == -1 ? p.n_ctx : p.penalty_last_n, p.penalty_repeat,
                                   p.penalty_freq, p.penalty_present),
      llama_sampler_init_dry(vocab, p.n_ctx, p.dry_multiplier, p.dry_base, p.dry_allowed_length,
                             p.dry_penalty_last_n, (const char **)p.dry_sequence_breakers,
                             vocab ? breakers : 0),
      llama_sampler_init_top_n_sigma(p.top_n_sigma),
      llama_sampler_init_top_k(p.top_k),
      llama_sampler_init_typical(p.typ_p, min_keep),
      llama_sampler_init_top_p(p.top_p, min_keep),
      llama_sampler_init_min_p(p.min_p, min_keep),
      llama_sampler_init_xtc(p.xtc_probability, p.xtc_threshold, min_keep, p.seed),
      llama_sampler_init_temp_ext(p.temp, p.dynatemp_range, p.dynatemp_exponent),
      llama_sampler_init_dist(p.seed),
  };
  struct llama_sampler *chain =
      llama_sampler_chain_init((struct llama_sampler_chain_params){.no_perf = true});
  for (size_t index = 0; index < sizeof samplers / sizeof *samplers; index++)
    llama_sampler_chain_add(chain, samplers[index]);
  return chain;
}
