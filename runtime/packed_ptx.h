/* Packed PTX: tombolac writes it, and the runtime unpacks a kernel's just before the driver compiles it. It
 * is about a thirtieth of the text. LZ4, which is all that every driver unpacks, leaves a quarter.
 *
 * PTX gives each value a new register, so code that repeats does not repeat as text. Packing therefore
 * numbers registers and labels in the order of their first use, and turns the text into *symbols*, which say
 * how recently each was used:
 *
 *   mul.f32 %f907, %f906, %f903;        mul.f32 %f<new>, %f<recent 1>, %f<recent 4>;
 *
 * The symbols are then compressed much as by LZMA: into literals and copies of earlier symbols, whose bits go
 * through an adaptive range coder. This file has what the two directions share. */
#ifndef TOMBOLA_PACKED_PTX_H
#define TOMBOLA_PACKED_PTX_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Kernels have much in common, so several share one stream. A header for each comes first:
 *
 *   | header | header | header | the range coder's bytes
 *
 * No text starts with the mark. Words have their high byte first. */
typedef struct packed_ptx {
  uint8_t mark;
  uint8_t stream[4];        /* how far that lies from this header */
  uint8_t first[4], end[4]; /* the kernel's symbols in it */
} packed_ptx;

enum {
  PACKED_PTX_MARK = 1,
  PTX_LEADING_ZEROS = 3, /* symbols that are not coded, and give the first ones a context */
  PTX_RECENT = 125,
  PTX_KINDS = 32,
};

/* A symbol below these is a character. They stand for the number in a name. */
enum {
  SYMBOL_RECENT = 128,                     /* + its place among the recent ones */
  SYMBOL_NEW = SYMBOL_RECENT + PTX_RECENT, /* the next that is unused */
  SYMBOL_OLD,                              /* the one in the next four symbols, high byte first */
  SYMBOL_RESTART,                          /* no number: a new function counts from 0 again */
};

/* The names of one kind, such as "%rd" or "$L". */
typedef struct ptx_names {
  uint32_t count, recent[PTX_RECENT];
} ptx_names;

/* The two characters before the number tell the kinds apart. */
static inline unsigned ptx_kind_before(const char *number) {
  return (unsigned)(number[-2] + number[-1]) % PTX_KINDS;
}

static inline void ptx_move_to_front(ptx_names *names, uint32_t number, unsigned symbol) {
  unsigned place = symbol < SYMBOL_NEW ? symbol - SYMBOL_RECENT : PTX_RECENT - 1;
  memmove(names->recent + 1, names->recent, place * sizeof number);
  names->recent[0] = number;
}

/* A literal symbol if `length` is 0, and otherwise a copy from `distance` symbols back. */
typedef struct ptx_step {
  uint32_t length, distance;
  uint8_t literal;
} ptx_step;

/* The chance of a 1, in 13 bits, above a count of its uses in 3. Zero is a chance that was never used. */
typedef uint16_t ptx_chance;

enum { PTX_CONTEXTS = 1024 };

typedef struct ptx_coder {
  /* Returns the bit: an encoder is given it, and a decoder finds it. A 1 takes the range up to `middle`. */
  bool (*code_bit)(struct ptx_coder *coder, uint32_t middle, bool bit);
  uint32_t low, high;
  ptx_step latest; /* its distance is that of the latest copy */
  ptx_chance is_copy[2][256], same_distance[2][256], literals[256 + PTX_CONTEXTS][256];
  ptx_chance lengths[2][33][32], distances[33][32];
} ptx_coder;

static inline void ptx_narrow(ptx_coder *coder, uint32_t middle, bool bit) {
  if (bit)
    coder->high = middle;
  else
    coder->low = middle + 1;
}

/* Whether the whole range has one first byte, which then belongs to the stream. */
static inline bool ptx_has_settled_byte(const ptx_coder *coder) {
  return coder->low >> 24 == coder->high >> 24;
}

