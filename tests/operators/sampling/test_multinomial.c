/* `multinomial` against the model, and at the edges where others have failed. */
#include "model.h"

#include <tombola/ops.h>

static const tombola_type types[] = {TOMBOLA_F32, TOMBOLA_F64, TOMBOLA_BF16, TOMBOLA_F16};

typedef struct lottery {
  test_tensor *weights;
  int64_t rows, n;
  tombola_generator gen;
} lottery;

static lottery lottery_new(tombola_type type, int64_t rows, int64_t n) {
  describe(": %s %" PRId64 " x %" PRId64, test_type_name(type), rows, n);
  lottery l = {any_matrix(type, rows, n, true), rows, n, {0}};
  l.gen.seed = rng_next(&case_rng);
  l.gen.stream = rng_next(&case_rng);
  /* Some calls cross block 2^32, and some the end of the offsets. */
  l.gen.offset = PICK(uint64_t, 0, rng_next(&case_rng) << 2, (4ULL << 32) - 40, 0 - 40ULL);
  return l;
}

/* The exponentials of hard rows, some scaled to the top of the type's range or down into its subnormals. */
static void fill_weights(lottery *l, int64_t kind) {
  tombola_type type = l->weights->type;
  int highest = type == TOMBOLA_F16 ? 15 : type == TOMBOLA_F64 ? 1023 : 127;
  int lowest = type == TOMBOLA_F16 ? -24 : type == TOMBOLA_F64 ? -1074 : type == TOMBOLA_F32 ? -149 : -133;
  describe(", kinds from %s", row_kind_names[kind % LOGIT_KINDS]);
  for (int64_t row = 0; row < l->rows; row++) {
    fill_row(l->weights, row, l->n, (kind + row) % LOGIT_KINDS);
    double greatest = -INFINITY,
           scale = ldexp(1, one_in(3) ? PICK(int, highest, lowest + 5, lowest + 27) : 0);
    for (int64_t i = row * l->n; i < (row + 1) * l->n; i++)
      greatest = fmax(greatest, tensor_get(l->weights, i));
    for (int64_t i = row * l->n; i < (row + 1) * l->n; i++) {
      double weight = scale * exp(tensor_get(l->weights, i) - greatest);
      tensor_set(l->weights, i, weight == 0 && i % 2 ? -0.0 : weight);
    }
  }
}

static test_tensor *check_multinomial(lottery *l, int64_t samples, bool replacement) {
  describe("; %" PRId64 " %s", samples, replacement ? "with" : "without");
  int64_t *expected = NEW(int64_t, l->rows *samples), reported = NO_BAD_ROW;
  cause *causes = NEW(cause, l->rows);
  double *weights = NEW(double, l->n);
  test_tensor *indices = any_matrix(any_index_type(), l->rows, samples, true);
  test_tensor *status = one_in(2) ? any_vector(TOMBOLA_I32, l->rows) : NULL;
  for (int64_t row = l->rows - 1; row >= 0; row--) {
    for (int64_t i = 0; i < l->n; i++)
      weights[i] = tensor_get(l->weights, row * l->n + i);
    causes[row] =
        model_multinomial(weights, l->n, l->gen, row, samples, replacement, expected + row * samples);
    reported = causes[row] && !status ? row : reported;
  }
  uint64_t offset = l->gen.offset + model_multinomial_words(l->rows, l->n, samples, replacement);
  tombola_multinomial_args args = {.gen = &l->gen,
                                   .weights = tensor_upload(l->weights),
                                   .indices = &indices->dl,
                                   .status = optional(status)};
  if (replacement)
    args.replacement = tombola_int(1);
  EXPECT_CALL(reported, tombola_multinomial(test_context, &args));
  EXPECT(l->gen.offset == offset, "the offset is %" PRIu64 ", not %" PRIu64, l->gen.offset, offset);
  tensor_download(indices);
  if (status)
    tensor_download(status);
  static const int statuses[CAUSES] = {
      [BAD_WEIGHT] = TOMBOLA_MULTINOMIAL_BAD_WEIGHT, [TOO_FEW_WEIGHTS] = TOMBOLA_MULTINOMIAL_TOO_FEW_WEIGHTS};
  for (int64_t row = 0; row < l->rows; row++) {
    EXPECT(!status || tensor_get_int(status, row) == statuses[causes[row]],
           "row %" PRId64 " has status %g, not %d", row, tensor_get(status, row), statuses[causes[row]]);
    for (int64_t i = row * samples; i < (row + 1) * samples; i++) {
      int64_t index = tensor_get_int(indices, i), right = causes[row] ? -1 : expected[i];
      EXPECT(index == right, "row %" PRId64 ", sample %" PRId64 " is %" PRId64 ", not %" PRId64, row,
             i % samples, index, right);
      EXPECT(index < 0 || tensor_get(l->weights, row * l->n + index) > 0,
             "row %" PRId64 " drew a zero weight", row);
    }
  }
  return indices;
}

