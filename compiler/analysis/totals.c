/* Batches a GPU's totals. Warps combine a total through shared memory, around a barrier, and totals that are
 * read one after another share that barrier: the first of a batch computes them all. */
#include "analysis/analysis.h"

enum {
  SHARED_BYTES = 48 * 1024, /* what a block may have without asking */

  FARTHEST = 2000, /* instructions between the totals of a batch, so that the search stays linear */
};

/* target/nvptx lays these words out. */
unsigned analyse_room_for_totals(const analysis *program, ir_ref kernel, bool spans) {
  unsigned warps = exchange_warps(&program->code[kernel]);
  unsigned words = (SHARED_BYTES - program->of[kernel].scratch_bytes) / 8 - warps - (spans ? MAILBOXES : 0);
  unsigned room = words / (EXCHANGES * warps + (spans ? MAILBOXES * MAX_BLOCKS : 0));
  return room < LARGEST_BATCH ? room : LARGEST_BATCH;
}

static bool needs_exchange(const analysis *program, ir_ref kernel, ir_ref ref) {
  const ir_instruction *in = &program->code[ref];
  return in->opcode == IR_TOTAL && program->of[ref].level == kernel &&
         program->code[in->a].immediate != IR_RUNNING;
}

static bool is_complete_at(const analysis *program, ir_ref first, ir_ref total) {
  ir_ref accumulator = program->code[total].a;
  for (ir_ref ref = first; ref < total; ref++)
    if (program->code[ref].a == accumulator && program->code[ref].opcode != IR_TOTAL)
      return false;
  return accumulator < first;
}

/* Looks as far as the next sweep, or the end of the arm. Returns the size of the batch. */
static unsigned gather_batch(analysis *program, ir_ref kernel, ir_ref first, unsigned room) {
  facts *of = program->of;
  const facts *around = &of[of[first].parent];
  ir_ref end = first < around->otherwise ? around->otherwise : around->end, last = first;
  unsigned size = 1;
  for (ir_ref ref = first + 1; ref < end && ref < first + FARTHEST && size < room; ref++) {
    if (program->code[ref].opcode == IR_SWEEP || program->code[ref].opcode == IR_TILES)
      break;
    if (needs_exchange(program, kernel, ref) && of[ref].parent == of[first].parent && !of[ref].batched &&
        is_complete_at(program, first, ref)) {
      of[last].next_total = ref;
      of[ref].batched = true;
      last = ref;
      size++;
    }
  }
  return size;
}

void analyse_totals(analysis *program) {
  facts *of = program->of;
  for (ir_ref kernel = 1; kernel < program->program->length; kernel++) {
    if (program->code[kernel].opcode != IR_KERNEL || program->code[kernel].immediate == WARP)
      continue;
    unsigned room = analyse_room_for_totals(program, kernel, of[kernel].spans), batches = 0;
    of[kernel].largest_batch = 1;
    for (ir_ref ref = kernel + 1; ref < of[kernel].end; ref++) {
      if (!needs_exchange(program, kernel, ref) || of[ref].batched)
        continue;
      unsigned size = gather_batch(program, kernel, ref, room);
      of[ref].exchanges = true;
      of[ref].exchange = batches++ % EXCHANGES;
      if (size > of[kernel].largest_batch)
        of[kernel].largest_batch = size;
    }
  }
}
