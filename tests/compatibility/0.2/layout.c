/* What version 0.2's <tombola/tombola.h> added to the facts of ../0.1/layout.c. */
#include <assert.h>
#include <tombola/tombola.h>

static_assert(TOMBOLA_F8_E4M3 == 13 && TOMBOLA_F8_E5M2 == 14, "compiled hosts have these numbers");
static_assert(_Generic(tombola_context_set_launch_overlap, tombola_status (*)(tombola_context *, int): 1),
              "compiled hosts call it so");
