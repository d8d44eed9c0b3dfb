/* See packed_ptx.h. */
#include "packed_ptx.h"

#include <stdlib.h>

typedef struct decoder {
  ptx_coder coder;
  const uint8_t *in;
  uint32_t point; /* the four bytes before `in`, which lie in the coder's range */
  ptx_names names[PTX_KINDS];
  uint8_t symbols[];
} decoder;

static uint32_t word_at(const uint8_t *bytes) {
  return (uint32_t)bytes[0] << 24 | (uint32_t)bytes[1] << 16 | (uint32_t)bytes[2] << 8 | bytes[3];
}

static bool decode_bit(ptx_coder *coder, uint32_t middle, bool bit) {
  decoder *own = (decoder *)coder;
  bit = own->point <= middle;
  for (ptx_narrow(coder, middle, bit); ptx_has_settled_byte(coder); ptx_drop_byte(coder))
    own->point = own->point << 8 | *own->in++;
  return bit;
}

static void decode_symbols(decoder *own, uint8_t *next, const uint8_t *end) {
  while (next < end) {
    ptx_step step = ptx_code_step(&own->coder, next, (ptx_step){0});
    if (!step.length)
      *next++ = step.literal;
    for (const uint8_t *earlier = next - step.distance; step.length > 0 && next < end; step.length--)
      *next++ = *earlier++;
  }
}

static char *write_number(char *text, uint32_t number) {
  if (number >= 10)
    text = write_number(text, number / 10);
  *text = (char)('0' + number % 10);
  return text + 1;
}

static void write_text(ptx_names *kinds, const uint8_t *next, const uint8_t *end, char *text) {
  while (next < end) {
    unsigned symbol = *next++;
    if (symbol < SYMBOL_RECENT) {
      *text++ = (char)symbol;
      continue;
    }
    ptx_names *names = &kinds[ptx_kind_before(text)];
    uint32_t number;
    switch (symbol) {
    case SYMBOL_RESTART: names->count = 0; continue;
    case SYMBOL_NEW: number = names->count++; break;
    case SYMBOL_OLD:
      number = word_at(next);
      next += sizeof number;
      break;
    default: number = names->recent[symbol - SYMBOL_RECENT];
    }
    ptx_move_to_front(names, number, symbol);
    text = write_number(text, number);
  }
  *text = '\0';
}

char *tombola__unpack_ptx(const packed_ptx *packed) {
  size_t first = word_at(packed->first), end = word_at(packed->end);
  decoder *own = calloc(1, sizeof *own + end);
  /* At most, three symbols give a name of twelve characters. */
  char *text = own ? calloc(end - first + 1, 4) : NULL;
  if (text) {
    const uint8_t *stream = (const uint8_t *)packed + word_at(packed->stream);
    own->coder.code_bit = decode_bit;
    own->coder.high = UINT32_MAX;
    own->coder.latest.distance = 1;
    own->point = word_at(stream);
    own->in = stream + sizeof own->point;
    decode_symbols(own, own->symbols + PTX_LEADING_ZEROS, own->symbols + end);
    write_text(own->names, own->symbols + first, own->symbols + end, text);
  }
  free(own);
  return text;
}
