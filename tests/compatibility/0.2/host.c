/* A host as a user of version 0.2 writes it, with what that version added. Floats are printed exactly. */
#include "operators.h"

#include <err.h>
#include <stdio.h>
#include <tombola/ops.h>

enum { ROWS = 3, N = 1000, K = 4 };

static tombola_context *context;
static tombola_generator generator;
static float logits[ROWS][N];

static void must(tombola_status status) {
  if (status != TOMBOLA_OK)
    errx(1, "%s", tombola_error_message());
}

static void print_integers(const char *title, const int32_t *values, int count) {
  printf("%s:", title);
  for (int index = 0; index < count; index++)
    printf(" %d", values[index]);
  printf("\n");
}

static void use_distributions(void) {
  static float noisy[N], kept[N];
  double summary[2];
  int32_t counts[8];
  DLTensor out = TOMBOLA_DENSE(context, counts, TOMBOLA_I32, 8);
  must(tombola_poisson(context,
                       &(tombola_poisson_args){.gen = &generator, .out = &out, .rate = tombola_float(40.5)}));
  print_integers("poisson", counts, 8);

  DLTensor x = TOMBOLA_DENSE(context, logits[0], TOMBOLA_F32, N);
  DLTensor all = TOMBOLA_DENSE(context, noisy, TOMBOLA_F32, N);
  DLTensor some = TOMBOLA_DENSE(context, kept, TOMBOLA_F32, N);
  DLTensor both = TOMBOLA_DENSE(context, summary, TOMBOLA_F64, 2);
  must(keep_lucky(context, &(keep_lucky_args){
                               .gen = &generator, .x = &x, .noisy = &all, .kept = &some, .summary = &both}));
  printf("keep_lucky: %a %a %a %a\n", summary[0], summary[1], kept[0], kept[1]);
  printf("offset: %llu\n", (unsigned long long)generator.offset);
}

static void use_windows(const DLTensor *x) {
  int32_t starts[ROWS] = {0, 500, N - 2}, best[ROWS * K];
  DLTensor start = TOMBOLA_DENSE(context, starts, TOMBOLA_I32, ROWS);
  DLTensor indices = TOMBOLA_DENSE(context, best, TOMBOLA_I32, ROWS, K);
  must(tombola_top_k_window(context, &(tombola_top_k_window_args){.x = x,
                                                                  .indices = &indices,
                                                                  .start = tombola_per_row(&start),
                                                                  .length = tombola_left_out()}));
  print_integers("top_k_window", best, ROWS * K);
}

static void use_samplers(const DLTensor *x) {
  int64_t seeds[ROWS] = {1, 2, -5};
  int32_t tokens[ROWS], ranks[ROWS];
  DLTensor seed = TOMBOLA_DENSE(context, seeds, TOMBOLA_I64, ROWS);
  DLTensor token = TOMBOLA_DENSE(context, tokens, TOMBOLA_I32, ROWS);
  DLTensor rank = TOMBOLA_DENSE(context, ranks, TOMBOLA_I32, ROWS);
  for (int stable = 0; stable < 2; stable++) {
    must(sample_published(context, &(sample_published_args){.logits = x,
                                                            .tokens = &token,
                                                            .seed = tombola_per_row(&seed),
                                                            .position = tombola_int(7),
                                                            .stable = tombola_int(stable)}));
    print_integers("sample_published", tokens, ROWS);
    must(tombola_sample(context, &(tombola_sample_args){.logits = x,
                                                        .tokens = &token,
                                                        .seed = tombola_per_row(&seed),
                                                        .position = tombola_int(7),
                                                        .top_p = tombola_float(0.9),
                                                        .stable = tombola_int(stable),
                                                        .raw_rank = &rank}));
    print_integers("sample", tokens, ROWS);
    print_integers("raw_rank", ranks, ROWS);
  }
}

int main(void) {
  const unsigned char saved[TOMBOLA_GENERATOR_BYTES] = {'T', 'M', 'B', 'G', 1, [8] = 42};
  must(tombola_generator_restore(&generator, saved, sizeof saved));
  must(tombola_context_create_cpu(&context));
  must(tombola_context_set_launch_overlap(context, 0));
  DLTensor x = TOMBOLA_DENSE(context, logits, TOMBOLA_F32, ROWS, N);
  must(tombola_normal(context, &(tombola_normal_args){.gen = &generator, .out = &x, .std = tombola_int(2)}));
  use_distributions();
  use_windows(&x);
  use_samplers(&x);
  tombola_context_destroy(context);
}
