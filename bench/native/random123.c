/* The peer of threefry4x64: Random123's own cipher, with key 0 and counters from 0. */
#include <Random123/threefry.h>
#include <stddef.h>

void fill_threefry4x64(threefry4x64_ctr_t *out, size_t blocks) {
  for (size_t block = 0; block < blocks; block++)
    out[block] = threefry4x64((threefry4x64_ctr_t){{block}}, (threefry4x64_key_t){{0}});
}
