/* Runs the registered tests on each chosen target. Exits with 77, CTest's "skipped", if none could run. */
#include "support.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TESTS = 1024, EXIT_SKIPPED = 77, TIMEOUT_SECONDS = 600 };

/* From suite.c.in. */
extern const char test_suite_name[], test_suite_targets[];
extern const int test_suite_runs_once_tests;

tombola_context *test_context;
unsigned test_target;

/* In the order of the ON_ bits, which for CPUs is that of tombola_cpu_level. */
static const char *const target_names[] = {"baseline", "v3", "v4", "checked", "checked-gpu", "gpu", "once"};

static struct {
  const TTest *test;
  int count;
  unsigned targets;
} tests[MAX_TESTS];
static int test_count, tests_run, tests_failed;

void test_register(const TTest *test, int count, unsigned targets) {
  if (test_count == MAX_TESTS)
    abort();
  tests[test_count].test = test;
  tests[test_count].count = count;
  tests[test_count++].targets = targets;
}

void test_fail(const char *file, int line, const char *format, ...) {
  char message[2048];
  va_list values;
  va_start(values, format);
  vsnprintf(message, sizeof message, format, values);
  va_end(values);
  _ck_assert_failed(file, line, "failed", "%s", message);
  abort();
}

void test_require_status(const char *file, int line, tombola_status actual, tombola_status expected,
                         const char *text) {
  if (actual == TOMBOLA_OK && !test_capturing)
    actual = tombola_synchronize(test_context);
  const char *message = actual == TOMBOLA_OK ? "" : tombola_error_message();
  if (actual != expected || !strstr(message, text))
    test_fail(file, line, "expected status %d \"%s\", got status %d \"%s\"", expected, text, actual, message);
}

/* Without a fork, a failed test leaves its tensors, settings and unreported faults to the next. */
static void reset(void) {
  test_abandon_capture();
  tombola_context_set_stream(test_context, NULL);
  tombola_context_set_workspace(test_context, NULL, 0);
  tombola_synchronize(test_context);
  tensor_free_all();
}

static tombola_status create_context(unsigned index) {
  if (test_target == ON_GPU)
    return tombola_context_create_cuda(0, &test_context);
  tombola_status status = tombola_context_create_cpu(&test_context);
  if (status == TOMBOLA_OK && test_target != ON_ONCE)
    status = tombola_context_set_cpu_level(test_context, (tombola_cpu_level)index);
  return status;
}

static void run_tests(const char *target_name) {
  char name[128];
  snprintf(name, sizeof name, "%s.%s", test_suite_name, target_name);
  Suite *suite = suite_create(name);
  for (int index = 0; index < test_count; index++) {
    if (!(tests[index].targets & test_target))
      continue;
    TCase *test_case = tcase_create(tests[index].test->name);
    tcase_set_timeout(test_case, TIMEOUT_SECONDS);
    tcase_add_checked_fixture(test_case, reset, reset);
    tcase_add_loop_test(test_case, tests[index].test, 0, tests[index].count);
    suite_add_tcase(suite, test_case);
  }
  SRunner *runner = srunner_create(suite);
  if (test_target == ON_GPU)
    srunner_set_fork_status(runner, CK_NOFORK);
  srunner_run_all(runner, CK_ENV);
  tests_run += srunner_ntests_run(runner);
  tests_failed += srunner_ntests_failed(runner);
  srunner_free(runner);
}

static void run_target(unsigned index) {
  test_target = 1U << index;
  unsigned wanted = 0;
  for (int test = 0; test < test_count; test++)
    wanted |= tests[test].targets;
  if (!(wanted & test_target))
    return;
  tombola_status status = create_context(index);
  if (status == TOMBOLA_OK) {
    run_tests(target_names[index]);
  } else {
    bool absent = status == TOMBOLA_NO_DEVICE || status == TOMBOLA_UNSUPPORTED;
    printf("%s.%s %s: %s\n", test_suite_name, target_names[index], absent ? "skipped" : "failed",
           tombola_error_message());
    tests_failed += !absent;
  }
  tombola_context_destroy(test_context);
}

/* Only the first `most` names of the comma-separated list count. */
static unsigned parse_targets(const char *list, int most) {
  unsigned targets = 0;
  for (; *list && most > 0; most--) {
    size_t length = strcspn(list, ","), index = 0;
    while (strlen(target_names[index]) != length || strncmp(target_names[index], list, length) != 0)
      if (++index == COUNT_OF(target_names)) {
        fprintf(stderr, "unknown target \"%.*s\"\n", (int)length, list);
        exit(EXIT_FAILURE);
      }
    targets |= 1U << index;
    list += length + (list[length] == ',');
  }
  return targets;
}

int main(void) {
  setvbuf(stdout, NULL, _IOLBF, 0);
  unsigned targets = parse_targets(test_suite_targets, COUNT_OF(target_names)) | ON_ONCE;
  const char *chosen = getenv("TOMBOLA_TEST_TARGETS");
  if (chosen)
    targets &= parse_targets(chosen, COUNT_OF(target_names));
  /* Tests that run once go with the suite's first target, and before it, since it may start CUDA. */
  if (test_suite_runs_once_tests && (targets & (ON_ONCE | parse_targets(test_suite_targets, 1))))
    run_target((unsigned)__builtin_ctz(ON_ONCE));
  for (unsigned index = 0; 1U << index < ON_ONCE; index++)
    if (targets >> index & 1)
      run_target(index);
  if (tests_failed)
    return EXIT_FAILURE;
  return tests_run ? EXIT_SUCCESS : EXIT_SKIPPED;
}
