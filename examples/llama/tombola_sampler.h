/* Tombola's `sample` as a llama.cpp sampler. It takes the place of the chain of penalties, temperature,
 * min-p, top-k, top-p and dist, in that order, and goes last, after any grammar. */
#ifndef TOMBOLA_SAMPLER_H
#define TOMBOLA_SAMPLER_H

#include <llama.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct tombola_sampler_options {
  int32_t vocabulary;
  uint64_t seed;
  float temperature, top_p, min_p, repetition_penalty;
  int32_t top_k;
  int32_t remembered; /* how many of the latest accepted tokens are penalized */
} tombola_sampler_options;

/* Options that leave the distribution as it is. */
tombola_sampler_options tombola_sampler_defaults(int32_t vocabulary, uint64_t seed);

/* Prints the cause and gives NULL for a bad option or a lack of memory. llama.cpp has no way to report bad
 * logits, so for those the sampler prints the cause and selects nothing. */
struct llama_sampler *llama_sampler_init_tombola(tombola_sampler_options options);

#ifdef __cplusplus
}
#endif
#endif
