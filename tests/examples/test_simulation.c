/* The operators of examples/simulation. */
#include "alias_table.h"
#include "option_price.h"
#include "support.h"

#include <math.h>

static const double *price_of(int64_t paths, int64_t steps, double volatility) {
  tombola_generator gen = tombola_generator_from_seed(1);
  test_tensor *out = TENSOR(TOMBOLA_F64, 2);
  REQUIRE_OK(option_price(test_context, &(option_price_args){.gen = &gen,
                                                             .out = &out->dl,
                                                             .paths = tombola_int(paths),
                                                             .steps = tombola_int(steps),
                                                             .volatility = tombola_float(volatility)}));
  return tensor_download(out);
}

TEST(one_date_gives_the_price_of_black_and_scholes) {
  int64_t paths = test_target & ON_INTERPRETER ? 3000 : 1000003;
  const double *result = price_of(paths, 1, 0.2);
  double exact = 50 * erfc(-0.35 / sqrt(2)) - 50 * exp(-0.05) * erfc(-0.15 / sqrt(2));
  ck_assert_double_eq_tol(result[1] * sqrt((double)paths), 14.7, 0.7);
  ck_assert_double_eq_tol(result[0], exact, 3 * result[1]);
}

TEST(many_dates_give_the_same_price_everywhere) {
  double mean = 0;
  for (int date = 1; date <= 13; date++)
    mean += 100 * exp(0.05 * date / 13) / 13;
  ck_assert_double_eq_tol(price_of(50, 13, 0)[0], exp(-0.05) * (mean - 100), 1e-4);
  double price = price_of(1000, 13, 0.2)[0];
  REQUIRE(price == 0x1.988f5e353f7cfp+2, "the price is %a", price);
}

TEST(an_alias_table_holds_its_weights_and_draws_by_them) {
  enum { ROWS = 4, CLASSES = 50 };
  int64_t samples = test_target & ON_INTERPRETER ? 3000 : 200000;
  test_tensor *weights = TENSOR(TOMBOLA_F32, ROWS, CLASSES), *threshold = TENSOR(TOMBOLA_F32, ROWS, CLASSES);
  test_tensor *alias = TENSOR(TOMBOLA_I32, ROWS, CLASSES), *out = TENSOR(TOMBOLA_I32, ROWS, samples);
  /* Rows that are uneven and end in zeros, equal, and with one heavy class. The last is bad. */
  double totals[ROWS] = {0};
  for (int i = 0; i < ROWS * CLASSES; i++) {
    int class = i % CLASSES;
    tensor_set(weights, i,
               (double[]){class < 40 ? 1 + class * 7 % 11 : 0, 0.1, class == 9 ? 100 : 1,
                          class == 3 ? NAN : 1}[i / CLASSES]);
    totals[i / CLASSES] += tensor_get(weights, i);
  }
  REQUIRE_ERROR(TOMBOLA_BAD_DATA, "row 3",
                alias_build(test_context, &(alias_build_args){.weights = tensor_upload(weights),
                                                              .threshold = &threshold->dl,
                                                              .alias = &alias->dl}));
  tombola_generator gen = tombola_generator_from_seed(2);
  REQUIRE_OK(alias_draw(
      test_context,
      &(alias_draw_args){.gen = &gen, .threshold = &threshold->dl, .alias = &alias->dl, .out = &out->dl}));
  const float(*own)[CLASSES] = tensor_download(threshold);
  const int32_t(*other)[CLASSES] = tensor_download(alias), *drawn = tensor_download(out);
  for (int row = 0; row < ROWS - 1; row++) {
    double held[CLASSES] = {0}, counts[CLASSES] = {0};
    for (int class = 0; class < CLASSES; class ++)
      held[class] += own[row][class] / (double)CLASSES,
          held[other[row][class]] += (1.0 - own[row][class]) / CLASSES;
    for (int64_t i = 0; i < samples; i++)
      counts[drawn[row * samples + i]]++;
    for (int class = 0; class < CLASSES; class ++) {
      ck_assert_double_eq_tol(held[class], tensor_get(weights, row * CLASSES + class) / totals[row], 1e-7);
      REQUIRE(row > 0 || class < 40 || counts[class] == 0, "a class of weight 0 was drawn");
    }
    ck_assert_double_gt(chi_square_p_value(counts, held, row ? CLASSES : 40), 1e-4);
  }
  for (int64_t i = 0; i < samples; i++)
    REQUIRE(drawn[(ROWS - 1) * samples + i] == -1, "a bad row gave a class");
}
