/* write_ptx sm_75|sm_90: writes each stock kernel's PTX to OPERATOR.KERNEL.ptx in the current folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tombola/abi.h>

extern const tombola_operator_list tombola_catalog;

/* A fat binary with one image, as far as this test needs to know it. */
typedef struct fat_binary {
  uint32_t magic, version_and_size;
  uint64_t size;
  uint32_t kind, image_offset; /* from `kind` */
  uint64_t padded_size;
  uint32_t packed_size;
} fat_binary;

static size_t read_length(const unsigned char **in, size_t length) {
  for (unsigned more = length == 15 ? 255 : 0; more == 255; length += more)
    more = *(*in)++;
  return length;
}

/* Beside machine code, PTX is an LZ4 block: runs of literals, each followed by a copy of earlier output. */
static const char *text_of(const char *image) {
  const fat_binary *header = (const fat_binary *)image;
  if (header->magic != 0xba55ed50)
    return image;
  const unsigned char *in = (const unsigned char *)&header->kind + header->image_offset,
                      *end = in + header->packed_size;
  static char text[1 << 26];
  for (char *out = text;;) {
    unsigned token = *in++;
    for (size_t count = read_length(&in, token >> 4); count--;)
      *out++ = (char)*in++;
    *out = '\0';
    if (in >= end)
      return text;
    const char *earlier = out - (in[0] | in[1] << 8);
    in += 2;
    for (size_t count = read_length(&in, token & 15) + 4; count--;)
      *out++ = *earlier++;
  }
}

static void write_kernel(const tombola_operator *op, const tombola_kernel *kernel, uint64_t level) {
  for (const tombola_code *code = kernel->codes; code < kernel->codes + kernel->code_count; code++) {
    if (!kernel->is_gpu || code->level != level || !code->ptx)
      continue;
    char path[256];
    snprintf(path, sizeof path, "%s.%s.ptx", op->name, kernel->name);
    FILE *file = fopen(path, "w");
    if (!file || fputs(text_of(code->ptx), file) < 0 || fclose(file) != 0) {
      perror(path);
      exit(1);
    }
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
