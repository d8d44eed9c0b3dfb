/* Calls a stage list on random rows and parameters, and compares all that it writes with its twin. A batch
 * repeats a few distinct rows, so that a large one costs the model little. */
#include "model.h"
#include "support.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_DISTINCT = 4 };

#define ONE_OF(rng, type, ...) ((type[]){__VA_ARGS__})[rng_next(rng) % COUNT_OF(((type[]){__VA_ARGS__}))]

static bool chance(test_rng *rng, double probability) {
  return rng_uniform(rng) < probability;
}

static double log_uniform(test_rng *rng, double low, double high) {
  return low * pow(high / low, rng_uniform(rng));
}

typedef enum kind {
  PEAKED,
  FLAT,
  TIED,
  EQUAL,
  CROWDED,
  ASCENDING,
  PACKED,
  PLATEAU,
  SPARSE,
  GAPS,
  KINDS
} kind;
static const char *const kind_names[] = {"peaked",    "flat",   "tied",    "equal",  "crowded",
                                         "ascending", "packed", "plateau", "sparse", "gaps"};

static double logit_of(test_rng *rng, kind kind, int64_t i, int64_t n) {
  double noise = rng_normal(rng), peaked = 6 - 1.2 * log(1 + (double)n * rng_uniform(rng)) + 0.3 * noise;
  switch (kind) {
  case PEAKED: return peaked;
  case TIED: return round(noise * 2) / 2;
  case EQUAL: return -0.0;
  case CROWDED: return 2 + noise * 1e-6;
  case ASCENDING: return 12.0 * (double)i / (double)n - 8;
  case PACKED: return noise + (llabs(i - n / 3) < 200 ? 8 : 0);
  case PLATEAU: return fmin(noise * 3, 5);
  case SPARSE: return chance(rng, 0.02) ? noise : -INFINITY;
  case GAPS: return i / 200 % 3 == 1 ? -INFINITY : peaked;
  default: return noise;
  }
}

/* Each role of expressions.lua often takes the value that turns its stage off. */
static double parameter_of(test_rng *rng, const char *name, double n) {
  double count = floor(log_uniform(rng, 1, n + 1)), edge = exp2((double)rng_between(rng, 5, 13));
  switch (name[0]) {
  case 't': return chance(rng, 0.04) ? 0 : ONE_OF(rng, double, 1, 0.8, log_uniform(rng, 0.05, 4));
  case 'c': return ONE_OF(rng, double, 0, 0, -1, 1, n - 1, n, 40, count, count, count, count, edge, edge + 1);
  case 'm': return chance(rng, 0.03) ? 0 : ONE_OF(rng, double, 1, 1, 0.9, 0.5, 0.9999, rng_uniform(rng));
  case 'l': return chance(rng, 0.03) ? 1 : ONE_OF(rng, double, 0, 0.05, log_uniform(rng, 1e-7, 1));
  case 'g': return ONE_OF(rng, double, 1e4, 0, 1, log_uniform(rng, 0.3, 12), log_uniform(rng, 0.3, 12), 3, 7);
  case 'f': return ONE_OF(rng, double, -INFINITY, 0, 3 * rng_normal(rng));
  case 's': return ONE_OF(rng, double, 1, 1, 2.5, 0.3, -1, -0.5, 0);
  case 'i': return ONE_OF(rng, double, -1, n, 1e9, 0, n - 1, count - 1, floor(rng_uniform(rng) * n));
  default: return chance(rng, 0.6);
  }
}

#define FIELD(name, type) {#name, type, offsetof(request, name)}
#define ROLE(name, type) FIELD(name##1, type), FIELD(name##2, type)
static const struct parameter {
  const char *name;
  tombola_type type;
  size_t offset;
} parameters[] = {ROLE(temperature, TOMBOLA_F32), ROLE(count, TOMBOLA_I64), ROLE(mass, TOMBOLA_F32),
                  ROLE(least, TOMBOLA_F32),       ROLE(gap, TOMBOLA_F32),   ROLE(floor, TOMBOLA_F32),
                  ROLE(slope, TOMBOLA_F32),       ROLE(index, TOMBOLA_I64), ROLE(on, TOMBOLA_I64)};

/* Row r and request r both repeat the distinct row r % distinct. */
typedef struct batch {
  const tombola_operator *op;
  tombola_value arguments[TOMBOLA_MAX_ARGUMENTS];
  int64_t rows, n, distinct;
  test_tensor *logits, *tokens, *status, *seen, *logprobs;
  kind kinds[MOST_DISTINCT];
  request requests[MOST_DISTINCT];
} batch;

