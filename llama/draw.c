/* Runs the operator on llama.cpp's array of candidates, in place. The operator takes a candidate's place in
 * the array for its token, which only matters to the penalties. */
#include "chain.h"
#include "state.h"

#include <err.h>
#include <math.h>
#include <stdlib.h>

/* llama.cpp's own chain leaves few candidates sorted, and many as they came. */
enum { MOST_SORTED = 256 };

static bool make_room(sampler_state *state, size_t count) {
  if (count <= state->capacity)
    return true;
  size_t words = (count + 63) / 64, capacity = 64 * words;
  uint64_t *block =
      calloc(1, words * sizeof *block + capacity * (2 * sizeof(float) + sizeof(llama_token_data)));
  if (!block) {
    warn("tombola");
    return false;
  }
  free(state->kept);
  state->capacity = capacity;
  state->kept = block;
  state->logits = (float *)(block + words);
  state->probs = state->logits + capacity;
  state->by_id = (llama_token_data *)(state->probs + capacity);
  return true;
}

static bool are_at_their_ids(token_list list, const llama_token_data_array *candidates) {
  for (const llama_token *token = list.tokens; token < list.tokens + list.count; token++)
    if ((size_t)*token >= candidates->size || candidates->data[*token].id != *token)
      return false;
  return true;
}

/* After a sampler that has cut or sorted the candidates: an array of them by ID, with -inf in the gaps. */
static bool arrange_by_id(sampler_state *state, llama_token_data_array *row) {
  llama_token_data_array given = *row;
  row->size = 0;
  for (const llama_token_data *candidate = given.data; candidate < given.data + given.size; candidate++) {
    if (candidate->id < 0) {
      warnx("tombola: a candidate has the ID %d", candidate->id);
      return false;
    }
    if ((size_t)candidate->id >= row->size)
      row->size = (size_t)candidate->id + 1;
  }
  if (!make_room(state, row->size))
    return false;
  row->data = state->by_id;
  for (size_t id = 0; id < row->size; id++)
    row->data[id] = (llama_token_data){(llama_token)id, -INFINITY, 0};
  for (const llama_token_data *candidate = given.data; candidate < given.data + given.size; candidate++)
    row->data[candidate->id] = *candidate;
  return true;
}

static bool run_operator(sampler_state *state, const llama_token_data_array *row, int32_t *place) {
  const tombola_llama_params *p = &state->params;
  int64_t n = (int64_t)row->size;
  DLTensor words = TOMBOLA_DENSE(NULL, row->data, TOMBOLA_F32, 1, 3 * n);
  DLTensor given = TOMBOLA_DENSE(NULL, &row->data->logit, TOMBOLA_F32, 1, n);
  given.strides = (int64_t[]){3 * n, 3};
  DLTensor history = TOMBOLA_DENSE(NULL, state->history.tokens, TOMBOLA_I32, 1, state->history.count);
  DLTensor breakers = TOMBOLA_DENSE(NULL, state->breakers.tokens, TOMBOLA_I32, 1, state->breakers.count);
  DLTensor tokens = TOMBOLA_DENSE(NULL, place, TOMBOLA_I32, 1);
  DLTensor kept = TOMBOLA_DENSE(NULL, state->kept, TOMBOLA_U32, 1, (n + 63) / 64 * 2);
  DLTensor logits = TOMBOLA_DENSE(NULL, state->logits, TOMBOLA_F32, 1, n);
  DLTensor probs = TOMBOLA_DENSE(NULL, state->probs, TOMBOLA_F32, 1, n);
  sample_like_llama_args arguments = {
      .logits = &given,
      .candidates = &words,
      .tokens = &tokens,
      .kept = &kept,
      .kept_logits = &logits,
      .kept_probs = &probs,
      .seed = tombola_uint(state->seed),
      .position = tombola_uint(state->draws),
      .history = p->penalty_last_n || p->dry_penalty_last_n ? &history : NULL,
      .dry_breakers = &breakers,
      .dry_window = tombola_int(p->dry_penalty_last_n),
      .dry_multiplier = tombola_float(p->dry_penalty_last_n ? p->dry_multiplier : 0),
      .dry_base = tombola_float(p->dry_base),
      .dry_allowed_length = tombola_int(p->dry_allowed_length),
      .top_n_sigma = tombola_float(p->top_n_sigma),
      .top_k = tombola_int(p->top_k),
      .typ_p = tombola_float(p->typ_p),
      .top_p = tombola_float(p->top_p),
      .min_p = tombola_float(p->min_p),
      .xtc_probability = tombola_float(p->xtc_probability),
      .xtc_threshold = tombola_float(p->xtc_threshold),
      .temp = tombola_float(p->temp),
      .dynatemp_range = tombola_float(p->dynatemp_range),
      .dynatemp_exponent = tombola_float(p->dynatemp_exponent),
      .min_keep = tombola_int(p->min_keep),
  };
  if (p->penalty_last_n) {
    arguments.history_window = tombola_int(p->penalty_last_n);
    arguments.repetition_penalty = tombola_float(p->penalty_repeat);
    arguments.frequency_penalty = tombola_float(p->penalty_freq);
    arguments.presence_penalty = tombola_float(p->penalty_present);
  }
  if (sample_like_llama(state->context, &arguments) == TOMBOLA_OK)
    return true;
  warnx("%s", tombola_error_message());
  return false;
}

static int by_falling_logit(const void *first, const void *second) {
  const llama_token_data *a = first, *b = second;
  return a->logit != b->logit ? (a->logit < b->logit) - (a->logit > b->logit)
                              : (a->id > b->id) - (a->id < b->id);
}

/* `row` may be the same array: an entry only ever moves towards the front. */
static void gather_kept(const sampler_state *state, llama_token_data_array row,
                        llama_token_data_array *candidates) {
  size_t count = 0;
  for (size_t word = 0; 64 * word < row.size; word++)
    for (uint64_t bits = state->kept[word]; bits; bits &= bits - 1) {
      size_t place = 64 * word + (size_t)__builtin_ctzll(bits);
      candidates->data[count++] =
          (llama_token_data){row.data[place].id, state->logits[place], state->probs[place]};
    }
  candidates->size = count;
  candidates->sorted = count <= MOST_SORTED;
  if (candidates->sorted)
    qsort(candidates->data, count, sizeof *candidates->data, by_falling_logit);
}

bool draw_token(sampler_state *state, llama_token_data_array *candidates) {
  llama_token_data_array row = *candidates;
  candidates->selected = -1;
  bool is_in_order = are_at_their_ids(state->history, &row) && are_at_their_ids(state->breakers, &row);
  int32_t place = 0;
  if (!(is_in_order ? make_room(state, row.size + 1) : arrange_by_id(state, &row)) ||
      !run_operator(state, &row, &place))
    return false;
  state->draws++;
  llama_token token = row.data[place].id;
  gather_kept(state, row, candidates);
  do
    candidates->selected++;
  while (candidates->data[candidates->selected].id != token);
  return true;
}
