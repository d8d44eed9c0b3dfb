/* Bad data marks its own row of `sample` and its relatives, and a bad argument is refused before any write.
 */
#include "batch.h"

enum { FAULTS = 26 };

/* Breaks one row or its request, and returns the cause that it must get. */
static cause plant(int fault, batch *b, int64_t row) {
  request *r = &b->requests[row];
  int64_t token = PICK(int64_t, 0, b->n - 1, between(0, b->n - 1));
  r->mask[token / 32] |= 1U << token % 32;
  switch (fault) {
  case 0: r->temperature = -0.5F; return BAD_PARAMETER;
  case 1: r->temperature = NAN; return BAD_PARAMETER;
  case 2: r->temperature = INFINITY; return BAD_PARAMETER;
  case 3: r->top_p = PICK(float, -0.1F, 1.1F); return BAD_PARAMETER;
  case 4: r->top_p = NAN; return BAD_PARAMETER;
  case 5: r->min_p = PICK(float, -0.1F, 1.1F); return BAD_PARAMETER;
  case 6: r->min_p = NAN; return BAD_PARAMETER;
  case 7: r->repetition_penalty = 0; return BAD_PARAMETER;
  case 8: r->repetition_penalty = PICK(float, -1, NAN, INFINITY); return BAD_PARAMETER;
  case 9: r->frequency_penalty = PICK(float, NAN, INFINITY); return BAD_PARAMETER;
  case 10: r->presence_penalty = PICK(float, NAN, -INFINITY); return BAD_PARAMETER;
  case 11: r->history_length = PICK(int64_t, r->history_room + 1, INT32_MAX); return BAD_PARAMETER;
  case 12: r->history_length = -1; return BAD_PARAMETER;
  case 13: r->bias_length = PICK(int64_t, -1, r->bias_room + 1); return BAD_PARAMETER;
  case 14: r->prompt_length = -1; return BAD_PARAMETER;
  case 15:
    r->history_length += r->history_length == 0;
    r->history[between(0, r->history_length - 1)] = PICK(int64_t, b->n, INT32_MAX);
    return GOOD;
  case 16:
    r->bias_length += r->bias_length == 0;
    r->bias_tokens[between(0, r->bias_length - 1)] = PICK(int64_t, b->n, INT32_MAX);
    return BAD_TOKEN;
  case 17: tensor_set(b->logits, row * b->n + token, NAN); return BAD_LOGIT;
  case 18: tensor_set(b->logits, row * b->n + token, INFINITY); return BAD_LOGIT;
  case 19:
    tensor_set_bits(b->logits, row * b->n + token, UINT64_MAX); /* a NaN with the sign set */
    return BAD_LOGIT;
  case 20:
    r->bias_length = 1;
    r->bias_tokens[0] = token;
    r->bias_values[0] = PICK(float, NAN, INFINITY);
    return BAD_LOGIT;
  case 21: memset(r->mask, 0, (b->n + 31) / 32 * sizeof *r->mask); return NOTHING_ALLOWED;
  case 22:
    memset(r->mask, 0, (b->n + 31) / 32 * sizeof *r->mask);
    r->mask[(b->n - 1) / 32] = UINT32_MAX << b->n % 32; /* only bits past the row */
    return NOTHING_ALLOWED;
  case 23:
    b->slots = NEW(int64_t, b->rows);
    for (int64_t other = 0; other < b->rows; other++)
      b->slots[other] = other == row ? PICK(int64_t, b->rows, INT32_MAX) : other;
    return BAD_SLOT;
  /* A mask hides a bad logit, and a bias that a later one replaces is not added. */
  case 24:
    tensor_set(b->logits, row * b->n + token, PICK(double, NAN, INFINITY));
    memset(r->mask, 0xff, (b->n + 31) / 32 * sizeof *r->mask);
    r->mask[token / 32] ^= 1U << token % 32;
    return GOOD;
  default:
    r->bias_length = r->bias_room;
    for (int64_t j = 0; j < r->bias_room; j++) {
      r->bias_tokens[j] = token;
      r->bias_values[j] = j + 1 < r->bias_room ? NAN : 1;
    }
    return GOOD;
  }
}

TEST_CASES(bad_data_marks_its_own_row, 2 * FAULTS, FAULTS) {
  BEGIN_CASE(_i);
  batch b = batch_new(PICK(tombola_type, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16), 4, _i < FAULTS ? 77 : 4500);
  for (int64_t row = 0; row < b.rows; row++) {
    fill_row(b.logits, row, b.n, ROW_FLAT);
    choose_filters(&b.requests[row], b.n);
  }
  batch_add_edits(&b, WITH_ALL_EDITS);
  int64_t row = between(0, b.rows - 1);
  cause expected = plant(_i % FAULTS, &b, row);
  cause actual = batch_check(&b)[row].final.cause;
  EXPECT(actual == expected, "the model gives cause %d, not %d", actual, expected);
}

