/* A worker takes jobs until none is left, and only then writes to its pipe: each job's index, and its output
 * with the final zero. So a pipe that can be read belongs to a worker that has finished, or died. */
#include "driver/workers.h"

#include "support.h"
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

/* More gain little on one definition, and a parallel build runs a compiler on every core already. */
enum { MAX_WORKERS = 8, STACK_BYTES = 16 << 20 };

/* In memory that all the processes share. */
typedef struct progress {
  atomic_size_t taken;
  const job *latest[MAX_WORKERS];
} progress;

typedef struct shift {
  job *jobs;
  const size_t *order;
  size_t count, worker;
  char *(*work)(const void *input);
  progress *shared;
} shift;

static void require(bool success) {
  if (!success)
    support_fail("cannot run worker processes: %s", strerror(errno));
}

static size_t count_workers(size_t jobs) {
  cpu_set_t allowed[16];
  require(sched_getaffinity(0, sizeof allowed, allowed) == 0);
  size_t cores = (size_t)CPU_COUNT_S(sizeof allowed, allowed), most = jobs < MAX_WORKERS ? jobs : MAX_WORKERS;
  return cores < most ? cores : most;
}

static int costliest_first(const void *left, const void *right, void *jobs) {
  size_t a = ((job *)jobs)[*(const size_t *)left].cost, b = ((job *)jobs)[*(const size_t *)right].cost;
  return (a < b) - (a > b);
}

static void *take_jobs(void *argument) {
  const shift *own = argument;
  for (size_t turn; (turn = atomic_fetch_add(&own->shared->taken, 1)) < own->count;) {
    job *next = &own->jobs[own->order[turn]];
    own->shared->latest[own->worker] = next;
    next->output = own->work(next->input);
  }
  return NULL;
}

/* A new thread gets a heap of its own. LLVM is slower in the one that Lua has left full of holes. */
static void work_in_thread(shift own) {
  pthread_attr_t settings;
  pthread_t thread;
  pthread_attr_init(&settings);
  pthread_attr_setstacksize(&settings, STACK_BYTES);
  errno = pthread_create(&thread, &settings, take_jobs, &own);
  require(!errno);
  pthread_join(thread, NULL);
}

static void hand_over(const job *jobs, size_t count, int descriptor) {
  FILE *out = fdopen(descriptor, "w");
  require(out);
  for (size_t index = 0; index < count; index++)
    if (jobs[index].output)
      require(fwrite(&index, sizeof index, 1, out) &&
              fwrite(jobs[index].output, strlen(jobs[index].output) + 1, 1, out));
  require(fclose(out) == 0);
}

static void take_over(job *jobs, size_t count, int descriptor) {
  FILE *in = fdopen(descriptor, "r");
  require(in);
  for (size_t index, size; fread(&index, sizeof index, 1, in) && index < count;) {
    size = 0;
    if (getdelim(&jobs[index].output, &size, '\0', in) < 0)
      break;
  }
  require(!ferror(in));
  fclose(in);
}

static void await(pid_t worker, const char *name) {
  int status;
  require(waitpid(worker, &status, 0) == worker);
  if (WIFEXITED(status) && WEXITSTATUS(status))
    exit(WEXITSTATUS(status)); /* it has said why */
  if (WIFEXITED(status))
    return;
  int cause = WTERMSIG(status);
  bool crashed =
      cause == SIGSEGV || cause == SIGABRT || cause == SIGILL || cause == SIGFPE || cause == SIGTRAP;
  (crashed ? support_bug : support_fail)("the process that was compiling %s ended by signal %d (%s)", name,
                                         cause, strsignal(cause));
}

void workers_run(job *jobs, size_t count, char *work(const void *input)) {
  size_t *order = support_zeroed(count, sizeof *order), workers = count_workers(count);
  for (size_t index = 0; index < count; index++)
    order[index] = index;
  qsort_r(order, count, sizeof *order, costliest_first, jobs);
  progress *shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
  require(shared != MAP_FAILED);
  signal(SIGCHLD, SIG_DFL); /* if it was inherited as ignored, the workers would leave no status */
  fflush(stdout);

  pid_t parent = getpid(), children[MAX_WORKERS] = {0};
  struct pollfd pipes[MAX_WORKERS];
  for (size_t worker = 0; worker < workers; worker++) {
    int ends[2];
    shared->latest[worker] = &jobs[order[worker]];
    require(pipe(ends) == 0);
    require((children[worker] = fork()) >= 0);
    if (!children[worker]) {
      require(prctl(PR_SET_PDEATHSIG, SIGKILL) == 0);
      if (getppid() != parent)
        _exit(1);
      work_in_thread((shift){jobs, order, count, worker, work, shared});
      hand_over(jobs, count, ends[1]);
      _exit(0);
    }
    close(ends[1]);
    pipes[worker] = (struct pollfd){.fd = ends[0], .events = POLLIN};
  }

  for (size_t left = workers; left; left--) {
    require(poll(pipes, workers, -1) > 0);
    size_t worker = 0;
    while (worker + 1 < workers && !pipes[worker].revents)
      worker++;
    take_over(jobs, count, pipes[worker].fd);
    pipes[worker].fd = -1;
    await(children[worker], shared->latest[worker]->name);
  }
  munmap(shared, sizeof *shared);
  free(order);
}
