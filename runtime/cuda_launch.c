/* Loads kernels, launches them, and collects the bad data that they report. A kernel loads while its first
 * call is planned, so a failure to load comes before anything is written. */
#include "cuda_state.h"
#include "packed_ptx.h"
#include "ptx_pragmas.h"

#include <stdlib.h>
#include <string.h>

enum {
  MAX_BLOCKS = 0x7fffffff,
  /* A second block hides the first one's waits for memory. More only add to the cost of their barriers. */
  BLOCKS_PER_PROCESSOR = 2,
  /* Older drivers cannot capture a programmatic launch in a graph. */
  OLDEST_DRIVER_FOR_OVERLAP = 12030,
};

/* The key's slot, or the empty one where it belongs. */
static cuda_entry *probe(cuda_entry *entries, size_t capacity, const void *key) {
  size_t index = (uintptr_t)key * 0x9E3779B97F4A7C15ULL >> 32;
  while (entries[index &= capacity - 1].key && entries[index].key != key)
    index++;
  return &entries[index];
}

/* Leaves room for the key, so that storing it afterwards cannot fail. */
static tombola_status find_entry(cuda_state *cuda, const void *key, cuda_entry **entry) {
  if (cuda->entries && (*entry = probe(cuda->entries, cuda->entry_capacity, key))->key)
    return TOMBOLA_OK;
  if (!cuda->entries || 2 * cuda->entry_count >= cuda->entry_capacity) {
    size_t capacity = cuda->entries ? 2 * cuda->entry_capacity : 64;
    cuda_entry *entries = calloc(capacity, sizeof *entries);
    if (!entries)
      return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for the table of kernels");
    for (size_t index = 0; cuda->entries && index < cuda->entry_capacity; index++)
      if (cuda->entries[index].key)
        *probe(entries, capacity, cuda->entries[index].key) = cuda->entries[index];
    free(cuda->entries);
    cuda->entries = entries;
    cuda->entry_capacity = capacity;
  }
  *entry = probe(cuda->entries, cuda->entry_capacity, key);
  return TOMBOLA_OK;
}

/* The context's stream may be capturing, so the words are set on a stream of their own. */
static tombola_status allocate_fault_words(const cuda_state *cuda, CUdeviceptr *words) {
  size_t bytes = FAULTS_PER_PAGE * sizeof(uint64_t);
  CUstream stream;
  TRY(DRIVER(cuda, cuMemAlloc, words, bytes));
  tombola_status status = DRIVER(cuda, cuStreamCreate, &stream, CU_STREAM_NON_BLOCKING);
  if (status == TOMBOLA_OK) {
    status = DRIVER(cuda, cuMemsetD8Async, *words, 0xff, bytes, stream);
    if (status == TOMBOLA_OK)
      status = DRIVER(cuda, cuStreamSynchronize, stream);
    cuda->driver.cuStreamDestroy(stream);
  }
  if (status != TOMBOLA_OK)
    cuda->driver.cuMemFree(*words);
  return status;
}

__attribute__((cold)) static tombola_status add_fault_page(cuda_state *cuda) {
  fault_page *page = calloc(1, sizeof *page);
  if (!page)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for the table of operators");
  CUstreamCaptureMode mode;
  tombola_status status = tombola__cuda_relax(cuda, &mode);
  if (status == TOMBOLA_OK)
    status = tombola__cuda_restore(cuda, mode, allocate_fault_words(cuda, &page->words));
  if (status != TOMBOLA_OK) {
    free(page);
    return status;
  }
  page->next = cuda->faults;
  cuda->faults = page;
  return TOMBOLA_OK;
}

static bool can_find_bad_data(const tombola_operator *op) {
  bool can = op->cause_count;
  for (uint64_t index = 0; !can && index < op->argument_count; index++)
    can = op->arguments[index].kind == TOMBOLA_ARGUMENT_PER_ROW;
  return can;
}

