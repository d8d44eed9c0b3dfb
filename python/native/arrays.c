/* Turns Python arrays into DLTensors, and finds the device and stream of a call. A capsule is only borrowed
 * from, so its own destructor releases the array. */
#include "native.h"

static PyObject *adapters, *make_adapter, *stream_handle, *convert;

bool import_adapters(void) {
  PyObject *module = PyImport_ImportModule("tombola._arrays");
  bool found = module && (make_adapter = PyObject_GetAttrString(module, "make_adapter")) &&
               (stream_handle = PyObject_GetAttrString(module, "stream_handle")) &&
               (convert = PyObject_GetAttrString(module, "convert")) && (adapters = PyDict_New());
  Py_XDECREF(module);
  return found;
}

static const DLPackExchangeAPI *functions_in(PyObject *exchange) {
  if (!PyCapsule_IsValid(exchange, "dlpack_exchange_api"))
    return NULL;
  const DLPackExchangeAPI *api = PyCapsule_GetPointer(exchange, "dlpack_exchange_api");
  return api->header.version.major == DLPACK_MAJOR_VERSION && api->dltensor_from_py_object_no_sync ? api
                                                                                                   : NULL;
}

static PyObject *unless_none(PyObject *object) {
  return object == Py_None ? NULL : object;
}

/* The adapter keeps the reference to `fields`. */
static adapter read_adapter(PyObject *fields) {
  enum { EXPORT, TAKES_STREAM, CURRENT_STREAM, EXCHANGE, IS_TORCH, EXPORT_WRITTEN };
  if (fields == Py_None)
    return (adapter){0};
  return (adapter){.export = PyTuple_GetItem(fields, EXPORT),
                   .current_stream = unless_none(PyTuple_GetItem(fields, CURRENT_STREAM)),
                   .exchange = functions_in(PyTuple_GetItem(fields, EXCHANGE)),
                   .takes_stream = PyTuple_GetItem(fields, TAKES_STREAM) == Py_True,
                   .is_torch = PyTuple_GetItem(fields, IS_TORCH) == Py_True,
                   .export_written = unless_none(PyTuple_GetItem(fields, EXPORT_WRITTEN))};
}

static const adapter *add_adapter(PyObject *type) {
  PyObject *fields = PyObject_CallFunctionObjArgs(make_adapter, type, NULL);
  if (!fields)
    return NULL;
  adapter *made = PyMem_Malloc(sizeof *made);
  PyObject *address = made ? PyLong_FromVoidPtr(made) : PyErr_NoMemory();
  if (made && address && PyDict_SetItem(adapters, type, address) == 0) {
    *made = read_adapter(fields);
  } else {
    PyMem_Free(made);
    made = NULL;
    Py_DECREF(fields);
  }
  Py_XDECREF(address);
  return made;
}

/* A call's arrays are mostly of one type, and its numbers of the two built-in ones. */
const adapter *find_adapter(PyObject *object) {
  static const adapter of_numbers, *last_found;
  static PyObject *last_type; /* a key of `adapters`, and so alive */
  PyObject *type = (PyObject *)Py_TYPE(object);
  if (type == last_type)
    return last_found;
  if (PyFloat_CheckExact(object) || PyLong_CheckExact(object))
    return &of_numbers;
  PyObject *address = PyDict_GetItem(adapters, type);
  if (!address)
    return add_adapter(type);
  last_type = type;
  return last_found = PyLong_AsVoidPtr(address);
}

bool add_array(array_set *set, PyObject *object, const tombola_argument *argument) {
  const adapter *adapter = find_adapter(object);
  if (!adapter)
    return false;
  if (!adapter->export)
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
  PyObject *vouching = is_written(item->argument) ? item->adapter->export_written : NULL;
  item->capsule =
      PyObject_CallFunctionObjArgs(vouching ? vouching : item->adapter->export, item->object, stream, NULL);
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
  bool is_read_only = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) && !vouching;
  if (is_written(item->argument) && (is_read_only || (managed->flags & DLPACK_FLAG_BITMASK_IS_COPIED)))
    return raise_error(TOMBOLA_BAD_ARGUMENT, "%s: %s is written, but %s", set->caller, name,
                       is_read_only ? "the array is read-only" : "its library gave a copy");
  item->tensor = &managed->dl_tensor;
  return true;
}

static bool export_array(array_set *set, array *item, PyObject *stream) {
  item->tensor = &item->described;
  const DLPackExchangeAPI *exchange = item->adapter->exchange;
  if (exchange ? exchange->dltensor_from_py_object_no_sync(item->object, &item->described) != 0 &&
                     !blame_array(set, item)
               : !export_capsule(set, item, stream))
    return false;
  DLDevice device = item->tensor->device;
  /* DLPack gives managed memory the index 0 wherever it is, so only device memory settles the device. */
  if (!set->device_is_settled && (device.device_type == kDLCUDA || device.device_type == kDLCUDAManaged)) {
    set->site.cuda_device = device.device_id;
    set->device_is_settled = device.device_type == kDLCUDA;
  }
  set->site.must_wait |= device.device_type != kDLCPU && !item->adapter->current_stream;
  return true;
}

/* `leader` is an array on a GPU whose library has a current stream, or null. */
static bool find_stream(array_set *set, PyObject *chosen, const array *leader) {
  set->site.stream = NULL;
  if (!chosen && !leader)
    return true;
  if (!chosen && leader->adapter->exchange)
    return leader->adapter->exchange->current_work_stream(kDLCUDA, set->site.cuda_device,
                                                          &set->site.stream) == 0;
  PyObject *handle = chosen
                         ? PyObject_CallFunctionObjArgs(stream_handle, chosen, NULL)
                         : PyObject_CallFunction(leader->adapter->current_stream, "i", set->site.cuda_device);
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
    if (item->adapter->takes_stream)
      continue;
    if (!export_array(set, item, NULL))
      return false;
    if (item->tensor->device.device_type == kDLCUDA && item->adapter->current_stream)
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

bool export_arrays(array_set *set, PyObject *stream) {
  bool converted = false;
  if (!export_all(set, stream))
    return false;
  /* A copy would be made, and freed, in the order of its library's stream, not of the chosen one. */
  if ((!stream || set->site.cuda_device == ON_CPU) && !convert_inputs(set, &converted))
    return false;
  return (!converted || export_all(set, stream)) && tell_autograd(set);
}

void release_arrays(array_set *set) {
  for (int index = 0; index < set->count; index++) {
    Py_XDECREF(set->arrays[index].capsule);
    Py_DECREF(set->arrays[index].object);
  }
}
