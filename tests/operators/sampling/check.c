/* Compares every output of `sample`, `sample_probs` and `logprobs` with the model's, bit for bit. */
#include "batch.h"

static const uint64_t untouched = 0x0101010101010101 * (uint64_t)TENSOR_FILL;

/* The element being compared, for messages. */
typedef struct place {
  const char *name;
  const test_tensor *tensor;
  int64_t row, column, index;
  const answer *answer;
} place;

static void mismatch(place p, double expected) {
  const request *r = p.answer->request ? p.answer->request : &default_request;
  double actual = tensor_get(p.tensor, p.index);
  EXPECT(false,
         "%s[%" PRId64 "][%" PRId64 "] is %.10g, not %.10g%s. T %.9g, top_k %" PRId64
         ", top_p %.9g, min_p %.9g, %s"
         "bias %" PRId64 ", history %" PRId64 "; the model has cause %d, %" PRId64
         " kept, %d failed proposals",
         p.name, p.row, p.column, actual, expected, p.answer->skipped ? " (a skipped row)" : "",
         r->temperature, r->top_k, r->top_p, r->min_p, r->mask ? "mask, " : "", r->bias_length,
         r->history_length, p.answer->final.cause, p.answer->final.count, p.answer->failed_proposals);
}

/* Gives what a good row holds. A double holds any of the outputs' values. */
typedef double output_model(const answer *a, int64_t row, int64_t column);

static void compare(const char *name, test_tensor *tensor, const batch *b, const answer *answers,
                    output_model *model, bool marks_bad_rows) {
  if (!tensor || b->rows == 0)
    return;
  tensor_download(tensor);
  int64_t columns = tensor->count / b->rows;
  for (int64_t index = 0; index < tensor->count; index++) {
    place p = {name, tensor, index / columns, index % columns, index, &answers[index / columns]};
    uint64_t bits = tensor_get_bits(tensor, index),
             width_mask = UINT64_MAX >> (64 - 8 * tensor->element_size);
    if (p.answer->skipped) {
      if (bits != (untouched & width_mask))
        mismatch(p, NAN);
      continue;
    }
    bool is_float = tensor->type > TOMBOLA_U64, marked = marks_bad_rows && p.answer->final.cause;
    double expected = !marked ? model(p.answer, p.row, p.column) : is_float ? NAN : -1;
    if (is_float ? !has_float(tensor, index, (float)expected)
                 : bits != ((uint64_t)(int64_t)expected & width_mask))
      mismatch(p, expected);
  }
}

#define OUTPUT(name, value)                                                                                  \
  static double model_of_##name(const answer *a, int64_t row __attribute__((unused)),                        \
                                int64_t column __attribute__((unused))) {                                    \
    return (double)(value);                                                                                  \
  }
#define COMPARE(name) compare(#name, name, b, answers, model_of_##name, true)

static int64_t listed(const distribution *d, int64_t column) {
  return !d->cause && column < d->count ? d->order[column] : -1;
}

static float logprob_or_padding(const distribution *d, int64_t token) {
  return token < 0 ? -INFINITY : model_logprob(d, token);
}

static float listed_logprob(const distribution *d, int64_t column) {
  return d->cause ? NAN : logprob_or_padding(d, listed(d, column));
}

static uint32_t kept_word(const distribution *d, int64_t word) {
  uint32_t bits = 0;
  for (int64_t token = 32 * word; token < 32 * word + 32 && token < d->n; token++)
    bits |= (uint32_t)d->kept[token] << token % 32;
  return bits;
}

static int64_t kept_token(const distribution *d, int64_t place) {
  for (int64_t token = 0; token < d->n && place < d->count; token++)
    if (d->kept[token] && place-- == 0)
      return token;
  return -1;
}

/* The three operators number their causes alike. */
static const int statuses[CAUSES] = {[BAD_SLOT] = TOMBOLA_SAMPLE_BAD_SLOT,
                                     [BAD_PARAMETER] = TOMBOLA_SAMPLE_BAD_PARAMETER,
                                     [BAD_TOKEN] = TOMBOLA_SAMPLE_BAD_TOKEN,
                                     [BAD_LOGIT] = TOMBOLA_SAMPLE_BAD_LOGIT,
                                     [NOTHING_ALLOWED] = TOMBOLA_SAMPLE_NOTHING_ALLOWED};

static test_tensor *targets;
static int64_t targets_per_row;

