/* llama.cpp's own samplers, chained as its programs chain them. */
#ifndef TOMBOLA_DEFAULT_CHAIN_H
#define TOMBOLA_DEFAULT_CHAIN_H

#include <tombola/llama.h>

struct llama_sampler *default_chain(const struct llama_vocab *vocab, tombola_llama_params params);

#endif