TEST_CASES(multinomial_matches_the_model, 64, 20) {
  BEGIN_CASE(_i);
  int64_t most = is_brief() ? 1500 : 30000, n = any_size(most),
          rows = any_size(most / n < 400 ? most / n : 400);
  lottery l = lottery_new(types[_i % 4], rows, n);
  fill_weights(&l, between(0, LOGIT_KINDS - 1));
  check_multinomial(&l, 1, one_in(2));
  check_multinomial(&l, any_size(most / rows), true);
  check_multinomial(&l, one_in(4) ? n : any_size(n), false);
}

TEST_LOOP(multinomial_of_every_short_hard_row, 4) {
  BEGIN_CASE(_i);
  lottery l = lottery_new(types[_i], LOGIT_KINDS, (int64_t[]){1, 31, 33, 129}[_i]);
  fill_weights(&l, 0);
  check_multinomial(&l, 1, false);
  check_multinomial(&l, 40, true);
  check_multinomial(&l, l.n, false);
}

/* Both sides of each number of samples at which the method changes. */
TEST_LOOP_ON(few_and_many_samples, 2, ON_FAST) {
  static const int64_t edges[] = {1,   2,   8,   9,   16,  17,  32,   33,   96,   97,
                                  128, 129, 256, 257, 512, 513, 1024, 1025, 4096, 4097};
  BEGIN_CASE(_i);
  lottery l = lottery_new(types[_i], 3, 5003);
  fill_weights(&l, _i ? ROW_PACKED : ROW_FLAT);
  for (size_t edge = 0, described = strlen(case_text); edge < COUNT_OF(edges); edge++) {
    case_text[described] = 0;
    check_multinomial(&l, edges[edge], true);
    check_multinomial(&l, edges[edge], false);
  }
}

/* Both sides of the lengths at which a GPU's guide to the running sums gets coarser, and ends. */
TEST_LOOP_ON(many_samples_from_guided_rows, 4, ON_FAST) {
  BEGIN_CASE(_i);
  lottery l = lottery_new(types[_i], 2, (_i < 2 ? 1 << 14 : 1 << 19) + _i % 2);
  fill_weights(&l, _i == 1 ? ROW_PACKED : ROW_FLAT);
  check_multinomial(&l, 2560 + _i % 2, true);
}

static void check_shape(int number, int64_t rows, int64_t n) {
  lottery l = lottery_new(types[number % 4], rows, n);
  fill_weights(&l, number);
  check_multinomial(&l, 1, true);
  check_multinomial(&l, rows > 100 ? 40 : 3000, true);
  check_multinomial(&l, 100, false);
}

TEST_LOOP_ON(multinomial_of_large_inputs, 4, ON_FAST) {
  static const int64_t shapes[][2] = {{1, (1 << 20) + 3}, {1, 50257}, {32, 4200}, {500, 300}};
  BEGIN_CASE(_i);
  check_shape(_i, shapes[_i][0], shapes[_i][1]);
}

TEST_LOOP_ON(multinomial_of_many_long_rows, 2, ON_FASTEST) {
  BEGIN_CASE(_i);
  check_shape(2 * _i, _i ? 300 : 32, _i ? 10000 : 50257);
}

TEST_ON(multinomial_stays_right_past_2_to_the_24_classes, ON_ONCE | ON_GPU) {
  BEGIN_FIXED_CASE(0);
  enum { FIRST = 1 << 24, CLASSES = FIRST + 100, SAMPLES = 1000 };
  lottery l = {TENSOR(TOMBOLA_F32, 1, CLASSES), 1, CLASSES, {.seed = 5}};
  for (int64_t i = 0; i < CLASSES; i++)
    ((float *)l.weights->host)[i] = i < FIRST ? (float)(i % 4096 == 0) : (float)(i % 2 * 82);
  test_tensor *indices = check_multinomial(&l, SAMPLES, true);
  int late = 0;
  for (int64_t j = 0; j < SAMPLES; j++)
    late += tensor_get_int(indices, j) > FIRST;
  EXPECT(late > 430 && late < 570, "%d samples are in the last half of the mass", late);
  check_multinomial(&l, 60, false);
}

