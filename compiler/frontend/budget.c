/* Neither an allocator nor a signal handler may run Lua. So both set a hook, which refuses at Lua's next
 * instruction, and until then Lua runs at full speed. Where no instruction can follow, they refuse at once.
 */
#include "frontend/budget.h"

#include "support.h"
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define MAX_BYTES ((size_t)1 << 30)
#define TOO_LARGE "the definition needs more than 1 GB of memory at build time"

static lua_State *lua;
static budget_refusal *refusal;
static long most_seconds;
static size_t bytes_used, most_bytes = MAX_BYTES;
static volatile sig_atomic_t late;
static const char *running_file = "tombolac";

static void put(const char *text) {
  __attribute__((unused)) ssize_t written = write(STDERR_FILENO, text, strlen(text));
}

/* Allocates nothing. It names the innermost line of an author's, if Lua's stack is in a state to be read. */
static _Noreturn void refuse_at_once(bool stack_is_whole, const char *message) {
  lua_Debug frame;
  bool found = false;
  for (int level = 0; stack_is_whole && !found && lua_getstack(lua, level, &frame); level++)
    found = lua_getinfo(lua, "Sl", &frame) && frame.source[0] == '@';
  char line[16] = "", *start = line + sizeof line - 1;
  for (int rest = found ? frame.currentline : 0; rest > 0; rest /= 10)
    *--start = (char)('0' + rest % 10);
  put(found ? frame.source + 1 : running_file);
  put(found ? ":" : "");
  put(start);
  put(": error: ");
  put(message);
  put("\n");
  _exit(1);
}

static void refuse_now(lua_State *state, lua_Debug *frame) {
  (void)frame;
  budget_lift();
  refusal(state, running_file,
          late ? support_format("the definition has run for %ld s without finishing; look for an "
                                "endless loop, or raise --time-limit",
                                most_seconds)
               : TOO_LARGE);
}

static void *allocate(void *unused, void *memory, size_t old_size, size_t size) {
  (void)unused;
  if (size > most_bytes)
    refuse_at_once(true, TOO_LARGE);
  bytes_used += size - (memory ? old_size : 0);
  if (bytes_used > most_bytes)
    lua_sethook(lua, refuse_now, LUA_MASKCOUNT, 1);
  if (!size) {
    free(memory);
    return NULL;
  }
  void *moved = realloc(memory, size);
  if (!moved) /* a block that was being moved may be the stack itself */
    refuse_at_once(lua && !memory, "the machine has no more memory for this definition");
  return moved;
}

/* A second tick means that no instruction has followed the first. */
static void tick(int signal_number) {
  (void)signal_number;
  if (late) // NOLINTNEXTLINE(bugprone-signal-handler): Lua has been in one C function for seconds
    refuse_at_once(true, "one call of Lua's library, such as a pattern match, has run past --time-limit");
  late = 1;
  lua_sethook(lua, refuse_now, LUA_MASKCOUNT, 1); // NOLINT(bugprone-signal-handler): Lua allows this one
}

lua_State *budget_new_state(long seconds, budget_refusal *refuse) {
  most_seconds = seconds;
  refusal = refuse;
  lua = lua_newstate(allocate, NULL);
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
  return lua;
}

void budget_restart_clock(const char *file) {
  running_file = file;
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {most_seconds, 0}, .it_interval = {2, 0}}, NULL);
}

void budget_lift(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  most_bytes = SIZE_MAX;
  lua_sethook(lua, NULL, 0, 0);
}
