/* Prints what compiled hosts depend on in a library's operators, one fact to a line. What a later version may
 * widen, such as the element types, has a line for each part. */
#include <dlfcn.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <tombola/abi.h>

static void write_argument(const char *op, const tombola_argument *argument) {
  printf("%s %s: kind %" PRIu64 " at %" PRIu64 "\n", op, argument->name, argument->kind, argument->offset);
  if (argument->flags & TOMBOLA_OPTIONAL)
    printf("%s %s: default %" PRIx64 "\n", op, argument->name, argument->fallback);
  for (int type = TOMBOLA_I8; type <= TOMBOLA_F8_E5M2; type++)
    if (argument->types >> type & 1)
      printf("%s %s: type %d\n", op, argument->name, type);
}

int main(int count, char **words) {
  void *library = count == 2 ? dlopen(words[1], RTLD_NOW) : NULL;
  const tombola_operator_list *catalog = library ? dlsym(library, "tombola_catalog") : NULL;
  if (!catalog)
    errx(1, "expected a library of operators");
  for (const tombola_operator *const *op = catalog->begin; op < catalog->end; op++) {
    int required = 0;
    for (const tombola_argument *argument = (*op)->arguments;
         argument < (*op)->arguments + (*op)->argument_count; argument++) {
      write_argument((*op)->name, argument);
      required += !(argument->flags & TOMBOLA_OPTIONAL);
    }
    printf("%s: %d required\n", (*op)->name, required);
    for (uint64_t cause = 0; cause < (*op)->cause_count; cause++)
      printf("%s: cause %" PRIu64 " is %s\n", (*op)->name, cause + 1, (*op)->causes[cause]);
  }
}
