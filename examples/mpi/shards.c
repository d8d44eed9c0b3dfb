/* Tensor parallelism with MPI. Each rank holds a shard of the vocabulary, and fills it with its slice of one
 * random tensor. For top-k it sends only its best candidates, and for a draw with no filter a few numbers.
 * The output is the same for any number of ranks: mpirun -n 4 mpi_shards */
#include <inttypes.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <tombola/ops.h>

enum { VOCABULARY = 50257, STEPS = 8, TOP_K = 50, MAX_RANKS = 64, SUMMARY = 5 };
/* One more than top-k keeps, so that top-k stays on when there is only one rank. */
enum { CANDIDATES = TOP_K + 1 };

static tombola_context *context;

static void must(tombola_status status) {
  if (status != TOMBOLA_OK) {
    fprintf(stderr, "%s\n", tombola_error_message());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
}

/* Every rank moves its copy of the generator past the whole row, so they stay in step. */
static void fill(tombola_generator *generator, float *logits, int first, int count) {
  DLTensor out = TOMBOLA_DENSE(NULL, logits, TOMBOLA_F32, count);
  must(tombola_normal(context, &(tombola_normal_args){.gen = generator,
                                                      .out = &out,
                                                      .std = tombola_int(3),
                                                      .first = tombola_int(first),
                                                      .total = tombola_int(VOCABULARY)}));
}

static int32_t sample(const float *row, int count, int step) {
  int32_t token = -1;
  DLTensor logits = TOMBOLA_DENSE(NULL, row, TOMBOLA_F32, 1, count);
  DLTensor tokens = TOMBOLA_DENSE(NULL, &token, TOMBOLA_I32, 1);
  must(tombola_sample(context, &(tombola_sample_args){.logits = &logits,
                                                      .tokens = &tokens,
                                                      .seed = tombola_int(7),
                                                      .position = tombola_int(step),
                                                      .temperature = tombola_float(0.8),
                                                      .top_k = tombola_int(TOP_K),
                                                      .top_p = tombola_float(0.9)}));
  return token;
}

/* With top-k on, a draw depends only on the kept tokens and their order. Unsorted winners come in token
 * order, and so do the ranks' lists, end to end. Each rank then makes the same draw, and none has to
 * broadcast it. */
static int32_t sample_from_shards(const float *shard, int first, int count, int ranks, int step) {
  float best[CANDIDATES], all_best[MAX_RANKS * CANDIDATES];
  int32_t tokens[CANDIDATES] = {0}, all_tokens[MAX_RANKS * CANDIDATES];
  DLTensor x = TOMBOLA_DENSE(NULL, shard, TOMBOLA_F32, count);
  DLTensor values = TOMBOLA_DENSE(NULL, best, TOMBOLA_F32, CANDIDATES);
  DLTensor indices = TOMBOLA_DENSE(NULL, tokens, TOMBOLA_I32, CANDIDATES);
  must(tombola_top_k(
      context,
      &(tombola_top_k_args){.x = &x, .values = &values, .indices = &indices, .sorted = tombola_int(0)}));
  for (int index = 0; index < CANDIDATES; index++)
    tokens[index] += first;
  MPI_Allgather(best, CANDIDATES, MPI_FLOAT, all_best, CANDIDATES, MPI_FLOAT, MPI_COMM_WORLD);
  MPI_Allgather(tokens, CANDIDATES, MPI_INT32_T, all_tokens, CANDIDATES, MPI_INT32_T, MPI_COMM_WORLD);
  return all_tokens[sample(all_best, ranks * CANDIDATES, step)];
}

typedef struct draw {
  int32_t token;
  float logprob, entropy;
} draw;

/* With no filter every token counts, but a shard comes to five integers, which merge exactly. */
static draw draw_from_shards(const float *shard, int first, int count, int ranks, int step) {
  draw result = {0};
  float greatest;
  int64_t own[SUMMARY], all[MAX_RANKS * SUMMARY];
  DLTensor logits = TOMBOLA_DENSE(NULL, shard, TOMBOLA_F32, 1, count),
           maxima = TOMBOLA_DENSE(NULL, &greatest, TOMBOLA_F32, 1, 1);
  DLTensor summary = TOMBOLA_DENSE(NULL, own, TOMBOLA_I64, 1, SUMMARY),
           summaries = TOMBOLA_DENSE(NULL, all, TOMBOLA_I64, ranks, SUMMARY);
  DLTensor token = TOMBOLA_DENSE(NULL, &result.token, TOMBOLA_I32, 1),
           logprob = TOMBOLA_DENSE(NULL, &result.logprob, TOMBOLA_F32, 1);
  DLTensor entropy = TOMBOLA_DENSE(NULL, &result.entropy, TOMBOLA_F32, 1);
  must(tombola_shard_maxima(context, &(tombola_shard_maxima_args){
                                         .logits = &logits, .maxima = &maxima, .first = tombola_int(first)}));
  MPI_Allreduce(MPI_IN_PLACE, &greatest, 1, MPI_FLOAT, MPI_MAX, MPI_COMM_WORLD);
  must(tombola_shard_summary(context, &(tombola_shard_summary_args){.logits = &logits,
                                                                    .maxima = &maxima,
                                                                    .summary = &summary,
                                                                    .first = tombola_int(first),
                                                                    .vocabulary = tombola_int(VOCABULARY),
                                                                    .seed = tombola_int(7),
                                                                    .position = tombola_int(step)}));
  MPI_Allgather(own, SUMMARY, MPI_INT64_T, all, SUMMARY, MPI_INT64_T, MPI_COMM_WORLD);
  must(tombola_shard_merge(context, &(tombola_shard_merge_args){.maxima = &maxima,
                                                                .summaries = &summaries,
                                                                .vocabulary = tombola_int(VOCABULARY),
                                                                .tokens = &token,
                                                                .logprob = &logprob,
                                                                .entropy = &entropy}));
  return result;
}

static bool is_drawn_from(const float *row, int step, draw expected) {
  draw result = {0};
  DLTensor logits = TOMBOLA_DENSE(NULL, row, TOMBOLA_F32, 1, VOCABULARY),
           token = TOMBOLA_DENSE(NULL, &result.token, TOMBOLA_I32, 1);
  DLTensor logprob = TOMBOLA_DENSE(NULL, &result.logprob, TOMBOLA_F32, 1),
           entropy = TOMBOLA_DENSE(NULL, &result.entropy, TOMBOLA_F32, 1);
  must(tombola_sample(context, &(tombola_sample_args){.logits = &logits,
                                                      .tokens = &token,
                                                      .seed = tombola_int(7),
                                                      .position = tombola_int(step),
                                                      .stable = tombola_int(1)}));
  must(tombola_logprobs(
      context,
      &(tombola_logprobs_args){.logits = &logits, .targets = &token, .out = &logprob, .entropy = &entropy}));
  return result.token == expected.token && result.logprob == expected.logprob &&
         result.entropy == expected.entropy;
}

/* Shards that start at multiples of 128 give the bits of the whole row. */
static int start_of(int rank, int ranks) {
  return rank == ranks ? VOCABULARY : VOCABULARY * rank / ranks / 128 * 128;
}

/* Depends on each logit's bits and place. */
static uint64_t checksum(const float *shard, int first, int count) {
  uint64_t sum = 0;
  for (int index = 0; index < count; index++) {
    uint32_t bits;
    memcpy(&bits, &shard[index], sizeof bits);
    sum += bits * (uint64_t)(first + index + 1);
  }
  return sum;
}

int main(int argument_count, char **arguments) {
  int rank, ranks, differences = 0;
  MPI_Init(&argument_count, &arguments);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  if (ranks > MAX_RANKS) {
    fprintf(stderr, "This example takes at most %d ranks.\n", MAX_RANKS);
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  must(tombola_context_create_cpu(&context));

  static float shard[VOCABULARY], whole[VOCABULARY];
  int first = start_of(rank, ranks), count = start_of(rank + 1, ranks) - first;
  tombola_generator generator = tombola_generator_from_seed(42), alone = generator;
  for (int step = 0; step < STEPS; step++) {
    fill(&generator, shard, first, count);
    int32_t token = sample_from_shards(shard, first, count, ranks, step);
    draw free_draw = draw_from_shards(shard, first, count, ranks, step);
    uint64_t part = checksum(shard, first, count), sum = 0;
    MPI_Reduce(&part, &sum, 1, MPI_UINT64_T, MPI_SUM, 0, MPI_COMM_WORLD);
    if (rank == 0) {
      /* For comparison, the same with no shards at all. */
      fill(&alone, whole, 0, VOCABULARY);
      int same = token == sample(whole, VOCABULARY, step) && is_drawn_from(whole, step, free_draw) &&
                 sum == checksum(whole, 0, VOCABULARY);
      printf("step %d: logits %016" PRIx64
             ", top-k %5d, no filter %5d (logprob %.6f, entropy %.6f), %s the whole row\n",
             step, sum, token, free_draw.token, free_draw.logprob, free_draw.entropy,
             same ? "as from" : "UNLIKE");
      differences += !same;
    }
  }
  tombola_context_destroy(context);
  MPI_Finalize();
  return differences > 0;
}
