/* `sample`, `sample_probs` and `logprobs` against the model: random batches, hard rows, and each rare path.
 */
#include "batch.h"

static tombola_type type_number(int number) {
  return (tombola_type[]){TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16}[number % 3];
}

/* A third of the batches share their filters, which then go as scalars and can choose other kernels. */
static void choose_all_filters(batch *b) {
  bool shared = one_in(3);
  test_rng start = case_rng;
  for (int64_t i = 0; i < b->request_count; i++) {
    if (shared)
      case_rng = start;
    choose_filters(&b->requests[i], b->n);
    b->requests[i].stable = one_in(3);
  }
}

static void check_any_requests(tombola_type type, int64_t rows, int64_t n, int edits) {
  batch b = batch_new(type, rows, n);
  batch_fill(&b, between(0, LOGIT_KINDS - 1));
  if (one_in(4))
    batch_add_slots(&b);
  choose_all_filters(&b);
  batch_add_edits(&b, edits);
  batch_check(&b);
}

TEST_CASES(sample_matches_the_model, 120, 24) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 1500 : 40000, n = any_size(most),
          rows = any_size(most / n < 400 ? most / n : 400);
  check_any_requests(type_number(_i), is_brief() && rows > 8 ? 8 : rows, n,
                     _i % 2 ? (int)between(1, WITH_ALL_EDITS) : 0);
}

TEST_LOOP(sample_of_every_short_hard_row, 6) {
  BEGIN_CASE(_i);
  check_any_requests(type_number(_i / 2), LOGIT_KINDS, (int64_t[]){1, 31, 33}[_i % 3],
                     _i < 3 ? 0 : WITH_ALL_EDITS);
}

static const struct {
  int64_t top_k;
  float top_p, min_p, temperature;
} recipes[] = {{50, 0.9F, 0, 0.8F}, {0, 0.9F, 0, 1},        {0, 1, 0.05F, 1},    {0, 1, 0, 1},
               {0, 1, 0, 0},        {0, 0.5F, 1e-3F, 1.5F}, {1000, 0.95F, 0, 1}, {5000, 0.99F, 1e-6F, 2}};

enum { RECIPES = COUNT_OF(recipes) };

/* Gives every request the recipe, or with `step` 1 the ones that follow it. */
static void check_recipe(tombola_type type, int64_t rows, int64_t n, int64_t kind, int recipe, int step,
                         int edits) {
  batch b = batch_new(type, rows, n);
  batch_fill(&b, kind);
  for (int64_t row = 0; row < rows; row++, recipe += step) {
    b.requests[row].top_k = recipes[recipe % RECIPES].top_k;
    b.requests[row].top_p = recipes[recipe % RECIPES].top_p;
    b.requests[row].min_p = recipes[recipe % RECIPES].min_p;
    b.requests[row].temperature = recipes[recipe % RECIPES].temperature;
    b.requests[row].stable = one_in(4);
  }
  batch_add_edits(&b, edits);
  batch_check(&b);
}

/* A GPU's host code picks kernels by the scalars, and each must leave alone the rows that it cannot finish.
 * So one parameter at a time varies by row, beside each draw, with no filter or with top-p. */
TEST_CASES(one_parameter_varies_by_row, 20, 20) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 4, is_brief() ? 300 : 3000);
  for (int64_t i = 0; i < b.rows * b.n; i++)
    tensor_set(b.logits, i, rng_normal(&case_rng));
  for (int64_t row = 0; row < b.rows; row++) {
    request *r = &b.requests[row];
    r->stable = _i / 5 % 2;
    r->top_p = _i / 10 % 2 ? 0.8F : 1;
    if (row % 2 == 0)
      continue;
    switch (_i % 5) {
    case 0: r->temperature = 0; break;
    case 1: r->top_k = 3; break;
    case 2: r->top_p = 0.1F; break;
    case 3: r->min_p = 0.5F; break;
    default: r->stable = !r->stable;
    }
  }
  for (int upload = 0; upload < 6; upload++) /* each makes other shared parameters scalars */
    batch_check(&b);
}

