/* `sample_speculative` against sampling one token at a time. */
#include "forest.h"

static tombola_type type_number(int number) {
  return (tombola_type[]){TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16}[number / 3 % 3];
}

static void check_random(int number, int64_t groups, int64_t most_rows, int64_t n) {
  forest f = forest_new(type_number(number), number % 3, groups, 1, most_rows, n);
  if (one_in(3))
    forest_add_slots(&f);
  forest_fill(&f, number);
  /* Filters that all requests share may go as scalars, which have kernels of their own. */
  int64_t shared_k = PICK(int64_t, -1, -1, 0, 20);
  for (int64_t i = 0; i < f.b.request_count; i++) {
    request *r = &f.b.requests[i];
    choose_filters(r, n);
    r->stable = one_in(4);
    if (shared_k >= 0) {
      r->top_k = shared_k;
      r->temperature = number % 5 == 0 && i % 2 ? 0 : 0.8F;
      r->stable = number % 8 >= 6;
    }
  }
  if (number % 2)
    batch_add_edits(&f.b, ((int)between(1, WITH_EVERY_EDIT) | (one_in(2) ? WITH_HISTORY : 0)) & ~WITH_MASK);
  forest_draft(&f, true);
  forest_check(&f, number % 4 < 2);
}

TEST_CASES(speculation_matches_the_model, 72, 12) {
  BEGIN_CASE(_i);
  check_random(_i, between(1, is_brief() ? 3 : 8), _i % 3 == TREES ? 8 : 5,
               any_size(is_brief() ? 300 : 3000));
}

TEST_LOOP_ON(speculation_on_long_rows, 3, ON_FAST) {
  BEGIN_CASE(_i);
  check_random(_i + 3, 2, 3, 50257);
}

TEST_LOOP_ON(speculation_on_large_batches, 6, ON_FASTEST) {
  BEGIN_CASE(_i);
  check_random(_i, _i < 3 ? 300 : 2, _i < 3 ? 40 : 5, _i < 3 ? 150 : 151936);
}

/* With scalar top-p and no reports, a GPU tests its proposals in launches of their own. */
TEST_CASES(speculation_with_top_p_alone, 8, 4) {
  BEGIN_CASE(_i);
  forest f = forest_new(TOMBOLA_F32, _i % 2, 2, 2, 4, is_brief() ? 500 : 9000);
  forest_fill(&f, _i);
  for (int64_t g = 0; g < f.groups; g++)
    f.b.requests[g].top_p = _i % 4 < 2 ? 0.9F : 0.01F;
  if (_i % 3 == 1)
    batch_add_edits(&f.b, WITH_ROW_MASKS | WITH_HISTORY);
  forest_draft(&f, true);
  forest_check(&f, false);
}

/* Tokens of a small vocabulary come again and again, so a history without the drafts would give others. */
TEST_CASES(each_row_is_penalised_for_the_drafts_on_its_way, 12, 3) {
  BEGIN_CASE(_i);
  forest f = forest_new(TOMBOLA_F32, _i % 3, 3, 7, 7, 4);
  forest_fill(&f, ROW_FLAT);
  for (int64_t g = 0; g < f.groups; g++) {
    request *r = &f.b.requests[g];
    r->history = NEW(int64_t, r->history_room = 2);
    r->history_length = g;
    r->prompt_length = between(0, 3);
    r->history_window = _i < 6 ? -1 : between(1, 4);
    r->repetition_penalty = 1.5F;
    r->frequency_penalty = 2;
  }
  forest_draft(&f, false);
  const outcome *outcomes = forest_check(&f, true);
  for (int64_t g = 0; _i % 3 == CHAINS && g < f.groups; g++)
    EXPECT(outcomes[g].count == 7, "the model refuses a draft");
}

enum { FAULTS = 13, GROUP = 2 };

/* Breaks the middle one of five chains of four rows, and returns the cause that it must get. */
static cause plant(int fault, forest *f) {
  int64_t first = f->first_row[GROUP], n = f->b.n;
  cause *planted = &f->planted[GROUP];
  switch (fault) {
  case 0: f->first_row[GROUP] = PICK(int64_t, -1, INT32_MIN); return planted[-1] = planted[0] = BAD_ROWS;
  case 1:
    f->first_row[GROUP + 1] = PICK(int64_t, f->b.rows + 1, INT32_MAX);
    return planted[0] = planted[1] = BAD_ROWS;
  case 2:
    f->first_row[GROUP + 1] = f->first_row[5];
    return planted[0] = planted[1] = BAD_ROWS; /* over the last */
  case 3:
    f->first_row[GROUP + 1] = first;
    f->slots[GROUP + 1] = -1;
    return *planted = BAD_ROWS;
  case 4: f->parents[first + 2] = PICK(int64_t, 2, 3); return *planted = BAD_PARENT;
  case 5: f->parents[first + 3] = PICK(int64_t, -1, INT32_MIN, INT32_MAX); return *planted = BAD_PARENT;
  case 6: f->drafts[first + 3] = PICK(int64_t, n, INT32_MAX); return *planted = BAD_TOKEN;
  case 7: f->slots[GROUP] = PICK(int64_t, f->groups, INT32_MAX); return *planted = BAD_SLOT;
  case 8:
    f->steps = 3;
    for (int64_t g = 0; g < f->groups; g++)
      f->drafts[f->first_row[g] + 3] = g == GROUP ? 0 : -1;
    return *planted = TOO_DEEP;
  case 9: f->b.requests[GROUP].top_p = 2; return BAD_PARAMETER;
  case 10: tensor_set(f->b.logits, first * n + 1, NAN); return BAD_LOGIT;
  case 11: /* What lies behind a draft that is not accepted does not matter. */
    f->drafts[first + 1] = -1;
    f->drafts[first + 2] = n;
    tensor_set(f->b.logits, (first + 1) * n, NAN);
    return GOOD;
  default:
    tensor_set(f->draft_logits ? f->draft_logits : f->b.logits, (first + 1) * n, INFINITY);
    return BAD_LOGIT;
  }
}

