/* The threads of a CPU context. OpenMP does not serve a library that must leave its host in charge: libgomp
 * ends the process if it cannot start a thread, hangs in a child of fork, and waits for threads that have no
 * core.
 *
 * The caller opens a job and starts on it at once. Helpers join while it is open, and the caller waits only
 * for those that did. So a helper that is late, or could not be started, costs nothing but its help. */
#define _GNU_SOURCE
#include "runtime.h"

#include <limits.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
  /* Waking a thread takes some 50 us. Spinning bridges the gaps between launches, and between calls in a
     loop. */
  SPIN_NANOSECONDS = 200000,
  /* After this long, the awaited thread may be waiting for this very core. */
  YIELD_NANOSECONDS = 10000,
  OPEN = 1 << 30,
};

/* A word that threads wait on, spinning at first and then asleep. */
typedef struct futex {
  _Atomic uint32_t word, sleepers;
} futex;

struct thread_team {
  pid_t process; /* a child of fork has the struct, but not the threads */
  int size, started;
  atomic_bool is_stopping;
  futex jobs;   /* how many there have been */
  futex inside; /* how many helpers are at work, plus OPEN while more may join */
  void (*work)(void *job);
  void *job;
  pthread_t helpers[];
};

int tombola__default_threads(void) {
  const char *text = getenv("OMP_NUM_THREADS");
  long asked = text ? strtol(text, NULL, 10) : 0;
  if (asked >= 1)
    return asked < INT_MAX ? (int)asked : INT_MAX;
  cpu_set_t allowed[8];
  return sched_getaffinity(0, sizeof allowed, allowed) == 0 ? CPU_COUNT_S(sizeof allowed, allowed) : 1;
}

int64_t tombola__nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

static uint32_t wait_for_change(futex *watched, uint32_t old) {
  int64_t start = tombola__nanoseconds();
  uint32_t value;
  while ((value = watched->word) == old) {
    int64_t waited = tombola__nanoseconds() - start;
    if (waited > SPIN_NANOSECONDS) {
      watched->sleepers++;
      syscall(SYS_futex, &watched->word, FUTEX_WAIT_PRIVATE, old, NULL, NULL, 0);
      watched->sleepers--;
    } else if (waited > YIELD_NANOSECONDS) {
      sched_yield();
    }
  }
  return value;
}

static void add_and_wake(futex *watched, uint32_t amount) {
  watched->word += amount;
  if (watched->sleepers)
    syscall(SYS_futex, &watched->word, FUTEX_WAKE_PRIVATE, INT_MAX, NULL, NULL, 0);
}

static bool join_job(thread_team *team) {
  for (uint32_t inside = team->inside.word; inside & OPEN;)
    if (atomic_compare_exchange_weak(&team->inside.word, &inside, inside + 1))
      return true;
  return false;
}

static void *help(void *argument) {
  thread_team *team = argument;
  for (uint32_t jobs = 0;;) {
    jobs = wait_for_change(&team->jobs, jobs);
    if (team->is_stopping)
      return NULL;
    if (join_job(team)) {
      team->work(team->job);
      add_and_wake(&team->inside, -1U);
    }
  }
}

/* Helpers inherit a mask that blocks every signal, so that the host's own threads get them. */
static thread_team *start_team(int size) {
  thread_team *team = calloc(1, sizeof *team + (size_t)size * sizeof *team->helpers);
  if (!team)
    return NULL;
  team->process = getpid();
  team->size = size;
  sigset_t all, saved;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &saved);
  while (team->started < size - 1 && pthread_create(&team->helpers[team->started], NULL, help, team) == 0)
    team->started++;
  pthread_sigmask(SIG_SETMASK, &saved, NULL);
  return team;
}

void tombola__stop_team(thread_team **slot) {
  thread_team *team = *slot;
  if (team && team->process == getpid()) {
    team->is_stopping = true;
    add_and_wake(&team->jobs, 1);
    for (int index = 0; index < team->started; index++)
      pthread_join(team->helpers[index], NULL);
  }
  free(team);
  *slot = NULL;
}

void tombola__run_in_team(thread_team **slot, int threads, void (*work)(void *job), void *job) {
  if (!*slot || (*slot)->size != threads || (*slot)->process != getpid()) {
    tombola__stop_team(slot);
    *slot = start_team(threads);
  }
  thread_team *team = *slot;
  if (!team) {
    work(job);
    return;
  }
  team->work = work;
  team->job = job;
  team->inside.word = OPEN;
  add_and_wake(&team->jobs, 1);
  work(job);
  for (uint32_t inside = team->inside.word -= OPEN; inside;)
    inside = wait_for_change(&team->inside, inside);
}
