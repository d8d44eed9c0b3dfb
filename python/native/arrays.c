/* Turns Python arrays into DLTensors, and finds the device and stream of a call. A capsule is only borrowed
 * from, so its own destructor releases the array. */
#include "native.h"

/* The first fields of _arrays.Adapter. */
enum { EXPORT, TAKES_STREAM, CURRENT_STREAM, EXCHANGE, ADMIT, IGNORES_READ_ONLY };

static PyObject *adapters, *make_adapter, *stream_handle, *convert;

bool import_adapters(void) {
  PyObject *module = PyImport_ImportModule("tombola._arrays");
  bool found = module && (make_adapter = PyObject_GetAttrString(module, "make_adapter")) &&
               (stream_handle = PyObject_GetAttrString(module, "stream_handle")) &&
               (convert = PyObject_GetAttrString(module, "convert")) && (adapters = PyDict_New());
  Py_XDECREF(module);
  return found;
}

static PyObject *field(const array *item, int index) {
  return PyTuple_GetItem(item->adapter, index);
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

bool add_array(array_set *set, PyObject *object, const tombola_argument *argument) {
  PyObject *adapter = find_adapter(object);
  if (!adapter)
    return false;
  if (adapter == Py_None)
    return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s must be an array that supports DLPack, got %R",
                       set->caller, argument->name, Py_TYPE(object));
  Py_INCREF(object);
  set->arrays[set->count++] = (array){.object = object, .adapter = adapter, .argument = argument};
  return true;
}

static bool blame_array(const array_set *set, const array *item) {
  return blame("%s: %s cannot be shared through DLPack", set->caller, item->argument->name);
}

static bool export_capsule(const array_set *set, array *item, PyObject *stream) {
  const char *name = item->argument->name;
  item->capsule = PyObject_CallFunctionObjArgs(field(item, EXPORT), item->object, stream, NULL);
  if (!item->capsule)
    return blame_array(set, item);
  if (PyCapsule_IsValid(item->capsule, "dltensor")) {
    item->tensor = &((DLManagedTensor *)PyCapsule_GetPointer(item->capsule, "dltensor"))->dl_tensor;
    return true;
  }
  const DLManagedTensorVersioned *managed = PyCapsule_GetPointer(item->capsule, "dltensor_versioned");
  if (!managed)
    return blame("%s: %s gave no DLPack capsule", set->caller, name);
  if (managed->version.major != DLPACK_MAJOR_VERSION)
    return raise_error(TOMBOLA_UNSUPPORTED, "%s: %s uses DLPack version %u, not 1", set->caller, name,
                       managed->version.major);
  bool is_read_only =
      (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) && field(item, IGNORES_READ_ONLY) != Py_True;
  if (is_written(item->argument) && (is_read_only || (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED)))
    return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s is written, but %s", set->caller, name,
                       is_read_only ? "the array is read-only" : "its library gave a copy");
  item->tensor = &managed->dl_tensor;
  return true;
}

/* The C functions of the array's library, which do without a capsule. Null if it has none. */
static const DLPackExchangeAPI *exchange_api(const array *item) {
  if (!PyCapsule_IsValid(field(item, EXCHANGE), "dlpack_exchange_api"))
    return NULL;
  const DLPackExchangeAPI *api = PyCapsule_GetPointer(field(item, EXCHANGE), "dlpack_exchange_api");
  return api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync ? api
                                                                                                   : NULL;
}

static bool export_array(array_set *set, array *item, PyObject *stream) {
  const DLPackExchangeAPI *api = exchange_api(item);
  item->tensor = &item->described;
  if (api ? api->dltensor_from_py_object_no_sync(item->object, &item->described) != 0 &&
                !blame_array(set, item)
          : !export_capsule(set, item, stream))
    return false;
  DLDevice device = item->tensor->device;
  /* DLPack gives managed memory the index 0 wherever it is, so only device memory settles the device. */
  if (!set->device_is_settled && (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)) {
    set->site.cuda_device = device.device_id;
    set->device_is_settled = device.device_type == kDLCUDA;
  }
  set->site.must_wait |= device.device_type != kDLCPU && field(item, CURRENT_STREAM) == Py_None;
  return true;
}

/* `leader` is an array on a GPU whose library has a current stream, or null. */
static bool find_stream(array_set *set, PyObject *chosen, const array *leader) {
  set->site.stream = NULL;
  if (!chosen && !leader)
    return true;
  PyObject *handle = chosen
                         ? PyObject_CallFunctionObjArgs(stream_handle, chosen, NULL)
                         : PyObject_CallFunction(field(leader, CURRENT_STREAM), "i", set->site.cuda_device);
  if (handle)
    set->site.stream = PyLong_AsVoidPtr(handle);
  Py_XDECREF(handle);
  return !PyErr_Occurred() || blame("%s: cuda_stream is not a stream", set->caller);
}

