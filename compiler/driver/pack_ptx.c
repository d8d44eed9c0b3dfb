#include "driver/pack_ptx.h"

#include "packed_ptx.h"
#include "support.h"
#include <ctype.h>
#include <stdlib.h>

/* From LLVM's numbers for one kind of name to ours. */
typedef struct renaming {
  ptx_names names;
  uint32_t *numbers; /* one more than ours, or 0 before the first use */
  size_t capacity;
} renaming;

static void put_word(FILE *out, uint32_t word) {
  for (int shift = 24; shift >= 0; shift -= 8)
    putc_unlocked((uint8_t)(word >> shift), out);
}

static void forget_numbers(renaming *kind) {
  free(kind->numbers);
  kind->numbers = NULL;
  kind->capacity = 0;
}

static void put_number(FILE *out, renaming *kind, size_t given) {
  if (given >= kind->capacity) {
    size_t capacity = 2 * given + 1;
    kind->numbers = support_resized(kind->numbers, capacity, sizeof *kind->numbers);
    memset(kind->numbers + kind->capacity, 0, (capacity - kind->capacity) * sizeof *kind->numbers);
    kind->capacity = capacity;
  }
  unsigned symbol = SYMBOL_NEW, place = 0;
  if (kind->numbers[given]) {
    while (place < PTX_RECENT && kind->names.recent[place] != kind->numbers[given] - 1)
      place++;
    symbol = place < PTX_RECENT ? SYMBOL_RECENT + place : SYMBOL_OLD;
  } else {
    kind->numbers[given] = ++kind->names.count;
  }
  putc_unlocked((int)symbol, out);
  if (symbol == SYMBOL_OLD)
    put_word(out, kind->numbers[given] - 1);
  ptx_move_to_front(&kind->names, kind->numbers[given] - 1, symbol);
}

/* The length of the "%rd" in a register "%rd12" or in a function's declaration "%rd<80>". Otherwise 0. */
static size_t register_prefix(const char *text) {
  static const char *const prefixes[] = {"%r", "%rd", "%p", "%f", "%rs", "%fd", "%rq"};
  for (size_t i = 0; *text == '%' && i < COUNT_OF(prefixes); i++) {
    size_t length = strlen(prefixes[i]);
    if (strncmp(text, prefixes[i], length) == 0 &&
        (isdigit((unsigned char)text[length]) || text[length] == '<'))
      return length;
  }
  return 0;
}

/* A label "$L__BB2_7" is block 7 of function 2, and becomes "$L" and a number. */
static void put_symbols(FILE *out, const char *ptx) {
  static const char label[] = "$L__BB";
  renaming kinds[PTX_KINDS] = {0}, *labels = &kinds[ptx_kind_before(&label[2])];
  unsigned long function = 0;
  for (char *next = (char *)ptx; *next;) {
    size_t prefix = register_prefix(next);
    if (prefix) {
      next += fwrite_unlocked(next, 1, prefix, out);
      renaming *kind = &kinds[ptx_kind_before(next)];
      if (*next == '<') {
        putc_unlocked(SYMBOL_RESTART, out);
        kind->names.count = 0;
        forget_numbers(kind);
      } else {
        put_number(out, kind, strtoul(next, &next, 10));
      }
    } else if (*next == '$' && strncmp(next, label, strlen(label)) == 0) {
      unsigned long before = function;
      function = strtoul(next + strlen(label), &next, 10);
      if (function != before)
        forget_numbers(labels);
      fputs_unlocked("$L", out);
      put_number(out, labels, strtoul(next + 1, &next, 10));
    } else if ((unsigned char)*next < SYMBOL_RECENT) {
      putc_unlocked(*next++, out);
    } else {
      support_bug("PTX that is not ASCII");
    }
  }
  for (size_t i = 0; i < PTX_KINDS; i++)
    forget_numbers(&kinds[i]);
}

/* Places that start with the same HASHED symbols are chained, and the nearest MOST_TRIES are compared. */
enum { HASHED = 12, HASH_BITS = 16, MOST_TRIES = 64 };