TEST_LOOP(weights_whose_sum_overflows_or_that_are_the_least_positive, 8) {
  static const uint64_t highest[] = {0x7f7fffff, 0x7fefffffffffffff, 0x7f7f, 0x7bff};
  BEGIN_FIXED_CASE(_i);
  lottery l = lottery_new(types[_i / 2], 1, 300);
  for (int64_t i = 0; i < l.n; i++)
    tensor_set_bits(l.weights, i, i % 100 ? 0 : _i % 2 ? 1 : highest[_i / 2]);
  test_tensor *indices = check_multinomial(&l, 600, true);
  int counts[3] = {0};
  for (int64_t j = 0; j < indices->count; j++)
    counts[tensor_get_int(indices, j) / 100]++;
  EXPECT(counts[0] > 150 && counts[1] > 150 && counts[2] > 150, "the counts are %d, %d, %d", counts[0],
         counts[1], counts[2]);
  EXPECT(tensor_get_int(check_multinomial(&l, 3, false), 2) >= 0, "three positive weights are too few");
}

/* A generator whose next block is this one, found by running Philox backwards. */
static tombola_generator generator_that_gives(block b) {
  const uint32_t multipliers[] = {0xD2511F53, 0xCD9E8D57}, inverses[] = {0x991A7CDB, 0x6D7CAE67};
  for (uint32_t seed = 0;; seed++) {
    uint32_t c[] = {b.u, b.u >> 32, b.v, b.v >> 32};
    for (uint32_t round = 10; round-- > 0;) {
      uint32_t first = c[3] * inverses[0], third = c[1] * inverses[1];
      c[1] = c[0] ^ (uint32_t)((uint64_t)multipliers[1] * third >> 32) ^ (seed + round * 0x9E3779B9);
      c[3] = c[2] ^ (uint32_t)((uint64_t)multipliers[0] * first >> 32) ^ (round * 0xBB67AE85);
      c[0] = first;
      c[2] = third;
    }
    if (c[1] >> 30 == 0)
      return (tombola_generator){seed, c[2] | (uint64_t)c[3] << 32, (c[0] | (uint64_t)c[1] << 32) * 4};
  }
}

TEST_LOOP(a_zero_weight_is_not_drawn_at_either_end_of_the_uniform, 8) {
  BEGIN_CASE(_i);
  uint64_t word = _i % 2 ? UINT64_MAX : 0;
  tombola_generator gen = generator_that_gives((block){word, word});
  test_tensor *bits = TENSOR(TOMBOLA_U64, 2);
  EXPECT_OK(
      tombola_bits(test_context, &(tombola_bits_args){.gen = (tombola_generator[]){gen}, .out = &bits->dl}));
  ck_assert_mem_eq(tensor_download(bits), ((uint64_t[]){word, word}), 16);

  /* (0, 1), (1, 0), and the same with whole tiles of zeros around them. */
  lottery l = lottery_new(TOMBOLA_F32, 1, _i < 4 ? 2 : 700);
  int64_t only = _i < 4 ? _i / 2 : 300 + _i;
  for (int64_t i = 0; i < l.n; i++)
    tensor_set(l.weights, i, i == only);
  for (int64_t samples = 1; samples <= 100; samples *= 100) {
    l.gen = gen;
    EXPECT(tensor_get_int(check_multinomial(&l, samples, true), 0) == only, "the zero was drawn");
  }
  /* In a race, the first class takes that block. */
  tensor_set(l.weights, only ? 0 : 1, 1e-30);
  l.gen = gen;
  check_multinomial(&l, 2, false);
}

/* A random draw hardly depends on a weight's last bits. These are the two U, or the two V, on either side of
 * a change of class, so that a single unit of Q or w decides them. */
TEST_CASES(draws_on_both_sides_of_an_edge, 4 * LOGIT_KINDS, 4) {
  BEGIN_CASE(_i);
  lottery l = lottery_new(types[_i % 4], 1, 900);
  fill_weights(&l, _i / 4);
  double *weights = NEW(double, l.n);
  for (int64_t i = 0; i < l.n; i++)
    weights[i] = tensor_get(l.weights, i);
  for (int of_v = 0; of_v < 2; of_v++) {
    block b;
    b.u = rng_next(&case_rng);
    b.v = rng_next(&case_rng);
    uint64_t *moved = of_v ? &b.v : &b.u;
    int64_t start, index;
    model_multinomial(weights, l.n, generator_that_gives(b), 0, 1, true, &start);
    for (uint64_t step = 1ULL << 63, low = *moved; step > 0; step /= 2, *moved = low) {
      *moved = low + step;
      model_multinomial(weights, l.n, generator_that_gives(b), 0, 1, true, &index);
      low = *moved > low && index == start ? *moved : low;
    }
    for (int side = 0; side < 2; side++, ++*moved)
      for (int64_t samples = 1; samples <= 40; samples *= 40) {
        l.gen = generator_that_gives(b);
        check_multinomial(&l, samples, true);
      }
  }
}

