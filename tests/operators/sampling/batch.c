/* Making batches, and turning them into arguments. */
#include "batch.h"

#include <stddef.h>

static request *new_requests(int64_t count) {
  request *requests = NEW(request, count);
  for (int64_t i = 0; i < count; i++) {
    requests[i] = default_request;
    requests[i].seed = rng_next(&case_rng);
    requests[i].position = one_in(2) ? rng_next(&case_rng) : (uint64_t)between(0, 5000);
  }
  return requests;
}

batch batch_new(tombola_type type, int64_t rows, int64_t n) {
  describe(": %s %" PRId64 " x %" PRId64, test_type_name(type), rows, n);
  test_tensor *logits = any_matrix(type, rows, n, false);
  return (batch){
      .rows = rows, .n = n, .request_count = rows, .logits = logits, .requests = new_requests(rows)};
}

void batch_fill(batch *b, int64_t first_kind) {
  describe(", kinds from %s", row_kind_names[first_kind % LOGIT_KINDS]);
  for (int64_t row = 0; row < b->rows; row++)
    fill_row(b->logits, row, b->n, (first_kind + row) % LOGIT_KINDS);
}

void batch_add_slots(batch *b) {
  b->request_count = between(1, b->rows + 3);
  b->requests = new_requests(b->request_count);
  b->slots = NEW(int64_t, b->rows);
  for (int64_t row = 0; row < b->rows; row++)
    b->slots[row] = one_in(6) ? -between(1, 3) : between(0, b->request_count - 1);
  describe(", slots into %" PRId64, b->request_count);
}

const float *batch_row(const batch *b, int64_t row) {
  float *values = NEW(float, b->n);
  for (int64_t i = 0; i < b->n; i++)
    values[i] = (float)tensor_get(b->logits, row * b->n + i);
  return values;
}

void choose_filters(request *r, int64_t n) {
  r->temperature =
      one_in(2) ? (float)uniform_between(0.3, 2) : PICK(float, 0, 1, 1, 0.7F, 0.01F, 50, 1e-42F, 3e38F);
  r->top_k =
      one_in(2) ? PICK(int64_t, 0, 0, 0, -1, n, n + 5) : PICK(int64_t, 50, any_size(100), any_size(n), n - 1);
  r->top_p = one_in(2) ? 1 : PICK(float, 0.9F, 0.95F, (float)uniform_between(0, 1), 0, 0.01F, 1 - 0x1p-24F);
  r->min_p = one_in(3) ? PICK(float, 0.05F, (float)uniform_between(0, 1), 1, 1e-4F, 1e-30F) : 0;
}

/* Tokens with repeats, padding, the row's last, and its best of several. Past `length` stands what must not
 * be read. */
static int64_t *any_tokens(const float *row, int64_t n, int64_t length, int64_t room) {
  int64_t *tokens = NEW(int64_t, room);
  for (int64_t j = 0; j < room; j++) {
    int64_t best = between(0, n - 1);
    for (int64_t tries = j < 8 ? n : 0, other = 0; other < tries; other += 1 + j)
      best = row[other] > row[best] ? other : best;
    tokens[j] = j >= length ? n + 7 : one_in(10) ? PICK(int64_t, -1, -100, n - 1, 0) : best;
    if (j > 0 && j < length && one_in(4))
      tokens[j] = tokens[between(0, j - 1)];
  }
  return tokens;
}

uint32_t *any_mask(int64_t n) {
  int thinning = PICK(int, 0, 1, 1, 2, 7);
  uint32_t *mask = NEW(uint32_t, (n + 31) / 32);
  for (int64_t word = 0; word < (n + 31) / 32; word++) {
    mask[word] = UINT32_MAX;
    for (int round = 0; round < thinning; round++)
      mask[word] &= (uint32_t)rng_next(&case_rng);
  }
  int64_t allowed = between(0, n - 1);
  mask[allowed / 32] |= 1U << allowed % 32;
  return mask;
}

static void add_more_edits(batch *b, int edits, int64_t most) {
  int64_t allowed_room = any_size(most), banned_room = any_size(most), window = between(0, most / 4);
  bool shares_window = one_in(3);
  for (int64_t i = 0; i < b->request_count; i++) {
    request *r = &b->requests[i];
    const float *row = batch_row(b, i % b->rows);
    if (edits & WITH_WINDOW)
      r->history_window = shares_window ? window : between(-2, r->history_length + 2);
    if (edits & WITH_ALLOWED) {
      r->allowed_room = allowed_room;
      r->allowed_length = one_in(5) ? 0 : between(0, allowed_room);
      r->allowed = any_tokens(row, b->n, r->allowed_length, allowed_room);
    }
    if (edits & WITH_BANNED) {
      r->banned_room = banned_room;
      r->banned_length = between(0, one_in(2) ? banned_room : banned_room > 1);
      r->banned = any_tokens(row, b->n, r->banned_length, banned_room);
    }
  }
  if (edits & WITH_ROW_MASKS) {
    b->row_masks = NEW(uint32_t *, b->rows);
    for (int64_t row = 0; row < b->rows; row++)
      b->row_masks[row] = any_mask(b->n);
  }
}

