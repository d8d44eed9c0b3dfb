/* Must not compile: were 0.9 taken for the value's kind, the argument would count as left out. */
#include <tombola/tombola.h>

struct {
  tombola_value top_p;
} arguments = {.top_p = 0.9};
