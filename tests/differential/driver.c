/* Runs every operator of a catalog on the test's target and in the interpreter, on the same random arguments,
 * and requires the same status, message and bytes. The arguments are made from the descriptor alone, and
 * seeded by the operator's name. TOMBOLA_TEST_CATALOG names a shared library to test in place of the
 * operators that are linked in. */
#include <support.h>
#include <tombola/abi.h>

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

extern const tombola_operator_list tombola_catalog;

/* The lengths of rows: below one vector, around a few, whole tiles, and enough for a GPU's widest loop. */
static const struct {
  int64_t lowest, highest, unit, most_rows;
} lengths[] = {{1, 9, 1, 12}, {10, 70, 1, 6}, {71, 600, 1, 4}, {1, 8, 64, 4}, {130, 330, 16, 2}};

typedef struct call {
  test_rng rng;
  int64_t dimensions[TOMBOLA_MAX_DIMENSIONS];
  tombola_value fields[TOMBOLA_MAX_ARGUMENTS];
  test_tensor *tensors[TOMBOLA_MAX_ARGUMENTS];
  tombola_generator generator;
  tombola_status status;
  char message[1024];
} call;

static bool chance(call *call, int one_in) {
  return rng_between(&call->rng, 1, one_in) == 1;
}

static uint64_t float_bits(tombola_type type, double number) {
  float narrow = (float)number;
  uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  switch (type) {
  case TOMBOLA_F16: return f16_from_double(number);
  case TOMBOLA_BF16: return bf16_from_double(number);
  case TOMBOLA_F32: return bits;
  default: return tombola_float(number).as.u;
  }
}

/* Near a power of two lie the limits of every conversion, and the ties of every rounding. */
static uint64_t edge_bits(call *call, tombola_type type) {
  static const double specials[] = {0.0, -0.0, INFINITY, -INFINITY, NAN, -NAN, 0.5, 2.5, 65504, 65520};
  static const int powers[] = {-1074, -1022, -149, -133, -126, -25, -24, -14, 0,  7,  8,   15,
                               16,    22,    23,   24,   31,   32,  52,  53,  63, 64, 127, 128};
  test_rng *rng = &call->rng;
  uint64_t nudge = (uint64_t)rng_between(rng, -1, 1);
  int64_t top = 8 * (int64_t)test_type_size(type) - 1;
  uint64_t extra = chance(call, 3) ? UINT64_C(1) << rng_between(rng, 0, top) : 0;
  if (type <= TOMBOLA_U64) {
    uint64_t bits = (UINT64_C(1) << (chance(call, 3) ? top : rng_between(rng, 0, top))) + extra + nudge;
    return chance(call, 3) ? 0 - bits : bits;
  }
  if (chance(call, 3))
    return float_bits(type, specials[rng_between(rng, 0, COUNT_OF(specials) - 1)]);
  double sign = chance(call, 3) ? -1 : 1;
  return float_bits(type, ldexp(sign, powers[rng_between(rng, 0, COUNT_OF(powers) - 1)])) + extra + nudge;
}

enum { SMALL, ORDINARY, EDGE, ANY_BITS, MIXED };

static uint64_t random_bits(call *call, tombola_type type, int64_t style) {
  bool is_integer = type <= TOMBOLA_U64;
  if (type >= TOMBOLA_F8_E4M3)
    return rng_next(&call->rng); /* there are so few that this finds the edges */
  switch (style == MIXED ? rng_between(&call->rng, SMALL, ANY_BITS) : style) {
  case SMALL: {
    int64_t number = rng_between(&call->rng, -3, 8);
    return is_integer ? (uint64_t)number : float_bits(type, (double)number / 2);
  }
  case ORDINARY:
    return is_integer ? (uint64_t)rng_between(&call->rng, 0, 1000)
                      : float_bits(type, 30 * rng_normal(&call->rng));
  case EDGE: return edge_bits(call, type);
  default: return rng_next(&call->rng);
  }
}

static tombola_value random_scalar(call *call, const tombola_argument *argument) {
  tombola_type type = (tombola_type)argument->scalar_type;
  uint64_t bits = random_bits(call, type, MIXED);
  if (type >= TOMBOLA_F32) {
    float narrow;
    memcpy(&narrow, &bits, sizeof narrow);
    double number = type == TOMBOLA_F32 ? narrow : tombola_uint(bits).as.f;
    return tombola_float(fmin(fmax(isnan(number) ? 1 : number, tombola_uint(argument->lowest).as.f),
                              tombola_uint(argument->highest).as.f));
  }
  if (strstr(argument->name, "_length"))
    return tombola_int(rng_between(&call->rng, 0, call->dimensions[1]));
  uint64_t choices = argument->highest - argument->lowest + 1;
  if (choices)
    bits = argument->lowest + (bits - argument->lowest) % choices;
  bool is_signed = argument->flags & TOMBOLA_ANY_INTEGER ? chance(call, 2) : type <= TOMBOLA_I64;
  return is_signed ? tombola_int((int64_t)bits) : tombola_uint(bits);
}

