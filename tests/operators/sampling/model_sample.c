/* `sample`, its relatives and `random_sample`. The f64 `log` here is the C library's: its result is rounded
 * to f32 at once, so a last bit in which it differs from Tombola's shows about once in 2^28 rows. */
#include "../random/model.h"
#include "model.h"

#include <float.h>

block model_block(uint64_t seed, uint64_t position, uint32_t tag, uint32_t i) {
  uint64_t words[] = {i, 3U << 30 | tag, (uint32_t)position, position >> 32};
  model_philox(32, (uint64_t[]){(uint32_t)seed, seed >> 32}, words);
  return (block){words[0] | words[1] << 32, words[2] | words[3] << 32};
}

uint64_t model_below(uint64_t u, uint64_t total) {
  return (uint64_t)((__uint128_t)u * total >> 64);
}

int64_t model_invert(const uint64_t *weights, int64_t n, uint64_t at) {
  uint64_t running = 0;
  for (int64_t i = 0; i < n; i++)
    if ((running += weights[i]) > at)
      return i;
  test_fail(__FILE__, __LINE__, "the model's weights end below the draw [%s]", case_text);
}

static float greatest_of(const float *x, int64_t n) {
  float greatest = -INFINITY;
  for (int64_t i = 0; i < n; i++)
    greatest = x[i] > greatest ? x[i] : greatest;
  return greatest == 0 ? 0 : greatest;
}

static bool is_fraction(float p) {
  return p >= 0 && p <= 1;
}

static cause check_request(const request *r, int64_t n) {
  bool good =
      r->temperature >= 0 && isfinite(r->temperature) && is_fraction(r->top_p) && is_fraction(r->min_p);
  if (r->bias_tokens)
    good &= r->bias_length >= 0 && r->bias_length <= r->bias_room;
  if (r->history)
    good &= r->history_length >= 0 && r->history_length <= r->history_room && r->prompt_length >= 0 &&
            r->repetition_penalty > 0 && isfinite(r->repetition_penalty) && isfinite(r->frequency_penalty) &&
            isfinite(r->presence_penalty);
  else
    good &= r->repetition_penalty == 1 && r->frequency_penalty == 0 && r->presence_penalty == 0;
  good &= r->allowed_length >= 0 && r->allowed_length <= r->allowed_room && r->banned_length >= 0 &&
          r->banned_length <= r->banned_room;
  if (!good)
    return BAD_PARAMETER;
  for (int64_t j = 0; j < r->allowed_length; j++)
    good &= r->allowed[j] < n;
  for (int64_t j = 0; j < r->banned_length; j++)
    good &= r->banned[j] < n;
  for (int64_t j = 0; r->bias_tokens && j < r->bias_length; j++)
    good &= r->bias_tokens[j] < n;
  return good ? GOOD : BAD_TOKEN;
}

static const bool *forbidden_tokens(int64_t n, const request *r) {
  bool *listed = NEW(bool, n), *forbidden = NEW(bool, n), any_listed = false;
  for (int64_t j = 0; j < r->allowed_length; j++)
    if (r->allowed[j] >= 0)
      any_listed = listed[r->allowed[j]] = true;
  for (int64_t i = 0; i < n; i++)
    forbidden[i] = (any_listed && !listed[i]) || (r->mask && !(r->mask[i / 32] >> i % 32 & 1)) ||
                   (r->row_mask && !(r->row_mask[i / 32] >> i % 32 & 1));
  for (int64_t j = 0; j < r->banned_length; j++)
    if (r->banned[j] >= 0)
      forbidden[r->banned[j]] = true;
  return forbidden;
}

static float *edit(const float *logits, int64_t n, const request *r) {
  float *x = memcpy(NEW(float, n), logits, n * sizeof *x);
  for (int64_t j = 0; r->bias_tokens && j < r->bias_length; j++)
    if (r->bias_tokens[j] >= 0)
      x[r->bias_tokens[j]] = logits[r->bias_tokens[j]] + r->bias_values[j];
  for (int64_t j = 0; r->bias_tokens && j < r->bias_length; j++)
    if (r->bias_tokens[j] >= 0 && r->bias_values[j] == -INFINITY)
      x[r->bias_tokens[j]] = logits[r->bias_tokens[j]] - INFINITY;
  bool *seen = NEW(bool, n);
  int *generated = NEW(int, n);
  for (int64_t j = 0; r->history && j < r->history_length; j++)
    if (r->history[j] >= 0 && r->history[j] < n &&
        (r->history_window < 0 || r->history_length - j <= r->history_window)) {
      seen[r->history[j]] = true;
      generated[r->history[j]] += j >= r->prompt_length;
    }
  const bool *forbidden = forbidden_tokens(n, r);
  for (int64_t i = 0; i < n; i++) {
    if (seen[i])
      x[i] = x[i] > 0 ? x[i] / r->repetition_penalty : x[i] * r->repetition_penalty;
    if (generated[i])
      x[i] = x[i] - r->frequency_penalty * (float)generated[i] - r->presence_penalty;
    if (forbidden[i])
      x[i] = -INFINITY;
  }
  return x;
}

