/* Compiles only if VALUE is a proper tombola_value. A bare 0 would otherwise leave the argument out. */
#include <stdbool.h>
#include <tombola/tombola.h>

#ifndef VALUE
#define VALUE tombola_int(true)
#endif

typedef struct arguments {
  const DLTensor *logits;
  tombola_value temperature;
} arguments;

uint64_t kinds(void) {
  arguments none = {0}, some = {.temperature = VALUE};
  return none.temperature.kind + some.temperature.kind;
}