/* NULL if the operator has no such argument. */
static void *field(batch *b, const char *name) {
  for (uint64_t index = 0; index < b->op->argument_count; index++)
    if (strcmp(b->op->arguments[index].name, name) == 0)
      return (char *)b->arguments + b->op->arguments[index].offset;
  return NULL;
}

static test_tensor *pass(batch *b, const char *name, test_tensor *tensor) {
  *(const DLTensor **)field(b, name) = &tensor->dl;
  return tensor;
}

/* Copies the distinct rows over the others, and uploads. */
static const DLTensor *repeat(const batch *b, test_tensor *tensor) {
  size_t size = (size_t)(tensor->count / b->rows) * tensor->element_size;
  for (int64_t r = b->distinct; r < b->rows; r++)
    memcpy((char *)tensor->host + r * size, (char *)tensor->host + r % b->distinct * size, size);
  return tensor_upload(tensor);
}

static void choose_shape(batch *b, test_rng *rng, int number) {
  int64_t budget = test_target == ON_GPU ? 8000000 : test_target & ON_INTERPRETER ? 6000 : 300000;
  int64_t lengths[] = {rng_between(rng, 1, 9),        rng_between(rng, 100, 700),
                       rng_between(rng, 1000, 5000),  rng_between(rng, 50000, 70000),
                       rng_between(rng, 2, 300),      rng_between(rng, 6000, 20000),
                       128 * rng_between(rng, 1, 40), chance(rng, 0.15) ? 270000 : 128256};
  b->n = lengths[number % COUNT_OF(lengths)];
  /* Racecheck takes seconds for a long row. These still get clusters, of up to three blocks. */
  budget = getenv("TOMBOLA_TEST_SANITIZED") ? 30000 : budget;
  b->n = b->n > budget ? budget - b->n % 1000 : b->n;
  b->rows = ONE_OF(rng, int64_t, 1, 2, 3, 4, 4, 20, 70, 300);
  b->rows = b->rows * b->n > budget ? budget / b->n : b->rows;
  b->distinct = b->n > 30000 ? 2 : MOST_DISTINCT;
  b->distinct = b->rows < b->distinct ? b->rows : b->distinct;
}

static void make_logits(batch *b, test_rng *rng) {
  tombola_type type = ONE_OF(rng, tombola_type, TOMBOLA_F32, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16);
  int64_t strides[] = {b->n + ONE_OF(rng, int64_t, 0, 0, 1, 64), 1};
  b->logits =
      tensor_new(type, 2, (int64_t[]){b->rows, b->n}, strides, ONE_OF(rng, int, TENSOR_AT_GUARD, 0, 0, 3));
  for (int64_t r = 0; r < b->distinct; r++) {
    b->kinds[r] = (kind)(chance(rng, 0.5) ? rng_between(rng, PEAKED, FLAT) : rng_between(rng, 0, KINDS - 1));
    for (int64_t i = 0; i < b->n; i++)
      tensor_set(b->logits, r * b->n + i, logit_of(rng, b->kinds[r], i, b->n));
  }
  repeat(b, pass(b, "logits", b->logits));
}

static void make_parameters(batch *b, test_rng *rng) {
  test_tensor *seeds = TENSOR(TOMBOLA_U64, b->rows);
  uint64_t position = rng_next(rng);
  for (int64_t r = 0; r < b->distinct; r++) {
    b->requests[r] = (request){.seed = rng_next(rng), .position = position};
    tensor_set_bits(seeds, r, b->requests[r].seed);
  }
  *(tombola_value *)field(b, "seed") = tombola_per_row(repeat(b, seeds));
  *(tombola_value *)field(b, "position") = tombola_uint(position);

  double chance_of_tensor = ONE_OF(rng, double, 0, 0.5, 1);
  for (const struct parameter *p = parameters; p < parameters + COUNT_OF(parameters); p++) {
    test_tensor *values = TENSOR(p->type, b->rows);
    bool is_tensor = chance(rng, chance_of_tensor);
    for (int64_t r = 0; r < b->distinct; r++) {
      tensor_set(values, r,
                 r == 0 || is_tensor ? parameter_of(rng, p->name, (double)b->n) : tensor_get(values, 0));
      memcpy((char *)&b->requests[r] + p->offset, (char *)values->host + r * values->element_size,
             values->element_size);
    }
    *(tombola_value *)field(b, p->name) = is_tensor                ? tombola_per_row(repeat(b, values))
                                          : p->type == TOMBOLA_F32 ? tombola_float(tensor_get(values, 0))
                                                                   : tombola_int(tensor_get_int(values, 0));
  }
}