OUTPUT(status, statuses[a->final.cause])
OUTPUT(tokens, a->token)
OUTPUT(logprob, model_logprob(&a->final, a->token))
OUTPUT(raw_logprob, model_logprob(&a->raw, a->token))
OUTPUT(top_tokens, listed(&a->final, column))
OUTPUT(top_logprobs, listed_logprob(&a->final, column))
OUTPUT(raw_top_tokens, listed(&a->raw, column))
OUTPUT(raw_top_logprobs, listed_logprob(&a->raw, column))
OUTPUT(kept, kept_word(&a->final, column))
OUTPUT(kept_tokens, kept_token(&a->final, column))
OUTPUT(kept_count, a->final.count)
OUTPUT(raw_rank, model_rank(&a->raw, a->token))
OUTPUT(probs, model_probability(&a->final, column))
OUTPUT(out, logprob_or_padding(&a->final, tensor_get_int(targets, row *targets_per_row + column)))
OUTPUT(raw_out, logprob_or_padding(&a->raw, tensor_get_int(targets, row *targets_per_row + column)))

/* Half of the calls take no status, and must then name their lowest bad row. */
static test_tensor *any_status(const batch *b, const answer *answers, int64_t *reported) {
  *reported = NO_BAD_ROW;
  if (one_in(2))
    return any_vector(TOMBOLA_I32, b->rows);
  for (int64_t row = b->rows - 1; row >= 0; row--)
    *reported = answers[row].final.cause ? row : *reported;
  return NULL;
}

static test_tensor *maybe(bool wanted, tombola_type type, int64_t rows, int64_t columns) {
  return !wanted ? NULL : columns ? any_matrix(type, rows, columns, false) : any_vector(type, rows);
}

enum {
  LOGPROB = 1,
  RAW_LOGPROB = 2,
  TOP = 4,
  RAW_TOP = 8,
  KEPT = 16,
  KEPT_TOKENS = 32,
  KEPT_COUNT = 64,
  RAW_RANK = 128,
  ALL_OUTPUTS = 255
};

static void check_sample(const batch *b, const answer *answers, tombola_sample_args args, int64_t wanted) {
  int64_t reported, rows = b->rows, top = any_size(one_in(4) ? 1200 : 100),
                    raw_top = any_size(one_in(4) ? 1200 : 100);
  describe("; sample with outputs %" PRId64 ", top %" PRId64 " and %" PRId64, wanted, top, raw_top);
  test_tensor *status = any_status(b, answers, &reported), *tokens = any_vector(any_index_type(), rows);
  test_tensor *logprob = maybe(wanted & LOGPROB, TOMBOLA_F32, rows, 0);
  test_tensor *raw_logprob = maybe(wanted & RAW_LOGPROB, TOMBOLA_F32, rows, 0);
  test_tensor *top_tokens = maybe(wanted & TOP, any_index_type(), rows, top);
  test_tensor *top_logprobs = maybe(wanted & TOP, TOMBOLA_F32, rows, top);
  test_tensor *raw_top_tokens = maybe(wanted & RAW_TOP, any_index_type(), rows, raw_top);
  test_tensor *raw_top_logprobs = maybe(wanted & RAW_TOP, TOMBOLA_F32, rows, raw_top);
  test_tensor *kept = wanted & KEPT ? any_matrix(TOMBOLA_U32, rows, (b->n + 31) / 32, false) : NULL;
  test_tensor *kept_tokens = maybe(wanted & KEPT_TOKENS, any_index_type(), rows, any_size(100));
  test_tensor *kept_count = maybe(wanted & KEPT_COUNT, any_index_type(), rows, 0);
  test_tensor *raw_rank = maybe(wanted & RAW_RANK, any_index_type(), rows, 0);
  args.kept_tokens = optional(kept_tokens);
  args.kept_count = optional(kept_count);
  args.raw_rank = optional(raw_rank);
  args.status = optional(status);
  args.tokens = &tokens->dl;
  args.logprob = optional(logprob);
  args.raw_logprob = optional(raw_logprob);
  args.top_tokens = optional(top_tokens);
  args.top_logprobs = optional(top_logprobs);
  args.raw_top_tokens = optional(raw_top_tokens);
  args.raw_top_logprobs = optional(raw_top_logprobs);
  args.kept = optional(kept);
  EXPECT_CALL(reported, tombola_sample(test_context, &args));
  compare("status", status, b, answers, model_of_status, false);
  COMPARE(kept);
  COMPARE(kept_tokens);
  COMPARE(kept_count);
  COMPARE(raw_rank);
  COMPARE(tokens);
  COMPARE(logprob);
  COMPARE(raw_logprob);
  COMPARE(top_tokens);
  COMPARE(top_logprobs);
  COMPARE(raw_top_tokens);
  COMPARE(raw_top_logprobs);
}

