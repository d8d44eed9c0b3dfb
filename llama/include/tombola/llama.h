/* llama.cpp's whole default sampler chain as one sampler: penalties, DRY, top-n-sigma, top-k, typical, top-p,
 * min-p, XTC, temperature and the draw, in that order. It goes last in a chain, after any logit bias or
 * grammar. docs/plug-ins.md is the guide. */
#ifndef TOMBOLA_LLAMA_H
#define TOMBOLA_LLAMA_H

#include <llama.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The names, meanings and defaults are those of llama.cpp's common_params_sampling. */
typedef struct tombola_llama_params {
  uint32_t seed; /* LLAMA_DEFAULT_SEED takes the system's entropy, again at each reset */
  int32_t n_ctx; /* the size of the context, which a window of -1 stands for */
  int32_t min_keep;
  int32_t penalty_last_n;
  float penalty_repeat, penalty_freq, penalty_present;
  float dry_multiplier, dry_base;
  int32_t dry_allowed_length, dry_penalty_last_n;
  const char *const *dry_sequence_breakers; /* one byte each, up to a null entry. Read only by the init */
  float top_n_sigma;
  int32_t top_k;
  float typ_p, top_p, min_p;
  float xtc_probability, xtc_threshold;
  float temp, dynatemp_range, dynatemp_exponent;
} tombola_llama_params;

tombola_llama_params tombola_llama_default_params(void);

/* Only DRY's breakers need `vocab`. For a bad parameter or a lack of memory, prints the cause and gives NULL.
 * llama.cpp has no way to report bad logits, so for those the sampler prints the cause and selects nothing.
 */
struct llama_sampler *tombola_llama_sampler_init(const struct llama_vocab *vocab,
                                                 tombola_llama_params params);

#ifdef __cplusplus
}
#endif
#endif
