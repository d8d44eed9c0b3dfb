#include "driver/options.h"

#include "driver/selection.h"
#include "support.h"
#include <getopt.h>
#include <limits.h>
#include <llvm/Config/llvm-config.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char *const product_names[PRODUCT_COUNT] = {"",    "ir",   "llvm",   "asm",
                                                         "ptx", "plan", "header", "reference"};

static const char help[] =
    "usage: tombolac FILE.lua... -o DIR [options]\n"
    "       tombolac FILE.lua... --emit WHAT [options]\n"
    "\n"
    "Compiles the operators that the files define into DIR/NAME.o, NAME.h and NAME.d.\n"
    "\n"
    "  -o DIR          where the outputs go\n"
    "  --name NAME     their name; by default the first file's\n"
    "  --prefix TEXT   goes before each operator's name in C\n"
    "  -I DIR          another folder for require\n"
    "  --targets LIST  of the targets below, checked, and the sets default, native and all\n"
    "  --list-targets  print the targets that the options come to on this machine\n"
    "  --cpu FAMILY    x86_64 or aarch64; by default that of the targets, or else this machine's\n"
    "  --ptxas PATH    NVIDIA's assembler, for the GPUs named or present; none gives PTX alone\n"
    "  --types LIST    keep only these of an operator's type variants, where it has any of them\n"
    "  --emit WHAT     print plan, ir, llvm, asm, ptx, header or reference, and write no files\n"
    "  --hints         point out gathers and scatters\n"
    "  --time-limit S  seconds of processor time for running a file, or staging a body; by default 10\n"
    "  --help, --version\n";

static int find_name(const char *name, const char *const *names, int count, const char *option) {
  for (int i = 0; i < count; i++)
    if (*name && strcmp(name, names[i]) == 0)
      return i;
  support_fail("%s does not take '%s'; see tombolac --help", option, name);
}

static void print_help(void) {
  printf("%s\nTargets. The default is those with a * that suit the CPU, and this machine's GPUs:\n ", help);
  for (size_t i = 0; i < target_count; i++)
    printf(" %s%s", targets[i].name, targets[i].by_default ? "*" : "");
  putchar('\n');
}

static void choose_targets(options *parsed, const char *list, const char *cpu) {
  selection chosen = select_targets(list, cpu, parsed->product == PRODUCT_FILES);
  for (size_t row = 0; row < target_count; row++) {
    if (chosen.compiles[row])
      parsed->targets[parsed->target_count++] = &targets[row];
    parsed->wants_machine_code[row] = chosen.assembles[row];
  }
  parsed->host = chosen.host;
  parsed->checked = chosen.checked;
}

/* A module of PTX is for one generation, so --emit ptx prints the newest of those asked for. */
static void keep_newest_gpu(options *parsed) {
  size_t count = parsed->target_count;
  while (count && !parsed->targets[count - 1]->device->gpu)
    count--;
  if (!count)
    support_fail("--emit ptx needs a GPU among --targets");
  parsed->targets[0] = parsed->targets[count - 1];
  parsed->target_count = 1;
}

static long parse_seconds(const char *text) {
  char *end = NULL;
  long seconds = strtol(text, &end, 10);
  if (*end || seconds < 1 || seconds > INT_MAX)
    support_fail("--time-limit takes a whole number of seconds from 1 on, not '%s'", text);
  return seconds;
}

static char *stem_of(const char *path) {
  const char *base = basename(path), *dot = strrchr(base, '.');
  return support_format("%.*s", (int)(dot ? (size_t)(dot - base) : strlen(base)), base);
}

options options_parse(int count, char **words) {
  static const struct option known[] = {{"name", required_argument, NULL, 'n'},
                                        {"prefix", required_argument, NULL, 'p'},
                                        {"targets", required_argument, NULL, 't'},
                                        {"types", required_argument, NULL, 'y'},
                                        {"emit", required_argument, NULL, 'e'},
                                        {"help", no_argument, NULL, 'h'},
                                        {"version", no_argument, NULL, 'v'},
                                        {"hints", no_argument, NULL, 's'},
                                        {"time-limit", required_argument, NULL, 'l'},
                                        {"list-targets", no_argument, NULL, 'T'},
                                        {"cpu", required_argument, NULL, 'c'},
                                        {"ptxas", required_argument, NULL, 'a'},
                                        {0}};
  options parsed = {.prefix = "", .time_limit = 10};
  const char *list = "default", *cpu = NULL, *ptxas = getenv("TOMBOLA_PTXAS");
  parsed.folders = (const char **)support_zeroed((size_t)count, sizeof *parsed.folders);
  for (int letter; (letter = getopt_long(count, words, ":o:I:h", known, NULL)) != -1;) {
    switch (letter) {
    case 'o': parsed.output = optarg; break;
    case 'I': parsed.folders[parsed.folder_count++] = optarg; break;
    case 'n': parsed.name = optarg; break;
    case 'p': parsed.prefix = optarg; break;
    case 't': list = optarg; break;
    case 'T': parsed.lists_targets = true; break;
    case 'c': cpu = optarg; break;
    case 'a': ptxas = optarg; break;
    case 'y': parsed.types = optarg; break;
    case 'e': parsed.product = find_name(optarg, product_names, PRODUCT_COUNT, "--emit"); break;
    case 's': parsed.hints = true; break;
    case 'l': parsed.time_limit = parse_seconds(optarg); break;
    case 'h': print_help(); exit(0);
    case 'v': puts("tombolac " TOMBOLAC_VERSION " (LLVM " LLVM_VERSION_STRING ")"); exit(0);
    case ':': support_fail("%s needs a value; see tombolac --help", words[optind - 1]);
    default:
      support_fail("unknown option '%s'; see tombolac --help",
                   optopt ? support_format("-%c", optopt) : words[optind - 1]);
    }
  }
  choose_targets(&parsed, list, cpu);
  parsed.ptxas = ptxas && *ptxas ? ptxas : NULL;
  if (parsed.lists_targets)
    return parsed;
  parsed.files = (const char **)words + optind;
  parsed.file_count = count - optind;
  if (parsed.file_count == 0)
    support_fail("no definition file was given; see tombolac --help");
  if (!parsed.output == (parsed.product == PRODUCT_FILES))
    support_fail("give either -o DIR or --emit WHAT; see tombolac --help");
  if (parsed.product == PRODUCT_PTX)
    keep_newest_gpu(&parsed);
  if (!parsed.name)
    parsed.name = stem_of(parsed.files[0]);
  if (parsed.output && !*parsed.output)
    support_fail("-o needs a folder; for this one, give -o .");
  if (parsed.output && (!*parsed.name || strchr(parsed.name, '/')))
    support_fail("the outputs cannot be named '%s'; give --name a file name without a folder", parsed.name);
  return parsed;
}
