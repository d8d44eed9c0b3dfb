#include "scoring.h"

distribution scoring_model(const scoring *s, int64_t row) {
  return model_distribution(batch_row(&s->batch, row), s->n, &s->batch.requests[row]);
}

scoring scoring_new(int64_t rows, int64_t n, bool may_be_greedy) {
  tombola_type type = PICK(tombola_type, TOMBOLA_F32, TOMBOLA_F32, TOMBOLA_BF16, TOMBOLA_F16);
  scoring s = {
      batch_new(type, rows, n),         rows, n, between(1, 4), .temperature = TENSOR(TOMBOLA_F32, rows),
      .seed = TENSOR(TOMBOLA_U64, rows)};
  int64_t words = (n + 31) / 32;
  describe(": %s %" PRId64 " x %" PRId64, test_type_name(type), rows, n);
  s.logits = s.batch.logits =
      tensor_new(type, 2, (int64_t[]){rows, n}, (int64_t[]){n + between(0, 3), 1}, (int)between(0, 1));
  batch_fill(&s.batch, between(0, LOGIT_KINDS - 1));
  if (one_in(2)) {
    batch_add_edits(&s.batch, WITH_MASK);
    s.mask = TENSOR(TOMBOLA_U32, rows, words);
  }
  s.targets = TENSOR(any_index_type(), rows, s.columns);
  for (int64_t row = 0; row < rows; row++) {
    request *r = &s.batch.requests[row];
    r->temperature = may_be_greedy && one_in(5) ? 0 : PICK(float, 1, 0.8F, (float)uniform_between(0.2, 3));
    r->position = 7;
    r->stable = 1;
    tensor_set(s.temperature, row, r->temperature);
    tensor_set_bits(s.seed, row, r->seed);
    if (s.mask)
      memcpy((uint32_t *)s.mask->host + row * words, r->mask, words * sizeof(uint32_t));
    distribution d = scoring_model(&s, row);
    for (int64_t j = 0, target = -1; j < s.columns; j++) {
      target = PICK(int64_t, target, -100, d.order[0], d.order[any_size(n) - 1], between(0, n - 1));
      tensor_set(s.targets, row * s.columns + j, (double)target);
    }
  }
  for (test_tensor **input = (test_tensor *[]){s.logits, s.temperature, s.seed, s.targets, s.mask, NULL};
       *input; input++)
    tensor_upload(*input);
  return s;
}

const DLTensor *columns_of(const test_tensor *matrix, int64_t first, int64_t count) {
  DLTensor *view = NEW(DLTensor, 1);
  *view = matrix->dl;
  view->shape = memcpy(NEW(int64_t, 2), (int64_t[]){matrix->shape[0], count}, 2 * sizeof(int64_t));
  view->strides = (int64_t *)matrix->strides;
  view->byte_offset += (uint64_t)first * matrix->element_size;
  return view;
}
