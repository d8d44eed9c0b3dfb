/* Prints what the first GPU kernel of the operators linked in has for each target, as "90:machine+ptx". A
 * fat binary's word is in capitals. */
#include <stdio.h>
#include <string.h>
#include <tombola/abi.h>

extern const tombola_operator_list tombola_catalog;

static const char *describe(const char *image) {
  if (!image)
    return "";
  return memcmp(image, "\x50\xed\x55\xba", 4) == 0 ? "MACHINE" : "machine";
}

int main(void) {
  const tombola_kernel *const *kernel = (*tombola_catalog.begin)->kernels;
  while (!(*kernel)->is_gpu)
    kernel++;
  for (uint64_t index = (*kernel)->code_count; index-- > 0;) {
    const tombola_code *code = &(*kernel)->codes[index];
    printf("%d:%s%s%s%s", (int)code->level, describe(code->machine_code),
           code->machine_code && code->ptx ? "+" : "", code->ptx ? "ptx" : "", index ? " " : "\n");
  }
  return 0;
}
