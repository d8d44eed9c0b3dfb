/* The f64 `log` here is the C library's: its result is rounded to f32 at once, so a last bit in which it
 * differs from Tombola's shows about once in 2^28 rows. */
#include "model.h"

#include "support.h"

#include <float.h>
#include <stdlib.h>
#include <string.h>

enum {
  TILE = 128,
  TILE_BITS = 30,
  PROPOSALS = 64,
  TAG_DRAW = 0,
  TAG_PROPOSAL = 1,
  TAG_TILE_NOISE = 4,
  TAG_NOISE = 5
};

#define LOG2_E 0x1.71547652b82fep0
#define UNIT_SCALE ((float)LOG2_E)

/* Notes the best token, once the logits have changed. */
static void settle(row *row) {
  row->best = -INFINITY;
  row->softmax.total = 0;
  for (int64_t i = 0; i < row->n; i++) {
    row_refuse(row, isnan(row->x[i]) || row->x[i] == INFINITY, BAD_LOGIT);
    if (row->x[i] > row->best) {
      row->best = row->x[i] + 0.0F;
      row->best_index = i;
    }
  }
  row_refuse(row, row->best == -INFINITY, NOTHING_ALLOWED);
  if (row->is_leading)
    memcpy(row->unfiltered, row->x, (size_t)row->n * sizeof(float));
}

row row_new(const float *logits, int64_t n, const request *r) {
  float *arrays = malloc(4 * (size_t)n * sizeof(float));
  row row = {r,
             n,
             arrays,
             arrays + n,
             arrays + 2 * n,
             .logprobs = arrays + 3 * n,
             .scale = UNIT_SCALE,
             .least_power = -INFINITY,
             .is_leading = true,
             .is_unfiltered = true};
  memcpy(row.x, logits, (size_t)n * sizeof(float));
  memset(row.logprobs, TENSOR_FILL, (size_t)n * sizeof(float));
  memset(row.seen, TENSOR_FILL, sizeof row.seen);
  settle(&row);
  return row;
}

void row_free(row *row) {
  free(row->x);
}

void row_refuse(row *row, bool condition, cause cause) {
  if (condition && !row->cause)
    row->cause = cause;
}

token row_token(const row *row, int64_t index) {
  float stored = index >= 0 && index < row->n ? row->x[index] : -INFINITY;
  return (token){index, stored * (row->scale / UNIT_SCALE), stored};
}

token row_best_token(const row *row) {
  return row_token(row, row->best_index);
}

float row_best_logit(const row *row) {
  return row->best * (row->scale / UNIT_SCALE);
}

/* W of each token, in a new array, and their sum. */
static uint64_t *weigh(const row *row, uint64_t *total) {
  uint64_t *weights = malloc((size_t)row->n * sizeof *weights);
  int bits = model_weight_bits(row->n);
  *total = 0;
  for (int64_t i = 0; i < row->n; i++)
    *total += weights[i] = model_weight(row->x[i], row->best, row->scale, bits);
  return weights;
}

static float depth(const row *row, float x, float best, float most) {
  float y = (x - best) * row->scale;
  return y > -most ? -y : most;
}

typedef struct tile {
  float best;
  uint64_t w[TILE], s, q, e;
} tile;

static tile unfiltered_tile(const row *row, int64_t number) {
  const float *x = row->unfiltered + number * TILE;
  int64_t length = row->n - number * TILE < TILE ? row->n - number * TILE : TILE;
  tile t = {.best = -INFINITY};
  for (int64_t i = 0; i < length; i++)
    t.best = fmaxf(t.best, x[i]);
  for (int64_t i = 0; i < length; i++)
    t.s += t.w[i] = model_weight(x[i], t.best, row->scale, TILE_BITS);
  for (int64_t i = 0; i < length; i++)
    t.e += t.w[i] * (uint64_t)((32 + depth(row, x[i], t.best, 31) - 32) * 0x1p18F);
  t.q =
      (uint64_t)((__uint128_t)t.s * model_weight(t.best, row->best, row->scale, model_weight_bits(row->n)) >>
                 TILE_BITS);
  return t;
}

softmax row_distribution(row *row) {
  if (row->softmax.total)
    return row->softmax;
  softmax d = {row->best, row->scale, .bits = model_weight_bits(row->n)};
  if (row->is_unfiltered)
    for (int64_t number = 0; number * TILE < row->n; number++)
      d.total += unfiltered_tile(row, number).q;
  else
    free(weigh(row, &d.total));
  d.log_total = (float)log(ldexp((double)d.total, -d.bits));
  return row->softmax = d;
}

