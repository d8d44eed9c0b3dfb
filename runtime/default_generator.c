/* Each context's default generator. Seeding all of them, and a fork, only leave a note here. A context reads
 * the notes when its generator is next used, so no call on another thread is disturbed.
 *
 * A child of fork must not repeat its parent's numbers, nor its siblings'. So each process has a lineage: 0
 * at first, and in a child a hash of the parent's lineage and of how many forks came before. The child folds
 * that into every default generator. Nothing in it is random, so a seeded run can be repeated. */
#include "runtime.h"

#include <inttypes.h>
#include <pthread.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static _Atomic uint64_t seedings;
static uint64_t common_seed, lineage_when_seeded;
static uint64_t lineage, forks_since_seeding;

static void before_fork(void) {
  pthread_mutex_lock(&lock);
  forks_since_seeding++;
}

static void in_parent(void) {
  pthread_mutex_unlock(&lock);
}

static void in_child(void) {
  tombola_generator hash = tombola_generator_from_seed(lineage);
  tombola_generator_fold(&hash, forks_since_seeding, &hash);
  lineage = hash.seed;
  forks_since_seeding = 0;
  pthread_mutex_unlock(&lock);
}

__attribute__((constructor)) static void watch_forks(void) {
  pthread_atfork(before_fork, in_parent, in_child);
}

void tombola_seed_all(uint64_t seed) {
  pthread_mutex_lock(&lock);
  common_seed = seed;
  lineage_when_seeded = lineage;
  forks_since_seeding = 0;
  seedings++;
  pthread_mutex_unlock(&lock);
}

tombola_status tombola__start_default_generator(tombola_context *context) {
  context->lineage_seen = lineage;
  return tombola_generator_from_entropy(&context->generator);
}

tombola_generator *tombola__default_generator(tombola_context *context) {
  if (context->seedings_seen != seedings) {
    pthread_mutex_lock(&lock);
    context->seedings_seen = seedings;
    context->lineage_seen = lineage_when_seeded;
    context->generator = tombola_generator_from_seed(common_seed);
    pthread_mutex_unlock(&lock);
  }
  if (context->lineage_seen != lineage) {
    context->lineage_seen = lineage;
    tombola_generator_fold(&context->generator, lineage, &context->generator);
  }
  return &context->generator;
}

static tombola_status copy(tombola_generator *to, const tombola_generator *from) {
  *to = *from;
  return TOMBOLA_OK;
}

tombola_status tombola_context_get_generator(tombola_context *context, tombola_generator *generator) {
  NEED(context);
  NEED(generator);
  return HOLDING(context, copy(generator, tombola__default_generator(context)));
}

tombola_status tombola_context_set_generator(tombola_context *context, const tombola_generator *generator) {
  NEED(context);
  NEED(generator);
  if (generator->offset % 4 != 0)
    return FAIL(TOMBOLA_BAD_ARGUMENT, "%s: offset must be a multiple of 4, got %" PRIu64, __func__,
                generator->offset);
  return HOLDING(context, copy(tombola__default_generator(context), generator));
}
