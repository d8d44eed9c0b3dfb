#include "driver/machine_code.h"

#include "emit/emitter.h"
#include "support.h"
#include <stdlib.h>
#include <string.h>

enum {
  FIRST_WITH_COMPRESS_MODE = 1208, /* before it, fatbinary knew LZ4 alone */
  FIRST_FOR_ZSTD_DRIVERS = 1300,   /* every driver that runs its machine code unpacks Zstandard */
};

static cuda_tool tool_at(const char *path) {
  char *answer = tool_answer((const char *[]){path, "--version", NULL});
  const char *release = answer ? strstr(answer, "release ") : NULL;
  cuda_tool found = {0};
  if (release) {
    char *dot = NULL;
    unsigned long major = strtoul(release + strlen("release "), &dot, 10);
    found = (cuda_tool){support_format("%s", path),
                        (unsigned)(100 * major + (*dot == '.' ? strtoul(dot + 1, NULL, 10) : 0))};
  }
  free(answer);
  return found;
}

static cuda_tool tool_in(const char *folder, const char *name) {
  char *path = support_format("%s/%s", folder, name);
  cuda_tool found = tool_at(path);
  free(path);
  return found;
}

/* nvidia-cuda-nvcc has both tools, and nvidia-cuda-nvcc-cu12 has ptxas. -I keeps the current folder out of
 * Python's path. */
static cuda_tool tool_in_python_package(const char *name) {
  static const char script[] = "import glob, site, sys\n"
                               "for folder in sys.path + [site.getusersitepackages()]:\n"
                               "  for found in sorted(glob.glob(glob.escape(folder) + '/nvidia/*/bin')):\n"
                               "    print(found)";
  char *folders = tool_answer((const char *[]){"python3", "-I", "-c", script, NULL});
  cuda_tool found = {0};
  for (char *rest = folders; rest && *rest && !found.path;)
    found = tool_in(strsep(&rest, "\n"), name);
  free(folders);
  return found;
}

static cuda_tool find_tool(const char *name) {
  cuda_tool found = tool_at(name);
  if (!found.path) {
    const char *home = getenv("CUDA_HOME");
    char *folder = support_format("%s/bin", home && *home ? home : "/usr/local/cuda");
    found = tool_in(folder, name);
    free(folder);
  }
  return found.path ? found : tool_in_python_package(name);
}

static cuda_tool find_ptxas(const char *named) {
  cuda_tool found = named ? tool_at(named) : find_tool("ptxas");
  if (named && !found.path)
    support_fail("'%s' does not run as ptxas; give --ptxas or TOMBOLA_PTXAS its path, or none", named);
  return found;
}

static cuda_tool find_fatbinary(const char *ptxas) {
  const char *slash = strrchr(ptxas, '/');
  char *beside = support_format("%.*sfatbinary", slash ? (int)(slash + 1 - ptxas) : 0, ptxas);
  cuda_tool found = tool_at(beside);
  free(beside);
  return found.path ? found : find_tool("fatbinary");
}

/* PTX serves later GPUs, and drivers that are too old for the machine code. The oldest target's runs on them
 * all. The oldest with clusters is kept too, since a long row takes several times as long without. */
static void drop_spare_ptx(machine_code_plan *plan, const options *request) {
  const target *older = NULL;
  for (size_t i = 0; i < request->target_count; i++) {
    const target *gpu = request->targets[i];
    if (!gpu->device->gpu)
      continue;
    plan->drops_ptx[gpu - targets] =
        plan->assembles[gpu - targets] && older && (older->max_blocks > 1) == (gpu->max_blocks > 1);
    older = gpu;
  }
}

machine_code_plan machine_code_prepare(const options *request) {
  machine_code_plan plan = {0};
  if (request->product != PRODUCT_FILES || (request->ptxas && strcmp(request->ptxas, "none") == 0))
    return plan;
  for (size_t row = 0; row < target_count; row++) {
    if (!request->wants_machine_code[row])
      continue;
    if (!plan.ptxas.path && !(plan.ptxas = find_ptxas(request->ptxas)).path)
      return plan;
    unsigned needed = targets[row].oldest_ptxas;
    plan.assembles[row] = plan.ptxas.version >= needed;
    if (!plan.assembles[row])
      fprintf(stderr, "tombolac: %s gets PTX alone, since its machine code takes the ptxas of CUDA %u.%u\n",
              targets[row].name, needed / 100, needed % 100);
    else if (!plan.fatbinary.path)
      plan.fatbinary = find_fatbinary(plan.ptxas.path);
  }
  drop_spare_ptx(&plan, request);
  return plan;
}

static bytes convert(const char *const *words, bytes input, const char *kernel, const target *gpu) {
  tool_result result = tool_run(words, input);
  if (!result.succeeded || !result.output.size)
    support_fail("%s failed on the kernel %s for %s; --ptxas none builds without it\n%s", words[0], kernel,
                 gpu->name, result.errors.data);
  free(result.errors.data);
  return result.output;
}

/* Zstandard halves what LZ4 leaves, but drivers before CUDA 12.4 cannot unpack it. */
static bytes compress(const machine_code_plan *plan, bytes cubin, const char *kernel, const target *gpu) {
  bool zstd = plan->ptxas.version >= FIRST_FOR_ZSTD_DRIVERS;
  const char *mode = zstd ? "--compress-mode=size" : "--compress-mode=speed";
  char *source = support_format("--image3=kind=elf,sm=%s,file=/dev/stdin", gpu->name + strlen("sm_"));
  const char *words[] = {plan->fatbinary.path,
                         "--64",
                         "--create=/dev/stdout",
                         "--compress-all",
                         source,
                         plan->fatbinary.version >= FIRST_WITH_COMPRESS_MODE ? mode : NULL,
                         NULL};
  bytes packed = convert(words, cubin, kernel, gpu);
  free(source);
  free(cubin.data);
  return packed;
}

bytes machine_code_make(const machine_code_plan *plan, const target *gpu, const char *kernel,
                        const char *ptx) {
  const char *words[] = {plan->ptxas.path, "--gpu-name", gpu->name, "-o", "/dev/stdout", "/dev/stdin", NULL};
  char *hinted = gpu->backend->for_assembler(ptx, plan->ptxas.version);
  bytes cubin = convert(words, (bytes){hinted, strlen(hinted)}, kernel, gpu);
  free(hinted);
  return plan->fatbinary.path ? compress(plan, cubin, kernel, gpu) : cubin;
}