TEST_LOOP_ON(every_recipe_on_every_hard_row, RECIPES, ON_FAST) {
  BEGIN_CASE(_i);
  check_recipe(type_number(_i), LOGIT_KINDS, 9001, 0, _i, 0, 0);
}

TEST_CASES(sample_of_one_hard_row, LOGIT_KINDS, 8) {
  BEGIN_CASE(_i);
  check_recipe(type_number(_i), 1, is_brief() ? 2999 : 50257, _i, _i, 0, _i % 5 ? 0 : WITH_ALL_EDITS);
}

TEST_ON(sample_of_a_million, ON_FAST) {
  BEGIN_CASE(0);
  check_recipe(TOMBOLA_F32, 1, (1 << 20) + 3, ROW_ASCENDING, 1, 0, 0);
}

/* The cheapest bound lets through more tiles than the list of live ones holds. */
TEST_CASES(sample_when_too_many_tiles_are_live, 3, 1) {
  BEGIN_CASE(_i);
  check_recipe(type_number(_i), 1, _i ? 90001 : 33001, _i ? ROW_STRIPED : ROW_EQUAL, 0, 0,
               _i == 2 ? WITH_HISTORY : 0);
}

/* Patches are made 131,072 tokens at a time, and only the first 512 of those are counted in scratch. */
TEST_LOOP_ON(long_histories_in_a_large_vocabulary, 6, ON_FAST) {
  enum { WINDOW = 131072, LENGTH = 9000 };
  BEGIN_CASE(_i);
  batch b = batch_new(type_number(_i), 2, _i % 2 ? 2 * WINDOW + 77 : WINDOW + 1);
  batch_fill(&b, ROW_FLAT);
  batch_add_edits(&b, _i < 3 ? WITH_ALL_EDITS : WITH_HISTORY);
  for (int64_t row = 0; row < b.rows; row++) {
    request *r = &b.requests[row];
    r->history = NEW(int64_t, LENGTH);
    r->history_room = r->history_length = LENGTH;
    r->prompt_length = LENGTH / 3;
    r->repetition_penalty = 0.7F;
    r->frequency_penalty = -0.5F;
    r->top_k = row ? 50 : 0;
    for (int64_t j = 0; j < LENGTH; j++)
      r->history[j] = one_in(2) ? between(0, b.n - 1) : b.n - 1 - between(0, 300);
  }
  batch_check(&b);
}

/* A GPU's launch shapes depend on the number of rows. */
TEST_LOOP_ON(sample_of_many_rows, 2, ON_FAST) {
  BEGIN_CASE(_i);
  check_recipe(type_number(_i), _i ? 600 : 32, _i ? 700 : 8200, 0, 0, 1, _i ? 0 : WITH_ALL_EDITS);
}

TEST_LOOP_ON(sample_at_a_server_s_sizes, 3 * RECIPES, ON_FASTEST) {
  static const int64_t shapes[][2] = {{1, 128256}, {LOGIT_KINDS, 50257}, {300, 5000}};
  BEGIN_CASE(_i);
  const int64_t *shape = shapes[_i / RECIPES];
  check_recipe(type_number(_i), shape[0], shape[1], _i, _i, 0, one_in(3) ? WITH_ALL_EDITS : 0);
}

TEST_LOOP_ON(sample_of_large_mixed_batches, 3, ON_FASTEST) {
  static const int64_t shapes[][2] = {{32, 128256}, {300, 20011}, {2, (1 << 20) + 3}};
  BEGIN_CASE(_i);
  check_recipe(type_number(_i), shapes[_i][0], shapes[_i][1], 0, 0, 1, _i % 2 ? 0 : WITH_ALL_EDITS);
}

