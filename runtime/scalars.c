/* Checks a scalar argument against its descriptor, and converts it to the operator's type. */
#include "runtime.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

static double as_double(uint64_t bits) {
  return tombola_uint(bits).as.f;
}

static bool is_signed(uint64_t type) {
  return type <= TOMBOLA_I64;
}

static tombola_status refuse_value(tombola_value value) {
  if (value.kind == TOMBOLA_INT)
    tombola__append(", got %" PRId64, value.as.i);
  else if (value.kind == TOMBOLA_UINT)
    tombola__append(", got %" PRIu64, value.as.u);
  else
    tombola__append(", got %s", isnan(value.as.f) ? "NaN" : tombola__float_text(value.as.f).text);
  return TOMBOLA_BAD_ARGUMENT;
}

/* Descriptors hold inclusive limits, so "above 0" arrives as "at least 1.4013e-45". Use the shorter. */
static void append_limit(const tombola_argument *argument, double limit, double outward,
                         const char *inclusive, const char *exclusive) {
  double beyond = argument->scalar_type == TOMBOLA_F32 ? nextafterf((float)limit, (float)outward)
                                                       : nextafter(limit, outward);
  number_text at = tombola__float_text(limit), past = tombola__float_text(beyond);
  if (isinf(beyond))
    tombola__append("finite");
  else if (strlen(past.text) < strlen(at.text))
    tombola__append("%s %s", exclusive, beyond == 0 ? "0" : past.text);
  else
    tombola__append("%s %s", inclusive, at.text);
}

__attribute__((cold)) static tombola_status
refuse_float(const call_state *call, const tombola_argument *argument, tombola_value value) {
  double lowest = as_double(argument->lowest), highest = as_double(argument->highest);
  tombola__set_call_message(call, "%s must be ", argument->name);
  if (isinf(lowest) && isinf(highest))
    tombola__append("a number");
  if (!isinf(lowest))
    append_limit(argument, lowest, -INFINITY, "at least", "above");
  bool said_finite = !isinf(lowest) && lowest == -highest && strstr(tombola_error_message(), " be finite");
  if (!isinf(highest) && !said_finite) {
    tombola__append("%s", isinf(lowest) ? "" : " and ");
    append_limit(argument, highest, INFINITY, "at most", "below");
  }
  return refuse_value(value);
}

static tombola_status bind_float(const call_state *call, const tombola_argument *argument,
                                 tombola_value value, tombola_binding *binding) {
  double number = value.as.f;
  bool narrow = argument->scalar_type == TOMBOLA_F32;
  if (value.kind == TOMBOLA_INT)
    number = narrow ? (float)value.as.i : (double)value.as.i;
  else if (value.kind == TOMBOLA_UINT)
    number = narrow ? (float)value.as.u : (double)value.as.u;
  else if (narrow)
    number = (float)number;
  if (!(number >= as_double(argument->lowest) && number <= as_double(argument->highest)))
    return refuse_float(call, argument, value);
  binding->value = tombola_float(number).as.u;
  return TOMBOLA_OK;
}

static tombola_status bind_integer(const call_state *call, const tombola_argument *argument,
                                   tombola_value value, tombola_binding *binding) {
  if (value.kind == TOMBOLA_FLOAT)
    return REFUSE(call, "%s must be an integer, got the float %s", argument->name,
                  tombola__float_text(value.as.f).text);
  binding->value = value.as.u;
  bool negative = value.kind == TOMBOLA_INT && value.as.i < 0;
  /* A seed of -5 is the same whether it comes as a number or in a signed tensor. */
  bool takes_bits = (argument->flags & TOMBOLA_ANY_SIGN) && argument->highest == UINT64_MAX;
  if (argument->flags & TOMBOLA_ANY_INTEGER) {
    binding->negative = negative;
  } else if (is_signed(argument->scalar_type)) {
    int64_t lowest = (int64_t)argument->lowest, highest = (int64_t)argument->highest;
    if (negative != (value.as.i < 0) || value.as.i < lowest || value.as.i > highest) {
      tombola__set_call_message(call, "%s must be from %" PRId64 " to %" PRId64, argument->name, lowest,
                                highest);
      return refuse_value(value);
    }
  } else if ((negative && !takes_bits) || value.as.u < argument->lowest || value.as.u > argument->highest) {
    tombola__set_call_message(call, "%s must be from %" PRIu64 " to %" PRIu64, argument->name,
                              argument->lowest, argument->highest);
    return refuse_value(value);
  }
  return TOMBOLA_OK;
}

tombola_status tombola__bind_scalar(call_state *call, unsigned index, tombola_value value) {
  const tombola_argument *argument = &call->op->arguments[index];
  tombola_binding *binding = &call->frame.bindings[index];
  if (value.kind == TOMBOLA_TENSOR)
    return REFUSE(call, "%s must be a number, got a tensor", argument->name);
  if (value.kind != TOMBOLA_INT && value.kind != TOMBOLA_UINT && value.kind != TOMBOLA_FLOAT)
    return REFUSE(call, "%s is not a tombola_value: make it with tombola_int, tombola_uint or tombola_float",
                  argument->name);
  binding->given = 1;
  return argument->scalar_type >= TOMBOLA_F32 ? bind_float(call, argument, value, binding)
                                              : bind_integer(call, argument, value, binding);
}