static void check_sample_probs(const batch *b, const answer *answers, tombola_sample_args args) {
  int64_t reported;
  describe("; sample_probs");
  test_tensor *status = any_status(b, answers, &reported),
              *probs = any_matrix(PICK(tombola_type, TOMBOLA_F32, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16),
                                  b->rows, b->n, false);
  EXPECT_CALL(reported, tombola_sample_probs(test_context, &(tombola_sample_probs_args){
                                                               SHARED_ARGUMENTS(args), .probs = &probs->dl,
                                                               .status = optional(status)}));
  compare("status", status, b, answers, model_of_status, false);
  COMPARE(probs);
}

/* The drawn token, those on both sides of the cut, any others, and padding. */
static int64_t any_target(const answer *a, int64_t n) {
  if (!a->request || a->final.cause || one_in(3))
    return between(-1, n - 1);
  return PICK(int64_t, a->token, a->final.order[a->final.count - 1], a->final.order[a->final.count % n]);
}

static test_tensor *like_targets(void) {
  return tensor_new(TOMBOLA_F32, targets->dl.ndim, targets->shape, one_in(2) ? targets->strides : NULL, 1);
}

static void check_logprobs(const batch *b, const answer *good_answers, tombola_sample_args args) {
  int64_t reported, columns = one_in(2) ? 0 : any_size(300);
  describe("; logprobs of %" PRId64, columns);
  answer *answers = memcpy(NEW(answer, b->rows), good_answers, b->rows * sizeof *answers);
  targets_per_row = columns ? columns : 1;
  targets = maybe(true, any_index_type(), b->rows, columns);
  for (int64_t i = 0; i < targets->count; i++)
    tensor_set_bits(targets, i, any_target(&answers[i / targets_per_row], b->n));
  if (b->rows > 0 && one_in(4)) {
    int64_t index = between(0, targets->count - 1);
    answer *a = &answers[index / targets_per_row];
    tensor_set_bits(targets, index, b->n);
    if (!a->skipped && (a->final.cause == GOOD || a->final.cause > BAD_TOKEN))
      a->final.cause = BAD_TOKEN;
  }
  int64_t wanted = between(1, 3);
  test_tensor *status = any_status(b, answers, &reported), *out = wanted & 1 ? like_targets() : NULL;
  test_tensor *raw_out = wanted & 2 ? like_targets() : NULL;
  EXPECT_CALL(reported,
              tombola_logprobs(test_context, &(tombola_logprobs_args){
                                                 SHARED_ARGUMENTS(args), .targets = tensor_upload(targets),
                                                 .out = optional(out), .raw_out = optional(raw_out),
                                                 .status = optional(status)}));
  compare("status", status, b, answers, model_of_status, false);
  COMPARE(out);
  COMPARE(raw_out);
}

static answer answer_for(const batch *b, int64_t row) {
  int64_t slot = b->slots ? b->slots[row] : row;
  if (slot < 0 || slot >= b->request_count)
    return (answer){.skipped = slot < 0, .final.cause = slot < 0 ? GOOD : BAD_SLOT};
  const float *logits = batch_row(b, row);
  request *own = NEW(request, 1);
  *own = b->requests[slot];
  own->row_mask = b->row_masks ? b->row_masks[row] : NULL;
  own->position += b->row_positions ? b->row_positions[row] : 0;
  answer a = {.request = own, .final = model_distribution(logits, b->n, own)};
  if (!a.final.cause) {
    a.raw = model_raw_distribution(logits, b->n);
    a.token = model_draw(&a.final, a.request, &a.failed_proposals);
  }
  return a;
}

const answer *batch_check(const batch *b) {
  answer *answers = NEW(answer, b->rows);
  for (int64_t row = 0; row < b->rows; row++)
    answers[row] = answer_for(b, row);
  tombola_sample_args args = batch_upload(b);
  size_t described = strlen(case_text);
  check_sample(b, answers, args, 0);
  case_text[described] = 0;
  check_sample(b, answers, args, PICK(int64_t, ALL_OUTPUTS, 1 << between(0, 7), between(1, ALL_OUTPUTS)));
  case_text[described] = 0;
  check_sample_probs(b, answers, args);
  case_text[described] = 0;
  check_logprobs(b, answers, args);
  case_text[described] = 0;
  return answers;
}
