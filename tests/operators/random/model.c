/* See model.h. */
#include "model.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

void model_philox(int width, const uint64_t key[2], uint64_t block[4]) {
  static const uint64_t constants[2][4] = {
      {0xD2511F53, 0xCD9E8D57, 0x9E3779B9, 0xBB67AE85},
      {0xD2E7470EE14C6C93, 0xCA5A826395121157, 0x9E3779B97F4A7C15, 0xBB67AE8584CAA73B}};
  const uint64_t *constant = constants[width == 64], mask = UINT64_MAX >> (64 - width);
  for (uint64_t round = 0; round < 10; round++) {
    __uint128_t p = (__uint128_t)constant[0] * block[0], q = (__uint128_t)constant[1] * block[2];
    block[0] = ((uint64_t)(q >> width) ^ block[1] ^ (key[0] + round * constant[2])) & mask;
    block[2] = ((uint64_t)(p >> width) ^ block[3] ^ (key[1] + round * constant[3])) & mask;
    block[1] = (uint64_t)q & mask;
    block[3] = (uint64_t)p & mask;
  }
}

void model_threefry2x32(const uint64_t key[2], uint64_t block[2]) {
  static const int rotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const uint32_t keys[] = {key[0], key[1], 0x1BD11BDA ^ key[0] ^ key[1]};
  uint32_t a = block[0] + keys[0], b = block[1] + keys[1];
  for (int round = 0; round < 20; round++) {
    a += b;
    b = a ^ (b << rotations[round % 8] | b >> (32 - rotations[round % 8]));
    if (round % 4 == 3) {
      int addition = round / 4 + 1;
      a += keys[addition % 3];
      b += keys[(addition + 1) % 3] + addition;
    }
  }
  block[0] = a;
  block[1] = b;
}

void model_threefry4x64(const uint64_t key[4], uint64_t block[4], bool as_tvm) {
  static const int rotations[2][8] = {{14, 52, 23, 5, 25, 46, 58, 32}, {16, 57, 40, 37, 33, 12, 22, 32}};
  const uint64_t keys[] = {key[0], key[1], key[2], key[3],
                           0x1BD11BDAA9FC1A22 ^ key[0] ^ key[1] ^ key[2] ^ key[3]};
  for (int round = 0; round < (as_tvm ? 20 : 21); round++) {
    for (int j = 0; j < 4 && round % 4 == 0; j++)
      block[j] += keys[(round / 4 + j) % 5] + (j == 3 ? round / 4 : 0);
    if (round == 20)
      break;
    uint64_t mixed[2];
    for (size_t pair = 0; pair < 2; pair++) {
      uint64_t b = block[2 * pair + 1];
      int rotation = rotations[pair][round % 8];
      block[2 * pair] += b;
      mixed[pair] = (block[2 * pair] + (as_tvm ? b : 0)) ^ (b << rotation | b >> (64 - rotation));
    }
    block[1] = mixed[1];
    block[3] = mixed[0];
  }
}

uint32_t model_word(tombola_generator gen, uint64_t position, int64_t layer) {
  uint64_t number = (gen.offset + position) / 4 | (uint64_t)(layer != 0) << 62;
  uint64_t seed = gen.seed + (uint64_t)layer * 0x6A09E667F3BCC909U;
  uint64_t block[] = {(uint32_t)number, number >> 32, (uint32_t)gen.stream, gen.stream >> 32};
  model_philox(32, (uint64_t[]){(uint32_t)seed, seed >> 32}, block);
  return block[position % 4];
}

uint64_t model_element(tombola_generator gen, int width, uint64_t index, int64_t layer) {
  if (width == 32)
    return model_word(gen, index, layer);
  return model_word(gen, 2 * index, layer) | (uint64_t)model_word(gen, 2 * index + 1, layer) << 32;
}

long double model_centred(int width, uint64_t word) {
  return ldexpl((width == 32 ? (int32_t)word : (int64_t)word) + 0.5L, -width);
}

long double model_exponential(int width, uint64_t word) {
  long double near = model_centred(width, word);
  return near > 0 ? -logl(near) : -log1pl(near);
}

long double model_radius(int width, uint64_t word) {
  return copysignl(sqrtl(-2 * logl(2 * fabsl(model_centred(width, word)))), model_centred(width, word));
}

long double model_angle(int width, uint64_t word) {
  return acosl(-1) * model_centred(width, word);
}

