/* Times llama_sampler_apply with libtombola_llama and with llama.cpp's own default chain, from the
 * repository's root. Rows are GPT-2's recorded logits, and the same padded to Llama 3's vocabulary with
 * unlikely tokens. As in llama.cpp, the candidates are filled just before each call. That is not timed; all
 * else is. */
#include "default_chain.h"
#include "recording.h"

#include <math.h>
#include <stdio.h>
#include <time.h>

enum { LARGE = 128256, CALLS = 200, HISTORY = 512, OPEN_ROW = 2 };

static float logits[LARGE];
static llama_token_data data[LARGE];

static double microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return 1e6 * (double)now.tv_sec + 1e-3 * (double)now.tv_nsec;
}

static double least_time(struct llama_sampler *sampler, int n) {
  double least = INFINITY;
  for (llama_token step = 0; step < HISTORY; step++)
    llama_sampler_accept(sampler, step * step % 97 * 101);
  for (int call = 0; call < CALLS; call++) {
    for (llama_token id = 0; id < n; id++)
      data[id] = (llama_token_data){id, logits[id], 0};
    llama_token_data_array candidates = {data, (size_t)n, -1, false};
    double start = microseconds();
    llama_sampler_apply(sampler, &candidates);
    least = fmin(least, microseconds() - start);
  }
  llama_sampler_free(sampler);
  return least;
}

static void compare(const char *name, tombola_llama_params params, int small) {
  params.dry_sequence_breakers = (const char *[]){NULL};
  printf("| %s |", name);
  for (int n = small; n; n = n == small ? LARGE : 0)
    printf(" %.0f | %.0f |", least_time(tombola_llama_sampler_init(NULL, params), n),
           least_time(default_chain(NULL, params), n));
  printf("\n");
}

int main(void) {
  const recording *gpt2 = read_recording("examples/demo/gpt2.logits");
  int n = (int)gpt2->n;
  for (int id = 0; id < LARGE; id++)
    logits[id] = gpt2->logits[OPEN_ROW * n + id % n] - (id < n ? 0.0F : 8.0F);
  printf("| settings | %d tokens: Tombola | llama.cpp | %d tokens: Tombola | llama.cpp |\n", n, LARGE);
  printf("| --- | --- | --- | --- | --- |\n");
#define COMPARE(name, ...)                                                                                   \
  do {                                                                                                       \
    tombola_llama_params p = tombola_llama_default_params();                                                 \
    __VA_ARGS__;                                                                                             \
    compare(name, p, n);                                                                                     \
  } while (0)
  COMPARE("the defaults", );
  COMPARE("repetition penalty 1.1", p.penalty_repeat = 1.1F);
  COMPARE("DRY 0.8", p.dry_multiplier = 0.8F);
  COMPARE("top-n-sigma 1", p.top_n_sigma = 1);
  COMPARE("no top-k", p.top_k = 0);
  COMPARE("min-p alone", p.top_k = 0, p.top_p = 1);
  COMPARE("no filter", p.top_k = 0, p.top_p = 1, p.min_p = 0);
}
