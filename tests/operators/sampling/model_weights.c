/* `multinomial` and `speculative_verify`, which draw from weights rather than logits. */
#include "../random/model.h"
#include "model.h"

#include <limits.h>

static tiling tiling_of_weights(const double *x, int64_t n) {
  tiling t = model_empty_tiling(n);
  int *exponents = NEW(int, t.tiles), greatest = INT_MIN;
  for (int64_t tile = 0; tile < t.tiles; tile++) {
    int64_t first = tile * TILE, stop = first + TILE < n ? first + TILE : n;
    double m = 0x1p-1074;
    for (int64_t i = first; i < stop; i++)
      m = x[i] > m ? x[i] : m;
    int e = exponents[tile] = ilogb(m);
    for (int64_t i = first; i < stop; i++)
      t.s[tile] += t.w[i] = (uint64_t)ldexp(x[i], 30 - e);
    greatest = e > greatest ? e : greatest;
  }
  for (int64_t tile = 0; tile < t.tiles; tile++)
    t.total += t.q[tile] =
        (uint64_t)ldexp((double)t.s[tile], model_weight_bits(n) - 31 + exponents[tile] - greatest);
  return t;
}

int64_t model_draw_weights(const double *weights, int64_t n, block random) {
  tiling t = tiling_of_weights(weights, n);
  return model_propose(&t, random);
}

/* x is m * 2^e, with m around 1. */
static float reduced(float x, int *e) {
  float m = frexpf(x, e);
  if (m >= 0x1.6a09e6p-1F)
    return m;
  --*e;
  return 2 * m;
}

/* log(1 + f) is f + f * f * this. */
static float log_curve(float f) {
  static const float coefficients[] = {0x1.03d4d8p-3F, -0x1.0d41ecp-3F, 0x1.230b0cp-3F, -0x1.547b32p-3F,
                                       0x1.999e64p-3F, -0x1.000232p-2F, 0x1.555556p-2F, -0x1.fffffep-2F};
  float p = -0x1.3670bap-4F;
  for (size_t i = 0; i < COUNT_OF(coefficients); i++)
    p = fmaf(p, f, coefficients[i]);
  return p;
}

float model_log(float x) {
  int e;
  float f = reduced(x, &e) - 1;
  return fmaf((float)e, 0x1.62e43p-1F, fmaf(log_curve(f) * f, f, f));
}

static float model_log1p(float x) {
  int e;
  float rounded = x + 1, m = reduced(rounded, &e);
  float f = e ? m - 1 : x, lost = e ? (x - (rounded - 1)) / rounded : 0;
  return fmaf((float)e, 0x1.62e43p-1F, fmaf(log_curve(f) * f, f, lost) + f);
}

static long double race_key(double weight, uint64_t words) {
  float u =
      fminf(((float)(words >> 32) + ((float)(uint32_t)words + 0.5F) * 0x1p-32F) * 0x1p-32F, 1 - 0x1p-24F);
  int e = ilogb(weight);
  float m = (float)(floor(ldexp(weight, 23 - e)) * 0x1p-23);
  return ldexpl(m / -model_log1p(-u), e);
}

static bool races(int64_t samples, bool replacement) {
  return !replacement && samples > 1;
}

uint64_t model_multinomial_words(int64_t rows, int64_t n, int64_t samples, bool replacement) {
  return 4 * (uint64_t)rows * (uint64_t)(races(samples, replacement) ? (n + 1) / 2 : samples);
}

cause model_multinomial(const double *weights, int64_t n, tombola_generator gen, int64_t row, int64_t samples,
                        bool replacement, int64_t *indices) {
  int64_t positive = 0;
  for (int64_t i = 0; i < n; i++) {
    if (!(weights[i] >= 0 && isfinite(weights[i])))
      return BAD_WEIGHT;
    positive += weights[i] > 0;
  }
  if (positive < (replacement ? 1 : samples))
    return TOO_FEW_WEIGHTS;
  gen.offset += model_multinomial_words(row, n, samples, replacement);
  if (races(samples, replacement)) {
    long double *keys = NEW(long double, positive);
    int64_t *classes = NEW(int64_t, positive);
    for (int64_t i = 0, runner = 0; i < n; i++)
      if (weights[i] > 0) {
        classes[runner] = i;
        keys[runner++] = race_key(weights[i], model_element(gen, 64, i, 0));
      }
    const int64_t *order = rank_order(keys, positive, true);
    for (int64_t j = 0; j < samples; j++)
      indices[j] = classes[order[j]];
    return GOOD;
  }
  tiling t = tiling_of_weights(weights, n);
  for (int64_t j = 0; j < samples; j++)
    indices[j] =
        model_propose(&t, (block){model_element(gen, 64, 2 * j, 0), model_element(gen, 64, 2 * j + 1, 0)});
  return GOOD;
}

static bool is_probability(float p) {
  return p >= 0 && p <= 1 + 0x1p-6F;
}

static float draft_probability(const speculation *s, int64_t step, int64_t token) {
  if (step == s->count || s->draft_tokens[step] < 0)
    return 0;
  return s->draft ? s->draft[step * s->n + token] : (float)(token == s->draft_tokens[step]);
}

cause model_verify(const speculation *s, int64_t *tokens, int64_t *accepted) {
  if (s->count < 0 || s->count > s->k)
    return BAD_COUNT;
  int64_t a = 0;
  for (; a < s->count; a++) {
    int64_t token = tokens[a] = s->draft_tokens[a];
    if (token < 0)
      break;
    if (token >= s->n)
      return BAD_TOKEN;
    float target = s->target[a * s->n + token], draft = draft_probability(s, a, token);
    if (!is_probability(target) || !is_probability(draft))
      return BAD_PROBABILITY;
    double u = (double)(model_block(s->seed, s->position + a, TAG_ACCEPTANCE, 0).u >> 11) * 0x1p-53;
    if (!(u * draft < target))
      break;
  }
  double *own = NEW(double, s->n), *residual = NEW(double, s->n);
  double own_sum = 0, draft_sum = 0, tolerance = 0x1p-6 + 0x1p-24 * (double)s->n;
  bool any_residual = false, has_draft = s->draft && a < s->count && s->draft_tokens[a] >= 0;
  for (int64_t i = 0; i < s->n; i++) {
    float target = s->target[a * s->n + i], draft = draft_probability(s, a, i);
    if (!is_probability(target) || !is_probability(draft))
      return BAD_PROBABILITY;
    own_sum += own[i] = target;
    draft_sum += draft;
    any_residual |= (residual[i] = fmaxf(target - draft, 0)) > 0;
  }
  if (fabs(own_sum - 1) > tolerance || (has_draft && fabs(draft_sum - 1) > tolerance))
    return BAD_PROBABILITY;
  tokens[a] = model_draw_weights(any_residual ? residual : own, s->n,
                                 model_block(s->seed, s->position + a, TAG_LAST_DRAW, 0));
  *accepted = a;
  return GOOD;
}
