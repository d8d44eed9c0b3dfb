/* Mask, bias and penalties behind another map, against the model. */
#include "batch.h"
#include "late_edits.h"

TEST_CASES(edits_act_on_what_an_earlier_map_gives, 24, 6) {
  BEGIN_CASE(_i);
  batch b = batch_new(TOMBOLA_F32, 5, _i == 5 ? 140001 : 100 + any_size(20000));
  for (int64_t row = 0; row < b.rows; row++) {
    fill_row(b.logits, row, b.n, one_in(2) ? ROW_PEAKED : ROW_CROWDED);
    choose_filters(&b.requests[row], b.n);
  }
  batch_add_edits(&b, WITH_HISTORY | _i % WITH_HISTORY | (_i % 3 == 1 ? WITH_WINDOW | WITH_BANNED : 0));

  float gain = _i % 3 ? 2 : 1;
  test_tensor *tokens = TENSOR(TOMBOLA_I32, b.rows), *status = TENSOR(TOMBOLA_I32, b.rows);
  tombola_sample_args given = batch_upload(&b);
  sample_scaled_args args = {SHARED_ARGUMENTS(given), .tokens = &tokens->dl, .seed = given.seed,
                             .position = given.position, .gain = tombola_float(gain)};
  args.status = &status->dl; /* a long list of bans can leave a short row nothing */
  EXPECT_OK(sample_scaled(test_context, &args));
  tensor_download(tokens);
  tensor_download(status);

  for (int64_t row = 0; row < b.rows; row++) {
    const float *logits = batch_row(&b, row);
    float *scaled = NEW(float, b.n);
    for (int64_t i = 0; i < b.n; i++)
      scaled[i] = gain * logits[i];
    distribution d = model_distribution(scaled, b.n, &b.requests[row]);
    EXPECT(tensor_get_int(status, row) == d.cause, "row %" PRId64 " has the status %g", row,
           tensor_get(status, row));
    int64_t expected = d.cause ? -1 : model_draw(&d, &b.requests[row], &(int){0});
    EXPECT(tensor_get_int(tokens, row) == expected, "row %" PRId64 " has %g, not %" PRId64, row,
           tensor_get(tokens, row), expected);
  }
}
