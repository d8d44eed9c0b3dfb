/* Samples next tokens from GPT-2's logits on the CPU and on each GPU, and shows that they all agree. */
#include "recording.h"

#include <err.h>
#include <stdio.h>
#include <string.h>
#include <time.h>
#include <tombola/ops.h>

enum { DRAWS = 6, MAX_ROWS = 16, TIMED_CALLS = 2000 };

typedef struct draws {
  int32_t tokens[DRAWS][MAX_ROWS];
} draws;

static void must(tombola_status status) {
  if (status != TOMBOLA_OK)
    errx(1, "%s", tombola_error_message());
}

static double seconds(void) {
  struct timespec now;
  timespec_get(&now, TIME_UTC);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static draws sample_on(tombola_context *context, const char *device, const recording *gpt2) {
  size_t bytes = (size_t)(gpt2->rows * gpt2->n) * sizeof(float);
  void *logit_memory, *token_memory, *seed_memory;
  must(tombola_allocate(context, bytes, &logit_memory));
  must(tombola_allocate(context, MAX_ROWS * sizeof(int32_t), &token_memory));
  must(tombola_copy_to_device(context, logit_memory, gpt2->logits, bytes));
  uint64_t row_numbers[MAX_ROWS];
  for (int row = 0; row < MAX_ROWS; row++)
    row_numbers[row] = (uint64_t)row;
  must(tombola_allocate(context, sizeof row_numbers, &seed_memory));
  must(tombola_copy_to_device(context, seed_memory, row_numbers, sizeof row_numbers));

  DLTensor seeds = TOMBOLA_DENSE(context, seed_memory, TOMBOLA_U64, gpt2->rows);
  DLTensor logits = TOMBOLA_DENSE(context, logit_memory, TOMBOLA_F32, gpt2->rows, gpt2->n);
  DLTensor tokens = TOMBOLA_DENSE(context, token_memory, TOMBOLA_I32, gpt2->rows);
  tombola_sample_args args = {
      .logits = &logits,
      .tokens = &tokens,
      .seed = tombola_per_row(&seeds),
      .temperature = tombola_float(0.8),
      .top_k = tombola_int(50),
      .top_p = tombola_float(0.9),
  };

  draws drawn = {0};
  for (int draw = 0; draw < DRAWS; draw++) {
    args.position = tombola_int(draw);
    must(tombola_sample(context, &args));
    must(tombola_synchronize(context));
    must(tombola_copy_to_host(context, drawn.tokens[draw], token_memory,
                              (size_t)gpt2->rows * sizeof(int32_t)));
  }

  double start = seconds();
  for (int call = 0; call < TIMED_CALLS; call++) {
    args.position = tombola_int(call);
    must(tombola_sample(context, &args));
  }
  must(tombola_synchronize(context));
  printf("\n%s: %.1f us per call\n", device, (seconds() - start) * 1e6 / TIMED_CALLS);
  for (int row = 0; row < gpt2->rows; row++) {
    printf("  %42s ...", gpt2->prompts[row]);
    for (int draw = 0; draw < DRAWS; draw++)
      printf("%s%s", draw ? " |" : "", gpt2->tokens[drawn.tokens[draw][row]]);
    printf("\n");
  }

  must(tombola_free(context, logit_memory));
  must(tombola_free(context, token_memory));
  must(tombola_free(context, seed_memory));
  tombola_context_destroy(context);
  return drawn;
}

int main(int count, char **words) {
  const recording *gpt2 = read_recording(count > 1 ? words[1] : "examples/demo/gpt2.logits");
  if (gpt2->rows > MAX_ROWS)
    errx(1, "the recording has more than %d rows", MAX_ROWS);
  printf("%d rows of %d logits from GPT-2; temperature 0.8, top-k 50, top-p 0.9; positions 0 to %d\n",
         (int)gpt2->rows, (int)gpt2->n, DRAWS - 1);

  const char *levels[] = {"CPU (baseline)", "CPU (AVX2)", "CPU (AVX-512)", "CPU (checked)", "CPU (checked)"};
  tombola_context *context;
  must(tombola_context_create_cpu(&context));
  draws on_cpu = sample_on(context, levels[tombola_context_cpu_level(context)], gpt2);

  int gpus = 0;
  for (; tombola_context_create_cuda(gpus, &context) == TOMBOLA_OK; gpus++) {
    char name[32];
    snprintf(name, sizeof name, "GPU %d", gpus);
    draws on_gpu = sample_on(context, name, gpt2);
    if (memcmp(&on_gpu, &on_cpu, sizeof on_cpu) != 0)
      errx(1, "%s drew other tokens than the CPU", name);
  }
  if (gpus)
    printf("\nEvery device drew the same tokens.\n");
  else
    printf("\nNo GPU: %s\n", tombola_error_message());
}
