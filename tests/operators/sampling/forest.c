#include "forest.h"

forest forest_new(tombola_type type, forest_kind kind, int64_t groups, int64_t least, int64_t most,
                  int64_t n) {
  forest f = {.groups = groups, .first_row = NEW(int64_t, groups + 1), .planted = NEW(cause, groups)};
  f.first_row[0] = one_in(4); /* rows that no group has, here and at the end */
  for (int64_t g = 0; g < groups; g++)
    f.first_row[g + 1] = f.first_row[g] + between(least, most);
  int64_t rows = f.first_row[groups] + one_in(4);
  f.b = batch_new(type, rows, n);
  f.b.request_count = groups;
  f.steps = most + one_in(4);
  f.drafts = NEW(int64_t, rows);
  f.draft_logits = kind == SAMPLED_CHAINS ? any_matrix(type, rows, n, false) : NULL;
  f.parents = kind == TREES || one_in(4) ? NEW(int64_t, rows) : NULL;
  for (int64_t g = 0; f.parents && g < groups; g++)
    for (int64_t own = 0; own < f.first_row[g + 1] - f.first_row[g]; own++)
      f.parents[f.first_row[g] + own] = own == 0        ? between(-1, 9)
                                        : kind == TREES ? between(own / 3, own - 1)
                                                        : own - 1;
  describe(", kind %d, %" PRId64 " groups%s", kind, groups, f.parents ? ", parents" : "");
  return f;
}

void forest_add_slots(forest *f) {
  f->b.request_count = between(1, f->b.rows);
  f->slots = NEW(int64_t, f->groups);
  for (int64_t g = 0; g < f->groups; g++)
    f->slots[g] = one_in(6) ? -between(1, 3) : between(0, f->b.request_count - 1);
}

void forest_fill(forest *f, int64_t first_kind) {
  int64_t n = f->b.n;
  batch_fill(&f->b, first_kind);
  for (int64_t row = 0; f->draft_logits && row < f->b.rows; row++) {
    double noise = PICK(double, 0, 0.1, 1, 1, 3);
    for (int64_t i = 0; i < n; i++)
      tensor_set(f->draft_logits, row * n + i,
                 row ? tensor_get(f->b.logits, (row - 1) * n + i) + uniform_between(-noise, 0) : NAN);
  }
}

static int64_t slot_of(const forest *f, int64_t group) {
  return f->slots ? f->slots[group] : group;
}

static int64_t parent_of(const forest *f, int64_t group, int64_t row) {
  return f->parents ? f->first_row[group] + f->parents[row] : row - 1;
}

/* The request as an engine would have it, once it had taken all drafts up to a row. */
static request *request_at(const forest *f, int64_t group, int64_t row) {
  request *r = NEW(request, 1);
  if (row == f->first_row[group]) {
    *r = f->b.requests[slot_of(f, group)];
  } else {
    *r = *request_at(f, group, parent_of(f, group, row));
    r->position++;
    if (r->history && r->history_length >= 0 && r->history_length <= r->history_room) {
      r->history =
          memcpy(NEW(int64_t, r->history_length + 1), r->history, r->history_length * sizeof(int64_t));
      r->history[r->history_length++] = f->drafts[row];
      r->history_room = r->history_length;
    }
  }
  r->mask = f->b.row_masks ? f->b.row_masks[row] : NULL;
  return r;
}

static distribution distribution_of(const forest *f, test_tensor *tensor, int64_t row, const request *r) {
  return model_distribution(batch_row(&(batch){.n = f->b.n, .logits = tensor}, row), f->b.n, r);
}

void forest_draft(forest *f, bool misses) {
  for (int64_t g = 0; g < f->groups; g++) {
    f->drafts[f->first_row[g]] = PICK(int64_t, -1, 0, INT32_MAX);
    for (int64_t row = f->first_row[g] + 1; row < f->first_row[g + 1] && slot_of(f, g) >= 0; row++) {
      int64_t parent = parent_of(f, g, row);
      const request *r = request_at(f, g, parent);
      distribution d = f->draft_logits ? distribution_of(f, f->draft_logits, row, r)
                                       : distribution_of(f, f->b.logits, parent, r);
      bool is_wrong = d.cause || (misses && one_in(5));
      f->drafts[row] = is_wrong ? PICK(int64_t, -1, between(0, f->b.n - 1)) : model_draw(&d, r, &(int){0});
    }
  }
}

/* Judges a sampled draft. Returns whether it passes, and otherwise replaces the token. */
static bool passes(const distribution *target, const distribution *draft, const request *r, int64_t drafted,
                   int64_t *token) {
  double u = (double)(model_block(r->seed, r->position, TAG_ACCEPTANCE, 0).u >> 11) * 0x1p-53;
  if (u * model_probability(draft, drafted) < model_probability(target, drafted))
    return true;
  double *residual = NEW(double, target->n);
  bool has_residual = false;
  for (int64_t i = 0; i < target->n; i++)
    has_residual |= (residual[i] = fmaxf(model_probability(target, i) - model_probability(draft, i), 0)) > 0;
  if (has_residual)
    *token = model_draw_weights(residual, target->n, model_block(r->seed, r->position, TAG_LAST_DRAW, 0));
  return false;
}