void batch_add_edits(batch *b, int edits) {
  int64_t most = is_brief() || b->request_count > 50 ? 60 : 3000;
  int64_t bias_room = any_size(most), history_room = any_size(most);
  bool whole = one_in(3);
  for (int64_t i = 0; i < b->request_count; i++) {
    request *r = &b->requests[i];
    const float *row = batch_row(b, i % b->rows);
    if (edits & WITH_MASK)
      r->mask = any_mask(b->n);
    if (edits & WITH_BIAS) {
      r->bias_room = bias_room;
      r->bias_length = whole ? bias_room : between(0, bias_room);
      r->bias_tokens = any_tokens(row, b->n, r->bias_length, bias_room);
      r->bias_values = NEW(float, bias_room);
      for (int64_t j = 0; j < bias_room; j++)
        r->bias_values[j] = one_in(20) ? PICK(float, -INFINITY, -100, 0, 15) : (float)uniform_between(-5, 5);
    }
    if (edits & WITH_HISTORY) {
      r->history_room = history_room;
      r->history_length = whole ? history_room : between(0, history_room);
      r->history = any_tokens(row, b->n, r->history_length, history_room);
      if (r->history_length > 0 && one_in(4)) /* a placeholder of an image, which has no logit */
        r->history[between(0, r->history_length - 1)] = PICK(int64_t, b->n, INT32_MAX);
      r->prompt_length = one_in(3) ? 0 : between(0, r->history_length + 1);
      r->repetition_penalty = PICK(float, 1, 1.1F, (float)uniform_between(0.5, 2));
      r->frequency_penalty = PICK(float, 0, (float)uniform_between(-0.5, 2));
      r->presence_penalty = PICK(float, 0, (float)uniform_between(-2, 2));
    }
  }
  if (edits > WITH_ALL_EDITS)
    add_more_edits(b, edits, most);
}

/* A float or a 64-bit integer of each request. One that all requests share may go as a scalar, if it is
 * within the limits that make a scalar a bad argument, and may be left out if it is also the default. */
typedef struct field {
  size_t offset;
  tombola_type type;
  double fallback, low, high;
} field;

static tombola_value per_request(const batch *b, field f) {
  tombola_type type = f.type;
  size_t size = test_type_size(type);
  const char *first = (const char *)b->requests + f.offset;
  bool shared = b->request_count > 0;
  for (int64_t i = 1; i < b->request_count; i++)
    shared &= memcmp(first, first + i * sizeof(request), size) == 0;
  if (shared && !one_in(4)) {
    double value = type == TOMBOLA_F32 ? *(const float *)first : (double)*(const int64_t *)first;
    if (value == f.fallback && one_in(2))
      return tombola_left_out();
    if (type == TOMBOLA_U64)
      return tombola_uint(*(const uint64_t *)first);
    if (value >= f.low && value <= f.high)
      return type == TOMBOLA_F32 ? tombola_float(value) : tombola_int(*(const int64_t *)first);
  }
  if (type != TOMBOLA_F32 && one_in(2))
    type = type == TOMBOLA_U64 ? TOMBOLA_I64 : TOMBOLA_I32;
  test_tensor *tensor = any_vector(type, b->request_count);
  for (int64_t i = 0; i < b->request_count; i++)
    memcpy((char *)tensor->host + i * tensor->element_size, first + i * sizeof(request),
           tensor->element_size);
  return tombola_per_row(tensor_upload(tensor));
}

#define FIELD(name, type, ...) per_request(b, (field){offsetof(request, name), TOMBOLA_##type, __VA_ARGS__})

/* The lists that each request points to at `offset`. Narrower elements take the low bytes. */
static const DLTensor *lists(const batch *b, size_t offset, size_t element_size, int64_t length,
                             test_tensor *tensor) {
  int64_t columns = tensor->count / b->request_count;
  for (int64_t i = 0; i < b->request_count; i++) {
    const char *list;
    memcpy(&list, (const char *)&b->requests[i] + offset, sizeof list);
    for (int64_t j = 0; j < length; j++)
      memcpy((char *)tensor->host + (i * columns + j) * tensor->element_size, list + j * element_size,
             tensor->element_size);
  }
  return tensor_upload(tensor);
}

#define LISTS(name, type, length, spare)                                                                     \
  lists(b, offsetof(request, name), sizeof *b->requests->name, length,                                       \
        any_matrix(type, b->request_count, (length) + (spare), false))

