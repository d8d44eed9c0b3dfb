/* What every suite uses: tests that run on each target, tensors on that target's device, and test numbers.
 * The library brings `main`. A suite is just its tests:
 *
 *   TEST(doubles_each_element) {
 *     test_tensor *x = TENSOR(TOMBOLA_F32, 3, 100), *out = TENSOR(TOMBOLA_F32, 3, 100);
 *     tensor_set(x, 7, 1.5);
 *     REQUIRE_OK(twice(test_context, &(twice_args){.x = tensor_upload(x), .out = &out->dl}));
 *     tensor_download(out);
 *     REQUIRE(tensor_get(out, 7) == 3, "got %g", tensor_get(out, 7));
 *   }
 *
 * TOMBOLA_TEST_TARGETS=v4,gpu picks targets, and CK_RUN_CASE=name picks a test. CPU tests run in a child
 * process each. GPU tests share one process and one context, because CUDA does not survive a fork. */
#ifndef TOMBOLA_TEST_SUPPORT_H
#define TOMBOLA_TEST_SUPPORT_H

#include <check.h>
#include <stdbool.h>
#include <tombola/tombola.h>

enum {
  ON_BASELINE = 1,
  ON_V3 = 2,
  ON_V4 = 4,
  ON_CHECKED = 8,
  ON_CHECKED_GPU = 16,
  ON_GPU = 32,
  ON_ONCE = 64, /* one run for the whole suite, on a CPU context at its best level */
  ON_CPU = ON_BASELINE | ON_V3 | ON_V4,
  ON_COMPILED = ON_CPU | ON_GPU,
  ON_INTERPRETER = ON_CHECKED | ON_CHECKED_GPU,
  ON_ALL = ON_COMPILED | ON_INTERPRETER,
};

/* The running test's context and its target, one of the bits above. */
extern tombola_context *test_context;
extern unsigned test_target;

/* The body sees `_i`, from 0 to count - 1. */
#define TEST_LOOP_ON(name, count, targets)                                                                   \
  static void name##_body(int);                                                                              \
  __attribute__((constructor)) static void name##_register(void) {                                           \
    static const TTest test = {#name, name##_body, __FILE__, __LINE__};                                      \
    test_register(&test, (int)(count), targets);                                                             \
  }                                                                                                          \
  static void name##_body(int _i __attribute__((unused)))
#define TEST_LOOP(name, count) TEST_LOOP_ON(name, count, ON_ALL)
#define TEST_ON(name, targets) TEST_LOOP_ON(name, 1, targets)
#define TEST_ONCE(name) TEST_ON(name, ON_ONCE)
#define TEST(name) TEST_ON(name, ON_ALL)
void test_register(const TTest *test, int count, unsigned targets);

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

/* Check's own assertions write to a file even when they hold, which is too slow for a loop over elements. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, __VA_ARGS__))
/* These synchronize after the call, so that bad data is reported alike on every target. */
#define REQUIRE_OK(...) test_require_status(__FILE__, __LINE__, (__VA_ARGS__), TOMBOLA_OK, "")
/* The message must contain `text`. */
#define REQUIRE_ERROR(status, text, ...) test_require_status(__FILE__, __LINE__, (__VA_ARGS__), status, text)
__attribute__((noreturn, format(printf, 3, 4))) void test_fail(const char *file, int line, const char *format,
                                                               ...);
void test_require_status(const char *file, int line, tombola_status actual, tombola_status expected,
                         const char *text);

/* A tensor on the test's device, with a dense, row-major copy on the host. Every byte of both starts as
 * TENSOR_FILL. It is freed when the test ends, if not before. */
typedef struct test_tensor {
  DLTensor dl;
  void *host;
  int64_t count;
  tombola_type type;
  size_t element_size;
  int64_t shape[8], strides[8];
  /* The device's block, which has spare bytes on both sides. */
  char *block;
  size_t block_size;
  struct test_tensor *next;
} test_tensor;

enum { TENSOR_FILL = 0xa5, TENSOR_AT_GUARD = -1 };