TEST_LOOP(bad_weights_mark_their_own_rows, 12) {
  BEGIN_CASE(_i);
  lottery l = lottery_new(types[_i % 4], 10, _i < 4 ? 5 : is_brief() ? 200 : 7000);
  for (int64_t i = 0; i < l.weights->count; i++)
    tensor_set(l.weights, i, i / l.n >= 6 ? 0 : uniform_between(1, 2));
  const double faults[] = {-1, NAN, INFINITY, -INFINITY};
  for (int64_t row = 1; row <= 4; row++)
    tensor_set(l.weights, row * l.n + PICK(int64_t, 0, l.n - 1, between(0, l.n - 1)), faults[row - 1]);
  tensor_set(l.weights, 7 * l.n + between(0, l.n - 1), -1e-7);
  tensor_set_bits(l.weights, 8 * l.n + between(0, l.n - 1), UINT64_MAX);
  for (int64_t i = 0; i < 5; i++)
    tensor_set(l.weights, 9 * l.n + i, (double[]){.1, 0, .3, .6, 0}[i]);
  check_multinomial(&l, 1, false);
  check_multinomial(&l, 100, true);
  test_tensor *three = check_multinomial(&l, 3, false), *four = check_multinomial(&l, 4, false);
  for (int64_t row = 0; row < l.rows; row++)
    EXPECT((tensor_get_int(four, 4 * row) >= 0) == (row == 0 || row == 5), "row %" PRId64 " is misjudged",
           row);
  EXPECT(tensor_get_int(three, 3 * 9 + 2) >= 0, "three positive weights are too few for three samples");
}

TEST(multinomial_refuses_bad_arguments_and_takes_empty_ones) {
  tombola_generator gen = {.seed = 1};
  const DLTensor *weights = tensor_assign(TENSOR(TOMBOLA_F32, 1, 2), (float[]){1, 2});
  test_tensor *indices = TENSOR(TOMBOLA_I64, 1, 3);
#define CALL(...) tombola_multinomial(test_context, &(tombola_multinomial_args){.gen = &gen, __VA_ARGS__})
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "3 samples of only 2",
                CALL(.weights = weights, .indices = &indices->dl));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "weights",
                CALL(.weights = &TENSOR(TOMBOLA_I32, 1, 5)->dl, .indices = &indices->dl));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "indices",
                CALL(.weights = &TENSOR(TOMBOLA_F32, 2, 5)->dl, .indices = &indices->dl));
  REQUIRE_ERROR(TOMBOLA_BAD_ARGUMENT, "multinomial",
                CALL(.weights = &TENSOR(TOMBOLA_F32, 1, 0)->dl, .indices = &indices->dl,
                     .replacement = tombola_int(1)));
  REQUIRE_OK(CALL(.weights = &TENSOR(TOMBOLA_F32, 0, 5)->dl, .indices = &TENSOR(TOMBOLA_I32, 0, 3)->dl));
  test_tensor *status = TENSOR(TOMBOLA_I32, 1);
  REQUIRE_OK(CALL(.weights = weights, .indices = &TENSOR(TOMBOLA_I32, 1, 0)->dl, .status = &status->dl));
  ck_assert_int_eq(*(int32_t *)tensor_download(status), 0);
  REQUIRE(tensor_untouched(indices) && gen.offset == 0,
          "a refused or empty call wrote, or moved the generator");
}

static int64_t workspace_samples;

static size_t multinomial_workspace(int64_t rows, int64_t n) {
  size_t bytes;
  tombola_multinomial_args args = {.weights = SHAPED(TOMBOLA_F32, rows, n),
                                   .indices = SHAPED(TOMBOLA_I32, rows, llabs(workspace_samples)),
                                   .replacement = tombola_int(workspace_samples > 0)};
  EXPECT(tombola_multinomial_workspace_size(test_context, &args, &bytes) == TOMBOLA_OK, "%s",
         tombola_error_message());
  return bytes;
}

TEST_LOOP_ON(multinomial_needs_little_workspace, 3, ON_ONCE | ON_CHECKED_GPU | ON_GPU) {
  BEGIN_CASE(_i);
  workspace_samples = (int64_t[]){1, 1000, -100}[_i]; /* negative: without replacement */
  expect_modest_workspace(multinomial_workspace, 1000, sizeof(float), workspace_samples != 1000);
}