tombola_status tombola__cuda_fault_word(tombola_context *context, const tombola_operator *op,
                                        uint64_t *address) {
  cuda_state *cuda = context->cuda;
  cuda_entry *entry;
  *address = 0;
  if (!can_find_bad_data(op))
    return TOMBOLA_OK;
  TRY(find_entry(cuda, op, &entry));
  if (!entry->key) {
    if (!cuda->faults || cuda->faults->count == FAULTS_PER_PAGE)
      TRY(add_fault_page(cuda));
    fault_page *page = cuda->faults;
    *entry = (cuda_entry){.key = op, .fault_word = page->words + page->count * sizeof(uint64_t)};
    page->operators[page->count++] = op;
    cuda->entry_count++;
  }
  *address = entry->fault_word;
  return TOMBOLA_OK;
}

static CUlaunchAttribute cluster_of(unsigned blocks) {
  return (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, .value.clusterDim = {blocks, 1, 1}};
}

static tombola_status load_image(const cuda_state *cuda, const tombola_kernel *kernel, const char *image,
                                 cuda_entry *loaded) {
  char log[1024] = "";
  CUjit_option options[] = {CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  void *values[] = {log, (void *)(sizeof log - 1)};
  tombola_status status = DRIVER(cuda, cuModuleLoadDataEx, &loaded->module, image, 2, options, values);
  if (status != TOMBOLA_OK) {
    tombola__append("%s%s", *log ? ": " : "", log);
    return status;
  }
  status = DRIVER(cuda, cuModuleGetFunction, &loaded->function, loaded->module, kernel->name);
  if (status != TOMBOLA_OK)
    cuda->driver.cuModuleUnload(loaded->module);
  return status;
}

static tombola_status load_ptx(const cuda_state *cuda, const tombola_kernel *kernel, const char *ptx,
                               cuda_entry *loaded) {
  if (*ptx != PACKED_PTX_MARK)
    return load_image(cuda, kernel, ptx, loaded);
  char *text = tombola__unpack_ptx((const packed_ptx *)ptx);
  if (!text)
    return FAIL(TOMBOLA_OUT_OF_MEMORY, "out of host memory for a kernel's PTX");
  if (cuda->driver.version >= 1000 * FIRST_CUDA_WITH_PRAGMAS)
    ptx_uncomment_pragmas(text);
  tombola_status status = load_image(cuda, kernel, text, loaded);
  free(text);
  return status;
}

/* TOMBOLA_UNSUPPORTED: older code may do. A driver has many errors for machine code that is too new for it,
 * or for another GPU, so all but a lack of memory count as a refusal. */
__attribute__((cold)) static tombola_status load_code(const cuda_state *cuda, const tombola_kernel *kernel,
                                                      const tombola_code *code, cuda_entry *loaded) {
  loaded->overlaps_launch = code->overlaps && cuda->driver.version >= OLDEST_DRIVER_FOR_OVERLAP;
  loaded->max_blocks = code->max_blocks < LARGEST_CLUSTER ? (uint8_t)code->max_blocks : LARGEST_CLUSTER;
  if (code->machine_code) {
    tombola_status status = load_image(cuda, kernel, code->machine_code, loaded);
    if (status == TOMBOLA_OK || status == TOMBOLA_OUT_OF_MEMORY)
      return status;
  }
  return code->ptx ? load_ptx(cuda, kernel, code->ptx, loaded) : TOMBOLA_UNSUPPORTED;
}

/* Loads the newest code that both the GPU and its driver take. */
static tombola_status find_kernel(cuda_state *cuda, const tombola_operator *op, const tombola_kernel *kernel,
                                  cuda_entry **entry) {
  TRY(find_entry(cuda, kernel, entry));
  if ((*entry)->key)
    return TOMBOLA_OK;
  const tombola_code *code = kernel->codes, *end = code + kernel->code_count;
  while (code < end && code->level > (uint64_t)cuda->capability)
    code++;
  if (code == end)
    return FAIL(TOMBOLA_UNSUPPORTED,
                "%s: the operator has no code for compute capability %d.%d: add the target sm_75", op->name,
                cuda->capability / 10, cuda->capability % 10);
  cuda_entry loaded = {.key = kernel};
  CUstreamCaptureMode mode;
  TRY(tombola__cuda_relax(cuda, &mode));
  tombola_status status;
  do
    status = load_code(cuda, kernel, code, &loaded);
  while (status == TOMBOLA_UNSUPPORTED && ++code < end);
  if (tombola__cuda_restore(cuda, mode, status) != TOMBOLA_OK) {
    tombola__append(", while loading %s for %s", kernel->name, op->name);
    return status;
  }
  **entry = loaded;
  cuda->entry_count++;
  return TOMBOLA_OK;
}

/* Which sizes exist depends on the chip, and on the part of it that this process has. The driver refuses the
 * others, whose counts stay 0. */
__attribute__((cold)) static void count_resident_clusters(const cuda_state *cuda,
                                                          const tombola_kernel *kernel, cuda_entry *loaded) {
  cuda->driver.cuFuncSetAttribute(loaded->function, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
  loaded->resident_clusters[1] = 1;
  for (unsigned blocks = 2; blocks <= loaded->max_blocks; blocks++) {
    CUlaunchAttribute cluster = cluster_of(blocks);
    CUlaunchConfig config = {blocks,       1, 1, (unsigned)kernel->max_threads, 1, 1, .attrs = &cluster,
                             .numAttrs = 1};
    int count = 0;
    if (cuda->driver.cuOccupancyMaxActiveClusters(&count, loaded->function, &config) == CUDA_SUCCESS)
      loaded->resident_clusters[blocks] = (uint16_t)count;
  }
}

static tombola_status find_kernel_in_cluster(cuda_state *cuda, const tombola_operator *op,
                                             const tombola_kernel *kernel, cuda_entry **entry) {
  TRY(find_kernel(cuda, op, kernel->in_cluster ? kernel->in_cluster : kernel, entry));
  if (!(*entry)->resident_clusters[1])
    count_resident_clusters(cuda, kernel, *entry);
  return TOMBOLA_OK;
}

tombola_status tombola__cuda_load(tombola_context *context, const tombola_operator *op,
                                  const tombola_kernel *kernel) {
  cuda_entry *entry;
  TRY(find_kernel(context->cuda, op, kernel, &entry));
  return entry->max_blocks > 1 ? find_kernel_in_cluster(context->cuda, op, kernel, &entry) : TOMBOLA_OK;
}

/* Takes the most blocks that a group has work for, and leaves how many it gets: as many as let all groups run
 * at once. Groups that fill the device get one. */
static tombola_status choose_blocks(call_state *call, const tombola_kernel *kernel, int64_t groups,
                                    int64_t *blocks, cuda_entry **entry) {
  cuda_state *cuda = call->context->cuda;
  int64_t processors = call->frame.processors, most = *blocks;
  *blocks = 1;
  TRY(find_kernel(cuda, call->op, kernel, entry));
  if (most < 2 || groups >= processors || (*entry)->max_blocks < 2)
    return TOMBOLA_OK;
  TRY(find_kernel_in_cluster(cuda, call->op, kernel, entry));
  for (int64_t size = 2; size <= most && size <= (*entry)->max_blocks; size++)
    if (groups <= (*entry)->resident_clusters[size] && groups * size <= BLOCKS_PER_PROCESSOR * processors)
      *blocks = size;
  return *blocks > 1 ? TOMBOLA_OK : find_kernel(cuda, call->op, kernel, entry);
}

typedef struct planned_launch {
  const tombola_kernel *kernel;
  CUfunction function;
  int64_t groups, threads, blocks;
  bool may_overlap;
} planned_launch;

enum { LAUNCH_WORDS = sizeof(planned_launch) / sizeof(uint64_t) };

static tombola_status make_launch(call_state *call, const planned_launch *launch, uint64_t *parameters) {
  const tombola_kernel *kernel = launch->kernel;
  int64_t groups = launch->groups, blocks = launch->blocks;
  CUlaunchAttribute attributes[2];
  CUlaunchConfig config = {
      0, 1, 1, (unsigned)launch->threads, 1, 1, .hStream = call->context->stream, .attrs = attributes};
  if (call->context->overlaps_launches && launch->may_overlap && (call->has_launched || !kernel->reads_early))
    attributes[config.numAttrs++] =
        (CUlaunchAttribute){.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                            .value.programmaticStreamSerializationAllowed = 1};
  call->has_launched = true;
  if (blocks > 1)
    attributes[config.numAttrs++] = cluster_of((unsigned)blocks);
  void *addresses[] = {parameters};
  uint64_t per_block = kernel->groups_per_block, most = MAX_BLOCKS * per_block;
  for (uint64_t first = 0; first < (uint64_t)groups; first += most) {
    uint64_t left = (uint64_t)groups - first, count = left < most ? left : most;
    parameters[0] = first;
    parameters[1] = first + count;
    config.gridDimX = (unsigned)((count + per_block - 1) / per_block * (uint64_t)blocks);
    tombola_status status =
        DRIVER(call->context->cuda, cuLaunchKernelEx, &config, launch->function, addresses, NULL);
    if (status != TOMBOLA_OK) {
      tombola__append(", while launching %s for %s", kernel->name, call->op->name);
      return status;
    }
  }
  return TOMBOLA_OK;
}

tombola_status tombola__cuda_launch(call_state *call, const tombola_kernel *kernel, int64_t groups,
                                    int64_t threads, int64_t blocks, uint64_t *parameters) {
  cuda_entry *entry;
  TRY(choose_blocks(call, kernel, groups, &blocks, &entry));
  planned_launch launch = {kernel, entry->function, groups, threads, blocks, entry->overlaps_launch};
  if (!call->frame.planning)
    return make_launch(call, &launch, parameters);
  size_t first = call->noted_words;
  call->noted_words += LAUNCH_WORDS + kernel->parameter_count;
  if (call->noted_words <= NOTED_WORDS) {
    uint64_t *words = call->context->cuda->noted + first;
    memcpy(words, &launch, sizeof launch);
    memcpy(words + LAUNCH_WORDS, parameters, kernel->parameter_count * sizeof *parameters);
  }
  return TOMBOLA_OK;
}

tombola_status tombola__cuda_launch_planned(call_state *call, tombola_host_code *code) {
  if (call->noted_words > NOTED_WORDS)
    return code(&call->frame);
  planned_launch launch;
  for (size_t first = 0; first < call->noted_words; first += LAUNCH_WORDS + launch.kernel->parameter_count) {
    uint64_t *words = call->context->cuda->noted + first;
    memcpy(&launch, words, sizeof launch);
    TRY(make_launch(call, &launch, words + LAUNCH_WORDS));
  }
  return TOMBOLA_OK;
}

/* Adds each fault of the page to the message, and clears its word. */
static tombola_status collect_faults(const tombola_context *context, const fault_page *page, bool *found) {
  const cuda_state *cuda = context->cuda;
  uint64_t words[FAULTS_PER_PAGE];
  TRY(DRIVER(cuda, cuMemcpyDtoHAsync, words, page->words, page->count * sizeof *words, context->stream));
  TRY(DRIVER(cuda, cuStreamSynchronize, context->stream));
  for (unsigned index = 0; index < page->count; index++) {
    if (words[index] == NO_FAULT)
      continue;
    TRY(DRIVER(cuda, cuMemsetD8Async, page->words + index * sizeof *words, 0xff, sizeof *words,
               context->stream));
    TRY(DRIVER(cuda, cuStreamSynchronize, context->stream));
    if (*found)
      tombola__append("; ");
    else
      tombola__set_message("%s", "");
    tombola__append_fault(page->operators[index], words[index]);
    *found = true;
  }
  return TOMBOLA_OK;
}

static tombola_status wait_and_collect(const tombola_context *context) {
  if (!context->cuda->faults)
    return DRIVER(context->cuda, cuStreamSynchronize, context->stream);
  bool found = false;
  for (const fault_page *page = context->cuda->faults; page; page = page->next)
    TRY(collect_faults(context, page, &found));
  return found ? TOMBOLA_BAD_DATA : TOMBOLA_OK;
}

tombola_status tombola__cuda_synchronize(tombola_context *context) {
  CUstreamCaptureMode mode;
  TRY(tombola__cuda_begin_wait(context, "synchronize", &mode));
  return tombola__cuda_restore(context->cuda, mode, wait_and_collect(context));
}
