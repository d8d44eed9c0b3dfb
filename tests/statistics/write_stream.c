/* Writes random words to standard output without end, for test batteries such as dieharder.
 *   write_stream SEED            the native stream
 *   write_stream SEED CHILDREN   one word from each child of a split in turn */
#include <stdio.h>
#include <stdlib.h>
#include <tombola/ops.h>

enum { MOST_CHILDREN = 64, WORDS_EACH = 4096 };

static void check(tombola_status status) {
  if (status != TOMBOLA_OK) {
    fprintf(stderr, "write_stream: %s\n", tombola_error_message());
    exit(EXIT_FAILURE);
  }
}

int main(int argc, char **argv) {
  int64_t count = argc == 3 ? strtoll(argv[2], NULL, 10) : 1;
  if (argc < 2 || argc > 3 || count < 1 || count > MOST_CHILDREN) {
    fprintf(stderr, "usage: write_stream SEED [CHILDREN, from 1 to %d]\n", MOST_CHILDREN);
    return EXIT_FAILURE;
  }
  tombola_generator generators[MOST_CHILDREN] = {tombola_generator_from_seed(strtoull(argv[1], NULL, 0))};
  if (argc == 3)
    check(tombola_generator_split(generators, generators, count));
  tombola_context *context;
  check(tombola_context_create_cpu(&context));

  static uint32_t own[WORDS_EACH], words[MOST_CHILDREN * WORDS_EACH];
  DLTensor out = TOMBOLA_DENSE(context, own, TOMBOLA_U32, WORDS_EACH);
  do {
    for (int64_t child = 0; child < count; child++) {
      check(tombola_bits(context, &(tombola_bits_args){.gen = &generators[child], .out = &out}));
      for (int64_t i = 0; i < WORDS_EACH; i++)
        words[i * count + child] = own[i];
    }
  } while (fwrite(words, sizeof *words * count, WORDS_EACH, stdout) == WORDS_EACH);
  tombola_context_destroy(context);
  return EXIT_SUCCESS;
}
