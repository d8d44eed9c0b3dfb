#include "recording.h"

#include <err.h>
#include <stdio.h>
#include <string.h>

enum { MAX_BYTES = 1 << 20, MAX_TEXTS = 1 << 16 };

const recording *read_recording(const char *path) {
  static struct {
    uint32_t rows, n;
    float rest[MAX_BYTES / sizeof(float)];
  } data;
  static const char *texts[MAX_TEXTS];
  static recording result;

  FILE *file = fopen(path, "rb");
  if (!file)
    err(1, "%s", path);
  const char *end = (char *)&data + fread(&data, 1, MAX_BYTES, file);
  fclose(file);
  int64_t rows = data.rows, n = data.n;
  if (rows < 1 || n < 1 || rows + n > MAX_TEXTS || rows * n * (int64_t)sizeof(float) > MAX_BYTES)
    errx(1, "%s is not a recording of logits", path);

  const char *text = (const char *)(data.rest + rows * n);
  for (int64_t index = 0; index < rows + n; index++, text += strlen(text) + 1) {
    if (text >= end)
      errx(1, "%s is cut short", path);
    texts[index] = text;
  }
  result = (recording){rows, n, data.rest, texts, texts + rows};
  return &result;
}