/* A GPU reads larger pieces of large batches, and tests top-p a part of a row at a time. Most rows here have
 * their cut near their first proposal, where estimates leave doubt. The tokens alone are compared. */
TEST_LOOP_ON(top_p_of_the_largest_batches, 4, ON_FASTEST) {
  static const int64_t shapes[][2] = {{140, 60001}, {540, 125001}, {600, 28001}, {4300, 701}};
  BEGIN_CASE(_i);
  batch b = batch_new(type_number(_i), shapes[_i][0], shapes[_i][1]);
  size_t row_bytes = b.n * b.logits->element_size;
  distribution wholes[LOGIT_KINDS];
  for (int64_t row = 0; row < b.rows; row++) {
    distribution *whole = &wholes[row % LOGIT_KINDS];
    if (row < LOGIT_KINDS) {
      fill_row(b.logits, row, b.n, row);
      *whole = model_distribution(batch_row(&b, row), b.n, &default_request);
    } else {
      memcpy((char *)b.logits->host + row * row_bytes, (char *)b.logits->host + row % LOGIT_KINDS * row_bytes,
             row_bytes);
    }
    int64_t proposal = model_draw(whole, &b.requests[row], &(int){0});
    double above = 0, offset = PICK(double, 0, 1e-7, 1e-6, 1e-5, 1e-4, 0.1, 0.5);
    for (int64_t place = 0; whole->order[place] != proposal; place++)
      above += (double)whole->weights[whole->order[place]] / (double)whole->total;
    b.requests[row].top_p = (float)fmin(one_in(2) ? above + offset : fabs(above - offset), 1);
    b.requests[row].top_k = one_in(10) ? 50 : 0;
  }
  test_tensor *tokens = batch_sample(&b);
  for (int64_t row = 0; row < b.rows; row++) {
    const request *r = &b.requests[row];
    distribution d = model_distribution(wholes[row % LOGIT_KINDS].x, b.n, r);
    int failed;
    int64_t expected = model_draw(&d, r, &failed);
    EXPECT(tensor_get_int(tokens, row) == expected,
           "row %" PRId64 " (%s, top_k %" PRId64 ", top_p %.9g) has %g, not %" PRId64
           " after %d failed proposals",
           row, row_kind_names[row % LOGIT_KINDS], r->top_k, r->top_p, tensor_get(tokens, row), expected,
           failed);
  }
}

/* Both sides of each k at which the method or the room for candidates changes. */
static const int64_t edges[] = {1,   2,   15,  16,   17,   95,   96,   97,   128,  129,  255,  256,  257,
                                511, 512, 513, 1023, 1024, 1025, 1791, 2047, 2048, 2049, 4095, 4096, 4097};

TEST_LOOP_ON(top_k_at_every_edge, COUNT_OF(edges) + 4, ON_FAST) {
  BEGIN_CASE(_i);
  bool mixed = _i >= (int)COUNT_OF(edges);
  batch b = batch_new(type_number(_i), mixed ? (int64_t)COUNT_OF(edges) : 3, 6007);
  batch_fill(&b, 3 * _i);
  for (int64_t row = 0; row < b.rows; row++) {
    b.requests[row].top_k = edges[mixed ? row : _i];
    b.requests[row].top_p = one_in(2) ? 1 : 0.97F;
  }
  batch_check(&b);
}

