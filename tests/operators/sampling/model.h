/* The sampling operators as docs/sampling.md defines them, in scalar C, one row at a time. Memory that these
 * functions return lasts until the next case begins. */
#ifndef TOMBOLA_TEST_SAMPLING_MODEL_H
#define TOMBOLA_TEST_SAMPLING_MODEL_H

#include "cases.h"

enum { TILE = 128, PROPOSALS = 64 };
enum { TAG_DRAW, TAG_PROPOSAL, TAG_ACCEPTANCE, TAG_LAST_DRAW, TAG_TILE_NOISE, TAG_NOISE };

typedef enum cause {
  GOOD,
  BAD_SLOT,
  BAD_PARAMETER,
  BAD_TOKEN,
  BAD_LOGIT,
  NOTHING_ALLOWED,
  BAD_WEIGHT,
  TOO_FEW_WEIGHTS,
  BAD_COUNT,
  BAD_PROBABILITY,
  BAD_ROWS,
  BAD_PARENT,
  TOO_DEEP,
  CAUSES,
} cause;

typedef struct request {
  uint64_t seed, position;
  float temperature, top_p, min_p;
  int64_t top_k, stable;
  /* Each list is NULL if it is left out, and has room for `_room` entries. */
  uint32_t *mask;
  int64_t *bias_tokens, bias_length, bias_room;
  float *bias_values;
  int64_t *history, history_length, history_room, prompt_length;
  float repetition_penalty, frequency_penalty, presence_penalty;
  int64_t history_window;
  int64_t *allowed, allowed_length, allowed_room, *banned, banned_length, banned_room;
  uint32_t *row_mask; /* only in the copy that one row has of its request */
} request;

static const request default_request = {
    .temperature = 1, .top_p = 1, .repetition_penalty = 1, .history_window = -1};

/* What a row is drawn from. */
typedef struct distribution {
  cause cause;
  int64_t n;
  float *x, greatest, scale; /* the edited logits, M and c */
  float least;               /* the y below which min-p drops a token */
  int bits;                  /* B */
  int64_t *order;            /* the tokens by rank, of which the first `count` are kept */
  int64_t count;
  uint64_t *weights, total; /* 0 for a token that is not kept */
  uint64_t divisor;         /* of probabilities: `total`, or the sum of Q if no filter is on */
  bool *kept, top_k_on;
} distribution;

typedef struct block {
  uint64_t u, v;
} block;

block model_block(uint64_t seed, uint64_t position, uint32_t tag, uint32_t i);
uint64_t model_below(uint64_t u, uint64_t total);
int64_t model_invert(const uint64_t *weights, int64_t n, uint64_t at);
/* The f32 log and log1p of tombola.math, whose bits are part of the frozen functions. */
float model_log(float x);

/* Each tile's Q and S, and each token's w. */
typedef struct tiling {
  int64_t n, tiles;
  uint64_t *q, *s, *w, total;
} tiling;

tiling model_empty_tiling(int64_t n);
tiling model_tiling(const distribution *d);
int64_t model_propose(const tiling *t, block random);

distribution model_distribution(const float *logits, int64_t n, const request *r);
/* The unedited row at temperature 1, whose log-probabilities are the raw ones. */
distribution model_raw_distribution(const float *logits, int64_t n);
/* `failed` receives the number of proposals that were not kept. */
int64_t model_draw(const distribution *d, const request *r, int *failed);
float model_logprob(const distribution *d, int64_t token);
int64_t model_rank(const distribution *d, int64_t token);
float model_probability(const distribution *d, int64_t token);

cause model_random_sample(const double *logits, int64_t n, bool is_f64, const request *r, float random_val,
                          int64_t *result);

int64_t model_draw_weights(const double *weights, int64_t n, block random);
cause model_multinomial(const double *weights, int64_t n, tombola_generator gen, int64_t row, int64_t samples,
                        bool replacement, int64_t *indices);
/* The words that a whole call takes. */
uint64_t model_multinomial_words(int64_t rows, int64_t n, int64_t samples, bool replacement);

typedef struct speculation {
  int64_t n, k, count;
  const float *target, *draft; /* [k + 1, n], and [k, n] or NULL */
  const int64_t *draft_tokens;
  uint64_t seed, position;
} speculation;

/* `tokens` receives `*accepted + 1` entries. */
cause model_verify(const speculation *s, int64_t *tokens, int64_t *accepted);

#endif
