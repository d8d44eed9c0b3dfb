/* write_ptx sm_75|sm_90: writes each stock kernel's PTX to OPERATOR.KERNEL.ptx in the current folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/abi.h>

extern const tombola_operator_list tombola_catalog;

int main(int count, char **arguments) {
  uint64_t level = count > 1 ? strtoul(arguments[1] + strlen("sm_"), NULL, 10) : 0;
  for (const tombola_operator *const *op = tombola_catalog.begin; op < tombola_catalog.end; op++)
    for (uint64_t index = 0; index < (*op)->kernel_count; index++) {
      const tombola_kernel *kernel = (*op)->kernels[index];
      const char *ptx = NULL;
      for (uint64_t code = 0; kernel->is_gpu && code < kernel->code_count; code++)
        ptx = kernel->codes[code].level == level ? kernel->codes[code].ptx : ptx;
      if (!ptx)
        continue;
      char path[256];
      snprintf(path, sizeof path, "%s.%s.ptx", (*op)->name, kernel->name);
      FILE *file = fopen(path, "w");
      if (!file || fputs(ptx, file) < 0 || fclose(file) != 0) {
        perror(path);
        return 1;
      }
    }
  return 0;
}
