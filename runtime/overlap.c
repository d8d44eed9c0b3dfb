/* Refuses outputs that may share memory with themselves or with other arguments. Deciding that exactly is
 * NP-hard, so these tests prove the layouts that slicing gives and refuse the rest. */
#include "runtime.h"

#include <string.h>

/* In bytes. 0 for an axis that does not move. */
static uint64_t step(const DLTensor *tensor, int axis) {
  if (tensor->shape[axis] == 1)
    return 0;
  uint64_t elements = 1;
  if (tensor->strides)
    elements = magnitude(tensor->strides[axis]);
  else
    for (int later = axis + 1; later < tensor->ndim; later++)
      elements *= (uint64_t)tensor->shape[later];
  return elements * (tensor->dtype.bits / 8);
}

/* No two elements meet if each axis steps past everything that the axes with smaller steps reach. */
static bool overlaps_itself(const DLTensor *tensor) {
  if (!tensor->strides)
    return false;
  for (int axis = 0; axis < tensor->ndim; axis++) {
    if (tensor->shape[axis] == 1)
      continue;
    uint64_t stride = magnitude(tensor->strides[axis]), reach = 0;
    for (int other = 0; other < tensor->ndim; other++)
      if (other != axis && magnitude(tensor->strides[other]) <= stride)
        reach += magnitude(tensor->strides[other]) * (uint64_t)(tensor->shape[other] - 1);
    if (stride <= reach)
      return true;
  }
  return false;
}

/* Modulo `period`, all of a tensor's bytes lie within this distance of its lowest. */
static uint64_t width_modulo(const DLTensor *tensor, uint64_t period) {
  uint64_t width = tensor->dtype.bits / 8;
  for (int axis = 0; axis < tensor->ndim; axis++)
    width += step(tensor, axis) % period * (uint64_t)(tensor->shape[axis] - 1);
  return width;
}

/* Whether the two keep to different parts of a period that is one of the first's steps, as columns do. */
static bool interleaved(const tensor_span *first, const tensor_span *second) {
  for (int axis = 0; axis < first->tensor->ndim; axis++) {
    uint64_t period = step(first->tensor, axis);
    if (!period)
      continue;
    uint64_t distance = (second->low % period + period - first->low % period) % period;
    if (width_modulo(first->tensor, period) <= distance &&
        distance + width_modulo(second->tensor, period) <= period)
      return true;
  }
  return false;
}

static bool same_view(const call_state *call, const tensor_span *first, const tensor_span *second) {
  const tombola_binding *a = &call->frame.bindings[first->argument],
                        *b = &call->frame.bindings[second->argument];
  return a->address == b->address && first->low == second->low && first->high == second->high &&
         first->tensor->dtype.bits == second->tensor->dtype.bits &&
         memcmp(a->strides, b->strides, sizeof a->strides) == 0 &&
         memcmp(a->folds, b->folds, sizeof a->folds) == 0;
}

tombola_status tombola__check_overlap(const call_state *call) {
  const tombola_argument *arguments = call->op->arguments;
  const tensor_span *end = call->spans + call->span_count;
  for (const tensor_span *output = call->spans; output < end; output++) {
    const tombola_argument *argument = &arguments[output->argument];
    if (!is_written(argument))
      continue;
    if (overlaps_itself(output->tensor))
      return REFUSE(call, "%s is written, so its elements must not overlap each other", argument->name);
    for (const tensor_span *other = call->spans; other < end; other++) {
      if (other == output || other->low >= output->high || output->low >= other->high)
        continue;
      bool may_alias = argument->may_alias >> other->argument & 1;
      if ((may_alias && same_view(call, output, other)) || interleaved(output, other) ||
          interleaved(other, output))
        continue;
      return REFUSE(call, "%s overlaps %s%s", argument->name, arguments[other->argument].name,
                    may_alias ? " without being the very same view" : "");
    }
  }
  return TOMBOLA_OK;
}
