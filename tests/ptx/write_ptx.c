/* write_ptx sm_75|sm_90: writes each stock kernel's PTX to OPERATOR.KERNEL.ptx in the current folder. */
#include <stdio.h>
#include <string.h>
#include <tombola/abi.h>

extern const tombola_operator_list tombola_catalog;

int main(int count, char **arguments) {
  int architecture = count > 1 && strcmp(arguments[1], "sm_90") == 0 ? TOMBOLA_PTX_SM_90 : TOMBOLA_PTX_SM_75;
  for (const tombola_operator *const *op = tombola_catalog.begin; op < tombola_catalog.end; op++)
    for (uint64_t index = 0; index < (*op)->kernel_count; index++) {
      const tombola_kernel *kernel = (*op)->kernels[index];
      if (!kernel->ptx[architecture])
        continue;
      char path[256];
      snprintf(path, sizeof path, "%s.%s.ptx", (*op)->name, kernel->name);
      FILE *file = fopen(path, "w");
      if (!file || fputs(kernel->ptx[architecture], file) < 0 || fclose(file) != 0) {
        perror(path);
        return 1;
      }
    }
  return 0;
}
