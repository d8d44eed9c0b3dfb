#include "driver/outputs.h"

#include "support.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

typedef struct output {
  const char *extension, *bytes;
  size_t size;
  char *path, *draft;
} output;

static void put_make_word(FILE *out, const char *path) {
  for (; *path; path++) {
    if (strchr(" \t#$:", *path))
      fputc(*path == '$' ? '$' : '\\', out);
    fputc(*path, out);
  }
}

/* The empty rules let make go on when a module has been deleted. */
static char *depfile(const char *object, word files, size_t *size) {
  char *text = NULL;
  FILE *out = support_open_text(&text, size);
  put_make_word(out, object);
  fputc(':', out);
  for (size_t i = 0; i < files.length; i++) {
    fputs(" \\\n  ", out);
    put_make_word(out, files.list[i].text);
  }
  for (size_t i = 0; i < files.length; i++) {
    fputc('\n', out);
    put_make_word(out, files.list[i].text);
    fputc(':', out);
  }
  fputc('\n', out);
  support_close_text(out);
  return text;
}

static void make_folders(const char *folder) {
  char *path = support_format("%s/", folder);
  for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
    *slash = '\0';
    if (mkdir(path, 0777) != 0 && errno != EEXIST)
      support_fail("cannot create %s: %s", path, strerror(errno));
    *slash = '/';
  }
  free(path);
}

static bool write_draft(const output *file) {
  FILE *out = fopen(file->draft, "wb");
  if (!out)
    return false;
  bool written = fwrite(file->bytes, 1, file->size, out) == file->size;
  return fclose(out) == 0 && written;
}

void outputs_write(const options *request, const translation *source, const char *object,
                   size_t object_size) {
  output files[] = {{.extension = "d"},
                    {.extension = "h", .bytes = source->header, .size = strlen(source->header)},
                    {.extension = "o", .bytes = object, .size = object_size}};
  const size_t count = COUNT_OF(files);
  for (size_t i = 0; i < count; i++) {
    files[i].path = support_format("%s/%s.%s", request->output, request->name, files[i].extension);
    files[i].draft = support_format("%s.%ld.tmp", files[i].path, (long)getpid());
  }
  char *rules = depfile(files[count - 1].path, source->files, &files[0].size);
  files[0].bytes = rules;
  make_folders(request->output);
  for (size_t step = 0; step < 2 * count; step++) {
    const output *file = &files[step % count];
    if (step < count ? write_draft(file) : rename(file->draft, file->path) == 0)
      continue;
    int cause = errno;
    for (size_t i = 0; i < count; i++)
      remove(files[i].draft);
    support_fail("cannot write %s: %s", file->path, strerror(cause));
  }
  for (size_t i = 0; i < count; i++) {
    free(files[i].path);
    free(files[i].draft);
  }
  free(rules);
}