/* Samples on from a row. Of two children with the same draft, the one that gets further counts, and then the
 * one that ends in the earlier row. */
static outcome descend(const forest *f, int64_t group, int64_t row, int64_t depth) {
  const request *r = request_at(f, group, row);
  distribution d = distribution_of(f, f->b.logits, row, r);
  int64_t token = d.cause ? -1 : model_draw(&d, r, &(int){0});
  outcome best = {false,
                  d.cause,
                  depth + 1,
                  NEW(int64_t, f->steps),
                  NEW(int64_t, f->steps),
                  NEW(distribution, f->steps),
                  NEW(distribution, f->steps)};
  for (int64_t child = row + 1; !d.cause && child < f->first_row[group + 1]; child++) {
    if (parent_of(f, group, child) != row || f->drafts[child] < 0)
      continue;
    if (f->draft_logits) {
      distribution draft = distribution_of(f, f->draft_logits, child, r);
      best.cause = draft.cause;
      if (!draft.cause && passes(&d, &draft, r, f->drafts[child], &token)) {
        best = descend(f, group, child, depth + 1);
        token = f->drafts[child];
      }
    } else if (f->drafts[child] == token) {
      outcome other = descend(f, group, child, depth + 1);
      if (other.count > best.count ||
          (other.count == best.count && other.path[other.count - 1] < best.path[best.count - 1]))
        best = other;
    }
  }
  best.tokens[depth] = token;
  best.path[depth] = row;
  best.final[depth] = d;
  best.raw[depth] = model_raw_distribution(batch_row(&f->b, row), f->b.n);
  return best;
}

static test_tensor *uploaded(const int64_t *values, int64_t count) {
  test_tensor *tensor = values ? any_vector(any_index_type(), count) : NULL;
  for (int64_t i = 0; values && i < count; i++)
    tensor_set_bits(tensor, i, values[i]);
  if (tensor)
    tensor_upload(tensor);
  return tensor;
}

/* Gives what a step of a good group holds. */
typedef double step_model(const outcome *o, int64_t step, int64_t place);

static void compare(const char *name, test_tensor *tensor, const forest *f, const outcome *outcomes,
                    int64_t steps, step_model *model) {
  if (!tensor)
    return;
  tensor_download(tensor);
  for (int64_t i = 0; i < tensor->count; i++) {
    int64_t width = tensor->count / f->groups / steps, group = i / width / steps, step = i / width % steps;
    const outcome *o = &outcomes[group];
    bool is_float = tensor->type == TOMBOLA_F32;
    double expected = o->skipped        ? 0
                      : o->cause        ? (is_float ? NAN : -1)
                      : step < o->count ? model(o, step, i % width)
                                        : (is_float ? -INFINITY : -1);
    EXPECT(o->skipped ? (uint32_t)tensor_get_bits(tensor, i) == 0x01010101U * TENSOR_FILL
           : is_float ? has_float(tensor, i, (float)expected)
                      : tensor_get(tensor, i) == expected,
           "%s[%" PRId64 "][%" PRId64 "][%" PRId64 "] is %.9g, not %.9g; the model has cause %d", name, group,
           step, i % width, tensor_get(tensor, i), expected, o->cause);
  }
}

static int64_t listed(const distribution *d, int64_t place) {
  return !d->cause && place < d->count ? d->order[place] : -1;
}

static float listed_logprob(const distribution *d, int64_t place) {
  return d->cause ? NAN : place < d->count ? model_logprob(d, d->order[place]) : -INFINITY;
}

#define OUTPUT(name, value)                                                                                  \
  static double model_of_##name(const outcome *o, int64_t step __attribute__((unused)),                      \
                                int64_t place __attribute__((unused))) {                                     \
    return (double)(value);                                                                                  \
  }
OUTPUT(count, o->count)
OUTPUT(tokens, o->tokens[step])
OUTPUT(path, o->path[step])
OUTPUT(logprob, model_logprob(&o->final[step], o->tokens[step]))
OUTPUT(raw_logprob, model_logprob(&o->raw[step], o->tokens[step]))
OUTPUT(raw_rank, model_rank(&o->raw[step], o->tokens[step]))
OUTPUT(top_tokens, listed(&o->final[step], place))
OUTPUT(top_logprobs, listed_logprob(&o->final[step], place))
OUTPUT(raw_top_tokens, listed(&o->raw[step], place))
OUTPUT(raw_top_logprobs, listed_logprob(&o->raw[step], place))

