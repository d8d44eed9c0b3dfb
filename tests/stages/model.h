/* A row and its stages as docs/samplers.md and docs/sampling.md define them. Every step is done at once, to a
 * plain array, so a function can only see the row as it was where the function stands. */
#ifndef TOMBOLA_TEST_STAGES_MODEL_H
#define TOMBOLA_TEST_STAGES_MODEL_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <tombola/abi.h>

enum { SEEN = 16, BIASES = 6, HISTORY = 40 };
typedef enum cause { GOOD, BAD_SLOT, BAD_PARAMETER, BAD_TOKEN, BAD_LOGIT, NOTHING_ALLOWED } cause;

typedef struct request {
  uint64_t seed, position;
  float temperature1, temperature2, mass1, mass2, least1, least2, gap1, gap2, floor1, floor2, slope1, slope2;
  int64_t count1, count2, index1, index2, on1, on2;
  /* Each list is NULL if it is left out. */
  uint32_t *mask;
  int64_t *bias_tokens, *history, prompt_length;
  float *bias_values, repetition_penalty, frequency_penalty, presence_penalty;
} request;

typedef struct token {
  int64_t index;
  float logit, stored; /* with and without the temperature */
} token;

typedef struct softmax {
  float best, scale, log_total;
  int bits;
  uint64_t total;
} softmax;

typedef struct row {
  const request *request;
  int64_t n;
  float *x;          /* without the temperature; -inf for a dropped token */
  float *unfiltered; /* x after the leading edits and maps */
  float *values;     /* room for one value of each token */
  float best, scale, least_power;
  /* Among the stages so far: only edits, maps and functions that ignore the row; any other than edits and
   * maps. */
  bool is_leading, is_past_maps;
  bool is_unfiltered, has_top_k;
  softmax softmax; /* its total is 0 until it is needed */
  int64_t best_index;
  int64_t operators_token; /* which settles a stable draw whose best scores are too close to call */
  /* The results. Where the sampler writes nothing, the floats keep the bytes of a new test tensor. */
  cause cause;
  int64_t token;
  float seen[SEEN], *logprobs;
} row;

row row_new(const float *logits, int64_t n, const request *r);
void row_free(row *row);

float row_best_logit(const row *row);
token row_best_token(const row *row);
token row_token(const row *row, int64_t index);
softmax row_distribution(row *row);
float row_entropy(row *row);
float probability(softmax softmax, token token);
float log_probability(softmax softmax, token token);
float row_uniform(const row *row, const char *name);

/* Each array holds a function's value for every kept token. Without keys, tokens rank by logit. */
void row_keep(row *row, const float *passes);
void row_map(row *row, const float *logits);
void row_keep_first(row *row, int64_t count, const float *keys);
void row_keep_mass(row *row, float p, const float *keys);
void row_refuse(row *row, bool condition, cause cause);

void stage_edits(row *row, const request *r);
void stage_temperature(row *row, float temperature);
void stage_min_p(row *row, float p);
void stage_top_k(row *row, int64_t k);
void stage_top_p(row *row, float p);

void draw_by_inversion(row *row);
void draw_by_proposals(row *row);
void draw_by_stable(row *row);

/* Calls the operator on random rows, and requires the results of its twin. */
void check_stage_list(const tombola_operator *op, void (*twin)(row *, const request *), uint64_t seed);

#endif
