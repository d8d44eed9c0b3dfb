/* Prints the first word of the stream of seed 0. It is also compiled as C++. */
#include <stdio.h>
#include <string.h>
#include <tombola/abi.h>
#include <tombola/ops.h>

int main(void) {
  tombola_context *context;
  tombola_generator generator = tombola_generator_from_seed(0);
  uint32_t words[4];
  const int64_t shape[] = {4};
  DLTensor out = tombola_tensor(NULL, words, TOMBOLA_U32, 1, shape);
  tombola_bits_args arguments;
  memset(&arguments, 0, sizeof arguments);
  arguments.gen = &generator;
  arguments.out = &out;
  if (tombola_context_create_cpu(&context) || tombola_bits(context, &arguments)) {
    fprintf(stderr, "%s\n", tombola_error_message());
    return 1;
  }
  printf("%08x\n", words[0]);
  tombola_context_destroy(context);
  return 0;
}