/* Keeps the first `count` tokens by rank. */
static void keep(distribution *d, int64_t count) {
  for (; d->count > count; d->count--) {
    int64_t token = d->order[d->count - 1];
    d->total -= d->weights[token];
    d->weights[token] = 0;
    d->kept[token] = false;
  }
}

/* Ranks and weighs a row, and keeps all that is not -inf. A bad row is ranked only. */
static distribution weigh(float *x, int64_t n, float temperature) {
  distribution d = {
      .n = n, .x = x, .greatest = greatest_of(x, n), .least = -INFINITY, .bits = model_weight_bits(n)};
  d.scale = (float)fmin(0x1.71547652b82fep0 / (temperature == 0 ? 1 : temperature), FLT_MAX);
  d.weights = NEW(uint64_t, n);
  d.kept = NEW(bool, n);
  d.cause = d.greatest == -INFINITY ? NOTHING_ALLOWED : GOOD;
  long double *values = NEW(long double, n);
  for (int64_t i = 0; i < n; i++) {
    values[i] = x[i];
    d.count += d.kept[i] = x[i] != -INFINITY;
    d.cause = isnan(x[i]) || x[i] == INFINITY ? BAD_LOGIT : d.cause;
  }
  d.order = rank_order(values, n, true);
  for (int64_t i = 0; i < n && !d.cause; i++)
    d.total += d.weights[i] = model_weight(x[i], d.greatest, d.scale, d.bits);
  return d;
}

/* Keeps the shortest prefix whose weight reaches the fraction p, below 1, of `total`. */
static void keep_mass(distribution *d, float p, uint64_t total) {
  uint64_t goal = (uint64_t)(((__uint128_t)total * (uint64_t)ldexp(p, 64) + UINT64_MAX) >> 64), running = 0;
  int64_t count = 0;
  while (count < d->count && (count == 0 || running < goal))
    running += d->weights[d->order[count++]];
  keep(d, count);
}

distribution model_distribution(const float *logits, int64_t n, const request *r) {
  cause refusal = check_request(r, n);
  if (refusal)
    return (distribution){.cause = refusal};
  distribution d = weigh(edit(logits, n, r), n, r->temperature);
  if (d.cause)
    return d;
  if (r->min_p > 0) {
    float least = d.least = (float)(log(r->min_p) * 0x1.71547652b82fep0);
    while ((d.x[d.order[d.count - 1]] - d.greatest) * d.scale < least)
      keep(&d, d.count - 1);
  }
  int64_t top_k = r->temperature == 0 ? 1 : r->top_k;
  d.top_k_on = top_k > 0 && top_k < n;
  if (d.top_k_on)
    keep(&d, top_k);
  if (r->top_p < 1)
    keep_mass(&d, r->top_p, d.total);
  d.divisor =
      r->min_p > 0 || r->temperature == 0 || d.top_k_on || r->top_p < 1 ? d.total : model_tiling(&d).total;
  return d;
}

tiling model_empty_tiling(int64_t n) {
  int64_t tiles = (n + TILE - 1) / TILE;
  return (tiling){n, tiles, NEW(uint64_t, tiles), NEW(uint64_t, tiles), NEW(uint64_t, tiles *TILE), 0};
}

tiling model_tiling(const distribution *d) {
  tiling t = model_empty_tiling(d->n);
  for (int64_t tile = 0; tile < t.tiles; tile++) {
    int64_t first = tile * TILE, stop = first + TILE < d->n ? first + TILE : d->n;
    float m = greatest_of(d->x + first, stop - first);
    for (int64_t i = first; i < stop; i++)
      t.s[tile] += t.w[i] = model_weight(d->x[i], m, d->scale, 30);
    bool dropped = (m - d->greatest) * d->scale < d->least;
    t.total += t.q[tile] =
        dropped ? 0
                : (uint64_t)((__uint128_t)t.s[tile] * model_weight(m, d->greatest, d->scale, d->bits) >> 30);
  }
  return t;
}

int64_t model_propose(const tiling *t, block random) {
  int64_t tile = model_invert(t->q, t->tiles, model_below(random.u, t->total));
  return tile * TILE + model_invert(t->w + tile * TILE, TILE, model_below(random.v, t->s[tile]));
}