TEST_CASES(late_proposals_and_the_draw_after_all_have_failed, 4, 1) {
  BEGIN_FIXED_CASE(_i);
  batch b = batch_new(type_number(_i), is_brief() ? 6 : 32, is_brief() ? 400 : 3001);
  for (int64_t row = 0; row < b.rows; row++) {
    fill_row(b.logits, row, b.n, (row_kind[]){ROW_EQUAL, ROW_BF16_TIES, ROW_FLAT}[row % 3]);
    for (int64_t i = 5; i < b.n && _i >= 2; i += TILE)
      tensor_set(b.logits, row * b.n + i, 30); /* all that min-p keeps */
    b.requests[row].temperature = _i < 2 ? 8 : 200;
    if (_i < 2)
      b.requests[row].top_p = 0.012F;
    else
      b.requests[row].min_p = 0.99F;
  }
  batch_add_edits(&b, _i == 1 ? WITH_MASK : 0);
  /* Row 0 takes the last proposal, and row 1 would have taken the next. */
  for (int row = 0; row < 2; row++) {
    request *r = &b.requests[row];
    distribution d = model_distribution(batch_row(&b, row), b.n, r);
    tiling t = model_tiling(&d);
    for (int failed = 0; failed != PROPOSALS - 1 + row;)
      for (r->position++, failed = 0;
           !d.kept[model_propose(&t, model_block(r->seed, r->position, TAG_PROPOSAL, failed))];)
        failed++;
  }
  const answer *answers = batch_check(&b);
  EXPECT(answers[0].failed_proposals == PROPOSALS - 1 && answers[1].failed_proposals == PROPOSALS,
         "the model's proposals differ from this test's");
}

/* Equal logits and a dyadic top_p: a prefix weighs exactly what is asked, and the next token is not needed.
 */
TEST_CASES(top_p_stops_at_a_mass_of_exactly_p, 6, 3) {
  BEGIN_CASE(_i);
  batch b = batch_new(type_number(_i), _i < 3 ? 3 : 40, _i % 3 == 2 ? 1024 : 8);
  for (int64_t row = 0; row < b.rows; row++) {
    fill_row(b.logits, row, b.n, ROW_EQUAL);
    b.requests[row].top_k = _i % 3 ? b.n / 2 : 0;
    b.requests[row].top_p = 0.25F * (float)(1 + row % 3);
  }
  int64_t kept = batch_check(&b)[1].final.count;
  EXPECT(kept == b.n / (_i % 3 ? 4 : 2), "the model keeps %" PRId64, kept);
}

/* All rows are one, with one seed. Their top_p or min_p are neighbouring floats, around the value at which
 * the first proposal drops out of the kept set. */
TEST_CASES(a_cut_right_at_the_first_proposal, 2 * LOGIT_KINDS, 6) {
  BEGIN_CASE(_i);
  enum { ROWS = 7 };
  batch b = batch_new(type_number(_i), ROWS, is_brief() ? 300 : _i % 2 ? 1000 : 9001);
  describe(", %s", row_kind_names[_i / 2]);
  fill_row(b.logits, 0, b.n, _i / 2);
  batch_add_edits(&b, _i % 3 == 2 ? WITH_HISTORY : 0);
  request r = b.requests[0];
  const float *logits = batch_row(&b, 0);
  distribution whole = model_distribution(logits, b.n, &r);
  int failed;
  int64_t proposal = model_draw(&whole, &r, &failed);

  /* Positive floats are ordered as their bits. The proposal is kept at `inside`, and perhaps not at
   * `outside`. */
  float *cut = _i % 2 ? &r.min_p : &r.top_p;
  int32_t one = 0x3f800000, inside = _i % 2 ? 0 : one, outside = one - inside;
  while (abs(inside - outside) > 1) {
    int32_t middle = inside + (outside - inside) / 2;
    memcpy(cut, &middle, sizeof *cut);
    *(model_distribution(logits, b.n, &r).kept[proposal] ? &inside : &outside) = middle;
  }
  for (int row = 0; row < ROWS; row++) {
    int32_t bits = inside + row - ROWS / 2;
    bits = bits < 0 ? 0 : bits > one ? one : bits;
    memcpy(cut, &bits, sizeof *cut);
    b.requests[row] = r;
    for (int64_t i = 0; i < b.n; i++)
      tensor_set(b.logits, row * b.n + i, logits[i]);
  }
  batch_check(&b);
}

