/* Seeded cases for the operators that work on rows: sizes, layouts, hard rows, and failures that say which
 * case it was. TOMBOLA_TEST_SEED=N gives other cases, and TOMBOLA_TEST_LONG=1 runs the large ones on every
 * target. */
#ifndef TOMBOLA_TEST_CASES_H
#define TOMBOLA_TEST_CASES_H

#include "support.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* Starts a case: seeds `case_rng` from the test's name and number, and frees the last case's memory. */
#define BEGIN_CASE(number) case_begin(__func__, number, true)
/* The same for a case that TOMBOLA_TEST_SEED leaves as it is. */
#define BEGIN_FIXED_CASE(number) case_begin(__func__, number, false)
void case_begin(const char *test, int number, bool varies);
extern test_rng case_rng;

/* Adds to the text that ends each failure message of this case. */
__attribute__((format(printf, 1, 2))) void describe(const char *format, ...);
extern char case_text[];

#define EXPECT(condition, format, ...) REQUIRE(condition, format " [%s]", ##__VA_ARGS__, case_text)
/* Calls and synchronizes, and expects bad data to be reported, or else success. */
#define EXPECT_CALL(bad_row, ...) expect_call(__FILE__, __LINE__, bad_row, (__VA_ARGS__))
#define EXPECT_OK(...) EXPECT_CALL(NO_BAD_ROW, __VA_ARGS__)
enum { NO_BAD_ROW = -1 };
void expect_call(const char *file, int line, int64_t bad_row, tombola_status status);

/* Zeroed memory that lasts until the next case begins. */
#define NEW(type, count) ((type *)case_allocate(sizeof(type) * (size_t)(count)))
void *case_allocate(size_t bytes);

#define PICK(type, ...) ((type[]){__VA_ARGS__}[between(0, COUNT_OF(((type[]){__VA_ARGS__})) - 1)])
int64_t between(int64_t low, int64_t high);
double uniform_between(double low, double high);
bool one_in(int64_t count);
/* From 1 to `most`: each order of magnitude is as likely, and half of them lie at a power of two or beside
 * one. */
int64_t any_size(int64_t most);
tombola_type any_index_type(void);
void shuffle(int64_t *items, int64_t count);

/* Whether this run is an interpreter's that has to stay short. */
bool is_brief(void);
/* For cases too large for the interpreter, and for those too large for CI. A long run takes them everywhere.
 */
#define ON_FAST (getenv("TOMBOLA_TEST_LONG") ? ON_ALL : ON_COMPILED)
#define ON_FASTEST (getenv("TOMBOLA_TEST_LONG") ? ON_ALL : ON_GPU)
/* TEST_LOOP, of which a brief run takes only the first cases. */
#define TEST_CASES(name, count, brief_count)                                                                 \
  static void name##_body(int);                                                                              \
  __attribute__((constructor)) static void name##_register_brief(void) {                                     \
    static const TTest test = {#name, name##_body, __FILE__, __LINE__};                                      \
    test_register(&test, brief_count, ON_ALL & ~ON_FAST);                                                    \
  }                                                                                                          \
  TEST_LOOP_ON(name, count, ON_FAST)

/* [rows, columns] with random padding, direction, alignment and leading axes, and if `strided`, with any step
 * in the last axis. */
test_tensor *any_matrix(tombola_type type, int64_t rows, int64_t columns, bool strided);
test_tensor *any_vector(tombola_type type, int64_t rows);
/* An optional argument. */
const DLTensor *optional(test_tensor *tensor);

typedef enum row_kind {
  ROW_FLAT,
  ROW_PEAKED,
  ROW_EQUAL,
  ROW_ASCENDING,
  ROW_DESCENDING,
  ROW_MOSTLY_MASKED,
  ROW_BF16_TIES,
  ROW_FEW_VALUES,
  ROW_PACKED,      /* the winners stand side by side */
  ROW_CROWDED,     /* at low indices, as in a real vocabulary */
  ROW_COMB,        /* at a regular step, so that they meet in one lane */
  ROW_STRIPED,     /* in the same 49 of every 128 tiles, so that they meet in few bundles of tiles */
  ROW_CONSECUTIVE, /* neighbouring f32 values */
  ROW_ZEROS,       /* of both signs */
  ROW_WIDE,        /* most weights vanish */
  LOGIT_KINDS,
  ROW_SPECIALS = LOGIT_KINDS, /* NaN and infinities here and there */
  ROW_ANY_BITS,
  ROW_KINDS,
} row_kind;

extern const char *const row_kind_names[ROW_KINDS];

/* Sets `n` elements of the host's copy. Rows of the logit kinds hold a finite value, and no NaN or +inf. */
void fill_row(test_tensor *tensor, int64_t row, int64_t n, row_kind kind);

/* The indices in rank order. A long double holds any element exactly. */
int64_t *rank_order(const long double *values, int64_t n, bool largest);
bool ranks_above(long double a, long double b);
long double *exact_row(const test_tensor *tensor, int64_t row, int64_t n);

/* The element has the bits of this value, rounded to its type. Any NaN stands for the canonical one. */
bool has_float(const test_tensor *tensor, int64_t index, float expected);
/* FNV-1a over the downloaded tensor, continuing from `hash`. */
uint64_t hash_tensor(uint64_t hash, test_tensor *tensor);

/* The counts must fit the shares, and must not fit the wrong ones. Neither needs to sum to 1. */
void expect_distribution(const double *counts, const double *shares, const double *wrong_shares, int bins);

/* The workspace never shrinks as the shape grows, so reserving for the largest batch serves all. It grows at
 * most linearly, and if `small`, it is within a tenth of the input and 1 MiB. */
typedef size_t workspace_function(int64_t rows, int64_t n);
void expect_modest_workspace(workspace_function *size_of, int64_t least_n, size_t element_size, bool small);
/* A tensor with no memory, for asking about the workspace. */
#define SHAPED(type, ...)                                                                                    \
  (DLTensor[]) {                                                                                             \
    TOMBOLA_DENSE(test_context, NULL, type, __VA_ARGS__)                                                     \
  }

#endif
