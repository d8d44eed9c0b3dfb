/* A stand-in for libcuda.so.1, for making driver calls fail. It runs no kernels. It keeps count of what is
 * alive, and notes calls that the real driver would refuse. */
#ifndef TOMBOLA_STAND_IN_H
#define TOMBOLA_STAND_IN_H

#include <stdbool.h>
#include <stdint.h>

typedef struct stand_in_launch {
  const char *ptx;
  void *stream;
  uint64_t first, end;
  unsigned blocks, cluster_blocks;
  bool overlapped;
  uint64_t capture;
} stand_in_launch;

typedef struct stand_in_state {
  int version, device_count, capability;
  int handle_reuses; /* each makes every handle name a new stream */
  bool is_working;   /* recorded events have not passed */
  bool capturing;
  int graph;                /* the number of the one being captured */
  bool capturing_elsewhere; /* another thread captures a stream of its own, in the global mode */
  /* Counts the calls that acquire or do something. The one numbered `failing_call` fails, from 1. */
  int calls, failing_call;
  const char *failed;
  int allocations, modules, streams, retained, depth, waits;
  const char *misuse;
  bool reads_captures; /* every kernel has one, which its launch notes */
  int launch_count;
  stand_in_launch launches[8];
} stand_in_state;

extern stand_in_state stand_in;
void stand_in_destroy_graph(int graph);

#endif
