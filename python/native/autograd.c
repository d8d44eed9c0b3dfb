/* A call reads and writes PyTorch's tensors behind its back. So autograd must hear of what is written, and
 * whatever PyTorch would have recorded must be refused. Written in Python, these few questions would take
 * longer than all the rest of a call. */
#include "native.h"

/* The attributes of _tensors.py. */
static struct {
  PyObject *trace_hints, *is_traced, *is_neg, *is_grad_enabled, *increment_versions;
  PyObject *IS_TRACED, *IS_NEGATED, *NO_GRADIENT;
} torch;
static PyObject *requires_grad_name, *is_leaf_name;

#define IMPORT(name) (torch.name = PyObject_GetAttrString(module, #name))

/* Not before the first tensor, since it imports PyTorch. */
static bool import_torch(void) {
  PyObject *module = PyImport_ImportModule("tombola._tensors");
  bool found = module && IMPORT(trace_hints) && IMPORT(is_traced) && IMPORT(is_neg) &&
               IMPORT(is_grad_enabled) && IMPORT(increment_versions) && IMPORT(IS_TRACED) &&
               IMPORT(IS_NEGATED) && IMPORT(NO_GRADIENT) &&
               (requires_grad_name = PyUnicode_InternFromString("requires_grad")) &&
               (is_leaf_name = PyUnicode_InternFromString("is_leaf"));
  Py_XDECREF(module);
  return found;
}

/* Takes a new reference. This and the questions below give 1, 0, or -1 with an exception. */
static int truth_of(PyObject *answer) {
  int truth = answer ? PyObject_IsTrue(answer) : -1;
  Py_XDECREF(answer);
  return truth;
}

static int is_traced(void) {
  int is_hinted = 0;
  for (Py_ssize_t index = PyTuple_Size(torch.trace_hints); !is_hinted && index--;)
    is_hinted = truth_of(PyObject_CallObject(PyTuple_GetItem(torch.trace_hints, index), NULL));
  return is_hinted > 0 ? truth_of(PyObject_CallObject(torch.is_traced, NULL)) : is_hinted;
}

static bool holds_floats(const array *item) {
  uint8_t code = item->tensor->dtype.code;
  return code != kDLInt && code != kDLUInt && code != kDLBool;
}

/* Integers have no gradient to lose, as with argmax. A leaf may be written, as when weights are set up. */
static int loses_gradient(const array *item, bool call_writes_floats) {
  if (!call_writes_floats || !holds_floats(item))
    return 0;
  int loses = truth_of(PyObject_GetAttr(item->object, requires_grad_name));
  if (loses > 0 && is_written(item->argument)) {
    int is_leaf = truth_of(PyObject_GetAttr(item->object, is_leaf_name));
    loses = is_leaf < 0 ? -1 : !is_leaf;
  }
  return loses > 0 ? truth_of(PyObject_CallObject(torch.is_grad_enabled, NULL)) : loses;
}

static bool refuse_if(int is_wrong, const array_set *set, const array *item, PyObject *reason) {
  if (is_wrong > 0)
    raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s %U", set->caller, item->argument->name, reason);
  return !is_wrong;
}

static bool increment_versions(const array *const *tensors, int count, int written_count) {
  PyObject *written = PyTuple_New(written_count);
  for (int index = 0, place = 0; written && index < count; index++)
    if (is_written(tensors[index]->argument)) {
      Py_IncRef(tensors[index]->object);
      PyTuple_SetItem(written, place++, tensors[index]->object);
    }
  bool is_done =
      written && truth_of(PyObject_CallFunctionObjArgs(torch.increment_versions, written, NULL)) >= 0;
  Py_XDECREF(written);
  return is_done;
}

bool tell_autograd(const array_set *set) {
  const array *tensors[TOMBOLA_MAX_ARGUMENTS];
  int count = 0, written_count = 0;
  bool writes_floats = false;
  for (const array *item = set->arrays; item < set->arrays + set->count; item++) {
    writes_floats |= is_written(item->argument) && holds_floats(item);
    if (item->adapter->is_torch) {
      tensors[count++] = item;
      written_count += is_written(item->argument);
    }
  }
  if (!count)
    return true;
  if ((!is_leaf_name && !import_torch()) || !refuse_if(is_traced(), set, tensors[0], torch.IS_TRACED))
    return false;
  for (int index = 0; index < count; index++) {
    const array *item = tensors[index];
    /* The negative bit comes from the imaginary part of a conjugate. */
    int is_negated =
        holds_floats(item) ? truth_of(PyObject_CallFunctionObjArgs(torch.is_neg, item->object, NULL)) : 0;
    if (!refuse_if(is_negated, set, item, torch.IS_NEGATED) ||
        !refuse_if(loses_gradient(item, writes_floats), set, item, torch.NO_GRADIENT))
      return false;
  }
  return increment_versions(tensors, count, written_count);
}