TEST_CASES(bad_data_marks_its_own_group, 2 * FAULTS, 2 * FAULTS) {
  BEGIN_CASE(_i);
  forest f = forest_new(TOMBOLA_F32, _i < FAULTS ? CHAINS : SAMPLED_CHAINS, 5, 4, 4, 9);
  f.slots = NEW(int64_t, f.groups);
  f.parents = NEW(int64_t, f.b.rows);
  for (int64_t g = 0; g < f.groups; g++) {
    f.slots[g] = g;
    f.b.requests[g].temperature = 1 + (float)g;
    for (int64_t own = 0; own < 4; own++)
      f.parents[f.first_row[g] + own] = own - 1;
  }
  forest_fill(&f, ROW_FLAT);
  forest_draft(&f, false);
  cause expected = plant(_i % FAULTS, &f), actual = forest_check(&f, true)[GROUP].cause;
  EXPECT(actual == expected, "the model gives cause %d, not %d", actual, expected);
}

/* Drafts come from another distribution and the same seeds. The biased twin draws from the target itself
 * after a refusal. */
TEST_LOOP_ON(sampled_drafts_leave_the_distribution_as_it_is, 2, ON_FAST) {
  BEGIN_FIXED_CASE(_i);
  enum { N = 6, GROUPS = 3000 };
  const float target[2][N] = {{1, 0, 0.5F, -1, 0.2F, -3}, {-1, 1, 0, 0.3F, -2, 0.6F}};
  const float draft[2][N] = {{0, 0.8F, -2, 0, 0.3F, -1}, {0.5F, 0, 0.4F, 0.3F, -1, -3}};
  forest f = forest_new(TOMBOLA_F32, SAMPLED_CHAINS, GROUPS, 3, 3, N);
  for (int64_t g = 0; g < GROUPS; g++) {
    f.b.requests[g].temperature = 0.8F;
    f.b.requests[g].top_k = 5;
    f.b.requests[g].stable = _i;
    for (int64_t i = 0, first = f.first_row[g] * N; i < 3 * N; i++) {
      tensor_set(f.b.logits, first + i, target[i / N % 2][i % N]);
      tensor_set(f.draft_logits, first + i, draft[(i / N + 1) % 2][i % N]);
    }
  }
  forest_draft(&f, false);
  const outcome *outcomes = forest_check(&f, false);
  for (int step = 0; step < 2; step++) {
    double counts[N] = {0}, p[N], q[N], wrong[N], p_total = 0, q_total = 0, refused = 1;
    for (int i = 0; i < N; i++) {
      p_total += p[i] = target[step][i] <= (step ? -2 : -3) ? 0 : exp(target[step][i] / 0.8);
      q_total += q[i] = draft[step][i] <= (step ? -3 : -2) ? 0 : exp(draft[step][i] / 0.8);
    }
    for (int i = 0; i < N; i++)
      refused -= wrong[i] = fmin(p[i] / p_total, q[i] / q_total);
    for (int i = 0; i < N; i++)
      wrong[i] += refused * p[i] / p_total;
    for (int64_t g = 0; g < GROUPS; g++)
      counts[outcomes[g].tokens[step]] += outcomes[g].count > step;
    expect_distribution(counts, p, wrong, N);
  }
}

TEST(sample_speculative_refuses_bad_arguments) {
#define NEW_TENSOR(type, ...) (&TENSOR(TOMBOLA_##type, __VA_ARGS__)->dl)
  test_tensor *tokens = TENSOR(TOMBOLA_I32, 2, 3);
  const tombola_sample_speculative_args good = {.logits = NEW_TENSOR(F32, 6, 70),
                                                .first_row = NEW_TENSOR(I32, 3),
                                                .draft_tokens = NEW_TENSOR(I32, 6),
                                                .tokens = &tokens->dl,
                                                .count = NEW_TENSOR(I32, 2),
                                                .seed = tombola_per_row(NEW_TENSOR(U64, 2)),
                                                .position = tombola_int(0)};
  tombola_sample_speculative_args a;
#define REFUSED(text, ...)                                                                                   \
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text,                                                                  \
                (a = good, __VA_ARGS__, tombola_sample_speculative(test_context, &a)))
  REFUSED("first_row has 2 entries", a.first_row = NEW_TENSOR(I32, 2));
  REFUSED("draft_tokens", a.draft_tokens = NEW_TENSOR(I32, 4));
  REFUSED("draft_logits", a.draft_logits = NEW_TENSOR(F32, 4, 70));
  REFUSED("draft_logits", a.draft_logits = NEW_TENSOR(BF16, 6, 70));
  REFUSED("mask", a.mask = NEW_TENSOR(U32, 2, 3));
  REFUSED("give slot", a.seed = tombola_per_row(NEW_TENSOR(U64, 6)));
  REFUSED("a seed for each request", a.seed = tombola_int(1));
  REFUSED("top_logprobs", a.top_tokens = NEW_TENSOR(I32, 2, 3, 5));
  REQUIRE(tensor_untouched(tokens), "a refused call wrote");
}
