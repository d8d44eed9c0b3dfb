/* The calling thread's error message. It lives in a fixed buffer, so reporting a failure cannot fail. */
#include "runtime.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static _Thread_local char message[2048];

const char *tombola_error_message(void) {
  return message;
}

static void append(const char *format, va_list values) {
  size_t length = strlen(message);
  vsnprintf(message + length, sizeof message - length, format, values);
}

void tombola__append(const char *format, ...) {
  va_list values;
  va_start(values, format);
  append(format, values);
  va_end(values);
}

void tombola__set_message(const char *format, ...) {
  va_list values;
  va_start(values, format);
  message[0] = 0;
  append(format, values);
  va_end(values);
}

void tombola__set_call_message(const call_state *call, const char *format, ...) {
  va_list values;
  va_start(values, format);
  tombola__set_message("%s: ", call->op->name);
  append(format, values);
  va_end(values);
}

void tombola__append_fault(const tombola_operator *op, uint64_t fault) {
  uint64_t cause = fault & ((1U << TOMBOLA_CAUSE_BITS) - 1);
  uint64_t row = fault >> TOMBOLA_CAUSE_BITS, argument = row >> TOMBOLA_FAULT_ROW_BITS;
  if (!cause && argument < op->argument_count)
    tombola__append("%s: row %" PRIu64 ": %s is outside its limits", op->name,
                    row ^ argument << TOMBOLA_FAULT_ROW_BITS, op->arguments[argument].name);
  else
    tombola__append("%s: row %" PRIu64 ": %s", op->name, row,
                    cause - 1 < op->cause_count ? op->causes[cause - 1] : "bad data");
}

/* As few digits as tell the number from its neighbours, which are f32 if it is one. */
number_text tombola__float_text(double number) {
  number_text result;
  bool narrow = (float)number == number;
  for (int digits = 6; digits <= 17; digits++) {
    snprintf(result.text, sizeof result.text, "%.*g", digits, number);
    if ((narrow ? strtof(result.text, NULL) : strtod(result.text, NULL)) == number)
      break;
  }
  return result;
}

tombola_status tombola_refuse(tombola_frame *frame, tombola_status status, const char *text,
                              const uint64_t *values) {
  tombola__set_call_message(frame->runtime, "%s", "");
  for (;; text++) {
    int plain = (int)strcspn(text, "\1\2\3");
    tombola__append("%.*s", plain, text);
    text += plain;
    if (!*text)
      return status;
    tombola_value value = tombola_uint(*values++);
    if (*text == 1)
      tombola__append("%" PRId64, value.as.i);
    else if (*text == 2)
      tombola__append("%" PRIu64, value.as.u);
    else
      tombola__append("%s", tombola__float_text(value.as.f).text);
  }
}