float row_entropy(row *row) {
  softmax d = row_distribution(row);
  uint64_t moment = 0;
  for (int64_t number = 0; row->is_unfiltered && number * TILE < row->n; number++) {
    tile t = unfiltered_tile(row, number);
    float mean = t.s ? (float)t.e / (float)t.s * 0x1p-18F : 0;
    moment += (uint64_t)((float)t.q * (mean + depth(row, t.best, d.best, 63)) / 64);
  }
  for (int64_t i = 0; !row->is_unfiltered && i < row->n; i++)
    moment += (uint64_t)((float)model_weight(row->x[i], d.best, d.scale, d.bits) *
                         depth(row, row->x[i], d.best, 63) / 64);
  return d.log_total + (float)moment / (float)d.total * (float)(64 * M_LN2);
}

float probability(softmax softmax, token token) {
  return (float)model_weight(token.stored, softmax.best, softmax.scale, softmax.bits) / (float)softmax.total;
}

float log_probability(softmax softmax, token token) {
  return (token.stored - softmax.best) * (float)(softmax.scale * M_LN2) - softmax.log_total;
}

static void drop(row *row, int64_t index) {
  row->is_unfiltered &= row->x[index] == -INFINITY;
  row->x[index] = -INFINITY;
}

void row_keep(row *row, const float *passes) {
  for (int64_t i = 0; i < row->n; i++)
    if (row->x[i] > -INFINITY && passes[i] == 0)
      drop(row, i);
  settle(row);
}

void row_map(row *row, const float *logits) {
  for (int64_t i = 0; i < row->n; i++)
    if (row->x[i] > -INFINITY)
      row->x[i] = logits[i];
  row->scale = UNIT_SCALE;
  row->is_unfiltered = row->is_leading;
  settle(row);
}

typedef struct ranked {
  float key;
  int32_t index;
} ranked;

static int by_rank(const void *left, const void *right) {
  const ranked *a = left, *b = right;
  return a->key != b->key ? (a->key < b->key) - (a->key > b->key) : a->index - b->index;
}

/* Keeps the shortest prefix, of at least one token, whose weights reach `goal`. Without weights, each is 1.
 */
static void keep_prefix(row *row, const float *keys, const uint64_t *weights, uint64_t goal) {
  row->is_unfiltered = false;
  ranked *order = malloc((size_t)row->n * sizeof *order);
  size_t count = 0;
  for (int32_t i = 0; i < row->n; i++)
    if (row->x[i] > -INFINITY)
      order[count++] = (ranked){keys ? keys[i] : row->x[i], i};
  qsort(order, count, sizeof *order, by_rank);
  uint64_t running = 0;
  for (size_t place = 0; place < count; place++)
    if (place > 0 && running >= goal)
      drop(row, order[place].index);
    else
      running += weights ? weights[order[place].index] : 1;
  free(order);
  settle(row);
}

void row_keep_first(row *row, int64_t count, const float *keys) {
  if (count > 0 && count < row->n)
    keep_prefix(row, keys, NULL, (uint64_t)count);
}

void row_keep_mass(row *row, float p, const float *keys) {
  if (p >= 1)
    return;
  uint64_t total, *weights = weigh(row, &total);
  keep_prefix(row, keys, weights,
              (uint64_t)(((__uint128_t)total * (uint64_t)ldexp(p, 64) + UINT64_MAX) >> 64));
  free(weights);
}

void stage_edits(row *row, const request *r) {
  float *x = row->values;
  for (int64_t i = 0; i < row->n; i++)
    x[i] = row_token(row, i).logit;
  for (int j = 0; r->bias_tokens && j < BIASES; j++)
    if (r->bias_tokens[j] >= 0)
      x[r->bias_tokens[j]] = row_token(row, r->bias_tokens[j]).logit + r->bias_values[j];
  for (int j = 0; r->history && j < HISTORY; j++) {
    int64_t i = r->history[j];
    int earlier = 0, produced = 0;
    for (int other = 0; other < HISTORY; other++) {
      earlier += r->history[other] == i && other < j;
      produced += r->history[other] == i && other >= r->prompt_length;
    }
    if (i < 0 || earlier)
      continue;
    x[i] = x[i] > 0 ? x[i] / r->repetition_penalty : x[i] * r->repetition_penalty;
    if (produced)
      x[i] = x[i] - r->frequency_penalty * (float)produced - r->presence_penalty;
  }
  for (int64_t i = 0; r->mask && i < row->n; i++)
    if (!(r->mask[i / 32] >> i % 32 & 1))
      x[i] = -INFINITY;
  row_map(row, x);
}

void stage_temperature(row *row, float temperature) {
  double so_far = row->is_past_maps ? row->scale : LOG2_E;
  row->scale = (float)fmin(so_far / (temperature == 0 ? 1 : temperature), FLT_MAX);
  row->softmax.total = 0;
  stage_top_k(row, temperature == 0);
}

