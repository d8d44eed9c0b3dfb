/* A cut and the stable draw start from guesses, which must never decide a result. These rows defeat them. */
#include "batch.h"

enum { LENGTH = 9001 }; /* several times what a list holds */

/* Each gives the logit of token i. */

static double three_values(int64_t i) {
  return (double)(i * 7 % 3);
}

/* The heavy tokens share a tile, and the tiles' maxima show one of them. */
static double heavy_tile(int64_t i) {
  return i < 40 ? -0.1 * (double)i : -9 - uniform_between(0, 6);
}

/* The maxima look peaked, but much of the weight lies just below them. */
static double full_tiles(int64_t i) {
  int64_t run = i / 1024;
  return i % 1024 < 384 ? -(double)run - uniform_between(0, 0.1) : -40;
}

/* Most tokens lie beyond the reach of a histogram. */
static double finite_mask(int64_t i) {
  return i % 9 ? -1e9 - (double)(i % 5) * 64 : rng_normal(&case_rng);
}

/* The keys are too near each other for bins of equal width. */
static double subnormals(int64_t i) {
  return (double)(i * 31 % 1009) * 0x1p-149;
}

static const struct {
  double (*logit)(int64_t i);
  int64_t top_k;
  float top_p;
} cuts[] = {{three_values, 0, 0.8F},  {three_values, 4000, 1}, {three_values, 700, 0.5F},
            {heavy_tile, 0, 0.9F},    {full_tiles, 0, 0.97F},  {finite_mask, 3000, 1},
            {subnormals, 1500, 0.5F}, {subnormals, 0, 0.6F}};

TEST_LOOP(cuts_whose_first_bracket_fails, COUNT_OF(cuts)) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 1, LENGTH);
  for (int64_t i = 0; i < b.n; i++)
    tensor_set(b.logits, i, cuts[_i].logit(i));
  b.requests[0].top_k = cuts[_i].top_k;
  b.requests[0].top_p = cuts[_i].top_p;
  batch_add_edits(&b, _i % 3 == 1 ? WITH_HISTORY : 0);
  batch_check(&b);
}

/* Min-p leaves a few tiles out, and more of the other tokens reach the first bar than a list holds.
 * With top-p, there are also more candidates than are put in order. */
TEST_CASES(stable_draws_among_equal_tokens, 4, 1) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, is_brief() ? 4 : 30, 6001);
  for (int64_t i = 0; i < b.rows * b.n; i++)
    tensor_set(b.logits, i, i % b.n < 300 ? -10 : 0);
  for (int64_t row = 0; row < b.rows; row++) {
    b.requests[row].stable = true;
    b.requests[row].min_p = 0.05F;
    b.requests[row].top_p = row % 2 ? 0.4F : 1;
  }
  batch_check(&b);
}

/* The bounds on scores lose their precision far from 0, and top-p refuses winners. The first bar
 * depends on the size of the batch. */
TEST_CASES(stable_draws_of_whole_batches, 18, 6) {
  static const struct {
    double offset;
    float temperature, top_p, min_p;
  } ways[] = {{0, 1, 1, 0},          {0, 1, 0.3F, 0},       {0, 0.8F, 1, 0.2F},
              {3e5, 0.01F, 0.6F, 0}, {-1e30, 1e-20F, 1, 0}, {0, 1e-38F, 0.9F, 0}};
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, is_brief() ? 4 : (int64_t[]){2, 30, 70}[_i / 6], is_brief() ? 1000 : 3001);
  for (int64_t i = 0; i < b.rows * b.n; i++)
    tensor_set(b.logits, i, ways[_i % 6].offset + rng_normal(&case_rng));
  for (int64_t row = 0; row < b.rows; row++) {
    request *r = &b.requests[row];
    r->stable = true;
    r->temperature = ways[_i % 6].temperature;
    r->top_p = ways[_i % 6].top_p;
    r->min_p = ways[_i % 6].min_p;
  }
  batch_check(&b);
}
