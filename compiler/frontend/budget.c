/* Neither an allocator nor a signal handler may call into Lua, so both set a hook, which refuses at the next
 * instruction. Until then Lua runs at full speed. */
#include "frontend/budget.h"

#include "support.h"
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/time.h>
#include <unistd.h>

enum { MAX_GIGABYTES = 1 };

static lua_State *lua;
static budget_refusal *refusal;
static long most_seconds;
static size_t bytes_used, most_bytes = (size_t)MAX_GIGABYTES << 30;
static volatile sig_atomic_t late;

static void refuse_now(lua_State *state, lua_Debug *frame) {
  (void)frame;
  budget_lift();
  refusal(state, late ? support_format("the definition has run for %ld s without finishing; look for an "
                                       "endless loop, or raise --time-limit",
                                       most_seconds)
                      : support_format("the definition needs more than %d GB of memory at build time",
                                       MAX_GIGABYTES));
}

static void *allocate(void *unused, void *memory, size_t old_size, size_t size) {
  (void)unused;
  if (size > most_bytes)
    return NULL;
  bytes_used += size - (memory ? old_size : 0);
  if (bytes_used > most_bytes)
    lua_sethook(lua, refuse_now, LUA_MASKCOUNT, 1);
  if (size)
    return realloc(memory, size);
  free(memory);
  return NULL;
}

/* A second tick means that no instruction has followed the first. */
static void tick(int signal_number) {
  static const char message[] =
      "tombolac: error: one call of Lua's library, such as a pattern match, has run "
      "past --time-limit\n";
  (void)signal_number;
  if (late) {
    __attribute__((unused)) ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);
    _exit(1);
  }
  late = 1;
  lua_sethook(lua, refuse_now, LUA_MASKCOUNT, 1); // NOLINT(bugprone-signal-handler): Lua allows this one
}

lua_State *budget_new_state(long seconds, budget_refusal *refuse) {
  most_seconds = seconds;
  refusal = refuse;
  lua = lua_newstate(allocate, NULL);
  if (!lua)
    support_fail("out of memory");
  sigaction(SIGPROF, &(struct sigaction){.sa_handler = tick, .sa_flags = SA_RESTART}, NULL);
  return lua;
}

void budget_restart_clock(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {most_seconds, 0}, .it_interval = {2, 0}}, NULL);
}

void budget_lift(void) {
  setitimer(ITIMER_PROF, &(struct itimerval){0}, NULL);
  most_bytes = SIZE_MAX;
  lua_sethook(lua, NULL, 0, 0);
}
