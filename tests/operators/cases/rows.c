/* Rows that are hard on a selection, and the order that defines its answer. */
#include "cases.h"

const char *const row_kind_names[ROW_KINDS] = {
    "flat",        "peaked",     "equal",  "ascending", "descending", "mostly masked",
    "bf16 ties",   "few values", "packed", "crowded",   "comb",       "striped",
    "consecutive", "zeros",      "wide",   "specials",  "any bits"};

/* About normal, from integers alone, so that recorded hashes do not depend on the C library. */
static double bell(void) {
  uint64_t word = rng_next(&case_rng);
  uint64_t sum = (word & 0xffff) + (word >> 16 & 0xffff) + (word >> 32 & 0xffff) + (word >> 48);
  return ((double)sum - 131070) / 37837;
}

typedef struct row_plan {
  int64_t n, start, winners, step;
  double spread;
} row_plan;

static double value_at(row_kind kind, const row_plan *plan, int64_t i) {
  double noise = bell();
  bool packed = i >= plan->start && i < plan->start + plan->winners;
  switch (kind) {
  case ROW_PEAKED: return noise * 2 + (one_in(plan->n / 8 + 1) ? uniform_between(8, 16) : 0);
  case ROW_EQUAL: return plan->spread - 2;
  case ROW_ASCENDING: return 4 * plan->spread * (double)i / (double)plan->n - 5;
  case ROW_DESCENDING: return 5 - 4 * plan->spread * (double)i / (double)plan->n;
  case ROW_MOSTLY_MASKED: return i == plan->start || one_in(plan->step * 8) ? noise * 2 : -INFINITY;
  case ROW_BF16_TIES: return bf16_to_float(bf16_from_double(20 + noise * plan->spread / 4));
  case ROW_FEW_VALUES: return (double)between(-1, 1) * plan->spread;
  case ROW_PACKED: return noise + (packed ? 12 : 0);
  case ROW_CROWDED: return noise - 1.5 * (64 - __builtin_clzll((uint64_t)i + 1)) - 80;
  case ROW_COMB: return noise + (i % plan->step == plan->start % plan->step ? 12 : 0);
  case ROW_STRIPED: return noise + (i / 128 % 128 < 49 ? 12 : 0);
  case ROW_CONSECUTIVE: return 1 + 0x1p-23 * (double)((i + plan->start) % plan->n);
  case ROW_ZEROS: return PICK(double, 0.0, -0.0, -0.0, -1);
  case ROW_WIDE: return noise * 40 * plan->spread;
  case ROW_SPECIALS: return one_in(plan->winners) ? PICK(double, NAN, -NAN, INFINITY, -INFINITY) : noise;
  default: return noise * plan->spread;
  }
}

/* Spreads the values over the type's range, whose ends take what lies beyond. */
static uint64_t integer_bits(const test_tensor *tensor, double value) {
  int bits = 8 * (int)tensor->element_size;
  uint64_t middle = 1ULL << (bits - 1), place = value < 0 ? 0 : 2 * middle - 1;
  if (fabs(value) < 16)
    place = middle + (uint64_t)(int64_t)(value * (double)(middle >> 4));
  return tensor->type <= TOMBOLA_I64 ? place ^ middle : place;
}

void fill_row(test_tensor *tensor, int64_t row, int64_t n, row_kind kind) {
  if (n == 0)
    return;
  row_plan plan = {.n = n, .start = between(0, n - 1)};
  plan.winners = between(1, 1 << between(1, 11));
  plan.step = 1 << between(2, 10);
  plan.spread = uniform_between(0.5, 4);
  for (int64_t i = 0; i < n; i++) {
    if (kind == ROW_ANY_BITS)
      tensor_set_bits(tensor, row * n + i, rng_next(&case_rng));
    else if (tensor->type <= TOMBOLA_U64)
      tensor_set_bits(tensor, row * n + i, integer_bits(tensor, value_at(kind, &plan, i)));
    else
      tensor_set(tensor, row * n + i, value_at(kind, &plan, i));
  }
}

long double *exact_row(const test_tensor *tensor, int64_t row, int64_t n) {
  long double *values = NEW(long double, n);
  for (int64_t i = 0; i < n; i++) {
    if (tensor->type == TOMBOLA_I64)
      values[i] = tensor_get_int(tensor, row * n + i);
    else if (tensor->type == TOMBOLA_U64)
      values[i] = tensor_get_bits(tensor, row * n + i);
    else
      values[i] = tensor_get(tensor, row * n + i);
  }
  return values;
}

bool ranks_above(long double a, long double b) {
  return a > b || (isnan(a) && !isnan(b));
}

/* A merge sort: it is stable, so ties go to the lower index. */
static void sort(int64_t *order, int64_t *spare, int64_t n, const long double *values, bool largest) {
  if (n < 2)
    return;
  int64_t half = n / 2, left = 0, right = half;
  sort(order, spare, half, values, largest);
  sort(order + half, spare, n - half, values, largest);
  memcpy(spare, order, half * sizeof *order);
  for (int64_t place = 0; left < half; place++) {
    bool overtakes = right < n && (largest ? ranks_above(values[order[right]], values[spare[left]])
                                           : ranks_above(values[spare[left]], values[order[right]]));
    order[place] = overtakes ? order[right++] : spare[left++];
  }
}

int64_t *rank_order(const long double *values, int64_t n, bool largest) {
  int64_t *order = NEW(int64_t, n);
  for (int64_t i = 0; i < n; i++)
    order[i] = i;
  sort(order, NEW(int64_t, n / 2), n, values, largest);
  return order;
}
