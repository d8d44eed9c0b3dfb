/* A host as a user of version 0.1 writes it. Floats are printed exactly. */
#include "operators.h"

#include <err.h>
#include <stdio.h>
#include <tombola/ops.h>

enum { ROWS = 3, N = 1000 };

static tombola_context *context;
static float logits[ROWS][N];
static int32_t tokens[ROWS], statuses[ROWS];

static void must(tombola_status status) {
  if (status != TOMBOLA_OK)
    errx(1, "%s", tombola_error_message());
}

static void print_floats(const char *title, const float *values, int count) {
  printf("%s:", title);
  for (int index = 0; index < count; index++)
    printf(" %a", values[index]);
  printf("\n");
}

static void use_generators(const DLTensor *x) {
  const unsigned char saved[TOMBOLA_GENERATOR_BYTES] = {'T', 'M', 'B', 'G', 1, [8] = 42, [16] = 5, [24] = 8};
  tombola_generator generator, children[2], folded;
  must(tombola_generator_restore(&generator, saved, sizeof saved));
  must(tombola_generator_split(&generator, children, 2));
  must(tombola_generator_fold(&children[1], 9, &folded));
  must(tombola_normal(context, &(tombola_normal_args){.gen = &folded, .out = x, .std = tombola_int(2)}));
  print_floats("normal", logits[2], 4);

  float draws[2][6];
  DLTensor out = TOMBOLA_DENSE(NULL, draws, TOMBOLA_F32, 2, 6);
  must(draw_each(context, &(draw_each_args){.gen = &generator, .out = &out}));
  print_floats("draw_each", draws[0], 6);
  print_floats("draw_each", draws[1], 6);
  printf("offsets: %d %d\n", (int)generator.offset, (int)folded.offset);
}

static void use_own_operator(const DLTensor *x, const DLTensor *status) {
  float limits[ROWS] = {0, 100, 4}, summary[ROWS][5];
  DLTensor limit = TOMBOLA_DENSE(NULL, limits, TOMBOLA_F32, ROWS);
  DLTensor out = TOMBOLA_DENSE(NULL, summary, TOMBOLA_F32, ROWS, 5);
  summarize_args args = {.x = x, .limit = tombola_per_row(&limit), .out = &out};
  printf("bad data: %d\n", summarize(context, &args));
  args.status = status;
  must(summarize(context, &args));
  printf("statuses: %d %d %d\n", statuses[0], statuses[1], statuses[2]);
  print_floats("summarize", summary[0], 5);
  print_floats("summarize", summary[2], 5);
  args.out = x;
  printf("bad argument: %d\n", summarize(context, &args));
}

static void use_samplers(const DLTensor *x, const DLTensor *status) {
  uint64_t seeds[ROWS] = {1, 2, UINT64_MAX};
  float values[ROWS] = {0};
  DLTensor seed = TOMBOLA_DENSE(NULL, seeds, TOMBOLA_U64, ROWS);
  DLTensor token = TOMBOLA_DENSE(NULL, tokens, TOMBOLA_I32, ROWS);
  DLTensor value = TOMBOLA_DENSE(NULL, values, TOMBOLA_F32, ROWS);
  for (int step = 0; step < 2; step++) {
    must(sample_varied(context, &(sample_varied_args){.logits = x,
                                                      .tokens = &token,
                                                      .seed = tombola_per_row(&seed),
                                                      .position = tombola_int(step),
                                                      .mass = &value}));
    printf("sample_varied: %d %d %d\n", tokens[0], tokens[1], tokens[2]);
  }
  print_floats("mass", values, ROWS);

  for (int top_k = 0; top_k <= 50; top_k += 50) {
    must(tombola_sample(context, &(tombola_sample_args){.logits = x,
                                                        .tokens = &token,
                                                        .seed = tombola_per_row(&seed),
                                                        .position = tombola_int(3),
                                                        .temperature = tombola_float(0.8),
                                                        .top_k = tombola_int(top_k),
                                                        .top_p = tombola_float(0.9),
                                                        .logprob = &value,
                                                        .status = status}));
    printf("sample: %d %d %d\n", tokens[0], tokens[1], tokens[2]);
    print_floats("logprob", values, ROWS);
  }
}

int main(void) {
  must(tombola_context_create_cpu(&context));
  DLTensor x = TOMBOLA_DENSE(context, logits, TOMBOLA_F32, ROWS, N);
  DLTensor status = TOMBOLA_DENSE(context, statuses, TOMBOLA_I32, ROWS);
  use_generators(&x);
  use_own_operator(&x, &status);
  use_samplers(&x, &status);
  tombola_context_destroy(context);
}