static const int statuses[CAUSES] = {[BAD_SLOT] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_SLOT,
                                     [BAD_PARAMETER] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_PARAMETER,
                                     [BAD_TOKEN] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_TOKEN,
                                     [BAD_LOGIT] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_LOGIT,
                                     [NOTHING_ALLOWED] = TOMBOLA_SAMPLE_SPECULATIVE_NOTHING_ALLOWED,
                                     [BAD_ROWS] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_ROWS,
                                     [BAD_PARENT] = TOMBOLA_SAMPLE_SPECULATIVE_BAD_PARENT,
                                     [TOO_DEEP] = TOMBOLA_SAMPLE_SPECULATIVE_TOO_DEEP};

static test_tensor *by_step(bool wanted, tombola_type type, const forest *f, int64_t width) {
  return !wanted ? NULL
         : width ? TENSOR(type, f->groups, f->steps, width)
                 : any_matrix(type, f->groups, f->steps, false);
}

static tombola_sample_speculative_args upload(const forest *f) {
  tombola_sample_args a = batch_upload(&f->b);
#define SAME(name) .name = a.name
  return (tombola_sample_speculative_args){SAME(logits),
                                           SAME(seed),
                                           SAME(position),
                                           SAME(temperature),
                                           SAME(top_k),
                                           SAME(top_p),
                                           SAME(min_p),
                                           SAME(stable),
                                           SAME(bias_tokens),
                                           SAME(bias_tokens_length),
                                           SAME(bias_values),
                                           SAME(history),
                                           SAME(history_length),
                                           SAME(prompt_length),
                                           SAME(repetition_penalty),
                                           SAME(frequency_penalty),
                                           SAME(presence_penalty),
                                           SAME(history_window),
                                           SAME(allowed_tokens),
                                           SAME(allowed_tokens_length),
                                           SAME(banned_tokens),
                                           SAME(banned_tokens_length),
                                           .mask = a.row_mask,
                                           .first_row = optional(uploaded(f->first_row, f->groups + 1)),
                                           .draft_tokens = optional(uploaded(f->drafts, f->b.rows)),
                                           .parent = optional(uploaded(f->parents, f->b.rows)),
                                           .slot = optional(uploaded(f->slots, f->groups)),
                                           .draft_logits =
                                               f->draft_logits ? tensor_upload(f->draft_logits) : NULL};
}

const outcome *forest_check(const forest *f, bool with_reports) {
  outcome *outcomes = NEW(outcome, f->groups);
  for (int64_t g = 0; g < f->groups; g++)
    outcomes[g] = slot_of(f, g) < 0 || f->planted[g]
                      ? (outcome){.skipped = slot_of(f, g) < 0, .cause = f->planted[g]}
                      : descend(f, g, f->first_row[g], 0);
  int64_t wanted = with_reports ? PICK(int64_t, 31, between(1, 31)) : 0, top = any_size(20),
          raw_top = any_size(20);
  test_tensor *status = any_vector(TOMBOLA_I32, f->groups), *count = any_vector(any_index_type(), f->groups);
  test_tensor *tokens = by_step(true, any_index_type(), f, 0),
              *path = by_step(!one_in(3), any_index_type(), f, 0);
  test_tensor *logprob = by_step(wanted & 1, TOMBOLA_F32, f, 0),
              *raw_logprob = by_step(wanted & 2, TOMBOLA_F32, f, 0);
  test_tensor *top_tokens = by_step(wanted & 4, any_index_type(), f, top);
  test_tensor *top_logprobs = by_step(wanted & 4, TOMBOLA_F32, f, top);
  test_tensor *raw_top_tokens = by_step(wanted & 8, any_index_type(), f, raw_top);
  test_tensor *raw_top_logprobs = by_step(wanted & 8, TOMBOLA_F32, f, raw_top);
  test_tensor *raw_rank = by_step(wanted & 16, any_index_type(), f, 0);
#define EACH_OUTPUT(X)                                                                                       \
  X(tokens)                                                                                                  \
  X(path)                                                                                                    \
  X(logprob) X(raw_logprob) X(top_tokens) X(top_logprobs) X(raw_top_tokens) X(raw_top_logprobs) X(raw_rank)
#define PASS(name) args.name = optional(name);
#define COMPARE(name) compare(#name, name, f, outcomes, f->steps, model_of_##name);
  tombola_sample_speculative_args args = upload(f);
  args.status = &status->dl;
  args.count = &count->dl;
  EACH_OUTPUT(PASS)
  EXPECT_OK(tombola_sample_speculative(test_context, &args));
  tensor_download(status);
  for (int64_t g = 0; g < f->groups; g++)
    EXPECT(tensor_get_int(status, g) ==
               (outcomes[g].skipped ? (int32_t)(0x01010101U * TENSOR_FILL) : statuses[outcomes[g].cause]),
           "group %" PRId64 " has status %g, and the model cause %d", g, tensor_get(status, g),
           outcomes[g].cause);
  compare("count", count, f, outcomes, 1, model_of_count);
  EACH_OUTPUT(COMPARE)
  return outcomes;
}
