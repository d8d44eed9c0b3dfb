/* Turns Python arrays into DLTensors, with no copy, and finds the device and stream of a call. A capsule is
 * only borrowed from, so its own destructor releases the array. */
#include "native.h"

/* DLPack 1's DLManagedTensorVersioned, which older headers lack. */
typedef struct versioned_tensor {
  uint32_t major, minor;
  void *owner;
  void (*deleter)(struct versioned_tensor *self);
  uint64_t flags;
  DLTensor tensor;
} versioned_tensor;

/* The start of DLPack 1's DLPackExchangeAPI. `describe` may be null. */
typedef struct exchange_api {
  uint32_t major, minor;
  void *older, *allocate, *export, *import;
  int (*describe)(void *array, DLTensor *tensor);
} exchange_api;

enum { READ_ONLY = 1, COPIED = 2 };
/* The fields of _arrays.Adapter. */
enum { EXPORT, TAKES_STREAM, CURRENT_STREAM, EXCHANGE };

static PyObject *adapters, *make_adapter, *stream_handle;

bool import_adapters(void) {
  PyObject *module = PyImport_ImportModule("tombola._arrays");
  bool found = module && (make_adapter = PyObject_GetAttrString(module, "make_adapter")) &&
               (stream_handle = PyObject_GetAttrString(module, "stream_handle")) && (adapters = PyDict_New());
  Py_XDECREF(module);
  return found;
}

PyObject *find_adapter(PyObject *object) {
  PyObject *type = (PyObject *)Py_TYPE(object), *adapter = PyDict_GetItem(adapters, type);
  if (adapter)
    return adapter;
  adapter = PyObject_CallFunctionObjArgs(make_adapter, type, NULL);
  /* Another thread may have stored one meanwhile, and be using it. */
  bool stored = adapter && (PyDict_GetItem(adapters, type) || PyDict_SetItem(adapters, type, adapter) == 0);
  Py_XDECREF(adapter);
  return stored ? PyDict_GetItem(adapters, type) : NULL;
}

bool add_array(array_set *set, PyObject *object, const char *name, bool written) {
  PyObject *adapter = find_adapter(object);
  if (!adapter)
    return false;
  if (adapter == Py_None)
    return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s must be an array that supports DLPack, got %R",
                       set->caller, name, Py_TYPE(object));
  set->arrays[set->count++] = (array){.object = object, .adapter = adapter, .name = name, .written = written};
  return true;
}

static void note_device(array_set *set, const array *item) {
  DLDevice device = item->tensor->device;
  /* DLPack gives managed memory the index 0 wherever it is, so only device memory settles the device. */
  if (!set->device_is_settled && (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)) {
    set->cuda_device = device.device_id;
    set->device_is_settled = device.device_type == kDLCUDA;
  }
  set->must_wait |= device.device_type != kDLCPU && PyTuple_GetItem(item->adapter, CURRENT_STREAM) == Py_None;
}

static bool export_capsule(array_set *set, array *item, PyObject *stream) {
  item->capsule =
      PyObject_CallFunctionObjArgs(PyTuple_GetItem(item->adapter, EXPORT), item->object, stream, NULL);
  if (!item->capsule)
    return blame("%s: %s cannot be shared through DLPack", set->caller, item->name);
  if (PyCapsule_IsValid(item->capsule, "dltensor")) {
    item->tensor = PyCapsule_GetPointer(item->capsule, "dltensor");
  } else {
    const versioned_tensor *versioned = PyCapsule_GetPointer(item->capsule, "dltensor_versioned");
    if (!versioned)
      return blame("%s: %s gave no DLPack capsule", set->caller, item->name);
    if (versioned->major != 1)
      return raise_error(TOMBOLA_UNSUPPORTED, "%s: %s uses DLPack version %u, not 1", set->caller, item->name,
                         versioned->major);
    if (item->written && (versioned->flags & (READ_ONLY | COPIED)))
      return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s is written, but %s", set->caller, item->name,
                         versioned->flags & READ_ONLY ? "the array is read-only" : "its library gave a copy");
    item->tensor = &versioned->tensor;
  }
  note_device(set, item);
  return true;
}

static bool export_array(array_set *set, array *item, PyObject *stream) {
  PyObject *exchange = PyTuple_GetItem(item->adapter, EXCHANGE);
  const exchange_api *api =
      exchange == Py_None ? NULL : PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
  if (exchange != Py_None && !api)
    return false;
  if (!api || api->major != 1 || !api->describe)
    return export_capsule(set, item, stream);
  if (api->describe(item->object, &item->described) != 0)
    return blame("%s: %s cannot be shared through DLPack", set->caller, item->name);
  item->tensor = &item->described;
  note_device(set, item);
  return true;
}

static bool takes_stream(const array *item) {
  return PyTuple_GetItem(item->adapter, TAKES_STREAM) == Py_True;
}

static bool export_for_stream(array_set *set, PyObject *handle) {
  set->stream = PyLong_AsVoidPtr(handle);
  if (PyErr_Occurred())
    return false;
  for (array *item = set->arrays; item < set->arrays + set->count; item++)
    if (!item->tensor && !export_array(set, item, handle))
      return false;
  return true;
}

/* Arrays whose library has a current stream go first, since the others must be told the stream. */
bool export_arrays(array_set *set, PyObject *stream) {
  set->cuda_device = -1;
  set->device_is_settled = set->must_wait = false;
  PyObject *current_stream = Py_None;
  for (array *item = set->arrays; item < set->arrays + set->count; item++) {
    if (takes_stream(item))
      continue;
    if (!export_array(set, item, NULL))
      return false;
    if (item->tensor->device.device_type == kDLCUDA)
      current_stream = PyTuple_GetItem(item->adapter, CURRENT_STREAM);
  }
  PyObject *handle;
  if (stream)
    handle = PyObject_CallFunctionObjArgs(stream_handle, stream, NULL);
  else if (current_stream != Py_None)
    handle = PyObject_CallFunction(current_stream, "i", set->cuda_device);
  else
    handle = PyLong_FromLong(0);
  if (!handle)
    return blame("%s: cuda_stream is not a stream", set->caller);
  bool exported = export_for_stream(set, handle);
  Py_DECREF(handle);
  set->must_wait &= !stream;
  return exported;
}

void release_arrays(array_set *set) {
  for (int index = 0; index < set->count; index++)
    Py_XDECREF(set->arrays[index].capsule);
}
