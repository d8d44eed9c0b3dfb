/* The words in which generate.lua writes a stage list's twin. */
#include "model.h"
#include "support.h"

#pragma GCC diagnostic ignored "-Wunused-variable"
#pragma GCC diagnostic ignored "-Wunused-but-set-variable"
#pragma GCC diagnostic ignored "-Wunused-parameter"

#define STAGE_LIST(name, seed)                                                                               \
  extern const tombola_operator name##_operator;                                                             \
  static void name##_twin(row *, const request *);                                                           \
  TEST(name) {                                                                                               \
    check_stage_list(&name##_operator, name##_twin, seed);                                                   \
  }                                                                                                          \
  static void name##_twin(row *row, const request *a)

#define EACH(row, t)                                                                                         \
  for (struct token t = row_token(row, 0); t.index < (row)->n; t = row_token(row, t.index + 1))              \
    if (t.stored > -INFINITY)

#define VALUES(row, t, expression)                                                                           \
  ({                                                                                                         \
    EACH(row, t)(row)->values[t.index] = (float)(expression);                                                \
    (row)->values;                                                                                           \
  })

#define f32(x) ((float)(x))
#define i64(x) ((int64_t)(x))
#define where(condition, x, y) ((condition) ? (x) : (y))
#define min(x, y) where((x) < (y), x, y)
#define max(x, y) where((x) > (y), x, y)
