/* Buffers, and the checks on every access: in bounds, written before, and not colliding.
 *
 * Two accesses collide if real hardware could run them at once, and at least one changes the element. The run
 * here is sequential, so "at once" means that the earlier access lies in an earlier iteration of a kernel or
 * sweep that is still open. A clock that ticks with each iteration tells that.
 *
 * Each element remembers only two accesses: its last write, and one read or update since. That is enough,
 * because whatever could run at once with a forgotten access could also with the one that replaced it. */
#include "machine.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PAGE_BITS = 12, PAGE_BYTES = 1 << PAGE_BITS };

/* The cells of some tensor memory. Each covers 2^grain bytes: the smallest element seen on the page. */
struct check_page {
  uint64_t number;
  unsigned grain;
  check_cell cells[];
};

static uint64_t element_size(const ir_instruction *instruction) {
  return ir_bits(instruction->type) / 8;
}

static uint64_t add_saturating(uint64_t a, uint64_t b) {
  return a > UINT64_MAX - b ? UINT64_MAX : a + b;
}

static void place_workspace(tombola_frame *frame, check_buffer *buffer, uint64_t size) {
  uint64_t bytes = buffer->length > UINT64_MAX / size ? UINT64_MAX : buffer->length * size;
  bytes = add_saturating(bytes, -bytes % TOMBOLA_WORKSPACE_ALIGNMENT);
  buffer->address = frame->workspace + frame->workspace_used;
  frame->workspace_used = add_saturating(frame->workspace_used, bytes);
}

tombola_status tombola_check_make_buffer(check_machine *machine, ir_ref ref) {
  const ir_instruction *instruction = &machine->program->code[ref];
  check_buffer *buffer = &machine->buffers[machine->links[ref]];
  uint64_t operand = machine->values[instruction->a];
  if (instruction->opcode == IR_TENSOR) {
    buffer->address = operand;
    return TOMBOLA_OK;
  }
  buffer->birth = ++machine->clock;
  if (instruction->opcode == IR_WORKSPACE) {
    if (__builtin_mul_overflow(operand, machine->values[instruction->b], &buffer->length))
      buffer->length = UINT64_MAX;
    place_workspace(machine->frame, buffer, element_size(instruction));
    if (machine->frame->planning)
      return TOMBOLA_OK;
    free(buffer->cells);
    buffer->cells = calloc(buffer->length + 1, sizeof(check_cell));
  } else if (!buffer->cells) {
    /* The elements follow the cells. */
    buffer->length = IR_SCRATCH_LENGTH(instruction->immediate);
    buffer->cells = calloc(buffer->length + 1, sizeof(check_cell) + element_size(instruction));
    buffer->address = (uintptr_t)buffer->cells + buffer->length * sizeof(check_cell);
  }
  return buffer->cells ? TOMBOLA_OK : tombola_check_out_of_memory(machine);
}

static check_page **page_slot(check_page **pages, size_t capacity, uint64_t number) {
  size_t index = (number * UINT64_C(0x9e3779b97f4a7c15)) >> 32;
  while (pages[index & (capacity - 1)] && pages[index & (capacity - 1)]->number != number)
    index++;
  return &pages[index & (capacity - 1)];
}

static bool grow_page_table(check_machine *machine) {
  size_t capacity = machine->page_capacity ? 2 * machine->page_capacity : 64;
  check_page **pages = (check_page **)calloc(capacity, sizeof(check_page *));
  if (!pages)
    return false;
  for (size_t i = 0; i < machine->page_capacity; i++)
    if (machine->pages[i])
      *page_slot(pages, capacity, machine->pages[i]->number) = machine->pages[i];
  free((void *)machine->pages);
  machine->pages = pages;
  machine->page_capacity = capacity;
  return true;
}

/* Returns the page of `address`, with cells no coarser than `grain`, or null without memory. */
static check_page *find_page(check_machine *machine, uint64_t address, unsigned grain) {
  if (2 * machine->page_count >= machine->page_capacity && !grow_page_table(machine))
    return NULL;
  check_page **slot = page_slot(machine->pages, machine->page_capacity, address >> PAGE_BITS);
  check_page *coarse = *slot;
  if (coarse && coarse->grain <= grain)
    return coarse;
  size_t count = PAGE_BYTES >> grain;
  check_page *page = calloc(1, sizeof *page + count * sizeof(check_cell));
  if (!page)
    return NULL;
  page->number = address >> PAGE_BITS;
  page->grain = grain;
  for (size_t i = 0; coarse && i < count; i++)
    page->cells[i] = coarse->cells[i >> (coarse->grain - grain)];
  machine->page_count += !coarse;
  free(coarse);
  *slot = page;
  return page;
}

void tombola_check_forget_pages(check_machine *machine) {
  for (size_t i = 0; i < machine->page_capacity; i++)
    free(machine->pages[i]);
  free((void *)machine->pages);
  machine->pages = NULL;
  machine->page_count = machine->page_capacity = 0;
}

