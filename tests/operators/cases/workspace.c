/* What an operator promises about its workspace, over a grid of shapes. */
#include "cases.h"

void expect_modest_workspace(workspace_function *size_of, int64_t least_n, size_t element_size, bool small) {
  static const int64_t row_counts[] = {1,   2,   3,   4,   7,   8,    15,   16,   17,  31,
                                       32,  33,  63,  64,  65,  96,   127,  128,  129, 255,
                                       256, 257, 511, 512, 513, 1024, 4096, 70000};
  for (size_t r = 0; r < COUNT_OF(row_counts); r++) {
    int64_t rows = row_counts[r];
    size_t shorter = 0;
    for (int64_t n = least_n; n < 3000000; n += is_brief() ? 3 * n : n / 8 + 1) {
      size_t bytes = size_of(rows, n), input = (size_t)(rows * n) * element_size, slack = 1 << 20;
      const char *fault = NULL;
      if (small && bytes > input / 10 + slack)
        fault = "more than a tenth of the input and 1 MiB";
      else if (bytes < shorter)
        fault = "less than for shorter rows";
      else if (r > 0 && bytes < size_of(row_counts[r - 1], n))
        fault = "less than for fewer rows";
      else if (small &&
               (size_of(10 * rows, n) > 10 * bytes + slack || size_of(rows, 10 * n) > 10 * bytes + slack))
        fault = "less than a tenth of that for ten times the input";
      else if (bytes > (size_t)(rows * n) * 32 + slack)
        fault = "more than 32 bytes an element and 1 MiB";
      EXPECT(!fault, "%" PRId64 " x %" PRId64 " needs %zu bytes: %s", rows, n, bytes, fault);
      shorter = bytes;
    }
  }
}
