/* write_ptx sm_75|sm_90: writes each stock kernel's PTX to OPERATOR.KERNEL.ptx in the current folder. */
#include <packed_ptx.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/abi.h>

extern const tombola_operator_list tombola_catalog;

static void write_kernel(const tombola_operator *op, const tombola_kernel *kernel, uint64_t level) {
  for (const tombola_code *code = kernel->codes; code < kernel->codes + kernel->code_count; code++) {
    if (!kernel->is_gpu || code->level != level || !code->ptx)
      continue;
    char path[256];
    snprintf(path, sizeof path, "%s.%s.ptx", op->name, kernel->name);
    FILE *file = fopen(path, "w");
    char *text = tombola__unpack_ptx((const packed_ptx *)code->ptx);
    if (!file || !text || fputs(text, file) < 0 || fclose(file) != 0) {
      perror(path);
      exit(1);
    }
    free(text);
  }
  if (kernel->in_cluster)
    write_kernel(op, kernel->in_cluster, level);
}

int main(int count, char **arguments) {
  uint64_t level = count > 1 ? strtoul(arguments[1] + strlen("sm_"), NULL, 10) : 0;
  for (const tombola_operator *const *op = tombola_catalog.begin; op < tombola_catalog.end; op++)
    for (uint64_t index = 0; index < (*op)->kernel_count; index++)
      write_kernel(*op, (*op)->kernels[index], level);
  return 0;
}