static tombola_type random_type(call *call, const tombola_argument *argument) {
  if (argument->same_type_as >= 0 && call->tensors[argument->same_type_as])
    return call->tensors[argument->same_type_as]->type;
  for (;;) {
    tombola_type type = (tombola_type)rng_between(&call->rng, TOMBOLA_I8, TOMBOLA_F8_E5M2);
    if (!(argument->types >> type & 1))
      continue;
    bool flips = argument->flags & TOMBOLA_ANY_SIGN && type <= TOMBOLA_U64 && chance(call, 3);
    return flips ? type + (type <= TOMBOLA_I64 ? 4 : -4) : type;
  }
}

/* Axes get padding, and may run backwards. With `split`, the first is given as two, which padding keeps from
 * merging. */
static test_tensor *random_layout(call *call, const tombola_argument *argument, int64_t split) {
  int64_t shape[TOMBOLA_MAX_AXES + 1];
  int64_t strides[TOMBOLA_MAX_AXES + 1];
  int rank = 0;
  for (uint64_t axis = 0; axis < argument->axis_count; axis++) {
    int64_t extent =
        argument->axes[axis] < 0 ? call->dimensions[~argument->axes[axis]] : argument->axes[axis];
    if (axis == 0 && argument->axes[0] == ~0 && split > 1) {
      shape[rank++] = split;
      extent /= split;
    }
    shape[rank++] = extent;
  }
  bool tidy = chance(call, 2) || (argument->axis_count == 1 && !(argument->flags & TOMBOLA_STRIDED));
  int64_t stride = argument->flags & TOMBOLA_STRIDED && !tidy ? rng_between(&call->rng, 1, 3) : 1;
  for (int axis = rank - 1; axis >= 0; axis--) {
    bool may_reverse = axis < rank - 1 || argument->flags & TOMBOLA_STRIDED;
    strides[axis] = may_reverse && !tidy && chance(call, 4) ? -stride : stride;
    stride = stride * shape[axis] + (tidy ? 0 : rng_between(&call->rng, 0, 5));
  }
  int misalignment = chance(call, tidy ? 6 : 1) ? (int)rng_between(&call->rng, 0, 7) : 0;
  tombola_type type = random_type(call, argument);
  return tensor_new(type, rank, shape, strides, chance(call, 3) ? TENSOR_AT_GUARD : misalignment);
}

/* Runs of equal values give masks that are all on or all off. */
static void fill(call *call, test_tensor *tensor) {
  int64_t style = chance(call, 3) ? MIXED : rng_between(&call->rng, SMALL, ANY_BITS);
  int change = chance(call, 5) ? 100 : 1;
  uint64_t bits = random_bits(call, tensor->type, style);
  for (int64_t index = 0; index < tensor->count; index++) {
    tensor_set_bits(tensor, index, bits);
    if (change == 1 || chance(call, change))
      bits = random_bits(call, tensor->type, style);
  }
}

