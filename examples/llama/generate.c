/* Continues a prompt with llama.cpp, sampling with Tombola:
 *   llama_generate MODEL.gguf PROMPT [TEMPERATURE] */
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/llama.h>

enum { MAX_PROMPT = 448, NEW_TOKENS = 40 };

int main(int count, char **words) {
  if (count < 3)
    errx(2, "usage: llama_generate MODEL.gguf PROMPT [TEMPERATURE]");
  llama_backend_init();
  struct llama_model *model = llama_model_load_from_file(words[1], llama_model_default_params());
  struct llama_context *context = model ? llama_init_from_model(model, llama_context_default_params()) : NULL;
  if (!context)
    errx(1, "%s could not be loaded", words[1]);
  const struct llama_vocab *vocabulary = llama_model_get_vocab(model);

  llama_token prompt[MAX_PROMPT], token;
  int length =
      llama_tokenize(vocabulary, words[2], (int32_t)strlen(words[2]), prompt, MAX_PROMPT, true, true);
  if (length < 1)
    errx(1, "the prompt must have 1 to %d tokens", MAX_PROMPT);

  tombola_llama_params params = tombola_llama_default_params();
  params.seed = 42;
  if (count > 3)
    params.temp = strtof(words[3], NULL);
  struct llama_sampler *sampler = tombola_llama_sampler_init(vocabulary, params);
  if (!sampler)
    return 1;

  printf("%s", words[2]);
  struct llama_batch batch = llama_batch_get_one(prompt, length);
  for (int step = 0; step < NEW_TOKENS; step++) {
    if (llama_decode(context, batch))
      errx(1, "decoding failed");
    token = llama_sampler_sample(sampler, context, -1);
    if (llama_vocab_is_eog(vocabulary, token))
      break;
    char piece[256];
    int size = llama_token_to_piece(vocabulary, token, piece, sizeof piece, 0, true);
    printf("%.*s", size < 0 ? 0 : size, piece);
    batch = llama_batch_get_one(&token, 1);
  }
  printf("\n");

  llama_sampler_free(sampler);
  llama_free(context);
  llama_model_free(model);
}