/* Whether a point lies within `reach` of the start or the end of the entry that it picks. */
static bool is_near_an_edge(const uint64_t *weights, int64_t n, uint64_t point, uint64_t reach) {
  return model_invert(weights, n, point - reach) != model_invert(weights, n, point + reach);
}

/* A random draw hardly depends on a weight's last bits. These positions were found by a search: with seed 1,
 * the first proposal falls within one unit of w of the next token, or within 2^-33 of the next tile. */
TEST(proposals_at_the_edge_of_a_token_or_a_tile) {
  static const uint64_t positions[] = {3959751,    6173775,    20997031,   22568855,
                                       29525778,   60255430,   1116648199, 1303588583,
                                       1870580047, 2557476051, 2906089691, 5013076142};
  BEGIN_CASE(0);
  batch b = batch_new(TOMBOLA_F32, COUNT_OF(positions), 8 * TILE);
  for (int64_t row = 0; row < b.rows; row++) {
    for (int64_t i = 0, tile = 0; i < b.n; tile = ++i / TILE)
      tensor_set(b.logits, row * b.n + i,
                 (double)(tile * 5 % 8) / 8 - (i % TILE == tile * 17 ? 0 : 4 + (double)(i * 37 % 101) / 16));
    b.requests[row].seed = 1;
    b.requests[row].position = positions[row];
    b.requests[row].temperature = 0.9F;
  }
  tiling t = model_tiling(&batch_check(&b)->final);
  for (int64_t row = 0; row < b.rows; row++) {
    block random = model_block(1, positions[row], TAG_PROPOSAL, 0);
    int64_t tile = model_propose(&t, random) / TILE;
    EXPECT(is_near_an_edge(t.q, t.tiles, model_below(random.u, t.total), t.total >> 33) ||
               is_near_an_edge(t.w + tile * TILE, TILE, model_below(random.v, t.s[tile]), 1),
           "row %" PRId64 " is at no edge", row);
  }
}

TEST_CASES(logits_at_the_ends_of_their_range, 12, 2) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 12, 200);
  for (int64_t row = 0; row < b.rows; row++) {
    double scale = (double[]){3.4e38, 1e30, 1e-38, 1e-44}[row % 4];
    for (int64_t i = 0; i < b.n; i++)
      tensor_set(b.logits, row * b.n + i, scale * uniform_between(-1, row % 3 ? 1 : -0.5));
    choose_filters(&b.requests[row], b.n);
    b.requests[row].temperature = one_in(2) ? (float)scale : b.requests[row].temperature;
  }
  batch_add_edits(&b, _i % 2 ? WITH_ALL_EDITS : 0);
  batch_check(&b);
}

/* The last tile's -3e38 weigh nothing, since their distance from the row's best overflows. That from their
 * tile's best does not, so the tile's mass is far too great, and only token 0 is kept. */
TEST_LOOP(top_p_does_not_trust_masses_whose_powers_overflow, 2) {
  BEGIN_FIXED_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 24, 384);
  for (int64_t row = 0; row < b.rows; row++) {
    for (int64_t i = 0; i < b.n; i++)
      tensor_set(b.logits, row * b.n + i, i > 256 ? -3e38 : -INFINITY);
    tensor_set(b.logits, row * b.n, 3e38);
    tensor_set(b.logits, row * b.n + 128, 1e37);
    tensor_set(b.logits, row * b.n + 256, _i ? 2e37 : 0);
    b.requests[row].temperature = 3e38F;
    b.requests[row].top_p = 0.5F;
  }
  const answer *answers = batch_check(&b);
  for (int64_t row = 0; row < b.rows; row++)
    ck_assert_int_eq(answers[row].token, 0);
}

TEST(a_batch_of_no_rows_is_fine) {
  BEGIN_CASE(0);
  batch b = batch_new(TOMBOLA_F32, 0, 100);
  batch_check(&b);
}