/* Half are among the best of the row, and some are padding. */
static int64_t edited_token(const batch *b, test_rng *rng, int64_t r) {
  int64_t token = rng_between(rng, -1, b->n - 1);
  for (int tries = chance(rng, 0.5) ? 2000 : 0; tries > 0 && token >= 0; tries--) {
    int64_t other = rng_between(rng, 0, b->n - 1);
    if (tensor_get(b->logits, r * b->n + other) > tensor_get(b->logits, r * b->n + token))
      token = other;
  }
  return token;
}

static void make_edits(batch *b, test_rng *rng) {
  int64_t words = (b->n + 31) / 32;
  if (chance(rng, 0.5)) {
    test_tensor *mask = TENSOR(TOMBOLA_U32, b->rows, words);
    for (int64_t r = 0; r < b->distinct; r++) {
      double share = ONE_OF(rng, double, 1, 1, 0.02);
      b->requests[r].mask = (uint32_t *)mask->host + r * words;
      for (int64_t word = 0; word < words; word++)
        b->requests[r].mask[word] = word == 0 || chance(rng, share) ? (uint32_t)rng_next(rng) : 0;
    }
    repeat(b, pass(b, "mask", mask));
  }
  if (chance(rng, 0.5)) {
    test_tensor *tokens = TENSOR(TOMBOLA_I64, b->rows, BIASES),
                *values = TENSOR(TOMBOLA_F32, b->rows, BIASES);
    for (int64_t r = 0; r < b->distinct; r++) {
      request *own = &b->requests[r];
      own->bias_tokens = (int64_t *)tokens->host + r * BIASES;
      own->bias_values = (float *)values->host + r * BIASES;
      for (int j = 0; j < BIASES; j++) {
        own->bias_tokens[j] = edited_token(b, rng, r);
        own->bias_values[j] = (float)(4 * rng_normal(rng));
      }
    }
    repeat(b, pass(b, "bias_tokens", tokens));
    repeat(b, pass(b, "bias_values", values));
  }
  if (chance(rng, 0.5)) {
    test_tensor *history = TENSOR(TOMBOLA_I64, b->rows, HISTORY);
    float repetition = ONE_OF(rng, float, 1, 1.3F, 0.7F), frequency = ONE_OF(rng, float, 0, 0.4F, -0.5F);
    for (int64_t r = 0; r < b->distinct; r++) {
      request *own = &b->requests[r];
      own->history = (int64_t *)history->host + r * HISTORY;
      for (int j = 0; j < HISTORY; j++)
        own->history[j] = edited_token(b, rng, r);
      own->prompt_length = HISTORY / 4;
      own->repetition_penalty = repetition;
      own->frequency_penalty = own->presence_penalty = frequency;
    }
    repeat(b, pass(b, "history", history));
    *(tombola_value *)field(b, "prompt_length") = tombola_int(HISTORY / 4);
    *(tombola_value *)field(b, "repetition_penalty") = tombola_float(repetition);
    *(tombola_value *)field(b, "frequency_penalty") = tombola_float(frequency);
    *(tombola_value *)field(b, "presence_penalty") = tombola_float(frequency);
  }
}

/* Sends each row to another request with the same parameters. */
static void make_slots(batch *b) {
  test_tensor *slots = TENSOR(TOMBOLA_I32, b->rows);
  for (int64_t r = 0; r < b->rows; r++)
    tensor_set(slots, r, (double)(r % b->distinct));
  tensor_upload(pass(b, "slot", slots));
}

static const char *describe(const batch *b, int number, int64_t r) {
  static char text[1024];
  int length = snprintf(text, sizeof text, "case %d, row %ld of %ld: %ld %s %s logits;", number, r, b->rows,
                        b->n, kind_names[b->kinds[r % b->distinct]], test_type_name(b->logits->type));
  for (const struct parameter *p = parameters; p < parameters + COUNT_OF(parameters); p++) {
    const void *value = (const char *)&b->requests[r % b->distinct] + p->offset;
    length += snprintf(text + length, sizeof text - (size_t)length, " %s=%g", p->name,
                       p->type == TOMBOLA_F32 ? *(const float *)value : (double)*(const int64_t *)value);
  }
  return text;
}