typedef struct encoder {
  ptx_coder coder;
  FILE *out;
  const uint8_t *symbols;
  uint32_t count, chained; /* all symbols, and those in the chains so far */
  uint32_t latest[1 << HASH_BITS], earlier[];
} encoder;

static bool encode_bit(ptx_coder *coder, uint32_t middle, bool bit) {
  for (ptx_narrow(coder, middle, bit); ptx_has_settled_byte(coder); ptx_drop_byte(coder))
    putc_unlocked((int)(coder->low >> 24), ((encoder *)coder)->out);
  return bit;
}

static void chain_up_to(encoder *own, uint32_t place) {
  for (; own->chained <= place && own->chained + HASHED <= own->count; own->chained++) {
    uint64_t words[2] = {0};
    memcpy(words, own->symbols + own->chained, HASHED);
    uint64_t hash = (words[0] * 0x9e3779b97f4a7c15 + words[1]) * 0x2545f4914f6cdd1d;
    uint32_t *latest = &own->latest[hash >> (64 - HASH_BITS)];
    own->earlier[own->chained] = *latest;
    *latest = own->chained;
  }
}

static ptx_step copy_from(const encoder *own, uint32_t place, uint32_t distance) {
  const uint8_t *next = own->symbols + place;
  uint32_t length = 0;
  while (place + length < own->count && next[length] == (next - distance)[length])
    length++;
  return (ptx_step){length, distance, *next};
}

/* About how many bits a step saves over literals. */
static int64_t gain(const encoder *own, ptx_step step) {
  int cost = step.distance == own->coder.latest.distance ? 3 : 8 + 32 - __builtin_clz(step.distance);
  return 2 * (int64_t)step.length - cost;
}

static ptx_step best_copy(encoder *own, uint32_t place) {
  chain_up_to(own, place);
  ptx_step best = copy_from(own, place, own->coder.latest.distance);
  for (uint32_t from = own->earlier[place], tries = 0; from && tries < MOST_TRIES;
       from = own->earlier[from], tries++) {
    if (own->symbols[from + best.length] != own->symbols[place + best.length])
      continue;
    ptx_step other = copy_from(own, place, place - from);
    if (gain(own, other) > gain(own, best))
      best = other;
  }
  return best;
}

/* A literal comes first where a better copy follows it. */
static ptx_step next_step(encoder *own, uint32_t place) {
  ptx_step step = best_copy(own, place);
  if (gain(own, step) <= 0 ||
      (place + 1 < own->count && gain(own, best_copy(own, place + 1)) > gain(own, step) + 2))
    step.length = 0;
  return step;
}

static void put_stream(FILE *out, bytes symbols) {
  encoder *own = support_zeroed(1, sizeof *own + symbols.size * sizeof *own->earlier);
  own->coder.code_bit = encode_bit;
  own->coder.high = UINT32_MAX;
  own->coder.latest.distance = 1;
  own->out = out;
  own->symbols = (const uint8_t *)symbols.data;
  own->count = (uint32_t)symbols.size;
  for (uint32_t place = PTX_LEADING_ZEROS; place < own->count;) {
    ptx_step step = ptx_code_step(&own->coder, own->symbols + place, next_step(own, place));
    place += step.length ? step.length : 1;
  }
  put_word(out, own->coder.low);
  free(own);
}

bytes pack_ptx(const char *const *kernels, size_t count) {
  bytes symbols = {0}, packed = {0};
  FILE *all_symbols = support_open_text(&symbols.data, &symbols.size);
  FILE *out = support_open_text(&packed.data, &packed.size);
  fwrite((char[PTX_LEADING_ZEROS]){0}, 1, PTX_LEADING_ZEROS, all_symbols);
  for (size_t i = 0; i < count; i++) {
    putc(PACKED_PTX_MARK, out);
    put_word(out, (uint32_t)((count - i) * sizeof(packed_ptx)));
    put_word(out, (uint32_t)ftell(all_symbols));
    put_symbols(all_symbols, kernels[i]);
    put_word(out, (uint32_t)ftell(all_symbols));
  }
  support_close_text(all_symbols);
  put_stream(out, symbols);
  support_close_text(out);
  free(symbols.data);
  return packed;
}
