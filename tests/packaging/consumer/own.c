/* Calls operators of two generated libraries, and prints what they give. */
#include "counting.h"
#include "squares.h"

#include <stdio.h>

int main(void) {
  tombola_context *context;
  float values[] = {1, 5, 3, 7, 8, 9};
  int64_t counts[2], numbers[4];
  DLTensor scores = TOMBOLA_DENSE(NULL, values, TOMBOLA_F32, 2, 3);
  DLTensor count = TOMBOLA_DENSE(NULL, counts, TOMBOLA_I64, 2);
  DLTensor out = TOMBOLA_DENSE(NULL, numbers, TOMBOLA_I64, 4);
  my_count_above_args arguments = {.scores = &scores, .limit = tombola_float(2.5), .count = &count};
  if (tombola_context_create_cpu(&context) || my_count_above(context, &arguments) ||
      squares(context, &(squares_args){.out = &out})) {
    fprintf(stderr, "%s\n", tombola_error_message());
    return 1;
  }
  printf("%d %d %d\n", (int)counts[0], (int)counts[1], (int)numbers[3]);
  scores = TOMBOLA_DENSE(NULL, values, TOMBOLA_F16, 2, 3);
  puts(my_count_above(context, &arguments) ? tombola_error_message() : "f16 works");
  tombola_context_destroy(context);
  return 0;
}