/* `strides` count elements, and are NULL for a dense tensor. The lowest element lies `misalignment` elements
 * past a 256-byte boundary. With TENSOR_AT_GUARD a CPU's tensor ends at a page that faults when touched,
 * wherever that puts its start, and a GPU's is aligned. */
test_tensor *tensor_new(tombola_type type, int rank, const int64_t *shape, const int64_t *strides,
                        int misalignment);
#define TENSOR(type, ...)                                                                                    \
  tensor_new(type, (int)COUNT_OF(((int64_t[]){__VA_ARGS__})), (int64_t[]){__VA_ARGS__}, NULL, TENSOR_AT_GUARD)
void tensor_free(test_tensor *tensor);
void tensor_free_all(void);
/* Frees those made after `last`. */
void tensor_free_since(const test_tensor *last);

/* Copies `host` to the device, and returns the tensor to pass to an operator. */
const DLTensor *tensor_upload(test_tensor *tensor);
/* Sets `host` from dense values of the tensor's type, and uploads. */
const DLTensor *tensor_assign(test_tensor *tensor, const void *values);
/* Copies the device to `host` and returns that. Fails if a byte between or around the elements changed. */
void *tensor_download(test_tensor *tensor);
/* Downloads, and tells whether every byte is still TENSOR_FILL. */
bool tensor_untouched(test_tensor *tensor);

/* Elements of `host`, by row-major index. Integers are sign-extended if their type is signed. */
double tensor_get(const test_tensor *tensor, int64_t index);
int64_t tensor_get_int(const test_tensor *tensor, int64_t index);
uint64_t tensor_get_bits(const test_tensor *tensor, int64_t index);
void tensor_set(test_tensor *tensor, int64_t index, double value);
void tensor_set_bits(test_tensor *tensor, int64_t index, uint64_t bits);

size_t test_type_size(tombola_type type);
const char *test_type_name(tombola_type type);

/* For GPU tests. Streams and graphs last until the process ends. */
void *test_stream_new(void);

typedef struct test_graph {
  void *stream, *executable;
} test_graph;

/* Moves the test's context to a new stream, where it stays, and captures that in CUDA's strictest mode. Make
 * and upload tensors before. Until the end, REQUIRE_OK and REQUIRE_ERROR do not synchronize. */
void test_graph_begin(test_graph *graph);
void test_graph_end(test_graph *graph);
void test_graph_launch(const test_graph *graph);
extern void *test_capturing; /* the stream, or NULL */
void test_abandon_capture(void);

/* Calls a driver function, which must succeed: TEST_CUDA(cuStreamSynchronize, (void *), stream); */
#define TEST_CUDA(name, parameters, ...)                                                                     \
  do {                                                                                                       \
    int result = ((int(*) parameters)test_cuda_function(#name))(__VA_ARGS__);                                \
    REQUIRE(result == 0, #name " failed with CUDA error %d", result);                                        \
  } while (0)
void *test_cuda_function(const char *name);

/* These round once, to nearest even. */
uint16_t f16_from_double(double value);
uint16_t bf16_from_double(double value);
float f16_to_float(uint16_t bits);
float bf16_to_float(uint16_t bits);

/* SplitMix64, which has nothing in common with the streams under test: `test_rng rng = {seed};` */
typedef struct test_rng {
  uint64_t state;
} test_rng;

uint64_t rng_next(test_rng *rng);
/* From `low` to `high`, both included. */
int64_t rng_between(test_rng *rng, int64_t low, int64_t high);
/* In [0, 1). */
double rng_uniform(test_rng *rng);
double rng_normal(test_rng *rng);

/* The regularised lower incomplete gamma function. */
double gamma_below(double shape, double x);
/* The chance of counts at least this far from their shares of the total, which are equal if NULL. */
double chi_square_p_value(const double *counts, const double *shares, int bins);

/* weights.c */
int model_weight_bits(int64_t n);
uint64_t model_weight(float x, float m, float scale, int bits); /* floor(2^bits * exp2(y(x, m))) */

#endif
