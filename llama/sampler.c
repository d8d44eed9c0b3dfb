/* The sampler as llama.cpp sees it: its parameters, its memory of accepted tokens, and its life cycle. */
#include "state.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

tombola_llama_params tombola_llama_default_params(void) {
  static const char *const breakers[] = {"\n", ":", "\"", "*", NULL};
  return (tombola_llama_params){.seed = LLAMA_DEFAULT_SEED,
                                .n_ctx = 4096,
                                .penalty_last_n = 64,
                                .penalty_repeat = 1,
                                .dry_base = 1.75F,
                                .dry_allowed_length = 2,
                                .dry_penalty_last_n = -1,
                                .dry_sequence_breakers = breakers,
                                .top_n_sigma = -1,
                                .top_k = 40,
                                .typ_p = 1,
                                .top_p = 0.95F,
                                .min_p = 0.05F,
                                .xtc_threshold = 0.1F,
                                .temp = 0.8F,
                                .dynatemp_exponent = 1};
}

static int64_t longer_window(const tombola_llama_params *p) {
  return p->penalty_last_n > p->dry_penalty_last_n ? p->penalty_last_n : p->dry_penalty_last_n;
}

static const char *name(const struct llama_sampler *sampler) {
  (void)sampler;
  return "tombola";
}

/* Each call draws anew, also with no accept between, as when a grammar has refused the token. */
static void apply(struct llama_sampler *sampler, llama_token_data_array *candidates) {
  draw_token(sampler->ctx, candidates);
}

static void accept(struct llama_sampler *sampler, llama_token token) {
  sampler_state *state = sampler->ctx;
  token_list *history = &state->history;
  int64_t window = longer_window(&state->params);
  if (history->count == 2 * window) {
    memcpy(history->tokens, history->tokens + window, (size_t)window * sizeof token);
    history->count = window;
  }
  if (window)
    history->tokens[history->count++] = token;
}

static void restart(sampler_state *state) {
  tombola_generator source = tombola_generator_from_seed(state->params.seed);
  if (state->params.seed == LLAMA_DEFAULT_SEED && tombola_generator_from_entropy(&source) != TOMBOLA_OK)
    warnx("tombola: %s", tombola_error_message());
  state->seed = source.seed;
  state->draws = 0;
  state->history.count = 0;
}

static void reset(struct llama_sampler *sampler) {
  restart(sampler->ctx);
}

static void free_state(sampler_state *state) {
  tombola_context_destroy(state->context);
  free(state->breakers.tokens);
  free(state->history.tokens);
  free(state->kept);
  free(state);
}

static void destroy(struct llama_sampler *sampler) {
  free_state(sampler->ctx);
}

static sampler_state *new_state(tombola_llama_params params, int64_t most_breakers) {
  sampler_state *state = calloc(1, sizeof *state);
  if (!state) {
    warn("tombola");
    return NULL;
  }
  state->params = params;
  state->breakers.tokens = calloc((size_t)most_breakers + 1, sizeof(llama_token));
  state->history.tokens = calloc(2 * (size_t)longer_window(&params) + 1, sizeof(llama_token));
  /* llama.cpp's own threads hold the other cores. */
  if (!state->breakers.tokens || !state->history.tokens)
    warn("tombola");
  else if (tombola_context_create_cpu(&state->context) || tombola_context_set_threads(state->context, 1))
    warnx("tombola: %s", tombola_error_message());
  else
    return state;
  free_state(state);
  return NULL;
}

static void copy_list(token_list *to, token_list from) {
  memcpy(to->tokens, from.tokens, (size_t)from.count * sizeof *from.tokens);
  to->count = from.count;
}

static struct llama_sampler *clone(const struct llama_sampler *sampler) {
  const sampler_state *original = sampler->ctx;
  sampler_state *state = new_state(original->params, original->breakers.count);
  if (!state)
    return NULL;
  state->seed = original->seed;
  state->draws = original->draws;
  copy_list(&state->breakers, original->breakers);
  copy_list(&state->history, original->history);
  return llama_sampler_init(sampler->iface, state);
}

/* llama.cpp takes any value past the end of a parameter's range as that end. NaN stays, to be refused. */
static float clamp(float value, float low, float high) {
  return value < low ? low : value > high ? high : value;
}

static int32_t window_of(int32_t last_n, int32_t n_ctx, bool is_on) {
  int32_t size = last_n == -1 ? n_ctx : last_n;
  return is_on && size > 0 ? size : 0;
}

static tombola_llama_params in_range(tombola_llama_params p) {
  p.penalty_last_n = window_of(p.penalty_last_n, p.n_ctx,
                               p.penalty_repeat != 1 || p.penalty_freq != 0 || p.penalty_present != 0);
  p.dry_penalty_last_n = window_of(p.dry_penalty_last_n, p.n_ctx, p.dry_multiplier != 0 && !(p.dry_base < 1));
  p.dry_base = clamp(p.dry_base, 1, INFINITY);
  p.top_n_sigma = clamp(p.top_n_sigma, 0, INFINITY);
  p.typ_p = clamp(p.typ_p, 0, 1);
  p.top_p = clamp(p.top_p, 0, 1);
  p.min_p = clamp(p.min_p, 0, 1);
  p.xtc_probability = p.xtc_threshold > 0.5F ? 0 : clamp(p.xtc_probability, 0, 1);
  p.xtc_threshold = clamp(p.xtc_threshold, 0, 1);
  p.dynatemp_range = clamp(p.dynatemp_range, 0, INFINITY);
  p.temp = clamp(p.temp, 0, INFINITY);
  return p;
}

/* A token breaks a sequence if its text has one of the bytes. */
static bool find_breakers(const struct llama_vocab *vocab, const char *const *breakers, token_list *found) {
  bool breaks[256] = {false};
  for (; *breakers; breakers++) {
    if (strlen(*breakers) > 1) {
      warnx("tombola: a sequence breaker must be one byte, got \"%s\"", *breakers);
      return false;
    }
    breaks[(unsigned char)**breakers] = **breakers;
  }
  for (llama_token token = 0; token < llama_vocab_n_tokens(vocab); token++) {
    char text[1024];
    int32_t length = llama_detokenize(vocab, &token, 1, text, sizeof text, false, true), place = 0;
    while (place < length && !breaks[(unsigned char)text[place]])
      place++;
    if (place < length)
      found->tokens[found->count++] = token;
  }
  return true;
}

struct llama_sampler *tombola_llama_sampler_init(const struct llama_vocab *vocab,
                                                 tombola_llama_params params) {
  static struct llama_sampler_i interface = {
      .name = name, .accept = accept, .apply = apply, .reset = reset, .clone = clone, .free = destroy};
  params = in_range(params);
  bool has_breakers =
      params.dry_penalty_last_n && params.dry_sequence_breakers && *params.dry_sequence_breakers;
  if (has_breakers && !vocab) {
    warnx("tombola: DRY's sequence breakers need the vocabulary");
    return NULL;
  }
  sampler_state *state = new_state(params, has_breakers ? llama_vocab_n_tokens(vocab) : 0);
  if (!state)
    return NULL;
  /* A trial draw checks the parameters. */
  llama_token_data_array trial = {&(llama_token_data){0}, 1, -1, false};
  if (!draw_token(state, &trial) ||
      (has_breakers && !find_breakers(vocab, params.dry_sequence_breakers, &state->breakers))) {
    free_state(state);
    return NULL;
  }
  restart(state);
  return llama_sampler_init(&interface, state);
}