static void make_arguments(call *call, const tombola_operator *op, size_t trial) {
  call->rng.state = trial;
  for (const char *letter = op->name; *letter; letter++)
    call->rng.state = rng_next(&call->rng) + (uint64_t)*letter;
  call->dimensions[0] = rng_between(&call->rng, 1, lengths[trial].most_rows);
  for (uint64_t dimension = 1; dimension < op->dimension_count; dimension++)
    call->dimensions[dimension] =
        rng_between(&call->rng, lengths[trial].lowest, lengths[trial].highest) * lengths[trial].unit;
  int64_t split = rng_between(&call->rng, 1, 3);
  if (call->dimensions[0] % split)
    split = 1;
  call->generator = tombola_generator_from_seed(rng_next(&call->rng));

  for (uint64_t index = 0; index < op->argument_count; index++) {
    const tombola_argument *argument = &op->arguments[index];
    char *field = (char *)call->fields + argument->offset;
    uint64_t earlier_aliases = argument->may_alias & ((UINT64_C(1) << index) - 1);
    bool is_state = index && argument[-1].kind == TOMBOLA_ARGUMENT_GENERATOR;
    if (argument->kind == TOMBOLA_ARGUMENT_GENERATOR) {
      if (chance(call, 2)) {
        *(tombola_generator **)field = &call->generator;
        index++;
      }
    } else if (argument->flags & TOMBOLA_OPTIONAL && !is_state && chance(call, 3)) {
      continue;
    } else if (earlier_aliases && !chance(call, 4)) {
      uint64_t offset = op->arguments[__builtin_ctzll(earlier_aliases)].offset;
      memcpy(field, (char *)call->fields + offset, sizeof(const DLTensor *));
    } else if (argument->kind == TOMBOLA_ARGUMENT_SCALAR ||
               (argument->kind == TOMBOLA_ARGUMENT_PER_ROW && chance(call, 3))) {
      *(tombola_value *)field = random_scalar(call, argument);
    } else {
      test_tensor *tensor = call->tensors[index] = random_layout(call, argument, split);
      fill(call, tensor);
      if (argument->kind == TOMBOLA_ARGUMENT_PER_ROW)
        *(tombola_value *)field = tombola_per_row(tensor_upload(tensor));
      else
        *(const DLTensor **)field = tensor_upload(tensor);
    }
  }
}

static void run(call *call, tombola_context *context, const tombola_operator *op, size_t trial) {
  tombola_context *own = test_context;
  test_context = context;
  make_arguments(call, op, trial);
  call->status = tombola_call(context, op, call->fields, op->arguments_size);
  if (call->status == TOMBOLA_OK)
    call->status = tombola_synchronize(context);
  snprintf(call->message, sizeof call->message, "%s", call->status ? tombola_error_message() : "");
  test_context = own;
}

static void compare(const tombola_operator *op, const call *expected, const call *actual) {
  char heading[128];
  snprintf(heading, sizeof heading, "%s on %lld by %lld", op->name, (long long)expected->dimensions[0],
           (long long)expected->dimensions[1]);
  REQUIRE(actual->status == expected->status && !strcmp(actual->message, expected->message),
          "%s: got status %d \"%s\", and the interpreter %d \"%s\"", heading, actual->status, actual->message,
          expected->status, expected->message);
  REQUIRE(actual->generator.offset == expected->generator.offset, "%s: the generators differ", heading);
  for (uint64_t index = 0; index < op->argument_count; index++) {
    test_tensor *want = expected->tensors[index];
    test_tensor *got = actual->tensors[index];
    if (!want ||
        !memcmp(tensor_download(want), tensor_download(got), (size_t)want->count * want->element_size))
      continue;
    int64_t place = 0;
    while (tensor_get_bits(got, place) == tensor_get_bits(want, place))
      place++;
    test_fail(__FILE__, __LINE__, "%s: element %lld of %s is 0x%llx, and 0x%llx in the interpreter", heading,
              (long long)place, op->arguments[index].name, (unsigned long long)tensor_get_bits(got, place),
              (unsigned long long)tensor_get_bits(want, place));
  }
}

static const tombola_operator_list *catalog(void) {
  const char *path = getenv("TOMBOLA_TEST_CATALOG");
  if (!path)
    return &tombola_catalog;
  void *library = dlopen(path, RTLD_NOW);
  const tombola_operator_list *list = library ? dlsym(library, "tombola_catalog") : NULL;
  if (!list) {
    fprintf(stderr, "%s\n", dlerror());
    exit(EXIT_FAILURE);
  }
  return list;
}

TEST_LOOP_ON(matches_the_interpreter, catalog()->end - catalog()->begin, ON_COMPILED | ON_CHECKED_GPU) {
  const tombola_operator *op = catalog()->begin[_i];
  static tombola_context *interpreter;
  if (!interpreter) {
    REQUIRE_OK(tombola_context_create_cpu(&interpreter));
    REQUIRE_OK(tombola_context_set_cpu_level(interpreter, TOMBOLA_CPU_CHECKED));
  }
  for (size_t trial = 0; trial < COUNT_OF(lengths); trial++) {
    call expected = {0};
    call actual = {0};
    run(&expected, interpreter, op, trial);
    /* A refusal counts as a result only if it is the program's own. */
    REQUIRE(expected.status == TOMBOLA_OK || expected.status == TOMBOLA_BAD_DATA ||
                (expected.status == TOMBOLA_BAD_ARGUMENT && strstr(expected.message, "refused with")),
            "in the interpreter, %s", expected.message);
    run(&actual, test_context, op, trial);
    compare(op, &expected, &actual);
    tensor_free_all();
  }
}