static bool is_unwritten(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits == TENSOR_FILL * 0x01010101U;
}

static void compare(const batch *b, int number, int64_t r, const row *model) {
#define SAME(condition, format, ...) REQUIRE(condition, format " [%s]", __VA_ARGS__, describe(b, number, r))
  int64_t status = tensor_get_int(b->status, r), token = tensor_get_int(b->tokens, r);
  SAME(token >= -1 && token < b->n, "token %ld is outside the row, with status %ld", token, status);
  SAME(status == model->cause, "status %ld, expected %d", status, model->cause);
  if (model->cause) {
    SAME(token == -1, "a bad row has token %ld", token);
    return;
  }
  SAME(token >= 0 && model->x[token] > -INFINITY, "token %ld should have been dropped", token);
  const float *seen = (float *)b->seen->host + r * SEEN;
  const float *logprobs = b->logprobs ? (float *)b->logprobs->host + r * b->n : NULL;
  for (int64_t i = 0; logprobs && i < b->n; i++)
    SAME(is_unwritten(logprobs[i]) == is_unwritten(model->logprobs[i]), "token %ld is wrongly %s", i,
         is_unwritten(logprobs[i]) ? "dropped" : "kept");
  SAME(token == model->token, "token %ld, expected %ld", token, model->token);
  for (int place = SEEN - 1; place >= 0; place--)
    SAME(seen[place] == model->seen[place], "seen[%d] is %.9g, expected %.9g", place, seen[place],
         model->seen[place]);
  for (int64_t i = 0; logprobs && i < b->n; i++)
    SAME(logprobs[i] == model->logprobs[i], "token %ld has the log-probability %.9g, expected %.9g", i,
         logprobs[i], model->logprobs[i]);
}

static void check_case(const tombola_operator *op, void (*twin)(row *, const request *), test_rng *rng,
                       int number) {
  batch b = {.op = op};
  choose_shape(&b, rng, number);
  make_logits(&b, rng);
  make_parameters(&b, rng);
  if (field(&b, "mask"))
    make_edits(&b, rng);
  if (chance(rng, 0.3))
    make_slots(&b);
  b.tokens = pass(&b, "tokens", TENSOR(TOMBOLA_I64, b.rows));
  b.status = pass(&b, "status", TENSOR(TOMBOLA_I32, b.rows));
  b.seen = pass(&b, "seen", TENSOR(TOMBOLA_F32, b.rows, SEEN));
  b.logprobs = field(&b, "logprobs") ? pass(&b, "logprobs", TENSOR(TOMBOLA_F32, b.rows, b.n)) : NULL;

  tombola_status status = tombola_call(test_context, op, b.arguments, op->arguments_size);
  status = status == TOMBOLA_OK ? tombola_synchronize(test_context) : status;
  REQUIRE(status == TOMBOLA_OK || status == TOMBOLA_BAD_DATA, "%s [%s]", tombola_error_message(),
          describe(&b, number, 0));
  for (test_tensor **output = (test_tensor *[]){b.tokens, b.status, b.seen, b.logprobs, NULL}; *output;
       output++)
    tensor_download(*output);

  float *logits = malloc((size_t)b.n * sizeof *logits);
  for (int64_t first = 0; first < b.distinct; first++) {
    for (int64_t i = 0; i < b.n; i++)
      logits[i] = (float)tensor_get(b.logits, first * b.n + i);
    row model = row_new(logits, b.n, &b.requests[first]);
    model.operators_token = tensor_get_int(b.tokens, first);
    if (!model.cause)
      twin(&model, &b.requests[first]);
    for (int64_t r = first; r < b.rows; r += b.distinct)
      compare(&b, number, r, &model);
    row_free(&model);
  }
  free(logits);
  tensor_free_all();
}

void check_stage_list(const tombola_operator *op, void (*twin)(row *, const request *), uint64_t seed) {
  const char *chosen = getenv("TOMBOLA_TEST_CASES");
  int cases = chosen ? (int)strtol(chosen, NULL, 10) : test_target & ON_INTERPRETER ? 3 : 8;
  for (int number = 0; number < cases; number++)
    check_case(op, twin, &(test_rng){seed << 32 | test_target << 24 | (unsigned)number}, number);
}