static float exponential(float u) {
  float held = fminf(u, 1 - 0x1p-24F), rest = 1 - held;
  return (held - (1 - rest)) - model_log(rest);
}

static float uniform(uint64_t word, float fraction) {
  return ((float)(uint32_t)word + fraction) * 0x1p-32F;
}

static float noise(const request *r, int64_t token) {
  block tile = model_block(r->seed, r->position, TAG_TILE_NOISE, (uint32_t)(token / TILE));
  float waits[] = {uniform(tile.u >> 32, ((float)((uint32_t)tile.u >> 21) + 0.5F) * 0x1p-11F),
                   uniform(tile.v, 0.5F), uniform(tile.v >> 32, 0.5F)};
  float joined = 0;
  for (int ring = 0; ring < 3; ring++) {
    joined = fmaf(1 - joined, waits[ring], joined);
    if ((uint64_t)token % TILE == (tile.u >> 7 * ring) % TILE)
      return -model_log(exponential(joined) / TILE);
  }
  block four = model_block(r->seed, r->position, TAG_NOISE, (uint32_t)(token / 4));
  float own = uniform((token & 2 ? four.v : four.u) >> 32 * (token & 1), 0.5F);
  return -model_log(exponential(joined) / TILE + exponential(own));
}

static int64_t stable_draw(const distribution *d, const request *r) {
  int64_t winner = -1;
  float best = -INFINITY, slope = (float)(d->scale * M_LN2);
  for (int64_t token = 0; token < d->n; token++) {
    float score =
        d->kept[token] ? fmaxf((d->x[token] - d->greatest) * slope + noise(r, token), -FLT_MAX) : best;
    winner = score > best ? token : winner;
    best = fmaxf(score, best);
  }
  return winner;
}

int64_t model_draw(const distribution *d, const request *r, int *failed) {
  *failed = 0;
  if (r->stable)
    return stable_draw(d, r);
  if (!d->top_k_on)
    for (tiling t = model_tiling(d); *failed < PROPOSALS; ++*failed) {
      int64_t token = model_propose(&t, model_block(r->seed, r->position, TAG_PROPOSAL, *failed));
      if (d->kept[token])
        return token;
    }
  return model_invert(d->weights, d->n,
                      model_below(model_block(r->seed, r->position, TAG_DRAW, 0).u, d->total));
}

distribution model_raw_distribution(const float *logits, int64_t n) {
  distribution d = weigh(edit(logits, n, &default_request), n, 1);
  if (!d.cause)
    d.divisor = model_tiling(&d).total;
  return d;
}

float model_logprob(const distribution *d, int64_t token) {
  if (d->cause)
    return NAN;
  if (!d->kept[token])
    return -INFINITY;
  return (d->x[token] - d->greatest) * (float)(d->scale * M_LN2) -
         (float)log(ldexp((double)d->divisor, -d->bits));
}

int64_t model_rank(const distribution *d, int64_t token) {
  int64_t count = 0;
  for (int64_t i = 0; i < d->n; i++)
    count += d->x[i] >= d->x[token];
  return d->cause ? -1 : count;
}

float model_probability(const distribution *d, int64_t token) {
  return d->cause ? NAN : (float)d->weights[token] / (float)d->divisor;
}

cause model_random_sample(const double *logits, int64_t n, bool is_f64, const request *r, float random_val,
                          int64_t *result) {
  if (!is_fraction(random_val) || isnan(r->top_p) || !(r->temperature >= 0 && isfinite(r->temperature)))
    return BAD_PARAMETER;
  double greatest = -INFINITY;
  for (int64_t i = 0; i < n; i++)
    greatest = fmax(greatest, logits[i]);
  float *x = NEW(float, n);
  for (int64_t i = 0; i < n; i++)
    x[i] = (float)(is_f64 && isfinite(greatest) ? logits[i] - greatest : logits[i]);
  distribution d = weigh(x, n, r->temperature);
  if (d.cause)
    return d.cause;
  keep(&d, r->top_p <= 0 || r->top_k <= 1 || r->temperature == 0 ? 1 : r->top_k);
  if (r->top_p > 0 && r->top_p < 1)
    keep_mass(&d, r->top_p, model_tiling(&d).total);
  uint64_t at = random_val == 1 ? d.total : model_below((uint64_t)ldexp(random_val, 64), d.total),
           running = 0;
  for (int64_t place = 0; place < d.count && running <= at; place++)
    running += d.weights[ *result = d.order[place]];
  return GOOD;
}