/* Arrays whose library has a current stream go first, since the others must be told the stream. */
static bool export_all(array_set *set, PyObject *stream) {
  array *end = set->arrays + set->count, *leader = NULL;
  set->site = (call_site){.cuda_device = ON_CPU};
  set->device_is_settled = false;
  for (array *item = set->arrays; item < end; item++) {
    Py_CLEAR(item->capsule);
    item->tensor = NULL;
    if (field(item, TAKES_STREAM) == Py_True)
      continue;
    if (!export_array(set, item, NULL))
      return false;
    if (item->tensor->device.device_type == kDLCUDA && field(item, CURRENT_STREAM) != Py_None)
      leader = item;
  }
  if (!find_stream(set, stream, leader))
    return false;
  for (array *item = set->arrays; item < end; item++) {
    if (item->tensor)
      continue;
    PyObject *handle = PyLong_FromVoidPtr(set->site.stream);
    bool exported = handle && export_array(set, item, handle);
    Py_XDECREF(handle);
    if (!exported)
      return false;
  }
  set->site.must_wait &= !stream;
  return true;
}

/* Hands _arrays.convert the inputs that are ordinary in Python but not what the operator takes. */
static bool convert_inputs(array_set *set, bool *converted) {
  for (array *item = set->arrays; item < set->arrays + set->count; item++) {
    const tombola_argument *argument = item->argument;
    DLDataType type = item->tensor->dtype;
    bool narrows = argument->kind == TOMBOLA_ARGUMENT_PER_ROW && argument->types == 1 << TOMBOLA_F32 &&
                   type.code == kDLFloat && type.bits == 64;
    bool packs = type.code == kDLBool && argument->types == 1 << TOMBOLA_U32 && argument->axis_count > 1 &&
                 item->tensor->ndim;
    bool uploads = set->site.cuda_device != ON_CPU && item->tensor->device.device_type == kDLCPU;
    if (is_written(argument) || !(narrows || packs || uploads))
      continue;
    PyObject *copy = PyObject_CallFunction(convert, "Oiii", item->object, narrows, packs,
                                           uploads ? set->site.cuda_device : ON_CPU);
    if (!copy)
      return blame("%s: %s could not be converted", set->caller, argument->name);
    Py_DECREF(item->object);
    item->object = copy;
    *converted = true;
    if (!(item->adapter = find_adapter(copy)))
      return false;
  }
  return true;
}

/* PyTorch has to hear of what a call reads and writes, and may object. It alone has this hook. */
static bool admit(const array_set *set) {
  PyObject *hook = NULL, *read = NULL, *written = NULL;
  bool writes_floats = false, listed = true;
  for (const array *item = set->arrays; listed && item < set->arrays + set->count; item++) {
    uint8_t code = item->tensor->dtype.code;
    writes_floats |= is_written(item->argument) && code != kDLInt && code != kDLUInt && code != kDLBool;
    if (field(item, ADMIT) == Py_None)
      continue;
    if (!hook)
      listed = (read = PyList_New(0)) && (written = PyList_New(0));
    hook = field(item, ADMIT);
    listed = listed && PyList_Append(is_written(item->argument) ? written : read, item->object) == 0;
  }
  if (!hook)
    return true;
  PyObject *objection =
      listed ? PyObject_CallFunctionObjArgs(hook, read, written, writes_floats ? Py_True : Py_False, NULL)
             : NULL;
  bool admitted = objection == Py_None;
  for (const array *item = set->arrays; objection && !admitted && item < set->arrays + set->count; item++)
    if (item->object == PyTuple_GetItem(objection, 0)) {
      raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s %S", set->caller, item->argument->name,
                  PyTuple_GetItem(objection, 1));
      break;
    }
  Py_XDECREF(objection);
  Py_XDECREF(read);
  Py_XDECREF(written);
  return admitted;
}

bool export_arrays(array_set *set, PyObject *stream) {
  bool converted = false;
  if (!export_all(set, stream))
    return false;
  /* A copy would be made, and freed, in the order of its library's stream, not of the chosen one. */
  if ((!stream || set->site.cuda_device == ON_CPU) && !convert_inputs(set, &converted))
    return false;
  return (!converted || export_all(set, stream)) && admit(set);
}

void release_arrays(array_set *set) {
  for (int index = 0; index < set->count; index++) {
    Py_XDECREF(set->arrays[index].capsule);
    Py_DECREF(set->arrays[index].object);
  }
}