/* The open region that has `mark` in one of its earlier iterations, if any. */
static const check_level *level_beside(const check_machine *machine, check_mark mark) {
  for (const check_level *level = machine->levels; level < machine->levels + machine->depth; level++)
    if (check_time(mark) < level->starts[level->step])
      return check_time(mark) >= level->starts[0] ? level : NULL;
  return NULL;
}

/* Whether two reads or updates may share an element. Index order holds within one instruction only. */
static bool same_kind(const ir_instruction *x, const ir_instruction *y) {
  if (x->opcode != y->opcode || x->opcode == IR_LOAD)
    return x->opcode == y->opcode;
  if (x->opcode == IR_TAKE)
    return x == y || (!x->immediate && !y->immediate);
  return x->immediate == y->immediate && x->type == y->type;
}

static tombola_status touch(check_machine *machine, check_cell *cell, ir_ref ref, int64_t offset) {
  const ir_instruction *code = machine->program->code;
  check_mark now = machine->clock << CHECK_REF_BITS | ref;
  bool writes = code[ref].opcode == IR_STORE;
  bool joins = !writes && same_kind(&code[ref], &code[check_ref(cell->shared)]);
  const check_level *beside_shared = level_beside(machine, cell->shared);
  const check_level *beside_exclusive = level_beside(machine, cell->exclusive);
  if (beside_shared && code[ref].opcode == IR_TAKE && code[ref].immediate)
    joins &= code[beside_shared->opener].opcode == IR_SWEEP; /* tiles have no order among them */
  if (beside_shared && !joins)
    return tombola_check_collision(machine, beside_shared, cell->shared, ref, offset);
  if (beside_exclusive)
    return tombola_check_collision(machine, beside_exclusive, cell->exclusive, ref, offset);
  if (writes) {
    *cell = (check_cell){.exclusive = now};
  } else if (!beside_shared) {
    /* Whatever runs beside two kinds clashes with one of them. */
    if (cell->shared && !joins)
      cell->exclusive = cell->shared;
    cell->shared = now;
  }
  return TOMBOLA_OK;
}

static tombola_status touch_tensor(check_machine *machine, uint64_t address, ir_ref ref, int64_t offset) {
  uint64_t size = element_size(&machine->program->code[ref]);
  for (uint64_t byte = address; byte < address + size;) {
    check_page *page = find_page(machine, byte, (unsigned)__builtin_ctzll(address | size));
    if (!page)
      return tombola_check_out_of_memory(machine);
    tombola_status status = touch(machine, &page->cells[byte % PAGE_BYTES >> page->grain], ref, offset);
    if (status)
      return status;
    byte += 1U << page->grain;
  }
  return TOMBOLA_OK;
}

static bool is_written(const check_buffer *buffer, int64_t offset) {
  return check_time(buffer->cells[offset].exclusive) >= buffer->birth;
}

/* A spoiled element is unwritten, and keeps the store that spoiled it as its shared mark. Only that store's
 * later iterations are sure to come after. */
static tombola_status overwrite(check_machine *machine, check_buffer *buffer, ir_ref ref, int64_t offset) {
  check_cell *cell = &buffer->cells[offset];
  if (!is_written(buffer, offset) &&
      (check_time(cell->shared) < buffer->birth || check_ref(cell->shared) == ref))
    *cell = (check_cell){0};
  return touch(machine, cell, ref, offset);
}

static tombola_status append(check_machine *machine, check_buffer *buffer, ir_ref ref, int64_t offset) {
  tombola_status status = overwrite(machine, buffer, ref, offset);
  for (int64_t later = offset + 1; !status && later <= offset + IR_SPOILED; later++) {
    status = overwrite(machine, buffer, ref, later);
    buffer->cells[later] = (check_cell){.shared = buffer->cells[later].exclusive};
  }
  return status;
}

tombola_status tombola_check_access(check_machine *machine, ir_ref ref, int64_t offset, void **element) {
  const ir_instruction *instruction = &machine->program->code[ref];
  const ir_instruction *maker = &machine->program->code[instruction->a];
  check_buffer *buffer = &machine->buffers[machine->links[instruction->a]];
  uint64_t address = buffer->address + (uint64_t)offset * element_size(instruction);
  *element = (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr): the IR holds addresses as words
  /* The program tests a tensor's bounds itself, because only it knows the shape. */
  if (maker->opcode == IR_TENSOR)
    return buffer->watched ? touch_tensor(machine, address, ref, offset) : TOMBOLA_OK;

  const char *name = machine->program->strings + maker->text;
  if ((uint64_t)offset >= buffer->length)
    return tombola_check_fault(machine, ref, "element %" PRId64 " is outside '%s', which has %" PRIu64,
                               offset, name, buffer->length);
  bool appended = maker->opcode == IR_SCRATCH && IR_SCRATCH_APPENDED(maker->immediate);
  if (instruction->opcode == IR_STORE)
    return (appended ? append : overwrite)(machine, buffer, ref, offset);
  if (!is_written(buffer, offset))
    return tombola_check_fault(machine, ref, "element %" PRId64 " of '%s' is %s before it is written%s",
                               offset, name, instruction->opcode == IR_LOAD ? "read" : "updated",
                               appended ? ", or after a store to an earlier element" : "");
  return touch(machine, &buffer->cells[offset], ref, offset);
}
