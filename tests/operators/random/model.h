/* What the suites of random operators share: plain C ciphers, written from the papers and checked against
 * their known answers, and ways to compare tensors with recorded results. */
#ifndef TOMBOLA_TEST_RANDOM_MODEL_H
#define TOMBOLA_TEST_RANDOM_MODEL_H

#include "support.h"

/* Words of either width are held as uint64_t. `block` holds the counter, and then the result. */
void model_philox(int width, const uint64_t key[2], uint64_t block[4]);
void model_threefry2x32(const uint64_t key[2], uint64_t block[2]);
void model_threefry4x64(const uint64_t key[4], uint64_t block[4], bool as_tvm);

/* Word `position` past the generator's offset, in the stream (layer 0) or in a layer behind it. */
uint32_t model_word(tombola_generator gen, uint64_t position, int64_t layer);
/* The same as a word of `width` bits, of which element `index` takes one. */
uint64_t model_element(tombola_generator gen, int width, uint64_t index, int64_t layer);

/* (word + 1/2) / 2^width, with the word read as signed; and what the fills make of that. */
long double model_centred(int width, uint64_t word);
long double model_exponential(int width, uint64_t word);
/* The first of a pair of normals is the radius times the sine of the angle, and the second has the cosine. */
long double model_radius(int width, uint64_t word);
long double model_angle(int width, uint64_t word);
/* The standard normal that is exceeded by chance `tail`. */
long double model_normal_above(long double tail);

/* Of a binomial, or of a Poisson with the mean `p` if `trials` is negative. */
long double model_count_chance(int64_t trials, double p, int64_t count);

/* The scrambled coordinate of one whose 32 bits are `word`. */
double model_scrambled(tombola_generator gen, int64_t dimension, uint32_t word);

/* Rounds to a float type. */
double model_round(tombola_type type, double value);

/* The interpreter is slow, so it takes a smaller size. */
int64_t size_for_target(int64_t compiled, int64_t interpreted);

/* These download the tensor. `words` is the hexadecimal bits of the leading elements, with spaces between. */
uint32_t tensor_crc(test_tensor *tensor);
void require_start(test_tensor *tensor, const char *words);
/* Sets the elements from such a text, and uploads. */
const DLTensor *assign_words(test_tensor *tensor, const char *words);

/* A row of a file in vectors/. */
typedef struct known_answer {
  char op[32], first[128];
  tombola_type type;
  int argument_count;
  double arguments[8];
  uint64_t seed, offset, offset_after;
  int64_t n;
  uint32_t crc;
} known_answer;

/* Fails unless the file has exactly `count` rows. */
known_answer read_known_answer(const char *name, int index, int count);

#endif
