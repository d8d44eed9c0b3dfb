#include "driver/tools.h"

#include "support.h"
#include <errno.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

static int open_in_memory(bytes contents) {
  int file = memfd_create("tombolac", MFD_CLOEXEC);
  if (file < 0 || pwrite(file, contents.data, contents.size, 0) != (ssize_t)contents.size)
    support_fail("cannot make a file in memory: %s", strerror(errno));
  return file;
}

static bytes read_and_close(int file) {
  off_t size = lseek(file, 0, SEEK_END);
  char *data = size < 0 ? NULL : support_zeroed((size_t)size + 1, 1);
  if (!data || pread(file, data, (size_t)size, 0) != size)
    support_fail("cannot read a file in memory: %s", strerror(errno));
  close(file);
  return (bytes){data, (size_t)size};
}

tool_result tool_run(const char *const *words, bytes input) {
  bytes empty = {"", 0};
  int streams[] = {open_in_memory(input), open_in_memory(empty), open_in_memory(empty)};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (int i = 0; i < (int)COUNT_OF(streams); i++)
    posix_spawn_file_actions_adddup2(&actions, streams[i], i);
  pid_t child;
  int status = -1, problem = posix_spawnp(&child, words[0], &actions, NULL, (char *const *)words, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (problem)
    dprintf(streams[STDERR_FILENO], "%s", strerror(problem));
  else
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
  close(streams[STDIN_FILENO]);
  return (tool_result){status == 0, read_and_close(streams[STDOUT_FILENO]),
                       read_and_close(streams[STDERR_FILENO])};
}

char *tool_answer(const char *const *words) {
  tool_result result = tool_run(words, (bytes){"", 0});
  free(result.errors.data);
  if (result.succeeded)
    return result.output.data;
  free(result.output.data);
  return NULL;
}