static void upload_edits(const batch *b, tombola_sample_args *args) {
  const request *r = b->requests;
  if (r->mask)
    args->mask = LISTS(mask, PICK(tombola_type, TOMBOLA_I32, TOMBOLA_U32), (b->n + 31) / 32,
                       b->n > 3 && one_in(4) ? 2 : 0);
  if (r->bias_tokens) {
    args->bias_tokens = LISTS(bias_tokens, any_index_type(), r->bias_room, 0);
    args->bias_values = LISTS(bias_values, TOMBOLA_F32, r->bias_room, 0);
    args->bias_tokens_length = FIELD(bias_length, I64, (double)r->bias_room, 0, (double)r->bias_room);
  }
  if (r->history) {
    args->history = LISTS(history, any_index_type(), r->history_room, 0);
    args->history_length = FIELD(history_length, I64, (double)r->history_room, 0, (double)r->history_room);
    args->prompt_length = FIELD(prompt_length, I64, 0, 0, 1e9);
    args->repetition_penalty = FIELD(repetition_penalty, F32, 1, 1e-30, 1e30);
    args->frequency_penalty = FIELD(frequency_penalty, F32, 0, -1e30, 1e30);
    args->presence_penalty = FIELD(presence_penalty, F32, 0, -1e30, 1e30);
  }
  bool has_window = false;
  for (int64_t i = 0; i < b->request_count; i++)
    has_window |= r[i].history_window != -1;
  if (has_window)
    args->history_window = FIELD(history_window, I64, -1, -1e9, 1e9);
  if (r->allowed) {
    args->allowed_tokens = LISTS(allowed, any_index_type(), r->allowed_room, 0);
    args->allowed_tokens_length =
        FIELD(allowed_length, I64, (double)r->allowed_room, 0, (double)r->allowed_room);
  }
  if (r->banned) {
    args->banned_tokens = LISTS(banned, any_index_type(), r->banned_room, 0);
    args->banned_tokens_length = FIELD(banned_length, I64, (double)r->banned_room, 0, (double)r->banned_room);
  }
}

const DLTensor *upload_masks(uint32_t *const *masks, int64_t rows, int64_t n) {
  int64_t words = (n + 31) / 32;
  test_tensor *tensor = any_matrix(PICK(tombola_type, TOMBOLA_I32, TOMBOLA_U32), rows, words, false);
  for (int64_t i = 0; i < tensor->count; i++)
    tensor_set_bits(tensor, i, masks[i / words][i % words]);
  return tensor_upload(tensor);
}

static tombola_value stable_argument(const batch *b) {
  int64_t count = 0;
  test_tensor *flags = any_vector(TOMBOLA_U8, b->request_count);
  for (int64_t i = 0; i < b->request_count; i++) {
    tensor_set_bits(flags, i, b->requests[i].stable);
    count += b->requests[i].stable;
  }
  if (count % (b->request_count + !b->request_count) || one_in(4))
    return tombola_per_row(tensor_upload(flags));
  return count ? tombola_int(1) : tombola_left_out();
}

tombola_sample_args batch_upload(const batch *b) {
  tombola_sample_args args = {.logits = tensor_upload(b->logits)};
  args.seed = FIELD(seed, U64, NAN, 0, 0);
  args.position = FIELD(position, U64, NAN, 0, 0);
  while (b->rows > 1 && args.seed.kind != TOMBOLA_TENSOR && args.position.kind != TOMBOLA_TENSOR)
    args.seed = FIELD(seed, U64, NAN, 0, 0);
  args.stable = stable_argument(b);
  args.temperature = FIELD(temperature, F32, 1, 0, 3.4e38);
  args.top_k = FIELD(top_k, I64, 0, -1e9, 1e9);
  args.top_p = FIELD(top_p, F32, 1, 0, 1);
  args.min_p = FIELD(min_p, F32, 0, 0, 1);
  if (b->request_count > 0)
    upload_edits(b, &args);
  if (b->slots) {
    test_tensor *slot = any_vector(any_index_type(), b->rows);
    for (int64_t row = 0; row < b->rows; row++)
      tensor_set_bits(slot, row, b->slots[row]);
    args.slot = tensor_upload(slot);
  }
  if (b->row_masks)
    args.row_mask = upload_masks(b->row_masks, b->rows, b->n);
  if (b->row_positions) {
    test_tensor *positions = any_vector(TOMBOLA_U64, b->rows);
    for (int64_t row = 0; row < b->rows; row++)
      tensor_set_bits(positions, row, b->row_positions[row]);
    args.row_position = tombola_per_row(tensor_upload(positions));
  }
  return args;
}

test_tensor *batch_sample(const batch *b) {
  tombola_sample_args args = batch_upload(b);
  test_tensor *tokens = any_vector(any_index_type(), b->rows);
  args.tokens = &tokens->dl;
  EXPECT_OK(tombola_sample(test_context, &args));
  tensor_download(tokens);
  return tokens;
}
