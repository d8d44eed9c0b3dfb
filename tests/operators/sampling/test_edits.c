/* Windows of the history, lists of tokens, and masks and positions by row, against the model. */
#include "batch.h"

static batch filled_batch(int number, int64_t rows, int64_t n) {
  batch b = batch_new((tombola_type[]){TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16}[number % 3], rows, n);
  batch_fill(&b, number);
  if (one_in(2))
    batch_add_slots(&b);
  for (int64_t i = 0; i < b.request_count; i++) {
    choose_filters(&b.requests[i], n);
    b.requests[i].stable = one_in(4);
  }
  return b;
}

TEST_CASES(windows_lists_and_masks_by_row_match_the_model, 40, 10) {
  BEGIN_CASE(_i);
  batch b = filled_batch(_i, between(1, 6), any_size(is_brief() ? 700 : 9000));
  const int alone[] = {WITH_WINDOW | WITH_HISTORY, WITH_ALLOWED, WITH_BANNED, WITH_ROW_MASKS,
                       WITH_EVERY_EDIT};
  batch_add_edits(&b, _i < 5 ? alone[_i] : (int)between(WITH_WINDOW, WITH_EVERY_EDIT));
  if (one_in(2)) {
    b.row_positions = NEW(uint64_t, b.rows);
    for (int64_t row = 0; row < b.rows; row++)
      b.row_positions[row] = one_in(4) ? rng_next(&case_rng) : (uint64_t)between(0, 9);
  }
  batch_check(&b);
}

TEST_LOOP_ON(edits_reach_the_end_of_a_long_row, 2, ON_FAST) {
  BEGIN_CASE(_i);
  batch b = filled_batch(_i, 1, 131072 + 300);
  batch_add_edits(&b, _i ? WITH_EVERY_EDIT : WITH_BANNED | WITH_HISTORY | WITH_WINDOW);
  batch_check(&b);
}

/* A few tokens stand thousands of times, and thousands of tokens a few times. */
TEST_CASES(long_histories_are_counted_exactly, 4, 1) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, is_brief() ? 1 : 3, 6000);
  batch_fill(&b, ROW_FLAT);
  for (int64_t row = 0; row < b.rows; row++) {
    request *r = &b.requests[row];
    r->history_room = 20000;
    r->history_length = between(19000, r->history_room);
    r->history = NEW(int64_t, r->history_room);
    for (int64_t j = 0; j < r->history_room; j++)
      r->history[j] = one_in(2) ? between(0, 5) * 7 : between(-1, b.n);
    r->prompt_length = between(0, 5000);
    r->history_window = _i % 2 ? between(1000, 19000) : -1;
    r->repetition_penalty = 1.1F;
    r->frequency_penalty = 0.001F;
    r->top_k = row ? 50 : 0;
  }
  batch_check(&b);
}

TEST(bad_lists_mark_their_own_rows) {
  BEGIN_CASE(0);
  batch b = batch_new(TOMBOLA_F32, 7, 200);
  batch_fill(&b, ROW_FLAT);
  for (int64_t row = 0; row < b.rows; row++) {
    request *r = &b.requests[row];
    r->allowed = memcpy(NEW(int64_t, 2), (int64_t[]){3, 199}, 2 * sizeof(int64_t));
    r->banned = memcpy(NEW(int64_t, 2), (int64_t[]){199, -1}, 2 * sizeof(int64_t));
    r->allowed_room = r->allowed_length = r->banned_room = r->banned_length = 2;
  }
  tensor_set(b.logits, 4, NAN), tensor_set(b.logits, 199, INFINITY); /* which the lists hide */
  b.requests[1].allowed[0] = 200;
  b.requests[2].banned[1] = 200;
  b.requests[3].allowed_length = 3;
  b.requests[4].banned_length = -1;
  b.requests[5].banned[1] = 3;
  b.requests[6].allowed[0] = b.requests[6].allowed[1] = -1;
  const answer *answers = batch_check(&b);
  const cause expected[] = {GOOD, BAD_TOKEN, BAD_TOKEN, BAD_PARAMETER, BAD_PARAMETER, NOTHING_ALLOWED, GOOD};
  for (int64_t row = 0; row < b.rows; row++)
    EXPECT(answers[row].final.cause == expected[row], "the model is wrong about row %" PRId64, row);
  EXPECT(answers[0].token == 3 && answers[6].final.count == 199, "the model misreads the lists");
}
