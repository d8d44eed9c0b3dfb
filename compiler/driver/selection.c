#include "driver/selection.h"

#include "driver/tools.h"
#include "support.h"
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

/* Machine code runs on the GPUs of its own major version, from its minor one on. */
static void add_gpu(selection *chosen, unsigned long major, unsigned long minor) {
  for (size_t row = target_count; row-- > 0;) {
    if (targets[row].device->gpu && targets[row].level / 10 == major && targets[row].level % 10 <= minor) {
      chosen->compiles[row] = chosen->assembles[row] = true;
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

static void add_named(selection *chosen, const char *name) {
  const target *row = target_named(name);
  if (!row)
    support_fail("--targets does not take '%s'; see tombolac --help", name);
  chosen->compiles[row - targets] = true;
  chosen->assembles[row - targets] = row->device->gpu;
  if (row->device->gpu)
    return;
  if (chosen->host && chosen->host != target_for_host(row))
    support_fail("one object cannot hold code for both %s and %s", chosen->host->triple, row->triple);
  chosen->host = target_for_host(row);
}

selection select_targets(const char *list, const char *cpu, bool looks_for_gpus) {
  selection chosen = {.host = cpu ? first_of_family(cpu) : NULL};
  bool defaults = false, all = false;
  char *names = support_format("%s", list);
  for (char *rest = names; rest;) {
    const char *name = strsep(&rest, ",");
    if (strcmp(name, "checked") == 0)
      chosen.checked = true;
    else if (strcmp(name, "default") == 0)
      defaults = true;
    else if (strcmp(name, "all") == 0)
      all = true;
    else
      add_named(&chosen, name);
  }
  free(names);
  if (!chosen.host)
    chosen.host = first_of_family(OWN_FAMILY);
  for (size_t row = 0; row < target_count; row++) {
    bool gpu = targets[row].device->gpu;
    if (gpu || targets[row].backend == chosen.host->backend)
      chosen.compiles[row] |= all || (defaults && targets[row].by_default);
    chosen.assembles[row] |= all && gpu;
  }
  if (defaults && looks_for_gpus && in_family(chosen.host, OWN_FAMILY))
    add_gpus_present(&chosen);
  return chosen;
}