static inline void ptx_drop_byte(ptx_coder *coder) {
  coder->low <<= 8;
  coder->high = coder->high << 8 | 0xff;
}

/* A chance learns quickly at first. Until it is used, it takes the value of `broader`. */
static inline unsigned ptx_value(ptx_chance chance, unsigned broader) {
  return chance ? chance >> 3 : broader;
}

static inline void ptx_learn(ptx_chance *chance, unsigned value, bool bit) {
  static const uint8_t rates[] = {170, 100, 70, 51, 40, 30, 20, 10}; /* in 256ths */
  unsigned uses = *chance & 7;
  value = bit ? value + ((8191 - value) * rates[uses] >> 8) : value - (value * rates[uses] >> 8);
  *chance = (ptx_chance)(value << 3 | (uses + (uses < 7)));
}

/* `narrow` is the chance in a context that is part of the one of `broad`, or null. */
static inline bool ptx_code_bit(ptx_coder *coder, ptx_chance *broad, ptx_chance *narrow, bool bit) {
  unsigned broad_value = ptx_value(*broad, 4096),
           value = narrow ? ptx_value(*narrow, broad_value) : broad_value;
  uint64_t range = coder->high - coder->low;
  bit = coder->code_bit(coder, coder->low + (uint32_t)(range * (3 * value + broad_value) >> 15), bit);
  ptx_learn(broad, broad_value, bit);
  if (narrow)
    ptx_learn(narrow, value, bit);
  return bit;
}

/* The low `count` bits, from the highest on. Each has a chance for every value of the bits above it. */
static inline unsigned ptx_code_tree(ptx_coder *coder, ptx_chance *broad, ptx_chance *narrow, unsigned count,
                                     unsigned bits) {
  unsigned node = 1;
  for (unsigned place = count; place-- > 0;)
    node = 2 * node + ptx_code_bit(coder, broad + node, narrow ? narrow + node : NULL, bits >> place & 1);
  return node - (1U << count);
}

/* A number from 1 on: how many bits follow its highest, the first five of those, and the rest at even
 * chances. */
static inline uint32_t ptx_code_number(ptx_coder *coder, ptx_chance chances[33][32], uint32_t number) {
  unsigned count = ptx_code_tree(coder, chances[32], NULL, 5, 31 - (unsigned)__builtin_clz(number | 1));
  unsigned rest = count > 5 ? count - 5 : 0;
  uint32_t result =
      1U << (count - rest) | ptx_code_tree(coder, chances[count], NULL, count - rest, number >> rest);
  while (rest-- > 0)
    result = 2 * result + ptx_code_bit(coder, &(ptx_chance){0}, NULL, number >> rest & 1);
  return result;
}

/* The step that gives the symbol at `next`. */
static inline ptx_step ptx_code_step(ptx_coder *coder, const uint8_t *next, ptx_step step) {
  bool after_copy = coder->latest.length;
  if (ptx_code_bit(coder, &coder->is_copy[after_copy][next[-1]], NULL, step.length)) {
    bool same = ptx_code_bit(coder, &coder->same_distance[after_copy][next[-1]], NULL,
                             step.distance == coder->latest.distance);
    step.length = ptx_code_number(coder, coder->lengths[same], step.length);
    step.distance = same ? coder->latest.distance : ptx_code_number(coder, coder->distances, step.distance);
  } else {
    uint32_t context =
        (uint32_t)(next[-3] << 16 | next[-2] << 8 | next[-1]) * 0x9e3779b1 / (UINT32_MAX / PTX_CONTEXTS + 1);
    step.literal = (uint8_t)ptx_code_tree(coder, coder->literals[next[-1]], coder->literals[256 + context], 8,
                                          step.literal);
    step.length = 0;
    step.distance = coder->latest.distance;
  }
  return coder->latest = step;
}

/* The text, to be freed, or null if there is no memory for it. */
char *tombola__unpack_ptx(const packed_ptx *packed);

#endif
