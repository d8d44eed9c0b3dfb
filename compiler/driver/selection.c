#include "driver/selection.h"

#include "driver/tools.h"
#include "support.h"
#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>
#include <stdlib.h>
#include <string.h>

#ifdef __aarch64__
#define OWN_FAMILY "aarch64"
#else
#define OWN_FAMILY "x86_64"
#endif

static bool in_family(const target *row, const char *family) {
  return strncmp(row->triple, family, strlen(family)) == 0 && row->triple[strlen(family)] == '-';
}

static const target *first_of_family(const char *family) {
  for (const target *row = targets; row < targets + target_count; row++)
    if (!row->device->gpu && in_family(row, family))
      return row;
  support_fail("--cpu does not take '%s'; see tombolac --help", family);
}

static void add_best_for_this_cpu(selection *chosen) {
  if (!in_family(chosen->host, OWN_FAMILY))
    support_fail("the target native means this machine, which is not %s", chosen->host->triple);
  char *features = LLVMGetHostCPUFeatures();
  const target *best = chosen->host;
  for (const target *row = best; row < targets + target_count; row++)
    if (row->backend == best->backend && row->sign && strstr(features, row->sign))
      best = row;
  chosen->compiles[best - targets] = true;
  LLVMDisposeMessage(features);
}

/* PTX runs on all later GPUs, and machine code on those of its own major version. */
static void add_gpu(selection *chosen, unsigned long major, unsigned long minor) {
  for (size_t row = target_count; row-- > 0;) {
    if (targets[row].device->gpu && targets[row].level <= 10 * major + minor) {
      chosen->compiles[row] = true;
      chosen->assembles[row] |= targets[row].level / 10 == major;
      return;
    }
  }
}

static void add_gpus_present(selection *chosen) {
  char *lines =
      tool_answer((const char *[]){"nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader", NULL});
  for (char *rest = lines; rest;) {
    char *dot = NULL;
    unsigned long major = strtoul(strsep(&rest, "\n"), &dot, 10);
    if (*dot == '.')
      add_gpu(chosen, major, strtoul(dot + 1, NULL, 10));
  }
  free(lines);
}

/* With --cpu, one list serves builds for either family: the other's targets are left out. Returns whether the
 * target counts. */
static bool add_named(selection *chosen, const char *name, bool family_is_given) {
  const target *row = target_named(name);
  if (!row)
    support_fail("--targets does not take '%s'; see tombolac --help", name);
  if (!row->device->gpu && !chosen->host)
    chosen->host = target_for_host(row);
  if (!row->device->gpu && row->backend != chosen->host->backend) {
    if (!family_is_given)
      support_fail("--targets names two families of CPUs, and an object holds one; choose it with --cpu");
    return false;
  }
  chosen->assembles[row - targets] = row->device->gpu;
  return chosen->compiles[row - targets] = true;
}

selection select_targets(const char *list, const char *cpu, bool looks_for_gpus) {
  selection chosen = {.host = cpu ? first_of_family(cpu) : NULL};
  bool defaults = false, all = false, native = false, left_out = false, has_cpu = false;
  char *names = support_format("%s", list);
  for (char *rest = names; rest;) {
    const char *name = strsep(&rest, ",");
    if (strcmp(name, "checked") == 0)
      chosen.checked = true;
    else if (strcmp(name, "default") == 0)
      defaults = true;
    else if (strcmp(name, "all") == 0)
      all = true;
    else if (strcmp(name, "native") == 0)
      native = true;
    else if (add_named(&chosen, name, cpu))
      has_cpu |= !target_named(name)->device->gpu;
    else
      left_out = true;
  }
  free(names);
  if (!chosen.host)
    chosen.host = first_of_family(OWN_FAMILY);
  for (size_t row = 0; row < target_count; row++) {
    bool gpu = targets[row].device->gpu, stands_in = !gpu && left_out && !has_cpu;
    if (gpu || targets[row].backend == chosen.host->backend)
      chosen.compiles[row] |= all || ((defaults || stands_in) && targets[row].by_default);
    chosen.assembles[row] |= all && gpu;
  }
  if (native)
    add_best_for_this_cpu(&chosen);
  if (native || (defaults && looks_for_gpus && in_family(chosen.host, OWN_FAMILY)))
    add_gpus_present(&chosen);
  return chosen;
}
