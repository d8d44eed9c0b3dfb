/* Tells ptxas how often each block runs, so that it puts the rare ones behind all others. Left to itself it
 * keeps them in line, and the usual path of a long kernel then jumps from one miss of the instruction cache
 * to the next, at 0.1 us each. ptx_pragmas.h says why the pragmas stand in comments. */
#include "ptx_pragmas.h"
#include "support.h"
#include "target/nvptx/nvptx.h"
#include <stdlib.h>
#include <string.h>

/* ptxas sets a block aside below about a hundredth of the entry's frequency. */
enum { USUAL = 4096, RARE = 1, SHIFT_PER_LOOP = 2, DEEPEST_LOOP = 2 };

typedef struct vertex {
  block own; /* first, so that a block is its own key */
  enum { NEW, OPEN, CLOSED } state;
  bool is_usual, is_header;
  struct vertex *header; /* of the innermost loop around it */
  unsigned place;        /* on the path of the search */
} vertex;

typedef struct graph {
  vertex *vertices;
  size_t count;
} graph;

static int by_address(const void *left, const void *right) {
  uintptr_t a = (uintptr_t)*(const block *)left, b = (uintptr_t)*(const block *)right;
  return (a > b) - (a < b);
}

static vertex *vertex_of(const graph *all, block own) {
  return bsearch((const void *)&own, all->vertices, all->count, sizeof(vertex), by_address);
}

static bool is_rare_edge(value branch, unsigned successor) {
  value weights =
      LLVMGetMetadata(branch, LLVMGetMDKindIDInContext(build_context, "prof", (unsigned)strlen("prof")));
  value parts[3];
  if (!weights || LLVMGetMDNodeNumOperands(weights) != COUNT_OF(parts))
    return false;
  LLVMGetMDNodeOperands(weights, parts);
  return LLVMConstIntGetZExtValue(parts[1 + successor]) * 100 <
         LLVMConstIntGetZExtValue(parts[2 - successor]);
}

static void mark_usual(const graph *all, vertex *from) {
  value branch = LLVMGetBasicBlockTerminator(from->own);
  from->is_usual = true;
  for (unsigned i = 0; i < LLVMGetNumSuccessors(branch); i++) {
    vertex *next = vertex_of(all, LLVMGetSuccessor(branch, i));
    if (!next->is_usual && !is_rare_edge(branch, i))
      mark_usual(all, next);
  }
}

/* Keeps a vertex's chain of headers in order, the innermost first. */
static void add_header(vertex *inner, vertex *header) {
  while (header && inner != header) {
    vertex *known = inner->header;
    if (known == header)
      return;
    if (!known || known->place < header->place) {
      inner->header = header;
      inner = header;
      header = known;
    } else {
      inner = known;
    }
  }
}

/* Finds the loops in one depth-first search, as Wei, Mao, Zou and Chen do (2007). */
static void find_loops(const graph *all, vertex *from, unsigned place) {
  value branch = LLVMGetBasicBlockTerminator(from->own);
  from->state = OPEN;
  from->place = place;
  for (unsigned i = 0; i < LLVMGetNumSuccessors(branch); i++) {
    vertex *next = vertex_of(all, LLVMGetSuccessor(branch, i));
    if (next->state == NEW)
      find_loops(all, next, place + 1);
    next->is_header |= next->state == OPEN;
    while (next && next->state != OPEN)
      next = next->header;
    add_header(from, next);
  }
  from->state = CLOSED;
}

static void write_frequency(LLVMBuilderRef builder, const vertex *at) {
  unsigned depth = at->is_header;
  for (const vertex *header = at->header; header && depth < DEEPEST_LOOP; header = header->header)
    depth++;
  value first = LLVMGetFirstInstruction(at->own);
  while (LLVMIsAPHINode(first))
    first = LLVMGetNextInstruction(first);
  LLVMPositionBuilderBefore(builder, first);
  char *text = support_format(COMMENTED_PRAGMA " \"frequency %u\";", (unsigned)(at->is_usual ? USUAL : RARE)
                                                                         << depth * SHIFT_PER_LOOP);
  LLVMTypeRef type = LLVMFunctionType(VOID, NULL, 0, false);
  value code = LLVMGetInlineAsm(type, text, strlen(text), "", 0, true, false, LLVMInlineAsmDialectATT, false);
  LLVMBuildCall2(builder, type, code, NULL, 0, "");
  free(text);
}

void layout_write_frequencies(LLVMModuleRef module) {
  LLVMBuilderRef builder = LLVMCreateBuilderInContext(build_context);
  for (value function = LLVMGetFirstFunction(module); function; function = LLVMGetNextFunction(function)) {
    if (LLVMIsDeclaration(function))
      continue;
    graph all = {support_zeroed(LLVMCountBasicBlocks(function), sizeof(vertex)), 0};
    for (block own = LLVMGetFirstBasicBlock(function); own; own = LLVMGetNextBasicBlock(own))
      all.vertices[all.count++].own = own;
    qsort(all.vertices, all.count, sizeof(vertex), by_address);
    vertex *entry = vertex_of(&all, LLVMGetEntryBasicBlock(function));
    mark_usual(&all, entry);
    find_loops(&all, entry, 0);
    for (size_t i = 0; i < all.count; i++)
      write_frequency(builder, &all.vertices[i]);
    free(all.vertices);
  }
  LLVMDisposeBuilder(builder);
}

char *layout_for_ptxas(const char *ptx, unsigned version) {
  char *text = support_format("%s", ptx);
  if (version / 100 >= FIRST_CUDA_WITH_PRAGMAS)
    ptx_uncomment_pragmas(text);
  return text;
}
