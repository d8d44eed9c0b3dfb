/* Calls the first operator of a shared library in the interpreter, and prints how that went. Its arguments
 * are up to three f32 tensors of 2 by 8, which hold 0, 1, 2 and so on. Those that may alias do. */
#include <tombola/abi.h>

#include <dlfcn.h>
#include <stdio.h>

enum { TENSORS = 3, ROWS = 2, COLUMNS = 8 };

int main(int count, char **words) {
  void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  const tombola_operator_list *catalog = library ? dlsym(library, "tombola_catalog") : NULL;
  tombola_context *context = NULL;
  if (!catalog || tombola_context_create_cpu(&context) ||
      tombola_context_set_cpu_level(context, TOMBOLA_CPU_CHECKED)) {
    printf("cannot run: %s\n", catalog ? tombola_error_message() : dlerror());
    return 1;
  }
  const tombola_operator *op = catalog->begin[0];
  static const int64_t shape[] = {ROWS, COLUMNS};
  float elements[TENSORS][ROWS * COLUMNS];
  DLTensor tensors[TENSORS];
  const DLTensor *arguments[TENSORS] = {0};
  for (size_t index = 0; index < TENSORS && index < op->argument_count; index++) {
    for (int element = 0; element < ROWS * COLUMNS; element++)
      elements[index][element] = (float)element;
    tensors[index] = tombola_tensor(context, elements[op->arguments[index].may_alias & 1 ? 0 : index],
                                    TOMBOLA_F32, 2, shape);
    arguments[index] = op->arguments[index].flags & TOMBOLA_OPTIONAL ? NULL : &tensors[index];
  }
  tombola_status status = tombola_call(context, op, (const void *)arguments, op->argument_count * 8);
  printf("status %d%s%s\n", status, status ? ": " : "", status ? tombola_error_message() : "");
  tombola_context_destroy(context);
  return 0;
}