/* Without edits, and with filters that all rows share or not, so that each kernel meets them. */
TEST_CASES(rows_of_nan_and_of_minus_infinity_among_good_ones, 16, 6) {
  BEGIN_CASE(_i);
  batch b = batch_new(_i % 3 ? TOMBOLA_F32 : TOMBOLA_BF16, 7, _i % 2 ? 50 : is_brief() ? 400 : 9001);
  batch_fill(&b, _i);
  for (int64_t i = 0; i < b.n; i++) {
    tensor_set(b.logits, b.n + i, NAN);
    tensor_set(b.logits, 3 * b.n + i, -INFINITY);
    tensor_set(b.logits, 4 * b.n + i, -INFINITY);
  }
  tensor_set(b.logits, 4 * b.n + between(0, b.n - 1), -NAN);
  tensor_set(b.logits, 5 * b.n + between(0, b.n - 1), INFINITY);
  tensor_set(b.logits, 6 * b.n + between(0, b.n - 1), NAN);
  for (int64_t row = 0; row < b.rows; row++) {
    b.requests[row].top_k = (int64_t[]){0, 1, 40, 2000}[_i / 2 % 4];
    if (_i >= 8)
      choose_filters(&b.requests[row], b.n);
  }
  const answer *answers = batch_check(&b);
  const cause expected[] = {GOOD, BAD_LOGIT, GOOD, NOTHING_ALLOWED, BAD_LOGIT, BAD_LOGIT, BAD_LOGIT};
  for (int64_t row = 0; row < b.rows; row++)
    EXPECT(answers[row].final.cause == expected[row], "the model is wrong about row %" PRId64, row);
}

TEST_LOOP(the_first_of_several_causes_is_reported, 8) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 8, 77);
  batch_fill(&b, _i);
  batch_add_edits(&b, WITH_ALL_EDITS);
  for (int64_t row = 0; row < b.rows; row++) {
    plant((int)between(15, 22), &b, row);
    plant(one_in(3) ? (int)between(0, 14) : PICK(int, 17, 21, 23), &b, row);
  }
  batch_check(&b);
}

TEST_LOOP(rows_of_no_logits_allow_nothing, 2) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 3, 0);
  b.requests[1].temperature = 0;
  b.requests[2].top_p = 0.5F;
  EXPECT(batch_check(&b)->final.cause == NOTHING_ALLOWED, "the model finds a token");
}

TEST(sample_refuses_bad_arguments) {
  test_tensor *logits = TENSOR(TOMBOLA_F32, 2, 70), *tokens = TENSOR(TOMBOLA_I32, 2);
  test_tensor *list = TENSOR(TOMBOLA_I32, 2, 4), *values = TENSOR(TOMBOLA_F32, 2, 4);
  const tombola_sample_args good = {.logits = &logits->dl,
                                    .tokens = &tokens->dl,
                                    .seed = tombola_per_row(&TENSOR(TOMBOLA_U64, 2)->dl),
                                    .position = tombola_int(0)};
  tombola_sample_args a;
#define REFUSED(text, ...)                                                                                   \
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, text, (a = good, __VA_ARGS__, tombola_sample(test_context, &a)))
#define NEW_TENSOR(type, ...) (&TENSOR(TOMBOLA_##type, __VA_ARGS__)->dl)
  REFUSED("seed", a.seed = tombola_left_out());
  REFUSED("position", a.position = tombola_left_out());
  REFUSED("logits", a.logits = NEW_TENSOR(F64, 2, 70));
  REFUSED("tokens", a.tokens = NEW_TENSOR(I32, 3));
  REFUSED("temperature", a.temperature = tombola_float(-1));
  REFUSED("temperature", a.temperature = tombola_float(INFINITY));
  REFUSED("1 entries", a.seed = tombola_int(1), a.position = tombola_per_row(NEW_TENSOR(U64, 1)),
          a.temperature = tombola_per_row(NEW_TENSOR(F32, 1)));
  REFUSED("top_k", a.top_k = tombola_float(2.5));
  REFUSED("top_p", a.top_p = tombola_float(1.5));
  REFUSED("top_p", a.top_p = tombola_float(NAN));
  REFUSED("min_p", a.min_p = tombola_float(-0.1));
  REFUSED("a seed for each request", a.seed = tombola_int(1));
  REFUSED("packed bits", a.mask = NEW_TENSOR(I32, 2, 70));
  REFUSED("packed bits", a.mask = NEW_TENSOR(I32, 2, 64));
  REFUSED("no history", a.repetition_penalty = tombola_float(1.1));
  REFUSED("no history", a.frequency_penalty = tombola_float(0.5));
  REFUSED("no history", a.presence_penalty = tombola_float(-1));
  REFUSED("history is not", a.history_length = tombola_int(2));
  REFUSED("bias_tokens is not", a.bias_tokens_length = tombola_int(2));
  REFUSED("kept", a.kept = NEW_TENSOR(U32, 2, 2));
  REFUSED("bias_values", a.bias_tokens = &list->dl);
  REFUSED("bias_tokens", a.bias_values = &values->dl);
  REFUSED("bias_values", a.bias_tokens = &list->dl, a.bias_values = NEW_TENSOR(F32, 2, 5));
  REFUSED("repetition_penalty", a.history = &list->dl, a.repetition_penalty = tombola_float(0));
  REFUSED("history_length", a.history = &list->dl, a.history_length = tombola_int(5));
  REFUSED("prompt_length", a.history = &list->dl, a.prompt_length = tombola_int(-1));
  REFUSED("top_logprobs", a.top_tokens = &list->dl);
  REFUSED("raw_top_tokens", a.raw_top_logprobs = &values->dl);
  REFUSED("overlap", a.status = &tokens->dl);
  REQUIRE(tensor_untouched(tokens), "a refused call wrote");
}