long double model_normal_above(long double tail) {
  long double low = -50, high = 50;
  for (int step = 0; step < 70; step++)
    *(erfcl((low + high) / sqrtl(8)) / 2 > tail ? &low : &high) = (low + high) / 2;
  return low;
}

long double model_count_chance(int64_t trials, double p, int64_t count) {
  long double k = count, n = trials, log_chance = k * logl(p) - lgammal(k + 1);
  if (trials < 0)
    return expl(log_chance - p);
  /* Past 2^32 trials, the difference of two log-gammas would lose its digits. */
  long double log_choices =
      n > 0x1p32 ? k * logl(n) - k * (k - 1) / (2 * n) : lgammal(n + 1) - lgammal(n - k + 1);
  return count > trials ? 0 : expl(log_chance + log_choices + (n - k) * log1pl(-p));
}

double model_scrambled(tombola_generator gen, int64_t dimension, uint32_t word) {
  int64_t layer = -(1LL << 32) - dimension;
  uint32_t column = model_word(gen, 0, layer) | 1U << 31, mixed = model_word(gen, 1, layer);
  for (int digit = 0; digit < 32; digit++)
    mixed ^= word << digit >> 31 ? column >> digit : 0;
  return mixed * 0x1p-32 + (model_word(gen, 2, layer) >> 11) * 0x1p-53;
}

double model_round(tombola_type type, double value) {
  switch (type) {
  case TOMBOLA_F16: return f16_to_float(f16_from_double(value));
  case TOMBOLA_BF16: return bf16_to_float(bf16_from_double(value));
  case TOMBOLA_F32: return (float)value;
  default: return value;
  }
}

int64_t size_for_target(int64_t compiled, int64_t interpreted) {
  return test_target & ON_INTERPRETER ? interpreted : compiled;
}

uint32_t tensor_crc(test_tensor *tensor) {
  return crc32_z(0, tensor_download(tensor), tensor->count * tensor->element_size);
}

void require_start(test_tensor *tensor, const char *words) {
  tensor_download(tensor);
  for (int64_t i = 0; *words; i++) {
    char *rest;
    uint64_t expected = strtoull(words, &rest, 16), actual = tensor_get_bits(tensor, i);
    REQUIRE(actual == expected, "element %" PRId64 " is %" PRIx64 ", not the first of %s", i, actual, words);
    words = rest;
  }
}

const DLTensor *assign_words(test_tensor *tensor, const char *words) {
  char *rest;
  for (int64_t i = 0; i < tensor->count; i++, words = rest)
    tensor_set_bits(tensor, i, strtoull(words, &rest, 16));
  return tensor_upload(tensor);
}

static void read_field(known_answer *answer, const char *column, char *text) {
  if (strcmp(column, "op") == 0)
    snprintf(answer->op, sizeof answer->op, "%s", text);
  else if (strcmp(column, "first") == 0)
    snprintf(answer->first, sizeof answer->first, "%s", text);
  else if (strcmp(column, "crc32") == 0)
    answer->crc = strtoul(text, NULL, 16);
  else if (strcmp(column, "n") == 0)
    answer->n = strtoll(text, NULL, 10);
  else if (strcmp(column, "seed") == 0)
    answer->seed = strtoull(text, NULL, 10);
  else if (strcmp(column, "offset") == 0)
    answer->offset = strtoull(text, NULL, 10);
  else if (strcmp(column, "offset_after") == 0)
    answer->offset_after = strtoull(text, NULL, 10);
  else if (strcmp(column, "type") == 0)
    for (answer->type = TOMBOLA_I8; strcmp(test_type_name(answer->type), text) != 0;)
      answer->type++;
  else
    while (text)
      answer->arguments[answer->argument_count++] = strtod(strsep(&text, ","), NULL);
}

known_answer read_known_answer(const char *name, int index, int count) {
  char path[128], header[256], line[256];
  snprintf(path, sizeof path, "tests/operators/random/vectors/%s", name);
  FILE *file = fopen(path, "r");
  REQUIRE(file && fgets(header, sizeof header, file), "cannot read %s", path);
  known_answer answer = {0};
  int rows = 0;
  while (fgets(line, sizeof line, file))
    if (rows++ == index)
      for (char *columns = header, *fields = line; columns && *columns;)
        read_field(&answer, strsep(&columns, "\t\n"), strsep(&fields, "\t\n"));
  fclose(file);
  REQUIRE(rows == count, "%s has %d rows, and the test expects %d", path, rows, count);
  return answer;
}