void stage_min_p(row *row, float p) {
  row->is_unfiltered &= p == 0;
  row->least_power = (float)(log(p) * LOG2_E);
  for (int64_t i = 0; i < row->n; i++)
    row->values[i] = (row->x[i] - row->best) * row->scale >= row->least_power;
  row_keep(row, row->values);
}

void stage_top_k(row *row, int64_t k) {
  row->has_top_k |= k > 0 && k < row->n;
  row_keep_first(row, k, NULL);
}

void stage_top_p(row *row, float p) {
  row_keep_mass(row, p, NULL);
}

typedef struct block {
  uint64_t u, v;
} block;

/* Philox4x32-10. */
static block block_of(const row *row, uint32_t tag, uint32_t number) {
  uint64_t seed = row->request->seed, position = row->request->position;
  uint32_t key[] = {(uint32_t)seed, seed >> 32},
           c[] = {number, 3U << 30 | tag, (uint32_t)position, position >> 32};
  for (int round = 0; round < 10; round++) {
    uint64_t first = 0xD2511F53ULL * c[0], second = 0xCD9E8D57ULL * c[2];
    uint32_t next[] = {second >> 32 ^ c[1] ^ key[0], (uint32_t)second, first >> 32 ^ c[3] ^ key[1],
                       (uint32_t)first};
    memcpy(c, next, sizeof c);
    key[0] += 0x9E3779B9;
    key[1] += 0xBB67AE85;
  }
  return (block){c[0] | (uint64_t)c[1] << 32, c[2] | (uint64_t)c[3] << 32};
}

float row_uniform(const row *row, const char *name) {
  uint32_t hash = 0x811C9DC5;
  for (; *name; name++)
    hash = (hash ^ (uint8_t)*name) * 0x01000193;
  return (float)((uint32_t)block_of(row, hash % (1U << 29) | 1U << 29, 0).u >> 8) * 0x1p-24F;
}

static int64_t invert(const uint64_t *weights, uint64_t total, uint64_t random) {
  uint64_t point = (uint64_t)((__uint128_t)random * total >> 64), running = weights[0];
  int64_t index = 0;
  while (running <= point)
    running += weights[++index];
  return index;
}

void draw_by_inversion(row *row) {
  uint64_t total, *weights = weigh(row, &total);
  row->token = invert(weights, total, block_of(row, TAG_DRAW, 0).u);
  free(weights);
}

void draw_by_proposals(row *row) {
  draw_by_inversion(row);
  if (row->has_top_k)
    return;
  uint64_t total = 0, *q = calloc((size_t)row->n / TILE + 1, sizeof *q);
  for (int64_t number = 0; number * TILE < row->n; number++) {
    tile t = unfiltered_tile(row, number);
    total += q[number] = (t.best - row->best) * row->scale >= row->least_power ? t.q : 0;
  }
  for (uint32_t proposal = 0; proposal < PROPOSALS; proposal++) {
    block random = block_of(row, TAG_PROPOSAL, proposal);
    int64_t number = invert(q, total, random.u);
    tile t = unfiltered_tile(row, number);
    int64_t index = number * TILE + invert(t.w, t.s, random.v);
    if (row->x[index] > -INFINITY) {
      row->token = index;
      break;
    }
  }
  free(q);
}

static double exponential(double steps) {
  return -log1p(-fmin(steps * 0x1p-32, 1 - 0x1p-24));
}

/* In f64, so only nearly the operator's. */
static double stable_score(const row *row, int64_t index) {
  block of_tile = block_of(row, TAG_TILE_NOISE, (uint32_t)(index / TILE));
  block own = block_of(row, TAG_NOISE, (uint32_t)(index / 4));
  double waits[] = {((double)(of_tile.u >> 21) + 0.5) * 0x1p-11, (uint32_t)of_tile.v + 0.5,
                    (double)(of_tile.v >> 32) + 0.5};
  double time = 0;
  bool has_rung = false;
  for (int ring = 0; ring < 3 && !has_rung; ring++) {
    time += exponential(waits[ring]) / TILE;
    has_rung = (uint64_t)index % TILE == (of_tile.u >> 7 * ring) % TILE;
  }
  uint32_t word = (uint32_t)((index & 2 ? own.v : own.u) >> 32 * (index & 1));
  double noise = -log(time + (has_rung ? 0 : exponential(word + 0.5)));
  return ((double)row->x[index] - row->best) * row->scale * M_LN2 + noise;
}

void draw_by_stable(row *row) {
  double best = -INFINITY;
  for (int64_t i = 0; i < row->n; i++) {
    double score = row->x[i] > -INFINITY ? stable_score(row, i) : -INFINITY;
    row->token = score > best ? i : row->token;
    best = fmax(best, score);
  }
  int64_t rival = row->operators_token;
  if (rival >= 0 && rival < row->n && stable_score(row, rival) > best - 1e-5)
    row->token = rival;
}
